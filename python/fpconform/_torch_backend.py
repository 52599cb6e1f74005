"""The backend `torch`: casts, eager operators, mm and _scaled_mm, and the choice among the others."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from fpconform._arrays import torch_dtype
from fpconform._devices import describe
from fpconform._kernel import Problem, Reply
from fpconform._torch_extensions import CODEBOOKS, attention_operator, extension_versions, weights_operator
from fpconform._torch_serving import UNDERSTOOD, serving_operator

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(torch, name)
        for name in ("add", "sub", "mul", "div", "sqrt", "rsqrt", "neg", "abs", "relu", "exp", "tanh")
    },
    "fma": lambda a, b, c: torch.addcmul(c, a, b),
    "min": torch.minimum,
    "max": torch.maximum,
    "silu": torch.nn.functional.silu,
    "gelu-erf": torch.nn.functional.gelu,
    "gelu-tanh": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
}
_OPERANDS = ("x", "a", "b", "c")
# Any other RuntimeError is one of PyTorch's checks of its arguments.
_DEVICE_FAULTS = ("CUDA error", "HIP error", "INTERNAL ASSERT", "out of memory")
_REFUSALS = ("CUBLAS_STATUS_NOT_SUPPORTED", "HIPBLAS_STATUS_NOT_SUPPORTED")


class TorchKernels:
    def __init__(self, device: Any) -> None:
        self.device = device
        self._overflow_rules: dict[str, str] = {}

    def facts(self) -> Reply:
        known = describe(self.device)
        fp8 = known.fp8
        rule = "sat" if self._overflow(fp8) == "saturate" else "nosat"
        documented = [f"convert/f32-{fp8}/rne-{rule}/*", f"matmul/{fp8}-{fp8}-bf16/tensor/code-pairs/*"]
        if known.target.startswith("gfx"):
            documented += [f"mul/{fp8}/rne-{rule}/*", f"matmul/{fp8}-{fp8}-{fp8}/unscaled/bare-{rule}/*"]
        facts = [
            ("target", known.target),
            ("device", known.name),
            ("board", known.board),
            ("evidence", "hardware"),
            ("version.torch", str(torch.__version__)),
            ("features", "bias,strides"),
            ("understands", ",".join(["rsqrt", *UNDERSTOOD])),
            ("declare.accumulator", known.accumulator or "fp32"),
            ("declare.probabilities", "e4m3"),
            *extension_versions(),
            ("note", f"Casts to {fp8} {'saturate' if rule == 'sat' else 'overflow to NaN'} in this build."),
        ]
        if known.accumulator is None:
            facts.append(("note", "This target is not in the table, so its accumulator is an assumption."))
        return facts + [("documented", pattern) for pattern in documented]

    def __call__(self, problem: Problem, reply: Reply) -> Any:
        for name in problem.formats.values():
            if (torch_dtype(name) == torch.uint8 and name not in (*CODEBOOKS, "u8", "i4")) or name == "ue4m3":
                raise NotImplementedError(f"PyTorch has no dtype with one {name} in each element")
        name, operator = self._operator(problem)
        try:
            overflow = self._overflow(problem.formats["out"])
            # The operator is called first, so that its absence is the reason wherever it is absent.
            reply.append(("implementation", name))
            result = operator(*(problem.inputs[name] for name in _OPERANDS if name in problem.inputs))
        except (RuntimeError, ValueError) as error:
            text = str(error)
            if any(fault in text for fault in _DEVICE_FAULTS) and not any(word in text for word in _REFUSALS):
                raise
            raise NotImplementedError(text) from error
        asked = (problem.attributes["rounding"], problem.attributes["overflow"])
        if asked != ("nearest-even", overflow) and problem.formats["out"] != "i32":
            raise NotImplementedError(
                "PyTorch has one rounding and one overflow rule for each dtype, and this is another"
            )
        return result

    def _overflow(self, name: str) -> str:
        """It differs between releases and devices. Either rule is right, if every overflow follows it."""
        if name not in self._overflow_rules:
            huge = torch.full((1,), 3.4028234e38, device=self.device)
            saturates = name != "f32" and huge.to(torch_dtype(name)).float().isfinite().item()
            self._overflow_rules[name] = "saturate" if saturates else "nonfinite"
        return self._overflow_rules[name]

    def _operator(self, problem: Problem) -> tuple[str, Callable[..., Any]]:
        out_dtype = problem.outputs["out"].dtype
        if problem.op == "convert":
            return "Tensor.to", lambda x: x.to(out_dtype)
        if problem.op in _ELEMENTWISE:
            return f"eager {problem.op}", _ELEMENTWISE[problem.op]
        if operator := serving_operator(problem):
            return operator
        if problem.op == "attention":
            return attention_operator(problem)
        if problem.formats.get("b") in CODEBOOKS:
            return weights_operator(problem)
        if problem.op != "matmul":
            raise NotImplementedError(f"PyTorch has no {problem.op} operator for these formats")
        if len(problem.inputs) == 2 and len(set(problem.formats.values())) == 1:
            return "mm", lambda a, b: torch.mm(a, b.t())
        scale_a, scale_b = (self._scale(problem, operand) for operand in "ab")
        scale_a, scale_b = scale_a.reshape(-1, 1), scale_b.reshape(1, -1)
        bias = problem.inputs.get("bias")
        return "_scaled_mm", lambda a, b: torch._scaled_mm(
            a, b.t(), scale_a, scale_b, bias, out_dtype=out_dtype
        )

    def _scale(self, problem: Problem, operand: str) -> Any:
        scale = problem.inputs.get(f"scale_{operand}")
        if scale is None:
            return torch.ones((), device=self.device)
        rows = problem.inputs[operand].shape[0]
        if scale.dtype != torch.float32 or tuple(scale.shape) not in ((1, 1), (rows, 1)):
            raise NotImplementedError("this backend passes _scaled_mm only per-tensor and row-wise scales")
        return scale.flatten().clone(memory_format=torch.contiguous_format)

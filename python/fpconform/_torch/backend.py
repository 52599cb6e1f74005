"""The backend `torch`: casts, eager operators and mm, and the choice among the others."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from fpconform._arrays import torch_dtype
from fpconform._devices import Device
from fpconform._kernel import Problem, Reply
from fpconform._torch.errors import is_refusal
from fpconform._torch.extensions import (
    CODEBOOKS,
    Operator,
    attention_operator,
    extension_versions,
    require,
    weights_operator,
)
from fpconform._torch.routes import Kind, Route
from fpconform._torch.scaled import blocks_operator, scaled_operator
from fpconform._torch.serving import UNDERSTOOD, scaled_grouped_operator, serving_operator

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
_FP8 = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")


class TorchKernels:
    def __init__(self, device: Any, known: Device, route: Route) -> None:
        self._device = device
        self._known = known
        self._gpu = known if device.type == "cuda" else None
        self._route = route
        self._saturates: dict[tuple[str, ...], bool] = {}
        if self._gpu:
            # By default cuBLAS may join the splits of a 16-bit mm in 16 bits, which would blunt its verdicts.
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False

    def facts(self) -> Reply:
        known = self._known
        facts = [
            ("target", known.target),
            ("device", known.name),
            ("board", known.board),
            ("evidence", known.evidence),
            ("version.torch", str(torch.__version__)),
            ("understands", ",".join(["rsqrt", *UNDERSTOOD])),
            *extension_versions(),
            *self._route.facts,
            *(("takes", pattern) for pattern in self._route.takes),
            *(("documented", pattern) for pattern in self._route.documented),
        ]
        if not self._gpu:
            rule, words = (
                ("sat", "saturate") if self._cast_saturates("e4m3") else ("nosat", "overflow to NaN")
            )
            facts.append(("documented", f"convert/f32-e4m3/rne-{rule}/*"))
            facts.append(("note", f"Casts to e4m3 {words} in this build."))
        if known.accumulator is None:
            facts.append(("note", "This target is not in the table, so its accumulator is an assumption."))
        return facts

    def __call__(self, problem: Problem, reply: Reply) -> Any:
        try:
            operator = self._operator(problem)
            # The operator is called first, so that its absence is the reason wherever it is absent.
            reply.append(("implementation", operator.name))
            reply += [(f"declare.{key}", value) for key, value in operator.keys.items()]
            result = operator.call(*(problem.inputs[name] for name in _OPERANDS if name in problem.inputs))
            if problem.formats["out"] == "i32":
                return result
            overflow = "saturate" if self._result_saturates(problem) else "nonfinite"
        except NotImplementedError:
            raise
        except (RuntimeError, ValueError) as error:
            if is_refusal(error):
                raise NotImplementedError(str(error)) from error
            raise
        require(
            (problem.attributes["rounding"], problem.attributes["overflow"]) == ("nearest-even", overflow),
            "PyTorch has one rounding and one overflow rule for each dtype, and this is another",
        )
        return result

    def _cast_saturates(self, name: str) -> bool:
        """It differs between releases and devices. Either rule is right, if every overflow follows it."""
        if (name,) not in self._saturates:
            huge = torch.full((1,), 3.4028234e38, device=self._device)
            self._saturates[name,] = name != "f32" and huge.to(torch_dtype(name)).float().isfinite().item()
        return self._saturates[name,]

    def _result_saturates(self, problem: Problem) -> bool:
        """A GPU's matmul library rounds by its own rule, whatever casts do. Only cuBLASLt documents it."""
        if not (self._gpu and problem.op == "matmul" and problem.formats["out"] in _FP8):
            return self._cast_saturates(problem.formats["out"])
        if self._gpu.is_nvidia:
            return True
        formats = {name: problem.formats[name] for name in ("a", "b", "out")}
        key = tuple(formats.values())
        if key not in self._saturates:
            large = torch.full((32, 128), 64.0, device=self._device)
            operands = {name: large.to(torch_dtype(formats[name])) for name in "ab"}
            multiply = self._operator(replace(problem, formats=formats, inputs=operands)).call
            self._saturates[key] = multiply(*operands.values()).float().isfinite().all().item()
        return self._saturates[key]

    def _kind_of(self, problem: Problem) -> Kind:
        first = problem.formats.get("a", problem.formats.get("q"))
        if problem.op == "attention" and first in _FP8:
            return Kind.FP8_ATTENTION
        if not problem.op.endswith("matmul") or first not in (*_FP8, "e2m1"):
            return Kind.EAGER
        if Kind.BLOCKS in self._route.kinds and problem.op == "matmul":
            return Kind.BLOCKS
        is_bare = len(problem.inputs) == 2 and len(set(problem.formats.values())) == 1
        # No GPU has had an FP8 mm, so there it is tried only by the route without _scaled_mm.
        return Kind.EAGER if is_bare and not (self._gpu and Kind.SCALED in self._route.kinds) else Kind.SCALED

    def _check_formats(self, problem: Problem, kind: Kind) -> None:
        held = (*CODEBOOKS, "u8", "i4", *("e2m1", "ue4m3") * (kind is Kind.BLOCKS))
        for name in problem.formats.values():
            require(
                name in held or (torch_dtype(name) != torch.uint8 and name != "ue4m3"),
                f"PyTorch has no dtype with one {name} in each element",
            )
            # Casts are software. A matmul on the other kind of FP8 can end in an internal assertion.
            if self._gpu and kind is not Kind.EAGER and name in _FP8:
                require(
                    name.endswith("fnuz") == self._gpu.fp8.endswith("fnuz"),
                    f"{self._gpu.target} multiplies {self._gpu.fp8} and its kin, and not {name}",
                )

    def _operator(self, problem: Problem) -> Operator:
        kind = self._kind_of(problem)
        # A case file comes to every route, whatever it takes.
        require(kind in self._route.kinds, f"this route does not run {kind.value}")
        self._check_formats(problem, kind)
        if kind is Kind.FP8_ATTENTION:
            return attention_operator(problem, self._known)
        if kind is Kind.BLOCKS:
            return blocks_operator(problem, self._known)
        if kind is Kind.EAGER:
            return _eager_operator(problem, self._known)
        if problem.op == "grouped-matmul":
            return scaled_grouped_operator(problem, self._known, self._route.is_fast)
        return scaled_operator(problem, self._gpu, self._route.is_fast)


def _eager_operator(problem: Problem, device: Device) -> Operator:
    out_dtype = problem.outputs["out"].dtype
    if problem.op == "convert":
        return Operator("Tensor.to", lambda x: x.to(out_dtype))
    if problem.op in _ELEMENTWISE:
        return Operator(f"eager {problem.op}", _ELEMENTWISE[problem.op])
    if operator := serving_operator(problem, device):
        return operator
    if problem.formats.get("b") in CODEBOOKS:
        return weights_operator(problem, device)
    require(
        problem.op == "matmul" and problem.formats["a"] in _FP8,
        f"PyTorch has no {problem.op} operator for these formats",
    )
    return Operator("mm", lambda a, b: torch.mm(a, b.t()))

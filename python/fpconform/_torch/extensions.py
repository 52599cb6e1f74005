"""What the backend `torch` runs beyond eager operators: FP8 attention, and the weights of bitsandbytes."""

import importlib
import importlib.metadata
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fpconform._devices import Device
from fpconform._kernel import Problem, Reply
from fpconform._torch.arithmetic import Keys, attention_keys, bitsandbytes_keys

CODEBOOKS = {"nf4": "nf4", "bnbfp4": "fp4"}


@dataclass(frozen=True)
class Operator:
    name: str
    call: Callable[..., Any]
    keys: Keys = field(default_factory=dict)  # what its kernel declares beyond the route


def require(is_met: bool, reason: str) -> None:
    if not is_met:
        raise NotImplementedError(reason)


def takes_only(problem: Problem, operator: str, *names: str) -> None:
    others = sorted(problem.inputs.keys() - {"a", "b", *names})
    require(not others, f"{operator} takes no {', '.join(others)}")


def extension_versions() -> Reply:
    installed = [name for name in ("bitsandbytes", "torchao") if importlib.util.find_spec(name)]
    return [(f"version.{name}", importlib.metadata.version(name)) for name in installed]


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise NotImplementedError(f"{name} cannot be imported: {error}") from error


def weights_operator(problem: Problem, device: Device) -> Operator:
    bitsandbytes = _module("bitsandbytes")
    block = int(problem.attributes["block_b"].partition("x")[2])
    require(
        problem.inputs["b"].shape[1] % block == 0,
        "the blocks of bitsandbytes run on from row to row, so K must be a multiple of them",
    )
    require(
        problem.formats["out"] == problem.formats["a"], "bitsandbytes returns the format of its activations"
    )

    def multiply(a: Any, b: Any) -> Any:
        kind = CODEBOOKS[problem.formats["b"]]
        state = bitsandbytes.functional.QuantState(
            absmax=problem.inputs["scale_b"].flatten().contiguous(),
            shape=b.shape,
            code=bitsandbytes.functional.get_4bit_type(kind, device=a.device),
            blocksize=block,
            quant_type=kind,
            dtype=a.dtype,
        )
        packed = (b[:, 0::2] << 4 | b[:, 1::2]).reshape(1, -1)
        return bitsandbytes.matmul_4bit(a, packed, state, bias=problem.inputs.get("bias"))

    return Operator("bitsandbytes.matmul_4bit", multiply, bitsandbytes_keys(device, problem.inputs["a"]))


def _activate_flash_attention_3() -> None:
    """PyTorch has no FP8 kernel of its own, and does not look for this one unasked."""
    attention = _module("torch.nn.attention")
    if attention.current_flash_attention_impl() != "FA3":
        try:
            attention.activate_flash_attention_impl("FA3")
        except (ImportError, OSError, RuntimeError) as error:
            raise NotImplementedError(f"FlashAttention-3 cannot be activated: {error}") from error


def attention_operator(problem: Problem, device: Device) -> Operator:
    """torchao's for an FP8 result, and else PyTorch's."""
    inputs = {name: tensor.unsqueeze(0) for name, tensor in problem.inputs.items()}
    q, k, v = (inputs[name] for name in "qkv")
    scales = [inputs[f"scale_{name}"] for name in "qkv"]
    causal, is_grouped = problem.attributes["causal"], k.shape[1] != q.shape[1]
    options = {"is_causal": causal != "none", "scale": inputs["alpha"].item()}
    keys = attention_keys(device, q.dtype, inputs.get("mask"))

    if problem.formats["out"] == problem.formats["q"]:
        operators = _module("torchao.ops")
        require(
            causal != "bottom-right" and not is_grouped and all(scale.numel() == 1 for scale in scales),
            "torchao takes one scale a tensor, no grouped heads, and causal from the top left",
        )
        options |= {f"{name}_scale": scale.item() for name, scale in zip("qkv", scales, strict=True)}
        return Operator(
            "torchao.qscaled_dot_product",
            lambda: operators.qscaled_dot_product(q, k, v, inputs.get("mask"), a_scale=1 / 256, **options),
            keys,
        )

    quantized = _module("torch.nn.attention.experimental._scaled_dot_product_attention_quantized")
    # Unless it is square, PyTorch and the FlashAttention under it disagree on the causal diagonal.
    has_one_diagonal = causal == "none" or q.shape[2] == k.shape[2]
    require(
        "mask" not in inputs and problem.formats["out"] == "bf16" and has_one_diagonal,
        "PyTorch's FP8 attention is tried with a bf16 result and no mask, and causal only if square",
    )
    require(
        not is_grouped or scales[0].numel() == 1,
        "PyTorch's FP8 attention has one scale of Q for each head of K",
    )
    if q.is_cuda:
        _activate_flash_attention_3()
    options |= {
        f"{name}_descale": scale.reshape(1, -1).expand(1, k.shape[1]).contiguous()
        for name, scale in zip("qkv", scales, strict=True)
    }
    return Operator(
        "_scaled_dot_product_attention_quantized",
        lambda: quantized._scaled_dot_product_attention_quantized(q, k, v, **options),
        keys,
    )

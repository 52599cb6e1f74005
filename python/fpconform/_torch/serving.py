"""What the backend `torch` runs for served models: integer, weight-only and grouped matmul, attention."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fpconform._devices import Device
from fpconform._kernel import Problem
from fpconform._torch.arithmetic import architecture_of, attention_keys, grouped_matmul_keys
from fpconform._torch.extensions import Operator, require, takes_only

_SIXTEEN_BITS = ("bf16", "f16")
UNDERSTOOD = ["i8", "u8", "i4", "i32", "offset_b", "grouped-matmul", "k_offsets"]
UNDERSTOOD += [f"{first}-{second}" for first in _SIXTEEN_BITS for second in (first, "i8", "i4")]


def _integer_sums(problem: Problem) -> Operator:
    takes_only(problem, "_int_mm")
    require(problem.formats["out"] == "i32", "_int_mm returns i32")
    return Operator("_int_mm", lambda a, b: torch._int_mm(a, b.t()))


def _int8_weights(problem: Problem) -> Operator:
    takes_only(problem, "_weight_int8pack_mm", "scale_b")
    scales = problem.inputs["scale_b"].flatten().contiguous()
    return Operator("_weight_int8pack_mm", lambda a, b: torch._weight_int8pack_mm(a, b, scales))


def _int4_weights(problem: Problem) -> Operator:
    takes_only(problem, "_weight_int4pack_mm", "scale_b", "offset_b")
    scales = problem.inputs["scale_b"]
    group = int(problem.attributes["block_b"].partition("x")[2])
    require(problem.inputs["b"].shape[1] % group == 0, "_weight_int4pack_mm takes whole groups")
    offsets = problem.inputs.get("offset_b", torch.zeros_like(scales))
    both = torch.stack([scales.t(), offsets.t()], dim=-1).contiguous()
    # It subtracts 8 from what it is given.
    unsigned = (problem.inputs["b"] ^ 8).contiguous()
    if scales.device.type == "cpu":
        return Operator(
            "_weight_int4pack_mm_for_cpu",
            lambda a, _: torch._weight_int4pack_mm_for_cpu(
                a, torch._convert_weight_to_int4pack_for_cpu(unsigned.int(), 1), group, both
            ),
        )
    return Operator(
        "_weight_int4pack_mm",
        lambda a, _: torch._weight_int4pack_mm(
            a, torch._convert_weight_to_int4pack(unsigned[:, ::2] << 4 | unsigned[:, 1::2], 2), group, both
        ),
    )


def _grouped(problem: Problem, device: Device) -> Operator:
    inputs = problem.inputs
    ends = inputs.get("offsets", inputs.get("k_offsets"))
    takes_only(problem, "_grouped_mm", "offsets", "k_offsets")
    require(
        problem.formats["a"] == problem.formats["b"] == problem.formats["out"],
        "_grouped_mm has one format for its operands and its result",
    )
    if "k_offsets" in inputs and inputs["a"].is_cuda:
        # PyTorch checks this only by an assertion inside the kernel.
        starts = inputs["k_offsets"][:-1].tolist()
        require(
            all(start * inputs["a"].element_size() % 16 == 0 for start in starts),
            "on a GPU, _grouped_mm needs groups of K that start at multiples of 16 bytes",
        )
    keys = grouped_matmul_keys(device, inputs["a"].dtype)
    return Operator("_grouped_mm", lambda a, b: torch._grouped_mm(a, b.mT, ends), keys)


def scaled_grouped_operator(problem: Problem, device: Device, is_fast: bool) -> Operator:
    inputs = problem.inputs
    require(
        architecture_of(device) != 10,
        f"on {device.target}, PyTorch hands row-wise _scaled_grouped_mm to a kernel for sm_90, which traps "
        "(pytorch/pytorch#187095)",
    )
    takes_only(problem, "_scaled_grouped_mm", "offsets", "scale_a", "scale_b")
    scales = [inputs.get(f"scale_{name}") for name in "ab"]
    by_row = [each.squeeze(-1).contiguous() for each in scales if each is not None]
    require(
        [each.shape for each in by_row] == [inputs[name].shape[:-1] for name in "ab"],
        "this backend passes _scaled_grouped_mm only row-wise scales",
    )
    out_dtype = problem.outputs["out"].dtype
    return Operator(
        "_scaled_grouped_mm",
        lambda a, b: torch._scaled_grouped_mm(
            a, b.mT, by_row[0], by_row[1], inputs["offsets"], out_dtype=out_dtype, use_fast_accum=is_fast
        ),
    )


def _mask_of(problem: Problem) -> Any:
    """Returns a mask with the four axes and the dtype that the fused kernels take, or None."""
    q, k = problem.inputs["q"], problem.inputs["k"]
    mask, causal = problem.inputs.get("mask"), problem.attributes["causal"]
    require(mask is None or causal == "none", "scaled_dot_product_attention is causal or masked, not both")
    if causal == "bottom-right":
        # For cuDNN, some releases turn a boolean mask into a finite one, which hides no whole row.
        queries, keys = q.shape[1], k.shape[1]
        return q.new_full((1, 1, queries, keys), -math.inf).triu(keys - queries + 1)
    if mask is None:
        return None
    narrow = mask.to(q.dtype)
    if ((narrow == mask) | mask.isnan()).all():
        return narrow.unsqueeze(0)
    # PyTorch accepts an f32 mask, and cuDNN then reads it as 16-bit data (pytorch/pytorch#191612).
    require(not q.is_cuda, f"on a GPU, attention takes only a mask that {problem.formats['q']} holds exactly")
    return mask.unsqueeze(0)


def _attention(problem: Problem, device: Device) -> Operator:
    q, k, v = (problem.inputs[name].unsqueeze(0) for name in "qkv")
    mask = _mask_of(problem)
    options = {
        "is_causal": problem.attributes["causal"] == "top-left",
        "scale": problem.inputs["alpha"].item(),
        "enable_gqa": k.shape[1] != q.shape[1],
    }
    return Operator(
        "scaled_dot_product_attention",
        lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, **options),
        attention_keys(device, q.dtype, mask),
    )


def _plain(problem: Problem) -> Operator:
    takes_only(problem, "linear", "bias")
    bias = problem.inputs.get("bias")
    return Operator("linear", lambda a, b: torch.nn.functional.linear(a, b, bias))


def serving_operator(problem: Problem, device: Device) -> Operator | None:
    """None for a problem of another kind."""
    formats = problem.formats
    if problem.op == "grouped-matmul":
        return _grouped(problem, device)
    if problem.op == "attention" and formats["q"] in _SIXTEEN_BITS:
        return _attention(problem, device)
    if problem.op != "matmul":
        return None
    if formats["a"] in ("i8", "u8"):
        return _integer_sums(problem)
    by_weights: dict[str, Callable[[Problem], Operator]] = {
        "i8": _int8_weights,
        "i4": _int4_weights,
        **dict.fromkeys(_SIXTEEN_BITS, _plain),
    }
    if formats["b"] not in by_weights:
        return None
    require(formats["out"] == formats["a"], "PyTorch returns the format of its activations")
    return by_weights[formats["b"]](problem)

"""Which of PyTorch's operators are judged, and how their arguments are read."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from fpconform._audit import matmuls
from fpconform._audit.sampling import Call, Declined, Sampler, largest_at, pick
from fpconform._devices import describe
from fpconform._torch.arithmetic import attention_keys

# It gets the first output and the arguments by name. It yields nothing for a call in high precision, and
# raises Declined for one that it cannot express.
Reader = Callable[[Any, Mapping[str, Any], Sampler], Iterator[Call]]

_MOST_HEADS = 1
_MOST_QUERIES = 8
# Models hide a key with the least finite number.
_HIDDEN = -1e30

# They only move codes, so there is no arithmetic to judge.
_MOVES = re.compile(
    r"(new_)?(empty|full|ones|zeros)(_like|_strided)?|(fill|set|zero)_|(index_copy|index_put|scatter)_?"
    r"|_local_scalar_dense|_unsafe_view|cat|clone|constant_pad_nd|contiguous|embedding|flip|gather"
    r"|index|index_select|lift_fresh|repeat|roll|stack|where"
)
_PRODUCTS = ("mm", "matmul", "linear", "conv", "attention", "gemm")


def is_narrow_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() == 1)


def cast(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    x = given.get("src", given["self"])
    if x.dtype == out.dtype or not (is_narrow_float(x) or is_narrow_float(out)):
        return
    if not (x.is_floating_point() and out.is_floating_point()) or torch.float64 in (x.dtype, out.dtype):
        raise Declined(f"a cast from {x.dtype} to {out.dtype}")
    if given.get("non_blocking") and x.is_cuda and not out.is_cuda:
        # The copy to the host may still be under way.
        torch.cuda.synchronize(x.device)
    x = x.expand(out.shape)
    # In the order of memory, a transposed weight needs no copy.
    order = sorted(range(out.dim()), key=out.stride, reverse=True)
    x, out = (each.permute(order).reshape(-1) for each in (x, out))
    wide = out if is_narrow_float(x) else x
    at = sampler.stretches(len(out), 64, 32, largest_at(wide))
    x, out = pick(x, at), pick(out, at)
    yield Call({"op": "convert", "x": x, "out": out}, [(x, None) if is_narrow_float(x) else (out, x)])


def _first(given: Mapping[str, Any], *names: str) -> Any:
    return next((given[name] for name in names if given.get(name) is not None), None)


def _real_queries(bias: Any, shape: tuple[int, int, int]) -> Any:
    """Every key of a padding token is hidden by a finite number, which overflows: any output is right."""
    if bias is None:
        return torch.ones(shape, dtype=torch.bool, device="cpu")
    largest = bias.amax(-1).float().cpu()
    return ~(largest.isfinite() & (largest < _HIDDEN)).expand(shape)


def attention(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    """Some queries of one head, on all keys."""
    q, k, v = (given[name] for name in ("query", "key", "value"))
    if q.element_size() > 2:
        return
    if given.get("dropout_p"):
        raise Declined("attention with dropout")
    batch, heads, queries, depth = q.shape
    keys = k.shape[2]
    if given.get("is_causal") and queries != keys and q.is_cuda:
        raise Declined("causal attention that is not square, whose diagonal differs by kernel")
    bias = _first(given, "attn_mask", "attn_bias")
    is_real = _real_queries(bias, (batch, heads, queries))
    for each in sampler.some_of(is_real.any(2).flatten().nonzero().flatten().tolist(), _MOST_HEADS):
        item, head = divmod(each, heads)
        shared = head // (heads // k.shape[1])
        real = is_real[item, head].nonzero().flatten()
        largest = largest_at(pick(out[item, head], real)) // out.shape[3]
        rows = real[sampler.among(len(real), _MOST_QUERIES, largest)]
        mask = torch.zeros(len(rows), keys, device="cpu")
        if bias is not None:
            mask += pick(bias.expand(batch, heads, queries, keys)[item, head], rows).cpu()
        if given.get("is_causal"):
            mask[torch.arange(keys, device="cpu") > rows[:, None]] = -math.inf
        mask[(mask < _HIDDEN) & (mask.amax(1, keepdim=True) > _HIDDEN)] = -math.inf
        arguments = {
            "op": "attention",
            "out": pick(out[item, head], rows),
            "q": pick(q[item, head], rows),
            "k": k[item, shared],
            "v": v[item, shared],
            "mask": mask,
            "alpha": 1 / math.sqrt(depth) if given.get("scale") is None else float(given["scale"]),
        }
        for name in "qkv":
            if (scales := given.get(f"{name}_descale")) is not None:
                arguments[f"scale_{name}"] = scales[item, shared]
        narrow = [(arguments[name], None) for name in "kv"] if is_narrow_float(q) else []
        yield Call(arguments, narrow, attention_keys(describe(q.device), q.dtype, mask))


READERS: dict[str, Reader] = {
    "aten._to_copy": cast,
    "aten.copy_": cast,
    "aten._scaled_mm": matmuls.scaled_mm,
    "aten._scaled_mm_v2": matmuls.scaled_mm_v2,
    "aten.mm": matmuls.plain_mm,
    "aten._int_mm": matmuls.plain_mm,
    "aten._weight_int8pack_mm": matmuls.int8_weights,
    "aten._grouped_mm": matmuls.grouped_mm,
    "aten._scaled_grouped_mm": matmuls.grouped_mm,
    "aten._scaled_grouped_mm_v2": matmuls.grouped_mm,
    **{
        f"aten._scaled_dot_product_{kind}": attention
        for kind in (
            "flash_attention",
            "flash_attention_for_cpu",
            "efficient_attention",
            "cudnn_attention",
            "fused_attention_overrideable",
        )
    },
}


def is_low_precision(name: str, is_view: bool, tensors: list[Any]) -> bool:
    """Whether a call is one that the report must account for, judged or not."""
    namespace, _, short_name = name.partition(".")
    if is_view or (namespace == "aten" and _MOVES.fullmatch(short_name)):
        return False
    if any(is_narrow_float(each) for each in tensors):
        return not (READERS.get(name) is cast and len({each.dtype for each in tensors}) == 1)
    if "attention" in short_name or "grouped_mm" in short_name:
        return any(each.dtype in (torch.bfloat16, torch.float16) for each in tensors)
    is_product = namespace != "aten" or any(word in short_name for word in _PRODUCTS)
    has_bytes = any(each.dtype in (torch.int8, torch.uint8) or each.is_quantized for each in tensors)
    return (is_product and has_bytes) or "int4" in short_name

"""Which of PyTorch's operators are judged, and how their arguments are read."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from fpconform._audit import matmuls
from fpconform._audit.dispatching import is_move, is_product
from fpconform._audit.sampling import Call, Declined, Sampler, largest_at, misfit_of, pick
from fpconform._audit.values import is_narrow, is_narrow_float
from fpconform._audit.weights import widened
from fpconform._devices import describe
from fpconform._torch.arithmetic import attention_keys

# It gets the first output and the arguments by name. It yields nothing for a call in high precision, and
# raises Declined for one that it cannot express.
Reader = Callable[[Any, Mapping[str, Any], Sampler], Iterator[Call]]

_MOST_QUERIES = 8
# Models hide a key with the least finite number.
_HIDDEN = -1e30
_MOST_LOGITS = 2**22


def _worst_cast(x: Any, out: Any) -> int:
    """Returns the position of a NaN, or else of the output that is furthest from its input."""
    if torch.float4_e2m1fn_x2 in (x.dtype, out.dtype):
        return 0
    source = widened(x)
    floor = torch.finfo(out.dtype).smallest_normal
    return largest_at(widened(out).sub_(source).div_(source.abs_().clamp_(min=floor)))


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
    at = sampler.stretches(len(out), 64, 32, _worst_cast(x, out))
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


def _attention_misfits(out: Any, given: Mapping[str, Any], bias: Any, alpha: float) -> Any:
    """Returns how far the worst output of each query is from an estimate, as [batch, heads, queries]."""
    factors = []
    for name, key in zip("qkv", ("query", "key", "value"), strict=True):
        values = widened(given[key])
        if (scales := given.get(f"{name}_descale")) is not None:
            values *= scales.repeat_interleave(values.shape[1] // scales.shape[1], 1)[:, :, None, None]
        factors.append(values.repeat_interleave(out.shape[1] // values.shape[1], 1))
    q, k, v = factors
    keys, parts = torch.arange(k.shape[2], device=q.device), []
    for rows in torch.arange(q.shape[2], device=q.device).split(max(_MOST_LOGITS // k[..., 0].numel(), 1)):
        logits = q[:, :, rows] @ k.mT * alpha
        if bias is not None:
            logits += bias.expand(*q.shape[:3], len(keys))[:, :, rows]
        if given.get("is_causal"):
            logits.masked_fill_(keys > rows[:, None], -math.inf)
        parts.append(misfit_of(pick(out, rows, 2), logits.softmax(-1) @ v).amax(-1))
    return torch.cat(parts, 2).cpu()


def attention(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    """Some queries of the head that fits worst, on all keys."""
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
    alpha = 1 / math.sqrt(depth) if given.get("scale") is None else float(given["scale"])
    misfits = _attention_misfits(out, given, bias, alpha).where(is_real, -1)
    by_head = enumerate(misfits.amax(2).flatten().tolist())
    for each in sampler.worst_of({head: misfit for head, misfit in by_head if misfit >= 0}):
        item, head = divmod(each, heads)
        shared = head // (heads // k.shape[1])
        real = is_real[item, head].nonzero().flatten()
        rows = real[sampler.among(len(real), _MOST_QUERIES, misfits[item, head, real].argmax())]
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
            "alpha": alpha,
        }
        for name in "qkv":
            if (scales := given.get(f"{name}_descale")) is not None:
                arguments[f"scale_{name}"] = scales[item, shared]
        narrow = [(arguments[name], None) for name in "kv"] if is_narrow_float(q) else []
        yield Call(arguments, narrow, attention_keys(describe(q.device), q.dtype, mask), f"head {head}")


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


def is_low_precision(name: str, tensors: list[Any]) -> bool:
    """Whether a call is one that the report must account for even outside any module."""
    if is_move(name):
        return False
    if any(is_narrow_float(each) for each in tensors):
        return not (READERS.get(name) is cast and len({each.dtype for each in tensors}) == 1)
    if "grouped_mm" in name:
        return True
    if "attention" in name:
        return any(each.dtype in (torch.bfloat16, torch.float16) for each in tensors)
    is_opaque = not name.startswith("aten.")
    return ((is_opaque or is_product(name)) and any(map(is_narrow, tensors))) or "int4" in name

"""Judges any plain operator of PyTorch on its own inputs: those of norms, RoPE and 16-bit products."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map

from fpconform._arrays import format_of
from fpconform._audit.dispatching import is_move, is_product, name_of, tensors_among
from fpconform._audit.findings import KERNEL, Finding
from fpconform._audit.grids import epsilon_of
from fpconform._audit.sampling import Declined
from fpconform._audit.values import copied, is_narrow
from fpconform._core import UsageError
from fpconform._declaring import Declaring
from fpconform._devices import describe
from fpconform._replay.judging import judge_record
from fpconform._replay.recorder import Recorder
from fpconform._torch.arithmetic import Keys, matmul_keys

# A mask's least finite number says nothing of the size of a row's other values.
_LARGEST = 1e30


@functools.cache
def is_step(func: Any) -> bool:
    name = name_of(func)
    return name.startswith("aten.") and not func.is_view and not is_move(name)


def float_result(results: list[Any]) -> Any:
    out = results[0] if results else None
    is_wide = out is not None and out.is_floating_point() and out.element_size() in (2, 4)
    return out if is_wide and out is not None and out.numel() and not out.is_meta else None


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.to(torch.float64, copy=True)
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


def is_plainly_right(func: Any, args: Any, kwargs: Any, out: Any) -> bool:
    """Returns whether every output is within a rounding or two of the operator's value in float64.

    That settles nearly all calls, at a small part of the cost of the replays that judge the rest.
    """
    if any(
        each.is_quantized or (each.is_floating_point() and is_narrow(each)) for each in tensors_among(args)
    ):
        return False
    try:
        exact = tensors_among([func(*tree_map(_widened, args), **tree_map(_widened, kwargs))])[0].double()
    except (RuntimeError, TypeError):
        return False  # It has no kernel for float64.
    if exact.shape != out.shape:
        return False
    if torch.equal(exact.to(out.dtype), out):
        return True
    sizes = exact.abs()
    usual = sizes.where(sizes < _LARGEST, 0).square_().mean(-1, keepdim=True).sqrt_()
    limits = torch.finfo(out.dtype)
    bound = (sizes + usual).mul_(epsilon_of([out.dtype])).add_(limits.smallest_normal * limits.eps)
    is_same = (exact.to(out.dtype) == out) | (exact.isnan() & out.isnan())
    return bool((is_same | ((out - exact).abs() <= bound) & exact.isfinite()).all())


def _implied_by(func: Any, args: Any, out: Any) -> Keys:
    """Returns what PyTorch's kernel for a 16-bit product is known to round."""
    name = name_of(func)
    if out.element_size() > 2 or not is_product(name):
        return {}
    # A transposed convolution adds each tap of its filter to the rounded output.
    if name == "aten.convolution" and args[6]:
        return {"split_sums": format_of(out.dtype)}
    return matmul_keys(describe(out.device), out.dtype)


def judge_step(func: Any, args: Any, kwargs: Any, out: Any, declaring: Declaring) -> Finding:
    if is_plainly_right(func, args, kwargs, out):
        return Finding("pass", caught_error=2 * epsilon_of([out.dtype]))
    try:
        with Recorder() as recorder:
            again = tensors_among([func(*copied(args), **copied(kwargs))])[0]
        declaring = replace(declaring, implied=_implied_by(func, args, out))
        verdict, json = judge_record(recorder.finish(again), out, declaring, allow_weak=True)
    except UsageError as refusal:
        raise Declined(str(refusal).partition("\n")[0]) from refusal
    is_wrong = verdict.status == "fail"
    return Finding(verdict.status, verdict.text, KERNEL * is_wrong, verdict.caught_error, json=json)

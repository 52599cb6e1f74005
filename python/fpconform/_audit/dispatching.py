"""What the audit's dispatch modes need to know of PyTorch's operators."""

import functools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# They only move or choose values, so there is no arithmetic to judge.
_MOVES = re.compile(
    r"aten\.((new_)?(empty|full|ones|zeros)(_like|_strided)?|(fill|set|zero|detach|resize)_"
    r"|(index_copy|index_put|scatter|masked_fill|triu|tril)_?|_local_scalar_dense|_unsafe_view|cat|clone"
    r"|constant_pad_nd|contiguous|embedding|flip|gather|index|index_select|lift_fresh|repeat|roll|stack|where)"
)
_PRODUCTS = re.compile(r"mm(_|$)|matmul|linear(_|$)|conv(olution|\dd)|attention|gem[mv]|\.(add)?mv$")


@functools.cache
def name_of(operator: Any) -> str:
    """As in aten._scaled_mm, from an operator, its overload, a custom_op, or any of their names."""
    operator = getattr(operator, "_opoverload", operator)
    return str(getattr(operator, "overloadpacket", operator)).replace("::", ".")


@functools.cache
def is_move(name: str) -> bool:
    return bool(_MOVES.fullmatch(name))


@functools.cache
def is_product(name: str) -> bool:
    return bool(_PRODUCTS.search(name)) and not re.search("pack$|convert|bilinear|upsample|dequant", name)


@functools.cache
def is_made_of_others(func: Any) -> bool:
    """In inference mode, such operators as `linear` and `to` arrive in place of those that they call."""
    if not torch._C._dispatch_has_kernel(func.name()):
        return False
    keys = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CPU", "CUDA")
    composite, *dedicated = (torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key) for key in keys)
    return bool(composite and not any(dedicated))


def tensors_among(values: Any) -> list[Any]:
    """An operator's arguments hold tensors alone or in flat lists."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += [each for each in value if isinstance(each, torch.Tensor)]
    return found


def multiplications_of(name: str, inputs: list[Any], results: list[Any]) -> int:
    """Counts those of a matrix product, a convolution or an attention."""
    if not is_product(name) or not inputs or not results:
        return 0
    out = results[0]
    matrices = [each for each in inputs[name.startswith(("aten.add", "aten.badd")) :] if each.dim() > 1]
    if "attention" in name and len(matrices) > 2:
        return int((matrices[0].numel() + out.numel()) * matrices[1].shape[-2])
    if "conv" in name and len(matrices) > 1:
        return int(out.numel() * math.prod(matrices[1].shape[1:]))
    return int(out.numel() * matrices[0].shape[-1]) if matrices else 0


@contextmanager
def pushed(mode: Any) -> Iterator[None]:
    """Entering a mode in the usual way also sets flags of the process, which threads would leave wrong."""
    torch._C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


@contextmanager
def without_modes() -> Iterator[None]:
    """This is needed for each call of a module, for which PyTorch's own form of it is too slow."""
    modes = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    try:
        yield
    finally:
        for mode in reversed(modes):
            torch._C._push_on_torch_dispatch_stack(mode)


@contextmanager
def unwatched() -> Iterator[None]:
    """The audit's own arithmetic must be seen by no mode, and be in the formats that it asks for."""
    with without_modes(), torch.no_grad(), torch._C._DisableAutocast():
        yield

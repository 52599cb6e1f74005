"""The tensors inside a module's arguments and results, and copies that a second run may spoil."""

import copy
import enum
import math
import types
from collections import UserDict
from collections.abc import Callable
from typing import Any

import torch

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_ATOMS = (str, int, float, type(None), type, enum.Enum, types.ModuleType, torch.nn.Module, torch.dtype)
_COMMON_ATOMS = {str, int, float, bool, type(None), torch.dtype, torch.device}


def is_narrow_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() == 1)


def is_narrow(tensor: Any) -> bool:
    return is_narrow_float(tensor) or tensor.dtype in (torch.int8, torch.uint8) or tensor.is_quantized


def is_wrapper(tensor: Any) -> bool:
    """Returns whether a tensor is of a subclass that keeps its data in other tensors."""
    return type(tensor) not in PLAIN_TYPES and hasattr(tensor, "__tensor_flatten__")


def inner_tensors(tensor: Any) -> list[Any]:
    if not is_wrapper(tensor):
        return [tensor]
    return [each for name in tensor.__tensor_flatten__()[0] for each in inner_tensors(getattr(tensor, name))]


def is_quantized(tensor: Any) -> bool:
    return any(map(is_narrow, inner_tensors(tensor)))


def plain(tensor: Any) -> Any:
    """Returns the values that a tensor stands for."""
    if tensor.is_quantized or (is_wrapper(tensor) and is_quantized(tensor)):
        return tensor.dequantize().detach()
    return tensor.detach()


def as_matrix(tensor: Any) -> Any:
    return plain(tensor).float().reshape(-1, tensor.shape[-1] if tensor.dim() else 1)


def _parts_of(value: Any, through_objects: bool) -> list[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        parts: Any = enumerate(value)
    elif isinstance(value, dict | UserDict):
        parts = value.items()
    elif through_objects and not isinstance(value, _ATOMS) and not callable(value):
        parts = getattr(value, "__dict__", {}).items()
    else:
        return []
    return [(key, part) for key, part in parts if type(part) not in _COMMON_ATOMS]


def tensors_in(value: Any, path: str = "", through_objects: bool = False) -> dict[str, Any]:
    """Returns each tensor by its path. Objects, such as a cache of keys, are entered only on request."""
    found: dict[str, Any] = {}
    seen: set[int] = set()

    def visit(value: Any, path: str) -> None:
        if isinstance(value, torch.Tensor):
            found[path] = value
        elif id(value) not in seen:
            seen.update([id(value)] * (not isinstance(value, tuple)))
            for key, part in _parts_of(value, through_objects):
                visit(
                    part, f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}" if path else str(key)
                )

    visit(value, path)
    return found


def cloned(tensor: Any) -> Any:
    return tensor.detach().clone()


def copied(
    value: Any,
    change: Callable[[Any], Any] = cloned,
    through_objects: bool = True,
    done: dict[int, Any] | None = None,
) -> Any:
    """Returns a copy with `change` applied to each tensor. Modules and functions are shared."""
    done = {} if done is None else done
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, torch.Tensor):
        return done.setdefault(id(value), change(value))
    if isinstance(value, tuple):
        items = [copied(each, change, through_objects, done) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    is_container = isinstance(value, dict | list | UserDict)
    if not is_container and not (through_objects and hasattr(value, "__dict__")):
        return value
    if isinstance(value, _ATOMS) or callable(value):
        return value
    result = done[id(value)] = copy.copy(value)
    for key, part in _parts_of(value, through_objects):
        (result if is_container else vars(result))[key] = copied(part, change, through_objects, done)
    return result


def are_equal(one: Any, other: Any) -> bool:
    if one.dtype == other.dtype and not is_narrow_float(one):
        return bool(torch.equal(one, other))
    return bool(torch.equal(one.double(), other.double()))


def has_nan(tensor: Any) -> bool:
    if not tensor.is_floating_point() or tensor.dtype == torch.float4_e2m1fn_x2 or tensor.is_meta:
        return False
    values = plain(tensor)
    return bool((values.float() if is_narrow_float(values) else values).isnan().any())


def is_finite(tensor: Any) -> bool:
    if not tensor.is_floating_point() or tensor.dtype == torch.float4_e2m1fn_x2 or tensor.is_meta:
        return True
    values = plain(tensor)
    values = values.float() if is_narrow_float(values) else values
    # The sum is much the quicker test, but it may overflow.
    return math.isfinite(values.sum()) or bool(values.isfinite().all())

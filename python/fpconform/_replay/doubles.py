"""Makes the float64 tensors of a run.

Fresh memory in small pages costs more than most operators that fill it. NumPy asks the system for huge pages,
and PyTorch does not, so large tensors get their memory from NumPy. Those of a middling size are used again.
"""

from collections import deque
from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
import torch

from fpconform._replay.record import Tensor, View

LEAST_LARGE = 2**19  # elements
LEAST_REUSED = 2**13
_MOST_SPARES = 8
_ALIGNMENT = 64


class Spares:
    """Keeps the latest tensors that a run has no more use for.

    The allocator seldom finds its aligned blocks again once a loop has put small results between them, and
    then gives each turn memory that is in no cache.
    """

    def __init__(self) -> None:
        self._kept: deque[tuple[View, Tensor]] = deque(maxlen=_MOST_SPARES)

    def give(self, view: View, tensor: Tensor) -> None:
        if tensor.dtype == torch.float64 and LEAST_REUSED <= tensor.numel() < LEAST_LARGE:
            self._kept.appendleft((view, tensor))

    def take(self, wanted: View) -> Tensor | None:
        for index, (view, tensor) in enumerate(self._kept):
            if view.shape == wanted.shape and view.strides == wanted.strides:
                del self._kept[index]
                return tensor
        return None


def large_doubles(shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Returns an uninitialized tensor. The strides must leave no gaps."""
    memory = np.empty(prod(shape) + _ALIGNMENT // 8)
    return torch.from_numpy(memory[-memory.ctypes.data % _ALIGNMENT // 8 :]).as_strided(shape, strides)


def doubles_like(tensor: Tensor) -> Tensor:
    if tensor.numel() < LEAST_LARGE:
        return torch.empty_like(tensor, dtype=torch.float64)
    return large_doubles(tensor.shape, torch.empty_like(tensor, device="meta").stride())


def copy_as(tensor: Tensor, dtype: Any) -> Tensor:
    if dtype != torch.float64 or tensor.numel() < LEAST_LARGE:
        return tensor.to(dtype, copy=True)
    return doubles_like(tensor).copy_(tensor)


@cache
def overload_with_out(operator: Any) -> Any:
    """Returns the overload that writes the operator's result into `out`, or None if it has no real one."""

    def parameters(overload: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments]

    packet, wanted = operator.overloadpacket, [*parameters(operator), ("out", "Tensor")]
    overloads = (getattr(packet, name) for name in packet.overloads())
    # A generated one calls the operator, and copies its result.
    return next(
        (each for each in overloads if parameters(each) == wanted and torch.Tag.generated not in each.tags),
        None,
    )

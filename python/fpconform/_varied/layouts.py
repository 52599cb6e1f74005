"""Puts a tensor's values elsewhere in memory, and sees what a call wrote."""

from collections.abc import Callable, Collection, Mapping

import torch

from fpconform._replay.record import Arguments, Tensor
from fpconform._varied.source import bytes_of, standing_for, tensors_in

# Rows that are this many elements apart keep the alignment that vector loads need.
_PADDING = 16


def _surroundings(tensor: Tensor, shape: list[int]) -> Tensor:
    """A stray read of a float gives NaN, and one of an index stays within its table."""
    memory = torch.zeros([*shape, tensor.element_size()], dtype=torch.uint8, device=tensor.device)
    memory = memory.view(tensor.dtype).squeeze(-1)
    is_float = tensor.is_floating_point() and not str(tensor.dtype).endswith("_x2")
    return memory.fill_(torch.nan) if is_float else memory


def _slice(tensor: Tensor, from_last: int) -> Tensor | None:
    if tensor.dim() < max(from_last, 2) + (from_last > 1) * (tensor.dim() == from_last):
        return None
    shape, margin = list(tensor.shape), _PADDING if from_last == 1 else 1
    shape[-from_last] += 2 * margin
    return _surroundings(tensor, shape).narrow(-from_last, margin, tensor.shape[-from_last])


def _offset(tensor: Tensor, _: int) -> Tensor:
    return _surroundings(tensor, [tensor.numel() + 1 + _PADDING])[1:-_PADDING].view(tensor.shape)


def _strided(tensor: Tensor, _: int) -> Tensor | None:
    return _surroundings(tensor, [*tensor.shape, 2])[..., 0] if tensor.dim() else None


def _transposed(tensor: Tensor, from_last: int) -> Tensor | None:
    if tensor.dim() <= from_last:
        return None
    axes = -from_last, -from_last - 1
    return _surroundings(tensor, list(tensor.transpose(*axes).shape)).transpose(*axes)


# An edit's amount counts the axes from the last. Each returns None for a tensor that lacks that axis.
LAYOUTS: Mapping[str, Callable[[Tensor, int], Tensor | None]] = {
    "slice": _slice,
    "offset": _offset,
    "strided": _strided,
    "transposed": _transposed,
}


_AMOUNTS = {"slice": (1, 2, 3), "transposed": (1, 2), "offset": (0,), "strided": (0,)}


def layouts_for(tensor: Tensor) -> list[tuple[str, int]]:
    edits = [(name, amount) for name, amounts in _AMOUNTS.items() for amount in amounts]
    return [(name, amount) for name, amount in edits if LAYOUTS[name](tensor, amount) is not None]


def laid_out(tensor: Tensor, name: str, amount: int) -> Tensor:
    place = LAYOUTS[name](tensor, max(amount, 1))
    return tensor if place is None else standing_for(tensor, place.copy_(tensor.detach()))


class Watch:
    """Remembers the memory of a call's arguments."""

    def __init__(self, arguments: Arguments) -> None:
        self._tensors = {name: (each, each._version) for name, each in tensors_in(arguments).items()}
        self._memory: dict[int, tuple[Tensor, Tensor]] = {}
        self._places = {}
        for name, (tensor, _) in self._tensors.items():
            memory, width = bytes_of(tensor), tensor.element_size()
            if memory.data_ptr() not in self._memory:
                self._memory[memory.data_ptr()] = memory, memory.clone()
            strides = [*(width * each for each in tensor.stride()), 1]
            self._places[name] = (
                memory.data_ptr(),
                ([*tensor.shape, width], strides, width * tensor.storage_offset()),
            )

    def _changes(self) -> dict[int, Tensor]:
        return {key: now != before for key, (now, before) in self._memory.items() if not now.equal(before)}

    def written(self) -> list[str]:
        """Returns the tensors that were written, even if with the values that they had."""
        changes = self._changes()
        return [
            name
            for name, (key, place) in self._places.items()
            if self._tensors[name][0]._version != self._tensors[name][1]
            or (key in changes and changes[key].as_strided(*place).any())
        ]

    def trespass(self, allowed: Collection[str]) -> tuple[str, str] | None:
        """Returns a symptom and a sentence, if any memory changed but that of the allowed tensors."""
        changes = self._changes()
        places = {name: each for name, each in self._places.items() if each[0] in changes}
        for key, place in (each for name, each in places.items() if name in allowed):
            changes[key].as_strided(*place).fill_(False)
        for name, (key, place) in places.items():
            if changes[key].as_strided(*place).any():
                return "input-changed", f"the kernel changed {name}, which the reference leaves alone"
        for name, (key, _) in places.items():
            if changes[key].any():
                return "out-of-bounds-write", f"the kernel wrote into the memory around {name}"
        return None

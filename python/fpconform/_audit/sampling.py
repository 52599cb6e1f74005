"""The part of a call that is judged."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

_AS_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Declined(Exception):
    """The call is of a kind that an audit is known not to judge. Any other exception is an error."""


@dataclass(frozen=True)
class Call:
    arguments: Mapping[str, Any]  # of assert_conforms
    # Tensors whose use of their range is measured, each with the values that it was cast from, if known.
    narrow: list[tuple[Any, Any]] = field(default_factory=list)
    implied: Mapping[str, object] = field(default_factory=dict)  # the keys that its kernel is known to need
    unit: str = ""  # the head or the expert


def pick(tensor: Any, indices: Any, axis: int = 0) -> Any:
    """index_select for every dtype, FP8 and FP4 included."""
    # On a GPU, an index out of range is an assertion in the kernel, which the model would not survive.
    if len(indices) and int(indices.max()) >= tensor.shape[axis]:
        raise IndexError(f"a tensor of shape {list(tensor.shape)} has no index {int(indices.max())}")
    bits = tensor.view(_AS_INTEGERS[tensor.element_size()])
    return bits.index_select(axis, indices.to(tensor.device)).view(tensor.dtype)


class Sampler:
    """Chooses rows and columns, others each time. With `whole`, it takes all."""

    def __init__(self, seed: int, whole: bool) -> None:
        # PyTorch's generator belongs to the model.
        self._random = random.Random(seed)
        self.whole = whole
        self._is_brief = False

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """Once a kernel has passed on a full sample, a quarter of each side will do for its other calls."""
        self._is_brief = True
        try:
            yield
        finally:
            self._is_brief = False

    def among(self, extent: int, most: int, *telling: Any) -> Any:
        """Both ends, where tiles are ragged, the telling positions, and random ones."""
        most = most // 4 if self._is_brief else most
        if self.whole or extent <= most:
            return torch.arange(extent, device="cpu")
        chosen = {0, extent - 1, *map(int, telling)}
        while len(chosen) < most:
            chosen.add(self._random.randrange(extent))
        return torch.tensor(sorted(chosen), device="cpu")

    def worst_of(self, misfits: dict[int, float]) -> list[int]:
        """Returns the heads or groups to judge."""
        return list(misfits) if self.whole else sorted(misfits, key=misfits.__getitem__)[-1:]

    def stretches(self, size: int, length: int, count: int, telling: Any) -> Any:
        """Positions in a long list, as runs that fill a kernel's vectors."""
        if self.whole or size <= length * count:
            return torch.arange(size, device="cpu")
        starts = self.among(-(-size // length), count, int(telling) // length) * length
        positions = (starts[:, None] + torch.arange(length, device="cpu")).flatten()
        return positions[positions < size]


def largest_at(tensor: Any) -> int:
    """The flat position of a NaN if there is one, and else of the largest magnitude."""
    return int((tensor.float() if tensor.element_size() == 1 else tensor).abs().argmax())


def misfit_of(out: Any, estimate: Any) -> Any:
    """Returns how far each output is from an estimate in f32, against its own size and its row's.

    Every output is compared so, and the engine then judges those that fit worst.
    """
    sizes = estimate.abs()
    scale = sizes + sizes.nan_to_num(0, 0).mean(-1, keepdim=True) + 1e-30
    misfit = ((out.float() - estimate).abs() / scale).nan_to_num(1e9, 1e9)
    return misfit.where(estimate.isfinite(), 0)

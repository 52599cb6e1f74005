"""What the operators of one call of a module show of the formats that it works in."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from fpconform._audit.grids import Grid, epsilon_of, grid_of_dtype, integer_grid
from fpconform._audit.values import is_narrow, is_narrow_float

_EXTREMES = ("aten.amax", "aten.amin", "aten.max", "aten.min", "aten.aminmax", "aten.linalg_vector_norm")
_MOST_CLIPPED = 0.01
_LOOKUPS = ("aten.index", "aten.index_select", "aten.gather")


def is_random(func: Any, args: Any, kwargs: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return False
    given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
    return bool(given.get("dropout_p")) if "attention" in func.name() else given.get("train") is not False


@dataclass
class _Quantizing:
    block: int = 0  # so many values had their extreme taken together, or 0 if none had
    span: float = 0  # the width of the range that they were clamped to
    is_rounded: bool = False
    dtype: Any = None
    clipped: float = 0  # the share of codes at the ends of their range
    used: float = 1  # the largest code, as a share of the range


@dataclass
class Sight:
    dtypes: set[Any] = field(default_factory=set)
    is_random: bool = False
    looks_up: bool = False
    # The steps of quantizing one tensor are known by its number of elements.
    _by_size: dict[int, _Quantizing] = field(default_factory=dict)

    @property
    def epsilon(self) -> float:
        return epsilon_of(self.dtypes)

    def add(self, other: "Sight") -> None:
        self.dtypes |= other.dtypes
        self.is_random |= other.is_random
        self._by_size |= other._by_size

    def see(self, name: str, args: Any, inputs: list[Any], results: list[Any]) -> None:
        self.dtypes.update(each.dtype for each in results)
        self.looks_up |= name in _LOOKUPS or "embedding" in name
        if not inputs or not results or not inputs[0].is_floating_point() or is_narrow(inputs[0]):
            if results and results[0].is_quantized:
                self._see_codes(self._by_size.setdefault(results[0].numel(), _Quantizing()), results[0])
            return
        size, result = inputs[0].numel(), results[0]
        if size == 0 or result.numel() == 0 or result.is_meta:
            return
        seen = self._by_size.setdefault(size, _Quantizing())
        if name in _EXTREMES and result.numel() < size:
            seen.block = max(seen.block, size // result.numel())
        elif name in ("aten.round", "aten.round_"):
            seen.is_rounded = True
        elif (
            name in ("aten.clamp", "aten.clamp_")
            and [type(each) in (int, float) for each in args[1:]] == [True] * 2
        ):
            seen.span = args[2] - args[1]
        elif is_narrow(result) and result.numel() == size and result.dtype != torch.float8_e8m0fnu:
            self._see_codes(seen, result)
            # A kernel that also returns scales has chosen them itself.
            if len(results) > 1 and results[1].is_floating_point() and results[1].numel():
                seen.block = size // results[1].numel()

    def _see_codes(self, seen: _Quantizing, codes: Any) -> None:
        seen.dtype = codes.dtype
        if codes.dtype == torch.float4_e2m1fn_x2 or codes.numel() == 0:
            return
        values = (codes.int_repr() if codes.is_quantized else codes).float()
        if is_narrow_float(codes):
            top = torch.finfo(codes.dtype).max
        else:
            top = min(seen.span or 255, 255) // 2
            values = values if codes.dtype in (torch.int8, torch.qint8) else values - values.median()
        seen.clipped = float((~(values.abs() < top)).float().mean())
        seen.used = float(values.abs().max()) / max(top, 1)

    def grid_for(self, size: int) -> Grid | None:
        """Returns the format that a tensor of so many elements was quantized to, if one was."""
        seen = self._by_size.get(size)
        if seen is None or not (seen.dtype or (seen.is_rounded and seen.span)):
            return None
        if seen.dtype and seen.dtype.is_floating_point:
            grid = grid_of_dtype(seen.dtype)
        else:
            grid = integer_grid(min(max(int(seen.span or 255).bit_length(), 2), 8))
        return replace(grid, block=seen.block, is_static=not seen.block)

    def grid_besides(self, sizes: set[int]) -> Grid | None:
        """Returns the coarsest format of any quantized tensor whose size is not among these."""
        grids = [grid for size in self._by_size if size not in sizes and (grid := self.grid_for(size))]
        return max(grids, key=lambda grid: grid.of_value + 4 * grid.of_block, default=None)

    def clipping_variance(self, values: Any) -> Any:
        """A calibrated scale may cut a few of the largest values short, by less than half."""
        seen = self._by_size.get(values.numel())
        if seen is None or seen.block or not 0 < seen.clipped <= _MOST_CLIPPED:
            return 0
        sizes = values.abs()
        least = sizes.flatten().topk(math.ceil(seen.clipped * values.numel())).values[-1]
        return (sizes / 8).square().where(sizes >= least, 0)

    def misuse_of_range(self, size: int) -> str:
        """Says what is amiss with the scale of a quantized tensor of so many elements."""
        seen = self._by_size.get(size)
        if seen is None or seen.dtype is None:
            return ""
        # A scale that is taken from the values puts the largest of each block at the end.
        if seen.clipped > (3 / seen.block + _MOST_CLIPPED if seen.block else 0):
            share = f"{100 * seen.clipped:.2g}%"
            return f"{share} of its codes are at the end of their range, so the scale is too small."
        if seen.used < (2**-8 if seen.dtype.is_floating_point else 0.25):
            return f"Its codes use {100 * seen.used:.2g}% of their range, so the scale is too large."
        return ""

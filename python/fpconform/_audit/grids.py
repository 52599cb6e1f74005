"""What rounding to a format must cost. docs/bounds.md derives it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from fpconform._audit.values import is_narrow_float

# A calibrated scale must also serve inputs that are larger than any that the audit has seen.
_HEADROOM = 4
# Sums and functions in f32 lose a few bits of their own.
_FINEST_EPSILON = 2.0**-18
_EPSILON_OF_PRODUCTS = {"highest": 0.0, "high": 2.0**-10, "medium": 2.0**-7}


@dataclass(frozen=True)
class Grid:
    """The spacing of a scaled format's values is the largest of three terms."""

    name: str
    of_value: float = 0  # a share of the value itself
    of_block: float = 0  # a share of the largest magnitude among the values that share a scale
    least: float = 0  # what the format of the scales cannot go below
    block: int = 0  # so many neighbors in a row share a scale, and 0 stands for the whole tensor
    is_static: bool = False  # the scale was chosen before the values were known

    def in_blocks(self, block: int) -> "Grid":
        return replace(self, block=block)

    def steps(self, matrix: Any, peak: float = 0) -> Any:
        """Returns the spacing at each value. `peak` is the largest magnitude of earlier calls."""
        sizes = matrix.abs()
        width = matrix.shape[1]
        if self.block and width % self.block == 0 and not self.is_static:
            sizes = sizes.reshape(-1, self.block)
            largest = sizes.amax(1, keepdim=True)
        elif 0 < self.block <= width and not self.is_static:
            largest = sizes.amax(1, keepdim=True)
        else:
            largest = sizes.amax().clamp(min=peak) * _HEADROOM if self.is_static else sizes.amax()
        floor = (largest * self.of_block).clamp(min=self.least)
        return sizes.mul_(self.of_value).clamp_(min=floor).reshape(matrix.shape)

    def variance(self, matrix: Any, peak: float = 0) -> Any:
        """A rounding error is spread evenly over one step."""
        return self.steps(matrix, peak).square_().div_(12)


def integer_grid(bits: int) -> Grid:
    # Libraries keep a scale above the epsilon of f32.
    return Grid(f"i{bits}", of_block=1 / max(2 ** (bits - 1) - 1, 1), least=2.0**-23)


def float_grid(exponent_bits: int, mantissa_bits: int) -> Grid:
    """A scale that is a power of two may leave the top binade unused."""
    binades = min(2**exponent_bits - 3, 40)
    spacing = 2.0**-mantissa_bits
    return Grid(f"e{exponent_bits}m{mantissa_bits}", 0.75 * spacing, 0.75 * spacing * 2.0**-binades)


# The steps of NF4 and of both kinds of FP4 are no wider, on average, than these.
FOUR_BITS = Grid("4 bits", of_value=0.375, of_block=1 / 7)


def grid_of_dtype(dtype: Any) -> Grid:
    if dtype == torch.float4_e2m1fn_x2:
        return float_grid(2, 1)
    if not dtype.is_floating_point:
        return integer_grid(8)
    mantissa_bits = round(-math.log2(torch.finfo(dtype).eps))
    return float_grid(7 - mantissa_bits, mantissa_bits)


def bits_in_use(codes: Any) -> int:
    """Codes of fewer bits often lie one in a byte. They then reach both ends of their own range."""
    low, high = (int(each) for each in codes.aminmax())
    for bits in range(2, 8):
        half = 2 ** (bits - 1)
        if (low, high) in ((-half, half - 1), (1 - half, half - 1), (0, 2 * half - 1), (1, 2 * half - 1)):
            return bits
    return 8


def grid_of_storage(tensors: list[Any], weights: int) -> Grid | None:
    """Infers how a number of weights are stored in these tensors, from the bytes and the scales for each."""
    coded = [each for each in tensors if is_narrow_float(each) or not each.is_floating_point()]
    largest = max((each.nbytes for each in coded), default=0)
    # Zero points and narrow scales take far fewer bytes than codes.
    codes = [each for each in coded if 6 * each.nbytes > largest]
    bits = min(8 * sum(each.nbytes for each in codes) // max(weights, 1), 8)
    if bits < 2:
        return None
    if bits == 4:
        grid = FOUR_BITS
    elif is_narrow_float(codes[0]):
        grid = grid_of_dtype(codes[0].dtype)
    else:
        grid = integer_grid(bits if bits < 8 else max(map(bits_in_use, codes)))
    floats = [each for each in tensors if each.is_floating_point() or each.element_size() == 1]
    # A last axis of two holds a scale beside its zero point.
    others = [each.numel() // (2 if each.dim() == 3 and each.shape[-1] == 2 else 1) for each in floats]
    scales = max((count for count in others if 8 * count <= largest * 8 // bits), default=1)
    return grid.in_blocks(largest * 8 // bits // max(scales, 1))


def grids_of_values(matrix: Any, original: Any) -> list[Grid]:
    """Returns the formats in which weights may have been before they were widened again.

    They show by how few values a block has.
    """
    every = max(len(matrix) // 64, 1)
    sample, original = matrix[::every].float(), original[::every].to(matrix.dtype).float()

    def most_distinct(values: Any, block: int) -> int:
        ordered = values.reshape(-1, block or values.numel()).sort().values
        return int((ordered.diff() != 0).sum(1).max()) + 1

    grids = []
    for block in {0, sample.shape[1], 256, 128, 64, 32}:
        if sample.shape[1] % (block or 1) == 0 and (block or sample.numel()) >= 32:
            count = most_distinct(sample, block)
            if 4 < count <= 256 and count < 0.75 * most_distinct(original, block):
                bits = (count - 1).bit_length()
                grids.append((FOUR_BITS if bits == 4 else integer_grid(bits)).in_blocks(block))
    # No integer of 8 bits has such a range.
    sizes = sample.abs()
    is_wide = (sizes.amax(1) > 1000 * sizes.where(sizes > 0, math.inf).amin(1)).float().mean() > 0.5
    return grids + [float_grid(4, 3)] * bool(grids and is_wide)


def epsilon_of(dtypes: Iterable[Any]) -> float:
    """Returns the relative spacing of the coarsest format of 16 bits or more among these."""
    wide = [each for each in dtypes if each.is_floating_point and each.itemsize > 1]
    try:
        products = _EPSILON_OF_PRODUCTS[torch.get_float32_matmul_precision()]
    except RuntimeError:  # The backends have been given different precisions.
        products = _EPSILON_OF_PRODUCTS["high"]
    return max(_FINEST_EPSILON, products, *(float(torch.finfo(each).eps) for each in wide))

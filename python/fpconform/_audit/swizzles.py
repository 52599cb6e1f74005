"""The orders in which scaled_mm takes one-byte block scales, each undone to a grid of [rows, blocks]."""

from collections.abc import Callable
from typing import Any

import torch

from fpconform._audit.sampling import Declined

# What it holds depends on the release.
functional: Any = torch.nn.functional


def _plain(scales: Any, rows: int, blocks: int, width: int) -> Any:
    return scales[: rows * blocks].reshape(rows, blocks)


def _tiles_of_128_by_4(scales: Any, rows: int, blocks: int, width: int) -> Any:
    """cuBLASLt keeps rows that are 32 apart next to each other."""
    tiles = scales.reshape(-(-rows // 128), -(-blocks // 4), 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).flatten(0, 2).flatten(1)


def _tiles_of_32_by_8(scales: Any, rows: int, blocks: int, width: int) -> Any:
    """On gfx950, a word holds two rows that are 16 apart, for two blocks that are 4 apart."""
    tiles = scales.reshape(-(-rows // 32), -(-blocks // 8), 4, 16, 2, 2)
    return tiles.permute(0, 5, 3, 1, 4, 2).flatten(0, 2).flatten(1)


def _words_of_4(scales: Any, rows: int, blocks: int, width: int) -> Any:
    """Every row's first four scales come first, with the rows padded to a multiple of 4."""
    return scales.reshape(-(-blocks // 4), rows + -rows % 4, 4).transpose(0, 1).flatten(1)


def _stretches_of_128(scales: Any, rows: int, blocks: int, width: int) -> Any:
    """On gfx1250, every row's scales for the first 128 of K come first."""
    return scales.reshape(-1, rows, 128 // width).transpose(0, 1).flatten(1)


_READERS: dict[str, Callable[[Any, int, int, int], Any]] = {
    "NO_SWIZZLE": _plain,
    "SWIZZLE_32_4_4": _tiles_of_128_by_4,
    "SWIZZLE_32_8": _tiles_of_32_by_8,
    "SWIZZLE_MN_K4": _words_of_4,
    "SWIZZLE_128": _stretches_of_128,
}


def swizzle_named(number: int) -> str:
    """The operator gets bare numbers, which only the installed PyTorch can name."""
    members = functional.SwizzleType.__members__
    return next((name for name, member in members.items() if member.value == number), str(number))


def grid_of(scales: Any, swizzle: str, rows: int, depth: int, width: int) -> Any:
    """Returns the scales of a matrix of `rows` by `depth`, of which each serves `width` elements of a row."""
    if swizzle not in _READERS:
        raise Declined(f"scales with the swizzle {swizzle}")
    blocks = -(-depth // width)
    # Bytes are rearranged, since E8M0 has few operators.
    grid = _READERS[swizzle](scales.view(torch.uint8).reshape(-1), rows, blocks, width)
    return grid[:rows, :blocks].view(scales.dtype)

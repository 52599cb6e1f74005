"""The layouts in which torch.nn.functional.scaled_mm takes block scales, where the engine has none."""

from typing import Any

import torch


def _padded_rows(scales: Any, multiple: int) -> Any:
    rows, blocks = scales.shape
    padded = scales.new_zeros(rows, blocks + -blocks % multiple)
    padded[:, :blocks] = scales
    return padded


def along_rows(scales: Any) -> Any:
    """Lays out scales of 1x128 blocks as [rows, K / 128], with neighbouring rows next to each other."""
    return _padded_rows(scales.t(), 1).t()


def along_k(scales: Any) -> Any:
    """Lays out scales of 128x128 blocks as [K / 128 padded to 4, rows / 128], with K contiguous."""
    return _padded_rows(scales, 4).t()


def row_major(scales: Any) -> Any:
    """For gfx950. Copies are made of bytes, since E8M0 has few operators."""
    return scales.view(torch.uint8).contiguous().view(scales.dtype)


def by_128_of_k(scales: Any, block: int) -> Any:
    """For gfx1250: every row's scales for the first 128 of K, then for the next."""
    stretches = _padded_rows(scales.view(torch.uint8), 128 // block).split(128 // block, dim=1)
    return torch.cat(stretches).flatten().view(scales.dtype)

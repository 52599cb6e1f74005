"""What the matrix unit reads and computes."""

from collections.abc import Callable

import numpy as np
import torch

_FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])

# The place of a scale in memory, from its row and its block of K.
Offset = Callable[[np.ndarray, np.ndarray], np.ndarray]


def values_of(matrix: torch.Tensor) -> np.ndarray:
    if matrix.dtype != torch.float4_e2m1fn_x2:
        return matrix.float().double().numpy()
    pairs = matrix.view(torch.uint8).numpy()
    return np.stack([_FP4[pairs & 15], _FP4[pairs >> 4]], axis=-1).reshape(len(pairs), -1)


def scale_of_each(scales: torch.Tensor, shape: tuple[int, ...], block: int, offset: Offset) -> np.ndarray:
    """The library gets only a pointer, so shapes and strides play no part."""
    memory = values_of(scales.as_strided((scales.numel(),), (1,)))
    rows, columns = np.indices(shape)
    return memory[offset(rows, columns // block)]


def _exponents(values: np.ndarray) -> np.ndarray:
    return np.where(values == 0, -200, np.frexp(values)[1] - 1)


def _cut(values: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    return np.ldexp(np.trunc(np.ldexp(values, 13 - exponents)), exponents - 13)


def hopper_sums(a: np.ndarray, b: np.ndarray, promote_every: int | None) -> np.ndarray:
    """A step adds 32 products to the running sum. It keeps 13 bits below the largest of their exponents."""
    total, running = np.zeros((2, len(a), len(b)))
    for start in range(0, a.shape[1], 32):
        left, right = a[:, None, start : start + 32], b[None, :, start : start + 32]
        top = np.maximum((_exponents(left) + _exponents(right)).max(axis=2), _exponents(running))
        running = _cut(running, top) + _cut(left * right, top[..., None]).sum(axis=2)
        running = _cut(running, _exponents(running))
        if promote_every and (start + 32) % promote_every == 0:
            total, running = total + running, np.zeros_like(running)
    return total + running


def joined_splits(a: np.ndarray, b: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """cuBLAS cuts K in four, and adds up the parts in the format of the result."""
    parts = zip(np.array_split(a, 4, axis=1), np.array_split(b, 4, axis=1), strict=True)
    return sum(rounded(left @ right.T, dtype) for left, right in parts)


def rounded(values: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """The libraries saturate FP8 results, whatever PyTorch's casts do."""
    result = torch.from_numpy(values).float()
    if dtype.itemsize == 1:
        result = result.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
    return result.to(dtype)

"""Kernels as users write them in Triton. Sizes are multiples of the tiles, and tensors are contiguous."""

import triton
import triton.language as tl


@triton.jit
def _sum_tile(a, b, rows, columns, K: tl.constexpr, PROMOTES: tl.constexpr):
    total = tl.zeros((64, 64), tl.float32)
    for first in range(0, K, 128):
        along = first + tl.arange(0, 128)
        left = tl.load(a + rows[:, None] * K + along[None, :])
        right = tl.load(b + columns[None, :] * K + along[:, None])
        if PROMOTES:
            total = tl.dot(left, right, total, max_num_imprecise_acc=128)
        else:
            total = tl.dot(left, right, total)
    return total


@triton.jit
def matmul(a, b, scale_a, scale_b, out, N: tl.constexpr, K: tl.constexpr, PROMOTES: tl.constexpr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    total = _sum_tile(a, b, rows, columns, K, PROMOTES)
    total = total * tl.load(scale_a + rows)[:, None] * tl.load(scale_b + columns)[None, :]
    tl.store(out + rows[:, None] * N + columns[None, :], total.to(out.dtype.element_ty))


@triton.jit
def routed_matmul(a, b, slots, weights, out, TOP: tl.constexpr, K: tl.constexpr):
    """Each program is one expert with 64 columns, and `slots` lists the 64 slots that go to each."""
    expert = tl.program_id(0)
    own = tl.load(slots + expert * 64 + tl.arange(0, 64))
    columns = tl.arange(0, 64)
    total = _sum_tile(a, b, own // TOP, expert * 64 + columns, K, False) * tl.load(weights + own)[:, None]
    tl.store(out + own[:, None] * 64 + columns[None, :], total.to(out.dtype.element_ty))


@triton.jit
def quantize_rows(x, out, scale, largest, K: tl.constexpr):
    at = tl.program_id(0) * K + tl.arange(0, K)
    row = tl.load(x + at).to(tl.float32)
    own = tl.max(tl.abs(row)) / largest
    tl.store(scale + tl.program_id(0), own)
    tl.store(out + at, tl.clamp(row / own, -largest, largest).to(out.dtype.element_ty))

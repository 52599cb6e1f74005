"""Rotary position embeddings."""

import torch

from .kernel import BF16, F16, F32, define


def rotary_table(dtype):
    """Returns 32 cosines and then 32 sines for each of 512 positions."""
    angles = torch.outer(torch.arange(512.0), 10000 ** -(torch.arange(32) / 32))
    return torch.cat([angles.cos(), angles.sin()], -1).to(dtype)


def rope_neox(x, positions, table):
    rows = table[positions]
    cos, sin = rows[:, None].chunk(2, -1)
    first, second = x.chunk(2, -1)
    real = first * cos - second * sin
    imaginary = second * cos + first * sin
    return torch.cat([real, imaginary], -1)


define(
    rope_neox,
    BF16,
    lambda d: (d.data(20, 4, 64), d.integers(512, 20), rotary_table(BF16)),
    large=1000,
    compiles=True,
    formulas={
        "complex product": {
            "first * cos - second * sin": "(torch.complex(first, second) * torch.complex(cos, sin)).real",
            "second * cos + first * sin": "torch.addcmul(first * sin, second, cos)",
        }
    },
    mistakes={
        "last position off by one": (
            "table[positions]",
            "table[torch.cat([positions[:-1], positions[-1:] - 1])]",
        ),
        "sine 1% small in one half": ("second * sin", "second * sin * 0.99"),
        "slowest pair loses its sine": (
            "second * cos + first * sin",
            "second * cos + scaled_at(first * sin, -1, 0, -1)",
        ),
        "output truncated": (
            "torch.cat([real, imaginary], -1)",
            "truncated(torch.cat([real, imaginary], -1))",
        ),
    },
)


def rope_interleaved_partial(x, positions):
    exponents = torch.arange(0, 32, 2).float() / 32
    frequencies = 1.0 / 10000**exponents
    angles = positions[:, None, None].float() * frequencies
    cos = angles.cos()
    sin = angles.sin()
    even, odd = x[..., 0:32:2], x[..., 1:32:2]
    real = even * cos - odd * sin
    imaginary = odd * cos + even * sin
    rotated = torch.stack([real, imaginary], -1).flatten(-2)
    return torch.cat([rotated, x[..., 32:]], -1)


define(
    rope_interleaved_partial,
    F32,
    lambda d: (d.data(20, 4, 64), d.integers(512, 20)),
    large=1000,
    formulas={
        "frequencies by exp2": {"1.0 / 10000**exponents": "torch.exp2(-13.287712379549449 * exponents)"}
    },
    mistakes={
        "frequencies rounded to f16": ("1.0 / 10000**exponents", "f16(1.0 / 10000**exponents)"),
        "cosine rounded to bf16": ("angles.cos()", "bf16(angles.cos())", "frequencies by exp2"),
        "base 0.5% large": ("10000", "10050"),
        "positions start at one": ("positions[:, None, None]", "(positions + 1)[:, None, None]"),
    },
)


def qk_norm_rope(qk, weight, positions, table):
    variance = qk.float().square().mean(-1, keepdim=True)
    inverse = torch.rsqrt(variance + 1e-6)
    normed = qk.float() * inverse
    scaled = (normed * weight.float()).to(qk.dtype)
    cos, sin = table[positions][:, None].chunk(2, -1)
    first, second = scaled.float().chunk(2, -1)
    real = first * cos - second * sin
    imaginary = second * cos + first * sin
    out = torch.cat([real, imaginary], -1).to(qk.dtype)
    return out[:, :4], out[:, 4:]


define(
    qk_norm_rope,
    F16,
    lambda d: (d.data(16, 6, 64), d.gain(6, 64), d.integers(512, 16), rotary_table(F32)),
    large=200,
    compiles=True,
    formulas={
        "normalized after the rotation": {
            "qk.float() * inverse": "qk.float()",
            "torch.cat([real, imaginary], -1)": "(torch.cat([real, imaginary], -1) * inverse)",
        }
    },
    mistakes={
        "N-1 for N": (
            ".mean(-1, keepdim=True)",
            ".sum(-1, keepdim=True) / 63",
            "normalized after the rotation",
        ),
        "table rounded to bf16": ("table[positions]", "bf16(table[positions])"),
        "a key head takes a query's weight": ("weight.float()", "weight[[0, 1, 2, 3, 3, 5]]"),
        "wrong epsilon": ("1e-6", "1e-7"),
    },
)

"""Quantizers, and writes to a paged cache."""

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, FP8, define


def per_token_fp8(x):
    largest = x.float().abs().amax(-1, keepdim=True)
    scale = largest.clamp_min(1e-10) / 448
    scaled = x.float() / scale
    codes = scaled.clamp(-448, 448).to(FP8)
    return codes, scale


define(
    per_token_fp8,
    BF16,
    lambda d: (d.data(16, 512),),
    large=1000,
    compiles=True,
    formulas={"inverse scale": {"x.float() / scale": "x * (448 / largest.clamp_min(1e-10))"}},
    mistakes={
        "maximum misses the last 8": ("x.float().abs()", "x[:, :-8].abs()"),
        "rounded through bf16": ("x.float() / scale", "bf16(x / scale)"),
        "codes truncated": (
            "scaled.clamp(-448, 448)",
            "truncated(scaled.clamp(-448, 448), 3)",
            "inverse scale",
        ),
        "scale 0.4% large": ("/ 448", "/ 446"),
    },
)


def silu_mul_group_fp8(x):
    gate, up = x.chunk(2, -1)
    activated = F.silu(gate)
    hidden = activated * up
    groups = hidden.float().unflatten(-1, (-1, 128))
    largest = groups.abs().amax(-1, keepdim=True)
    scale = largest.clamp_min(1e-10) / 448
    codes = (groups / scale).clamp(-448, 448).to(FP8)
    return codes.flatten(-2), scale.squeeze(-1)


define(
    silu_mul_group_fp8,
    BF16,
    lambda d: (d.data(12, 1024),),
    formulas={"only the product rounded": {"activated * up": "rounded(activated * up, DTYPE)"}},
    mistakes={
        "maximum without abs": ("groups.abs().amax", "groups.amax"),
        "activation 1% small": ("F.silu(gate)", "0.99 * F.silu(gate)", "only the product rounded"),
        "codes saturate at 416": ("clamp(-448, 448)", "clamp(-416, 416)"),
        "wrong floor of the scale": ("1e-10", "1e-4"),
    },
)


def int8_with_zero_point(x):
    highest = x.float().amax(-1, keepdim=True).clamp_min(0)
    lowest = x.float().amin(-1, keepdim=True).clamp_max(0)
    scale = (highest - lowest).clamp_min(1e-8) / 255
    zero = torch.round(-128 - lowest / scale)
    steps = torch.round(x.float() / scale)
    codes = (steps + zero).clamp(-128, 127)
    return codes.to(torch.int8), scale, zero.to(torch.int32)


define(
    int8_with_zero_point,
    F16,
    lambda d: (d.data(16, 384),),
    large=1000,
    formulas={"inverse scale": {"x.float() / scale": "x * (255 / (highest - lowest).clamp_min(1e-8))"}},
    mistakes={
        "256 steps": ("/ 255", "/ 256"),
        "zero point truncated": ("torch.round(-128", "torch.trunc(-128", "inverse scale"),
        "quotient rounded to f16": ("x.float() / scale", "f16(x / scale)"),
        "symmetric clamp": ("clamp(-128, 127)", "clamp(-127, 127)"),
    },
)


def mxfp4(x):
    blocks = x.float().unflatten(-1, (-1, 32))
    largest = blocks.abs().amax(-1, keepdim=True).clamp_min(2.0**-100)
    exponent = torch.floor(torch.log2(largest)) - 2
    scaled = blocks / 2.0**exponent
    midpoints = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0])
    above = (scaled.abs()[..., None] > midpoints).sum(-1)
    odd_tie = (scaled.abs()[..., None] == midpoints[1::2]).any(-1)
    sign = (scaled < 0).to(torch.uint8) << 3
    codes = ((above + odd_tie).to(torch.uint8) | sign).flatten(-2)
    packed = codes[:, 0::2] | (codes[:, 1::2] << 4)
    return packed, (exponent + 127).to(torch.uint8).squeeze(-1)


define(
    mxfp4,
    BF16,
    lambda d: (d.data(12, 256),),
    large=1000,
    formulas={
        "exponent from the bits": {
            "torch.floor(torch.log2(largest))": "((largest.view(torch.int32) >> 23) - 127.0)"
        },
        "binary search": {
            "(scaled.abs()[..., None] > midpoints).sum(-1)": "torch.bucketize(scaled.abs(), midpoints)"
        },
    },
    mistakes={
        "ties go toward zero": ("midpoints[1::2]", "midpoints[:0]", "exponent from the bits"),
        "exponent rounded to nearest": ("torch.floor", "torch.round", "binary search"),
        "maximum misses the last": ("blocks.abs()", "blocks[..., :-1].abs()"),
        "nibbles swapped": (
            "codes[:, 0::2] | (codes[:, 1::2] << 4)",
            "codes[:, 1::2] | (codes[:, 0::2] << 4)",
        ),
    },
)


def cache_write(key, value, cache, slots):
    for token, slot in enumerate(slots.tolist()):
        if slot < 0:
            continue
        block, offset = divmod(slot, 8)
        cache[0, block, offset] = key[token]
        cache[1, block, offset] = value[token]
    return cache


def cache_inputs(draw):
    # Slot 47 stays free, and one token is padding.
    slots = draw.permutation(47)[:12]
    slots[5] = -1
    return draw.data(12, 2, 32), draw.data(12, 2, 32), draw.normal(2, 6, 8, 2, 32).to(BF16), slots


define(
    cache_write,
    BF16,
    cache_inputs,
    large=1000,
    formulas={
        "backwards with shifts": {
            "enumerate(slots.tolist())": "reversed(list(enumerate(slots.tolist())))",
            "divmod(slot, 8)": "slot >> 3, slot & 7",
        }
    },
    mistakes={
        "padding is written": ("slot < 0", "slot < -1"),
        "last token is lost": ("slots.tolist()", "slots.tolist()[:-1]"),
        "values pass through f16": ("value[token]", "f16(value[token])", "backwards with shifts"),
        "key heads swapped": ("key[token]", "key[token].flip(0)"),
    },
)


def fp8_cache_write(key, cache, slots, scale):
    scaled = key.float() / scale
    clamped = scaled.clamp(-448, 448)
    codes = clamped.to(FP8)
    cache[slots // 8, slots % 8] = codes
    return cache


define(
    fp8_cache_write,
    F16,
    lambda d: (
        d.data(20, 2, 64),
        d.normal(6, 8, 2, 64).to(FP8),
        d.permutation(48)[:20],
        0.02 + 0.02 * d.uniform(2, 1),
    ),
    formulas={
        "flat slots": {
            "cache[slots // 8, slots % 8]": "cache.view(48, 2, 64)[slots]",
            "key.float() / scale": "key * scale.reciprocal()",
        }
    },
    mistakes={
        "quotient rounded to bf16": ("key.float() / scale", "bf16(key / scale)"),
        "saturates at 240": ("clamp(-448, 448)", "clamp(-240, 240)", "flat slots"),
        "one head's scale 1% large": ("/ scale", "/ scaled_at(scale, 1, 1.01)"),
        "offset off by one": ("slots % 8", "(slots + 1) % 8"),
    },
)

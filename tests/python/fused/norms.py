"""Normalizations, with residuals, gates and a convolution around them."""

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, F32, define


def add_rms_norm(x, residual, weight):
    total = x.float() + residual.float()
    squares = total.pow(2)
    variance = squares.mean(-1, keepdim=True)
    inverse = torch.rsqrt(variance + 1e-6)
    normed = (total * inverse).to(x.dtype)
    out = normed * weight
    return out, total.to(x.dtype)


define(
    add_rms_norm,
    F16,
    lambda d: (d.data(6, 2048), d.data(6, 2048), d.gain(2048)),
    large=200,
    compiles=True,
    formulas={
        "weight folded into the scale": {
            "total * inverse": "inverse * weight",
            "normed * weight": "normed * total",
        }
    },
    mistakes={
        "wrong epsilon": ("1e-6", "1e-5"),
        "sum loses its last 8 terms": (
            "squares.mean(-1, keepdim=True)",
            "squares[:, :-8].sum(-1, keepdim=True) / 2048",
        ),
        "squares overflow f16": ("total.pow(2)", "f16(total.pow(2))"),
        "one row 0.5% large": ("normed * weight", "scaled_at(normed * weight, 3, 1.005)"),
    },
)


def gated_rms_norm(x, gate, weight):
    activated = F.silu(gate.float())
    gated = x.float() * activated
    groups = gated.unflatten(-1, (4, 64))
    variance = groups.square().mean(-1, keepdim=True)
    root = torch.sqrt(variance + 1e-5)
    normed = (groups / root).flatten(-2)
    out = normed * weight.float()
    return out.to(x.dtype)


define(
    gated_rms_norm,
    BF16,
    lambda d: (d.data(24, 256), d.data(24, 256), d.gain(256)),
    compiles=True,
    formulas={
        "vector norm": {
            "groups.square().mean(-1, keepdim=True)": "groups.norm(dim=-1, keepdim=True) ** 2 / 64"
        }
    },
    mistakes={
        "N-1 for N": ("/ 64", "/ 63", "vector norm"),
        "epsilon outside the root": ("torch.sqrt(variance + 1e-5)", "torch.sqrt(variance) + 1e-5"),
        "root rounded to bf16": ("torch.sqrt(variance + 1e-5)", "bf16(torch.sqrt(variance + 1e-5))"),
        "output truncated": ("out.to(x.dtype)", "truncated(out)"),
    },
)


def layer_norm(x, weight, bias):
    mean = x.mean(-1, keepdim=True)
    centered = x - mean
    variance = centered.square().mean(-1, keepdim=True)
    inverse = torch.rsqrt(variance + 1e-5)
    normed = centered * inverse
    scaled = normed * weight
    return scaled + bias


define(
    layer_norm,
    F32,
    lambda d: (d.data(12, 768), d.gain(768), d.bias(768)),
    large=1000,
    compiles=True,
    formulas={
        "one-pass variance": {"centered.square().mean(-1, keepdim=True)": "one_pass_variance(x)"},
        "x * a + b": {"centered * inverse": "x * inverse - mean * inverse"},
    },
    mistakes={
        "N-1 for N": ("one_pass_variance(x)", "one_pass_variance(x) * (768 / 767)", "one-pass variance"),
        "wrong epsilon": ("1e-5", "1e-6", "x * a + b"),
        "mean rounded to f16": ("x.mean(-1, keepdim=True)", "f16(x.mean(-1, keepdim=True))"),
        "last column has no bias": ("scaled + bias", "scaled + scaled_at(bias, -1, 0)"),
    },
)


def group_norm_silu(x, weight, bias):
    groups = x.float().reshape(2, 8, -1)
    mean = groups.mean(-1, keepdim=True)
    variance = groups.var(-1, correction=0, keepdim=True)
    inverse = torch.rsqrt(variance + 1e-5)
    normed = ((groups - mean) * inverse).view_as(x)
    scaled = normed * weight[:, None]
    shifted = scaled + bias[:, None]
    return F.silu(shifted).to(x.dtype)


define(
    group_norm_silu,
    F16,
    lambda d: (d.data(2, 32, 49), d.gain(32), d.bias(32)),
    large=200,
    formulas={
        "one-pass variance and x * a + b": {
            "groups.var(-1, correction=0, keepdim=True)": "one_pass_variance(groups)",
            "(groups - mean) * inverse": "groups * inverse - mean * inverse",
        }
    },
    mistakes={
        "N-1 for N": ("correction=0", "correction=1"),
        "mean loses its last term": (
            "groups.mean(-1, keepdim=True)",
            "groups[..., :-1].sum(-1, keepdim=True) / 196",
        ),
        "bias shifted by a channel": (
            "bias[:, None]",
            "bias.roll(1)[:, None]",
            "one-pass variance and x * a + b",
        ),
        "mean rounded to f16": ("groups.mean(-1, keepdim=True)", "f16(groups.mean(-1, keepdim=True))"),
    },
)


class ConvBlock(torch.nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.conv = torch.nn.utils.skip_init(torch.nn.Conv2d, 4, 16, 3, padding=1)
        self.norm = torch.nn.BatchNorm2d(16)
        self.pool = torch.nn.AvgPool2d(2)
        self.to(draw.dtype).eval().requires_grad_(False)
        self.conv.weight.copy_(draw.weight(16, 36).view(16, 4, 3, 3))
        for tensor in (self.conv.bias, self.norm.bias, self.norm.running_mean):
            tensor.copy_(draw.bias(16))
        for tensor in (self.norm.weight, self.norm.running_var):
            tensor.copy_(draw.gain(16).abs())

    # The module is passed by keyword like any other argument, so it is not called `self`.
    def forward(block, x):
        features = block.conv(x)
        normed = block.norm(features)
        activated = torch.relu(normed)
        return block.pool(activated)


def unfolded_convolution(conv, x):
    product = conv.weight.flatten(1) @ F.unfold(x, 3, padding=1)
    return (product + conv.bias[:, None]).unflatten(-1, x.shape[-2:])


define(
    ConvBlock.forward,
    BF16,
    lambda d: (ConvBlock(d), d.data(2, 4, 12, 12)),
    name="conv_norm_pool",
    formulas={"im2col": {"block.conv(x)": "unfolded_convolution(block.conv, x)"}},
    mistakes={
        "dropped bias": ("block.conv(x)", "F.conv2d(x, block.conv.weight, padding=1)"),
        "one channel 2% large": (
            "block.norm(features)",
            "scaled_at(block.norm(features), 5, 1.02, 1)",
            "im2col",
        ),
        "leaky ReLU": ("torch.relu(normed)", "F.leaky_relu(normed, 0.003)"),
        "transposed filter": ("block.conv(x)", "block.conv(x.mT).mT"),
    },
)

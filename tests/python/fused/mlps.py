"""Gated activations, MLPs and linear layers, with plain and quantized weights."""

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, F32, FP8, define


def gelu_and_mul(x):
    gate, up = x.chunk(2, -1)
    activated = F.gelu(gate)
    return activated * up


define(
    gelu_and_mul,
    F16,
    lambda d: (d.data(24, 512),),
    compiles=True,
    formulas={
        "erf": {"F.gelu(gate)": "0.5 * gate * (1 + torch.erf(gate * 0.5**0.5))"},
        "erfc": {"F.gelu(gate)": "0.5 * gate * torch.erfc(-gate * 0.5**0.5)"},
    },
    mistakes={
        "tanh for erf": ("F.gelu(gate)", "F.gelu(gate, approximate='tanh')"),
        "activation rounded to bf16": ("F.gelu(gate)", "bf16(F.gelu(gate))"),
        "product 0.3% large": ("activated * up", "activated * up * 1.003", "erf"),
        "output truncated": ("activated * up", "truncated(activated * up, 10)"),
    },
)


def swiglu_mlp(x, w_gate, w_up, w_down):
    gate = x @ w_gate.T
    up = x @ w_up.T
    activated = F.silu(gate)
    hidden = activated * up
    return hidden @ w_down.T


define(
    swiglu_mlp,
    BF16,
    lambda d: (d.data(12, 256), d.weight(128, 256), d.weight(128, 256), d.weight(128, 128)),
    compiles=True,
    formulas={
        "one quotient": {"F.silu(gate)": "1 + torch.exp(-gate)", "activated * up": "gate * up / activated"}
    },
    mistakes={
        "bf16 accumulator": ("x @ w_up.T", "narrow_product(x, w_up.T, DTYPE, 4)"),
        "sum loses its last term": ("x @ w_gate.T", "x[:, :-1] @ w_gate.T[:-1]"),
        "transposed weight": ("w_down.T", "w_down", "one quotient"),
        "one row 2% large": ("activated * up", "scaled_at(activated * up, 7, 1.02)"),
    },
)


def gelu_mlp(x, w1, b1, w2, b2):
    hidden = F.linear(x, w1, b1)
    activated = F.gelu(hidden)
    out = F.linear(activated, w2, b2)
    return out + x


define(
    gelu_mlp,
    F32,
    lambda d: (d.data(16, 64), d.weight(256, 64), d.bias(256), d.weight(64, 256), d.bias(64)),
    formulas={
        "residual starts the sum": {
            "F.linear(activated, w2, b2)": "torch.addmm(x, activated, w2.T)",
            "out + x": "out + b2",
        }
    },
    mistakes={
        "tanh for erf": ("F.gelu(hidden)", "F.gelu(hidden, approximate='tanh')", "residual starts the sum"),
        "TF32 operands": ("F.linear(x, w1, b1)", "F.linear(truncated(x, 10), truncated(w1, 10), b1)"),
        "dropped bias": ("activated, w2, b2", "activated, w2"),
        "residual rounded to f16": ("out + x", "out + f16(x)"),
    },
)


def quantized_rows(x, dtype, largest):
    scale = x.float().abs().amax(-1, keepdim=True).clamp_min(1e-8) / largest
    codes = x.float() / scale
    return (codes if dtype.is_floating_point else codes.round()).to(dtype), scale


def quantized_mlp_inputs(draw, dtype, largest, hidden):
    tensors = draw.data(12, 256), draw.weight(hidden, 256), draw.weight(64, 128)
    return [part for tensor in tensors for part in quantized_rows(tensor, dtype, largest)]


def fp8_mlp(x, x_scale, w1, w1_scale, w2, w2_scale):
    product = x.float() @ w1.float().T
    gate, up = (product * x_scale * w1_scale.T).to(torch.bfloat16).chunk(2, -1)
    hidden = F.silu(gate.float()) * up.float()
    scale = hidden.abs().amax(-1, keepdim=True).clamp_min(1e-10) / 448
    codes = (hidden / scale).clamp(-448, 448).to(FP8)
    down = codes.float() @ w2.float().T
    out = down * scale * w2_scale.T
    return out.to(torch.bfloat16)


define(
    fp8_mlp,
    BF16,
    lambda d: quantized_mlp_inputs(d, FP8, 448, 256),
    formulas={
        "f32 hidden values": {
            "(product * x_scale * w1_scale.T).to(torch.bfloat16)": "(product * (x_scale * w1_scale.T))"
        }
    },
    mistakes={
        "one row 2% large": ("down * scale * w2_scale.T", "scaled_at(down * scale * w2_scale.T, 4, 1.02)"),
        "codes truncated": ("(hidden / scale)", "truncated(hidden / scale, 3)"),
        "sum loses its last 2 terms": (
            "codes.float() @ w2.float().T",
            "codes.float()[:, :-2] @ w2.float().T[:-2]",
            "f32 hidden values",
        ),
        "activation 1% large": ("F.silu(gate.float())", "1.01 * F.silu(gate.float())"),
    },
)


def int8_mlp(x, x_scale, w1, w1_scale, w2, w2_scale):
    product = x.int() @ w1.int().T
    hidden = product.float() * x_scale * w1_scale.T
    activated = torch.relu(hidden)
    scale = activated.amax(-1, keepdim=True).clamp_min(1e-10) / 127
    codes = torch.round(activated / scale).to(torch.int8)
    down = codes.int() @ w2.int().T
    out = down.float() * scale * w2_scale.T
    return out.to(torch.float16)


define(
    int8_mlp,
    F16,
    lambda d: quantized_mlp_inputs(d, torch.int8, 127, 128),
    formulas={
        "scales multiplied first": {
            "x_scale * w1_scale.T": "(x_scale * w1_scale.T)",
            "scale * w2_scale.T": "(scale * w2_scale.T)",
        }
    },
    mistakes={
        "codes truncated": ("torch.round", "torch.trunc"),
        "one column 1% large": ("w2_scale.T", "scaled_at(w2_scale, 9, 1.01).T", "scales multiplied first"),
        "sum overflows f16": ("down.float()", "f16(down.float())"),
        "sum loses its last term": ("x.int() @ w1.int().T", "x.int()[:, :-1] @ w1.int().T[:-1]"),
    },
)


def grouped_product(x, codes, scales):
    sums = torch.einsum("mgk,ngk->mng", x.unflatten(1, codes.shape[1:]), codes)
    return (sums * scales[..., 0]).sum(-1)


def int4_linear(x, packed, zeros, scales):
    low = packed & 0xF
    high = packed >> 4
    codes = torch.stack([low, high], -1).view(16, 16, 128)
    centered = codes.to(x.dtype) - zeros.to(x.dtype)
    weight = (centered * scales).flatten(1)
    return x @ weight.T


define(
    int4_linear,
    F16,
    lambda d: (
        d.data(4, 2048),
        d.integers(256, 16, 1024).byte(),
        (6 + d.integers(4, 16, 16, 1)).byte(),
        d.gain(16, 16, 1) / 200,
    ),
    formulas={
        "scales applied to each group's sum": {
            "(centered * scales).flatten(1)": "centered",
            "x @ weight.T": "grouped_product(x, weight, scales)",
        }
    },
    mistakes={
        "f16 accumulator": ("x @ weight.T", "narrow_product(x, weight.T, DTYPE)"),
        "sum loses its last 2 terms": ("x @ weight.T", "x[:, :-2] @ weight.T[:-2]"),
        "nibbles swapped": ("[low, high]", "[high, low]", "scales applied to each group's sum"),
        "scales rounded to bf16": ("* scales", "* bf16(scales)"),
    },
)


def lora(x, weight, a, b, adapters):
    out = x @ weight.T
    for adapter in range(3):
        rows = adapters == adapter
        shrunk = x[rows] @ a[adapter].T
        expanded = shrunk @ b[adapter].T
        out[rows] += 0.25 * expanded
    return out


define(
    lora,
    BF16,
    lambda d: (
        d.data(16, 128),
        d.weight(96, 128),
        d.weight(3, 16, 128),
        d.weight(3, 96, 16),
        d.permutation(16) % 4 - 1,
    ),
    formulas={
        "scaled before the expansion": {
            "shrunk @ b": "rounded(0.25 * shrunk, DTYPE) @ b",
            "0.25 * expanded": "expanded",
        }
    },
    mistakes={
        "scaling 2% large": ("0.25", "0.255"),
        "last rank dropped": ("shrunk @ b[adapter].T", "shrunk[:, :-1] @ b[adapter].T[:-1]"),
        "no adapter read as the last": (
            "adapters == adapter",
            "adapters % 3 == adapter",
            "scaled before the expansion",
        ),
        "bf16 accumulator": ("x @ weight.T", "narrow_product(x, weight.T, DTYPE, 8)"),
    },
)

"""Backward passes. Each reference takes its gradients by autograd, and one variant by formulas."""

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, define
from .steps import bf16


def rms_norm_backward(x, weight, upstream):
    x32, weight32 = x.detach().float().requires_grad_(), weight.detach().float().requires_grad_()
    variance = x32.square().mean(-1, keepdim=True)
    inverse = torch.rsqrt(variance + 1e-6)
    normed = x32 * inverse
    y = normed * weight32
    dx, dweight = torch.autograd.grad(y, (x32, weight32), upstream.float())
    return dx.to(x.dtype), dweight.to(x.dtype)


@torch.no_grad()
def rms_norm_gradients(normed, inverse, weight, upstream):
    weighted = upstream * weight
    projection = (weighted * normed).mean(-1, keepdim=True)
    return (weighted - normed * projection) * inverse, (upstream * normed).sum(0)


define(
    rms_norm_backward,
    BF16,
    lambda d: (d.data(32, 128), d.gain(128), d.data(32, 128)),
    formulas={
        "derived": {"torch.autograd.grad(y, (x32, weight32),": "rms_norm_gradients(normed, inverse, weight,"}
    },
    mistakes={
        "variance held constant": ("x32 * inverse", "x32 * inverse.detach()"),
        "wrong epsilon": ("1e-6", "1e-5", "derived"),
        "N-1 for N": (".mean(-1, keepdim=True)", ".sum(-1, keepdim=True) / 127", "derived"),
        "inverse saved in bf16": ("torch.rsqrt(variance + 1e-6)", "bf16(torch.rsqrt(variance + 1e-6))"),
    },
)


def swiglu_backward(gate, up, upstream):
    gate, up = gate.detach().requires_grad_(), up.detach().requires_grad_()
    activated = F.silu(gate)
    y = activated * up
    y.backward(upstream)
    return gate.grad, up.grad


@torch.no_grad()
def swiglu_gradients(gate, up, upstream):
    sigmoid = torch.sigmoid(gate)
    silu = gate * sigmoid
    return upstream * up * (sigmoid + silu * (1 - sigmoid)), upstream * silu


define(
    swiglu_backward,
    F16,
    lambda d: [d.data(16, 256) for _ in range(3)],
    formulas={
        "derived": {"y.backward(upstream)": "gate.grad, up.grad = swiglu_gradients(gate, up, upstream)"}
    },
    mistakes={
        "sigmoid held constant": ("F.silu(gate)", "gate * torch.sigmoid(gate).detach()"),
        "product 0.5% large": ("activated * up", "activated * up * 1.005"),
        "upstream read as bf16": ("y.backward(upstream)", "y.backward(bf16(upstream))"),
        "last column lost": ("y.backward(upstream)", "y.backward(scaled_at(upstream, -1, 0, 1))"),
    },
)


def attention_backward(q, k, v, upstream):
    q32, k32, v32 = (tensor.detach().float().requires_grad_() for tensor in (q, k, v))
    products = q32 @ k32.mT
    scores = products * 32**-0.5
    future = torch.ones(32, 32, dtype=torch.bool).triu(1)
    probabilities = torch.softmax(scores.masked_fill(future, -torch.inf), -1)
    out = probabilities @ v32
    gradients = torch.autograd.grad(out, (q32, k32, v32), upstream.float())
    return tuple(gradient.to(q.dtype) for gradient in gradients)


@torch.no_grad()
def attention_gradients(q, k, v, probabilities, out, upstream):
    delta = (out * upstream).sum(-1, keepdim=True)
    dscores = bf16(probabilities * (upstream @ v.mT - delta))
    return dscores @ k * 32**-0.5, dscores.mT @ q * 32**-0.5, bf16(probabilities).mT @ upstream


define(
    attention_backward,
    BF16,
    lambda d: [d.data(2, 32, 32) for _ in range(4)],
    large=3,
    formulas={
        "derived": {
            "torch.autograd.grad(out, (q32, k32, v32),": "attention_gradients(q, k, v, probabilities, out,"
        }
    },
    mistakes={
        "mask off by one": ("triu(1)", "triu(2)", "derived"),
        "scale 1.6% large": ("32**-0.5", "31**-0.5"),
        "one head 1% large": ("probabilities @ v32", "scaled_at(probabilities @ v32, 1, 1.01)"),
        "last query lost": ("upstream.float()", "scaled_at(upstream, -1, 0, 1)"),
    },
)

"""Right outputs of PyTorch's kernels on structured data. Each trial takes a device and a random generator."""

import torch
from structured import draw_attention, draw_matmul
from torch.nn import functional
from verdicts import quantized

HALVES = [torch.bfloat16, torch.float16]


def scaled_mm(device, draws):
    text, a, b = draw_matmul(draws, 16)
    by_rows, is_fast = (bool(each) for each in draws.integers(2, size=2))
    (a, scale_a), (b, scale_b) = quantized(a, device, by_rows), quantized(b, device, by_rows)
    dtype = torch.bfloat16 if by_rows or draws.integers(2) else torch.float32
    out = torch._scaled_mm(a, b.t(), scale_a, scale_b.t(), out_dtype=dtype, use_fast_accum=is_fast)
    arguments = {"out": out, "a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "b_layout": "nk"}
    return text, arguments | ({"declare": {"accumulator.promote_every": 0}} if is_fast else {})


def linear(device, draws):
    text, a, b = draw_matmul(draws, draws.choice([1, 8]))
    dtype = HALVES[draws.integers(2)]
    # The products of outliers must stay in the range of f16.
    a, b = ((each / each.abs().amax().clamp_min(1)).to(dtype).to(device) for each in (a, b))
    return text, {"out": functional.linear(a, b, None), "a": a, "b": b, "b_layout": "nk"}


def attention(device, draws):
    text, *tensors = draw_attention(draws)
    dtype = HALVES[draws.integers(2)]
    q, k, v = (each.to(dtype).to(device) for each in tensors)
    return text, {"out": functional.scaled_dot_product_attention(q, k, v), "q": q, "k": k, "v": v}


LIBRARY_TRIALS = [scaled_mm, linear, attention]

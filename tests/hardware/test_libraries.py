"""Default verdicts on what PyTorch gets from the vendor's libraries."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from verdicts import assert_tells_apart, quantized

import fpconform

# The last is so long and narrow that a library splits K.
SHAPES = [(64, 96, 4096), (16, 256, 512), (256, 384, 1024), (16, 32, 16384)]
HALVES = [torch.bfloat16, torch.float16]


def name_of(value):
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value).rpartition(".")[2]


@pytest.mark.parametrize("shape", SHAPES, ids=name_of)
@pytest.mark.parametrize("scales", ["tensor", "row"])
@pytest.mark.parametrize("sums", ["promoted", "fast"])
def test_scaled_mm(device, record_property, sums, scales, shape):
    m, n, k = shape
    (a, scale_a), (b, scale_b) = (quantized(torch.randn(rows, k), device, scales == "row") for rows in (m, n))
    out = torch._scaled_mm(
        a, b.t(), scale_a, scale_b.t(), out_dtype=torch.bfloat16, use_fast_accum=sums == "fast"
    )
    declare = {"accumulator.promote_every": 0} if sums == "fast" else None
    assert_tells_apart(out, record_property, a=a, b=b, scale_a=scale_a, scale_b=scale_b, declare=declare)


@pytest.mark.parametrize("shape", [*SHAPES, (1, 512, 4096), (7, 33, 1001)], ids=name_of)
@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_linear(device, record_property, dtype, shape):
    m, n, k = shape
    a, b, bias = (torch.randn(size).to(dtype).to(device) for size in ((m, k), (n, k), (n,)))
    assert_tells_apart(functional.linear(a, b, bias), record_property, 0.01, a=a, b=b, bias=bias)


def test_16_bit_operands_are_not_granted_the_fp8_units_bits(device):
    a, b = (torch.randn(rows, 4096).half().to(device) for rows in (64, 96))
    parts = [functional.linear(x, w, None) for x, w in zip(a.chunk(16, 1), b.chunk(16, 1), strict=True)]
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(sum(parts), a=a, b=b)
    assert fpconform.assert_conforms(sum(parts), a=a, b=b, like="splits-in-f16").status == "pass"


def test_int_mm(device):
    a, b = (torch.randint(-128, 128, (rows, 2048), dtype=torch.int8).to(device) for rows in (64, 96))
    out = torch._int_mm(a, b.t())
    assert fpconform.assert_conforms(out, a=a, b=b).pinned == out.numel()
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(out + 1, a=a, b=b)


def test_grouped_mm(device, record_property):
    a, b = torch.randn(96, 1024).bfloat16().to(device), torch.randn(4, 64, 1024).bfloat16().to(device)
    offsets = torch.tensor([16, 16, 56, 96], dtype=torch.int32).to(device)
    out = torch._grouped_mm(a, b.transpose(1, 2), offsets)
    assert_tells_apart(out, record_property, 0.01, a=a, b=b, offsets=offsets)


@pytest.mark.parametrize("hidden", ["nothing", "causal", "boolean-mask"])
@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"])
def test_attention(device, record_property, kernel, dtype, hidden):
    q, k, v = (torch.randn(1, 2, 384, 64).to(dtype).to(device) for _ in range(3))
    mask = (torch.rand(384, 384) < 0.7).to(device) if hidden == "boolean-mask" else None
    try:
        with sdpa_kernel(getattr(SDPBackend, kernel)):
            out = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=hidden == "causal")
    except RuntimeError as error:
        if not any(words in str(error) for words in ("No available kernel", "No viable backend")):
            raise
        pytest.skip(f"{kernel} does not take this call here")
    assert_tells_apart(out, record_property, q=q, k=k, v=v, mask=mask, causal=hidden == "causal")

"""Kernels that round logits or products to 16 bits pass if they say so, and still get sharp limits."""

import math

import pytest
import torch

import fpconform

NAMES = {torch.bfloat16: "bf16", torch.float16: "f16"}


def passes(out, **inputs):
    try:
        return fpconform.assert_conforms(out, **inputs).status == "pass"
    except fpconform.ConformanceError:
        return False


def normal(dtype, *shapes):
    generator = torch.Generator().manual_seed(25)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def eager_attention(q, k, v, alpha, mask=None, softcap=None):
    """Each step is an operator of its own, and so rounds its result."""
    logits = q @ k.mT * alpha
    if softcap is not None:
        logits = (logits / softcap).tanh() * softcap
    if mask is not None:
        logits = logits + mask
    return logits.softmax(-1, dtype=torch.float32).to(v.dtype) @ v


def extras(kind, dtype, keys):
    distance = torch.arange(keys - 32, keys)[:, None] - torch.arange(keys)
    return {
        "plain": {},
        "softcap": {"softcap": 30.0},
        "causal": {"mask": torch.where(distance < 0, torch.finfo(dtype).min, 0).to(dtype)[None]},
        "alibi": {"mask": (0.11 * torch.arange(keys)).expand(1, 32, keys).to(dtype)},
    }[kind]


@pytest.mark.parametrize("dtype", NAMES)
@pytest.mark.parametrize("kind", ["plain", "softcap", "causal", "alibi"])
def test_eager_attention_passes_if_its_logits_are_declared(dtype, kind):
    q, k, v = normal(dtype, (2, 32, 80), (2, 160, 80), (2, 160, 80))
    inputs = {"q": 3 * q, "k": k, "v": v, "alpha": 80**-0.5, **extras(kind, dtype, 160)}
    out = eager_attention(**inputs)
    assert fpconform.assert_conforms(out, **inputs, declare={"logits": NAMES[dtype]}).caught_error < 0.03


def test_declared_logits_excuse_their_roundings_and_no_more():
    q, k, v = normal(torch.bfloat16, (1, 16, 24), (1, 32, 24), (1, 32, 24))
    inputs = {"q": 3 * q, "k": k, "v": v, "alpha": 24**-0.5}
    out = eager_attention(**inputs)
    assert passes(out, **inputs, declare={"logits": "bf16"})
    assert not passes(out, **inputs)
    assert not passes(out * 1.05, **inputs, declare={"logits": "bf16"})


@pytest.mark.parametrize("dtype", NAMES)
def test_a_bias_that_is_taken_to_base_2_in_16_bits_passes_if_declared(dtype):
    q, k, v, bias = normal(dtype, (1, 16, 64), (1, 32, 64), (1, 32, 64), (1, 16, 32))
    inputs = {"q": q, "k": k, "v": v, "mask": 6 * bias}
    log2e = torch.tensor(math.log2(math.e))
    exponents = q.float() @ k.float().mT * (log2e / 8) + inputs["mask"] * log2e.to(dtype)
    weights = (exponents - exponents.amax(-1, keepdim=True)).exp2()
    out = (weights.to(dtype).float() @ v.float() / weights.sum(-1, keepdim=True)).to(dtype)
    assert passes(out, **inputs, declare={"logits": NAMES[dtype]})
    assert not passes(out, **inputs)


@pytest.mark.parametrize("dtype", NAMES)
@pytest.mark.parametrize("rows", [1, 48])
@pytest.mark.parametrize("data", ["normal", "repeated", "tiny"])
def test_rounded_products_pass_if_they_are_declared(dtype, rows, data):
    a, codes, scales = normal(dtype, (rows, 1024), (64, 1024), (64, 16))
    if data == "repeated":
        # Every pair of products then loses the same, so that the losses add up where the products cancel.
        a, codes, scales = a[:, :2].repeat(1, 512), codes[:, :2].repeat(1, 512), scales[:, :1].repeat(1, 16)
    if data == "tiny":
        a, scales = a / 256, scales / 256
    b = (3 * codes).round().clamp(-8, 7).to(torch.int8)
    weights = b.to(dtype) * scales.repeat_interleave(64, 1)
    out = (a[:, None] * weights).sum(-1, dtype=torch.float32).to(dtype)
    inputs = {"a": a, "b": b, "scale_b": scales, "block_b": "1x64"}
    assert fpconform.assert_conforms(out, **inputs, declare={"products": NAMES[dtype]}).caught_error < 0.03


def test_declared_products_excuse_their_roundings_and_no_more():
    a, b = normal(torch.bfloat16, (2, 512), (16, 512))
    out = (a[:, None] * b).sum(-1, dtype=torch.float32).bfloat16()
    assert passes(out, a=a, b=b, declare={"products": "bf16"})
    assert not passes(out, a=a, b=b)
    assert not passes(out * 1.02, a=a, b=b, declare={"products": "bf16"})


def test_rounded_products_have_no_bit_exact_model():
    a, b = normal(torch.bfloat16, (4, 32), (6, 32))
    with pytest.raises(fpconform.UsageError, match="products has a bound, but no bit-exact model"):
        fpconform.assert_conforms(
            a @ b.T, a=a, b=b, accumulator="hopper-fp8", declare={"products": "bf16", "sums": "bit-exact"}
        )

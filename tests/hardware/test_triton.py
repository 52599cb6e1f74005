"""Verdicts on Triton's outputs."""

import pytest
import torch
from verdicts import assert_tells_apart, fp8_of, quantized

import fpconform

# On sm_90, tl.dot keeps all of K in the FP8 unit unless it is told otherwise.
NEVER_PROMOTED = {"accumulator.promote_every": 0}


@pytest.fixture
def kernels():
    pytest.importorskip("triton")
    return pytest.importorskip("triton_kernels")


@pytest.fixture
def out_dtype(device):
    """Triton's interpreter truncates to bf16."""
    return torch.float16 if device == "cpu" else torch.bfloat16


def multiply(kernels, dtype, promotes, *, a, b, scale_a, scale_b):
    (m, k), n = a.shape, len(b)
    out = torch.empty(m, n, dtype=dtype, device=a.device)
    kernels.matmul[(m // 64, n // 64)](a, b, scale_a, scale_b, out, n, k, promotes)
    return out


def fp8_operands(device, k):
    (a, scale_a), (b, scale_b) = (quantized(torch.randn(rows, k), device) for rows in (64, 128))
    return {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}


@pytest.mark.parametrize("k", [512, 4096])
@pytest.mark.parametrize("promotes", [True, False], ids=["promoted", "default"])
def test_fp8_dot(kernels, device, out_dtype, record_property, promotes, k):
    inputs = fp8_operands(device, k)
    out = multiply(kernels, out_dtype, promotes, **inputs)
    assert_tells_apart(out, record_property, declare=None if promotes else NEVER_PROMOTED, **inputs)


def test_sums_that_are_never_promoted_are_told_their_preset_first(kernels, device):
    if device == "cpu" or torch.version.hip or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only on sm_90 does Triton leave its sums in a narrow unit")
    inputs = fp8_operands(device, 4096)
    with pytest.raises(fpconform.ConformanceError) as failure:
        fpconform.assert_conforms(multiply(kernels, torch.bfloat16, False, **inputs), **inputs)
    assert 'like="triton-dot"' in str(failure.value).splitlines()[0]


def test_f16_dot(kernels, device, record_property):
    inputs = {name: torch.randn(rows, 2048).half().to(device) for name, rows in (("a", 64), ("b", 128))}
    inputs |= {f"scale_{name}": torch.rand(len(inputs[name]), 1).to(device) + 0.5 for name in "ab"}
    assert_tells_apart(multiply(kernels, torch.float16, False, **inputs), record_property, 0.005, **inputs)


def test_experts_with_routing_weights(kernels, device, out_dtype, record_property):
    a, b = (torch.randn(size).to(fp8_of(device)).to(device) for size in ((128, 2048), (4, 64, 2048)))
    experts = (torch.randperm(128)[:, None] + torch.arange(2)) % 4
    weights = torch.softmax(torch.randn(128, 2), 1).to(device)
    out = torch.empty(128, 2, 64, dtype=out_dtype, device=device)
    kernels.routed_matmul[(4,)](a, b, experts.flatten().argsort().to(device), weights, out, 2, 2048)
    inputs = {"a": a, "b": b, "experts": experts, "routing_weights": weights}
    assert_tells_apart(out, record_property, declare=NEVER_PROMOTED, **inputs)


def test_a_quantizer(kernels, device):
    if device == "cpu":
        pytest.skip("Triton's interpreter rounds to FP8 wrongly")
    x = torch.randn(256, 1024).bfloat16().to(device)
    out, scale = torch.empty_like(x, dtype=fp8_of(device)), torch.empty(256, 1, device=device)
    kernels.quantize_rows[(256,)](x, out, scale, torch.finfo(out.dtype).max, 1024)
    assert fpconform.assert_conforms(out, x=x, scale=scale, scale_rule="amax").status == "pass"
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(out, x=x, scale=scale * 1.01, scale_rule="amax")

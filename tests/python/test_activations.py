"""A matmul that quantizes its own activations, from Python and from a file."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import fpconform


def q8_0_matmul(a, b, scale_b):
    """Divides each block of 32 by its f32 scale, and multiplies the sums by that scale in f16."""
    blocks = a.reshape(len(a), -1, 32)
    scale = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    codes = np.rint(blocks * (1 / np.where(scale == 0, np.float32(1), scale)))
    sums = np.einsum("mgk,ngk->mng", codes, b.reshape(len(b), -1, 32).astype(np.float32))
    stored = scale.astype(np.float16).astype(np.float32)[:, None, :, 0]
    return (sums * (stored * scale_b.astype(np.float32))).sum(-1)


@pytest.fixture
def inputs():
    random = np.random.default_rng(0)
    return {
        "a": random.standard_normal((24, 512), np.float32),
        "b": random.integers(-127, 128, (40, 512), np.int8),
        "scale_b": random.uniform(0.001, 0.01, (40, 16)).astype(np.float16),
    }


def test_it_passes_under_the_preset_and_is_told_so_without(inputs):
    out = q8_0_matmul(**inputs)
    assert fpconform.assert_conforms(out, like="ggml", **inputs).caught_error < 1e-4
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(out * np.float32(1.001), like="ggml", **inputs)
    with pytest.raises(
        fpconform.ConformanceError, match=r'(?s)\[quantized-activations\].*like="ggml"'
    ) as failure:
        fpconform.assert_conforms(out, **inputs)
    assert "accumulator" not in str(failure.value)


def test_verify_takes_the_key(inputs, tmp_path):
    save_file({**inputs, "out": q8_0_matmul(**inputs)}, tmp_path / "dump.safetensors")
    for value, exit_code in (("i8:1x32:f16:rounded-last", 0), ("i8:1x32:f16", 1)):
        command = ["-m", "fpconform", "verify", tmp_path, "--declare", f"activations={value}"]
        assert subprocess.run([sys.executable, *command], capture_output=True).returncode == exit_code


@pytest.mark.parametrize("error", [1, 1.01])
def test_the_rows_of_experts_are_quantized_and_tested_sharply(inputs, error):
    b, scale_b = inputs["b"].reshape(2, 20, 512), inputs["scale_b"].reshape(2, 20, 16)
    weights = np.tile(np.float32([0.75, 0.25]), (24, 1))
    out = sum(q8_0_matmul(inputs["a"], b[i], scale_b[i]) * weights[:, i : i + 1] for i in range(2))
    arguments = {
        "a": inputs["a"],
        "b": b,
        "scale_b": scale_b,
        "experts": np.tile(np.int32([0, 1]), (24, 1)),
        "routing_weights": weights,
        "like": "ggml",
    }
    if error == 1:
        assert fpconform.assert_conforms(out, **arguments).status == "pass"
    else:
        with pytest.raises(fpconform.ConformanceError):
            fpconform.assert_conforms(out * np.float32(error), **arguments)


def test_check_takes_the_preset_and_a_budget():
    cases = "matmul/f32-i8-f32/1x32-f16/random"
    report = fpconform.check(q8_0_matmul, cases, limits=fpconform.Limits(k=32), like="ggml", budget="1h")
    assert {result["status"] for result in report.results} == {"pass"}
    with pytest.raises(fpconform.UsageError, match="budget is 'soon'"):
        fpconform.check(q8_0_matmul, cases, budget="soon")

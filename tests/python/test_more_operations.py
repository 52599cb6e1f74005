"""Attention, 4-bit weights and stochastic rounding, as users of PyTorch have them."""

import json
import math
import subprocess

import numpy as np
import pytest
import torch

import fpconform

FP8 = torch.float8_e4m3fn


def sdpa(q, k, v, **options):
    return torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), enable_gqa=True, **options
    )


@pytest.fixture
def qkv():
    torch.manual_seed(1)
    return {"q": torch.randn(2, 4, 24, 32).to(FP8), **{n: torch.randn(2, 2, 40, 32).to(FP8) for n in "kv"}}


def test_attention_passes_and_fails_with_one_output_off(qkv):
    mask = torch.randn(2, 1, 1, 40)
    scale_v = torch.rand(2, 2) + 0.5
    out = sdpa(**qkv, attn_mask=mask) * scale_v.repeat_interleave(2, 1)[..., None, None]
    assert fpconform.assert_conforms(out, **qkv, mask=mask, scale_v=scale_v).status == "pass"
    exact = fpconform.reference.attention(**qkv, to="f32", mask=mask, scale_v=scale_v)
    torch.testing.assert_close(exact, out)
    out[1, 3, 5, 7] += 0.002
    with pytest.raises(fpconform.ConformanceError, match=r"out\[7,5,7\]"):
        fpconform.assert_conforms(out, **qkv, mask=mask, scale_v=scale_v)


def test_causal_must_name_its_corner_when_that_matters(qkv):
    out = sdpa(**qkv, is_causal=True)
    fpconform.assert_conforms(out, **qkv, causal="top-left")
    with pytest.raises(fpconform.UsageError, match="bottom-right"):
        fpconform.assert_conforms(out, **qkv, causal=True)
    with pytest.raises(fpconform.ConformanceError, match="causal is taken as top-left"):
        fpconform.assert_conforms(out, **qkv, causal="bottom-right")


def test_attention_in_another_layout_is_refused(qkv):
    with pytest.raises(fpconform.UsageError, match=r"\[batch, heads, length, depth\]"):
        fpconform.assert_conforms(
            sdpa(**qkv).transpose(1, 2), **{n: t.transpose(1, 2) for n, t in qkv.items()}
        )


def test_the_attention_suite_runs_on_a_callable():
    def kernel(q, k, v, scale_q, scale_k, scale_v, alpha, out_dtype, mask=None):
        scaled = (q.float() * scale_q, k.float() * scale_k, v.float() * scale_v)
        return sdpa(*scaled, attn_mask=mask, scale=alpha.item()).to(out_dtype)

    report = fpconform.check(kernel, "attention/e4m3-bf16", device="cpu", tier="smoke")
    for result in report.results:
        assert result["status"] == ("unsupported" if "/causal" in result["case"] else "pass")


def test_stochastic_rounding_is_told_from_nearest():
    x = torch.full((20000,), 1.03125)
    noise = torch.randint(0, 1 << 20, x.shape, dtype=torch.int32, generator=torch.manual_seed(1))
    out = ((x.view(torch.int32) + noise) >> 20 << 20).view(torch.float32).to(FP8)
    fpconform.assert_conforms(out, x=x, rounding="stochastic", seed=5)
    given = {"rounding": "stochastic", "random": noise, "random_bits": 20}
    assert fpconform.assert_conforms(out, x=x, **given).pinned == 20000
    assert torch.equal(fpconform.reference.convert(x, FP8, **given).float(), out.float())
    with pytest.raises(fpconform.ConformanceError, match=r"0\.0% went to the larger"):
        fpconform.assert_conforms(x.to(FP8), x=x, rounding="stochastic")


@pytest.mark.parametrize(("kind", "name"), [("nf4", "nf4x2"), ("fp4", "bnbfp4x2")])
def test_the_tensors_of_bitsandbytes_are_taken_as_they_are(kind, name):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    torch.manual_seed(1)
    a = torch.randn(3, 128).bfloat16()
    packed, state = bitsandbytes.functional.quantize_4bit(torch.randn(128, 128).bfloat16(), quant_type=kind)
    out = bitsandbytes.matmul_4bit(a, packed.t(), state)
    assert fpconform.assert_conforms(out, a=a, b=packed, b_format=name, absmax=state.absmax).status == "pass"
    with pytest.raises(fpconform.ConformanceError, match="k-order"):
        fpconform.assert_conforms(out, a=a, b=packed << 4 | packed >> 4, b_format=name, absmax=state.absmax)
    with pytest.raises(fpconform.UsageError, match=name):
        fpconform.assert_conforms(out, a=a, b=packed, b_format=name[:-2], absmax=state.absmax)


def test_the_backend_runs_bitsandbytes(tmp_path):
    pytest.importorskip("bitsandbytes")
    command = [
        "fpconform",
        "run",
        "matmul/bf16-nf4-bf16",
        "--tier",
        "smoke",
        "--backend",
        "torch",
        "--json",
        "out.json",
    ]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert json.loads((tmp_path / "out.json").read_text())["counts"]["pass"] == 6


def test_codebooks_and_integers_are_no_formats_to_convert():
    x = np.full(4, math.pi, np.float32)
    for to in ("nf4", "u32"):
        with pytest.raises(fpconform.UsageError):
            fpconform.reference.convert(x, to)

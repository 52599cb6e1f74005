"""How tensors and settings are read: as libraries hand them over, with nothing guessed or dropped."""

import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import fpconform
from fpconform import ConformanceError, Limits, UsageError, assert_conforms

E4M3 = torch.float8_e4m3fn
BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(dtype, *shapes):
    return [torch.randn(shape).to(dtype) for shape in shapes]


def passes(out, **inputs):
    return assert_conforms(out, **inputs).status == "pass"


def spread(scales, rows, columns):
    return scales.double().repeat_interleave(rows, -2).repeat_interleave(columns, -1)


def decides(out, key, right, wrong, **inputs):
    """Without the setting the call is refused by its name. With it, one value passes and the other fails."""
    with pytest.raises(UsageError, match=f"{key}='{right}'"):
        assert_conforms(out, **inputs)
    assert passes(out, **inputs, **{key: right})
    with pytest.raises(ConformanceError):
        assert_conforms(out, **inputs, **{key: wrong})


def small_matmul():
    a, b = normal(E4M3, (8, 32), (12, 32))
    return {"out": (a.double() @ b.double().T).to(BF16), "a": a, "b": b}


def small_attention():
    q, k, v = normal(BF16, *[(2, 12, 16)] * 3)
    return {"out": sdpa(q.double(), k.double(), v.double()).to(BF16), "q": q, "k": k, "v": v}


def small_cast():
    x = torch.randn(8, 32)
    return {"out": x.to(E4M3), "x": x}


@pytest.mark.parametrize(
    ("call", "key", "value"),
    [
        (small_matmul, "a_layout", "column-major"),
        (small_matmul, "out_layout", "transposed"),
        (small_matmul, "q_layout", "bshd"),
        (small_matmul, "causal", False),
        (small_matmul, "block_b", "1x32"),
        (small_matmul, "scale_a_format", "e8m0"),
        (small_matmul, "scale_rule", "amax"),
        (small_matmul, "outputs", "out,lse"),
        (small_matmul, "unused", "scale_a"),
        (small_matmul, "unjudged", "padding"),
        (small_attention, "b_layout", "nk"),
        (small_attention, "q_layout", "sbhd"),
        (small_attention, "lse_layout", "heads-first"),
        (small_attention, "k_cache_layout", "hnd"),
        (small_cast, "block", "1x32"),
        (small_cast, "random_bits", 8),
    ],
)
def test_a_setting_that_has_no_part_is_refused(call, key, value):
    arguments = call()
    assert passes(**arguments)
    with pytest.raises(UsageError, match=key):
        assert_conforms(**arguments, **{key: value})


def verify(folder, *arguments):
    command = [sys.executable, "-m", "fpconform", "verify", *arguments, "--json", "out.json"]
    return subprocess.run(command, cwd=folder, check=False, capture_output=True, text=True)


def test_a_setting_of_verify_must_serve_one_of_the_files(tmp_path):
    attention = small_attention()
    attention["mask"] = torch.ones(12, 12, dtype=torch.bool)
    safetensors.torch.save_file(attention, tmp_path / "attention.safetensors")
    safetensors.torch.save_file(small_matmul(), tmp_path / "matmul.safetensors")
    assert verify(tmp_path, ".", "--set", "b_layout=nk", "--set", "causal=none").returncode == 0
    refused = verify(tmp_path, ".", "--set", "b_layout=nk", "--set", "block=1x32")
    assert (refused.returncode, "block=1x32 has no part" in refused.stderr) == (2, True)
    assert verify(tmp_path, "matmul.safetensors", "--set", "causal=none").returncode == 2

    # The command that repeats one file's failure must not be refused for the other file's setting.
    assert verify(tmp_path, ".", "--set", "b_layout=nk", "--set", "causal=true").returncode == 1
    rerun = json.loads((tmp_path / "out.json").read_text())["results"][0]["rerun"]
    assert ("causal=true" in rerun, "b_layout" in rerun) == (True, False)


def test_a_setting_in_the_metadata_is_used_or_refused(tmp_path):
    metadata = {"format": "pt", "block": "7"}
    safetensors.torch.save_file(small_matmul(), tmp_path / "layer.safetensors", metadata)
    refused = verify(tmp_path, ".")
    assert (refused.returncode, "--set unused=block" in refused.stderr) == (2, True)
    assert verify(tmp_path, ".", "--set", "unused=block").returncode == 0


def test_a_named_block_does_not_settle_a_square_b():
    a, weights = normal(E4M3, (16, 64), (64, 64))
    scale_a, scale_b = torch.rand(16, 1), torch.rand(1, 64)
    out = torch._scaled_mm(a, weights.t(), scale_a, scale_b, out_dtype=BF16)
    decides(out, "b_layout", "kn", "nk", a=a, b=weights.t(), scale_a=scale_a, scale_b=scale_b, block_b="1x64")


def test_square_scales_of_tiles_lie_as_b_does_or_are_a_question():
    a, weights = normal(E4M3, (8, 256), (256, 256))
    scales = torch.rand(2, 2) + 0.5
    out = (a.double() @ (weights.double() * spread(scales, 128, 128)).T).to(BF16)
    decides(out, "b_layout", "kn", "nk", a=a, b=weights.t(), scale_b=scales.t(), block_b="128x128")
    decides(out, "scale_b_layout", "dense", "transposed", a=a, b=weights.t(), scale_b=scales, b_layout="kn")


def test_scales_that_lie_otherwise_than_a_square_b_are_a_question():
    a, weights = normal(E4M3, (8, 64), (64, 64))
    scales = torch.rand(64, 2) + 0.5
    out = (a.double() @ (weights.double() * spread(scales, 1, 32)).T).to(BF16)
    assert passes(out, a=a, b=weights, scale_b=scales)
    decides(out, "b_layout", "kn", "nk", a=a, b=weights.t(), scale_b=scales)


def test_a_column_of_scales_has_one_for_each_row():
    a, b = normal(E4M3, (4, 512), (16, 512))
    scale_a, scale_b = torch.rand(4, 1) + 0.5, torch.rand(1, 16)
    out = torch._scaled_mm(a, b.t(), scale_a, scale_b, out_dtype=BF16)
    assert passes(out, a=a, b=b.t(), scale_a=scale_a, scale_b=scale_b)
    by_tile = ((a.double() * spread(scale_a.t(), 4, 128)) @ b.double().T).to(BF16)
    decides(by_tile, "block_a", "128x128", "1x512", a=a, b=b, scale_a=scale_a)


def test_square_pairs_of_fp4_are_a_question():
    pairs = torch.randint(0, 256, (16, 16), dtype=torch.uint8)
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    weights = values[torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).long()]
    (a,) = normal(E4M3, (8, 32))
    out = (a.double() @ weights.double().T).float()
    decides(out, "b_layout", "kn", "nk", a=a, b=pairs.view(torch.float4_e2m1fn_x2).t())


def test_square_scales_of_rows_are_a_question_in_each_operation():
    a, b = normal(E4M3, (4, 128), (12, 128))
    scales = torch.rand(4, 4) + 0.5
    wide = a.double() * spread(scales, 1, 32)
    out = (wide @ b.double().T).to(BF16)
    decides(out, "scale_a_layout", "dense", "transposed", a=a, b=b, scale_a=scales)
    decides(out, "scale_a_layout", "transposed", "dense", a=a, b=b[None], scale_a=scales.t(), offsets=[4])
    decides(wide.float(), "scale_layout", "transposed", "dense", x=a, scale=scales.t())
    x = torch.randn(4, 128)
    out, chosen = fpconform.reference.quantize(x, E4M3, block=(1, 32))
    decides(out, "scale_layout", "dense", "transposed", x=x, scale=chosen, scale_rule="amax")
    # Scales that equal their transpose leave nothing to ask.
    symmetric = scales + scales.t()
    assert passes((a.double() * spread(symmetric, 1, 32)).float(), x=a, scale=symmetric)


def test_square_zero_points_follow_their_scales():
    x, zero = torch.randint(0, 256, (4, 128), dtype=torch.uint8), torch.randint(0, 256, (4, 4))
    scales = torch.rand(4, 4) + 0.5
    out = ((x - spread(zero, 1, 32)) * spread(scales, 1, 32)).float()
    decides(out, "scale_layout", "transposed", "dense", x=x, scale=scales.t(), zero=zero.t(), op="dequantize")


def log_sum_exp(q, k):
    return (q.double() @ k.double().mT / q.shape[-1] ** 0.5).logsumexp(-1).float()


def test_a_square_lse_is_a_question():
    q, k, v = normal(BF16, (4, 4, 16), (4, 8, 16), (4, 8, 16))
    out, lse = sdpa(q.double(), k.double(), v.double()).to(BF16), log_sum_exp(q, k)
    decides(out, "lse_layout", "heads-first", "heads-last", q=q, k=k, v=v, lse=lse)
    for fewer in (lse[:, :3], lse[:, :3].t()):
        assert passes(out[:, :3], q=q[:, :3], k=k, v=v, lse=fewer)
    q, k, v, out = (each.transpose(0, 1) for each in (q, k, v, out))
    paged = {"q": q, "k_cache": k[None], "v_cache": v[None], "page_table": [[0]], "lengths": [8]}
    paged |= {"query_offsets": [0, 4], "causal": False}
    decides(out, "lse_layout", "heads-last", "heads-first", lse=lse.t(), **paged)


def test_the_lse_in_a_file_is_judged(tmp_path):
    tensors = small_attention()
    lse = log_sum_exp(tensors["q"], tensors["k"])
    for shift, settings, exit_code in ((0, [], 0), (1, [], 1), (1, ["--set", "unused=lse"], 0)):
        safetensors.torch.save_file(tensors | {"lse": lse + shift}, tmp_path / "heads.safetensors")
        assert verify(tmp_path, ".", *settings).returncode == exit_code


def test_a_cache_that_fits_either_layout_is_not_blamed_for_its_heads():
    q, k, v = normal(BF16, (4, 1, 16), (4, 4, 16), (4, 4, 16))
    out = sdpa(q.double(), k.double(), v.double()).to(BF16).transpose(0, 1)
    paged = {"k_cache": k[None], "v_cache": v[None], "page_table": [[0]], "lengths": [4]}
    decides(out, "k_cache_layout", "heads-first", "nhd", q=q.transpose(0, 1), **paged)


def test_a_window_ends_at_the_querys_own_key():
    q, k, v = normal(BF16, *[(2, 24, 16)] * 3)
    behind = torch.ones(24, 24, dtype=torch.bool).triu(-4)
    assert passes(sdpa(q, k, v, behind.tril()), q=q, k=k, v=v, window=5)
    decides(sdpa(q, k, v, behind), "causal", "none", "true", q=q, k=k, v=v, window=5)
    last = sdpa(q, k, v, behind.tril())[:, -3:]
    decides(last, "causal", "bottom-right", "top-left", q=q[:, -3:], k=k, v=v, window=5)


@pytest.mark.parametrize("shape", [(10, 24), (2, 1, 1, 24), (2, 1, 10, 24), (3, 10, 24), (2, 3, 10, 24)])
def test_a_boolean_mask_means_what_it_does_in_pytorch(shape):
    q, k, v = normal(BF16, (2, 3, 10, 16), (2, 3, 24, 16), (2, 3, 24, 16))
    mask = torch.rand(shape) < 0.6
    out = sdpa(q, k, v, mask)
    for given in (mask, mask.numpy(), mask.tolist(), mask.expand(2, 3, 10, 24)):
        assert passes(out, query=q, key=k, value=v, attn_mask=given)
    with pytest.raises(UsageError, match="mask_format='bool'"):
        assert_conforms(out, q=q, k=k, v=v, mask=mask.byte())
    assert passes(out, q=q, k=k, v=v, mask=mask.byte(), mask_format="bool")
    with pytest.raises(ConformanceError):
        assert_conforms(out, q=q, k=k, v=v, mask=~mask)


def test_only_a_mask_holds_booleans():
    with pytest.raises(UsageError, match="bias holds booleans"):
        assert_conforms(**small_matmul(), bias=torch.ones(12, dtype=torch.bool))


def sdpa_bshd(q, k, v, **options):
    return sdpa(*(each.transpose(1, 2) for each in (q, k, v)), enable_gqa=True, **options).transpose(1, 2)


def test_attention_with_the_length_before_the_heads():
    q, k, v = normal(BF16, (2, 12, 4, 16), (2, 12, 2, 16), (2, 12, 2, 8))
    out = sdpa_bshd(q, k, v, is_causal=True)
    decides(sdpa_bshd(q, k, v), "q_layout", "bshd", "bhsd", q=q, k=k, v=v)
    assert passes(out, q=q, k=k, v=v, causal=True, q_layout="bshd")
    mixed = {"k": k.transpose(1, 2), "v": v.transpose(1, 2), "k_layout": "bhsd", "v_layout": "bhsd"}
    assert passes(out, q=q, causal=True, q_layout="bshd", **mixed)
    # With fewer queries than keys, these shapes fit no other order.
    mask = torch.rand(2, 4, 5, 12) < 0.7
    fewer = {"out": sdpa_bshd(q[:, :5], k, v, attn_mask=mask), "q": q[:, :5], "k": k, "v": v, "mask": mask}
    assert passes(**fewer, q_layout="bshd")
    with pytest.raises(UsageError, match="q_layout='bshd'"):
        assert_conforms(**fewer)
    # A kernel with a fault of its own is still asked about, and then fails.
    out[1, 7, 2, 3] += 1
    with pytest.raises(UsageError, match="q_layout='bshd'"):
        assert_conforms(out, q=q, k=k, v=v, causal=True)
    with pytest.raises(ConformanceError, match="1 of"):
        assert_conforms(out, q=q, k=k, v=v, causal=True, q_layout="bshd")


def test_the_reference_of_attention_keeps_the_layout_of_q():
    q, k, v = normal(E4M3, *[(2, 6, 3, 16)] * 3)
    scales = torch.rand(2, 1, 3, 1) + 0.5
    out = fpconform.reference.attention(q, k, v, "f32", q_layout="bshd", scale_v=scales)
    torch.testing.assert_close(out, sdpa_bshd(q.float(), k.float(), v.float() * scales))


def quantize_to_powers_of_two(x, width):
    blocks = x.float().unflatten(-1, (-1, width))
    scale = (blocks.abs().amax(-1) / 448).log2().ceil().exp2()
    return (blocks / scale.clamp(min=2.0**-127)[..., None]).flatten(-2).to(E4M3), scale


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_a_quantizer_may_store_its_powers_of_two_in_a_wider_type(dtype):
    x = torch.randn(6, 512).to(BF16)
    x[2, 128:256] = 0
    out, scale = quantize_to_powers_of_two(x, 128)
    assert passes(out, x=x, scale=scale.to(dtype), scale_rule="rceil")
    with pytest.raises(ConformanceError):
        assert_conforms(out, x=x, scale=2 * scale.to(dtype), scale_rule="rceil")
    with pytest.raises(UsageError, match="rceil gives powers of two"):
        assert_conforms(out, x=x, scale=1.5 * scale.to(dtype), scale_rule="rceil")


@pytest.mark.parametrize("width", [32, 128])
def test_a_matmul_takes_powers_of_two_in_f32(width):
    (a, scale_a), (b, scale_b) = (quantize_to_powers_of_two(torch.randn(n, 256), width) for n in (12, 20))
    out = ((a.double() * spread(scale_a, 1, width)) @ (b.double() * spread(scale_b, 1, width)).T).to(BF16)
    for named in ({}, {"scale_a_format": "e8m0", "scale_b_format": "e8m0"}):
        assert passes(out, a=a, b=b, scale_a=scale_a, scale_b=scale_b, **named)
        with pytest.raises(ConformanceError):
            assert_conforms(out, a=a, b=b, scale_a=scale_a, scale_b=2 * scale_b, **named)


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize("sizes", [(16, 16, 16), (2, 6, 40), (30, 0, 18)])
def test_group_sizes_are_not_taken_for_ends(sizes):
    a, b = normal(BF16, (48, 32), (3, 16, 32))
    out = torch._grouped_mm(a, b.mT, int32(*sizes).cumsum(0).int())
    with pytest.raises(UsageError, match="offsets_layout='sizes'"):
        assert_conforms(out, a=a, b=b.mT, offs=int32(*sizes))
    assert assert_conforms(out, a=a, b=b.mT, offs=int32(*sizes), offsets_layout="sizes").outputs == 48 * 16
    out[-1, -1] += 9
    with pytest.raises(ConformanceError):
        assert_conforms(out, a=a, b=b.mT, offs=int32(*sizes), offsets_layout="sizes")


def test_group_sizes_along_k_are_not_taken_for_ends():
    a, b = normal(BF16, (8, 96), (24, 96))
    out = torch._grouped_mm(a, b.t(), int32(32, 64, 96))
    decides(out, "offsets_layout", "sizes", "ends", a=a, b=b.t(), offs=int32(32, 32, 32))


@pytest.mark.parametrize(
    ("rows", "groups"),
    [((16,), {"offsets": [3, 3]}), ((2, 8), {"counts": [3, 0]}), ((16,), {"experts": [0] * 3 + [-1] * 13})],
)
def test_an_output_that_is_mostly_in_no_group_is_a_question(rows, groups):
    a, b = normal(BF16, (*rows, 32), (2, 24, 32))
    out = (a.double() @ b[0].double().T).to(BF16)
    with pytest.raises(UsageError, match=r"13 of the 16 rows.*unjudged='padding'"):
        assert_conforms(out, a=a, b=b, **groups)
    assert assert_conforms(out, a=a, b=b, unjudged="padding", **groups).outputs == 3 * 24


def nibbles(words):
    """Eight to a word, along the last axis."""
    return ((words[..., None] >> np.arange(0, 32, 4)) & 15).reshape(*words.shape[:-1], -1)


def gptq_kernel(restore_zero):
    def kernel(a, b, scale_b, zero_b):
        zeros, scales = (
            each[:, : b.shape[1]].astype(float).repeat(128, 0)[: a.shape[1]]
            for each in (restore_zero(zero_b), scale_b)
        )
        return (a.astype(float) @ ((nibbles(b.T).T[: a.shape[1]] - zeros) * scales)).astype(np.float16)

    return kernel


WRAPPING = gptq_kernel(lambda words: (nibbles(words) + 1) % 16)
NON_WRAPPING = gptq_kernel(lambda words: nibbles(words) + 1)
# One addition to the whole word carries from a zero point into the next.
CARRYING = gptq_kernel(lambda words: nibbles(words.astype(np.int64) + 0x11111111))


def test_a_gptq_kernel_may_wrap_its_zero_points_or_not():
    pattern, limits = "matmul/f16-u4-f16/1x128-zero/zero-points", Limits(layouts={"b": "gptq"})
    for kernel in (WRAPPING, NON_WRAPPING):
        results = fpconform.check(kernel, pattern, limits=limits).results
        assert {each["status"] for each in results if "batches" not in each.get("reason", "")} == {"pass"}
    with pytest.raises(ConformanceError):
        fpconform.check(CARRYING, pattern, limits=limits, shrink=False)


def test_a_checkpoint_on_a_gptq_kernel_that_does_not_wrap_is_a_question():
    random = np.random.default_rng(0)
    inputs = {
        "a": random.normal(size=(5, 256)).astype(np.float16),
        "b": random.integers(-(2**31), 2**31, (32, 24), dtype=np.int32),
        "scale_b": random.uniform(0.01, 0.02, (2, 24)).astype(np.float16),
        "zero_b": random.integers(-(2**31), 2**31, (2, 3), dtype=np.int32) | 0xF0,
    }
    assert passes(WRAPPING(**inputs), b_layout="gptq", **inputs)
    decides(NON_WRAPPING(**inputs), "zero_b_layout", "non-wrapping", "wrapping", b_layout="gptq", **inputs)

"""The kernels of served models, with tensors as PyTorch and its extensions hand them out."""

import ctypes
import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import fpconform
from fpconform import ConformanceError, Limits

E4M3 = torch.float8_e4m3fn
BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def conforms_until_spoiled(out, index, **inputs):
    assert fpconform.assert_conforms(out, **inputs).status == "pass"
    spoiled = out.clone()
    spoiled[index] = out[index] * 2 + 1
    with pytest.raises(ConformanceError, match="1 of"):
        fpconform.assert_conforms(spoiled, **inputs)


def weights_and_tokens(gpt2):
    tokens, weights = gpt2["h.2.mlp.c_fc"]
    return tokens.to(BF16), weights[:256].contiguous()


def test_grouped_mm_as_it_comes(gpt2):
    a, weights = weights_and_tokens(gpt2)
    b = weights.to(BF16).view(4, 64, -1).mT
    offs = torch.tensor([17, 17, 18, 60], dtype=torch.int32)
    out = torch._grouped_mm(a, b, offs)
    out[60:] = torch.nan  # no group has these rows
    conforms_until_spoiled(out, (17, 3), a=a, b=b, offs=offs)
    with pytest.raises(ConformanceError, match="wrong-group-bounds"):
        fpconform.assert_conforms(out, a=a, b=b, offs=offs - torch.tensor([1, 1, 1, 0]))


def test_grouped_mm_along_k_as_it_comes():
    a, b = torch.randn(24, 96).to(BF16), torch.randn(40, 96).to(BF16).t()
    offs = torch.tensor([32, 80, 96], dtype=torch.int32)
    conforms_until_spoiled(torch._grouped_mm(a, b, offs), (1, 2, 3), a=a, b=b, offs=offs)


def test_int4pack_mm_as_it_comes(gpt2):
    a, weights = weights_and_tokens(gpt2)
    least, most = weights.view(256, -1, 64).aminmax(dim=-1, keepdim=True)
    scales = (most - least) / 15
    b = ((weights.view(256, -1, 64) - least) / scales).round().int().view(256, -1)
    both = torch.cat([scales, least + 8 * scales], dim=-1).transpose(0, 1).contiguous().to(BF16)
    out = torch._weight_int4pack_mm_for_cpu(a, torch._convert_weight_to_int4pack_for_cpu(b, 1), 64, both)
    conforms_until_spoiled(out, (5, 7), a=a, b=b, scales_and_zeros=both)


def test_int_mm_as_it_comes():
    a, b = (torch.randint(-64, 64, shape, dtype=torch.int8) for shape in ((24, 64), (64, 40)))
    conforms_until_spoiled(torch._int_mm(a, b), (0, 0), a=a, b=b)


@pytest.mark.parametrize("elements", [E4M3, torch.float4_e2m1fn_x2])
def test_torchao_scales_in_tiles_as_they_come(gpt2, elements):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    to_blocked = pytest.importorskip("torchao.prototype.mx_formats.utils").to_blocked
    tokens, weights = weights_and_tokens(gpt2)
    operands = [mx.MXTensor.to_mx(each, elements, 32) for each in (tokens, weights[:200].to(BF16))]
    out = operands[0].dequantize(torch.float32) @ operands[1].dequantize(torch.float32).t()
    a, b = (each.qdata.view(elements) for each in operands)
    scale_a, scale_b = (to_blocked(each.scale) for each in operands)
    conforms_until_spoiled(out, (3, 150), a=a, b=b.t(), scale_a=scale_a, scale_b=scale_b)


def test_nested_absmax_as_it_comes(gpt2):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    a, weights = weights_and_tokens(gpt2)
    b, state = bitsandbytes.functional.quantize_4bit(
        weights.to(BF16), quant_type="nf4", compress_statistics=True
    )
    out = a @ bitsandbytes.functional.dequantize_4bit(b, state).t()
    nested = {
        "nested_code": state.state2.code,
        "nested_absmax": state.state2.absmax,
        "nested_offset": state.offset,
    }
    conforms_until_spoiled(out, (1, 2), a=a, b=b, b_format="nf4x2", absmax=state.absmax, **nested)


def in_words(values, order):
    """Eight values of 4 bits along the last axis make one word."""
    nibbles = values.reshape(*values.shape[:-1], -1, 8)[..., order].astype(np.uint32)
    return (nibbles << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32).view(np.int32)


@pytest.mark.parametrize("layout", ["gptq", "gptq-v2", "awq"])
def test_weights_in_words(layout):
    random = np.random.default_rng(0)
    weights, zeros = random.integers(0, 16, (256, 24)), random.integers(1, 16, (2, 24))
    scales = random.uniform(0.01, 0.02, (2, 24)).astype(np.float16)
    a = random.normal(size=(5, 256)).astype(np.float16)
    groups = np.arange(256) // 128 if layout == "awq" else random.permutation(256) // 128
    out = (a.astype(float) @ ((weights - zeros[groups]) * scales[groups].astype(float))).astype(np.float16)
    order = [0, 2, 4, 6, 1, 3, 5, 7] if layout == "awq" else range(8)
    dump = {
        "a": a,
        "qweight": in_words(weights, order) if layout == "awq" else in_words(weights.T, order).T,
        "qzeros": in_words(zeros - (layout == "gptq"), order),
        "scales": scales,
        "g_idx": groups,
    }
    conforms_until_spoiled(torch.from_numpy(out), (4, 23), b_layout=layout, **dump)
    with pytest.raises(fpconform.UsageError, match="b_layout"):
        fpconform.assert_conforms(out, **dump)
    if layout == "gptq-v2":
        with pytest.raises(ConformanceError, match="wrong-zero-point"):
            fpconform.assert_conforms(out, b_layout="gptq", **dump)


def test_paged_attention_of_real_heads(gpt2):
    q, k, v = (each.transpose(0, 1) for each in gpt2["h.3.attn"])
    q, k, v = q[-3:].to(BF16), (k / 0.05).to(E4M3), (v / 0.02).to(E4M3)
    table = torch.tensor([[5, 0, 3, 2]])
    caches = [torch.full((6, 16, 12, 64), torch.nan) for _ in "kv"]
    for cache, entries in zip(caches, (k, v), strict=True):
        cache[table[0]] = entries.float().view(4, 16, 12, 64)
    seen = torch.ones(3, 60, dtype=torch.bool).tril(57).triu(57 - 23)
    heads = (each.transpose(0, 1) for each in (q.float(), k[:60].float() * 0.05, v[:60].float() * 0.02))
    out = functional.scaled_dot_product_attention(*heads, seen).transpose(0, 1).to(BF16)
    inputs = {
        "q": q,
        "k_cache": caches[0].to(E4M3),
        "v_cache": caches[1].to(E4M3),
        "page_table": table,
        "lengths": [60],
        "query_offsets": [0, 3],
        "scale_k": 0.05,
        "scale_v": 0.02,
    }
    conforms_until_spoiled(out, (1, 2, 3), window=24, **inputs)
    with pytest.raises(ConformanceError, match="wrong-window"):
        fpconform.assert_conforms(out, window=23, **inputs)


def rmsnorm_quantize(x, weight, epsilon, residual=None):
    summed = x.float() if residual is None else x.float() + residual.float()
    y = functional.rms_norm(summed, x.shape[-1:], weight.float(), float(epsilon))
    scale = y.abs().amax(-1, keepdim=True) / 448
    outputs = ((y / scale).nan_to_num(0).clamp(-448, 448).to(E4M3), scale)
    return outputs if residual is None else (*outputs, summed.to(x.dtype))


def test_a_fused_quantizer_on_real_rows(gpt2):
    x, weight = weights_and_tokens(gpt2)[0], torch.rand(768).to(BF16)
    out, scale = rmsnorm_quantize(x, weight, 1e-5)
    inputs = {
        "op": "rmsnorm-quantize",
        "scale_rule": "amax",
        "x": x,
        "scale": scale,
        "epsilon": 1e-5,
        "overflow": "saturate",
    }
    assert fpconform.assert_conforms(out, weight=weight, **inputs).status == "pass"
    with pytest.raises(ConformanceError, match="wrong-weight"):
        fpconform.assert_conforms(out, weight=weight.float() - 1, **inputs)


def test_check_runs_a_fused_quantizer_and_a_grouped_matmul():
    families = [f"rmsnorm-quantize/bf16-e4m3/{scheme}/random" for scheme in ("row", "row-residual")]
    report = fpconform.check(rmsnorm_quantize, *families, device="cpu")
    assert {result["status"] for result in report.results} == {"pass"}

    def grouped(a, b, scale_a, scale_b, offsets, out, first=0):
        for expert, end in enumerate(offsets):
            weights = b[expert].float() * scale_b[expert]
            out[first:end] = (a[first:end].float() @ weights.t()) * scale_a[first:end]
            first = end

    def forgetful(a, b, scale_a, scale_b, offsets, out):
        grouped(a, b, scale_a, scale_b[:1].expand_as(scale_b), offsets, out)

    pattern = "grouped-matmul/e4m3-e4m3-bf16/row/random"
    assert fpconform.check(grouped, pattern, device="cpu")
    with pytest.raises(ConformanceError, match="wrong-expert"):
        fpconform.check(forgetful, pattern, device="cpu")


def test_a_kernel_gets_the_layouts_that_it_asks_for():
    def unpacked(pairs):
        assert pairs.dtype == torch.float4_e2m1fn_x2
        codes = torch.stack([pairs.view(torch.uint8) & 15, pairs.view(torch.uint8) >> 4], -1).flatten(-2)
        return codes.numpy().view(ml_dtypes.float4_e2m1fn).astype(np.float64)

    def spread(codes):
        return np.exp2(codes.numpy().astype(np.float64) - 127).repeat(32, -1)

    def kernel(a, b, scale_a, scale_b):
        a, b = unpacked(a), unpacked(b)
        (m, k), n = a.shape, len(b)
        tiles = scale_a.view(torch.uint8).view(-(-m // 128), -(-k // 128), 32, 4, 4).permute(0, 3, 2, 1, 4)
        assert (scale_b.dtype, len(scale_b), scale_b.stride(0)) == (torch.int32, n, 1)
        words = torch.tensor(scale_b.tolist(), dtype=torch.int32).view(torch.uint8)
        a = a * spread(tiles.flatten(0, 2).flatten(1))[:m, :k]
        return torch.from_numpy(a @ (b * spread(words)[:, :k]).T).float()

    layouts = {"a": "packed", "b": "packed", "scale_a": "tiled-128x4-dirty", "scale_b": "packed-ue8m0"}
    patterns = [f"matmul/e2m1-e2m1-f32/mx32/{generator}" for generator in ("random", "ragged", "mixed")]
    report = fpconform.check(kernel, *patterns, limits=Limits(k=2, layouts=layouts), device="cpu")
    assert {result["status"] for result in report.results} == {"pass"}
    with pytest.raises(fpconform.UsageError, match="tiled-128x4"):
        fpconform.check(kernel, *patterns, limits=Limits(layouts={"scale_a": "swizzled"}))


def run_on_torch(tmp_path, *arguments, **environment):
    command = [
        sys.executable,
        "-m",
        "fpconform",
        "run",
        *arguments,
        "--backend",
        "torch:cpu",
        "--json",
        "out.json",
    ]
    subprocess.run(command, cwd=tmp_path, env=os.environ | environment, check=False)
    return json.loads((tmp_path / "out.json").read_text())["results"]


def test_the_torch_backend_serves(tmp_path):
    families = [
        "matmul/bf16-i8-bf16/row",
        "matmul/bf16-i4-bf16/1x32-offset",
        "matmul/bf16-bf16-bf16/unscaled",
    ]
    families += ["grouped-matmul/bf16-bf16-bf16/unscaled", "attention/bf16-bf16/plain"]
    results = run_on_torch(tmp_path, *(f"{family}/random" for family in families))
    assert "fail" not in {result["status"] for result in results}
    ran = {name for result in results if result["status"] == "pass" for name in result["implementations"]}
    assert len(ran) == len(families)


@pytest.mark.skipif(
    not torch.cpu._is_vnni_supported(), reason="without AVX-512 VNNI, _int_mm does not use oneDNN"
)
def test_int_mm_saturates_where_onednn_may_not_use_vnni(tmp_path):
    pattern = "matmul/i8-i8-i32/unscaled/full-range/24x*"
    assert {result["status"] for result in run_on_torch(tmp_path, pattern)} == {"pass"}
    results = run_on_torch(tmp_path, pattern, ONEDNN_MAX_CPU_ISA="AVX2")
    assert {result["cause"]["id"] for result in results} == {"int16-saturation"}


class PackedFp4:
    """Nine FP4 values in five bytes, as JAX exports them: bytes whose DLPack type is changed."""

    def __dlpack_device__(self):
        return (1, 0)

    def __dlpack__(self, **_):
        self.bytes = np.frombuffer(bytearray.fromhex("214365a70c00000000"), np.uint8).reshape(3, 3)
        capsule = self.bytes.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(capsule, b"dltensor")
        ctypes.memmove(pointer + 20, bytes([17, 4]), 2)
        return capsule


def test_fp4_that_dlpack_packs():
    x = np.array([[0.5, 1, 1.5], [2, 3, 4], [6, -1, -2]], np.float32)
    assert fpconform.assert_conforms(PackedFp4(), x=x, overflow="saturate").pinned == 9
    with pytest.raises(ConformanceError):
        fpconform.assert_conforms(PackedFp4(), x=x.T, overflow="saturate")

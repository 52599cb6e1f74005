"""Presets against their libraries, or against a library's arithmetic where it needs a GPU."""

import types

import pytest
import torch
from gpu_stand_in import BOARDS
from gpu_stand_in.attention import attention
from gpu_stand_in.weights import four_bit_matmul

import fpconform
from fpconform._arrays import format_of

SIXTEEN_BITS = {"bf16": torch.bfloat16, "f16": torch.float16}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def checked(kernel, *patterns, **settings):
    return fpconform.check(kernel, *patterns, "!*/shapes", device="cpu", raising=False, **settings)


def needs(preset, out, **inputs):
    """The output passes under the preset, fails without it, and fails under it when 10% too large."""
    assert fpconform.assert_conforms(out, like=preset, **inputs).status == "pass"
    for wrong, like in ((out, None), (1.1 * out, preset)):
        with pytest.raises(fpconform.ConformanceError):
            fpconform.assert_conforms(wrong, like=like, **inputs)


@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
def test_torchao_int8(name):
    quantization = pytest.importorskip("torchao.quantization")

    def quantize(x):
        tensor = quantization.Int8Tensor.from_hp(x.contiguous(), quantization.PerRow())
        return tensor.qdata, tensor.scale

    report = checked(quantize, f"quantize/{name}-i8/row", like="torchao-int8")
    assert report, report.text

    x = torch.randn(8, 64).to(SIXTEEN_BITS.get(name, torch.float32))
    out, scale = quantize(x)
    with pytest.raises(fpconform.ConformanceError, match="scale"):
        fpconform.assert_conforms(out, x=x, scale=1.01 * scale, scale_rule="amax", like="torchao-int8")


def test_torchao_nvfp4():
    nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    x = (torch.randn(8, 64) * torch.logspace(-7, 0, 8)[:, None]).bfloat16()
    x[7, :16] = 0
    tensor_scale = nvfp4.per_tensor_amax_to_scale(x.abs().max())
    scale, packed = nvfp4.nvfp4_quantize(x, 16, tensor_scale)
    inputs = {"x": x, "scale": scale, "tensor_scale": tensor_scale, "scale_rule": "amax"}
    out = packed.view(torch.float4_e2m1fn_x2)
    assert fpconform.assert_conforms(out, like="torchao-nvfp4", **inputs).status == "pass"

    # Other quantizers give a block of zeros the scale 1.
    scale[7, 0] = 1
    fpconform.assert_conforms(out, **inputs)
    with pytest.raises(fpconform.ConformanceError, match="scale"):
        fpconform.assert_conforms(out, like="torchao-nvfp4", **inputs)


def test_sglang_stops_at_224_in_the_format_of_mi300():
    def quantize(x, out_dtype):
        top = 224 if format_of(out_dtype) == "e4m3fnuz" else 448
        blocks = x.float().unflatten(1, (-1, 128))
        scale = blocks.abs().amax(2, keepdim=True).clamp(min=1e-10) / top
        return (blocks / scale).clamp(-top, top).flatten(1).to(out_dtype), scale.squeeze(2)

    cases = [
        f"quantize/bf16-{name}/1x128/{kind}"
        for name in ("e4m3", "e4m3fnuz")
        for kind in ("random", "zero-blocks")
    ]
    limits = fpconform.Limits(k=128)
    assert checked(quantize, *cases, like="sglang-group-quant", limits=limits)
    assert checked(quantize, *cases, like="aiter-group-quant", limits=limits).exit_code == 1


@pytest.mark.parametrize("name", SIXTEEN_BITS)
def test_hugging_faces_eager_attention(name):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    q, k, v = ((size * torch.randn(1, 2, 48, 32)).to(SIXTEEN_BITS[name]) for size in (2, 2, 1))
    mask = torch.full((48, 48), -torch.inf).triu(1).to(q.dtype)
    module = types.SimpleNamespace(num_key_value_groups=1, training=False)
    out, _ = llama.eager_attention_forward(module, q, k, v, mask, 32**-0.5)
    needs(f"eager-attention-{name}", out[0].transpose(0, 1), q=q[0], k=k[0], v=v[0], causal=True)


@pytest.mark.parametrize("name", SIXTEEN_BITS)
def test_aotriton(name):
    q, k, v = (torch.randn(1, 2, 48, 32).to(SIXTEEN_BITS[name]) for _ in "qkv")
    bias = (8 + torch.randn(1, 2, 48, 48)).to(q.dtype)
    out = attention(BOARDS["gfx942"], q, k, v, bias, is_causal=False, scale=32**-0.5)
    needs(f"aotriton-{name}", out[0], q=q[0], k=k[0], v=v[0], mask=bias[0])


@pytest.mark.parametrize("name", SIXTEEN_BITS)
def test_bitsandbytes(name):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    a = torch.randn(2, 256).to(SIXTEEN_BITS[name])
    packed, state = bitsandbytes.functional.quantize_4bit(torch.randn(64, 256), quant_type="nf4")
    out = four_bit_matmul(a, packed, state.shape, state.absmax, 64, "nf4")
    needs(f"bitsandbytes-{name}", out, a=a, b=packed, b_format="nf4x2", absmax=state.absmax)

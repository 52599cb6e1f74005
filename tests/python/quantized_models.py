"""Tiny language models, and the ways in which people quantize them on a processor."""

import copy
import warnings

import torch
import transformers
from torch import nn
from torchao import quantization as ao
from torchao.float8 import convert_to_float8_training

BF16, F32 = torch.bfloat16, torch.float32
TOKENS = torch.randint(3, 256, (1, 16), generator=torch.Generator().manual_seed(1))
_SIZES = {"vocab_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.08}


def tiny(kind):
    torch.manual_seed(0)
    sizes = _SIZES | {"hidden_size": 128, "bos_token_id": 1, "eos_token_id": 2}
    if kind != "gpt2":
        sizes |= {"intermediate_size": 256, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def _linears(model):
    return {
        name: each for name, each in model.named_modules() if type(each) is nn.Linear and name != "lm_head"
    }


def _torchao(make_config):
    def quantize(model, _):
        names = _linears(model)
        ao.quantize_(model, make_config(), filter_fn=lambda _, name: name in names)

    return quantize


def _int4_for_cpu():
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

    return PrototypeInt4WeightOnlyConfig(group_size=32)


def _mx(dtype):
    from torchao.prototype.mx_formats import MXDynamicActivationMXWeightConfig
    from torchao.quantization.quantize_.common import KernelPreference

    return MXDynamicActivationMXWeightConfig(
        activation_dtype=dtype, weight_dtype=dtype, kernel_preference=KernelPreference.EMULATED
    )


def to_nvfp4(values):
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    return NVFP4Tensor.to_nvfp4(values, per_tensor_scale=per_tensor_amax_to_scale(values.abs().max()))


def _nvfp4(model, _):
    for layer in _linears(model).values():
        layer.weight = nn.Parameter(to_nvfp4(layer.weight.data), requires_grad=False)


def _bitsandbytes(kind, **options):
    def quantize(model, _):
        from bitsandbytes import nn as bnb

        for name, old in _linears(model).items():
            sizes = (old.in_features, old.out_features, old.bias is not None)
            if kind == "int8":
                new = bnb.Linear8bitLt(*sizes, has_fp16_weights=False, device="meta", **options)
                new.weight = bnb.Int8Params(old.weight.data, requires_grad=False, has_fp16_weights=False)
            else:
                new = bnb.Linear4bit(*sizes, BF16, quant_type=kind, device="meta", **options)
                new.weight = bnb.Params4bit(old.weight.data, False, quant_type=kind, module=new, **options)
            new.bias = old.bias
            model.set_submodule(name, new.to("cpu"))

    return quantize


def _quanto(weights, activations=None):
    def quantize(model, tokens):
        from optimum import quanto

        quanto.quantize(model, weights=weights, activations=activations, exclude="lm_head")
        if activations:
            with torch.no_grad(), quanto.Calibration():
                model(tokens)
        quanto.freeze(model)

    return quantize


def _torch_ao(model, _):
    torch.ao.quantization.quantize_dynamic(model, set(_linears(model)), torch.qint8, inplace=True)


class PackedLinear(nn.Module):
    """Stands for a user's own layer: 4-bit codes in groups of 32, in a layout that no audit knows."""

    def __init__(self, old):
        super().__init__()
        groups = old.weight.detach().float().unflatten(1, (-1, 32))
        low, high = groups.aminmax(dim=2, keepdim=True)
        self.register_buffer("scales", (high - low) / 15)
        self.register_buffer("zeros", (-low / self.scales).round())
        codes = (groups / self.scales + self.zeros).round().clamp(0, 15).to(torch.uint8)
        self.register_buffer("packed", (codes[..., :16] | codes[..., 16:] << 4).flatten(1))
        self.bias = old.bias

    def forward(self, x):
        packed = self.packed.unflatten(1, (-1, 16))
        weight = (torch.cat([packed & 15, packed >> 4], 2) - self.zeros) * self.scales
        return nn.functional.linear(x, weight.flatten(1).to(x.dtype), self.bias)


def _own(model, _):
    for name, old in _linears(model).items():
        model.set_submodule(name, PackedLinear(old))


def _simulated(model, _):
    for layer in _linears(model).values():
        groups = layer.weight.data.unflatten(1, (-1, 64))
        scales = groups.abs().amax(2, keepdim=True) / 7
        groups.copy_((groups / scales).round() * scales)


_GROUPS = ao.PerGroup(32)
SET_UPS = {
    "bf16": (BF16, lambda *_: None),
    "f16": (torch.float16, lambda *_: None),
    "int8 weights": (BF16, _torchao(ao.Int8WeightOnlyConfig)),
    "int8": (BF16, _torchao(ao.Int8DynamicActivationInt8WeightConfig)),
    "fp8 weights": (BF16, _torchao(ao.Float8WeightOnlyConfig)),
    "int4 weights": (
        BF16,
        _torchao(
            lambda: ao.IntxWeightOnlyConfig(torch.int4, _GROUPS, mapping_type=ao.MappingType.ASYMMETRIC)
        ),
    ),
    "int8 by int4": (F32, _torchao(lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, _GROUPS))),
    "packed int4": (BF16, _torchao(_int4_for_cpu)),
    "mxfp8": (BF16, _torchao(lambda: _mx(torch.float8_e4m3fn))),
    "mxfp4": (BF16, _torchao(lambda: _mx(torch.float4_e2m1fn_x2))),
    "nvfp4": (BF16, _nvfp4),
    "fp8 training": (
        BF16,
        lambda model, _: convert_to_float8_training(
            model, module_filter_fn=lambda _, name: name != "lm_head"
        ),
    ),
    "bitsandbytes nf4": (BF16, _bitsandbytes("nf4", compress_statistics=False)),
    "bitsandbytes fp4": (BF16, _bitsandbytes("fp4", compress_statistics=True)),
    "bitsandbytes int8": (BF16, _bitsandbytes("int8", threshold=6.0)),
    "quanto int8": (BF16, _quanto("qint8")),
    "quanto int4": (BF16, _quanto("qint4")),
    "quanto calibrated": (F32, _quanto("qint8", "qint8")),
    "torch.ao": (F32, _torch_ao),
    "own layer": (BF16, _own),
    "simulated": (F32, _simulated),
}


def quantized(original, set_up, tokens=TOKENS):
    dtype, quantize = SET_UPS[set_up]
    model = copy.deepcopy(original).to(dtype)
    # GPT-2 keeps its matrices in modules that the libraries do not know.
    for path, old in list(model.named_modules()):
        if type(old).__name__ == "Conv1D" and set_up not in ("bf16", "f16"):
            new = nn.Linear(*old.weight.shape, device="meta")
            new.weight, new.bias = nn.Parameter(old.weight.t().contiguous()), old.bias
            model.set_submodule(path, new)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quantize(model, tokens)
    return model.eval()

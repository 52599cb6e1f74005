"""An audit names the guilty module, and is green only if the products were judged."""

import copy
import functools
import importlib.machinery
import json
import re
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from quantized_models import BF16, SET_UPS, TOKENS, quantized, tiny, to_nvfp4
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import fpconform
from fpconform._audit.linears import compare_stored
from fpconform._audit.weights import stored_in

pytestmark = pytest.mark.usefixtures("without_onednn")
aten = torch.ops.aten
original = functools.cache(tiny)
UP, ATTENTION = "model.layers.1.mlp.up_proj", "model.layers.1.self_attn"


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(fpconform._session.SESSION, "listeners", [])
    torch.manual_seed(0)


def audited(model, reference=None, job=None, **settings):
    with (
        torch.no_grad(),
        fpconform.audit(model, reference=reference, raising=False, reproducers=None, **settings) as report,
    ):
        job() if job else model(TOKENS)
    return report


def generating(model):
    return lambda: model.generate(TOKENS, max_new_tokens=2, min_new_tokens=2, do_sample=False)


def blame_of(report):
    assert report.exit_code == 1, report.text
    (blame,) = json.loads(report.json)["audit"]["guilty"]
    assert report.guilty == [blame["module"]]
    return blame["module"], blame["cause"], blame["text"]


class Underneath(TorchDispatchMode):
    """Plays a kernel that gets the operator's right result and spoils it."""

    def __init__(self, operator, spoil):
        super().__init__()
        self.operator, self.spoil = operator, spoil

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func.overloadpacket is self.operator:
            self.spoil(result[0] if isinstance(result, tuple) else result)
        return result


def only_inside(module, spoil):
    inside = []
    module.register_forward_pre_hook(lambda *_: inside.append(True))
    module.register_forward_hook(lambda *_: inside.clear())
    return lambda out: spoil(out) if inside else None


@pytest.mark.parametrize(("index", "set_up"), list(enumerate(SET_UPS)))
def test_a_healthy_model_passes_in_every_set_up(index, set_up):
    reference = original(("llama", "gpt2", "mixtral")[index % 3])
    model = quantized(reference, set_up)
    report = audited(model, reference, generating(model))
    assert (report.exit_code, report.guilty, report.warnings, report.judged_share) == (0, [], [], 1), (
        report.text
    )
    assert {layer.status for layer in report.layers} == {"pass"}


@pytest.mark.parametrize(
    "set_up", ["int8 weights", "packed int4", "bitsandbytes nf4", "quanto int8", "torch.ao", "own layer"]
)
def test_every_product_is_judged_without_a_reference(set_up):
    model = quantized(original("llama"), set_up)
    report = audited(model)
    assert (report.exit_code, report.judged_share) == (0, 1), report.text
    rows = {layer.module for layer in report.layers if layer.status == "pass"}
    assert rows >= {
        name for name, _ in model.named_modules() if name.endswith(("proj", "norm", "rotary_emb"))
    }
    assert "Without reference=" in report.text


def test_groups_with_outliers_pass_in_the_layout_of_tinygemm():
    reference = nn.Sequential(nn.Linear(256, 96))
    reference[0].weight.data[:, 7] *= 30
    model, x = quantized(reference, "quanto int4"), torch.randn(4, 256).to(BF16)
    assert type(model[0].weight).__name__ == "TinyGemmWeightQBitsTensor"
    assert audited(model, reference, lambda: model(x))


@pytest.mark.parametrize("is_widened", [False, True])
@pytest.mark.parametrize(
    ("axes", "dtype"), [((1,), torch.int8), ((0, 1), torch.int8), ((0, 1), torch.float8_e4m3fn)]
)
def test_formats_that_nothing_declares_are_inferred_on_weights_with_outliers(axes, dtype, is_widened):
    reference, x = nn.Sequential(nn.Linear(512, 64, bias=False)), torch.randn(4, 512)
    weight = reference[0].weight.data.normal_()
    weight[::2, 7] *= 30
    for factor, guilty in ((1, []), (1.5, ["0"])):
        scales = weight.abs().amax(axes, keepdim=True) / (127 if dtype == torch.int8 else 448)
        codes = (weight / scales).round().to(dtype) if dtype == torch.int8 else (weight / scales).to(dtype)
        model = copy.deepcopy(reference)
        model[0].weight.data = codes.float() * scales * factor
        if not is_widened:
            layer = model[0] = nn.Module()
            layer.codes, layer.scales = codes.t(), scales.t() * factor
            layer.forward = lambda x, layer=layer: x @ layer.codes.float() * layer.scales
        report = audited(model, reference, functools.partial(model, x))
        assert (report.exit_code, report.guilty) == (len(guilty), guilty), report.text


def swap_nibbles(codes):
    codes.copy_(codes << 4 | codes >> 4)


def requantize(layer):
    weight = layer.weight()
    layer.set_weight_bias(
        torch._make_per_tensor_quantized_tensor(weight.int_repr(), 1.2 * weight.q_scale(), 0), None
    )


@pytest.mark.parametrize(
    ("set_up", "spoil", "words"),
    [
        ("int8", lambda layer: layer.weight.scale.reciprocal_(), "times its size"),
        ("int8 weights", lambda layer: layer.weight.scale[77].mul_(1.05), "row 77,"),
        ("fp8 weights", lambda layer: layer.weight.scale.mul_(1.1), "1.1 times the right ones"),
        ("int4 weights", lambda layer: layer.weight.zero_point.add_(1), "`weight`"),
        ("int4 weights", lambda layer: layer.weight.qdata[:, 9].neg_(), "column 9,"),
        ("packed int4", lambda layer: swap_nibbles(layer.weight.qdata), "`weight`"),
        ("mxfp4", lambda layer: layer.weight.scale.view(torch.uint8).add_(1), "times the right ones"),
        ("nvfp4", lambda layer: swap_nibbles(layer.weight.qdata), "`weight`"),
        ("bitsandbytes nf4", lambda layer: layer.weight.quant_state.absmax[10].mul_(3), "row 5,"),
        ("bitsandbytes int8", lambda layer: layer.weight.SCB.mul_(127 / 120), "`weight`"),
        ("quanto int4", lambda layer: layer.weight._shift.zero_(), "`weight`"),
        ("quanto int4", lambda layer: swap_nibbles(layer.weight._data._data), "`weight`"),
        ("torch.ao", requantize, "1.2 times the right ones"),
        ("own layer", lambda layer: layer.zeros.add_(1), "`weight`"),
        ("own layer", lambda layer: layer.scales[200].mul_(2), "row 200,"),
        ("bf16", lambda layer: layer.weight[3].neg_(), "row 3,"),
        ("simulated", lambda layer: layer.weight.mul_(1.2), "`weight`"),
    ],
)
def test_wrong_stored_weights_are_named(set_up, spoil, words):
    model = quantized(original("llama"), set_up)
    with torch.no_grad():
        spoil(model.get_submodule(UP))
    module, cause, text = blame_of(audited(model, original("llama")))
    assert (module, cause) == (UP, "stored weights")
    assert words in text


@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize(
    ("set_up", "operator", "guilty"),
    [
        ("int8", "aten._int_mm", UP),
        ("int8 weights", "aten.mm", UP),
        ("packed int4", "aten._weight_int4pack_mm_for_cpu", UP),
        ("quanto int8", "quanto.qbytes_mm", UP),
        ("torch.ao", "quantized.linear_dynamic", UP),
        ("own layer", "aten.mm", UP),
        ("bf16", "aten.silu", "model.layers.1.mlp.act_fn"),
        ("bf16", "aten.pow", "model.norm"),
        ("bf16", "aten.neg", ATTENTION),
    ],
)
def test_a_kernel_with_one_wrong_column_is_named(set_up, operator, guilty, has_reference):
    model = quantized(original("llama"), set_up)
    spoil = only_inside(model.get_submodule(guilty), lambda out: out[..., 11].neg_())
    with Underneath(functools.reduce(getattr, operator.split("."), torch.ops), spoil):
        report = audited(model, original("llama") if has_reference else None)
    assert blame_of(report)[:2] == (guilty, "kernel")


def test_a_wrong_head_is_named_on_every_seed():
    model = quantized(original("llama"), "bf16")
    spoil = only_inside(model.get_submodule(ATTENTION), lambda out: out[:, 2].mul_(1.1))
    for seed in range(3):
        with Underneath(aten._scaled_dot_product_flash_attention_for_cpu, spoil):
            module, _, text = blame_of(audited(model, seed=seed))
        assert (module, "head 2" in text) == (ATTENTION, True)


def test_a_wrong_expert_is_named_on_every_seed():
    a, b = torch.randn(96, 32).to(BF16), torch.randn(12, 16, 32).to(BF16).mT
    ends = torch.arange(8, 97, 8, dtype=torch.int32)
    for seed in range(3):
        with Underneath(aten._grouped_mm, lambda out: out[56:64].mul_(1.05)):
            assert (
                "expert 7" in blame_of(audited(None, job=lambda: torch._grouped_mm(a, b, ends), seed=seed))[2]
            )


def test_the_wrong_weights_of_one_expert_are_named():
    model = quantized(original("mixtral"), "int8 weights")
    model.model.layers[1].mlp.experts.down_proj.data[5] *= 1.1
    module, cause, text = blame_of(audited(model, original("mixtral")))
    assert (module, cause, "expert 5" in text) == ("model.layers.1.mlp.experts", "stored weights", True)


def test_an_expert_that_is_left_out_is_named():
    model = quantized(original("mixtral"), "bf16")
    experts = model.model.layers[0].mlp.experts
    experts.register_forward_pre_hook(lambda _, given: (*given[:2], given[2] * (given[1] != 3)))
    module, _, text = blame_of(audited(model, original("mixtral")))
    assert (module, "expert 3" in text) == ("model.layers.0.mlp.experts", True)


class CodedExperts(nn.Module):
    def __init__(self, old):
        super().__init__()
        for name, weight in old.named_parameters():
            scales = weight.detach().float().abs().amax(-1, keepdim=True) / 7
            self.register_buffer(f"{name}_scales", scales)
            self.register_buffer(f"{name}_codes", (weight.detach() / scales).round().to(torch.int8))

    def forward(self, x, routes, shares):
        up, down = (
            self.gate_up_proj_codes * self.gate_up_proj_scales,
            self.down_proj_codes * self.down_proj_scales,
        )
        gate, value = (up[routes].to(x.dtype) @ x[:, None, :, None]).chunk(2, 2)
        outs = down[routes].to(x.dtype) @ (nn.functional.silu(gate) * value)
        return (outs[..., 0] * shares[..., None]).sum(1).to(x.dtype)


def test_an_expert_with_bare_codes_is_named_though_it_got_no_token():
    model = quantized(original("mixtral"), "bf16")
    experts = model.model.layers[1].mlp.experts = CodedExperts(model.model.layers[1].mlp.experts)
    assert audited(model, original("mixtral"))
    experts.register_forward_pre_hook(lambda _, given: pytest.fail("it got one") if 3 in given[1] else None)
    experts.down_proj_scales[3] *= 1.3
    module, cause, text = blame_of(audited(model, original("mixtral")))
    assert (module, cause, "expert 3" in text) == ("model.layers.1.mlp.experts", "stored weights", True)


def looking_ahead(layer):
    def forward(*args, **kwargs):
        return type(layer).forward(layer, *args, **kwargs, is_causal=False)

    layer.forward = forward


def spoiling_the_cache(attention):
    def spoil(_, args, kwargs, out):
        cached = next(each for each in kwargs.values() if hasattr(each, "layers")).layers[1]
        cached.keys = cached.keys.flip(1)

    attention.register_forward_hook(spoil, with_kwargs=True)


def changing(name, change):
    return lambda module: module.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {name: change(kwargs[name])}), with_kwargs=True
    )


def without_residual(layer):
    def forward(hidden, **others):
        hidden = hidden + layer.self_attn(layer.input_layernorm(hidden), **others)[0]
        return layer.mlp(layer.post_attention_layernorm(hidden))

    layer.forward = forward


@pytest.mark.parametrize(
    ("guilty", "spoil"),
    [
        (ATTENTION, changing("position_embeddings", lambda pair: (pair[0], -pair[1]))),
        (ATTENTION, lambda module: setattr(module, "is_causal", False)),
        (ATTENTION, lambda module: setattr(module, "scaling", 1.2 * module.scaling)),
        ("model.rotary_emb", lambda module: module.inv_freq.mul_(1.05)),
        ("model.layers.0.input_layernorm", lambda module: setattr(module, "variance_epsilon", 1e-3)),
        ("model.layers.0.input_layernorm", lambda module: module.weight.data[7].add_(1)),
        ("model.layers.1", without_residual),
        ("model.layers.1", looking_ahead),
        (ATTENTION, spoiling_the_cache),
        ("model.layers.0.mlp.act_fn", lambda module: setattr(module, "forward", nn.functional.gelu)),
        (UP, lambda module: module.register_forward_hook(lambda _, __, out: out.roll(1, -1))),
    ],
)
def test_neither_a_parent_nor_a_later_module_is_blamed(guilty, spoil):
    model = quantized(original("llama"), "int4 weights")
    spoil(model.get_submodule(guilty))
    assert blame_of(audited(model, original("llama")))[0] == guilty


def test_a_mistake_that_needs_the_cache_is_found():
    model = quantized(original("llama"), "int8 weights")
    spoil = changing("position_ids", lambda positions: positions * (positions.shape[1] > 1))
    spoil(model.model.rotary_emb)
    assert audited(model, original("llama"))
    assert blame_of(audited(model, original("llama"), generating(model)))[0] == "model.rotary_emb"


def test_two_guilty_modules_come_in_the_order_in_which_they_ran():
    model = quantized(original("llama"), "int8 weights")
    model.model.layers[0].self_attn.is_causal = False
    model.model.layers[0].self_attn.o_proj.weight.scale.mul_(2)
    assert audited(model, original("llama")).guilty == [
        "model.layers.0.self_attn",
        "model.layers.0.self_attn.o_proj",
    ]


@pytest.mark.parametrize(("factor", "words"), [(0.05, "too small"), (100, "too large")])
def test_the_scale_of_activations_is_told_from_that_of_weights(factor, words):
    model = quantized(original("llama"), "quanto calibrated")
    model.get_submodule(UP).input_scale.mul_(factor)
    report = audited(model, original("llama"))
    first = json.loads(report.json)["audit"]["guilty"][0]
    assert (first["module"], first["cause"], words in first["text"]) == (UP, "activation scales", True)


def test_a_scale_of_the_input_that_nothing_undoes_is_told_from_wrong_weights():
    model = quantized(original("llama"), "int8")
    weight = model.get_submodule(UP).weight
    weight.act_pre_scale = torch.full((128,), 0.5, dtype=BF16)
    module, cause, text = blame_of(audited(model, original("llama")))
    assert (module, cause, "act_pre_scale" in text) == (UP, "activation scales", True)
    weight.scale.mul_(2)
    assert audited(model, original("llama"))
    weight.scale.mul_(2)
    assert blame_of(audited(model, original("llama")))[:2] == (UP, "stored weights")


def statically_quantized(x, *layers):
    ao = torch.ao.quantization
    reference = nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub()).eval()
    model = copy.deepcopy(reference)
    model.qconfig = ao.get_default_qconfig()
    ao.prepare(model, inplace=True)(x)
    return ao.convert(model, inplace=True), reference


@pytest.mark.parametrize(
    "layer", [functools.partial(nn.Linear, 8, 32), functools.partial(nn.Conv2d, 3, 8, 3)]
)
def test_a_zero_point_that_clips_the_output_is_told_from_a_wrong_kernel(layer):
    x = torch.randn(8, 3, 8, 8)
    model, reference = statically_quantized(x, layer())
    model[1].zero_point = 0
    module, cause, text = blame_of(audited(model, reference, lambda: model(x)))
    assert (module, cause, "zero point of 0" in text) == ("1", "activation scales", True)


def adding_pairs_in_16_bits(layer, sign=1):
    """Plays the kernel for x86 without VNNI, on any processor."""

    def forward(x):
        codes, weight = x.int_repr().long(), layer.weight()
        products = codes[:, None] * weight.int_repr()
        sums = (products[..., ::2] + products[..., 1::2]).clamp(-32768, 32767).sum(2)
        sums -= x.q_zero_point() * weight.int_repr().sum(1)
        out = sign * sums * x.q_scale() * weight.q_per_channel_scales() + layer.bias()
        return torch.quantize_per_tensor(out.float(), layer.scale, layer.zero_point, torch.quint8)

    layer.forward = forward


def test_a_kernel_is_not_blamed_for_codes_that_a_guilty_module_made_too_large():
    x = torch.randn(32, 64)
    model, reference = statically_quantized(x, nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32))
    job = functools.partial(model, x)
    adding_pairs_in_16_bits(model[3])
    assert audited(model, reference, job)
    model[1].scale /= 5
    report = audited(model, reference, job)
    assert blame_of(report)[:2] == ("1", "activation scales")
    assert {layer.module: layer.status for layer in report.layers}["3"] == "unjudged"
    adding_pairs_in_16_bits(model[3], sign=-1)
    assert audited(model, reference, job).guilty == ["1", "3"]


def test_a_kernel_that_saturates_on_a_right_input_is_not_green():
    x = torch.randn(32, 64)
    model, reference = statically_quantized(x, nn.Linear(64, 32))
    adding_pairs_in_16_bits(model[1])
    model[0].scale /= 2
    model[0].zero_point *= 2
    module, cause, text = blame_of(audited(model, reference, lambda: model(x)))
    assert (module, cause, "reduce_range" in text) == ("1", "activation scales", True)


@pytest.mark.parametrize("set_up", ["nvfp4", "mxfp4", "bitsandbytes nf4", "int4 weights"])
def test_a_factor_beyond_what_a_check_catches_fails_on_either_side(set_up):
    reference = nn.Sequential(nn.Linear(256, 64))
    weight = stored_in(quantized(reference, set_up)[0])["weight"]

    def compared(factor):
        return compare_stored(weight.values() * factor, reference[0].weight, weight.grid, 2**-7)

    caught = compared(1).caught_error
    assert all(compared(1 + side * 1.01 * caught).is_wrong for side in (-1, 1))
    assert not all(compared(1 + side * 0.9 * caught).is_wrong for side in (-1, 1))


def test_an_error_above_what_is_caught_is_explained():
    for set_up, is_above in (("int4 weights", True), ("bf16", False)):
        report = audited(quantized(original("llama"), set_up), original("llama"))
        assert ["all values share" in form for form in (report.text, report.html)] == [is_above] * 2


def test_a_fault_of_the_whole_module_is_not_given_a_place():
    model = quantized(original("llama"), "bitsandbytes nf4")
    scales = model.get_submodule(UP).weight.quant_state.absmax
    scales.copy_(scales.roll(1))
    model.get_submodule(ATTENTION).scaling /= 2
    blames = json.loads(audited(model, original("llama")).json)["audit"]["guilty"]
    assert [blame["module"] for blame in blames] == [ATTENTION, UP]
    assert "throughout" in blames[1]["text"]
    for blame in blames:
        assert not re.search(r"(row|column|head)s? \d", blame["text"])


def test_another_epsilon_is_named_once_it_does_more_than_a_rounding():
    model, name = quantized(original("llama"), "bf16"), "model.layers.0.input_layernorm"
    model.get_submodule(name).variance_epsilon = 1e-5
    assert audited(model, original("llama"))
    model.get_submodule(name).variance_epsilon = 1.5e-4
    module, cause, text = blame_of(audited(model, original("llama")))
    assert (module, cause, "`variance_epsilon` is 0.00015" in text) == (name, "own code", True)


class OtherNorm(nn.Module):
    def __init__(self, old):
        super().__init__()
        self.gain = nn.Parameter(old.weight.detach() - 1)

    def forward(self, x):
        return nn.functional.rms_norm(x.float(), x.shape[-1:], 1 + self.gain.float(), 1e-6).to(x.dtype)


def test_other_formulas_and_kernels_than_the_references_pass():
    reference = copy.deepcopy(original("mixtral"))
    reference.set_attn_implementation("eager")
    reference.set_experts_implementation("eager")
    model = quantized(original("mixtral"), "int8")
    model.model.norm = OtherNorm(model.model.norm)
    report = audited(model, reference, generating(model))
    assert report, report.text
    model.set_experts_implementation("eager")
    for each in (report, audited(model, original("mixtral"))):
        experts = next(layer for layer in each.layers if layer.module.endswith("experts"))
        assert 0 < experts.error < experts.allowed < 0.1


class Chaotic(nn.Module):
    def forward(self, x):
        return (x * 1001.3).sin()


def test_a_module_that_rounding_alone_can_ruin_is_not_green():
    model, reference, x = Chaotic(), Chaotic(), torch.randn(8, 64).to(BF16)
    model.forward = lambda x: (x.float() * 1001.3).sin().to(BF16).neg()
    report = audited(model, reference, lambda: model(x))
    assert (report.exit_code, report.text.splitlines()[-1][:8]) == (1, "TOO WEAK")
    assert audited(model, reference, lambda: model(x), allow_weak=True).guilty == []


def test_neither_model_is_changed():
    reference, model = original("llama"), quantized(original("llama"), "int8")
    model.model.norm = OtherNorm(model.model.norm)
    state, weights, outs = torch.get_rng_state(), copy.deepcopy(reference.state_dict()), []
    assert audited(model, reference, lambda: outs.append(generating(model)()))
    assert torch.equal(outs[0], generating(model)())
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(reference.state_dict(), weights, rtol=0, atol=0)
    assert vars(nn.Module)["_compiled_call_impl"] is None


def test_a_reference_that_cannot_serve_is_refused():
    model = original("llama")
    for reference, words in ((model, "deepcopy"), (model.state_dict(), "must be a torch.nn.Module")):
        with pytest.raises(fpconform.UsageError, match=words):
            audited(model, reference)
    report = audited(None, nn.Linear(2, 3), lambda: nn.SiLU()(torch.randn(8)))
    assert (report.exit_code, "never used" in report.text) == (1, True)


def test_an_inverted_scale_gets_a_warning_without_a_reference():
    model = quantized(original("llama"), "int8 weights")
    model.get_submodule(UP).weight.scale.reciprocal_()
    (warning,) = audited(model).warnings
    assert UP in warning


def test_a_statically_quantized_convolution_and_a_transposed_one_pass():
    layer, x = nn.Conv2d(3, 8, 3), torch.randn(8, 3, 8, 8)
    model, reference = statically_quantized(x, layer)
    assert audited(model, reference, lambda: model(x))
    model[1].scale /= 4
    assert blame_of(audited(model, reference, lambda: model(x)))[:2] == ("1", "activation scales")
    transposed = nn.ConvTranspose2d(3, 4, 3).to(BF16)
    assert audited(transposed, job=lambda: transposed(x.to(BF16)))


def test_finite_inputs_that_become_nan_are_not_green():
    model = quantized(original("llama"), "int8")
    model.get_submodule(UP).weight.scale[3] = torch.nan
    assert blame_of(audited(model))[:2] == (UP, "NaN")


@torch.library.custom_op("modules::hidden", mutates_args=())
def hidden(x: torch.Tensor, codes: torch.Tensor, sign: float) -> tuple[torch.Tensor, torch.Tensor]:
    return sign * x @ codes.float().t(), torch.zeros(0)


class Opaque(nn.Module):
    def __init__(self, linear, kernel):
        super().__init__()
        self.scale, self.kernel = float(linear.weight.abs().max() / 127), kernel
        self.register_buffer("codes", (linear.weight.detach() / self.scale).round().to(torch.int8))

    def forward(self, x):
        return self.kernel(x, self.codes) * self.scale


@pytest.fixture
def triton(monkeypatch):
    """A stand-in that launches as Triton does: past the dispatcher, through JITFunction.run."""

    class JITFunction:
        def __init__(self, fn):
            self.fn, self.arg_names = fn, ["x", "codes", "out", "sign"]

        def run(self, *args, grid, warmup, **kwargs):
            self.fn(*(each.numpy() for each in args), **kwargs)

    for name in ("triton", "triton.runtime", "triton.runtime.jit"):
        module = types.ModuleType(name)
        module.__spec__, module.__path__, module.JITFunction = (
            importlib.machinery.ModuleSpec(name, None),
            [],
            JITFunction,
        )
        monkeypatch.setitem(sys.modules, name, module)

    def product(x, codes, out, sign):
        out[:] = sign * x @ codes.T

    def launch(x, codes, sign):
        out = torch.empty(len(x), len(codes))
        JITFunction(product).run(x, codes, out, grid=(1,), warmup=False, sign=sign)
        return out

    return launch


@pytest.mark.parametrize("kind", ["operator", "triton", "numpy"])
def test_a_product_that_cannot_be_seen_is_not_green_until_it_is_judged(kind, request):
    kernel = {
        "operator": lambda: lambda *given: hidden(*given)[0],
        "triton": lambda: request.getfixturevalue("triton"),
        "numpy": lambda: lambda x, codes, sign: torch.from_numpy(sign * x.numpy() @ codes.numpy().T),
    }[kind]()
    mapped = {
        hidden: lambda out, x, codes, _: {"out": out[0], "a": x, "b": codes, "b_layout": "nk"},
        "triton.product": lambda _, x, codes, out, sign: {"out": out, "a": x, "b": codes, "b_layout": "nk"},
    }
    reference, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 32, bias=False)), torch.randn(8, 64)
    for sign in (1.0, -1.0):
        model = nn.Sequential(
            reference[0], Opaque(reference[1], lambda x, codes, sign=sign: kernel(x, codes, sign))
        )
        job = functools.partial(model, x)
        report = audited(model, job=job)
        assert report.text.splitlines()[-1].startswith("INCOMPLETE"), report.text
        assert [layer.status for layer in report.layers] == ["pass", "unjudged"]
        assert report.judged_share < 0.7
        for report in [audited(model, reference, job)] + [audited(model, job=job, operators=mapped)] * (
            kind != "numpy"
        ):
            assert (report.exit_code, report.guilty) == ((0, []) if sign == 1 else (1, ["1"])), report.text


def test_quantized_weights_that_never_ran_have_a_row():
    model = quantized(original("llama"), "int8 weights")
    report = audited(model, job=lambda: model.model.layers[0].mlp(torch.randn(4, 128).to(BF16)))
    assert report
    assert {layer.module: layer.status for layer in report.layers}[UP] == "not run"


def test_a_call_in_another_thread_is_judged():
    codes = torch.randint(-99, 99, (32, 32), dtype=torch.int8)

    def call():
        torch._int_mm(codes, codes)

    def in_thread():
        thread = threading.Thread(target=call)
        thread.start()
        thread.join()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(call).result()
        for job in (in_thread, lambda: pool.submit(call).result()):
            assert [result["operator"] for result in audited(None, job=job).results] == ["aten._int_mm"]
        assert pool.submit(torch._C._len_torch_dispatch_stack).result() == 0


def replacing(wrong, right):
    def backend(graph, _):
        for node in graph.graph.nodes:
            node.target = wrong if node.target is right else node.target
        graph.recompile()
        return graph

    return backend


@pytest.mark.parametrize("how", ["wrapper", "method", "forward"])
def test_a_wrong_compiler_is_narrowed_to_the_smallest_module(how):
    x = torch.randn(8, 32)
    for wrong, guilty in ((lambda x, **_: x * x.sigmoid(), []), (nn.functional.relu, ["1.1"])):
        torch.compiler.reset()
        model = nn.Sequential(nn.LayerNorm(32), nn.Sequential(nn.Linear(32, 32), nn.SiLU()), nn.Linear(32, 8))
        backend = replacing(wrong, nn.functional.silu)
        if how == "wrapper":
            model = torch.compile(model, backend=backend)
        elif how == "forward":
            model.forward = torch.compile(model.forward, backend=backend)
        else:
            model = Around(model)
            model.compile(backend=backend)
            guilty = [f"inner.{name}" for name in guilty]
        outs = []
        report = audited(model, job=lambda model=model, outs=outs: outs.append(model(x)))
        assert (report.exit_code, report.guilty) == (len(guilty), guilty), report.text
        assert torch.equal(outs[0], model(x))


class Around(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def test_a_compiled_function_that_ran_eagerly_is_not_green():
    model = nn.Linear(8, 8)
    step = torch.compile(lambda x: model(x), backend="eager")
    report = audited(model, job=lambda: step(torch.randn(2, 8)))
    assert report.text.splitlines()[-1].startswith("INCOMPLETE")
    assert "it ran eagerly" in report.text


def test_a_healthy_nvfp4_tensor_gets_no_warning():
    weight = nn.Linear(256, 64).weight.detach().to(BF16)
    report = audited(None, job=lambda: to_nvfp4(weight).dequantize())
    assert (report.exit_code, report.warnings) == (0, [])


def test_every_report_has_the_guilty_module_and_the_warnings():
    name = "<b>&x"
    reference = nn.Sequential()
    reference.add_module(name, nn.Linear(16, 16))
    model = copy.deepcopy(reference)
    model[0].weight.data *= 2
    x = torch.randn(64, 16)
    report = audited(model, reference, lambda: (model(x), (1e4 * x).clamp(-448, 448).to(torch.float8_e4m3fn)))
    whole = json.loads(report.json)
    schema = json.loads((Path(__file__).parents[2] / "docs/results.schema.json").read_text())
    described = schema["properties"]["audit"]
    assert set(whole["audit"]) == set(described["required"])
    assert set(whole["audit"]["layers"][0]) == set(described["properties"]["layers"]["items"]["required"])
    assert fpconform._core.join([(report.json, "")])[0] == 1
    (warning,) = whole["audit"]["warnings"]
    assert "saturated" in warning
    assert all(warning in form for form in (report.text, report.junit, report.html))
    (failed,) = ElementTree.fromstring(report.junit).iterfind(".//testcase[failure]")
    assert name in failed.get("name")
    assert "&lt;b&gt;&amp;x" in re.search("<h1>.*</h1>", report.html)[0]
    assert name not in report.html
    assert report.html.count('class="wrong"') == 1


def test_the_command_runs_a_module_against_a_reference(tmp_path):
    (tmp_path / "net.py").write_text(
        "import sys, torch\n"
        "def load():\n"
        "    torch.manual_seed(0)\n"
        "    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))\n"
        "if __name__ == '__main__':\n"
        "    model = load()\n"
        "    model[1].bias.data += float(sys.argv[1])\n"
        "    model(torch.randn(4, 8))\n"
    )
    command = [sys.executable, "-m", "fpconform", "audit", "--reference", "net:load", "-m", "net", "0.5"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1, run.stderr
    assert run.stdout.splitlines()[-1].startswith("FAILED in 1 (stored weights)")


@pytest.mark.parametrize(
    "words",
    [["-m", "no.such"], ["--reference", "json", "-m", "json"], ["--reference", "json:nothing", "-m", "json"]],
)
def test_the_command_refuses_what_it_cannot_find(words, monkeypatch, capsys):
    from fpconform._audit import command

    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(SystemExit, match="2"):
        command.main(words)
    assert words[1] in capsys.readouterr().err

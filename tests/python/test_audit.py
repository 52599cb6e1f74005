import json
import re
import shlex
import subprocess

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torchao.float8 import convert_to_float8_training

import fpconform

E4M3 = torch.float8_e4m3fn
BF16 = torch.bfloat16
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


class Underneath(TorchDispatchMode):
    """Plays a kernel: `kernel` runs in place of the operator."""

    def __init__(self, operator, kernel):
        super().__init__()
        self.operator, self.kernel = operator, kernel

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return (self.kernel if func.overloadpacket is self.operator else func)(*args, **kwargs or {})


def too_large_when(is_due):
    def kernel(a, b, scale_a, *others, **named):
        return aten._scaled_mm(a, b, scale_a * (1.01 if is_due(a, b) else 1), *others, **named)

    return Underneath(aten._scaled_mm, kernel)


def fp8_model(name):
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=BF16)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    # GPT-2 keeps its matrices in modules that torchao does not know.
    for path, old in list(model.named_modules()):
        if type(old).__name__ == "Conv1D":
            new = nn.Linear(*old.weight.shape, device="meta")
            new.weight, new.bias = nn.Parameter(old.weight.t().contiguous()), old.bias
            model.set_submodule(path, new)
    convert_to_float8_training(model, module_filter_fn=lambda _, path: path != "lm_head")
    text = (
        "The harbor was quiet that morning, and the boats lay still on the gray water. An old man walked by."
    )
    return model, tokenizer(text, return_tensors="pt").input_ids[:, :16]


@pytest.mark.usefixtures("without_onednn")
@pytest.mark.parametrize(
    ("name", "guilty", "layers"),
    [
        ("openai-community/gpt2", "transformer.h.7.mlp.c_proj", 111),
        ("HuggingFaceTB/SmolLM2-135M", "model.layers.19.self_attn.v_proj", 393),
    ],
)
def test_a_real_model_passes_until_one_layer_is_one_percent_too_large(name, guilty, layers):
    model, tokens = fp8_model(name)
    with torch.no_grad(), fpconform.audit(model) as report:
        model(tokens)
    assert [layer.status for layer in report.layers] == ["pass"] * layers

    inside = []
    model.get_submodule(guilty).register_forward_pre_hook(lambda *_: inside.append(True))
    model.get_submodule(guilty).register_forward_hook(lambda *_: inside.clear())
    with torch.no_grad(), too_large_when(lambda *_: inside), fpconform.audit(model, raising=False) as report:
        model(tokens)
    assert report.guilty == [guilty]
    assert f"aten._scaled_mm in {guilty}" in report.text
    assert "off-by-factor" in report.text
    assert "holds a slice" in report.text
    again = subprocess.run(
        shlex.split(re.search("To see it again: (.*)", report.text)[1]), capture_output=True, text=True
    )
    assert (again.returncode, "off-by-factor" in again.stdout) == (1, True)


def small_model():
    return convert_to_float8_training(nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 32)))


def test_the_backward_pass_has_its_modules():
    model = small_model()
    with (
        too_large_when(lambda a, _: a.dtype == torch.float8_e5m2 and a.shape[0] == 128),
        pytest.raises(fpconform.ConformanceError, match=r"_scaled_mm \(backward\) in 0,"),
        fpconform.audit(model),
    ):
        model(torch.randn(16, 64)).square().sum().backward()


def test_inference_mode_hides_no_call():
    model, q = small_model(), codes(1, 2, 16, 64, dtype=BF16)
    seen = []
    for mode in (torch.no_grad, torch.inference_mode):
        with mode(), fpconform.audit(model) as report:
            model(functional.scaled_dot_product_attention(q, q, q).float())
        seen.append([(result["module"], result["operator"], result["status"]) for result in report.results])
    assert seen[0] == seen[1]
    assert len({operator for _, operator, _ in seen[0]} - {"forward"}) == 3


def test_an_audit_changes_neither_results_nor_random_numbers_and_samples_repeats():
    model, x = small_model(), torch.randn(32, 64)
    state = torch.get_rng_state()
    with fpconform.audit(model) as report:
        outs = [model(x) for _ in range(100)]
    assert torch.equal(outs[0], model(x))
    assert torch.equal(state, torch.get_rng_state())
    assert [layer.calls for layer in report.layers] == [400, 100, 400]
    assert all(1 <= layer.judged <= 44 for layer in report.layers)


def test_without_sampling_one_wrong_output_is_found():
    def kernel(*arguments, **named):
        out = aten._scaled_mm(*arguments, **named)
        out[57, 21] = 0
        return out

    model = small_model()
    with Underneath(aten._scaled_mm, kernel), fpconform.audit(model, sample=False, raising=False) as report:
        model(torch.randn(96, 64))
    assert "out[57,21]" in report.text


def test_a_bad_scale_passes_and_shows_in_the_table():
    x = torch.randn(64, 64)
    for factor, column in ((1e4, "saturated"), (1e-3, "underflowed")):
        with fpconform.audit() as report:
            (x * factor).clamp(-448, 448).to(E4M3)
        assert getattr(report.layers[0], column) > 0.9
        assert f"of a tensor {column} in (no module)" in report.text
    with fpconform.audit() as report:
        (x * 50).to(E4M3)
    assert max(report.layers[0].saturated, report.layers[0].underflowed) < 0.01
    assert "warning" not in report.text


def test_the_first_nan_is_named():
    model, x = small_model(), torch.randn(16, 64)
    model[1].register_forward_hook(lambda _, __, out: out.log())
    with fpconform.audit(model, raising=False) as report:
        model(x)
    assert (report.exit_code, report.guilty) == (1, ["1"])
    with fpconform.audit(model) as report:
        model(x.log())
        x.to(E4M3)
    assert "the input of Sequential is not finite" in report.text


def passes_until_spoiled(operator, kernel, call):
    with Underneath(operator, kernel), fpconform.audit() as report:
        call()
    assert [layer.status for layer in report.layers] == ["pass"]

    def spoiled(*arguments, **named):
        result = kernel(*arguments, **named)
        (result[0] if isinstance(result, tuple) else result).mul_(2)
        return result

    with Underneath(operator, spoiled), pytest.raises(fpconform.ConformanceError), fpconform.audit():
        call()


def codes(*shape, dtype=E4M3):
    return torch.randn(shape).to(dtype)


def spread(grid, rows, block):
    return grid.float().repeat_interleave(block[0], 0)[:rows].repeat_interleave(block[1], 1)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("recipe", ["rows", "blocks", "tiles", "mx", "nvfp4"])
def test_each_recipe_of_scaled_mm(recipe, version):
    """The CPU has no kernel for most, so their definitions stand in."""
    to_blocked = pytest.importorskip("torchao.prototype.mx_formats.utils").to_blocked
    of_a, of_b = {
        "rows": [(1, 256)] * 2,
        "blocks": [(1, 128)] * 2,
        "tiles": [(1, 128), (128, 128)],
        "mx": [(1, 32)] * 2,
        "nvfp4": [(1, 16)] * 2,
    }[recipe]
    dtype = {"mx": torch.float8_e8m0fnu, "nvfp4": E4M3}.get(recipe, torch.float32)
    grids = [
        (4 ** torch.rand(rows // block[0], 256 // block[1])).to(dtype)
        for rows, block in ((144, of_a), (384, of_b))
    ]
    a, b = codes(144, 256), codes(384, 256)
    values = [a.float(), b.float()]
    if recipe == "nvfp4":
        a, b = (torch.randint(0, 256, (rows, 128), dtype=torch.uint8) for rows in (144, 384))
        table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
        values = [table[torch.stack([each & 15, each >> 4], -1).flatten(1).long()] for each in (a, b)]
        a, b = (each.view(torch.float4_e2m1fn_x2) for each in (a, b))
    out = (values[0] * spread(grids[0], 144, of_a)).double() @ (
        values[1] * spread(grids[1], 384, of_b)
    ).double().t()
    is_tiled = recipe in ("mx", "nvfp4")
    scales = [to_blocked(each) for each in grids] if is_tiled else [grids[0], grids[1].t()]
    if version == 1:
        passes_until_spoiled(
            aten._scaled_mm, lambda *_: out.to(BF16), lambda: aten._scaled_mm(a, b.t(), *scales)
        )
        return
    kinds = {"rows": [1, 1], "blocks": [4, 4], "tiles": [4, 5], "mx": [3, 3], "nvfp4": [2, 2]}[recipe]
    scales[1] = {
        "blocks": grids[1],
        "tiles": functional.pad(scales[1].float(), (0, 0, 0, 2)) if recipe == "tiles" else None,
    }.get(recipe, scales[1])
    sides = [[[scale], [kind], [int(is_tiled)]] for scale, kind in zip(scales, kinds, strict=True)]
    for side in sides * (recipe == "nvfp4"):
        side[0].append(torch.tensor([0.5]))
        side[1].append(0)
        out *= 0.5
    passes_until_spoiled(
        aten._scaled_mm_v2,
        lambda *_: out.to(BF16),
        lambda: aten._scaled_mm_v2(a, b.t(), *sides[0], *sides[1], None, BF16),
    )


@pytest.mark.parametrize(
    "shapes",
    [((48, 32), (3, 16, 32)), ((3, 16, 32), (3, 24, 32)), ((3, 16, 32), (48, 32)), ((16, 48), (24, 48))],
)
def test_each_form_of_grouped_mm(shapes):
    a, b = (codes(*shape, dtype=BF16) for shape in shapes)
    offs = None if a.dim() == b.dim() == 3 else torch.tensor([16, 16, 48], dtype=torch.int32)
    passes_until_spoiled(aten._grouped_mm, aten._grouped_mm, lambda: torch._grouped_mm(a, b.mT, offs))


def test_integer_matmuls():
    a, b = (torch.randint(-60, 60, (rows, 64), dtype=torch.int8) for rows in (40, 96))
    x, scales = codes(40, 64, dtype=BF16), torch.rand(96).to(BF16)
    passes_until_spoiled(aten._int_mm, aten._int_mm, lambda: torch._int_mm(a, b.t()))
    passes_until_spoiled(
        aten._weight_int8pack_mm, aten._weight_int8pack_mm, lambda: torch._weight_int8pack_mm(x, b, scales)
    )


@pytest.mark.parametrize(
    "options",
    [{"is_causal": True}, {"attn_mask": torch.ones(40, 40, dtype=torch.bool).tril(3)}, {"scale": 0.3}],
)
def test_attention(options):
    q, k, v = (codes(2, heads, 40, 32, dtype=BF16) for heads in (4, 2, 2))
    operator = aten._scaled_dot_product_flash_attention_for_cpu
    passes_until_spoiled(
        operator,
        operator,
        lambda: functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options),
    )


@torch.library.custom_op("audited::negate", mutates_args=())
def negate(x: torch.Tensor, is_right: bool) -> torch.Tensor:
    return (-x.float() if is_right else x.float()).to(x.dtype)


def test_a_custom_operator_is_listed_until_it_is_mapped():
    x = codes(4, 8)
    with (
        pytest.raises(fpconform.NothingJudged, match=r"not judged: 1 x audited\.negate"),
        fpconform.audit() as report,
    ):
        negate(x, True)
    assert [(result["status"], result["operator"]) for result in report.results] == [
        ("unsupported", "audited.negate")
    ]
    for key in (negate, torch.ops.audited.negate, torch.ops.audited.negate.default, "audited::negate"):
        for is_right in (True, False):
            with fpconform.audit(
                operators={key: lambda out, x, _: {"out": out, "x": x, "op": "neg"}}, raising=False
            ) as report:
                negate(x, is_right)
            assert bool(report) == is_right


def test_a_required_target_holds_for_an_audit(monkeypatch):
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", "sm_90")
    with pytest.raises(fpconform.ConformanceError, match="sm_90"), fpconform.audit():
        codes(8, 8)


@pytest.mark.parametrize(
    ("ending", "exit_code"), [("", 0), ("sys.exit(0)", 0), ("sys.exit(4)", 1), ("raise KeyError", 1)]
)
def test_the_command_runs_a_script_with_its_arguments(tmp_path, ending, exit_code):
    script = "import sys, torch\nassert sys.argv[1:] == ['--json', 'x']\n"
    script += f"torch.rand(64).to(torch.float8_e5m2)\n{ending}"
    (tmp_path / "my script.py").write_text(script)
    run = subprocess.run(["fpconform", "audit", "--json", "out.json", "my script.py", "--json", "x"])
    assert run.returncode == exit_code
    assert json.loads((tmp_path / "out.json").read_text())["counts"]["pass"] == 1

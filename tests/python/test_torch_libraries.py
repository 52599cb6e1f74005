"""The backend `torch` gives each library what it takes, and grants it only its own roundings."""

import pytest
import torch
from gpu_stand_in.arithmetic import joined_splits, values_of
from gpu_stand_in.weights import four_bit_matmul
from test_torch_gpu import FP8, declines, run, statuses

SDPA = torch.nn.functional.scaled_dot_product_attention


def scaled_by(factor, kernel):
    return lambda *arguments, **named: kernel(*arguments, **named) * factor


@pytest.mark.parametrize("board", ["sm_90", "gfx942"])
@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_attention_gets_its_mask_in_the_format_of_its_queries(board, name, plug_in):
    gpu = plug_in(board)
    family = f"attention/{name}-{name}"
    report = run(
        "eager", f"{family}/masked/additive", f"{family}/masked/hidden-rows", f"{family}/causal*/rising"
    )
    assert report, report.text
    declined = [each for each in report.results if each["status"] == "unsupported"]
    assert declined
    assert all("hidden-rows" in each["case"] and "holds exactly" in each["reason"] for each in declined)

    gpu.operators[SDPA] = scaled_by(1.05, gpu.operators[SDPA])
    assert statuses(run("eager", f"{family}/masked/additive")) == {"fail"}


def test_only_a_mask_that_aotriton_rounds_is_granted_that(plug_in):
    plug_in("gfx942")
    results = run("eager", "attention/bf16-bf16/*/additive", "attention/bf16-bf16/*/random").results
    assert len({"additive" in each["case"] for each in results}) == 2
    for each in results:
        assert ("logits=bf16" in str(each.get("kernel_declarations"))) == ("additive" in each["case"])


def test_the_processor_takes_every_mask_and_has_no_fp8_probabilities(monkeypatch):
    masks = [f"attention/bf16-bf16/masked/{each}" for each in ("additive", "hidden-rows", "equality-hidden")]
    assert statuses(run("cpu", *masks)) == {"pass"}

    def through_fp8(q, k, v, mask, *, scale, **_):
        k, v = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        logits = q.float() @ k.mT * scale
        weights = 256 * (logits - logits.amax(3, keepdim=True)).exp()
        return (weights.to(torch.float8_e4m3fn).float() @ v / weights.sum(3, keepdim=True)).to(q.dtype)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", through_fp8)
    assert "fail" in statuses(run("cpu", "attention/bf16-bf16/plain/random"))


@pytest.mark.parametrize(
    ("board", "scaling", "expected"),
    [("sm_89", "tensor", "pass"), ("sm_89", "row", "fail"), ("sm_120", "tensor", "fail")],
)
def test_only_cublaslt_on_ada_may_join_fp8_splits_in_sixteen_bits(board, scaling, expected, plug_in):
    gpu = plug_in(board)

    def split(a, b, scale_a, scale_b, *_, out_dtype, **__):
        return joined_splits(
            values_of(a) * values_of(scale_a), values_of(b.t()) * values_of(scale_b.t()), out_dtype
        )

    case = f"{FP8}/{scaling}/random/48x48x128"
    gpu.operators[torch._scaled_mm] = split
    assert statuses(run("scaled", case)) == {expected}
    gpu.operators[torch._scaled_mm] = scaled_by(1.02, split)
    assert statuses(run("scaled", case)) == {"fail"}


def test_ada_still_meets_its_required_target(plug_in, monkeypatch):
    plug_in("sm_89")
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", "sm_89")
    report = run(
        "scaled", f"{FP8}/tensor/code-pairs", f"{FP8}/tensor/random", "*/unscaled/bare-sat/32x48x128"
    )
    assert report, report.text


def test_a_grouped_kernel_that_would_trap_is_not_launched(plug_in):
    gpu = plug_in("sm_103")
    assert declines(run("scaled", "grouped-matmul/e4m3-e4m3-bf16/row/random"), "traps")
    assert not gpu.sticky_error


@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_bitsandbytes_may_round_its_products_only_for_a_few_rows(name, plug_in):
    pytest.importorskip("bitsandbytes")
    gpu = plug_in("sm_90")
    operator = torch.ops.bitsandbytes.gemm_4bit.default
    gpu.operators[operator] = four_bit_matmul
    case = f"matmul/{name}-nf4-{name}/absmax64/random/1x64x256"
    assert statuses(run("eager", case)) == {"pass"}
    assert statuses(run("eager", case, **{"declare.products": "f32"})) == {"fail"}
    results = run("eager", f"matmul/{name}-nf4-{name}/absmax64", "!*/shapes").results
    for each in results:
        rows = int(each["case"].rpartition("/")[2].split("x")[0])
        if each["status"] != "unsupported":
            assert (f"products={name}" in str(each.get("kernel_declarations"))) == (rows <= 32)
            assert rows > 32 or each["status"] != "fail", each["case"]

    gpu.operators[operator] = scaled_by(1.02, four_bit_matmul)
    assert statuses(run("eager", case)) == {"fail"}

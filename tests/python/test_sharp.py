"""The sharp tests on a real model's tensors.

With FPCONFORM_SHARP_TRIALS set, it takes all layers, and pytest -s shows the figures of docs/evidence.md.
"""

import os

import pytest
import torch

import fpconform
from fpconform import reference

E4M3 = torch.float8_e4m3fn
ACCUMULATORS = ["fp32", "hopper-fp8:128", "hopper-fp8"]
IN_FULL = "FPCONFORM_SHARP_TRIALS" in os.environ
PROJECTIONS = ["h.0.attn.c_attn", "h.2.mlp.c_proj", "h.5.mlp.c_fc"] if IN_FULL else ["h.2.mlp.c_proj"]
DEPTHS = [768, 3072, 4096] if IN_FULL else [768]


def quantized(x, dims=(-1,)):
    scale = x.abs().amax(dims, keepdim=True) / 448
    return (x / scale).to(E4M3), scale


def operands(x, w):
    (a, scale_a), (b, scale_b) = quantized(x), quantized(w)
    return {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "b_layout": "nk"}


def sums(inputs, accumulator):
    return reference.matmul(
        to=torch.float32, accumulator=None if accumulator == "fp32" else accumulator, **inputs
    )


def mistakes(inputs, accumulator):
    right = sums(inputs, accumulator)

    def scaled(place, factor):
        out = right.clone()
        out[place] *= factor
        return out

    def losing(terms):
        a = inputs["a"].float()
        a[:, 256 : 256 + terms] = 0
        return sums({**inputs, "a": a.to(E4M3)}, accumulator)

    wrong = {
        "all x1.005": right * 1.005,
        "tile x1.05": scaled((slice(16, 32), slice(48, 64)), 1.05),
        "row x1.03": scaled(37, 1.03),
        "128 terms lost": losing(128),
        "32 terms lost": losing(32),
        "truncated": (right.view(torch.int32) & -65536).view(torch.float32),
        "zeros": right * 0,
    }
    return right.bfloat16(), {name: out.bfloat16() for name, out in wrong.items()}


def fails(out, **arguments):
    try:
        fpconform.assert_conforms(out, allow_weak=True, **arguments)
    except fpconform.ConformanceError:
        return True
    return False


def tolerance_needed(out, exact):
    """For allclose with rtol = t, and atol = t times the row's root mean square."""
    return (
        ((out.float() - exact).abs() / (exact.abs() + exact.square().mean(1, keepdim=True).sqrt()))
        .max()
        .item()
    )


# The normal layers need no download, so the mistakes are tried even where the model cannot be had.
@pytest.fixture(params=["gpt2", "normal"])
def layers(request):
    if request.param == "gpt2":
        seen = request.getfixturevalue("gpt2")
        return [operands(seen[name][0], seen[name][1][:96]) for name in PROJECTIONS]
    torch.manual_seed(0)
    return [operands(torch.randn(64, depth), torch.randn(96, depth)) for depth in DEPTHS]


@pytest.mark.filterwarnings("ignore::fpconform.WeakVerdictWarning")
@pytest.mark.parametrize("accumulator", ACCUMULATORS)
def test_right_outputs_pass_and_seven_mistakes_fail(layers, accumulator):
    by_proof, caught, right_needs, wrong_needs = 0, [], [], []
    for inputs in layers:
        right, wrong = mistakes(inputs, accumulator)
        verdict = fpconform.assert_conforms(right, accumulator=accumulator, must_catch=0.01, **inputs)
        assert verdict.status == "pass"
        assert [
            name for name, out in wrong.items() if not fails(out, accumulator=accumulator, **inputs)
        ] == []
        if not IN_FULL:
            return
        by_proof += sum(
            fails(out, accumulator=accumulator, worst_case=True, **inputs) for out in wrong.values()
        )
        exact = sums(inputs, "fp32")
        caught.append(verdict.caught_error)
        right_needs.append(tolerance_needed(right, exact))
        wrong_needs += [tolerance_needed(out, exact) for out in wrong.values()]
    by_tolerance = sum(needed > max(right_needs) for needed in wrong_needs)
    print(f"\n{accumulator}: caught error {min(caught):.2g} to {max(caught):.2g}. Of 21 mistakes,", end=" ")
    print(f"the proof catches {by_proof}, and the best tolerance, {max(right_needs):.2g}, {by_tolerance}")


def test_pytorchs_own_outputs_pass(gpt2):
    for name, tensors in gpt2.items():
        if name.endswith(".attn") or not (IN_FULL or name.startswith("h.2")):
            continue
        inputs = operands(*tensors)
        for dtype in (torch.bfloat16, torch.float32):
            out = torch._scaled_mm(
                inputs["a"], inputs["b"].t(), inputs["scale_a"], inputs["scale_b"].t(), out_dtype=dtype
            )
            assert fpconform.assert_conforms(out, must_catch=1e-3, **inputs).status == "pass", name


def test_a_fallback_to_bf16_is_told_its_preset(gpt2):
    inputs = operands(*gpt2["h.2.mlp.c_fc"])
    a, b = ((inputs[name].float() * inputs[f"scale_{name}"]).bfloat16() for name in "ab")
    with pytest.raises(fpconform.ConformanceError, match='like="dequantize-to-bf16"'):
        fpconform.assert_conforms(a @ b.t(), **inputs)
    assert fpconform.assert_conforms(a @ b.t(), like="dequantize-to-bf16", **inputs).status == "pass"
    assert fails((a.float() @ b.float().t() * 1.005).bfloat16(), like="dequantize-to-bf16", **inputs)


@pytest.mark.parametrize("block", ["h.0.attn", "h.4.attn"])
@pytest.mark.parametrize(("dtype", "like"), [(torch.float32, None), (torch.bfloat16, "dequantize-to-bf16")])
def test_pytorchs_attention_passes_and_one_percent_fails(gpt2, block, dtype, like):
    inputs, plain = {"causal": True, "like": like}, []
    for name, tensor in zip("qkv", gpt2[block], strict=True):
        inputs[name], inputs[f"scale_{name}"] = quantized(tensor, (-2, -1))
        plain.append((inputs[name].float() * inputs[f"scale_{name}"]).to(dtype)[None])
    out = torch.nn.functional.scaled_dot_product_attention(*plain, is_causal=True)[0]
    assert fpconform.assert_conforms(out, **inputs).status == "pass"
    assert fails((out.float() * 1.01).to(dtype), **inputs)


def test_must_catch_fails_where_the_unit_hides_the_error():
    torch.manual_seed(0)
    inputs = operands(torch.rand(16, 4096), torch.rand(48, 4096))
    out = reference.matmul(to=torch.bfloat16, like="torch-rowwise-fast", **inputs)
    assert out.float().mean() < 0.99 * sums(inputs, "fp32").mean()
    with pytest.raises(fpconform.ConformanceError, match=r"must catch a relative error of 0\.01"):
        fpconform.assert_conforms(out, like="torch-rowwise-fast", must_catch=0.01, **inputs)
    with pytest.raises(fpconform.UsageError, match="no bit-exact model"):
        reference.matmul(to=torch.bfloat16, accumulator="cdna5-assumed", **inputs)


def test_a_plain_mistake_is_not_put_down_to_an_accumulator():
    torch.manual_seed(0)
    inputs = operands(torch.randn(32, 768), torch.randn(48, 768))
    with pytest.raises(fpconform.ConformanceError) as failure:
        fpconform.assert_conforms((sums(inputs, "fp32") * 1.005).bfloat16(), **inputs)
    assert "accumulator" not in str(failure.value)


@pytest.mark.parametrize("accumulator", ACCUMULATORS)
def test_mistakes_on_real_tensors_are_measured(gpt2, accumulator):
    x, w = gpt2["h.2.mlp.c_proj"]
    inputs = operands(x, w[:192])
    right = sums(inputs, accumulator)
    a = inputs["a"].float()
    a[:, 1024:1152] = 0
    for out, said in [
        (right * 1.05, r"are 1\.0(5|49|50)\d* times .*\[off-by-factor\]"),
        (right * 1.2, r"are 1\.(2|19)\d* times .*\[off-by-factor\]"),
        (right + 0.5, r"are 0\.(5|49)\d* too high \[offset\]"),
        (sums({**inputs, "a": a.to(E4M3)}, accumulator), r"K positions 1024 to 1151 of 3072 are dropped"),
    ]:
        with pytest.raises(fpconform.ConformanceError, match=said):
            fpconform.assert_conforms(out.bfloat16(), accumulator=accumulator, **inputs)


@pytest.mark.parametrize("kept", [1, 0.5])
def test_a_case_that_the_bound_leaves_weak_gets_the_sharp_tests(kept):
    def kernel(a, b, out_dtype):
        depth = int(kept * a.shape[-1])
        return (a[:, :depth].float() @ b[:, :depth].float().t()).to(out_dtype)

    def statuses(**options):
        options |= {"like": "splits-in-bf16", "shapes": [(8, 16, 4096)], "shrink": False, "raising": False}
        report = fpconform.check(kernel, "matmul/bf16-bf16-bf16/unscaled/mixed", device="cpu", **options)
        return {each["status"] for each in report.results}

    assert statuses(worst_case=True) == {"weak"}
    assert statuses() == {"pass" if kept == 1 else "fail"}

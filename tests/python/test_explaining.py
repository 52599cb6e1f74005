"""What a failure says: its advice, the outputs of which it states a cause, and its reproducer."""

import re

import ml_dtypes
import numpy as np
import pytest

import fpconform
from fpconform import reference

F32, F16, BF16, E4M3 = np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def normal(dtype, *shapes):
    random = np.random.default_rng(5)
    return [random.standard_normal(shape, dtype=F32).astype(dtype) for shape in shapes]


def product(a, b):
    return a.astype(F32) @ b.astype(F32).swapaxes(-1, -2)


def failure_of(out, **arguments):
    with pytest.raises(fpconform.ConformanceError) as failure:
        fpconform.assert_conforms(out, **arguments)
    return str(failure.value)


def advice_in(text):
    line = re.search(r"\n +advice .* are right for (.*)", text)
    return line[1].split(" or ") if line else []


def cause_in(text):
    return re.search(r"\n +cause +(.*)", text)[1]


@pytest.fixture(scope="module")
def unpromoted():
    a, b = normal(E4M3, (32, 4096), (48, 4096))
    return {"out": reference.matmul(a, b, BF16, accumulator="hopper-fp8"), "a": a, "b": b}


def test_sums_that_hopper_never_promotes_are_told_tritons_preset(unpromoted):
    advice = advice_in(failure_of(**unpromoted, accumulator="sm_90"))
    assert advice[:2] == ['accumulator="hopper-fp8"', 'like="triton-dot"']
    assert not re.search("ada|cdna|split|attention", " ".join(advice))


def test_no_device_is_offered_the_unit_of_another(unpromoted):
    assert not re.search(
        "hopper|triton|cublas", " ".join(advice_in(failure_of(**unpromoted, accumulator="gfx942")))
    )


def test_the_processor_is_offered_a_unit_only_for_its_very_bits(unpromoted):
    assert 'accumulator="hopper-fp8"' in advice_in(failure_of(**unpromoted))
    a, b = unpromoted["a"], unpromoted["b"]
    reordered = reference.matmul(a[:, ::-1].copy(), b[:, ::-1].copy(), F32, accumulator="hopper-fp8")
    assert advice_in(failure_of(reordered, a=a, b=b)) == []
    assert 'like="triton-dot"' in advice_in(failure_of(reordered, a=a, b=b, accumulator="sm_90"))


@pytest.mark.parametrize(("dtype", "accumulator"), [(E4M3, None), (E4M3, "sm_90"), (F16, "sm_90")])
def test_sums_in_f16_are_named_and_not_excused(dtype, accumulator):
    a, b = normal(dtype, (32, 4096), (48, 4096))
    total = np.zeros((32, 48), F16)
    for k in range(0, 4096, 16):
        total = (total + product(a[:, k : k + 16], b[:, k : k + 16])).astype(F16)
    text = failure_of(total.astype(F32), a=a, b=b, accumulator=accumulator)
    assert "held in f16" in cause_in(text)
    assert advice_in(text) == []


def attention(q, k, v, logits=F32, probabilities=F32):
    scores = (product(q, k) / F32(8)).astype(logits).astype(F32)
    weights = 256 * np.exp(scores - scores.max(-1, keepdims=True))
    return weights.astype(probabilities).astype(F32) @ v.astype(F32) / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("rounded", "key", "value"),
    [({"logits": BF16}, "logits", "bf16"), ({"probabilities": E4M3}, "probabilities", "e4m3")],
)
def test_attention_is_told_the_step_that_it_rounds(rounded, key, value):
    q, k, v = normal(E4M3, *[(2, 48, 64)] * 3)
    text = failure_of(attention(q, k, v, **rounded).astype(BF16), q=q, k=k, v=v)
    assert f'declare={{"{key}": "{value}"}}' in advice_in(text)[:2]
    assert f"narrow-{key}" in cause_in(text)
    assert ("e4m3" in " ".join(advice_in(text))) == (value == "e4m3")


def test_sixteen_bit_attention_is_offered_no_fp8():
    q, k, v = normal(BF16, *[(2, 48, 64)] * 3)
    assert advice_in(failure_of(attention(q, k, v, probabilities=E4M3).astype(BF16), q=q, k=k, v=v)) == []


@pytest.mark.parametrize("rows", [slice(None), slice(3, 4)])
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_nans_are_put_down_to_no_format(rows, dtype):
    a, b = (np.clip(128 * each, -448, 448).astype(E4M3) for each in normal(F32, (16, 2048), (24, 2048)))
    scale_a, scale_b = (np.full((len(each), 64), 2.0**-4).astype(ml_dtypes.float8_e8m0fnu) for each in (a, b))
    out = (product(a, b) / 256).astype(dtype)
    out[rows] = np.nan
    text = failure_of(out, a=a, b=b, scale_a=scale_a, scale_b=scale_b)
    assert cause_in(text).endswith("[unknown]")
    assert advice_in(text) == []


def test_a_cause_is_stated_of_the_outputs_that_it_was_tried_on():
    a, b = normal(E4M3, (256, 4096), (512, 4096))
    out = product(a, b)
    out[:128] = 0
    out[128:] *= -3
    text = failure_of(out.astype(BF16), a=a, b=b)
    assert re.match(r"within rows 0-127.*zero", cause_in(text))
    assert "was not found in the wrong outputs of rows 240-255, columns 496-511" in text


def test_a_cause_of_one_corner_is_not_that_of_all_outputs():
    a, b = normal(E4M3, (64, 4096), (96, 4096))
    out = -3 * product(a, b)
    assert cause_in(failure_of(out.astype(BF16), a=a, b=b)).startswith("the outputs are -3 times")
    out[:16, :16] = 2 * product(a[:16], b[:16])
    cause = cause_in(failure_of(out.astype(BF16), a=a, b=b))
    assert cause.startswith("within rows 0-15, columns 0-15, ") or "2 times" not in cause


def test_a_wrong_head_of_one_sequence_is_put_down_to_no_mask():
    q, k_cache, v_cache = normal(BF16, (2, 8, 64), (4, 16, 8, 64), (4, 16, 8, 64))
    k, v = (cache.reshape(2, 32, 8, 64).swapaxes(1, 2) for cache in (k_cache, v_cache))
    out = attention(q[:, :, None], k, v)[:, :, 0].astype(BF16)
    pages = {"page_table": np.arange(4, dtype=np.int32).reshape(2, 2), "lengths": np.full(2, 32, np.int32)}
    out[1, 5] = out[1, 5, ::-1]
    cause = cause_in(failure_of(out, q=q, k_cache=k_cache, v_cache=v_cache, **pages))
    assert re.search(r"\[(unknown|misplaced)\]$", cause)


def test_shrinking_keeps_to_the_fault_that_it_began_with():
    def kernel(a, b, out_dtype):
        out = product(a, b)
        if len(a) < 8:
            return (out + 100).astype(out_dtype)
        out[20:] *= F32(1.3)
        return out.astype(out_dtype)

    report = fpconform.check(
        kernel, "matmul/e4m3-e4m3-f32/unscaled/random", shapes=["40x24x64"], raising=False
    )
    (result,) = report.results
    assert result["cause"]["id"] == "off-by-factor"
    assert re.fullmatch(r"a \[21,\d+\], b \[1,\d+\]", result["reproducer"]["shapes"])


def test_dropped_terms_get_no_advice_that_would_hide_them():
    a, b = normal(E4M3, (16, 4096), (32, 4096))
    out = product(a[:, :-1], b[:, :-1]).astype(BF16)
    text = failure_of(out, a=a, b=b, ran_on="sm_90")
    assert "k-tail-dropped" in cause_in(text)
    assert advice_in(text) == []
    assert "splits" not in text


def test_a_scale_that_was_left_at_one_is_no_floor():
    (x,) = normal(F32, (16, 256))
    text = failure_of(x.round().astype(np.int8), x=x, scale=np.ones((16, 1), F32), scale_rule="amax")
    assert advice_in(text) == []


@pytest.mark.parametrize(("target", "is_said"), [("H100", True), ("sm_90", False), ("cpu", False)])
def test_a_failure_says_if_its_target_is_unknown(target, is_said):
    a, b = normal(E4M3, (8, 64), (16, 64))
    text = failure_of(2 * product(a, b), a=a, b=b, ran_on=target)
    assert (f"{target} is no target whose matrix unit is known" in text) == is_said

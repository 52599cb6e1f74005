"""Inputs that excuse a NaN or an overflow excuse nothing else, and what they excuse is counted apart."""

import ml_dtypes
import numpy as np
import pytest

import fpconform

F32, BF16, E4M3 = np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::fpconform.WeakVerdictWarning")


@pytest.fixture
def random():
    return np.random.default_rng(25)


def verdict(out, **inputs):
    return fpconform.assert_conforms(out, allow_weak=True, **inputs)


def status(out, **inputs):
    try:
        return verdict(out, **inputs).status
    except fpconform.ConformanceError:
        return "fail"


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def attend(q, k, v, mask=0):
    logits = q.astype(float) @ k.astype(float).swapaxes(1, 2) / np.sqrt(q.shape[2]) + mask
    weights = np.exp(logits - logits.max(2, keepdims=True))
    return weights @ v.astype(float) / weights.sum(2, keepdims=True)


def padded_heads(random, dtype=BF16):
    """Four heads, whose keys from 48 on are hidden."""
    q, k, v = (random.standard_normal((4, rows, 32)).astype(dtype) for rows in (16, 64, 64))
    mask = changed(np.zeros((4, 16, 64), F32), np.s_[..., 48:], -np.inf)
    return attend(q, k, v, mask), {"q": q, "k": k, "v": v, "mask": mask}


@pytest.mark.parametrize(
    ("name", "garbage"), [("v", np.nan), ("v", -np.inf), ("k", np.nan), ("k", np.inf), ("k", 3e38)]
)
def test_garbage_in_hidden_keys_allows_the_right_value_or_nan(random, name, garbage):
    exact, inputs = padded_heads(random)
    inputs[name][1, 48:] = garbage
    right = verdict(exact.astype(BF16), **inputs)
    assert (right.status, right.outputs) == ("pass", exact.size)
    excused = verdict(changed(exact, 1, np.nan).astype(BF16), **inputs)
    assert (excused.status, excused.outputs) == ("pass", 3 * 16 * 32)
    assert "512 more were not judged" in excused.text
    assert status(changed(exact, 0, np.nan).astype(BF16), **inputs) == "fail"
    for wrong in (0, 777, -exact[1]):
        assert status(changed(exact, 1, wrong).astype(BF16), **inputs) == "fail"


@pytest.mark.parametrize("name", ["k", "v"])
def test_a_head_with_nan_in_hidden_keys_keeps_its_sharp_tests(random, name):
    exact, inputs = padded_heads(random, E4M3)
    inputs[name][:, 48:] = np.nan
    inputs["declare"] = {"probabilities": "f16", "accumulator": "hopper-fp8"}
    off = changed(exact, 2, exact[2] + 0.003 * np.sign(exact[2])).astype(F32)
    assert status(exact.astype(F32), **inputs) == "pass"
    assert status(off, worst_case=True, **inputs) == "pass"
    assert status(off, **inputs) == "fail"


def test_a_verdict_on_outputs_that_are_mostly_excused_is_weak(random):
    exact, inputs = padded_heads(random)
    inputs["v"][:, 48:] = np.nan
    assert status(exact.astype(BF16), **inputs) == "pass"
    weak = verdict(changed(exact, np.s_[:3], np.nan).astype(BF16), **inputs)
    assert weak.status == "weak"
    assert "1536 of 2048 outputs were not judged" in weak.text


def test_an_infinite_value_that_is_seen_allows_no_finite_output(random):
    exact, inputs = padded_heads(random)
    inputs["v"][0, 3, 5] = np.inf
    outcomes = [
        status(changed(exact, np.s_[0, :, 5], value).astype(BF16), **inputs)
        for value in (np.inf, np.nan, -np.inf, exact[0, :, 5])
    ]
    assert outcomes == ["pass", "pass", "fail", "fail"]


def test_a_row_whose_logits_may_overflow_is_still_a_mean_of_its_values(random):
    exact, inputs = padded_heads(random)
    inputs["mask"][0, 0] = np.finfo(F32).min
    for value in (0, np.nan, inputs["v"][0].astype(float).mean(0)):
        assert verdict(changed(exact, (0, 0), value).astype(BF16), **inputs).outputs == exact.size - 32
    assert status(changed(exact, (0, 0), 777).astype(BF16), **inputs) == "fail"


@pytest.mark.parametrize("side", [8, 96])
def test_a_sum_that_may_overflow_is_right_or_not_finite(random, side):
    a, b = ((40 * random.standard_normal((side, 128))).astype(np.float16) for _ in range(2))
    exact = (a.astype(float) @ b.astype(float).T).astype(F32)
    inputs = {"a": a, "b": b, "declare": {"split_sums": "f16"}}
    assert verdict(changed(exact, 0, np.inf), **inputs).outputs == exact.size - side
    assert status(changed(exact, 0, 1e9), **inputs) == "fail"
    assert status(changed(exact, np.s_[1:], np.nan), **inputs) == "weak"


@pytest.mark.parametrize("sign", [1, -1])
def test_an_integer_sum_out_of_range_wraps_or_saturates(sign):
    inputs = {"a": np.full((1, 3), 100, np.int8), "b": np.full((2, 3), sign * 100, np.int8)}
    inputs["bias"] = np.array([sign * (2**31 - 1000), 0], np.int32)
    exact = sign * (2**31 + 29000)
    tried = (exact - sign * 2**32, np.clip(exact, -(2**31), 2**31 - 1), 0, sign * 2**30)
    outcomes = [status(np.array([[value, sign * 30000]], np.int32), **inputs) for value in tried]
    assert outcomes == ["pass", "pass", "fail", "fail"]


def test_a_ratio_of_scales_with_a_zero_gives_the_right_value_or_nan(random):
    a, b = (random.standard_normal((rows, 384)).astype(E4M3) for rows in (8, 12))
    scale_a, scale_b = (random.uniform(0.5, 2, (rows, 3)).astype(F32) for rows in (8, 12))

    def outcome(row):
        exact = (a.astype(float) * scale_a.repeat(128, 1)) @ (b.astype(float) * scale_b.repeat(128, 1)).T
        out = changed(exact, 0, exact[0] * row).astype(BF16)
        return verdict(out, a=a, b=b, scale_a=scale_a, scale_b=scale_b, declare={"scale_order": "ratio"})

    scale_a[0, 1] = 0
    assert (outcome(1).outputs, outcome(np.nan).outputs) == (96, 84)
    with pytest.raises(fpconform.ConformanceError):
        outcome(2)
    scale_a[0, 1] = 2.0**-110
    assert outcome(2).outputs == 84


def test_a_product_that_may_overflow_allows_nothing_between_it_and_infinity():
    inputs = {"x": np.full((1, 4), 256, E4M3), "scale": F32(2.0**125), "tensor_scale": F32(2.0**-100)}
    outcomes = [
        status(np.array([[value] + [2.0**33] * 3], F32), op="dequantize", **inputs)
        for value in (2.0**33, np.inf, 2.0**50)
    ]
    assert outcomes == ["pass", "pass", "fail"]


def test_a_norm_that_overflows_gives_nothing_beyond_the_right_value(random):
    x = random.uniform(1, 2, (4, 64)).astype(F32)
    x[0] *= F32(1e20)
    normalized = x.astype(float) / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True) + 1e-6)
    inputs = {"x": x, "weight": np.ones(64, F32), "epsilon": 1e-6, "scale": F32(1), "scale_rule": "given"}
    for factor in (1, 0, np.nan):
        out = changed(normalized, 0, normalized[0] * factor).astype(E4M3)
        assert verdict(out, **inputs).outputs == 3 * 64
    for factor in (-1, 2):
        assert status(changed(normalized, 0, normalized[0] * factor).astype(E4M3), **inputs) == "fail"


def test_an_infinity_does_not_excuse_a_scale_that_is_too_small(random):
    x = changed(random.uniform(1, 2, (4, 32)).astype(F32), (0, 0), np.inf)

    def outcome(first_scale):
        scale = changed(np.abs(x).max(1, keepdims=True) / F32(448), 0, first_scale)
        return status(np.clip(x / scale, -448, 448).astype(E4M3), x=x, scale=scale, scale_rule="amax")

    assert [outcome(each) for each in (np.inf, x[0, 1:].max() / 448, 1e-9)] == ["pass", "pass", "fail"]


@pytest.mark.parametrize("op", ["quantize", "transpose-quantize", "rmsnorm-quantize", "silu-mul-quantize"])
def test_a_quantizer_saturates_unless_it_is_said_not_to(random, op):
    x = random.standard_normal((8, 64))
    inputs = {"op": op, "x": x.astype(F32), "scale": F32(2.0**-9), "scale_rule": "given"}
    values = x.T if op == "transpose-quantize" else x
    if op == "rmsnorm-quantize":
        inputs |= {"weight": np.ones(64, F32), "epsilon": 1e-6}
        values = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
    if op == "silu-mul-quantize":
        values = x[:, :32] / (1 + np.exp(-x[:, :32])) * x[:, 32:]
    unclamped = np.ascontiguousarray(values * 512).astype(F32)
    assert status(np.clip(unclamped, -448, 448).astype(E4M3), **inputs) == "pass"
    assert status(unclamped.astype(E4M3), **inputs) == "fail"
    assert status(unclamped.astype(E4M3), overflow="nonfinite", **inputs) == "pass"


def test_one_batch_item_that_would_accept_zeros_makes_the_verdict_weak(random):
    a, b = (random.standard_normal((4, rows, 4096)).astype(E4M3) for rows in (8, 12))
    a[[0, 1, 3], :, 16:] = 0
    out = (a.astype(float) @ b.astype(float).swapaxes(1, 2)).astype(BF16)
    inputs = {"a": a, "b": b, "accumulator": "hopper-fp8"}
    weak = verdict(changed(out, 2, 0), worst_case=True, **inputs)
    assert weak.status == "weak"
    assert "in batch item 2" in weak.text
    assert status(out, **inputs) == "pass"
    assert status(changed(out, 2, 0), **inputs) == "fail"


def test_one_group_that_would_accept_zeros_makes_the_verdict_weak(random):
    a, b = random.standard_normal((24, 4096)).astype(E4M3), random.standard_normal((3, 12, 4096)).astype(E4M3)
    a[:16, 16:] = 0
    out = np.einsum("gmk,gnk->gmn", a.astype(float).reshape(3, 8, -1), b.astype(float)).reshape(24, 12)
    inputs = {"a": a, "b": b, "offsets": np.array([8, 16, 24]), "accumulator": "hopper-fp8"}
    assert "in group 2" in verdict(out.astype(BF16), worst_case=True, **inputs).text
    assert status(out.astype(BF16), **inputs) == "pass"


def test_one_head_that_would_accept_zeros_makes_the_verdict_weak(random):
    q, k, v = (random.standard_normal((4, rows, 32)).astype(E4M3) for rows in (8, 2048, 2048))
    q[0], v[1:] = 0, np.abs(v[1:])
    inputs = {"q": q, "k": k, "v": v, "declare": {"probabilities": "e4m3"}}
    out = attend(q, k, v).astype(BF16)
    assert "in head 0" in verdict(out, worst_case=True, **inputs).text
    assert status(out, **inputs) == "pass"


def test_a_verdict_that_would_accept_half_of_each_output_is_weak(random):
    a, b = (random.uniform(1, 1.1, (rows, 1200)).astype(np.float16) for rows in (4, 6))
    exact = a.astype(float) @ b.astype(float).T
    inputs = {"a": a, "b": b, "declare": {"split_sums": "bf16", "splits": 128}}
    weak = verdict((exact / 2).astype(F32), worst_case=True, **inputs)
    assert weak.status == "weak"
    assert "half the right size" in weak.text


@pytest.mark.parametrize(
    ("value", "dtype"), [(0.74, ml_dtypes.float4_e2m1fn), (1.5, ml_dtypes.float8_e8m0fnu), (0.0028, E4M3)]
)
def test_a_coarse_format_does_not_make_a_right_conversion_weak(value, dtype):
    x = np.full(4, value, F32)
    assert status(x.astype(dtype), x=x) == "pass"


def test_many_small_heads_with_fp8_probabilities_are_not_weak_by_chance(random):
    q, k, v = (random.standard_normal((96, rows, 64)).astype(E4M3) for rows in (1, 128, 128))
    inputs = {"q": q, "k": k, "v": v, "declare": {"probabilities": "e4m3", "accumulator": "hopper-fp8"}}
    out = attend(q, k, v).astype(BF16)
    assert status(out, **inputs) == "pass"
    assert status(changed(out, 70, 0), **inputs) == "fail"


def test_negative_values_in_a_format_without_a_sign_are_not_judged():
    x = np.array([-1, -2, -3, 4], F32)
    out = np.full(4, 4, ml_dtypes.float8_e8m0fnu)
    assert verdict(out, x=x).outputs == 1
    assert (status(out[2:], x=x[2:]), status(out, x=x)) == ("pass", "weak")

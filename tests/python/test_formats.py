"""Formats that are named by their parameters, held to two implementations that share nothing with ours."""

import random

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest

import fpconform
from fpconform import reference

ROUNDINGS = {
    "nearest-even": gfloat.RoundMode.TiesToEven,
    "nearest-away": gfloat.RoundMode.TiesToAway,
    "toward-zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}
DTYPES = {
    "e4m3ieee": ml_dtypes.float8_e4m3,
    "e3m4ieee": ml_dtypes.float8_e3m4,
    "e4m3b11fnuz": ml_dtypes.float8_e4m3b11fnuz,
}
SIXTEEN_BITS = [np.arange(1 << 16, dtype=np.uint16).view(dtype) for dtype in (ml_dtypes.bfloat16, np.float16)]

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|overflow) encountered:RuntimeWarning")


def described(name, exponent_bits, fraction_bits, bias, kind):
    bits = exponent_bits + fraction_bits + (kind != "unsigned")
    nans = {"ieee": 2**fraction_bits - 1, "fn": int(bits >= 8), "fnuz": 0, "unsigned": 1}[kind]
    return gfloat.FormatInfo(
        name,
        bits,
        fraction_bits + 1,
        bias=bias,
        is_signed=kind != "unsigned",
        domain=gfloat.Domain.Extended if kind == "ieee" else gfloat.Domain.Finite,
        has_nz=kind in ("ieee", "fn"),
        num_high_nans=nans,
        has_subnormals=True,
        is_twos_complement=False,
    )


def drawn_format(seed):
    draw = random.Random(seed)
    kind, exponent_bits = ("ieee", "fn", "fnuz")[seed % 3], draw.randint(2, 6)
    fraction_bits = draw.randint(1, (7 if seed % 2 else 15) - exponent_bits)
    bias = draw.randint(max(0, 2**exponent_bits - 49), 48)
    return described(
        f"e{exponent_bits}m{fraction_bits}b{bias}{kind}", exponent_bits, fraction_bits, bias, kind
    )


NAMED = [
    described("e4m3ieee", 4, 3, 7, "ieee"),
    described("e3m4ieee", 3, 4, 3, "ieee"),
    described("e4m3b11fnuz", 4, 3, 11, "fnuz"),
    described("ue5m3", 5, 3, 15, "unsigned"),
]
OTHERS = [
    described("e1m2fn", 1, 2, 0, "fn"),
    described("e2m1fnuz", 2, 1, 2, "fnuz"),
    described("e2m13b0ieee", 2, 13, 0, "ieee"),
    described("e6m9b15fn", 6, 9, 15, "fn"),
    described("e6m1b48fnuz", 6, 1, 48, "fnuz"),
    described("ue6m2", 6, 2, 31, "unsigned"),
    *map(drawn_format, range(12)),
]


def name_of(info):
    return info.name


def codes_of(info):
    return np.arange(2**info.k, dtype=np.uint8 if info.k <= 8 else np.uint16)


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def assert_same_values(ours, theirs):
    np.testing.assert_array_equal(ours, theirs)
    is_number = ~np.isnan(theirs)
    np.testing.assert_array_equal(np.signbit(ours[is_number]), np.signbit(theirs[is_number]))


def defined_inputs(x, info):
    """No specification says what NaN becomes in a format without one, or a negative value without a sign."""
    return x[(info.is_signed | ~np.signbit(x.astype(np.float32))) & ((info.num_nans > 0) | ~np.isnan(x))]


@pytest.mark.parametrize("name", DTYPES)
def test_equals_ml_dtypes_on_every_code_and_every_16_bit_input(name):
    every = np.arange(256, dtype=np.uint8).view(DTYPES[name])
    assert_same_values(reference.convert(every, "f32"), every.astype(np.float32))
    for x in [*SIXTEEN_BITS, *(each.astype(np.float32) for each in SIXTEEN_BITS)]:
        ours, theirs = reference.convert(x, name), x.astype(DTYPES[name])
        assert ours.dtype == theirs.dtype
        assert_same_values(ours.astype(np.float32), theirs.astype(np.float32))
        fpconform.assert_conforms(theirs, x=x, overflow="nonfinite")


@pytest.mark.parametrize("info", NAMED + OTHERS, ids=name_of)
def test_equals_gfloat_on_every_code_and_every_16_bit_input(info):
    values = gfloat.decode_ndarray(info, codes_of(info).astype(np.int64))
    # Repeats make even the narrowest formats long enough for the vector code.
    codes = np.tile(codes_of(info), 4)
    assert_same_values(reference.convert(codes, "f32", x_format=info.name), np.tile(values, 4))
    fpconform.assert_conforms(np.tile(values, 4).astype(np.float32), x=codes, x_format=info.name)
    for x in (defined_inputs(each, info) for each in SIXTEEN_BITS):
        for rounding, mode in ROUNDINGS.items():
            for overflow in ("saturate", "nonfinite") if info.num_nans else ("saturate",):
                theirs = gfloat.round_ndarray(info, x.astype(np.float64), mode, sat=overflow == "saturate")
                ours = reference.convert(x, info.name, rounding=rounding, overflow=overflow)
                assert_same_values(values[bits_of(ours)], theirs)


@pytest.mark.parametrize("info", NAMED + OTHERS, ids=name_of)
def test_the_judge_passes_gfloat_and_fails_a_neighbouring_code(info):
    x = np.concatenate([defined_inputs(each, info).astype(np.float32) for each in SIXTEEN_BITS])
    x = x[np.isfinite(x)]
    rounded = gfloat.round_ndarray(info, x.astype(np.float64), gfloat.RoundMode.TiesToEven, sat=True)
    codes = gfloat.encode_ndarray(info, rounded).astype(codes_of(info).dtype)
    settings = {"x": x, "out_format": info.name, "overflow": "saturate"}
    fpconform.assert_conforms(codes, **settings)
    np.testing.assert_array_equal(bits_of(reference.convert(x, info.name, overflow="saturate")), codes)
    codes[np.flatnonzero(rounded == info.smallest)[0]] += 1
    with pytest.raises(fpconform.ConformanceError, match="1 of"):
        fpconform.assert_conforms(codes, **settings)


def test_mxint8_equals_gfloat():
    info = gfloat.formats.format_info_mxint8
    codes = np.arange(256).reshape(8, 32)
    scale = np.full((8, 1), 127, np.uint8).view(ml_dtypes.float8_e8m0fnu)
    values = np.array([gfloat.decode_float(info.etype, code).fval for code in range(256)], np.float32)
    fpconform.assert_conforms(values.reshape(8, 32), x=codes.astype(np.int8), x_format="mxint8", scale=scale)

    x = (np.random.default_rng(1).normal(size=(16, 32)) * 2.0 ** np.arange(-8, 8)[:, None]).astype(np.float32)
    elements, scales = reference.quantize(x, "mxint8", block=(1, 32), scale_rule="floor")
    theirs = [gfloat.quantize_block(info, row.astype(np.float64), gfloat.compute_scale_amax) for row in x]
    np.testing.assert_array_equal(values[bits_of(elements)] * scales.astype(np.float32), theirs)
    settings = {"x": x, "out_format": "mxint8", "scale_rule": "floor"}
    fpconform.assert_conforms(elements, scale=scales, **settings)
    with pytest.raises(fpconform.ConformanceError):
        # These are the scales of plain integers.
        fpconform.assert_conforms(elements, scale=(bits_of(scales) - 6).view(scales.dtype), **settings)


@pytest.mark.parametrize("name", DTYPES)
def test_a_matmul_of_ml_dtypes_is_judged_by_its_dtype(name):
    draw = np.random.default_rng(1)
    a, b = (draw.normal(size=(rows, 64)).astype(DTYPES[name]) for rows in (8, 24))
    fpconform.assert_conforms(a.astype(np.float32) @ b.astype(np.float32).T, a=a, b=b)
    misread = a.view(ml_dtypes.float8_e4m3fnuz).astype(np.float32)
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(misread @ b.astype(np.float32).T, a=a, b=b)


def test_ue5m3_scales_may_come_labelled_as_e4m3():
    codes = np.arange(1, 255, dtype=np.uint8).reshape(254, 1)
    x = np.ones((254, 16), ml_dtypes.float4_e2m1fn)
    out = np.repeat(gfloat.decode_ndarray(NAMED[3], codes.astype(np.int64)), 16, 1).astype(np.float32)
    for scale in (codes, codes.view(ml_dtypes.float8_e4m3fn)):
        fpconform.assert_conforms(out, x=x, scale=scale, scale_format="ue5m3")


def test_a_word_that_is_no_code_of_a_12_bit_format_is_never_taken_for_one():
    x = np.ones(64, np.float32)
    codes = reference.convert(x, "e5m6ieee")
    codes[40] |= 1 << 12
    with pytest.raises(fpconform.ConformanceError, match="1 of 64"):
        fpconform.assert_conforms(codes, x=x, out_format="e5m6ieee")
    with pytest.raises(fpconform.UsageError, match="no code of e5m6ieee"):
        fpconform.assert_conforms(x, x=codes, x_format="e5m6ieee")

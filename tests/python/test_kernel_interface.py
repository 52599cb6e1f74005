"""What a Python kernel may name, return and raise."""

import functools
import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest

import fpconform
from fpconform._signatures import TENSORS


def attend(q, k, v, alpha, out_dtype):
    q, k, v = (each.astype(float) for each in (q, k, v))
    k, v = (each.repeat(len(q) // len(each), 0) for each in (k, v))
    logits = q @ k.swapaxes(1, 2) * float(alpha.item())
    top = logits.max(2, keepdims=True)
    weights = np.exp(logits - top)
    total = weights.sum(2, keepdims=True)
    return (weights / total @ v).astype(out_dtype), (top + np.log(total)).astype(np.float32)


def test_an_lse_that_the_case_does_not_ask_for_is_ignored():
    assert fpconform.check(attend, "attention/bf16-bf16/plain/uniform")


def returns_out(q, out_dtype, **others):
    return np.zeros(q.shape, out_dtype)


def returns_none_for_lse(q, out_dtype, **others):
    return np.zeros(q.shape, out_dtype), None


def writes_out(out, **others):
    out[...] = 0


def forgets_lse(out, lse, **others):
    out[...] = 0


@pytest.mark.parametrize(
    ("kernel", "status"),
    [
        (returns_out, "unsupported"),
        (returns_none_for_lse, "unsupported"),
        (writes_out, "unsupported"),
        (forgets_lse, "fail"),
    ],
)
def test_a_kernel_without_lse_declines_the_cases_that_ask_for_it(kernel, status):
    limits = fpconform.Limits(understands=list(TENSORS))
    case = fpconform.cases("paged-attention/bf16-e4m3-bf16/lse")[0]
    (result,) = fpconform.check(kernel, case, limits=limits, shrink=False, raising=False).results
    assert result["status"] == status
    assert status == "fail" or result["reason"].endswith(" lse")


def test_powers_of_two_may_come_as_f32():
    def quantize(x, out_dtype, factor=1):
        out, scale = fpconform.reference.quantize(x, out_dtype, block=(1, 32), scale_rule="floor")
        return out, scale.astype(np.float32) * np.float32(factor)

    pattern = "quantize/bf16-e4m3/mx32-floor"
    assert fpconform.check(quantize, pattern)
    for factor, words in ((2, "differ"), (1.5, "no powers of two")):
        with pytest.raises(fpconform.ConformanceError, match=words):
            fpconform.check(functools.partial(quantize, factor=factor), f"{pattern}/random", shrink=False)


def test_an_output_that_the_operation_needs_is_not_optional():
    with pytest.raises(fpconform.ConformanceError, match="returned 1 tensors for out, scale"):
        fpconform.check(
            lambda x, out_dtype: x.astype(out_dtype), "quantize/bf16-e4m3/row/random", shrink=False
        )


def test_a_paged_kernel_is_told_how_it_is_causal():
    seen = set()

    def zeros(q, k_cache, v_cache, page_table, lengths, alpha, scale_k, scale_v, causal, out):
        seen.add(causal)
        out[...] = 0

    with pytest.raises(fpconform.ConformanceError):
        fpconform.check(zeros, "paged-attention/bf16-e4m3-bf16/plain/random", shrink=False)
    assert seen == {"bottom-right"}


def test_a_kernel_may_name_any_attribute():
    def cast(x, out_dtype, rounding, overflow=None):
        return fpconform.reference.convert(x, out_dtype, rounding=rounding, overflow=overflow)

    assert fpconform.check(cast, "convert/f32-e4m3/r*/ties")
    seen = set()

    def quantize(x, out_dtype, block, scale_rule):
        seen.add((block, scale_rule))
        raise NotImplementedError

    pattern = "quantize/bf16-e4m3/mx32-floor/random"
    for kernel in (quantize, functools.partial(quantize, block=64)):
        fpconform.check(kernel, pattern, raising=False)
    assert seen == {((1, 32), "floor"), (64, "floor")}


class UnprintableError(Exception):
    def __str__(self):
        raise TypeError


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (RuntimeError(os.fsdecode(b"\xff.so is missing")), "fail", ".so is missing"),
        (NotImplementedError("\ud800 is not built"), "unsupported", "is not built"),
        (RuntimeError("before\0after"), "fail", "after"),
        (UnprintableError(), "fail", "UnprintableError"),
    ],
)
def test_no_text_of_a_kernel_loses_a_report(error, status, words):
    def kernel(x):
        raise error

    report = fpconform.check(kernel, "neg/e4m3/rne-sat/every-code", raising=False)
    assert json.loads(report.json)["results"][0]["status"] == status
    ElementTree.fromstring(report.junit)
    assert all(words in text for text in (report.text, report.json, report.junit, report.html))

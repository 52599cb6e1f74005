import os

import ml_dtypes
import numpy as np
import pytest

import fpconform

LIMITS = fpconform.Limits(k=16)


def my_matmul(a, b, scale_a, scale_b):
    """Stands for a kernel that you already have: E4M3 with a scale for each row, to bf16."""
    sums = a.astype(np.float32) @ b.astype(np.float32).T
    if os.environ.get("PLANT_BUG"):
        sums = sums.astype(ml_dtypes.bfloat16).astype(np.float32)
    return (sums * scale_a * scale_b.T).astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize("case", fpconform.cases("matmul/e4m3-e4m3-bf16/row", limits=LIMITS))
def test_each_case(case):
    fpconform.check(my_matmul, case, limits=LIMITS)


def test_my_own_inputs():
    random = np.random.default_rng(0)
    a, scale_a = fpconform.reference.quantize(
        random.normal(size=(8, 64)).astype(np.float32), "e4m3", block=(1, 64)
    )
    b, scale_b = fpconform.reference.quantize(
        random.normal(size=(24, 64)).astype(np.float32), "e4m3", block=(1, 64)
    )
    fpconform.assert_conforms(my_matmul(a, b, scale_a, scale_b), a=a, b=b, scale_a=scale_a, scale_b=scale_b)

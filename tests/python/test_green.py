"""The rows of green_table.json through Python, and the ways in which only Python could show green."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fpconform

KERNELS = {
    "right": lambda x: -x,
    "miscompute": lambda x: x.copy(),
    "decline": lambda x: declined(),
    "exit": lambda x: sys.exit(0),
}
# A Python kernel always runs on its tensors' device, and has nothing to open or close.
TABLE = json.loads((Path(__file__).parent.parent / "green_table.json").read_text())
ROWS = [pytest.param(row, id=row["name"]) for row in TABLE if row["kernel"] in KERNELS]


def declined():
    raise NotImplementedError


@pytest.mark.parametrize("row", ROWS)
def test_check(row, monkeypatch):
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", row["requires"].replace("TARGET", "cpu"))
    kernel = KERNELS[row["kernel"]]
    assert fpconform.check(kernel, "neg/e4m3", raising=False).exit_code == row["exit"]
    if row["exit"] != 0:
        with pytest.raises(fpconform.NothingJudged if row["exit"] == 77 else fpconform.ConformanceError):
            fpconform.check(kernel, "neg/e4m3")


@pytest.mark.parametrize("row", [row for row in ROWS if row.values[0]["kernel"] in ("right", "miscompute")])
def test_assert_conforms(row, monkeypatch):
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", row["requires"].replace("TARGET", "cpu"))
    x = np.arange(4).astype(ml_dtypes.float8_e4m3fn)
    out = KERNELS[row["kernel"]](x)
    if row["exit"] == 0:
        assert fpconform.assert_conforms(out, x=x, op="neg").status == "pass"
    else:
        with pytest.raises(fpconform.ConformanceError):
            fpconform.assert_conforms(out, x=x, op="neg")


def test_a_parameter_that_no_case_can_supply_is_an_error_and_no_skip():
    with pytest.raises(fpconform.UsageError, match="did you mean scale_a"):
        fpconform.check(lambda a, b, scal_a, scale_b: None, "matmul/e4m3-e4m3-bf16/row")
    with pytest.raises(fpconform.UsageError, match="did you mean scale_a"):
        fpconform.check(lambda a, b, scale_b, scal_a=None: None, "matmul/e4m3-e4m3-bf16/row/neutral")
    with pytest.raises(fpconform.UsageError, match="parameter q"):
        fpconform.check(lambda x, q: None, "neg/e4m3")
    assert fpconform.check(lambda x, tile=64: -x, "neg/e4m3")


LONG_VERDICT = """
import signal, ml_dtypes, numpy as np, fpconform
signal.signal(signal.SIGALRM, signal.default_int_handler)
q = np.ones((8, 8192, 128), ml_dtypes.float8_e4m3fn)
out = q.astype(ml_dtypes.bfloat16)
signal.alarm(1)
fpconform.assert_conforms(out, q=q, k=q, v=q)
"""


def test_ctrl_c_stops_a_verdict_that_would_take_many_minutes():
    done = subprocess.run([sys.executable, "-c", LONG_VERDICT], capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGINT, done.stderr


def test_a_kernel_that_declines_is_a_skip_whatever_its_optional_parameters():
    with pytest.raises(fpconform.NothingJudged):
        fpconform.check(lambda x, dtype=None: declined(), "neg/e4m3")

"""A target is required of a whole pytest run, and of each call outside one."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fpconform

TESTS = """
import ml_dtypes, numpy as np, pytest, fpconform

x = np.ones(4, ml_dtypes.float8_e4m3fn)

@pytest.mark.parametrize("case", ["neg/e4m3/rne-sat/every-code", "add/e4m3/rne-sat/odd-lengths"])
def test_each_case(case):
    fpconform.check(lambda x: -x, case) if "neg" in case else fpconform.check(lambda a: a, case)

def test_on_the_gpu():
    fpconform.assert_conforms(-x, x=x, op="neg", ran_on="sm_90")

def test_skipped():
    pytest.skip("no GPU")
"""


def run_python(folder, targets, *arguments):
    (folder / "test_mine.py").write_text(TESTS)
    environment = os.environ | {"FPCONFORM_REQUIRE_TARGET": targets}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("targets", "arguments", "unmet"),
    [
        ("cpu,sm_90", [], ""),
        ("sm_90", ["-k", "skipped"], "sm_90 ran nothing"),
        ("sm_90", ["-k", "each_case"], "sm_90 is absent"),
        ("sm_90", ["--collect-only"], ""),
    ],
)
def test_the_variable_holds_for_the_run(tmp_path, targets, arguments, unmet):
    run = run_python(tmp_path, targets, "-m", "pytest", *arguments)
    assert run.returncode == (1 if unmet else 0), run.stdout
    assert unmet in run.stdout
    assert "FAILED" not in run.stdout


def test_without_pytest_each_call_is_held_to_it(tmp_path):
    program = "import test_mine; test_mine.test_on_the_gpu()"
    assert run_python(tmp_path, "sm_90", "-c", program).returncode == 0
    assert "these outputs are from sm_90" in run_python(tmp_path, "gfx950", "-c", program).stderr


def test_tritons_interpreter_is_no_hardware(monkeypatch):
    x = np.arange(4).astype(ml_dtypes.float8_e4m3fn)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    report = fpconform.check(lambda x: -x, "neg/e4m3")
    assert {each["evidence"] for each in report.results if each["status"] == "pass"} == {"emulated"}
    with pytest.raises(fpconform.ConformanceError, match="own casts are wrong"):
        fpconform.assert_conforms(x, x=x, op="neg")
    with pytest.raises(fpconform.ConformanceError, match="own casts are wrong"):
        fpconform.check(lambda x: x, "neg/e4m3", shrink=False)
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", "sm_121")
    with pytest.raises(fpconform.ConformanceError, match="sm_121 is only emulated"):
        fpconform.assert_conforms(-x, x=x, op="neg", ran_on="sm_121")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert fpconform.assert_conforms(-x, x=x, op="neg", ran_on="sm_121").status == "pass"

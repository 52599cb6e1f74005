import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fpconform

TESTS = """
import ml_dtypes, numpy as np, pytest, fpconform

def test_suite():
    fpconform.check(lambda x: -x, "neg/e4m3", "matmul/e4m3-e4m3-bf16/row/neutral")

def test_zeros():
    x = np.zeros(4, ml_dtypes.float8_e4m3fn)
    fpconform.assert_conforms(-x, x=x, op="neg")

def test_skipped():
    pytest.skip("no GPU")
"""


INCOMPLETE_AUDIT = """
import pytest, torch, fpconform

def test_unused_reference():
    with pytest.raises(fpconform.ConformanceError), fpconform.audit(reference=torch.nn.Linear(2, 2)):
        torch.ones(8).to(torch.float8_e4m3fn)
"""


def run_pytest(folder, *arguments, tests=TESTS):
    (folder / "test_mine.py").write_text(tests)
    return subprocess.run(
        [sys.executable, "-m", "pytest", *arguments], cwd=folder, capture_output=True, text=True
    )


def test_options_reach_the_calls_and_the_summary_shows_what_was_no_pass(tmp_path):
    reports = [f"--fpconform-{form}=report.{form}" for form in ("json", "junit", "html")]
    run = run_pytest(tmp_path, "--fpconform-tier=smoke", "--fpconform-seed=7", *reports)
    assert run.returncode == 0, run.stdout
    assert "weak: neg/test_mine.py::test_zeros" in run.stdout
    assert "not run: 1 x the kernel has no parameter a, " in run.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["tier"], report["seed"], report["counts"]["weak"]) == ("smoke", 7, 1)
    assert "test_zeros" in (tmp_path / "report.junit").read_text()
    assert "test_zeros" in (tmp_path / "report.html").read_text()
    assert subprocess.run(["fpconform", "report", "report.json"], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("test", "target", "exit_code"), [("suite", "cpu", 0), ("suite", "sm_90", 1), ("skipped", "cpu", 1)]
)
def test_a_required_target_fails_a_run_that_only_skips(tmp_path, test, target, exit_code):
    assert run_pytest(tmp_path, "-k", test, "--fpconform-require-target", target).returncode == exit_code


def test_an_incomplete_audit_that_a_test_expects_is_reported_and_leaves_the_run_green(tmp_path):
    pytest.importorskip("torch")
    run = run_pytest(tmp_path, "--fpconform-json=report.json", tests=INCOMPLETE_AUDIT)
    assert run.returncode == 0, run.stdout
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert [each["status"] for each in results if each["case"].startswith("audit/incomplete")] == ["fail"]


def unsigned(x):
    return -abs(x)


def test_the_rerun_hint_is_python_that_fails_again():
    report = fpconform.check(unsigned, "neg/e4m3", seed=5, limits=fpconform.Limits(k=4), raising=False)
    assert "--" not in report.text
    hint = next(result["rerun"] for result in report.results if result["status"] == "fail")
    assert hint.endswith("seed=5, limits=fpconform.Limits(k=4))")
    with pytest.raises(fpconform.ConformanceError, match=r"^\d+ outputs are wrong, in 1 of 1 cases; largest"):
        eval(hint)
    assert "neg/e4m3" in report.html
    assert "<script" not in report._repr_html_()


def test_a_failure_starts_with_its_count_and_its_largest_errors():
    x = np.array([1, 2, 16, 4], np.float32)
    with pytest.raises(
        fpconform.ConformanceError, match=r"2 of 4 differ\n  largest +absolute error 2, relative error 0.5\n"
    ):
        fpconform.assert_conforms(np.array([1.5, 2, 18, 4], ml_dtypes.float8_e4m3fn), x=x)


def test_scales_of_an_unusual_shape_get_the_argument_to_type():
    a, b = (np.ones((rows, 4096), ml_dtypes.float8_e4m3fn) for rows in (2, 4096))
    given = {"a": a, "b": b, "b_layout": "nk", "scale_b": np.ones((32, 1), np.float32)}
    out = np.full((2, 4096), 4096, np.float32)
    with pytest.raises(
        fpconform.UsageError, match="block_b='128x4096' if each scale serves 128 rows by 4096"
    ):
        fpconform.assert_conforms(out, **given)
    assert fpconform.assert_conforms(out, block_b="128x4096", **given).status == "pass"


def test_messages_speak_of_the_kernels_own_code():
    def decode(q, k_cache, v_cache, page_table, lengths, alpha, scale_k, scale_v, scale_q=None):
        return np.zeros(0).max()

    pattern = "paged-attention/bf16-e4m3-bf16/plain/random"
    reasons = [result["reason"] for result in fpconform.check(decode, pattern, raising=False).results]
    assert "test_pytest_plugin.py:" in reasons[0]
    assert reasons[1] == "the kernel has no parameter query_offsets"
    with pytest.raises(fpconform.UsageError, match="did you mean alpha"):
        fpconform.check(lambda q, sm_scale: q, pattern)
    with pytest.raises(fpconform.ConformanceError, match="must return out, scale, in that order"):
        fpconform.check(lambda x: (np.ones((len(x), 1), np.float32), x), "quantize/bf16-e4m3/row/random")

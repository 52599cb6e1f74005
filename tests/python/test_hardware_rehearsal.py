"""tests/hardware must work when a GPU is at hand for ten minutes, so it is rehearsed here."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

HARDWARE = Path(__file__).parents[1] / "hardware"
# One test of each kind, since on the processor they all run the same kernels.
SAMPLE = [
    "test_commands.py::test_qualify_passes_the_smoke_tier",
    "test_libraries.py::test_scaled_mm[fast-row-16x256x512]",
    "test_libraries.py::test_attention[FLASH_ATTENTION-bfloat16-boolean-mask]",
    "test_audits.py",
    "test_structured.py",
]


def run(folder, tests, *options):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-rs",
        *(f"{HARDWARE}/{test}" for test in tests),
        *options,
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def outcomes_in(folder):
    with zipfile.ZipFile(folder / "fpconform-hardware.zip") as archive:
        return json.loads(archive.read("outcomes.json")), archive.namelist()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_everything_skips_and_nothing_is_written(tmp_path):
    done = run(tmp_path, [""])
    assert "PyTorch finds no GPU" in done.stdout
    assert "passed" not in done.stdout.splitlines()[-1]
    assert not list(tmp_path.glob("*.zip"))


def test_a_rehearsal_passes_in_order_and_leaves_one_archive(tmp_path):
    done = run(tmp_path, SAMPLE[::-1], "--rehearse", "--trials", "3")
    assert done.returncode == 0, done.stdout
    summary, names = outcomes_in(tmp_path)
    assert summary["rehearsal"]
    assert {each["outcome"] for each in summary["tests"]} == {"passed"}
    assert "test_qualify" in summary["tests"][0]["test"]
    assert {"qualify-smoke.zip", "audit.txt"} <= set(names)


def test_what_there_was_no_time_for_is_no_pass(tmp_path):
    done = run(tmp_path, SAMPLE[1:2], "--rehearse", "--minutes", "0.7")
    assert done.returncode == 1, done.stdout
    assert "the time ran out" in outcomes_in(tmp_path)[0]["tests"][0]["why"]

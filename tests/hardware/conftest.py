"""Runs the tests on a GPU within a fixed time, the most telling first, and leaves one archive."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
import torch

import fpconform

# The commands come before any test that makes a context in this process, which a GPU may admit only one of.
ORDER = ["test_commands", "test_libraries", "test_triton", "test_audits", "test_structured", "test_longer"]
# A command gets this long to write its reports, and the archive as long again.
SECONDS_TO_STOP = 15


def pytest_addoption(parser):
    add = parser.getgroup("hardware").addoption
    add("--archive", type=Path, default=Path("fpconform-hardware.zip"), help="the file to leave")
    add("--minutes", type=float, default=8, help="the time within which everything ends")
    add("--trials", type=int, default=400, help="right outputs on structured data, for each kind of kernel")
    add("--rehearse", action="store_true", help="run on the processor and on an emulated sm_90")


class Visit:
    """Holds the time that is left on the GPU, and the files that will be in the archive."""

    def __init__(self, config):
        self.archive = config.invocation_params.dir / config.getoption("archive")
        self.rehearses = config.getoption("rehearse")
        self.folder = Path(tempfile.mkdtemp())
        self.outcomes = []
        seconds = 60 * config.getoption("minutes")
        self._end = time.monotonic() + seconds - 3 * SECONDS_TO_STOP
        self._watchdog = threading.Timer(seconds - SECONDS_TO_STOP, self._give_up)
        self._watchdog.daemon = True
        self._watchdog.start()

    def seconds_left(self):
        return self._end - time.monotonic()

    def run(self, name, *arguments, share):
        """Returns the exit code and the output of fpconform, which may take that share of the time left."""
        command = [sys.executable, "-m", "fpconform", *arguments, "--jobs", str(min(os.cpu_count(), 8))]
        log = self.folder / f"{name}.txt"
        with log.open("wb") as file:
            process = subprocess.Popen(command, cwd=self.folder, stdout=file, stderr=subprocess.STDOUT)
        try:
            process.wait(max(share * self.seconds_left(), 0))
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            process.wait()
        return process.returncode, log.read_text(errors="replace")

    def pytest_runtest_setup(self):
        if self.seconds_left() < 0:
            pytest.fail("the time ran out before this test", pytrace=False)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes.append(
                {"test": report.nodeid, "outcome": report.outcome, "seconds": round(report.duration, 2)}
                | dict(report.user_properties)
                | ({"why": report.longreprtext} if report.longrepr else {})
            )

    def pytest_terminal_summary(self, terminalreporter):
        self._watchdog.cancel()
        terminalreporter.line(f"Wrote {self._write_archive()}")

    def _write_archive(self):
        versions = {"fpconform": fpconform.__version__, "torch": torch.__version__}
        summary = {"rehearsal": self.rehearses, "versions": versions, "tests": self.outcomes}
        (self.folder / "outcomes.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")
        shutil.move(shutil.make_archive(str(self.folder), "zip", self.folder), self.archive)
        shutil.rmtree(self.folder)
        return self.archive

    def _give_up(self):
        """A kernel that hangs in this process cannot be interrupted."""
        test = os.environ.get("PYTEST_CURRENT_TEST", "")
        self.outcomes.append(
            {"test": test, "outcome": "failed", "why": "it was running when the time ran out"}
        )
        self._write_archive()
        os._exit(pytest.ExitCode.TESTS_FAILED)


def pytest_configure(config):
    if config.getoption("rehearse"):
        os.environ |= {"FPCONFORM_EMULATED": "1", "TRITON_INTERPRET": "1"}
    if config.getoption("rehearse") or torch.cuda.device_count() > 0:
        config.pluginmanager.register(Visit(config), "visit")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: ORDER.index(item.path.stem))
    if not config.pluginmanager.has_plugin("visit"):
        for item in items:
            item.add_marker(pytest.mark.skip(reason="PyTorch finds no GPU"))


@pytest.fixture
def visit(pytestconfig):
    return pytestconfig.pluginmanager.get_plugin("visit")


@pytest.fixture
def device(visit, monkeypatch):
    """Also seeds PyTorch, and forbids it to join splits of K in 16 bits, which a kernel has to declare."""
    torch.manual_seed(0)
    for name in ("bf16", "fp16"):
        monkeypatch.setattr(torch.backends.cuda.matmul, f"allow_{name}_reduced_precision_reduction", False)
    # In a rehearsal on a processor with AMX, oneDNN would take minutes over the FP8 matmuls.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    return "cuda" if torch.cuda.is_available() and not visit.rehearses else "cpu"

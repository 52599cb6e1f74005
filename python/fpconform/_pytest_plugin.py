"""The command line's options for pytest, and a closing summary of the verdicts that were no pass."""

import json
import os
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from fpconform import _core
from fpconform._report import Report
from fpconform._session import SESSION

_FORMS = ("json", "junit", "html")
_MOST_LINES = 12


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fpconform").addoption
    add(
        "--fpconform-tier",
        type=str.lower,
        choices=("smoke", "standard", "full"),
        help="for calls that name none",
    )
    add("--fpconform-seed", type=int, metavar="N", help="for calls that name none")
    add(
        "--fpconform-require-target",
        action="append",
        default=[],
        metavar="TARGET",
        help="fail unless kernels passed on this hardware, such as sm_90; NAME:emulated allows a simulator",
    )
    for form in _FORMS:
        add(f"--fpconform-{form}", type=Path, metavar="FILE", help=f"write all verdicts as {form.upper()}")


def pytest_configure(config: pytest.Config) -> None:
    for path in _report_paths(config).values():
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise pytest.UsageError(f"fpconform cannot write a report to {path}")
    config.pluginmanager.register(_Verdicts(config), "fpconform-verdicts")


def _report_paths(config: pytest.Config) -> dict[str, Path]:
    given = {form: config.getoption(f"fpconform_{form}") for form in _FORMS}
    return {form: config.invocation_params.dir / path for form, path in given.items() if path}


def _give_back(targets: list[str]) -> None:
    """Gives the targets back to the run that this one is inside."""
    _core.take_over_targets(targets)


class _Verdicts:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._heard: list[str] = []  # since the last phase of a test ended
        self._reports: list[tuple[str, str]] = []
        self._whole: Report | None = None
        self._failures: list[str] = []  # what fails the run though no test has failed
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        patch.setattr(SESSION, "listeners", [self._heard.append])
        for name in ("tier", "seed"):
            if (value := config.getoption(f"fpconform_{name}")) is not None:
                patch.setattr(SESSION, name, value)
        if named := config.getoption("fpconform_require_target"):
            # Programs that the tests start are held to them too.
            patch.setenv("FPCONFORM_REQUIRE_TARGET", ",".join(named), prepend=",")
        self._targets = _core.targets_of_variable()
        earlier = _core.take_over_targets(self._targets)
        config.add_cleanup(lambda: _give_back(earlier))

    # The verdicts travel with the test's report, so they also arrive from the workers of pytest-xdist.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        if self._heard:
            outcome.get_result().fpconform_reports = self._heard.copy()
            self._heard.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for text in getattr(report, "fpconform_reports", []):
            # A case has an id of its own. A user's tensors are known by their test.
            test = report.nodeid.encode(errors="backslashreplace").decode()
            self._reports.append((text, test if json.loads(text)["tier"] is None else ""))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        paths = _report_paths(self._config)
        if hasattr(self._config, "workerinput") or self._config.getoption("collectonly"):
            return
        # A conftest.py may have set the variable since the run began.
        targets = self._targets + _core.targets_of_variable()
        if not (self._reports or paths or targets):
            return
        self._whole = Report(*_core.join(self._reports, targets))
        for form, path in paths.items():
            path.write_text(getattr(self._whole, form), encoding="utf-8")
        whole = json.loads(self._whole.json)
        # Tests that come after a GPU has broken are skips, which alone would leave the run green.
        self._failures = list(dict.fromkeys(whole.get("faults", [])))
        self._failures += [f"required target {each}" for each in whole["unmet_requirements"]]
        if self._failures and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._whole is None:
            return
        results = self._whole.results
        terminalreporter.section("fpconform")
        counts = Counter(result["status"] for result in results)
        lines = [
            ", ".join(f"{count} {status}" for status, count in counts.most_common()) or "nothing was judged"
        ]
        weak = [
            f"weak: {each['case']}: {each.get('reason', 'too little could have been seen')}"
            for each in results
            if each["status"] == "weak"
        ]
        reasons = Counter(each["reason"] for each in results if each["status"] in ("unsupported", "skipped"))
        for group in (weak, [f"not run: {count} x {reason}" for reason, count in reasons.most_common()]):
            lines += group[:_MOST_LINES] + [f"and {len(group) - _MOST_LINES} more"] * (
                len(group) > _MOST_LINES
            )
        emulated = json.loads(self._whole.json).get("met_by_emulation", [])
        lines += [f"required target {each} was met by a simulator, not by hardware" for each in emulated]
        for line in lines + self._failures:
            terminalreporter.line(line)

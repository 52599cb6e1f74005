"""The results of a run, in each form."""

import html
import json
import unittest
from dataclasses import dataclass
from typing import Any

from fpconform import _core

NOTHING_JUDGED = 77


class ConformanceError(AssertionError):
    """A kernel's output is wrong. The message says where, and why."""


class WeakVerdictError(ConformanceError):
    """Nothing wrong was seen, but too little could have been. The message says how to see more."""


class NothingJudged(unittest.SkipTest):
    """The kernel declined every case, or no verdict was strong enough. pytest shows it as a skip."""


@dataclass(frozen=True)
class Report:
    exit_code: int  # as on the command line
    text: str
    json: str
    junit: str

    @property
    def results(self) -> list[dict[str, Any]]:
        results: list[dict[str, Any]] = json.loads(self.json)["results"]
        return results

    @property
    def html(self) -> str:
        """The page that --html writes."""
        return _core.html(self.json)

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        """Frames the page, since a notebook's styles and scripts must stay apart from it."""
        return (
            '<iframe sandbox="allow-scripts" style="width: 100%; height: 40em; border: 0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )


def with_fault(report: Report, fault: str) -> Report:
    """The gate decides again, for a run whose backend has a fault."""
    whole = json.loads(report.json)
    if whole.get("faults"):
        return report
    return Report(*_core.join([(json.dumps(whole | {"faults": [fault]}), "")]))


def summary_of(report: Report) -> str:
    """A first line on the wrong outputs, if there are any."""
    results = report.results
    failed = [each for each in results if each["status"] == "fail" and each.get("failure", {}).get("wrong")]
    if not failed:
        return ""
    wrong = sum(each["failure"]["wrong"] for each in failed)
    absolute, relative = (
        max(each["failure"][key] for each in failed) for key in ("largest_error", "largest_relative_error")
    )
    sizes = f"; largest absolute error {absolute:.3g}, relative error {relative:.3g}" if absolute else ""
    return f"{wrong} outputs are wrong, in {len(failed)} of {len(results)} cases{sizes}\n"


def with_preset(text: str, report_json: str) -> str:
    """Names in the first line a library path under which outputs that failed on a GPU are right.

    A device's default describes the vendor's library, and a kernel from another may lose more on purpose.
    """
    whole = json.loads(report_json)
    presets = [
        [each["value"] for each in result.get("passes_with", []) if each["key"] == "like"]
        for result in whole["results"]
    ]
    explained = [names for names in presets if names]
    common = [
        name for names in explained[:1] for name in names if all(name in others for others in explained)
    ]
    if not common or not _core.fp8_of_target(whole["backends"][0]["target"]):
        return text
    # Several presets describe one arithmetic, and of those a kernel under test is most often Triton's.
    preset = "triton-dot" if "triton-dot" in common else common[0]
    first, newline, rest = text.partition("\n")
    return f'{first}; if the kernel is meant to work that way, give like="{preset}"{newline}{rest}'


def raise_unless_passed(exit_code: int, text: str) -> None:
    __tracebackhide__ = True
    if exit_code != 0:
        raise (NothingJudged if exit_code == NOTHING_JUDGED else ConformanceError)(text)

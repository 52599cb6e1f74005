"""`with fpconform.audit(model) as report:`"""

import html
import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fpconform import _core
from fpconform._audit.sites import TOO_WEAK, Layer, layers_of, scale_warnings, table_of, unjudged_lines
from fpconform._declaring import Declaration, Declaring, Presets
from fpconform._report import NOTHING_JUDGED, Report, WeakVerdictError, raise_unless_passed
from fpconform._session import SESSION

_ONLY_WEAK = "TOO WEAK"
_UNSEEN = (
    "An audit sees what PyTorch dispatches one by one. It cannot see inside compiled graphs\n"
    "or CUDA graphs, or kernels that are launched directly, as Triton's often are."
)


class AuditReport:
    """It is filled in when the audit ends. It is like a Report, and `layers` has the table's rows."""

    def __init__(self) -> None:
        self.exit_code = NOTHING_JUDGED
        self.text = "The audit has not ended."
        self.json = self.junit = ""
        self.results: list[dict[str, Any]] = []
        self.layers: list[Layer] = []

    @property
    def html(self) -> str:
        return _core.html(self.json)

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.text)}</pre>"


def _printable(text: str) -> str:
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text
    )


def _weakness(auditor: Any) -> list[str]:
    weak = [(place, site) for place, site in auditor.sites.items() if site.status == TOO_WEAK]
    if not weak:
        return []
    place, site = weak[0]
    others = f", and at {len(weak) - 1} more place(s)" * (len(weak) > 1)
    return [f"Too little could be seen of {place.text()} in {place.module}{others}.", site.verdict.text, ""]


def _finding(auditor: Any) -> list[str]:
    wrong = auditor.first_wrong
    if wrong is None:
        return _weakness(auditor)
    heading = f"The first wrong call is {wrong.place.text()} in {wrong.place.module}, on {wrong.shapes}."
    return [
        heading,
        "Positions below count within the part of it that was judged.",
        wrong.verdict.text,
        wrong.saved,
        "",
    ]


def _first_error(auditor: Any) -> str:
    errors = (
        f"{place.text()} in {place.module} could not be judged: {site.error}"
        for place, site in auditor.sites.items()
        if site.error
    )
    return _printable(next(errors, auditor.modules.error))


def _report_of(error: str) -> str:
    """To the gate, the audit is then a backend that failed outside any case."""
    empty = json.loads(Report(*_core.join([])).json)
    backend = {"name": "audit", "available": False, "reason": "it met an error"}
    return json.dumps(empty | {"backends": [backend], "faults": [f"audit: {error}"]})


def _outcome(exit_code: int, auditor: Any) -> str:
    if exit_code != 1:
        return {0: "PASSED", NOTHING_JUDGED: "NOTHING JUDGED"}.get(exit_code, "REQUIRED TARGET NOT MET")
    if auditor.first_wrong:
        return "FAILED"
    return "INCOMPLETE" if _first_error(auditor) else _ONLY_WEAK


def _fill(report: AuditReport, auditor: Any) -> str:
    """Returns all of the text but its table."""
    sites = auditor.sites
    judged = [place for place, site in sites.items() if site.verdict]
    parts = [(sites[place].json, _printable(f"{place.module}/{place.text()}")) for place in judged]
    if error := _first_error(auditor):
        parts.append((_report_of(error), ""))
    whole = Report(*_core.join(parts))
    report.exit_code, report.json, report.junit = whole.exit_code, whole.json, whole.junit
    report.layers = layers_of(sites)
    refused = {
        place: {"status": "unsupported", "reason": site.why_unjudged}
        for place, site in sites.items()
        if site.why_unjudged
    }
    report.results = [
        {**result, "module": place.module, "operator": place.operator, "backward": place.is_backward}
        for place, result in [*zip(judged, whole.results, strict=True), *refused.items()]
    ]
    done = sum(site.judged for site in sites.values())
    statuses = [layer.status for layer in report.layers]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    outcome = _outcome(whole.exit_code, auditor)
    warnings = [f"warning: NaN is first seen in {auditor.first_nan}"] * bool(auditor.first_nan)
    warnings += scale_warnings(report.layers)
    ending = [
        *unjudged_lines(sites),
        *(f"not judged: the compiled kernels of {name}" for name in sorted(auditor.modules.compiled)),
        *(f"required target {each}" for each in json.loads(whole.json)["unmet_requirements"]),
        _UNSEEN,
        "",
        *_finding(auditor),
        *warnings,
        *[f"error: {error}"] * bool(error),
        f"{outcome}: {len(statuses)} layer(s){' (' + counts + ')' if counts else ''}; "
        f"{done} of {sum(site.calls for site in sites.values())} low-precision calls were judged"
        + f"; {len(warnings)} warning(s) on the values"
        * bool(warnings),
    ]
    report.text = _printable("\n".join([*table_of(report.layers), "", *ending]))
    for place in judged:
        SESSION.tell(sites[place].json)
    return _printable("\n".join(ending))


@contextmanager
def audit(
    model: Any = None,
    *,
    operators: Mapping[Any, Callable[..., Mapping[str, Any]]] | None = None,
    sample: bool = True,
    seed: int | None = None,
    like: Presets | None = None,
    accumulator: str | None = None,
    declare: Declaration | None = None,
    worst_case: bool = False,
    must_catch: float | None = None,
    allow_weak: bool = False,
    reproducers: str | os.PathLike[str] | None = "fpconform-reproducers",
    raising: bool = True,
) -> Iterator[AuditReport]:
    """Judges the low-precision calls that PyTorch makes inside, each on its own inputs, and prints a table.

    On leaving it raises ConformanceError if one was wrong or the audit itself met an error, and NothingJudged
    if none passed. If somewhere grossly wrong outputs would have passed, it raises WeakVerdictError, unless
    `allow_weak` is true. `operators` maps a custom operator to a function of its result and arguments, which
    returns the arguments of assert_conforms. With sample=False, every output of every call is judged.
    """
    __tracebackhide__ = True
    declaring = Declaring(like, declare, accumulator, worst_case, must_catch)
    # A mistyped preset must not wait for the model to run.
    _core.check_settings(declaring.settings())
    sampler = importlib.import_module("fpconform._audit.sampling").Sampler(
        SESSION.seed if seed is None else seed, whole=not sample
    )
    auditor = importlib.import_module("fpconform._audit.auditor").Auditor(
        model, declaring, sampler, operators or {}, Path(reproducers) if reproducers else None, allow_weak
    )
    report = AuditReport()
    try:
        with ExitStack() as hooks:
            auditor.modules.install(hooks)
            hooks.enter_context(auditor)
            yield report
    finally:
        # A model that crashes on its own NaN still gets its table.
        ending = _fill(report, auditor)
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(report.text.encode(encoding, "backslashreplace").decode(encoding))
    if raising and _outcome(report.exit_code, auditor) == _ONLY_WEAK:
        raise WeakVerdictError(ending)
    if raising:
        raise_unless_passed(report.exit_code, ending)

"""`with fpconform.audit(model) as report:`"""

import html
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fpconform import _core
from fpconform._audit.page import page_of
from fpconform._audit.sites import Layer, Ledger
from fpconform._audit.summary import ONLY_WEAK, Conclusion, Summary, conclude, ending_of, table_of
from fpconform._declaring import Declaration, Declaring, Presets
from fpconform._report import NOTHING_JUDGED, WeakVerdictError, raise_unless_passed
from fpconform._session import SESSION

_UNUSED = "the reference was never used: no module that ran has a namesake in it"


class AuditReport:
    """It is filled in when the audit ends. It is like a Report, and `layers` has the table's rows."""

    def __init__(self) -> None:
        self.exit_code = NOTHING_JUDGED
        self.text = "The audit has not ended."
        self.json = self.junit = ""
        self.results: list[dict[str, Any]] = []
        self.layers: list[Layer] = []
        self.guilty: list[str] = []  # the modules at fault, in the order in which they ran
        self.judged_share: float | None = None  # of the model's multiplications
        self.warnings: list[str] = []
        self._summary = Summary("NOT ENDED", [], [], 0, 0, [], [], [], [])

    def _fill(self, conclusion: Conclusion) -> None:
        summary, whole, self.results, _ = conclusion
        self._summary, self.layers, self.warnings = summary, summary.layers, summary.warnings
        self.exit_code, self.json, self.junit = whole.exit_code, whole.json, whole.junit
        self.guilty = [blame.module for blame in summary.blames]
        self.judged_share = summary.judged_share
        self.text = "\n".join([*table_of(summary.layers), "", ending_of(summary)])

    @property
    def html(self) -> str:
        return page_of(self._summary)

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.text)}</pre>"


@contextmanager
def audit(
    model: Any = None,
    *,
    reference: Any = None,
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
    """Judges each module and each low-precision call that runs inside, on its own inputs, and prints a table.

    With `reference`, the model as it was before it was quantized, each module is also held to its namesake.

    On leaving it raises ConformanceError if one was wrong or the audit itself met an error, and NothingJudged
    if none passed. If somewhere grossly wrong outputs would have passed, it raises WeakVerdictError, unless
    `allow_weak` is true. `operators` maps a custom operator to a function of its result and arguments, which
    returns the arguments of assert_conforms. With sample=False, every output of every call is judged.
    """
    __tracebackhide__ = True
    declaring = Declaring(like, declare, accumulator, worst_case, must_catch)
    # A mistyped preset must not wait for the model to run.
    _core.check_settings(declaring.settings())
    # These import PyTorch, which the package does not need otherwise.
    from fpconform._audit.auditor import Auditor
    from fpconform._audit.modules import ModuleTracker
    from fpconform._audit.sampling import Sampler
    from fpconform._audit.watcher import Watcher

    modules, ledger = ModuleTracker(model, reference), Ledger(judges_all=not sample, allows_weak=allow_weak)
    sampler = Sampler(SESSION.seed if seed is None else seed, whole=not sample)
    folder = Path(reproducers) if reproducers else None
    auditor = Auditor(modules, ledger, declaring, sampler, operators or {}, folder, allow_weak)
    watcher, report = Watcher(auditor, modules, ledger), AuditReport()
    try:
        with ExitStack() as patches:
            watcher.install(patches)
            yield report
    finally:
        # A model that crashes on its own NaN still gets its table.
        errors = [_UNUSED] * (reference is not None and not watcher.has_used_reference)
        conclusion = conclude(ledger, errors, reference is not None)
        report._fill(conclusion)
        for part in conclusion.parts:
            SESSION.tell(part)
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(report.text.encode(encoding, "backslashreplace").decode(encoding))
    if raising and conclusion.summary.outcome == ONLY_WEAK:
        raise WeakVerdictError(ending_of(conclusion.summary))
    if raising:
        raise_unless_passed(report.exit_code, ending_of(conclusion.summary))

"""Judges FP8 and MX kernels against an exact reference. docs/python.md is the manual."""

from fpconform import _core, reference
from fpconform._audit.entry import AuditReport, audit
from fpconform._core import UsageError
from fpconform._kernel import Problem
from fpconform._report import ConformanceError, NothingJudged, Report, WeakVerdictError
from fpconform._suite import Limits, cases, check
from fpconform._verdict import Verdict, WeakVerdictWarning
from fpconform._verify import assert_conforms

__version__ = _core.version
__all__ = [
    "AuditReport",
    "ConformanceError",
    "Limits",
    "NothingJudged",
    "Problem",
    "Report",
    "UsageError",
    "Verdict",
    "WeakVerdictError",
    "WeakVerdictWarning",
    "assert_conforms",
    "audit",
    "cases",
    "check",
    "reference",
]

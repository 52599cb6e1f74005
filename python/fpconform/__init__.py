"""Judges FP8 and MX kernels against an exact reference. docs/python.md is the manual."""

from fpconform import _core, reference
from fpconform._core import UsageError
from fpconform._judge import ConformanceError, Verdict, WeakVerdictWarning, assert_conforms
from fpconform._kernel import Problem
from fpconform._suite import Limits, NothingJudged, Report, cases, check

__version__ = _core.version
__all__ = [
    "ConformanceError",
    "Limits",
    "NothingJudged",
    "Problem",
    "Report",
    "UsageError",
    "Verdict",
    "WeakVerdictWarning",
    "assert_conforms",
    "cases",
    "check",
    "reference",
]

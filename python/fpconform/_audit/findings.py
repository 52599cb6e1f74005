"""What one check of a call has found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fpconform._audit.comparing import Comparison

# Grossly wrong outputs would have passed, and the user has not allowed that.
TOO_WEAK = "too weak"
_GROSS = 0.25

KERNEL = "kernel"
WEIGHTS = "stored weights"
ACTIVATIONS = "activation scales"
CODE = "own code"
COMPILER = "compiled code"
NAN = "NaN"


@dataclass(frozen=True)
class Finding:
    status: str  # "pass", "weak", TOO_WEAK or "fail"
    text: str = ""
    cause: str = ""
    caught_error: float | None = None
    error: float | None = None  # relative
    allowed: float | None = None
    json: str = ""  # the engine's report, if the verdict is its own
    is_from_input: bool = False  # it failed on an input that its kernel is not meant for


def finding_of(comparison: "Comparison", cause: str = "", text: str = "", is_derived: bool = True) -> Finding:
    """A limit that is not derived from the formats has been measured on noisy runs."""
    figures = (comparison.caught_error, comparison.error, comparison.allowed)
    if comparison.is_wrong:
        return Finding("fail", text, cause, *figures)
    if comparison.caught_error >= 1 and not is_derived and comparison.error > _GROSS:
        return Finding(
            TOO_WEAK, "Rounding alone changes its results so much that they cannot be checked.", "", *figures
        )
    if comparison.caught_error >= 1:
        return Finding("weak", "its formats alone may lose all of these values", "", *figures)
    return Finding("pass", "", "", *figures)

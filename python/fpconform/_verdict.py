"""The verdict on one call."""

from dataclasses import dataclass


class WeakVerdictWarning(UserWarning):
    """A weak verdict was returned: allow_weak let it through, or all values are zero or not finite."""


@dataclass(frozen=True)
class Verdict:
    status: str  # "pass" or "weak"
    text: str
    outputs: int
    pinned: int  # outputs with one right value
    caught_error: float  # the smallest relative error in every output that would have failed
    unjudged: int = 0  # further outputs, for which these inputs settle no value
    is_too_weak: bool = False  # grossly wrong outputs would have passed, or an error that must be caught
    is_proven: bool = True  # Otherwise the limits come from replays of a reference, and are statistical.

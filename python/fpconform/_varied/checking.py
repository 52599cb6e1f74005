"""Runs a kernel's generated cases, and hands their results to the gate."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fpconform import _core
from fpconform._declaring import Declaring
from fpconform._devices import INTERPRETER_NOTE, is_triton_interpreted
from fpconform._report import Report
from fpconform._varied.case import Case, Selection
from fpconform._varied.findings import examine
from fpconform._varied.hazards import HUNTS
from fpconform._varied.plan import TIERS, Plan
from fpconform._varied.source import Source
from fpconform._varied.subject import Subject
from fpconform._varied.trying import Bench, Outcome

_SECONDS_OF_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# Failures keep this share of a budget for their diagnosis.
_SHARE_OF_DIAGNOSIS = 0.25


def _seconds_of(budget: str | int) -> int:
    match = re.fullmatch(r"0*([1-9]\d{0,4}|100000)([smhd]?)", str(budget).lower())
    if not match:
        raise _core.UsageError(
            f"budget is '{budget}': use a whole number up to 100000 with s, m, h or d, such as 30m"
        )
    return int(match[1]) * _SECONDS_OF_UNIT[match[2]]


def name_of(function: Any, otherwise: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


class _Session:
    """Runs each case once, while there is time."""

    def __init__(self, bench: Bench, selection: Selection, seconds: float) -> None:
        self._bench, self._selection, self._seconds = bench, selection, seconds
        self.start = time.monotonic()
        self.outcomes: dict[Case, Outcome] = {}
        self._has_failure = False

    def has_time(self, kept_share: float = 0) -> bool:
        return time.monotonic() - self.start < self._seconds * (1 - kept_share)

    def may_run(self) -> bool:
        return not self._bench.loss and self.has_time(_SHARE_OF_DIAGNOSIS * self._has_failure)

    def attempt(self, case: Case, aim: str = "") -> Outcome:
        if case in self.outcomes:
            return self.outcomes[case]
        if self._selection.leaves_out(case):
            # The user may know that it would bring the process down.
            outcome = Outcome(case, {"status": "unsupported"})
        elif self.outcomes and not self._bench.loss and not self.may_run():
            outcome = Outcome(
                case, {"status": "skipped", "reason": "the budget had no time for it", "left_out": True}
            )
        else:
            outcome = self._bench.attempt(case)
        outcome.result["hunts"] = aim or HUNTS[case.kind]
        self._has_failure |= outcome.status == "fail"
        self.outcomes[case] = outcome
        return outcome


def check_by_reference(
    kernel: Callable[..., Any],
    patterns: Sequence[str],
    reference: Callable[..., Any],
    inputs: Callable[..., Any],
    *,
    multiples: Mapping[str, int],
    fixed: Sequence[str],
    tier: str,
    seed: int,
    device: Any,
    declaring: Declaring,
    budget: str | int | None,
    shrink: bool,
    around_id: tuple[str, str],
) -> Report:
    """`around_id` is what stands before and after a case's id in the call that runs it again."""
    tier = str(tier).lower()
    if tier not in TIERS:
        raise _core.UsageError(f"tier is '{tier}': use {', '.join(TIERS)}")
    if type(seed) is not int or not 0 <= seed < 2**64:
        raise _core.UsageError(f"seed is {seed!r}: use a whole number from 0 up")
    if not callable(kernel):
        raise _core.UsageError(f"the kernel is a {type(kernel).__name__}, and no function")
    seconds = None if budget is None else _seconds_of(budget)
    _core.check_settings(declaring.settings())
    # Tensors that are made in inference mode do not count their writes.
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        source = Source(inputs, seed, multiples, [fixed] if isinstance(fixed, str) else list(fixed))
        selection = Selection(patterns, source.example)
        subject = Subject(reference, source, device)
        unrepeated = subject.unrepeated()
        bench = Bench(kernel, subject, declaring)
        session = _Session(bench, selection, seconds or math.inf)
        plan = Plan(subject, tier, session.attempt, selection.takes, session.may_run)
        for case in selection.named:
            subject.require_known(case)
            session.attempt(case)
        if selection.wanted:
            plan.run()
        # A case that ran only to find the legal shapes is reported if it broke the GPU.
        outcomes = [
            each
            for case, each in session.outcomes.items()
            if selection.takes(case) or (bench.loss and each.status == "fail")
        ]
        if not outcomes:
            raise _core.UsageError(f"the patterns select no case of the {tier} tier for this reference")

        def rerun(case: Case) -> str:
            return repr(str(case))[1:-1].join(around_id)

        examine(bench, outcomes, shrink, session.has_time, rerun)
        whole = bench.heading()
    backend = whole["backends"][0]
    backend["name"] = f"python:{name_of(reference, 'reference')}"
    backend["notes"] = [
        "The limits are statistical: they come from replays of the reference.",
        *plan.notes,
        *(
            f"inputs gives another {name} for the same seed, so a rerun has other values."
            for name in unrepeated
        ),
        *[INTERPRETER_NOTE] * is_triton_interpreted(),
    ]
    results = [_result_of(each, backend, rerun(each.case)) for each in outcomes]
    whole |= {
        "tier": tier,
        "seed": seed,
        "patterns": list(patterns),
        "planned": len(results),
        "results": results,
    }
    whole |= {"seconds": time.monotonic() - session.start, "faults": [bench.loss] * bool(bench.loss)}
    return Report(*_core.join([(json.dumps(whole | ({"budget": seconds} if seconds else {})), "")]))


def _result_of(outcome: Outcome, backend: Mapping[str, Any], rerun: str) -> dict[str, Any]:
    result = {key: value for key, value in outcome.result.items() if key != "read_as"}
    evidence = "none" if outcome.status in ("unsupported", "skipped") else backend["evidence"]
    place = {"backend": backend["name"], "target": backend["target"], "evidence": evidence}
    return result | place | {"case": str(outcome.case), "rerun": rerun}

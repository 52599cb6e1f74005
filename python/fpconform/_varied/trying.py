"""Runs the kernel on one case, and has its outputs judged."""

import json
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from fpconform import _gpu_health
from fpconform._core import UsageError
from fpconform._declaring import Declaring
from fpconform._replay.judging import judge_record
from fpconform._replay.outputs import MismatchError
from fpconform._replay.record import Arguments
from fpconform._varied.case import Case, ordinary, resized
from fpconform._varied.layouts import Watch
from fpconform._varied.source import bytes_of, copied, replaced, tensors_in
from fpconform._varied.subject import Expectation, Subject, outputs_of

Result = dict[str, Any]


@dataclass
class Outcome:
    case: Case
    result: Result  # It has the keys of a result in the JSON report.
    cost: float = 0  # It is 0 if the reference did not run.
    # A failure keeps these, since neither the kernel nor `make` is sure to repeat itself.
    arguments: Arguments | None = field(default=None, repr=False)
    wrong_outputs: Any = field(default=None, repr=False)

    @property
    def status(self) -> str:
        return str(self.result["status"])

    @property
    def was_taken(self) -> bool:
        return self.status != "unsupported"

    @property
    def symptom(self) -> str:
        """Returns how a failure shows."""
        if self.wrong_outputs is not None:
            return "wrong-value"
        return str(self.result["failure"]["findings"][0]["symptoms"][0])


class _LaunchError(RuntimeError):
    """The kernel returned as if it had worked, so it has not declined the case."""


def _described(error: BaseException, with_place: bool = False) -> str:
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".removesuffix(": ")
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename != __file__]
    own = [each for each in frames if each.filename == frames[0].filename]
    return f"{text} ({own[-1].filename}:{own[-1].lineno})" if own and with_place else text


def _failure(symptom: str, reason: str) -> Result:
    findings = [{"symptoms": [symptom], "count": 1}]
    failure = {"wrong": 0, "part": 0, "variant": 0, "findings": findings, "examples": []}
    return {"status": "fail", "reason": reason, "failure": failure}


class Bench:
    def __init__(self, kernel: Callable[..., Any], subject: Subject, declaring: Declaring) -> None:
        self._kernel, self.subject, self._declaring = kernel, subject, declaring
        self.example = ordinary(subject.source.example)
        self._gpu = next((each.device for each in subject.tensors.values() if each.is_cuda), None)
        self._heading: Result | None = None
        self.loss = ""  # It is set once the GPU has broken.
        if self._gpu is not None:
            # Nothing can be judged once the GPU has broken.
            self.heading()

    def heading(self) -> Result:
        """Returns a report of one verdict, which says where it ran and under what declaration."""
        if self._heading is None:
            expectation = Expectation(self.subject.function, self.subject.inputs(self.example))
            self._judge(self.example, expectation, expectation.reference.result)
        assert self._heading is not None
        return self._heading

    def attempt(self, case: Case, arguments: Arguments | None = None) -> Outcome:
        start, outcome = time.monotonic(), Outcome(case, {}, arguments=arguments)
        outcome.result = {"status": "skipped", "reason": self.loss} if self.loss else self._result_of(outcome)
        outcome.result["seconds"] = time.monotonic() - start
        if outcome.status != "fail":
            outcome.arguments = None
        return outcome

    def explained(self, outcome: Outcome) -> Result:
        expectation = Expectation(self.subject.function, outcome.arguments or {})
        return self._judge(outcome.case, expectation, outcome.wrong_outputs, explains=True)[0]

    def _result_of(self, outcome: Outcome) -> Result:
        case, is_example = outcome.case, outcome.case == self.example
        try:
            arguments = outcome.arguments = outcome.arguments or self.subject.inputs(case)
            expectation = Expectation(self.subject.function, arguments)
        except Exception as error:
            if is_example:
                raise
            return {"status": "unsupported", "reason": f"inputs or the reference raises {_described(error)}"}
        outcome.cost = expectation.cost
        if not is_example and (reason := self.subject.why_undefined(case, expectation)):
            return {"status": "weak", "reason": reason}
        try:
            got, trespass = self._launch(case, arguments, expectation)
        except (Exception, SystemExit) as error:
            return self._result_of_error(error, is_example)
        if trespass:
            return _failure(*trespass)
        try:
            result, _ = self._judge(case, expectation, got)
            if result["status"] == "fail" and not is_example and (reason := self._excuse(case, expectation)):
                return {"status": "weak", "reason": reason}
        except MismatchError as error:
            return _failure("error", str(error))
        except UsageError as error:
            if is_example:
                raise
            return {"status": "unsupported", "reason": f"it cannot be judged: {error}"}
        if result["status"] == "fail" and result["failure"]["findings"][0]["symptoms"] != ["too-weak"]:
            outcome.wrong_outputs = got
        return result

    def _result_of_error(self, error: BaseException, is_example: bool) -> Result:
        lasting = "" if self._gpu is None else _gpu_health.lasting_error(self._gpu)
        if lasting and not _gpu_health.is_passing(lasting):
            self.loss = f"{self._gpu} is unusable until this process ends, after an earlier error: {lasting}"
        if isinstance(error, _LaunchError):
            return _failure("error", f"the kernel left an error on {self._gpu}: {error}")
        if is_example or self.loss:
            return _failure("error", _described(error, with_place=True))
        return {"status": "unsupported", "reason": f"the kernel declines with {_described(error)}"}

    def _launch(self, case: Case, arguments: Arguments, expectation: Expectation) -> tuple[Any, Any]:
        """Returns the outputs, and what else the kernel wrote."""
        own = self._after_history(case, copied(arguments))
        watch, tensors = Watch(own), tensors_in(own)
        result = self._kernel(**own)
        if self._gpu is not None and (error := _gpu_health.pending_error(self._gpu)):
            raise _LaunchError(error)
        got = outputs_of(result if expectation.returns else None, tensors, expectation.written)
        kept = pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), got)
        return kept, watch.trespass(expectation.written)

    def _after_history(self, case: Case, arguments: Arguments) -> Arguments:
        """Makes the calls that come before the one that is judged, and returns that one's arguments."""
        names, multiples = {edit.name for edit in case.edits}, self.subject.source.multiples
        for name, factor in (("after-larger", 2), ("after-smaller", 0.5)):
            # The kernel may decline some axis, so each is tried alone.
            for axis, size in case.shape if name in names else ():
                other = max(int(factor * (size // multiples[axis] + 0.5)), 1) * multiples[axis]
                with suppress(Exception):
                    self._kernel(**self.subject.inputs(ordinary(resized(case.shape, axis, other)), turn=1))
        if "same-addresses" in names:
            earlier = self.subject.inputs(case, turn=1)
            old, new = tensors_in(earlier), tensors_in(arguments)
            alike = [
                name for name in new if name in old and bytes_of(old[name]).shape == bytes_of(new[name]).shape
            ]
            wanted = {name: bytes_of(new[name]).clone() for name in alike}
            for name in alike:
                bytes_of(new[name]).copy_(bytes_of(old[name]))
                earlier = (
                    replaced(earlier, old[name], new[name]) if old[name].shape == new[name].shape else earlier
                )
            self._kernel(**earlier)
            for name in alike:
                bytes_of(new[name]).copy_(wanted[name])
                # A cache that is keyed by a tensor's version is right, and must see this write.
                torch.autograd.graph.increment_version(new[name])
                new[name].grad = None
        return arguments

    def _judge(
        self, case: Case, expectation: Expectation, got: Any, explains: bool = False
    ) -> tuple[Result, bool]:
        """Returns the result, and whether gross errors would have passed."""
        reference = expectation.reference
        if got is None:
            raise MismatchError("the kernel returns nothing, and the reference does")
        # Hazards give up strength on purpose, so the user's demand for it holds for the user's data.
        declaring = self._declaring if case == self.example else replace(self._declaring, must_catch=None)
        verdict, text = judge_record(
            reference.record,
            got,
            declaring,
            allow_weak=True,
            explains=explains,
            again=reference.again,
            own=reference.result,
        )
        report = json.loads(text)
        self._heading = self._heading or report
        return report["results"][0], verdict.is_too_weak

    def _excuse(self, case: Case, expectation: Expectation) -> str:
        """Returns why a failure on these inputs would say nothing about the kernel."""
        result, is_too_weak = self._judge(case, expectation, expectation.reference.result)
        if result["status"] == "fail":
            return "the reference's own output fails on these inputs"
        return "the reference is ill-conditioned on these inputs" if is_too_weak else ""

"""Runs the kernel on the cases that the engine asks for, and has its outputs judged."""

import json
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fpconform import _gpu_health
from fpconform._core import Case, Example, Setup, UsageError
from fpconform._declaring import Declaring
from fpconform._devices import INTERPRETER_NOTE, call_settings, is_triton_interpreted
from fpconform._replay import operators
from fpconform._replay.judging import judge_record
from fpconform._replay.outputs import MismatchError, tensors_of
from fpconform._replay.record import Arguments
from fpconform._varied import flow, launching
from fpconform._varied.launching import Launcher, LaunchError
from fpconform._varied.source import Source
from fpconform._varied.subject import Expectation, Subject


@dataclass
class Outcome:
    """It has the JSON report of a verdict, or else a reason, and for a failure its symptom."""

    status: str
    reason: str = ""
    symptom: str = "error"
    json: str = ""
    is_too_weak: bool = False
    cost: float = 0  # It is 0 if the reference did not run.
    # A failure keeps these, since neither the kernel nor `make` is sure to repeat itself.
    given: tuple[Case, Arguments] | None = field(default=None, repr=False)
    wrong_outputs: Any = field(default=None, repr=False)


def _described(error: BaseException, with_place: bool = False) -> str:
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    users = [each for each in frames if each.filename not in (__file__, launching.__file__)]
    own = [each for each in users if each.filename == users[0].filename]
    return f"{text} ({own[-1].filename}:{own[-1].lineno})" if own and with_place else text


class Bench:
    """engine/varied/bench.h says what the engine asks of it."""

    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        source: Source,
        in_place: Mapping[str, str],
        device: Any,
        declaring: Declaring,
        around_id: tuple[str, str],
    ) -> None:
        self._reference, self._source, self._in_place, self._device = reference, source, in_place, device
        self._declaring, self._around_id = declaring, around_id
        self._example = source.parameters.example
        self._subjects: dict[str, Subject] = {}
        subject = self._subject_at(self._example)
        launching.require_alike(in_place, subject)
        self._gpu = next((each.device for each in subject.tensors.values() if each.is_cuda), None)
        self._launcher = Launcher(kernel, in_place, self._gpu)
        self.loss = ""
        name = getattr(reference, "__name__", "")
        self.name = f"python:{name if name.isidentifier() else 'reference'}"
        out = next(iter(tensors_of(subject.expectation.reference.result).values()))
        has_products = any(step.name in operators.FACTORS for step in subject.expectation.record.steps)
        self.settings = call_settings(out, {}, declaring, has_products, True)
        self.notes = [
            f"inputs gives another {name} for the same seed, so a rerun has other values."
            for name in subject.unrepeated()
        ] + [INTERPRETER_NOTE] * is_triton_interpreted()

    def _subject_at(self, setup: Setup) -> Subject:
        key = repr(setup.options)
        if key not in self._subjects:
            example = self._example.with_options(setup.options)
            self._subjects[key] = Subject(
                self._reference, self._source, self._in_place, self._device, example
            )
        return self._subjects[key]

    def example(self, setup: Setup) -> Example:
        return self._subject_at(setup).example

    def rerun_of(self, case_id: str) -> str:
        return repr(case_id)[1:-1].join(self._around_id)

    def magnitudes_in(self, case: Case) -> flow.Magnitudes | None:
        try:
            arguments = self._subject_at(case.setup).inputs(case)
            return flow.magnitudes_in(Expectation(self._reference, arguments).record)
        except Exception:
            # A reference may refuse values by any exception, and the search then goes elsewhere.
            return None

    def has_unread(self, case: Case) -> bool:
        try:
            subject = self._subject_at(case.setup)
            return bool(subject.unread(subject.inputs(case)))
        except Exception:
            # The case will meet the same error, and report it.
            return True

    def attempt(self, case: Case, turn: int, arguments: Arguments | None = None) -> Outcome:
        try:
            subject = self._subject_at(case.setup)
            arguments = arguments or subject.inputs(case, turn)
            expectation = Expectation(self._reference, arguments)
        except Exception as error:
            if self._is_example(case):
                raise
            return Outcome("unsupported", f"inputs or the reference raises {_described(error)}")
        outcome = self._outcome_of(case, subject, arguments, expectation)
        outcome.cost = expectation.cost
        if outcome.status == "fail":
            outcome.given = case, arguments
        return outcome

    def fails_again(self, failure: Outcome) -> bool:
        assert failure.given is not None
        return self.attempt(failure.given[0], 0, failure.given[1]).status == "fail"

    def explained(self, failure: Outcome) -> Outcome:
        assert failure.given is not None
        case, arguments = failure.given
        return self._judge(
            case, Expectation(self._reference, arguments), failure.wrong_outputs, explains=True
        )

    def _is_example(self, case: Case) -> bool:
        return str(case) == str(self._example.ordinary())

    def _outcome_of(
        self, case: Case, subject: Subject, arguments: Arguments, expectation: Expectation
    ) -> Outcome:
        is_example = self._is_example(case)
        if not is_example and (reason := subject.why_undefined(case, expectation)):
            return Outcome("weak", reason)
        try:
            launches = self._launcher.launches(case, subject, arguments, expectation)
        except (Exception, SystemExit) as error:
            return self._outcome_of_error(error, is_example)
        for got, trespass in launches:
            if trespass:
                return Outcome("fail", trespass[1], trespass[0])
            outcome = self._outcome_of_outputs(case, expectation, got)
            if outcome.status == "fail":
                break
        return outcome

    def _outcome_of_outputs(self, case: Case, expectation: Expectation, got: Any) -> Outcome:
        is_example = self._is_example(case)
        try:
            outcome = self._judge(case, expectation, got)
            if outcome.status == "fail" and not is_example and (reason := self._excuse(case, expectation)):
                return Outcome("weak", reason)
        except MismatchError as error:
            return Outcome("fail", str(error))
        except UsageError as error:
            if is_example:
                raise
            return Outcome("unsupported", f"it cannot be judged: {error}")
        if outcome.status == "fail":
            outcome.wrong_outputs = got
        return outcome

    def _outcome_of_error(self, error: BaseException, is_example: bool) -> Outcome:
        lasting = "" if self._gpu is None else _gpu_health.lasting_error(self._gpu)
        if lasting and not _gpu_health.is_passing(lasting):
            self.loss = f"{self._gpu} is unusable until this process ends, after an earlier error: {lasting}"
        if isinstance(error, LaunchError):
            return Outcome("fail", f"the kernel left an error on {self._gpu}: {error}")
        if is_example or self.loss:
            return Outcome("fail", _described(error, with_place=True))
        return Outcome("unsupported", f"the kernel declines with {_described(error)}")

    def _judge(self, case: Case, expectation: Expectation, got: Any, explains: bool = False) -> Outcome:
        reference = expectation.reference
        if got is None:
            raise MismatchError("the kernel returns nothing, and the reference does")
        # Hazards give up strength on purpose, so the user's demand for it holds for the user's data.
        declaring = self._declaring if self._is_example(case) else replace(self._declaring, must_catch=None)
        verdict, text = judge_record(
            reference.record,
            got,
            declaring,
            allow_weak=True,
            explains=explains,
            again=reference.again,
            own=reference.result,
        )
        status = json.loads(text)["results"][0]["status"]
        return Outcome(status, json=text, is_too_weak=verdict.is_too_weak)

    def _excuse(self, case: Case, expectation: Expectation) -> str:
        """Returns why a failure on these inputs would say nothing about the kernel."""
        own = self._judge(case, expectation, expectation.reference.result)
        if own.status == "fail":
            return "the reference's own output fails on these inputs"
        return "the reference is ill-conditioned on these inputs" if own.is_too_weak else ""

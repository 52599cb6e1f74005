"""Judges outputs by a reference: records it, replays it, and has a failure explained."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fpconform import _core
from fpconform._declaring import Declaring
from fpconform._devices import call_settings
from fpconform._replay import operators, outputs, reproducer
from fpconform._replay.explanation import Explanation, explain
from fpconform._replay.record import Record, Tensor
from fpconform._replay.recorder import Chooser, Recorder
from fpconform._replay.trial import Trial
from fpconform._replay.turns import Again
from fpconform._verdict import Verdict

Reproducers = str | os.PathLike[str] | None


@contextmanager
def _plain_pytorch() -> Iterator[None]:
    """The caller's autocast, default device and modes are for the reference, and not for its replays."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.inference_mode(),
        torch._C._DisableAutocast(),
    ):
        yield


def _eagerly() -> AbstractContextManager[None]:
    """Under a dispatch mode, torch.compile would give up on a function for good."""
    return cast(AbstractContextManager[None], torch.compiler.set_stance("force_eager"))


class Reference:
    """A user's function of no arguments, which runs once unless a choice needs another way through it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        if not callable(function):
            raise _core.UsageError(
                f"reference is a {type(function).__name__}: give a function, as in reference=lambda: f(x, "
                "w), so that its steps can be followed"
            )
        self._function = function
        self._first = Recorder(stops_reference=True)
        self._is_inference = torch.is_inference_mode_enabled()
        self._has_gradients = torch.is_grad_enabled()
        self._autocast = [
            (kind, torch.get_autocast_dtype(kind))
            for kind in ("cpu", "cuda")
            if torch.is_autocast_enabled(kind)
        ]
        with _eagerly(), self._first:
            self.result = function()
        self.record = self._first.finish(self.result)

    def again(self, chooser: Chooser) -> Record | None:
        """Runs it from the state in which it first ran, and then puts back the state that it left."""
        recorder = Recorder(chooser, stops_reference=True)
        left = [(memory, memory.clone()) for memory, _ in self._first.storages.overwritten]
        try:
            for memory, before in self._first.storages.overwritten:
                memory.copy_(before)
            with self._as_at_first(), _eagerly(), recorder:
                result = self._function()
            record = recorder.finish(result)
            # The record must not read memory that is about to change again.
            for buffer in record.buffers:
                if buffer.contents is not None and any(each.data_ptr() == buffer.address for each, _ in left):
                    buffer.contents = buffer.contents.clone()
        finally:
            for memory, contents in [*recorder.storages.overwritten, *left]:
                memory.copy_(contents)
        return None if recorder.storages.reads_results_of(self._first.storages) else record

    @contextmanager
    def _as_at_first(self) -> Iterator[None]:
        with torch.inference_mode(self._is_inference), torch.set_grad_enabled(self._has_gradients):
            if not self._autocast:
                yield
                return
            with torch.autocast(*self._autocast[-1]):
                yield


def judge_reference(
    function: Callable[[], Any], out: Any, declaring: Declaring, **options: Any
) -> tuple[Verdict, str]:
    """Takes the options of `judge_record`."""
    tensors = outputs.tensors_of(out)
    # The reference may overwrite the memory in which the kernel left its outputs.
    kept = {name: tensor.clone() for name, tensor in tensors.items()}
    reference = Reference(function)
    outputs.require_independence(reference.record, outputs.paired(reference.record, tensors))
    return _judge(reference.record, kept, declaring, again=reference.again, own=reference.result, **options)


def judge_record(record: Record, out: Any, declaring: Declaring, **options: Any) -> tuple[Verdict, str]:
    """Returns the verdict on outputs, and its JSON report. The record's choices are held as they were."""
    return _judge(record, outputs.tensors_of(out), declaring, **options)


def _judge(
    record: Record,
    tensors: Mapping[str, Tensor],
    declaring: Declaring,
    *,
    allow_weak: bool = False,
    reproducers: Reproducers = None,
    explains: bool = True,
    settings: Mapping[str, Any] | None = None,
    again: Again | None = None,
    own: Any = None,
) -> tuple[Verdict, str]:
    """Without `explains`, a failure has no cause and no advice, and costs little more than a pass."""
    tensors = outputs.paired(record, tensors)
    has_products = any(step.name in operators.FACTORS for step in record.steps)
    of_call = call_settings(
        next(iter(tensors.values())), dict(settings or {}), declaring, has_products, allow_weak
    )
    with _plain_pytorch():
        got = {name: tensor.cpu() for name, tensor in tensors.items()}
        arithmetic = _core.Arithmetic(of_call)

        def trial_under(setting: tuple[str, str], numbers: frozenset[int] | None) -> Trial:
            looser = _core.Arithmetic([*(each for each in of_call if each[0] != setting[0]), setting])
            exceptions = dict.fromkeys(numbers or (), looser)
            return Trial(
                record,
                got,
                arithmetic if numbers else looser,
                again,
                trial.takes_all,
                exceptions,
                trial.alternatives,
            )

        trial = Trial(record, got, arithmetic, again).replay()
        if trial.handover.has_more and (trial.call.has_failed() or trial.call.is_weak()):
            by_stages = Trial(record, got, arithmetic, again, takes_all=True).replay()
            if not (trial.call.has_failed() and (by_stages.call.has_failed() or by_stages.call.is_weak())):
                trial = by_stages
        _require_no_draws(trial)
        explanation = (
            explain(trial, trial_under, trial.call.has_failed() and outputs.are_equal(got, own))
            if explains
            else Explanation()
        )
        explanation.notes += [each.note for each in trial.outputs.values() if each.note]
        if reproducers and trial.call.has_failed():
            target = dict(of_call).get("ran_on")
            reproducer.save(Path(reproducers), record, got, declaring, target, explanation)
        fields, json = trial.call.verdict(trial.arithmetic, explanation)
    return replace(Verdict(**fields), is_proven=trial.call.replays() == 0), json


def _require_no_draws(trial: Trial) -> None:
    if not trial.call.has_failed():
        return
    for number in trial.program.inputs:
        if drawn_by := trial.program.record.buffers[number].drawn_by:
            raise _core.UsageError(
                f"the outputs differ from the reference, which draws random numbers with aten::{drawn_by}. "
                "Draw them before, and give the same ones to the kernel and the reference"
            )

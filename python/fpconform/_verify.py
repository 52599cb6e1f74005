"""Verifying one output that the caller already has."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fpconform import _core
from fpconform._arrays import as_bits, format_of
from fpconform._declaring import Declaration, Declaring, Presets
from fpconform._devices import INTERPRETER_NOTE, call_settings, is_triton_interpreted
from fpconform._report import ConformanceError, WeakVerdictError, with_preset
from fpconform._session import SESSION
from fpconform._signatures import ATTRIBUTES, TENSORS, uses_accumulator
from fpconform._verdict import Verdict as Verdict
from fpconform._verdict import WeakVerdictWarning


def split_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, tuple[str, Any]], list[tuple[str, str]]]:
    """Splits keyword arguments into tensors and settings."""
    tensors, settings = {}, []
    for key, value in arguments.items():
        if value is None:
            continue
        if key.endswith("_format") and not isinstance(value, str):
            settings.append((key, format_of(value)))
        elif key in ATTRIBUTES and ATTRIBUTES[key].is_block and not isinstance(value, str):
            settings.append((key, "x".join(map(str, value))))
        elif isinstance(value, str) or key in ATTRIBUTES:
            settings.append((key, str(value)))
        elif key in TENSORS and TENSORS[key].holds_draws and isinstance(value, int):
            tensors[key] = as_bits(np.uint32(value % 2**32))
        else:
            tensors[key] = as_bits(value)
    return tensors, settings


def verify_arguments(
    arguments: Mapping[str, Any], declaring: Declaring, allow_weak: bool = True
) -> tuple[Verdict, str]:
    """Hands a call's tensors and settings to the engine. Returns the verdict, and its JSON report."""
    given = {key: value for key, value in arguments.items() if value is not None}
    has_products = uses_accumulator(given.get("op"), given)
    of_call = {key: given.pop(key) for key in ("ran_on",) if key in given}
    tensors, settings = split_arguments(given)
    settings += call_settings(given["out"], of_call, declaring, has_products, allow_weak)
    fields, json = _core.verify_tensors(tensors, settings)
    verdict = Verdict(**fields)
    if verdict.status != "fail" or verdict.is_too_weak:
        return verdict, json
    return replace(
        verdict, text=verdict.text if declaring.is_given() else with_preset(verdict.text, json)
    ), json


def assert_conforms(
    out: Any,
    *,
    reference: Callable[[], Any] | None = None,
    like: Presets | None = None,
    accumulator: str | None = None,
    declare: Declaration | None = None,
    worst_case: bool = False,
    must_catch: float | None = None,
    allow_weak: bool = False,
    reproducers: str | os.PathLike[str] | None = "fpconform-reproducers",
    **inputs: Any,
) -> Verdict:
    """Raises ConformanceError unless every element of `out` is right for the inputs.

    `reference` is a function without arguments that computes `out` with PyTorch, as in lambda: f(x, w). Both
    may be tuples. A failure leaves a script in the folder `reproducers`. docs/any-kernel.md has the rules.

    Without a reference, tensors are named as in docs/operations.md: a, b, scale_a, x and so on. Text settles
    what their shapes and dtypes leave open, as in op="mul" or b_layout="kn". `ran_on` defaults to out's
    device. That target and the operands give the default accumulator.

    `like` names a preset. `worst_case` turns the sharp tests off. With `must_catch`, a verdict fails unless
    it would have caught that relative error. If grossly wrong outputs would have passed, the error is a
    WeakVerdictError, unless `allow_weak` is true.
    """
    __tracebackhide__ = True
    declaring = Declaring(like, declare, accumulator, worst_case, must_catch)
    if reference is None:
        verdict, json = verify_arguments({"out": out, **inputs}, declaring, allow_weak)
    else:
        # Only this way of judging needs PyTorch.
        from fpconform._replay.judging import judge_reference

        verdict, json = judge_reference(
            reference, out, declaring, allow_weak=allow_weak, reproducers=reproducers, settings=inputs
        )
    SESSION.tell(json)
    if verdict.status == "fail":
        if verdict.is_too_weak:
            raise WeakVerdictError(verdict.text)
        raise ConformanceError(verdict.text + f"\n  note      {INTERPRETER_NOTE}" * is_triton_interpreted())
    if verdict.status == "weak":
        warnings.warn(verdict.text, WeakVerdictWarning, stacklevel=2)
    return verdict

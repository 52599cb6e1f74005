"""Verifying one output that the caller already has."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fpconform import _core
from fpconform._arrays import as_bits, format_of
from fpconform._declaring import Declaration, Declaring, Presets
from fpconform._devices import INTERPRETER_NOTE, device_of, is_triton_interpreted
from fpconform._report import ConformanceError, WeakVerdictError, with_preset
from fpconform._session import SESSION
from fpconform._signatures import ATTRIBUTES, TENSORS, uses_accumulator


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
    device = device_of(given["out"])
    if uses_accumulator(given.get("op"), given) and not _core.fp8_of_target(str(given.get("ran_on")).lower()):
        declaring.require_accumulator(device.accumulator if device else None)
    if device:
        given.setdefault("ran_on", device.target)
    tensors, settings = split_arguments(given)
    settings += [*declaring.settings(), ("allow_weak", str(bool(allow_weak)))]
    if is_triton_interpreted():
        settings.append(("evidence", "emulated"))
    fields, json = _core.verify_tensors(tensors, settings)
    verdict = Verdict(**fields)
    if verdict.status != "fail" or verdict.is_too_weak:
        return verdict, json
    text = verdict.text if declaring.is_given() else with_preset(verdict.text, json)
    if is_triton_interpreted():
        text += f"\n  note      {INTERPRETER_NOTE}"
    return replace(verdict, text=text), json


def assert_conforms(
    out: Any,
    *,
    like: Presets | None = None,
    accumulator: str | None = None,
    declare: Declaration | None = None,
    worst_case: bool = False,
    must_catch: float | None = None,
    allow_weak: bool = False,
    **inputs: Any,
) -> Verdict:
    """Raises ConformanceError unless every element of `out` is right for the inputs.

    Tensors are named as in docs/operations.md: a, b, scale_a, x and so on. Text settles what their shapes and
    dtypes leave open, as in op="mul" or b_layout="kn". `ran_on` defaults to out's device. That target
    and the operands give the default accumulator.

    `like` names a preset. `worst_case` turns the sharp tests off. With `must_catch`, a verdict fails unless
    it would have caught that relative error. If grossly wrong outputs would have passed, the error is a
    WeakVerdictError, unless `allow_weak` is true.
    """
    __tracebackhide__ = True
    verdict, json = verify_arguments(
        {"out": out, **inputs}, Declaring(like, declare, accumulator, worst_case, must_catch), allow_weak
    )
    SESSION.tell(json)
    if verdict.status == "fail":
        raise (WeakVerdictError if verdict.is_too_weak else ConformanceError)(verdict.text)
    if verdict.status == "weak":
        warnings.warn(verdict.text, WeakVerdictWarning, stacklevel=2)
    return verdict

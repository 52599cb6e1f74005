"""Running the generated cases on a callable."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fpconform import _core
from fpconform._declaring import Declaration, Declaring, Presets
from fpconform._devices import HOST, INTERPRETER_NOTE, describe, is_triton_interpreted
from fpconform._kernel import Adapter, Problem, Reply
from fpconform._parameters import Parameters
from fpconform._report import NOTHING_JUDGED, Report, raise_unless_passed, summary_of, with_fault, with_preset
from fpconform._session import SESSION
from fpconform._signatures import FEATURES, TENSORS

# Each is "1x7168x2112" or (1, 7168, 2112).
Shapes = Sequence[str | Sequence[int]]


@dataclass(frozen=True)
class Limits:
    """What a kernel takes. Outside matmul, m is for rows and k for the last dimension."""

    m: int = 1
    n: int = 1
    k: int = 1
    alignment: int = 1  # of every row, in bytes
    batches: bool = False
    strides: bool = False
    layouts: Mapping[str, str] = field(default_factory=dict, hash=False)  # as {"scale_a": "tiled-128x4"}
    understands: Sequence[str] = ()  # words that neither its patterns nor its parameters spell


def _facts(limits: Limits, understood: Sequence[str]) -> Reply:
    # Whether it takes an optional tensor shows in the kernel's parameters.
    features = [*FEATURES, *(name for name in ("batches", "strides") if getattr(limits, name))]
    if unknown := [tensor for tensor in limits.layouts if tensor not in TENSORS]:
        raise _core.UsageError(f"Limits has a layout for {unknown[0]}, and no operation has such a tensor")
    said = limits.understands
    multiples = [(f"multiple.{axis}", str(getattr(limits, axis))) for axis in "mnk"]
    return [
        *multiples,
        ("alignment", str(limits.alignment)),
        ("features", ",".join(features)),
        ("understands", ",".join([*understood, *([said] if isinstance(said, str) else said)])),
        *((f"layout.{tensor}", layout) for tensor, layout in limits.layouts.items()),
    ]


def _require_texts(patterns: Sequence[str]) -> None:
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise _core.UsageError("each pattern is an argument of its own: for a list of them, write *patterns")


def _words_in(patterns: Sequence[str]) -> list[str]:
    """Whoever spells out an operation or a format knows it. A * does not say so."""
    _require_texts(patterns)
    return [word for pattern in patterns for word in _core.words_spelled_in(pattern)]


def _adapter(
    kernel: Callable[[Problem, Reply], Any], limits: Limits | None, device: Any, understood: Sequence[str]
) -> tuple[Adapter, str | None]:
    facts = _facts(limits or Limits(), understood)
    known = HOST
    if device is not None:
        device = importlib.import_module("torch").device(device)
        known = describe(device)
        facts.append(("device", known.name))
    facts.append(("target", known.target))
    if is_triton_interpreted():
        facts += [("evidence", "emulated"), ("note", INTERPRETER_NOTE)]
    else:
        facts.append(("evidence", known.evidence))
    return Adapter(kernel, facts, device), known.accumulator


def _settings(tier: str | None, declaring: Declaring, default: str | None) -> Reply:
    declaring.require_accumulator(default)
    return [("tier", SESSION.tier if tier is None else tier), *declaring.settings()]


def _reach(seed: int | None, explore: int, shapes: Shapes) -> Reply:
    # One shape is easily given without its list.
    is_one = isinstance(shapes, str) or any(not isinstance(each, str | Iterable) for each in shapes)
    listed: Sequence[Any] = [shapes] if is_one else shapes
    texts = [each if isinstance(each, str) else "x".join(map(str, each)) for each in listed]
    return [
        ("seed", str(SESSION.seed if seed is None else seed)),
        ("explore", str(explore)),
        *(("shape", text) for text in texts),
    ]


def _around_case_id(kernel: Callable[..., Any], arguments: dict[str, Any]) -> tuple[str, str]:
    """The call that runs one case again."""
    name = getattr(kernel, "__name__", "")
    given = [f"{key}={_spelled(value)}" for key, value in arguments.items() if value is not None]
    return f"fpconform.check({name if name.isidentifier() else 'kernel'}, '", f"', {', '.join(given)})"


def _spelled(value: object) -> str:
    if callable(value):
        name = getattr(value, "__name__", "")
        return name if name.isidentifier() else "..."
    if isinstance(value, Limits):
        changed = [
            f"{key}={limit!r}" for key, limit in vars(value).items() if limit != getattr(Limits(), key)
        ]
        return f"fpconform.Limits({', '.join(changed)})"
    return repr(value if isinstance(value, int | float | Mapping | Sequence) else str(value))


def cases(
    *patterns: str,
    tier: str | None = None,
    limits: Limits | None = None,
    device: Any = None,
    like: Presets | None = None,
    accumulator: str | None = None,
    declare: Declaration | None = None,
    seed: int | None = None,
    explore: int = 0,
    shapes: Shapes = (),
) -> list[str]:
    """The ids that the patterns select, fitted to the limits and the accumulator: parameters for pytest."""
    adapter, default = _adapter(lambda problem, reply: None, limits, device, _words_in(patterns))
    settings = _settings(tier, Declaring(like, declare, accumulator), default) + _reach(seed, explore, shapes)
    return _core.list_cases(adapter, list(patterns), settings)


def check(
    kernel: Callable[..., Any],
    *patterns: str,
    reference: Callable[..., Any] | None = None,
    inputs: Callable[..., Any] | None = None,
    multiples: Mapping[str, int] | None = None,
    options: Mapping[str, Sequence[Any]] | None = None,
    fixed: Sequence[str] = (),
    in_place: Mapping[str, str] | None = None,
    tier: str | None = None,
    seed: int | None = None,
    limits: Limits | None = None,
    device: Any = None,
    like: Presets | None = None,
    accumulator: str | None = None,
    declare: Declaration | None = None,
    worst_case: bool = False,
    must_catch: float | None = None,
    waivers: Sequence[str | os.PathLike[str]] = (),
    explore: int = 0,
    shapes: Shapes = (),
    budget: str | int | None = None,
    shrink: bool = True,
    raising: bool = True,
) -> Report:
    """Runs the cases that the patterns select on `kernel`, and raises ConformanceError if one fails.

    The kernel gets a case's tensors by the names of its parameters, as NumPy arrays, or as PyTorch tensors on
    `device`. It returns the outputs, or writes into a parameter `out`. NotImplementedError declines a case.
    The tier is "standard" and the seed 1, unless pytest's options say otherwise. With a `budget`, such as
    "10m" or a number of seconds, the most telling cases run first, and the report says which were left out.

    With a `reference`, the cases come from `inputs`, which returns a dictionary of arguments for both.
    Its integer parameters are the axes, which keep to their `multiples`, and `options` lists the values of
    others. Its floats are varied unless they are `fixed`. `in_place` names the input that an output argument
    may be. docs/any-kernel.md has the rules.
    """
    __tracebackhide__ = True
    declaring = Declaring(like, declare, accumulator, worst_case, must_catch)
    seed = SESSION.seed if seed is None else seed
    arguments = {
        "reference": reference,
        "inputs": inputs,
        "multiples": multiples,
        "options": options,
        "fixed": fixed or None,
        "in_place": in_place,
        "seed": seed,
        "limits": limits,
        "device": device,
        "like": like,
        "accumulator": accumulator,
        "declare": declare,
        "worst_case": worst_case or None,
        "must_catch": must_catch,
    }
    files = [waivers] if isinstance(waivers, str | os.PathLike) else waivers
    of_run = [("shrink", str(bool(shrink))), *(("waivers", os.fspath(path)) for path in files)]
    if budget is not None:
        of_run.append(("budget", str(budget)))
    if reference is not None and inputs is not None:
        _require_texts(patterns)
        _refuse_with_reference(limits=limits, explore=explore, shapes=shapes)
        # Only this way of checking needs PyTorch.
        from fpconform._varied.checking import check_by_reference

        report = check_by_reference(
            kernel,
            patterns,
            reference,
            inputs,
            multiples=multiples or {},
            options=options or {},
            fixed=fixed,
            in_place=in_place or {},
            device=device,
            declaring=declaring,
            settings=[("tier", str(SESSION.tier if tier is None else tier)), ("seed", str(seed)), *of_run],
            around_id=_around_case_id(kernel, arguments),
        )
        SESSION.tell(report.json)
        return _concluded(report, declaring, raising)
    if reference is not None or inputs is not None or multiples or options or fixed or in_place:
        raise _core.UsageError("to check a kernel by its reference, give both reference= and inputs=")
    if not patterns:
        raise _core.UsageError("name the cases that the kernel is for, such as 'matmul/e4m3-e4m3-bf16/row'")
    words = _words_in(patterns)
    parameters = Parameters(kernel, patterns)
    adapter, default = _adapter(parameters, limits, device, [*words, *parameters.understood()])
    settings = _settings(tier, declaring, default) + _reach(seed, explore, shapes) + of_run
    report = Report(*_core.run(adapter, list(patterns), settings, _around_case_id(kernel, arguments)))
    # The engine sees a loss only if a case got through first, and the GPU may have broken before that.
    heard = with_fault(report, adapter.loss) if adapter.loss else report
    SESSION.tell(heard.json)
    report = report and heard
    if report.exit_code == NOTHING_JUDGED:
        parameters.check_optional_ones()
    return _concluded(report, declaring, raising)


def _refuse_with_reference(**given: object) -> None:
    instead = {
        "limits": "give multiples=, and let the kernel raise on what it does not take",
        "explore": "give tier='full', or other seeds",
        "shapes": "name a case, such as 'size/ordinary/tokens=7'",
    }
    for name, value in given.items():
        if value:
            raise _core.UsageError(f"{name} does not go with reference=: {instead[name]}")


def _concluded(report: Report, declaring: Declaring, raising: bool) -> Report:
    __tracebackhide__ = True
    if raising and not report:
        text = summary_of(report) + report.text
        raise_unless_passed(
            report.exit_code, text if declaring.is_given() else with_preset(text, report.json)
        )
    return report

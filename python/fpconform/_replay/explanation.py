"""Says why outputs fail their reference, or why a verdict on them is weak."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from fpconform import _core
from fpconform._replay.blame import Fit, Search
from fpconform._replay.conditioning import ill_conditioned_step
from fpconform._replay.record import Line
from fpconform._replay.sums import Accumulation, Product, Sum
from fpconform._replay.trial import Trial

# No declaration lets a kernel err by this share of its outputs' size.
_GROSS_SHARE = 0.2
_ROUNDINGS = ("step-rounded", "step-truncated")
_MOST_OTHER_FITS = 8


@dataclass
class Explanation:
    """The extension copies these fields into the result."""

    cause: str = ""
    text: str = ""
    share: float | None = None
    facts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    passes_with: list[tuple[str, str]] = field(default_factory=list)
    rerun: str = ""
    lines: list[Line] = field(default_factory=list)


def explain(trial: Trial, trial_under: Callable[..., Trial]) -> Explanation:
    """`trial_under` judges the same outputs with further settings."""
    if not trial.call.has_failed():
        return Explanation(notes=_why_weak(trial) if trial.call.is_weak() else [])
    explanation = Explanation("unknown", "no change of one step of the reference explains the errors")
    search = Search(trial)
    fits = search.best_fits()
    if fits:
        _name_lines(trial, fits, explanation)
    elif search.is_cut_short:
        explanation.text += ", of those that there was time to try: use smaller inputs"
    # Advice for a kernel with a real mistake would only hide that.
    if (
        not fits or any(each.change.cause in _ROUNDINGS for each in fits)
    ) and search.relative_error < _GROSS_SHARE:
        explanation.passes_with = _first_that_passes(trial, fits, trial_under)
    if explanation.passes_with and not fits:
        explanation.cause, explanation.text = (
            "rounds-more",
            "the kernel loses more than the reference's dtypes allow",
        )
    explanation.notes += _notes_on_failure(trial)
    return explanation


def _why_weak(trial: Trial) -> list[str]:
    if not trial.program.varies:
        return []
    return [
        ill_conditioned_step(trial.program),
        "for a stronger check: use other inputs, compute that step of the reference in a wider dtype, or have "
        "the kernel and the reference both return the intermediate before it",
    ]


def _name_lines(trial: Trial, fits: list[Fit], explanation: Explanation) -> None:
    best, sentences = fits[0], {}
    for fit in fits:
        step = fit.change.site[0].step
        for line in fit.change.lines(trial.program.record.lines_of_views):
            via = "" if line == step.line else f" at {step.line.place()}, which takes a view from"
            sentences.setdefault(line, f"{step.name}{via or ' at'} {line.place()}: {fit.change.sentence()}")
    explanation.lines = list(sentences)
    first, *others = sentences.values()
    explanation.cause, explanation.share = best.change.cause_id(), best.share
    explanation.text = ("in the wrong outputs alone, " if best.is_local else "") + first
    if source := explanation.lines[0].source():
        explanation.facts.append(f"that line is: {source}")
    explanation.facts += [f"this fits as well: {each}" for each in others[:_MOST_OTHER_FITS]]
    if len(others) > _MOST_OTHER_FITS:
        explanation.facts.append(
            f"and so do: {', '.join(each.place() for each in explanation.lines[1 + _MOST_OTHER_FITS :])}"
        )


def _looser_keys(trial: Trial, fits: list[Fit]) -> Iterator[tuple[str, str]]:
    """The keys that allow the least come first."""
    instructions = trial.program.instructions
    products = [each for each in instructions if isinstance(each, Product)]
    has_sums = any(isinstance(each, Product | Sum | Accumulation) for each in instructions)
    names = {each.step.name for each in instructions}
    is_in_a_step = bool(fits) and all("its result" in each.change.text for each in fits)
    if names & {"div", "reciprocal", "rsqrt", "sqrt"}:
        yield "division_ulps", "16"
    if names & {"tanh", "gelu", "silu", "sigmoid"}:
        yield "tanh_ulps", "8192"
    if any(all(each.codes for each in product.factor_facts()) for product in products):
        yield from (("accumulator", each) for each in ("blackwell-fp8", "hopper-fp8:128", "hopper-fp8"))
    elif products:
        yield "accumulator", "ampere"
    for format in ("f16", "bf16"):
        if products and not is_in_a_step:
            yield "operands", format
        yield "intermediate", format
        if has_sums:
            yield "split_sums", format
    if any(each.is_probability for product in products for each in product.factor_facts()):
        yield "probabilities", "e4m3"
    if has_sums:
        yield from (("accumulator.format", each) for each in ("f16", "bf16"))


def _first_that_passes(
    trial: Trial, fits: list[Fit], trial_under: Callable[..., Trial]
) -> list[tuple[str, str]]:
    for key, value in _looser_keys(trial, fits):
        if fits and key in ("division_ulps", "tanh_ulps", "accumulator"):
            continue
        try:
            other = trial_under((key if key == "accumulator" else f"declare.{key}", value))
        except _core.UsageError:
            # The user's own declaration says otherwise.
            continue
        other.replay(_core.REPLAYS_OF_ROUND)
        if other.call.has_failed() and other.call.share_of_limit() < 2:
            other.replay()
        if not other.call.has_failed() and not other.call.is_weak():
            return [(key, value)]
    return []


def _notes_on_failure(trial: Trial) -> Iterator[str]:
    if trial.open_choices:
        step = trial.open_choices[0].step
        yield (
            f"errors or ties leave some choices of {step.name} at {step.line.place()} open, and those that were tried "
            "do not explain the outputs. Have the kernel and the reference both return the choices to settle that"
        )
    for index, output in trial.outputs.items():
        got, view = output.got, trial.program.outputs[index]
        if not got.is_floating_point():
            continue
        if not got.float().any():
            yield f"{output.name} is all zero, as if it had never been written"
        elif (
            not trial.program.output_facts[index].is_wide and view not in trial.program.record.lines_of_views
        ):
            yield (
                f"the reference only copies values into {output.name}, so it must be exact. If they were computed "
                "before, move that call into the reference"
            )
        elif got.dtype == torch.float32 and trial.program.output_facts[index].is_smooth:
            for dtype in (torch.bfloat16, torch.float16):
                if got.numel() >= _MOST_OTHER_FITS and torch.equal(got.to(dtype).float(), got):
                    yield f"every value of {output.name} fits {dtype}: if the kernel wrote that dtype, do not widen it"
                    break

"""Says why outputs fail their reference, or why a verdict on them is weak."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from fpconform._replay.advice import Advice, TrialUnder, advise
from fpconform._replay.blame import Fit, Search
from fpconform._replay.conditioning import ill_conditioned_step
from fpconform._replay.record import Line
from fpconform._replay.trial import Trial

# No declaration lets a kernel err by this share of its outputs' size.
_GROSS_SHARE = 0.2
# Errors of which some mistake explains this share are no mere roundings.
_SYSTEMATIC_SHARE = 0.4
_SURE_SHARE = 0.5
_MOST_OTHER_FITS = 6
_FEWEST_TELLING_VALUES = 8


@dataclass
class Explanation:
    """The extension copies these fields into the result, but for the last."""

    cause: str = ""
    text: str = ""
    share: float | None = None
    facts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    passes_with: list[tuple[str, str]] = field(default_factory=list)
    rerun: str = ""
    lines: list[Line] = field(default_factory=list)

    def name(self, cause: str, sentences: dict[Line, str]) -> None:
        """Each sentence explains the errors as well as the first."""
        self.cause, self.lines = cause, list(sentences)
        self.text, *others = sentences.values()
        self.facts += [f"that line is: {each}" for each in [self.lines[0].source()] if each]
        self.facts += [f"this fits as well: {each}" for each in others[:_MOST_OTHER_FITS]]
        if rest := self.lines[1 + _MOST_OTHER_FITS :]:
            self.facts.append(f"and so do changes of {', '.join(each.place() for each in rest)}")


def explain(trial: Trial, trial_under: TrialUnder, is_own_output: bool) -> Explanation:
    """`is_own_output` says that the outputs have the very bits of the reference's."""
    if not trial.call.has_failed():
        return Explanation(notes=_why_weak(trial) if trial.call.is_weak() else [])
    explanation = Explanation("unknown", "no change of one step of the reference explains the errors")
    search = Search(trial)
    fits, closest = search.best_fits(), search.closest
    if _are_wrong_outputs_zero(trial):
        # Too many changes give zeros, and a kernel that skips its work gives them too.
        fits = [each for each in fits if each.change.cause == "f16-overflow"]
    if is_own_output:
        explanation.notes.append(
            "the reference gives these very outputs, so one of its operators rounds inside"
        )
        fits, closest = [each for each in fits if each.change.cause == "step-rounded"], None
    if fits:
        explanation.share = fits[0].share
        explanation.name(
            "step-dropped" if fits[0].change.is_drop else fits[0].change.cause, _sentences(trial, fits)
        )
    else:
        explanation.notes += _notes_on_failure(trial)
        explanation.text += ", of those that there was time to try: use smaller inputs" * search.is_cut_short
    # Advice for a kernel with a real mistake would only hide that.
    is_mistake = bool(fits) and fits[0].change.cause != "step-rounded" and fits[0].share >= _SURE_SHARE
    if not is_own_output and (is_mistake or not search.relative_error < _GROSS_SHARE):
        return explanation
    is_biased = bool(closest and closest.share > _SYSTEMATIC_SHARE and closest.change.cause != "step-rounded")
    if advice := advise(trial, trial_under, _key_for(fits[0]) if fits else None, is_biased):
        explanation.passes_with = [(advice.key, advice.value)]
        explanation.notes.append(
            f"with {advice.key}={advice.value}, the verdict would catch errors only above "
            f"{advice.caught_error:.2g}"
        )
        if not fits and not is_biased:
            _name_rounding(advice, explanation)
    return explanation


def _are_wrong_outputs_zero(trial: Trial) -> bool:
    pairs = zip(trial.outputs.values(), trial.suspects(), strict=True)
    return not any(output.got.float().flatten()[suspects].any() for output, suspects in pairs)


def _why_weak(trial: Trial) -> list[str]:
    if not trial.program.varies:
        return []
    return [
        ill_conditioned_step(trial.program),
        "for a stronger check: use other inputs, compute that step of the reference in a wider dtype, or "
        "have the kernel and the reference both return the intermediate before it",
    ]


def _sentences(trial: Trial, fits: list[Fit]) -> dict[Line, str]:
    sentences: dict[Line, str] = {}
    for fit in fits:
        step = fit.change.site[0].step
        for line in fit.change.lines(trial.program.record.lines_of_views):
            place = f"{step.name} at {step.line.place()}"
            place += f", on a view from {line.place()}" * (line != step.line)
            part = "in the wrong outputs alone, " * fit.is_local
            sentences.setdefault(line, f"{part}{place}: {fit.change.sentence()}")
    return sentences


def _key_for(fit: Fit) -> tuple[str, str] | None:
    if fit.change.cause != "step-rounded":
        return None
    return "operands" if "operands" in fit.change.text else "intermediate", fit.change.text.split()[-1]


def _name_rounding(advice: Advice, explanation: Explanation) -> None:
    explanation.cause, explanation.text = (
        "rounds-more",
        "the kernel loses more than the reference's dtypes allow",
    )
    text = f"it loses as much as with {advice.key}={advice.value}"
    if advice.steps:
        steps = [each.step for each in advice.steps]
        explanation.name(
            "rounds-more", {step.line: f"{step.name} at {step.line.place()}: {text}" for step in steps}
        )


def _notes_on_failure(trial: Trial) -> Iterator[str]:
    if trial.open_choices:
        step = trial.open_choices[0].step
        yield (
            f"errors or ties leave some choices of {step.name} at {step.line.place()} open, and those that "
            "were tried do not explain the outputs. To settle them, have the kernel and the reference "
            "return them"
        )
    for (index, output), suspects in zip(trial.outputs.items(), trial.suspects(), strict=True):
        got, facts = output.got, trial.program.output_facts[index]
        if not got.is_floating_point() or not suspects.any():
            continue
        if not got.float().flatten()[suspects].any():
            yield f"the wrong elements of {output.name} are all zero, as if they had never been written"
        elif not facts.is_wide and not trial.program.instructions:
            yield (
                f"the reference only hands on a tensor as {output.name}, so that must be exact. If it was "
                "computed before, move that call into the reference"
            )
        elif got.dtype == torch.float32 and facts.is_smooth and got.numel() >= _FEWEST_TELLING_VALUES:
            fitting = [
                each for each in (torch.bfloat16, torch.float16) if torch.equal(got.to(each).float(), got)
            ]
            if fitting:
                yield f"all of {output.name} fits {fitting[0]}: if the kernel wrote that, do not widen it"

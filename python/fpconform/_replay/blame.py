"""Names the line of a reference whose change explains a kernel's errors best."""

import time
from dataclasses import dataclass, replace

import torch

from fpconform._core import UsageError
from fpconform._replay.changes import Change, changes_of
from fpconform._replay.record import Tensor
from fpconform._replay.run import Run
from fpconform._replay.trial import Trial

# The search ends after this time, once it has tried at least so many changes.
_SECONDS = 10
_FEWEST_CHANGES = 24
_FEWEST_SUSPECTS = 8
# A changed step has errors of its own, so a fit this close to the change's effect is perfect.
_SHARE_OF_EFFECT = 2**-6
# An output that is finite where it should not be, or the reverse, counts as so many times its usual error.
_NOT_FINITE = 1e6
# A change is named if it explains this share of the error, or leaves no more than right kernels err.
_LEAST_SHARE = 0.9
_MOST_LEFT = 1.5
# The factors of this many changes are refined.
_REFINED = 12


@dataclass(frozen=True)
class Fit:
    change: Change
    left: float  # This is the sum of the squared errors that remain, in units of the usual ones.
    before: float
    count: int
    is_local: bool  # It was fitted to the suspects alone.

    @property
    def share(self) -> float:
        return 1 - self.left / self.before

    def is_convincing(self) -> bool:
        noise = max(self.left / self.count, 0.05)
        if self.before - self.left < 40 * noise:
            return False
        return self.share >= _LEAST_SHARE or (noise <= _MOST_LEFT and not self.is_local)

    def ties_with(self, best: "Fit") -> bool:
        noise = max(best.left / best.count, 0.05)
        return self.left - best.left <= 16 * noise + 0.05 * min(best.left, best.before - best.left)


class _Region:
    """Some of the outputs, in one row."""

    def __init__(self, got: Tensor, exact: Tensor, usual: Tensor, marks: Tensor | None) -> None:
        self._marks = marks
        self._got, self._exact, self._usual = (self.of(each) for each in (got, exact, usual))
        self.is_local = marks is not None
        self.before = self.left_by(exact)

    def of(self, values: Tensor) -> Tensor:
        return values if self._marks is None else values[self._marks]

    def left_by(self, values: Tensor) -> float:
        values = self.of(values)
        effect = (values - self._exact).nan_to_num(0, 0, 0)
        errors = (self._got - values) / torch.hypot(self._usual, _SHARE_OF_EFFECT * effect)
        agree = ~self._got.isfinite() & ~values.isfinite()
        return float(
            errors.masked_fill(agree, 0).nan_to_num(*[_NOT_FINITE] * 3).clamp(-1e12, 1e12).square().sum()
        )

    def share_of_effect(self, values: Tensor) -> float:
        """Returns the multiple of a change's effect that fits the errors best."""
        effect, errors = (
            ((each - self._exact) / self._usual).nan_to_num(0, 0, 0) for each in (self.of(values), self._got)
        )
        return float((effect @ errors / (effect @ effect)).nan_to_num(0, 0, 0))

    def fit(self, change: Change, values: Tensor) -> Fit:
        return Fit(change, self.left_by(values), self.before, len(self._got), self.is_local)

    def linear_fit(self, change: Change, values: Tensor, exact: Tensor) -> Fit:
        share = self.share_of_effect(values)
        return self.fit(replace(change, amount=change.amount * share), exact + share * (values - exact))


class Search:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        got = torch.cat([each.got.double().flatten() for each in trial.outputs.values()])
        exact = self._values_with(None)
        assert exact is not None
        self._exact = exact
        usual = torch.cat(trial.usual_errors())
        # The rounding of a wrong output has that output's size.
        usual = torch.hypot(usual, torch.cat([_rounding_of(each.got) for each in trial.outputs.values()]))
        suspects = torch.cat(trial.suspects())
        self._regions = [_Region(got, exact, usual, None)]
        if _FEWEST_SUSPECTS <= suspects.sum() <= len(got) / 2:
            self._regions.append(_Region(got, exact, usual, suspects))
        self.relative_error = float((got - exact).nan_to_num(0).norm() / exact.nan_to_num(0, 0, 0).norm())
        self.is_cut_short = False

    def _values_with(self, change: Change | None) -> Tensor | None:
        try:
            results = Run(self._trial.program, change=change, is_whole=True).outputs()
        except UsageError:
            # The change does not suit this step's operands.
            return None
        return torch.cat([each.flatten() for each in self._trial.values_of(results)])

    def best_fits(self) -> list[Fit]:
        """Returns the change that fits best and those that fit as well, or nothing if none is convincing."""
        deadline = time.monotonic() + _SECONDS
        fits: list[list[Fit]] = [[] for _ in self._regions]
        for tried, change in enumerate(changes_of(self._trial.program.instructions)):
            if tried >= _FEWEST_CHANGES and time.monotonic() > deadline:
                self.is_cut_short = True
                break
            values = self._values_with(change)
            for region, found in zip(self._regions, fits, strict=True) if values is not None else []:
                found.append(
                    region.linear_fit(change, values, self._exact)
                    if change.amount
                    else region.fit(change, values)
                )
        for region, found in zip(self._regions, fits, strict=True):
            found = [each for each in found if each.left < each.before]
            scaled = sorted((each for each in found if each.change.amount), key=lambda each: each.left)
            count = (
                _REFINED // 4
                if self.is_cut_short
                else _REFINED + sum(each.ties_with(scaled[0]) for each in scaled)
            )
            found = [each for each in found if not each.change.amount] + [
                self._refined(each, region) for each in scaled[:count]
            ]
            best = min(found, key=lambda each: each.left, default=None)
            if best is not None and best.is_convincing():
                return sorted((each for each in found if each.ties_with(best)), key=_preference)
        return []

    def _refined(self, fit: Fit, region: _Region) -> Fit:
        """The first factor supposes that the outputs are linear in it, so it is tried for real and corrected."""
        change, best = fit.change, replace(fit, left=fit.before)
        for _ in range(4):
            values = self._values_with(change)
            if values is None:
                break
            best = min(best, region.fit(change, values), key=lambda each: each.left)
            share = region.share_of_effect(values)
            if abs(share - 1) < 1e-3 or share == 0:
                break
            change = replace(change, amount=change.amount * share)
        return best


def _rounding_of(got: Tensor) -> Tensor:
    share = torch.finfo(got.dtype).eps / 8 if got.is_floating_point() else 0
    return (got.double().flatten() * share).nan_to_num(0, 0, 0)


def _preference(fit: Fit) -> tuple[bool, bool]:
    """Among equal fits, a mistake without a fitted factor says the most, and then a wrong constant."""
    return bool(fit.change.amount), fit.change.cause != "wrong-constant"

"""Finds the change of one step of a reference that explains a kernel's errors best."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from fpconform._core import UsageError
from fpconform._replay.changes import Change, changes_of, spacing_of
from fpconform._replay.record import Tensor
from fpconform._replay.run import Run
from fpconform._replay.trial import Trial

# The search ends after this time, once it has tried at least so many changes.
_SECONDS = 10
_FEWEST_CHANGES = 24
_FEWEST_TO_FIT = 4
_FEWEST_SUSPECTS = 8
# A wrong output has errors of its own, so a fit within this share of how wrong it is counts as perfect.
_SHARE_OF_ERROR = 2**-6
_SHARE_OF_ROUNDING = 2**-6
_NEWTON_STEPS = 8
# A change is named only if the mean square of what it leaves is below this, in units of the usual errors.
_MOST_LEFT = 2
# That mean leaves out this share of the wrong outputs, which a flipped code may have moved.
_STRAY_SHARE = 0.03
# So many of the best changes have their factors refined, or are tried in single turns of their loops.
_FOLLOWED_UP = 12


@dataclass(frozen=True)
class Fit:
    change: Change
    # These are sums of squared errors, in units of the usual ones: with the change, and without it.
    left: float
    before: float
    count: int
    is_local: bool  # It was fitted to the suspects alone.

    @property
    def share(self) -> float:
        return 1 - self.left / self.before

    @property
    def noise(self) -> float:
        return max(self.left / self.count, 0.05)

    def stands_out(self) -> bool:
        return self.before - self.left >= 40 * self.noise and self.share >= 0.9 * self.is_local

    def ties_with(self, best: "Fit") -> bool:
        return self.left - best.left <= 16 * best.noise + 0.05 * min(best.left, best.before - best.left)


def _beyond(errors: Tensor, roundings: Tensor) -> Tensor:
    return errors - errors.clamp(-roundings, roundings)


class _Region:
    """All outputs, or some of them. Only the errors beyond their own roundings count."""

    def __init__(
        self, got: Tensor, exact: Tensor, deviations: Tensor, roundings: Tensor, marks: Tensor | None
    ) -> None:
        self._marks = marks
        self._got, self._exact, self._roundings = (self._of(each) for each in (got, exact, roundings))
        self._errors = (self._got - self._exact).nan_to_num(0, 0, 0)
        unexplainable = _SHARE_OF_ERROR * torch.hypot(
            _beyond(self._errors, self._roundings), self._roundings * _SHARE_OF_ROUNDING
        )
        self._weights = 1 / torch.hypot(self._of(deviations), unexplainable).clamp(min=2**-200)
        self._not_finite = None if self._got.isfinite().all() else ~self._got.isfinite()
        self._roundings_of_odd = self._roundings.where(self._got / self._roundings % 4 == 2, torch.nan)
        self.before = self._left_by(self._exact)

    def _of(self, values: Tensor) -> Tensor:
        return values if self._marks is None else values[self._marks]

    def _squares_left_by(self, values: Tensor) -> Tensor:
        differences, most = self._got - values, 2 / _SHARE_OF_ERROR
        errors = _beyond(differences, self._roundings).mul_(self._weights)
        if self._not_finite is not None:
            errors.masked_fill_(self._not_finite & ~values.isfinite(), 0)
        # A change that puts values on ties would else explain both of their roundings.
        errors.masked_fill_(differences.abs_() == self._roundings_of_odd, math.sqrt(_MOST_LEFT) * 4)
        return errors.nan_to_num_(most).clamp_(-most, most).square_()

    def _left_by(self, values: Tensor) -> float:
        return float(self._squares_left_by(values).sum())

    def leaves_noise(self, values: Tensor, strays: int) -> bool:
        squares = self._squares_left_by(self._of(values))
        return float(squares.sum() - squares.topk(strays).values.sum()) <= _MOST_LEFT * len(squares)

    def multiple_of_effect(self, values: Tensor) -> float:
        """Returns the multiple of a change's effect that fits the errors best, by Newton's method."""
        effect = (self._of(values) - self._exact).nan_to_num_(0, 0, 0)
        weighted, multiple = effect * self._weights, 0.0
        for _ in range(_NEWTON_STEPS):
            left = _beyond(self._errors - multiple * effect, self._roundings) * self._weights
            step = float((weighted @ left / ((weighted * (left != 0)) @ weighted)).nan_to_num(0, 0, 0))
            multiple += step
            if abs(step) <= 1e-3 * abs(multiple):
                break
        return multiple

    def fit(self, change: Change, values: Tensor) -> Fit:
        return Fit(
            change, self._left_by(self._of(values)), self.before, len(self._got), self._marks is not None
        )

    def first_fit(self, change: Change, values: Tensor, exact: Tensor) -> Fit:
        """A factor is fitted as if the outputs were linear in it."""
        if change.edit_by is None:
            return self.fit(change, values)
        multiple = self.multiple_of_effect(values)
        return self.fit(replace(change, amount=change.amount * multiple), exact + multiple * (values - exact))


class Search:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._deadline = time.monotonic() + _SECONDS
        self._runs = 0
        self._exact = exact = self._values_with(Change("", ""))
        outputs = [each.got for each in trial.outputs.values()]
        got = torch.cat([each.double().flatten() for each in outputs])
        deviations, roundings = (
            torch.cat(trial.deviations()),
            torch.cat([_roundings_of(each) for each in outputs]),
        )
        suspects = trial.suspects()
        part = torch.cat([_box_around(*pair) for pair in zip(suspects, outputs, strict=True)])
        self._whole, self._suspects, self._part = (
            _Region(got, exact, deviations, roundings, marks) for marks in (None, torch.cat(suspects), part)
        )
        self._strays = int(_STRAY_SHARE * sum(each.sum() for each in suspects))
        # Too many changes would fit a few wrong outputs by chance.
        self._has_few_suspects = sum(each.sum() for each in suspects) < _FEWEST_TO_FIT
        self._has_local_fits = _FEWEST_SUSPECTS <= part.sum() <= len(got) / 2
        self.relative_error = float((got - exact).nan_to_num(0).norm() / exact.nan_to_num(0, 0, 0).norm())
        self.is_cut_short = False
        # This explains the most, whether or not it is convincing.
        self.closest: Fit | None = None

    def best_fits(self) -> list[Fit]:
        """Returns the change that fits best and those that fit as well, or nothing if none is convincing."""
        if self._has_few_suspects:
            return []
        whole, local = self._try(changes_of(self._trial.program))
        fits = self._convincing(whole, self._whole)
        if not fits:
            # A mistake in one expert or one step of a scan explains the suspects, and spoils the other
            # outputs.
            in_loops = [
                each for each in sorted(local, key=_left) if len(each.change.site) > 1 and each.share > 0.2
            ]
            turns = (turn for each in in_loops[:_FOLLOWED_UP] for turn in each.change.in_single_turns())
            fits = self._convincing(self._try(turns)[0], self._whole)
        return fits or (self._convincing(local, self._part) if self._has_local_fits else [])

    def _values_with(self, change: Change) -> Tensor:
        self._runs += 1
        results = Run(self._trial.program, change=change, is_whole=True).outputs()
        return torch.cat([each.flatten() for each in self._trial.values_of(results, as_ranked=True)])

    def _try(self, changes: Iterable[Change]) -> tuple[list[Fit], list[Fit]]:
        """Returns the fits that explain something, to all outputs and to the suspects."""
        whole: list[Fit] = []
        local: list[Fit] = []
        for change in changes:
            if self._runs >= _FEWEST_CHANGES and time.monotonic() > self._deadline:
                self.is_cut_short = True
                break
            try:
                values = self._values_with(change)
            except UsageError:
                # The change does not suit this step's operands.
                continue
            for region, fits in ((self._whole, whole), (self._part, local)):
                fit = region.first_fit(change, values, self._exact)
                if fit.left < fit.before:
                    fits.append(fit)
        return whole, local

    def _convincing(self, fits: list[Fit], region: _Region) -> list[Fit]:
        scaled = sorted((each for each in fits if each.change.edit_by), key=_left)
        count = 3 if self.is_cut_short else _FOLLOWED_UP + sum(each.ties_with(scaled[0]) for each in scaled)
        fits = [each for each in fits if not each.change.edit_by]
        fits += [self._refined(each, region) for each in scaled[:count]]
        if not fits:
            return []
        best = min(fits, key=_left)
        if not best.is_local and (self.closest is None or best.share > self.closest.share):
            self.closest = best
        if not best.stands_out():
            return []
        # Among many right outputs, a change leaves little on average even if it misses the wrong ones.
        values = self._values_with(best.change)
        if not all(each.leaves_noise(values, self._strays) for each in (region, self._suspects)):
            return []
        return sorted((each for each in fits if each.ties_with(best)), key=_doubt)

    def _refined(self, fit: Fit, region: _Region) -> Fit:
        change, best = fit.change, replace(fit, left=fit.before)
        for _ in range(5):
            try:
                values = self._values_with(change)
            except UsageError:
                break
            best = min(best, region.fit(change, values), key=_left)
            multiple = region.multiple_of_effect(values)
            if abs(multiple - 1) < 1e-4 or multiple == 0:
                break
            change = replace(change, amount=change.amount * multiple)
        return best


def _left(fit: Fit) -> float:
    return fit.left


def _roundings_of(got: Tensor) -> Tensor:
    """Returns half the spacing of the format at each output."""
    if not got.is_floating_point():
        return torch.full([got.numel()], 0.5, dtype=torch.float64)
    return spacing_of(got.dtype, got.double().flatten().nan_to_num(0, 0, 0)) / 2


def _box_around(suspects: Tensor, got: Tensor) -> Tensor:
    """A fit to the suspects alone would favour what made them stand out, so this adds their neighbours."""
    marks = suspects.view(-1, got.shape[-1])
    return (marks.any(1, keepdim=True) & marks.any(0)).flatten()


def _doubt(fit: Fit) -> tuple[float, float]:
    """Of equal fits, one without a factor says the most, and then one whose factor is a round number."""
    change = fit.change
    if change.edit_by is None:
        return 0.5 * (change.cause == "step-dropped"), fit.left
    is_constant = change.cause == "wrong-constant"
    if is_constant and not 0 <= 1 + change.amount <= 1e4:
        return 3, fit.left
    numbers = [change.amount, *[(1 + change.amount) * change.constant] * is_constant]
    is_round = any(math.isclose(each, float(f"{each:.0e}"), rel_tol=0.003) for each in numbers)
    return 2 - is_round - 0.5 * is_constant, fit.left

"""Chooses a tier's cases: sizes along each axis, and hazards crossed with classes of shapes."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

from fpconform._varied.case import Case, Shape, ordinary, resized
from fpconform._varied.hazards import Hazard, hazards_of
from fpconform._varied.steering import Steering
from fpconform._varied.subject import Subject
from fpconform._varied.trying import Outcome

_LONGEST = 65536
_TILE = 128


class Tier(NamedTuple):
    """The limits are costs, as flow.cost_of estimates them."""

    usual: float  # A case up to this cost may have many siblings.
    largest: float  # The sizes of an axis grow until a case would cost this.
    crossing: float  # The hazards may cost this in all on the other classes of shapes.
    steering_runs: int


TIERS = {"smoke": Tier(0.03, 0.03, 0, 20), "standard": Tier(0.08, 1.2, 3, 60), "full": Tier(0.6, 12, 60, 240)}

# It runs a case once, however often it is asked, and takes what the case is for.
Try = Callable[[Case, str], Outcome]


class Plan:
    """Only running a shape shows whether it is legal and what it costs, so the plan runs its own cases."""

    def __init__(
        self,
        subject: Subject,
        tier: str,
        attempt: Try,
        wants: Callable[[Case], bool],
        has_time: Callable[[], bool],
    ) -> None:
        self._subject, self._tier_name, self._tier = subject, tier, TIERS[tier]
        self._attempt, self._wants, self._has_time = attempt, wants, has_time
        self._example, self._multiples = subject.source.example, subject.source.multiples
        self._classes: list[Shape] = []
        self.notes: list[str] = []

    def run(self) -> None:
        self._at(self._example)
        usual = self._usual_shape()
        hazards = [(each, "") for each in hazards_of(self._subject, self._tier_name == "full")]
        if self._has_time():
            steered = Steering(self._subject, usual, self._tier.steering_runs).cases()
            hazards[:0] = [(Hazard("range", case.edits, True), aim) for case, aim in steered]
        # The kinds take turns, so that a run with little time meets each.
        ranks = [
            sum(other.kind == each.kind for other, _ in hazards[:index])
            for index, (each, _) in enumerate(hazards)
        ]
        hazards = [each for _, each in sorted(zip(ranks, hazards, strict=True), key=lambda pair: pair[0])]
        for hazard, aim in hazards:
            if hazard.is_crossed or self._tier_name != "smoke":
                self._try(hazard, usual, aim)
        self._sizes(usual)
        self._cross([each for each in hazards if each[0].is_crossed or self._tier_name == "full"], usual)

    def _at(self, shape: Shape) -> Outcome:
        return self._attempt(ordinary(shape), "")

    def _try(self, hazard: Hazard, shape: Shape, aim: str) -> float:
        case = Case(hazard.kind, hazard.edits, shape)
        if hazard.kind == "poison" and self._has_time() and self._wants(case) and not self._has_unread(shape):
            return 0
        return self._attempt(case, aim).cost if self._wants(case) else self._at(shape).cost

    def _has_unread(self, shape: Shape) -> bool:
        try:
            return bool(self._subject.unread(self._subject.inputs(ordinary(shape))))
        except Exception:
            # The case will meet the same error, and report it.
            return True

    def _fitted(self, axis: str, size: int) -> int:
        return max(math.ceil(size / self._multiples[axis]), 1) * self._multiples[axis]

    def _usual_shape(self) -> Shape:
        """Returns the example, or as much of it as many cases can afford."""
        shape = self._example
        while self._at(shape).cost > self._tier.usual:
            halves = [resized(shape, axis, self._fitted(axis, size // 2)) for axis, size in shape if size > 8]
            cheaper = [
                each
                for each in map(self._at, halves)
                if each.was_taken and 0 < each.cost < 0.8 * self._at(shape).cost
            ]
            if not cheaper:
                break
            shape = min(cheaper, key=lambda each: each.cost).case.shape
        return shape

    def _first_taken(self, shape: Shape, axis: str, sizes: list[int]) -> Shape:
        shapes = (resized(shape, axis, self._fitted(axis, size)) for size in sizes)
        return next((each for each in shapes if self._at(each).was_taken), shape)

    def _sizes(self, usual: Shape) -> None:
        small = ragged = usual
        for axis, size in usual:
            small = self._first_taken(small, axis, [2**each for each in range(1, 8) if 2**each < size])
            ragged = self._first_taken(ragged, axis, [size + 1 + size % 2])
        ones = [self._first_taken(usual, axis, [1]) for axis, _ in usual]
        self._classes = [self._example, ragged, *ones]
        limit = max(self._tier.largest, 3 * self._at(self._example).cost)
        for axis, _ in usual:
            self._climb(axis, usual, small, limit)
        if self._tier_name == "smoke" or len(usual) < 2:
            return
        # Kernels take another path for a size of 1, such as that of a single row.
        for (one, _), shape in zip(usual, ones, strict=True):
            for axis in (each for each, _ in usual if each != one and shape != usual):
                self._stride(shape, {axis: 2 if one == usual[0][0] else 8}, self._tier.usual)
        # Tiles meet in corners only if several axes are long at once.
        self._stride(usual, dict.fromkeys(dict(usual), 2), limit / 2)
        for one, other in combinations(dict(usual), 2) if len(usual) > 2 else ():
            self._stride(small, {one: 4, other: 4}, self._tier.usual)

    def _stride(self, shape: Shape, factors: dict[str, int], limit: float) -> None:
        """Multiplies some axes again and again, until a case would cost more than the limit."""
        cost, sizes = (
            self._at(shape).cost,
            {axis: 1 << (dict(shape)[axis] - 1).bit_length() for axis in factors},
        )
        growth = math.prod(factors.values())
        while 0 < cost * growth <= 2 * limit:
            sizes = {axis: size * factors[axis] for axis, size in sizes.items()}
            if max(sizes.values()) > _LONGEST:
                return
            for beyond in (1, 0):
                shape = tuple(
                    (axis, self._fitted(axis, sizes[axis] + beyond) if axis in sizes else size)
                    for axis, size in shape
                )
                if self._at(shape).was_taken:
                    break
            cost = self._at(shape).cost

    def _edges(self, axis: str, power: int, is_cheap: bool) -> list[int]:
        sizes = [power + 1] if power < _LONGEST // 2 else [power]
        if is_cheap and self._tier_name != "smoke":
            sizes += [power, power - self._multiples[axis], 3 * power // 4] if power <= 8 * _TILE else [power]
        return list(dict.fromkeys(self._fitted(axis, each) for each in sizes))

    def _climb(self, axis: str, usual: Shape, small: Shape, limit: float) -> None:
        """Doubles one axis. The others are as usual while that is cheap, and then small."""
        base, cost, expected, reached, longest_cheap = usual, 0.0, 0.0, 0, None
        for power in (2**each for each in range(_LONGEST.bit_length())):
            if expected > self._tier.usual and base != small and power > dict(usual)[axis]:
                base, cost = small, self._at(resized(small, axis, self._fitted(axis, power // 2))).cost
                expected = 2 * cost
            if expected > limit:
                self.notes.append(
                    f"{axis} was tried up to {reached}: the {self._tier_name} tier has no time for more."
                )
                break
            sizes = self._edges(axis, power, expected <= self._tier.usual)
            outcomes = [self._at(resized(base, axis, size)) for size in sizes]
            if not any(each.was_taken for each in outcomes):
                outcomes.append(self._at(resized(base, axis, self._fitted(axis, power))))
            previous, cost = cost, max(each.cost for each in outcomes)
            # A cost that has just grown with the square of the size will do so again.
            expected = cost * max(cost / (previous or cost), 2) if cost else 2 * expected
            taken = [each.case.shape for each in outcomes if each.was_taken and each.cost]
            reached = max([reached, *(dict(each)[axis] for each in taken)])
            if taken and cost <= self._tier.usual and power <= 32 * _TILE:
                longest_cheap = taken[0]
        if longest_cheap:
            self._classes.append(longest_cheap)

    def _cross(self, hazards: list[tuple[Hazard, str]], usual: Shape) -> None:
        """The classes share the allowance equally, and cheap ones leave the rest of theirs to the others."""
        classes = sorted(
            (each for each in dict.fromkeys(self._classes) if each != usual),
            key=lambda each: self._at(each).cost,
        )
        left = self._tier.crossing
        for index, shape in enumerate(classes):
            spent, share = 0.0, left / (len(classes) - index)
            for rank, (hazard, aim) in enumerate(hazards if share > 0 else []):
                if spent < share or (
                    shape == self._example and rank < len({each.kind for each, _ in hazards})
                ):
                    spent += self._try(hazard, shape, aim)
            left -= min(spent, share)

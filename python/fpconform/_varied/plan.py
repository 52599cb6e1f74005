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
        # Each axis has here the cost of a case, by the number of bits of its size.
        self._growth: dict[tuple[str, int], float] = {}
        self.notes: list[str] = []

    def run(self) -> None:
        self._at(self._example)
        usual = self._usual_shape()
        hazards = [(each, "") for each in hazards_of(self._subject)]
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
        return self._at(shape).cost > 0 and bool(self._subject.unread(self._subject.inputs(ordinary(shape))))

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
        small = ragged = least = usual
        for axis, size in usual:
            small = self._first_taken(
                small, axis, [each for each in (2, 4, 8, 16, 32, 64, 128) if each < size]
            )
            least = self._first_taken(least, axis, [1])
            ragged = self._first_taken(ragged, axis, [size + 1 + size % 2])
        ones = [self._first_taken(usual, axis, [1]) for axis, _ in usual]
        self._classes = [self._example, ragged, *ones]
        for axis, _ in usual:
            self._climb(axis, [usual, small])
        if self._tier_name == "smoke":
            return
        # Kernels take another path for one row, and tiles meet in corners.
        for one, other in combinations(dict(usual), 2):
            for size, other_size in ((1, _TILE + 1), (_TILE + 1, 1), (1, 8 * _TILE + 1), (33, 65), (65, 33)):
                shape = resized(
                    resized(small, one, self._fitted(one, size)), other, self._fitted(other, other_size)
                )
                if self._estimate(shape, small) <= self._tier.largest:
                    self._at(shape)

    def _estimate(self, shape: Shape, known: Shape) -> float:
        """Takes the cost to grow along each axis as it did up to that size with the others small."""
        base = self._at(known).cost or math.inf
        return base * math.prod(
            max(self._growth.get((axis, (size - 1).bit_length()), math.inf if size > old else 0) / base, 1)
            for (axis, size), (_, old) in zip(shape, known, strict=True)
        )

    def _edges(self, axis: str, power: int, is_cheap: bool) -> list[int]:
        multiple = self._multiples[axis]
        sizes = [power + 1] if power < _LONGEST // 2 else [power]
        if is_cheap and self._tier_name != "smoke":
            sizes += [power, power + 1, power - multiple, 3 * power // 2] if power <= 8 * _TILE else [power]
        return list(dict.fromkeys(self._fitted(axis, each) for each in sizes))

    def _climb(self, axis: str, bases: list[Shape]) -> None:
        """Doubles one axis. The others are as usual while that is cheap, and then small."""
        usual, small = bases
        base, expected, reached, longest_cheap = usual, 0.0, 0, None
        for power in (2**each for each in range(_LONGEST.bit_length())):
            if expected > self._tier.usual and base != small and power > dict(usual)[axis]:
                base, expected = (
                    small,
                    2 * self._at(resized(small, axis, self._fitted(axis, power // 2))).cost,
                )
            if expected > max(self._tier.largest, 3 * self._at(self._example).cost):
                self.notes.append(
                    f"{axis} was tried up to {reached}: the {self._tier_name} tier has no time for more."
                )
                break
            sizes = self._edges(axis, power, expected <= self._tier.usual)
            outcomes = [self._at(resized(base, axis, size)) for size in sizes]
            if not any(each.was_taken for each in outcomes):
                outcomes.append(self._at(resized(base, axis, self._fitted(axis, power))))
            taken = [each for each in outcomes if each.was_taken and each.cost]
            cost = max(each.cost for each in outcomes[:1] + outcomes[-1:] * (not outcomes[0].cost))
            # A cost that has just grown with the square of the size will do so again.
            previous = self._growth.get((axis, power.bit_length() - 1), cost) if base == small else cost
            self._growth[axis, power.bit_length()] = cost
            expected = cost * min(max(cost / (previous or 1), 2), 8) if cost else 2 * expected
            reached = max([reached, *(dict(each.case.shape)[axis] for each in taken)])
            if taken and cost <= self._tier.usual and power <= 32 * _TILE:
                longest_cheap = taken[0].case.shape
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

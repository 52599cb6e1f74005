"""The kinds of input that real bugs need, each in terms of the tensors' roles."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from fpconform._varied.case import ALL, Edit
from fpconform._varied.layouts import LAYOUTS
from fpconform._varied.subject import FLIPPED, HISTORIES, POISON, Subject

# An outlier of this size has a square beyond f16's range even after a mean, and itself fits f16.
_OUTLIER = 2**14
_MOST_PAIRS = 3

HUNTS = {
    "range": "an intermediate that overflows or underflows, or a wrong start of a maximum",
    "precision": "an intermediate that is kept in too few bits",
    "equality": "ties, divisions by zero, and differences of infinities",
    "poison": "a read of what the reference does not read",
    "size": "a partial tile, a limit on a size, or another path for some shapes or options",
    "memory": "a stride or an alignment that is taken for granted",
    "history": "state that is left from an earlier call",
}


class Hazard(NamedTuple):
    kind: str
    edits: tuple[Edit, ...]
    is_crossed: bool = False  # It meets every class of shapes in the standard tier too.


def _of_all(kind: str, name: str, amount: int = 0) -> Hazard:
    return Hazard(kind, (Edit(ALL, name, amount),), is_crossed=True)


def _of_each(kind: str, tensors: list[str], name: str, amount: int = 0) -> Iterator[Hazard]:
    return (Hazard(kind, (Edit(each, name, amount),), each == tensors[0]) for each in tensors)


def _signed(subject: Subject) -> list[str]:
    return [name for name in subject.varied if subject.traits[name].sign == 0]


def _range(subject: Subject) -> Iterator[Hazard]:
    """steering.py adds the scales that drive each intermediate to its extremes."""
    signed = _signed(subject)
    for name in subject.varied:
        traits = subject.traits[name]
        largest = min(traits.most_exponent, round(math.log2(_OUTLIER / traits.largest))) + 1
        for amount in sorted({min(6, largest), largest} if largest > 1 else ()):
            yield Hazard("range", (Edit(name, "outlier", amount),), name == subject.varied[0])
    yield from _of_each("range", subject.varied, "rising", 3)
    yield from _of_each("range", signed, "negative")
    if signed:
        yield _of_all("range", "runs")
    for name in subject.logits:
        yield from (Hazard("range", (Edit(name, side, 7),), True) for side in ("above", "below"))
    # The products of two tensors with offsets are logits far above or below 0.
    for one, other in list(combinations(signed, 2))[:_MOST_PAIRS]:
        for side in ("above", "below"):
            yield Hazard("range", (Edit(one, "above", 2), Edit(other, side, 2)), other == signed[1])


def _precision(subject: Subject) -> Iterator[Hazard]:
    signed = _signed(subject)
    if signed:
        yield _of_all("precision", "positive")
    yield from _of_each("precision", signed, "above", 4)
    yield from _of_each("precision", signed, "cancelling", 3)
    # A small term, such as a bias, shows its errors only once it outweighs the others.
    for name in subject.varied if len(subject.varied) > 1 else ():
        for amount in filter(None, map(subject.traits[name].within_range, (5, -5))):
            yield Hazard("precision", (Edit(name, "scale", amount),))
    # A scale of 1 or a bias of 0 hides whether it is applied at all.
    yield from _of_each(
        "precision", [name for name in subject.varied if subject.traits[name].is_constant], "random"
    )


def _equality(subject: Subject) -> Iterator[Hazard]:
    zeroed = [name for name in subject.varied if subject.traits[name].may_be_zero()]
    for name in ("constant", "constant-rows", "equal-rows", "ties") if subject.varied else ():
        yield _of_all("equality", name)
    for name in ("zero-rows", "zero-blocks") if zeroed else ():
        yield _of_all("equality", name)
    if len(subject.varied) > 1:
        yield from _of_each("equality", subject.varied, "constant")
        yield from _of_each("equality", zeroed, "zero-rows")
    yield from _of_each("equality", zeroed[:1], "zero")
    seconds = [name for name in _signed(subject) if subject.partner_of(name, subject.tensors) != name]
    for name in ("equal", "opposite"):
        yield from _of_each("equality", seconds, name)
    for name in ("hidden-blocks", "hidden-rows"):
        yield from _of_each("equality", subject.logits, name)
        if len(subject.logits) > 1:
            yield Hazard("equality", tuple(Edit(each, name) for each in subject.logits), True)


def _memory(subject: Subject) -> Iterator[Hazard]:
    """A kernel may refuse a layout for one tensor and mistake it for another, so each is tried alone too."""
    for name, amount in (
        ("slice", 1),
        ("slice", 2),
        ("slice", 3),
        ("transposed", 1),
        ("transposed", 2),
        ("offset", 0),
        ("strided", 0),
    ):
        fitting = [key for key, each in subject.tensors.items() if LAYOUTS[name](each, amount) is not None]
        if fitting:
            yield Hazard("memory", (Edit(ALL, name, amount),), name == "slice")
        if len(fitting) > 1:
            yield from (Hazard("memory", (Edit(each, name, amount),)) for each in fitting)


def hazards_of(subject: Subject, is_thorough: bool) -> list[Hazard]:
    return [
        *(Hazard("size", (Edit(flag, FLIPPED),), is_crossed=True) for flag in subject.source.flags),
        *_range(subject),
        *_precision(subject),
        # Many kernels in use take a variance in one pass, which such an offset defeats.
        *_of_each("precision", _signed(subject) if is_thorough else [], "above", 10),
        *_equality(subject),
        _of_all("poison", POISON),
        *_memory(subject),
        *(_of_all("history", name) for name in HISTORIES),
    ]

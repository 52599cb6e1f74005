"""A case's id, which together with the seed is all that its inputs depend on."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from fpconform._core import UsageError

KINDS = ("range", "precision", "equality", "poison", "size", "memory", "history")
# An edit with this target applies to every tensor that it can.
ALL = "all"

Shape = tuple[tuple[str, int], ...]


class Edit(NamedTuple):
    """One thing that is done to a tensor of `make`, or before the call."""

    target: str
    name: str
    amount: int = 0

    def __str__(self) -> str:
        return f"{self.target}:{self.name}" + f"{self.amount:+}" * bool(self.amount)


class Case(NamedTuple):
    kind: str
    edits: tuple[Edit, ...]
    shape: Shape

    def __str__(self) -> str:
        return f"{self.kind}/{','.join(map(str, self.edits)) or 'ordinary'}/{shape_text(self.shape)}"

    def at(self, shape: Shape) -> "Case":
        return self._replace(shape=shape)


def ordinary(shape: Shape) -> Case:
    return Case("size", (), shape)


def shape_text(shape: Shape) -> str:
    return ",".join(f"{axis}={size}" for axis, size in shape) or "example"


def resized(shape: Shape, axis: str, size: int) -> Shape:
    return tuple((name, size if name == axis else old) for name, old in shape)


def parse(text: str, example: Shape) -> Case | None:
    """Returns None for a pattern that is no whole id. An axis that is left out is as in the example."""
    parts = text.split("/")
    if len(parts) != 3 or parts[0] not in KINDS or "*" in text:
        return None
    edits = []
    for each in [] if parts[1] == "ordinary" else parts[1].split(","):
        match = re.fullmatch(r"(.+):([a-z-]*[a-z])([+-]\d{1,2})?", each)
        if not match:
            raise UsageError(f"'{each}' in the case {text} is not like x:scale+8")
        edits.append(Edit(match[1], match[2], int(match[3] or 0)))
    shape = example
    for each in [] if parts[2] == "example" else parts[2].split(","):
        axis, _, size = each.partition("=")
        if axis not in dict(example) or not size.isdecimal():
            raise UsageError(
                f"'{each}' in the case {text} is no size of an axis, as in {shape_text(example)}"
            )
        shape = resized(shape, axis, int(size))
    return Case(parts[0], tuple(edits), shape)


class Selection:
    """Whole ids are run as they are. Other patterns choose among the tier's cases, or leave some out."""

    def __init__(self, patterns: Sequence[str], example: Shape) -> None:
        if not all(isinstance(each, str) for each in patterns):
            raise UsageError("each pattern is an argument of its own: for a list of them, write *patterns")
        self._unwanted = [each[1:] for each in patterns if each.startswith("!")]
        parsed = {each: parse(each, example) for each in patterns if not each.startswith("!")}
        self.named = [case for case in parsed.values() if case]
        self.wanted = [text for text, case in parsed.items() if not case] if parsed else ["*"]
        for pattern in self.wanted + self._unwanted:
            if not any(fnmatchcase(kind, pattern.split("/")[0]) for kind in KINDS) and pattern[:1] != "*":
                raise UsageError(f"'{pattern}' selects no case: ids start with {', '.join(KINDS)}")

    def takes(self, case: Case) -> bool:
        return (case in self.named or _fits(self.wanted, case)) and not self.leaves_out(case)

    def leaves_out(self, case: Case) -> bool:
        return _fits(self._unwanted, case)


def _fits(patterns: Iterable[str], case: Case) -> bool:
    return any(fnmatchcase(f"{case}/", f"{each.rstrip('/')}/*") for each in patterns)

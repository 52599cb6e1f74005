"""What an audit keeps of each place in the model, and the text that it makes of that."""

import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fpconform._verify import Verdict

# Grossly wrong outputs would have passed, and the user has not allowed that.
TOO_WEAK = "too weak"
# A site shows its most telling verdict: one pass outweighs any number that proved little.
_RANKS = {"": 0, "weak": 1, TOO_WEAK: 2, "pass": 3, "fail": 4}


def text_of(error: Exception) -> str:
    """Returns one line, also for an exception whose own message fails."""
    line = traceback.format_exception_only(error)[0]
    return line.partition("\n")[0]


class Place(NamedTuple):
    module: str
    operator: str
    is_backward: bool
    tensors: str  # their dtypes, and the shapes of those that do not change with the input

    def text(self) -> str:
        return self.operator + " (backward)" * self.is_backward


@dataclass
class Site:
    calls: int = 0
    judged: int = 0
    status: str = ""  # that of the verdict, or TOO_WEAK
    verdict: Verdict | None = None
    json: str = ""
    reason: str = ""  # why a call was declined
    error: str = ""  # what went wrong while a call was read or judged
    saturated: float | None = None
    underflowed: float | None = None

    @property
    def why_unjudged(self) -> str:
        return f"the audit met an error: {self.error}" if self.error else self.reason

    def add(self, status: str, verdict: Verdict, json: str) -> None:
        if _RANKS[status] > _RANKS[self.status]:
            self.status, self.verdict, self.json = status, verdict, json

    def add_shares(self, saturated: float, underflowed: float) -> None:
        self.saturated = max(self.saturated or 0, saturated)
        self.underflowed = max(self.underflowed or 0, underflowed)


@dataclass(frozen=True)
class Layer:
    module: str
    status: str  # "pass", "fail", "weak", or "unjudged" if one of its calls could not be judged
    calls: int
    judged: int
    caught_error: (
        float | None
    )  # the least relative error that each of its passing kernels would have failed with
    saturated: float | None  # the largest share of one tensor's values
    underflowed: float | None


def _largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def layers_of(sites: dict[Place, Site]) -> list[Layer]:
    by_module: dict[str, list[Site]] = {}
    for place, site in sites.items():
        by_module.setdefault(place.module, []).append(site)
    layers = []
    for module, members in by_module.items():
        verdicts = [site.verdict for site in members if site.verdict]
        statuses = {"weak" if site.status == TOO_WEAK else site.status for site in members} | {
            "unjudged" for site in members if site.why_unjudged or not site.verdict
        }
        layers.append(
            Layer(
                module,
                next(status for status in ("fail", "unjudged", "weak", "pass") if status in statuses),
                sum(site.calls for site in members),
                sum(site.judged for site in members),
                _largest(verdict.caught_error for verdict in verdicts if verdict.status == "pass"),
                _largest(site.saturated for site in members),
                _largest(site.underflowed for site in members),
            )
        )
    return layers


def table_of(layers: list[Layer]) -> list[str]:
    def percent(share: float | None) -> str:
        return (
            "-"
            if share is None
            else f"{100 * share:.2g}%"
            if share < 0.1
            else f"{share:.0%}"
            if share < 10
            else "none"
        )

    rows = [("layer", "verdict", "judged", "catches", "saturated", "underflowed")]
    rows += [
        (
            layer.module,
            layer.status.upper() if layer.status == "fail" else layer.status,
            f"{layer.judged}/{layer.calls}",
            percent(None if layer.status == "fail" else layer.caught_error),
            percent(layer.saturated),
            percent(layer.underflowed),
        )
        for layer in layers
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < 2 else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def scale_warnings(layers: list[Layer]) -> list[str]:
    warnings = []
    for what, most, reason in (("saturated", 0.1, "small"), ("underflowed", 0.25, "large")):
        over = [(share, layer.module) for layer in layers if (share := getattr(layer, what) or 0) > most]
        if over:
            share, module = max(over)
            others = f", and over {most:.0%} in {len(over) - 1} more layer(s)" if len(over) > 1 else ""
            warnings.append(
                f"warning: {share:.0%} of a tensor {what} in {module}{others}: is its scale too {reason}?"
            )
    return warnings


def unjudged_lines(sites: dict[Place, Site]) -> list[str]:
    groups: dict[tuple[str, str], list[tuple[str, int]]] = {}
    for place, site in sites.items():
        if site.why_unjudged:
            groups.setdefault((place.text(), site.why_unjudged), []).append(
                (place.module, site.calls - site.judged)
            )
    lines = []
    for (operator, reason), members in groups.items():
        others = len({module for module, _ in members}) - 1
        where = members[0][0] + (f" and {others} more" if others else "")
        lines.append(f"not judged: {sum(count for _, count in members)} x {operator} in {where}: {reason}")
    return lines

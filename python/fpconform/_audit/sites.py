"""What an audit keeps of each place in the model."""

import itertools
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from fpconform._audit.findings import TOO_WEAK, Finding
from fpconform._devices import HOST

# A site shows its most telling verdict: one pass outweighs any number that proved little.
_RANKS = {"weak": 1, TOO_WEAK: 2, "pass": 3, "fail": 4}

# These stand in the place of an operator, for what is judged of a module as a whole.
FORWARD = "forward"
STORED = "weights"
COMPILED = "compiled"


def text_of(error: Exception) -> str:
    """Returns one line, also for an exception whose own message fails."""
    line = traceback.format_exception_only(error)[0]
    return line.partition("\n")[0]


class Place(NamedTuple):
    module: str
    operator: str
    is_backward: bool = False
    tensors: str = ""  # their dtypes, and their sizes to a factor of two

    def text(self) -> str:
        return self.operator + " (backward)" * self.is_backward


@dataclass
class Site:
    calls: int = 0
    judged: int = 0
    products: int = 0  # the multiplications of all its calls
    finding: Finding | None = None
    order: int = 0  # when it first failed
    reason: str = ""  # why a call was declined
    error: str = ""  # what went wrong while a call was read or judged
    is_covered: bool = False  # the module around it was judged as a whole
    is_required: bool = False  # the audit is not green unless it is judged
    saturated: float | None = None
    underflowed: float | None = None

    @property
    def status(self) -> str:
        return self.finding.status if self.finding else ""

    @property
    def why_unjudged(self) -> str:
        if self.error:
            return f"the audit met an error: {self.error}"
        return "" if self.is_covered else self.reason

    def add_shares(self, saturated: float, underflowed: float) -> None:
        self.saturated = max(self.saturated or 0, saturated)
        self.underflowed = max(self.underflowed or 0, underflowed)


def _weight_of(finding: Finding) -> tuple[int, float]:
    """The first failure is kept, and of passes the one with the largest error."""
    is_measured = finding.status == "pass" and finding.error is not None
    return _RANKS[finding.status], (finding.error or 0) if is_measured else -1


class Ledger:
    """Holds the sites of all threads, and the time that judging has taken."""

    def __init__(self, judges_all: bool, allows_weak: bool) -> None:
        self.sites: dict[Place, Site] = {}
        self.lock = threading.RLock()
        self.quantized: dict[str, bool] = {}  # the modules with quantized weights, and whether each has run
        self.warnings: list[str] = []
        self.device = HOST  # on which the modules ran
        self._judges_all = judges_all
        self._allows_weak = allows_weak
        self._clock = itertools.count(1)
        self._start = time.perf_counter()
        self._spent = 0.0

    def now(self) -> int:
        return next(self._clock)

    def site(self, place: Place) -> Site:
        return self.sites.get(place) or self.sites.setdefault(place, Site())

    def add(self, site: Site, finding: Finding, order: int | None = None) -> None:
        if finding.status == TOO_WEAK and self._allows_weak:
            finding = replace(finding, status="weak")
        if site.finding is None or _weight_of(finding) > _weight_of(site.finding):
            site.finding, site.order = finding, order or self.now()

    def has_failure_besides(self, module: str) -> bool:
        return any(
            site.status == "fail" and place.module != module for place, site in self.sites.copy().items()
        )

    def is_due(self, site: Site) -> bool:
        if self._judges_all or site.calls == 1:
            return True
        # Repeats are judged ever more rarely, so that the first layers do not use up the time, and only while
        # judging has taken less than half of it.
        return site.calls >= site.judged**2 and 2 * self._spent < time.perf_counter() - self._start

    @contextmanager
    def judging(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._spent += time.perf_counter() - start


@dataclass(frozen=True)
class Layer:
    module: str
    status: str  # "pass", "fail", "weak", "not run", or "unjudged" if one of its calls could not be judged
    calls: int
    judged: int
    caught_error: (
        float | None
    )  # the least relative error that each of its passing checks would have failed with
    saturated: float | None  # the largest share of one tensor's values
    underflowed: float | None
    error: float | None = None  # relative: that of its failure, or else the largest
    allowed: float | None = None  # the limit of that error
    cause: str = ""


def _largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _layer_of(module: str, members: list[Site], has_run: bool) -> Layer:
    findings = [site.finding for site in sorted(members, key=lambda site: site.order) if site.finding]
    statuses = {"weak" if each.status == TOO_WEAK else each.status for each in findings}
    statuses |= {"unjudged" for site in members if site.why_unjudged}
    statuses |= set() if has_run else {"not run"}
    failures = [each for each in findings if each.status == "fail"]
    measured = [each for each in failures or findings if each.error is not None]
    shown = (
        measured[0]
        if failures and measured
        else max(measured, key=lambda each: each.error or 0, default=None)
    )
    return Layer(
        module,
        next(status for status in ("fail", "unjudged", "not run", "weak", "pass") if status in statuses),
        sum(site.calls for site in members),
        sum(site.judged for site in members),
        None if failures else _largest(each.caught_error for each in findings if each.status == "pass"),
        _largest(site.saturated for site in members),
        _largest(site.underflowed for site in members),
        shown.error if shown else None,
        shown.allowed if shown else None,
        failures[0].cause if failures else "",
    )


def layers_of(ledger: Ledger) -> list[Layer]:
    """A module has a row if anything is known of it, or if its weights are quantized."""
    by_module: dict[str, list[Site]] = {}
    for place, site in ledger.sites.items():
        by_module.setdefault(place.module, []).extend([site] * bool(site.finding or site.why_unjudged))
    by_module |= {module: [] for module in ledger.quantized if module not in by_module}
    return [
        _layer_of(module, members, ledger.quantized.get(module, True) and bool(members))
        for module, members in by_module.items()
        if members or module in ledger.quantized
    ]

"""What an audit has found, as the data from which its text, its page and its JSON are made."""

import json
import math
import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from fpconform import _core
from fpconform._audit.findings import NAN, TOO_WEAK
from fpconform._audit.sites import Layer, Ledger, Place, Site, layers_of
from fpconform._report import NOTHING_JUDGED, Report

ONLY_WEAK = "TOO WEAK"
_WITHOUT_REFERENCE = (
    "Without reference=, each module is held to its own code and weights, "
    "so a wrong scale, zero point or mask passes."
)
_ERROR_ABOVE_CATCHES = (
    'An "error" may pass and be above "catches". The first is scattered, as rounding is, and its limit is '
    '"allowed". The second is a factor that all values share, which shows much sooner.'
)
_MOST_BLAMES = 5


class Blame(NamedTuple):
    module: str
    cause: str
    text: str


@dataclass(frozen=True)
class Summary:
    outcome: str
    blames: list[Blame]  # one for each guilty module
    layers: list[Layer]
    multiplications: int
    judged_multiplications: int
    not_judged: list[str]
    warnings: list[str]
    errors: list[str]  # what keeps the audit from being green, though nothing was found wrong
    notes: list[str]

    @property
    def judged_share(self) -> float | None:
        return self.judged_multiplications / self.multiplications if self.multiplications else None

    def counts(self) -> str:
        statuses = [layer.status for layer in self.layers]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        parts = [f"{len(statuses)} layer(s){f' ({counts})' * bool(counts)}"]
        if (share := self.judged_share) is not None:
            parts.append(f"{math.floor(1000 * share) / 10:g}% of the multiplications were judged")
        return "; ".join(parts + [f"{len(self.warnings)} warning(s) on the values"] * bool(self.warnings))


def printable(text: str) -> str:
    return re.sub(
        r"[^ -~\n]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text
    )


def percent(share: float | None, beyond: str = "none") -> str:
    if share is None:
        return "-"
    if share < 10:
        return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
    return beyond


HEADINGS = ("layer", "verdict", "judged", "error", "allowed", "catches", "saturated", "underflowed")


def cells_of(layer: Layer) -> tuple[str, ...]:
    return (
        printable(layer.module),
        layer.status.upper() if layer.status == "fail" else layer.status,
        f"{layer.judged}/{layer.calls}",
        percent(layer.error, ">999%"),
        percent(layer.allowed, ">999%"),
        percent(layer.caught_error),
        percent(layer.saturated),
        percent(layer.underflowed),
    )


def table_of(layers: list[Layer]) -> list[str]:
    rows = [HEADINGS, *map(cells_of, layers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < 2 else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def ending_of(summary: Summary) -> str:
    """Returns all of the text but its table."""
    lines = [*(f"not judged: {each}" for each in summary.not_judged), *summary.notes, ""]
    for index, blame in enumerate(summary.blames[:_MOST_BLAMES]):
        text = blame.text if index == 0 else blame.text.partition("\n")[0]
        lines += [f"guilty: {blame.module} ({blame.cause})", text, ""]
    lines += [f"and {len(summary.blames) - _MOST_BLAMES} more guilty module(s)"] * (
        len(summary.blames) > _MOST_BLAMES
    )
    lines += [
        *(f"warning: {each}" for each in summary.warnings),
        *(f"error: {each}" for each in summary.errors),
    ]
    first = f" in {summary.blames[0].module} ({summary.blames[0].cause})" if summary.blames else ""
    return "\n".join([*lines, f"{summary.outcome}{first}: {summary.counts()}"])


def _blames(sites: dict[Place, Site]) -> list[Blame]:
    failures = sorted(
        ((place, site) for place, site in sites.items() if site.status == "fail"),
        key=lambda each: each[1].order,
    )
    blames: dict[str, Blame] = {}
    for place, site in failures:
        assert site.finding is not None
        # What is wrong for a known reason may well end in NaN further on.
        if site.finding.cause != NAN or not blames:
            blames.setdefault(
                place.module, Blame(*map(printable, (place.module, site.finding.cause, site.finding.text)))
            )
    return list(blames.values())


def _scale_warnings(layers: list[Layer]) -> list[str]:
    warnings = []
    for what, most, reason in (("saturated", 0.1, "small"), ("underflowed", 0.25, "large")):
        over = [(share, layer.module) for layer in layers if (share := getattr(layer, what) or 0) > most]
        if over:
            share, module = max(over)
            others = f", and over {most:.0%} in {len(over) - 1} more layer(s)" if len(over) > 1 else ""
            warnings.append(f"{share:.0%} of a tensor {what} in {module}{others}: is its scale too {reason}?")
    return warnings


def _unjudged(sites: dict[Place, Site]) -> list[str]:
    groups: dict[tuple[str, str], list[tuple[str, int]]] = {}
    for place, site in sites.items():
        if site.why_unjudged:
            groups.setdefault((place.text(), site.why_unjudged), []).append(
                (place.module, max(site.calls - site.judged, 1))
            )
    lines = []
    for (operator, reason), members in groups.items():
        others = len({module for module, _ in members}) - 1
        where = members[0][0] + (f" and {others} more" if others else "")
        lines.append(f"{sum(count for _, count in members)} x {operator} in {where}: {reason}")
    return lines


def _errors(sites: dict[Place, Site]) -> list[str]:
    """Returns the first error, and the first call that had to be judged and was not."""
    errors = (
        f"{place.text()} in {place.module} could not be judged: {site.error}"
        for place, site in sites.items()
        if site.error
    )
    missing = (
        f"{place.text()} in {place.module} must be judged, and was not: {site.reason}"
        for place, site in sites.items()
        if site.is_required and site.why_unjudged and not site.error
    )
    return list(filter(None, (next(errors, ""), next(missing, ""))))


def _weakness(sites: dict[Place, Site]) -> list[str]:
    weak = [
        (place, site.finding) for place, site in sites.items() if site.finding and site.status == TOO_WEAK
    ]
    if not weak:
        return []
    place, finding = weak[0]
    others = f", and at {len(weak) - 1} more place(s)" * (len(weak) > 1)
    return [f"Too little could be seen of {place.text()} in {place.module}{others}.\n{finding.text}"]


def _result_of(case: str, status: str, reason: str, backend: dict[str, Any]) -> dict[str, Any]:
    result = {key: backend[key] for key in ("target", "evidence")} | {"backend": "audit", "status": status}
    result |= {"case": printable(case), "position": 0, "seconds": 0}
    return result | ({"reason": printable(reason)} if reason else {})


def _own_result(place: Place, site: Site, backend: dict[str, Any]) -> dict[str, Any]:
    """Returns a result in the engine's form, for what the engine did not judge itself."""
    finding = site.finding
    status = "unsupported" if finding is None else "fail" if finding.status == TOO_WEAK else finding.status
    reason = site.why_unjudged if finding is None else finding.text
    return _result_of(f"module/{place.module}/{place.text()}", status, reason, backend)


def _own_report(results: list[dict[str, Any]], backend: dict[str, Any], errors: list[str]) -> str:
    """To the gate, an audit's errors are those of a backend that failed outside any case."""
    empty = json.loads(Report(*_core.join([])).json)
    filled = {"backends": [backend], "results": results, "planned": len(results)}
    return json.dumps(empty | filled | {"faults": [f"audit: {each}" for each in errors]})


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Conclusion(NamedTuple):
    summary: Summary
    report: Report
    results: list[dict[str, Any]]
    parts: list[str]  # These are the JSON reports that a test runner hears.


def conclude(ledger: Ledger, errors: list[str], has_reference: bool) -> Conclusion:
    sites, layers = dict(ledger.sites), layers_of(ledger)
    blames, errors = _blames(sites), list(map(printable, _errors(sites) + errors))
    weak = [layer.module for layer in layers if layer.status == "weak" and (layer.allowed or 0) >= 1]
    warnings = ledger.warnings + _scale_warnings(layers)
    warnings += [f"the formats of {each} may alone lose all of its output" for each in weak[:1]]
    warnings, not_judged = list(map(printable, warnings)), list(map(printable, _unjudged(sites)))
    notes = [_WITHOUT_REFERENCE] * (not has_reference and any(place.operator == "forward" for place in sites))
    notes += [_ERROR_ABOVE_CATCHES] * any(
        (layer.error or 0) > layer.caught_error for layer in layers if layer.caught_error is not None
    )

    device = ledger.device
    backend: dict[str, Any] = {"name": "audit", "available": True, "target": device.target}
    backend |= {
        "device": device.name,
        "evidence": device.evidence,
        "versions": {},
        "limits": {},
        "declaration": {},
    }
    backend["notes"] = [*(f"warning: {each}" for each in warnings), *notes]
    judged = [
        (place, site.finding.json) for place, site in sites.items() if site.finding and site.finding.json
    ]
    own = [
        (place, _own_result(place, site, backend))
        for place, site in sites.items()
        if site.finding and not site.finding.json
    ]
    # A site at which some calls were judged and others not has a result for each kind.
    unjudged = [(place, Site(reason=site.why_unjudged)) for place, site in sites.items() if site.why_unjudged]
    own += [(place, _own_result(place, site, backend)) for place, site in unjudged]
    parts = [(text, printable(f"{place.module}/{place.text()}")) for place, text in judged]
    heard, own_results = list(parts), [result for _, result in own]
    if own or errors or warnings:
        parts.append((_own_report(own_results, backend, errors), ""))
        # A fault would fail the runner's whole run, even if the test expects the audit to be incomplete.
        failed = [_result_of("audit/incomplete", "fail", each, backend) for each in errors]
        heard.append((_own_report(own_results + failed, backend, []), ""))
    report = Report(*_core.join(parts))
    whole = json.loads(report.json)
    results = [
        {**result, "module": place.module, "operator": place.operator, "backward": place.is_backward}
        for (place, _), result in zip([*judged, *own], whole["results"], strict=True)
    ]

    outcome = {0: "PASSED", NOTHING_JUDGED: "NOTHING JUDGED"}.get(report.exit_code, "REQUIRED TARGET NOT MET")
    if report.exit_code == 1:
        outcome = "FAILED" if blames else "INCOMPLETE" if errors else ONLY_WEAK
    errors += [f"required target {each}" for each in whole["unmet_requirements"]]
    errors += list(map(printable, _weakness(sites))) * (not blames)
    covered = [
        site for site in sites.values() if site.is_covered or (site.finding and site.status != TOO_WEAK)
    ]
    products = [sum(site.products for site in each) for each in (sites.values(), covered)]
    summary = Summary(outcome, blames, layers, products[0], products[1], not_judged, warnings, errors, notes)
    whole["audit"] = asdict(summary) | {
        "guilty": [blame._asdict() for blame in blames],
        "layers": [{key: _finite(value) for key, value in asdict(layer).items()} for layer in layers],
    }
    del whole["audit"]["blames"]
    report = Report(report.exit_code, report.text, json.dumps(whole), report.junit)
    return Conclusion(summary, report, results, [text for text, _ in heard])

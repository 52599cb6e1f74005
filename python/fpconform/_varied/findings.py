"""Sorts failures into findings, and shrinks and explains one failure of each."""

from collections.abc import Callable, Sequence

from fpconform._varied.case import ALL, Case, ordinary, resized, shape_text
from fpconform._varied.trying import Bench, Outcome, Result

_MOST_FINDINGS = 3
# Shrinking one failure may cost this, as flow.cost_of estimates it.
_MOST_COST = 6.0
# On less than this, many mistakes give the same outputs, and diagnosis could not tell them apart.
_LEAST_TELLING_SIZE, _LEAST_TELLING_OUTPUTS = 8, 256

# These hazards change no value that the reference reads, so a failure that needs one names its cause.
_CAUSES = {
    "memory": (
        "strides",
        "it is right on dense tensors: a stride or an offset is ignored, or padding is read",
    ),
    "poison": ("reads-unused-memory", "it is right until NaN is put where the reference does not read"),
    "history": ("reads-stale-memory", "it is right but for the calls before it: it keeps something from one"),
}
_UNEXAMINED = {"id": "unexamined", "text": "this failure was not examined: its rerun does that"}
_UNREPEATED = {
    "id": "race",
    "text": "it passed when it ran again: it has a race, or depends on an earlier call",
}


class _Shrinking:
    def __init__(self, bench: Bench, failure: Outcome, has_time: Callable[[], bool]) -> None:
        self._bench, self._has_time, self._spent = bench, has_time, 0.0
        self.path = [failure]
        self.onsets: list[Result] = []

    def status_of(self, case: Case) -> str:
        if self._spent > _MOST_COST or not self._has_time():
            return "skipped"
        outcome = self._bench.attempt(case if case.edits else ordinary(case.shape))
        self._spent += outcome.cost
        if outcome.status != "fail":
            return outcome.status
        if outcome.symptom != self.path[0].symptom:
            return "weak"
        self.path.append(outcome)
        return "fail"

    def run(self) -> None:
        for edit in self.path[0].case.edits:
            case = self.path[-1].case
            self.status_of(case._replace(edits=tuple(each for each in case.edits if each != edit)))
        case = self.path[-1].case
        if len(case.edits) == 1 and case.edits[0].target == ALL and case.kind != "history":
            subject = self._bench.subject
            for name in subject.tensors if case.kind == "memory" else subject.varied:
                if self.status_of(case._replace(edits=(case.edits[0]._replace(target=name),))) == "fail":
                    break
        for floor in (_LEAST_TELLING_SIZE, 1):
            # The longest axis goes first, since that makes all later runs cheaper.
            for axis, _ in sorted(self.path[0].case.shape, key=lambda each: -each[1]):
                self._bisect(axis, floor)

    def _bisect(self, axis: str, floor: int) -> None:
        if any(each["axis"] == axis for each in self.onsets):
            return
        multiple = self._bench.subject.source.multiples[axis]
        low, high = -(-floor // multiple) - 1, dict(self.path[-1].case.shape)[axis] // multiple
        middle, status_below = low + 1, ""
        while low + 1 < high:
            case = self.path[-1].case
            status = self.status_of(case.at(resized(case.shape, axis, middle * multiple)))
            if status == "fail":
                high = middle
            else:
                low, status_below = middle, status
            middle = (low + high) // 2
        if status_below == "pass" and not self.path[-1].case.edits and self._fails_on_other_draws():
            self.onsets.append({"axis": axis, "passes": low * multiple, "fails": high * multiple})

    def _fails_on_other_draws(self) -> bool:
        """Each size has other values, so a failure that needs rare ones may only seem to begin at one."""
        case, bench = self.path[-1].case, self._bench
        return all(
            self._has_time() and bench.attempt(case, bench.subject.inputs(case, turn)).status == "fail"
            for turn in (1, 2, 3)
        )

    def most_telling(self) -> Outcome:
        def is_telling(outcome: Outcome) -> bool:
            sizes = zip(outcome.case.shape, self.path[0].case.shape, strict=True)
            outputs = outcome.result["strength"]["outputs"]
            return outputs >= _LEAST_TELLING_OUTPUTS and all(
                size >= min(first, _LEAST_TELLING_SIZE) for (_, size), (_, first) in sizes
            )

        return next(filter(is_telling, reversed(self.path)), self.path[0])


def _findings(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """A hazard is not to blame at a shape where ordinary values fail too."""
    failures = [each for each in outcomes if each.status == "fail" and each.symptom != "too-weak"]
    plain = {(each.case.shape, each.symptom) for each in failures if not each.case.edits}
    findings: dict[tuple[str, str], list[Outcome]] = {}
    for each in sorted(failures, key=lambda each: bool(each.case.edits)):
        kind = "size" if (each.case.shape, each.symptom) in plain else each.case.kind
        findings.setdefault((kind, each.symptom), []).append(each)
    return list(findings.values())


def _cause_of(bench: Bench, shrinking: _Shrinking) -> Result:
    """Also gives the finding's first result the notes and the advice of the diagnosis."""
    first, telling = shrinking.path[0], shrinking.most_telling()
    least = shrinking.path[-1].case
    needs_hazard = bool(least.edits) and bench.attempt(ordinary(first.case.shape)).status == "pass"
    facts = [f"it passes without {','.join(map(str, first.case.edits))}"] * needs_hazard
    if needs_hazard and least.kind in _CAUSES:
        name, text = _CAUSES[least.kind]
        alone = [f"{each} alone makes it fail" for each in least.edits if least.edits != first.case.edits]
        return {"id": name, "text": text, "facts": alone}
    result = bench.explained(telling)
    first.result["failure"]["notes"] = result.get("failure", {}).get("notes", [])
    if "passes_with" in result:
        first.result["passes_with"] = result["passes_with"]
    cause: Result = result.get("cause", _UNEXAMINED)
    facts += [f"this was found on {telling.case}"] * (telling is not first)
    return cause | {"facts": cause.get("facts", []) + facts}


def examine(
    bench: Bench,
    outcomes: Sequence[Outcome],
    shrinks: bool,
    has_time: Callable[[], bool],
    rerun: Callable[[Case], str],
) -> None:
    """Adds causes and reproducers to the results."""
    for number, (first, *others) in enumerate(_findings(outcomes)):
        cause, shrinking = _UNEXAMINED, _Shrinking(bench, first, has_time)
        if number < _MOST_FINDINGS and has_time() and not bench.loss:
            repeats = bench.attempt(first.case, first.arguments).status == "fail"
            if shrinks and repeats:
                shrinking.run()
                least = shrinking.path[-1].case
                reproducer = {
                    "shapes": shape_text(least.shape),
                    "terms": 0,
                    "file": "",
                    "replay": rerun(least),
                }
                first.result |= {"reproducer": reproducer, "onsets": shrinking.onsets}
            if first.wrong_outputs is not None and not bench.loss:
                cause = _cause_of(bench, shrinking) if repeats else _UNREPEATED
        if first.wrong_outputs is None:
            continue
        first.result["cause"] = cause
        for each in others:
            text = f"this failure was not examined, and is counted with {first.case}"
            # The reports would make a finding of each kind's unknown causes.
            is_apart = cause["id"] == "unknown" and each.case.kind != first.case.kind
            each.result["cause"] = {"id": "unexamined" if is_apart else cause["id"], "text": text}

"""Holds a matrix to its exact value, given the variance of each element's legal error."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

# A line's errors may pass their usual size by so many of its standard errors.
_DEVIATIONS = 6
_MOST_NAMED = 6
# A fault is not local if the other lines have so many times their expected error, and this share of
# what the wrong lines have.
_RAISED, _COMPARABLE = 1.25, 1 / 8


class Limits(NamedTuple):
    size: float  # errors may be so many times their expected size
    slope: float  # so much of the expected error may be in line with the values
    are_rows_independent: bool


# The variance of a weight's rounding is known well. Tokens resemble each other, and so do their errors.
OF_WEIGHTS = Limits(2, 0.5, True)
OF_OUTPUTS = Limits(3, 1, False)


@dataclass(frozen=True)
class Comparison:
    error: float  # relative, of the whole or else of the part that is most wrong
    allowed: float
    caught_error: float  # a common factor that is further from 1 would have failed
    is_wrong: bool = False
    shape: tuple[int, int] = (0, 0)
    rows: list[int] = field(default_factory=list)  # the wrong ones, if most are right
    columns: list[int] = field(default_factory=list)
    factor: float | None = None  # the wrong values are nearly the right ones times this
    wrong_rows: list[int] = field(default_factory=list)  # however many they are
    is_widespread: bool = False  # few lines pass the limit, but most are off, so none is named


def _freedom(variances: Any) -> float:
    """Returns how many terms of equal size a sum of these is worth."""
    shares = variances.double() / variances.double().sum().clamp(min=1e-300)
    return max(1 / max(float(shares.square().sum()), 1 / len(shares)), 1)


def _settled(got: Any, exact: Any, variance: Any) -> tuple[Any, Any, Any]:
    """Returns errors, values and variances, which are zero wherever no value is known to be right."""
    errors = got - exact
    if math.isfinite(errors.sum() + variance.sum()):
        return errors, exact, variance
    is_known = exact.isfinite() & variance.isfinite()
    errors = errors.nan_to_num(math.inf, math.inf, -math.inf)
    return errors.where(is_known, 0), exact.where(is_known, 0), variance.where(is_known, 0)


def _few(is_wrong: Any) -> list[int]:
    return is_wrong.nonzero().flatten().tolist() if 2 * int(is_wrong.sum()) <= len(is_wrong) else []


def _is_widespread(lines: list[int], lost: Any, expected: Any) -> bool:
    """Returns whether these wrong lines are only the worst of many. It chooses words, and never a verdict."""
    if not lines:
        return False
    ratios = (lost / expected.clamp(min=1e-60)).sqrt()
    is_other = expected > 0
    is_other[lines] = False
    if not is_other.any():
        return False
    return float(ratios[is_other].median()) > max(_RAISED, _COMPARABLE * float(ratios[lines].median()))


def _caught(along: Any, signal: Any, allowed: Any) -> float:
    """Returns how far from 1, on either side, a factor on these values must be to fail a test of slope.

    The first of each argument is the whole's, and the others are the rows'. The slope that rounding has left
    the values with hides a part of a factor in the other direction.
    """
    slope = along / signal.clamp(min=1e-60)
    margins = torch.stack([allowed - slope, allowed + slope]) / (1 + slope).clamp(min=1e-60)
    margins[:, 1:].masked_fill_(signal[1:] == 0, math.inf)
    return float(margins.nan_to_num(math.inf, math.inf).amin(1).max())


def _factor(got: Any, exact: Any) -> float | None:
    got, exact = got.double(), exact.double()
    factor = float((got * exact).sum() / exact.square().sum())
    is_close = float((got - factor * exact).norm()) <= 0.4 * abs(factor - 1) * float(exact.norm())
    fits = factor == 0 or float((got - factor * exact).norm()) <= 0.3 * float(got.norm())
    return factor if is_close and fits else None


def compare(got: Any, exact: Any, variance: Any, limits: Limits, epsilon: float) -> Comparison:
    """Tests the errors' size in the whole, each row, each column and each element, and their slope.

    `epsilon` is the spacing of the working format, by which a factor that a whole row shares may be off.
    """
    errors, exact, variance = _settled(got, exact, variance)
    squares, energy = errors.square(), exact.square()
    lost, expected, signal = (each.sum(1).double() for each in (squares, variance, energy))
    along, spread = (torch.linalg.vecdot(*pair).double() for pair in ((errors, exact), (variance, energy)))
    by_column = [each.sum(0).double() for each in (squares, variance, energy)]

    def most(freedom: float) -> float:
        return limits.size + _DEVIATIONS / math.sqrt(freedom)

    def sizes(lost: Any, expected: Any, signal: Any, freedom: float) -> tuple[Any, Any]:
        scale = torch.maximum(signal, expected).clamp(min=1e-60)
        return (lost / scale).sqrt(), most(freedom) * (expected / scale).sqrt()

    def slopes(along: Any, expected: Any, signal: Any, spread: Any) -> tuple[Any, Any]:
        # Rounding also shrinks values, by up to the square of its relative error.
        signal = signal.clamp(min=1e-60)
        share = expected / signal
        chance = _DEVIATIONS * spread.sqrt() / signal
        return (along / signal).abs(), epsilon + limits.slope * share.sqrt() + share + chance

    across, down = _freedom(by_column[1]), _freedom(expected) if limits.are_rows_independent else 1
    tests = [
        sizes(lost.sum(), expected.sum(), signal.sum(), across * down),
        slopes(along.sum(), expected.sum(), signal.sum(), spread.sum()),
        sizes(lost, expected, signal, across),
        slopes(along, expected, signal, spread),
        sizes(by_column[0], by_column[1], by_column[2], down),
    ]
    excess = squares.sub_(variance, alpha=most(1) ** 2)
    with_whole = ((along.sum(), along), (signal.sum(), signal), (tests[1][1], tests[3][1]))
    caught = _caught(*(torch.cat([whole[None], by_row]) for whole, by_row in with_whole))
    failed = [(found, allowed) for found, allowed in tests if (found > allowed).any()]
    if not failed and not excess.max() > 0:
        return Comparison(float(tests[0][0]), float(tests[0][1]), caught)

    at = excess.argmax()
    element = sizes(errors.flatten()[at] ** 2, variance.flatten()[at], energy.flatten()[at], 1)
    found, allowed = failed[0] if failed else element
    worst = (found / allowed).nan_to_num(0, math.inf).argmax()
    is_off = excess > 0
    in_rows = (tests[2][0] > tests[2][1]) | (tests[3][0] > tests[3][1]) | is_off.any(1)
    rows, columns = _few(in_rows), _few((tests[4][0] > tests[4][1]) | is_off.any(0))
    # A wrong line also shows in a few of those that cross it, where its values are largest.
    if rows and columns and len(rows) * len(columns) > 1:
        is_by_row = len(rows) * exact.shape[1] <= len(columns) * exact.shape[0]
        rows, columns = (rows, []) if is_by_row else ([], columns)
    part = (rows or slice(None), slice(None)) if rows or not columns else (slice(None), columns)
    error, limit = (float(each.flatten()[worst]) for each in (found, allowed))
    sums = [each[part].double().sum() for each in (errors.double().square(), variance, energy)]
    there, allowed_there = map(float, sizes(sums[0], sums[1], sums[2], across if rows else down))
    if (rows or columns) and there > allowed_there:
        error, limit = there, allowed_there
    wrong_rows = in_rows.nonzero().flatten().tolist()
    is_widespread = _is_widespread(rows, lost, expected) or _is_widespread(columns, *by_column[:2])
    if is_widespread:
        rows, columns, part = [], [], (slice(None), slice(None))
    return Comparison(
        error,
        limit,
        caught,
        True,
        tuple(exact.shape),
        rows,
        columns,
        _factor(got[part], exact[part]),
        [] if _is_widespread(wrong_rows, lost, expected) else wrong_rows,
        is_widespread,
    )


def listed(noun: str, numbers: list[int]) -> str:
    """Returns, for instance, "rows 3 and 64 to 127"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    texts = [str(first) if first == last else f"{first} to {last}" for first, last in runs[:_MOST_NAMED]]
    texts += ["others"] * (len(runs) > _MOST_NAMED)
    joined = " and ".join(filter(None, (", ".join(texts[:-1]), texts[-1])))
    return f"{noun}{'s' * (len(set(numbers)) > 1)} {joined}"


def blocks_named(noun: str, lines: list[int], extent: int, size: int | None) -> str:
    """Names the heads or the experts that these lines belong to, if they are few."""
    if not lines or not size or extent % size or extent == size:
        return ""
    blocks = {line // size for line in lines}
    return listed(noun, list(blocks)) if 2 * len(blocks) <= extent // size else ""


def percent(share: float) -> str:
    if share < 10:
        return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
    return f"{share:.2g} times its size" if math.isfinite(share) else "NaN or infinity"


def described(what: str, comparison: Comparison, unit: str = "") -> str:
    """Returns a sentence on a wrong comparison. `unit` names a head or an expert."""
    lines = [listed(*each) for each in (("row", comparison.rows), ("column", comparison.columns)) if each[1]]
    where = f" in {unit} ({', '.join(lines)})" if unit else f" in {', '.join(lines)}" * bool(lines)
    factor = (
        f" The values are {comparison.factor:.3g} times the right ones."
        if comparison.factor is not None
        else ""
    )
    extent = "throughout, and by" if comparison.is_widespread else "by"
    where = " at worst" if comparison.is_widespread else where
    return (
        f"{what} is off {extent} {percent(comparison.error)}{where}, where its formats allow "
        f"{percent(comparison.allowed)}.{factor}"
    )

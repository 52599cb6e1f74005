"""Finds scales of the inputs that drive each intermediate of a reference to its extremes."""

import math
from collections.abc import Iterator
from itertools import combinations, product

import torch

from fpconform._varied import flow
from fpconform._varied.case import Case, Edit, Shape
from fpconform._varied.flow import Site, Sizes
from fpconform._varied.subject import Expectation, Subject

# These are binary logarithms. Most values of a tensor whose largest is _BEYOND_F16 overflow in f16.
_BEYOND_F16, _TOP_OF_F16, _BELOW_F16, _BOTTOM_OF_F16 = 19.0, 15.0, -22.0, -9.0
# An exponential overflows f16 beyond the first, and f32 beyond the second.
_EXPONENTS = (4.5, 7.5)
_PROBE = 3
_LEAST_SLOPE = 0.3
_MOST_CORRECTIONS = 4
_HALF_BEYOND_F16 = 11
_MOST_PRODUCTS, _MOST_PAIRS = 2, 6

Scales = tuple[tuple[str, int], ...]


class Steering:
    def __init__(self, subject: Subject, shape: Shape, most_runs: int) -> None:
        self._subject, self._shape, self._most_runs = subject, shape, most_runs
        self._measured: dict[Scales, Sizes | None] = {}
        self._usual = self._sizes(()) or Sizes({}, 0)
        # Each tensor has here how fast the intermediates and the output grow with it.
        self._slopes: dict[str, Sizes] = {}
        for name in subject.varied:
            probe = _PROBE if subject.traits[name].most_exponent >= _PROBE else -_PROBE
            if sizes := self._sizes(((name, probe),)):
                usual = self._usual.sites
                slopes = {site: (sizes.sites.get(site, size) - size) / probe for site, size in usual.items()}
                self._slopes[name] = Sizes(slopes, (sizes.output - self._usual.output) / probe)

    def _case(self, scales: Scales) -> Case:
        return Case("range", tuple(Edit(name, "scale", amount) for name, amount in scales), self._shape)

    def _sizes(self, scales: Scales) -> Sizes | None:
        if scales not in self._measured and len(self._measured) < self._most_runs:
            try:
                arguments = self._subject.inputs(self._case(scales))
                self._measured[scales] = flow.sizes_in(Expectation(self._subject.function, arguments).record)
            except Exception:
                # A reference may refuse values by any exception, and the search then goes elsewhere.
                self._measured[scales] = None
        return self._measured.get(scales)

    def _goals(self) -> Iterator[tuple[Site, float, str]]:
        sites = [site for site in self._usual.sites if site.dtype.itemsize > 1]
        for size in _EXPONENTS:
            yield from ((site, size, "far from 0") for site in sites if site.is_exponent)
        for site in sorted(sites, key=lambda site: site.dtype == torch.float16):
            if site.is_exponent:
                continue
            if site.dtype == torch.float16:
                yield site, _TOP_OF_F16, "near the top of f16's range"
                yield site, _BOTTOM_OF_F16, "near the bottom of f16's range"
            else:
                yield site, _BEYOND_F16, "beyond f16's range"
                yield site, _BELOW_F16, "below f16's range"

    def cases(self) -> Iterator[tuple[Case, str]]:
        """Yields each case with what it is for. One case serves all the goals that it happens to reach."""
        chosen: list[Scales] = [()]
        for site, goal, words in self._goals():
            if any(_reaches(self._measured[each], site, goal) for each in chosen):
                continue
            scales = self._search(site, goal)
            if scales is not None and scales not in chosen:
                chosen.append(scales)
                is_reached = _reaches(self._measured[scales], site, goal)
                yield self._case(scales), f"{site}, {words if is_reached else 'as extreme as it gets'}"
        yield from self._other_orders()

    def _other_orders(self) -> Iterator[tuple[Case, str]]:
        """A kernel may multiply a product's factors in another order, and so has intermediates of its own."""
        seen: list[list[str]] = []
        for site in self._usual.sites:
            factors = [
                name for name, each in self._slopes.items() if abs(each.sites[site] - 1) < _LEAST_SLOPE
            ]
            if len(factors) < 3 or factors in seen or len(seen) == _MOST_PRODUCTS:
                continue
            seen.append(factors)
            traits = self._subject.traits
            largest_first = sorted(factors, key=lambda name: -self._subject.tensors[name].numel())
            for pair, direction in product(list(combinations(largest_first, 2))[:_MOST_PAIRS], (1, -1)):
                scales = {name: traits[name].within_range(direction * _HALF_BEYOND_F16) for name in pair}
                others = [name for name in factors if name not in pair]
                for index, name in enumerate(others):
                    scales[name] = traits[name].within_range(-sum(scales.values()) // (len(others) - index))
                side = "beyond" if direction > 0 else "below"
                yield (
                    self._case(_without_zeros(scales)),
                    f"the product of {' and '.join(pair)}, {side} f16's range",
                )

    def _search(self, site: Site, goal: float) -> Scales | None:
        """Scales all tensors that the site depends on. Returns the closest scales that overflow nothing."""
        slopes = {name: each.sites[site] for name, each in self._slopes.items()}
        slopes = {name: slope for name, slope in slopes.items() if abs(slope) > _LEAST_SLOPE}
        if not slopes:
            return None
        usual = self._usual.sites[site]
        direction = 1 if goal > usual else -1
        steps = math.ceil(abs(goal - usual) / sum(map(abs, slopes.values())))
        best, fitting, overflowing = None, 0, math.inf
        for _ in range(_MOST_CORRECTIONS):
            scales = self._scales(site, slopes, direction * steps)
            sizes = self._sizes(scales)
            if sizes is None or site not in sizes.sites or not sizes.fit_their_dtypes():
                overflowing = steps
                steps = max((fitting + steps) // 2, steps - 2)
            else:
                moved = direction * (sizes.sites[site] - usual)
                if moved < 1 or scales == best:
                    break
                best, fitting = scales, steps
                if _reaches(sizes, site, goal):
                    break
                steps = max(math.ceil(steps * abs(goal - usual) / moved), steps + 1)
                steps = int(min(steps, overflowing - 1))
            if steps <= fitting:
                break
        return best

    def _scales(self, site: Site, slopes: dict[str, float], steps: int) -> Scales:
        """The tensors that enter after the site bring the output back to its usual size."""
        scales = {
            name: self._subject.traits[name].within_range(steps if slope > 0 else -steps)
            for name, slope in slopes.items()
        }
        later = [name for name, each in self._slopes.items() if name not in slopes and abs(each.output) > 0.7]
        if later and not site.is_exponent and (sizes := self._sizes(_without_zeros(scales))):
            excess = sizes.output - self._usual.output
            for name in later if math.isfinite(excess) and abs(excess) > 2 * _PROBE else []:
                slope = self._slopes[name].output
                scales[name] = self._subject.traits[name].within_range(round(-excess / slope))
                excess += scales[name] * slope
        return _without_zeros(scales)


def _without_zeros(scales: dict[str, int]) -> Scales:
    return tuple((name, amount) for name, amount in scales.items() if amount)


def _reaches(sizes: Sizes | None, site: Site, goal: float) -> bool:
    if sizes is None or site not in sizes.sites:
        return False
    size = sizes.sites[site]
    if site.is_exponent:
        return goal - 0.5 <= size <= goal + 2.5
    return size >= goal - 1 if goal > 0 else size <= goal + 1

"""Seeded inputs with a structure along K, on which rounding errors are far from random, and a search on them.

It needs no GPU: tests/python searches with it on the processor's libraries.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import torch

import fpconform


def _tiled(part, depth):
    return np.tile(part, (1, -(-depth // part.shape[1])))[:, :depth]


def _mirrored(draws, rows, depth, sign, step):
    half = draws.standard_normal((rows, -(-depth // 2))) + draws.choice([0, 2])
    return np.hstack([half, sign * half[:, ::step]])[:, :depth]


def _sines(draws, rows, depth):
    periods = draws.choice([2, 3, 4, 16, 64, 100, 256, 1024, depth / 2, depth, 2 * depth], (rows, 1))
    return np.sin(2 * np.pi * (np.arange(depth) / periods + draws.choice([0, 0.25, 0.1])))


def _steps(draws, rows, depth):
    run = draws.choice([1, 2, 3, 8, 32, 128, 512, -(-depth // 4), -(-depth // 2)])
    return np.where(np.arange(depth) // run % 2, -1, 1) * draws.uniform(1, 2, (rows, 1))


# Each is a function of the random generator, the number of rows and their length.
PATTERNS = {
    "constant": lambda d, m, k: np.full((m, k), d.choice([1, 0.1, -1.7])),
    "ramp": lambda d, m, k: np.linspace(-np.ones(m), d.choice([1, 1, 1.01, 0], m), k).T,
    "arange": lambda d, m, k: np.arange(m * k).reshape(m, k) / (m * k) - d.choice([0, 0.5]),
    "sines": _sines,
    "fourier": lambda d, m, k: np.cos(
        2 * np.pi * np.outer(np.arange(m) * d.choice([1, 8]), np.arange(k)) / k
    ),
    "steps": _steps,
    "sorted": lambda d, m, k: np.sort(d.standard_normal((m, k))),
    "symmetric": lambda d, m, k: _mirrored(d, m, k, d.choice([1, -1, -1]), d.choice([1, -1])),
    "repeated": lambda d, m, k: _tiled(d.standard_normal((m, d.choice([2, 3, 7, 16, 64, 256]))), k),
    "decaying": lambda d, m, k: np.exp(-np.linspace(0, d.uniform(1, 12, m), k).T) * _steps(d, m, k),
    "normal": lambda d, m, k: d.standard_normal((m, k)),
    "positive": lambda d, m, k: d.random((m, k)),
    "outliers": lambda d, m, k: d.standard_normal((m, k)) * np.exp(2 * d.standard_normal(k)),
    "sparse": lambda d, m, k: d.standard_normal((m, k)) * (d.random((m, k)) < 0.05),
}


CANCELLING = ["ramp", "ramp", "sines", "steps", "symmetric"]


def draw_matrix(draws, rows, depth, names=tuple(PATTERNS)):
    """Returns a name and f32 values. Rows that are alike err alike, which is hardest on a statistic."""
    name = draws.choice(names)
    values = PATTERNS[name](draws, rows, depth)
    likeness = draws.choice(["own", "equal", "equal", "scaled", "noisy"])
    if likeness != "own":
        values = values[-1:] * (
            draws.uniform(0.5, 2, (rows, 1)) if likeness == "scaled" else np.ones((rows, 1))
        )
    if likeness == "noisy":
        values = values + draws.choice([1e-3, 0.03]) * draws.standard_normal(values.shape)
    return f"{name} ({likeness} rows)", torch.tensor(values, dtype=torch.float32)


def draw_operands(draws, m, n, depth):
    """Half of the pairs are a constant and a pattern that cancels, where partial sums dwarf the result."""
    names = (["constant"], CANCELLING) if draws.integers(2) else (list(PATTERNS),) * 2
    (left, a), (right, b) = draw_matrix(draws, m, depth, names[0]), draw_matrix(draws, n, depth, names[1])
    return f"{m}x{n}x{depth}, {left} times {right}", a, b


def draw_matmul(draws, multiple=1):
    """Returns a description, a [M, K] and b [N, K]."""
    depth = int(draws.choice([64, 256, 1024, 4096, 2 ** draws.uniform(3, 14)]))
    m, n, depth = (-(-int(size) // multiple) * multiple for size in (*draws.choice([1, 4, 16, 24], 2), depth))
    return draw_operands(draws, m, n, depth)


def draw_attention(draws):
    """Returns a description, and q, k and v of one head. The patterns of k and v run along the keys."""
    queries, keys = (
        int(draws.choice([1, 8, 24])),
        int(draws.choice([48, 256, 1024, 2 ** draws.uniform(3, 12)])),
    )
    (first, q), (others, k, v) = draw_matrix(draws, 32, queries), draw_operands(draws, 32, 32, keys)
    q, k = (each / each.abs().amax().clamp_min(1) for each in (q, k))
    tensors = (each.t().contiguous()[None, None] for each in (q * draws.choice([0, 0.3, 1, 3]), k, v))
    return f"{queries} queries of {first}, keys and values of {others}", *tensors


@dataclass
class Search:
    counts: Counter = field(default_factory=Counter)  # by status
    false_alarms: list = field(default_factory=list)  # each is a text and the arguments of assert_conforms

    def run(self, trial, seeds):
        """`trial` takes a random generator, and returns a description and the arguments of a right output."""
        for seed in seeds:
            text, arguments = trial(np.random.default_rng(seed))
            try:
                # Where the terms cancel, nothing can tell a right output from zero.
                verdict = fpconform.assert_conforms(**arguments, allow_weak=True)
                self.counts["too weak" if verdict.is_too_weak else verdict.status] += 1
            except fpconform.ConformanceError as error:
                self.counts["fail"] += 1
                self.false_alarms.append((f"seed {seed}: {text}\n{error}", arguments))
        return self

    def text(self):
        return "\n\n".join([str(dict(self.counts)), *(text for text, _ in self.false_alarms[:8])])

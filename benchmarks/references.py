"""Times verdicts from a reference beside that reference in float64, and measures the memory of both.

Each row runs in a process of its own. The times are those of the processor, on one thread.
"""

import argparse
import resource
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import fpconform

Reference = Callable[..., Any]


def mlp(x: Any, up: Any, down: Any) -> Any:
    gate, linear = (x @ up).chunk(2, -1)
    return (functional.silu(gate) * linear) @ down


def attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT / 8).softmax(-1) @ v


def rms_norm(x: Any, residual: Any, weight: Any) -> Any:
    h = x + residual
    return h * (h.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def scan(decay: Any, k: Any, v: Any, q: Any) -> Any:
    state, rows = torch.zeros(8, 64, 64, dtype=k.dtype), []
    for t in range(len(k)):
        state = state * decay[t].sigmoid()[..., None] + k[t, :, :, None] * v[t, :, None]
        rows.append(q[t, :, None] @ state)
    return torch.stack(rows)


ROWS: dict[str, tuple[Reference, list[tuple[int, ...]]]] = {
    "SwiGLU MLP, 256 tokens": (mlp, [(256, 1024), (1024, 4096), (2048, 1024)]),
    "SwiGLU MLP, 1 token": (mlp, [(1, 2048), (2048, 8192), (4096, 2048)]),
    "attention, 8x1024x64": (attention, [(8, 1024, 64)] * 3),
    "convolution, 8x64x56x56": (functional.conv2d, [(8, 64, 56, 56), (64, 64, 3, 3)]),
    "RMS norm, 2048x4096": (rms_norm, [(2048, 4096), (2048, 4096), (4096,)]),
    "scan, 256 turns": (scan, [(256, 8, 64)] * 4),
}


def seconds_of(job: Callable[[], Any]) -> float:
    """Returns the least of three turns."""
    return min(timeit.repeat(job, "gc.enable()", time.process_time, repeat=3, number=1))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(name: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    reference, shapes = ROWS[name]
    small = torch.ones(4, 4).cumsum(0)
    fpconform.assert_conforms(small.exp(), reference=small.exp)
    before = peak_bytes()
    inputs = [(torch.randn(shape) / shape[0] ** 0.25).bfloat16() for shape in shapes]
    wide = [each.double() for each in inputs]
    out = reference(*wide).bfloat16()
    in_float64 = seconds_of(lambda: reference(*wide))
    of_reference = peak_bytes() - before
    wide.clear()
    # The test ran the reference in bf16 before too, which many processors do far more slowly than float64.
    verdict = seconds_of(lambda: fpconform.assert_conforms(out, reference=lambda: reference(*inputs)))
    verdict -= seconds_of(lambda: reference(*inputs))
    memory = (peak_bytes() - before) / of_reference
    print(f"{name:26} {in_float64:7.3f} s {verdict / in_float64:8.1f} {memory:8.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", nargs="?", choices=list(ROWS))
    row = parser.parse_args().row
    if row:
        measure(row)
        return
    print(f"{'':26} {'float64':>9} {'time':>8} {'memory':>8}", flush=True)
    for name in ROWS:
        subprocess.run([sys.executable, __file__, name], check=True)


if __name__ == "__main__":
    main()

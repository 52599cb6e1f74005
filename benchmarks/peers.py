"""What compare.py asks of PyTorch. It runs in a process of its own, so that its memory counts for nothing."""

import os
import sys
import timeit
from collections.abc import Callable

import torch

FP8 = torch.float8_e4m3fn


def least_seconds(work: Callable[[], object]) -> float:
    timer = timeit.Timer(work)
    turns = timer.autorange()[0]
    return min(timer.repeat(3, turns)) / turns


def cast() -> float:
    x = torch.randn(1 << 24)
    out = torch.empty_like(x, dtype=FP8)
    return least_seconds(lambda: out.copy_(x))


def scaled_mm() -> float:
    a, b = (torch.randn(2048, 2048).to(FP8) for _ in range(2))
    scale = torch.tensor(0.3)
    return least_seconds(lambda: torch._scaled_mm(a, b.t(), scale, scale, out_dtype=torch.bfloat16))


if __name__ == "__main__":
    torch.manual_seed(1)
    torch.set_num_threads(os.cpu_count() or 1)
    print({"cast": cast, "scaled_mm": scaled_mm}[sys.argv[1]]())

"""What compare.py asks of PyTorch. It runs in a process of its own, so that its memory counts for nothing."""

import os
import sys
import timeit
from collections.abc import Callable

import torch
from safetensors.torch import save_file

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


def random_mxfp8(rows: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Normal numbers as elements, as scales by the floor rule, and as the values that those stand for."""
    blocks = torch.randn(rows, 128, 32)
    scales = blocks.abs().amax(2, keepdim=True).log2().floor().sub(8).exp2()
    elements = (blocks / scales).clamp(-448, 448).to(FP8)
    values = elements.float() * scales
    return elements.flatten(1), scales.flatten(1).to(torch.float8_e8m0fnu), values.flatten(1)


def write_dump(path: str, rows: int) -> None:
    a, scale_a, wide_a = random_mxfp8(rows)
    b, scale_b, wide_b = random_mxfp8(4096)
    out = (wide_a @ wide_b.t()).bfloat16()
    save_file({"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "out": out}, path, {"b_layout": "nk"})


if __name__ == "__main__":
    torch.manual_seed(1)
    torch.set_num_threads(os.cpu_count() or 1)
    if sys.argv[1] == "dump":
        write_dump(sys.argv[2], int(sys.argv[3]))
    else:
        print({"cast": cast, "scaled_mm": scaled_mm}[sys.argv[1]]())

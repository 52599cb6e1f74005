"""The calls whose verdicts are timed. `size` multiplies the work of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from real_layer import activations_and_weights
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from fpconform import reference

FP8 = torch.float8_e4m3fn
SIDE = 3072
HOPPER = "hopper-fp8:128"
Operands = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Workload:
    arguments: dict[str, Any]  # of assert_conforms
    peer: Callable[[], object] | int  # what PyTorch does, or the side of a dgemm
    sloppy_check: Callable[[], object] | None = None  # what a test does without fpconform


def normal_operands(size: int, side: int = SIDE) -> Operands:
    return torch.randn(side * size, side), torch.randn(side, side)


def real_operands(size: int) -> Operands:
    activations, weights = activations_and_weights(SIDE)
    return activations.repeat(size, 1) * (1 + torch.rand(SIDE * size, SIDE) / 8 * (size > 1)), weights


def spread_operands(binades: int, size: int, side: int = SIDE) -> Operands:
    def spread(x: Tensor) -> Tensor:
        return x * torch.randint(binades, (len(x), side // 32)).exp2().repeat_interleave(32, 1)

    a, b = normal_operands(size, side)
    return spread(a), spread(b)


def quantized(x: Tensor, block: tuple[int, int], mx: bool = False) -> tuple[Tensor, Tensor]:
    blocks = x.float().view(len(x) // block[0], block[0], -1, block[1])
    largest = blocks.abs().amax((1, 3), keepdim=True)
    scales = largest.log2().floor().sub(8).exp2() if mx else largest / 448
    elements = (blocks / scales).clamp(-448, 448).to(FP8).view(x.shape)
    return elements, scales[:, 0, :, 0].to(torch.float8_e8m0fnu if mx else torch.float32)


def dequantized(elements: Tensor, scales: Tensor) -> Tensor:
    blocks = elements.float().view(len(scales), len(elements) // len(scales), scales.shape[1], -1)
    return (blocks * scales.float()[:, None, :, None]).view(elements.shape)


def scaled_matmul(
    operands: Callable[[int], Operands],
    blocks: tuple[tuple[int, int], tuple[int, int]],
    size: int,
    accumulator: str = "fp32",
    out: torch.dtype = torch.bfloat16,
) -> Workload:
    (a, scale_a), (b, scale_b) = (
        quantized(x, block, mx=block[1] == 32) for x, block in zip(operands(size), blocks, strict=True)
    )

    def multiply() -> Tensor:
        return dequantized(a, scale_a) @ dequantized(b, scale_b).t()

    got = multiply().to(out)
    tensors = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "out": got}
    return Workload(
        {**tensors, "b_layout": "nk", "accumulator": accumulator},
        a.shape[1],
        lambda: torch.allclose(got.float(), multiply(), rtol=1e-2, atol=1e-2),
    )


def row_scaled_matmul(m: int, n: int, k: int) -> Workload:
    """No dgemm has its shape, so its peer is the sloppy check."""
    workload = scaled_matmul(lambda _: (torch.randn(m, k), torch.randn(n, k)), ((1, k), (1, k)), 1)
    assert workload.sloppy_check is not None
    return Workload(workload.arguments, workload.sloppy_check)


def integer_matmul(scaled: bool, size: int) -> Workload:
    a, b = ((x * 32).round().clamp(-127, 127) for x in normal_operands(size))
    out = (a.double() @ b.double().t()).int()
    tensors = {"a": a.to(torch.int8), "b": b.to(torch.int8), "out": out}
    if scaled:
        scale_a, scale_b = (torch.rand(len(x), 1) / 32 + 0.01 for x in (a, b))
        tensors |= {"scale_a": scale_a, "scale_b": scale_b, "out": (out * scale_a * scale_b.t()).bfloat16()}
    return Workload({**tensors, "op": "matmul", "b_layout": "nk", "accumulator": "fp32"}, SIDE)


def experts(groups: int, m: int, n: int, k: int) -> Workload:
    """Each of the groups has m rows."""
    a, scale_a = quantized(torch.randn(groups * m, k), (1, k))
    b, scale_b = quantized(torch.randn(groups * n, k), (1, k))

    def multiply() -> Tensor:
        return dequantized(a, scale_a).view(groups, m, k) @ dequantized(b, scale_b).view(groups, n, k).mT

    tensors = {
        "a": a,
        "b": b.view(groups, n, k),
        "scale_a": scale_a,
        "scale_b": scale_b.view(groups, n, 1),
        "offsets": torch.arange(1, groups + 1, dtype=torch.int32) * m,
        "out": multiply().flatten(0, 1).bfloat16(),
    }
    return Workload({**tensors, "op": "grouped-matmul", "b_layout": "nk", "accumulator": "fp32"}, multiply)


def four_bit_weights(format_name: str, size: int) -> Workload:
    codes = torch.arange(16, dtype=torch.uint8)[:, None]
    entries = torch.as_tensor(
        reference.matmul(a=torch.ones(1, 1).half(), b=codes, b_format=format_name, b_layout="nk", to="f32")
    )[0]
    a = torch.randn(1, 4096).bfloat16()
    b = torch.randint(16, (4096 * size, 4096), dtype=torch.uint8)
    scales = torch.rand(len(b), 64) / 10 + 0.01

    def multiply() -> Tensor:
        weights = entries[b.int()].view(len(b), 64, 64) * scales[:, :, None]
        return a @ weights.view(b.shape).bfloat16().t()

    settings = {"b_format": format_name, "b_layout": "nk", "accumulator": "fp32"}
    return Workload({"a": a, "b": b, "scale_b": scales, "out": multiply(), **settings}, multiply)


def attention(dtype: torch.dtype, size: int) -> Workload:
    q, k, v = (torch.randn(2 * size, 2048, 128).to(dtype) for _ in range(3))
    wide_q, wide_k, wide_v = (x.double()[None] for x in (q, k, v))
    attend = partial(scaled_dot_product_attention, wide_q, wide_k, wide_v, scale=0.125)
    tensors = {"q": q, "k": k, "v": v, "alpha": torch.tensor([0.125]), "out": attend()[0].bfloat16()}
    return Workload({**tensors, "accumulator": "fp32"}, attend)


def paged_attention(size: int) -> Workload:
    """One step of decoding: 32 heads share 8, over 2,048 keys."""
    sequences, pages = 8 * size, 128
    q = torch.randn(sequences, 32, 128).bfloat16()
    k, v = (torch.randn(sequences * pages, 16, 8, 128).to(FP8) for _ in range(2))
    table = torch.randperm(sequences * pages).view(sequences, pages)

    def attend() -> Tensor:
        k_rows, v_rows = (x.double()[table].flatten(1, 2).transpose(1, 2) for x in (k, v))
        return scaled_dot_product_attention(
            q.double()[:, :, None], k_rows, v_rows, scale=0.125, enable_gqa=True
        )

    tensors = {
        "q": q,
        "k_cache": k,
        "v_cache": v,
        "page_table": table.int(),
        "lengths": torch.full((sequences,), 16 * pages, dtype=torch.int32),
        "alpha": torch.tensor([0.125]),
        "out": attend()[:, :, 0].bfloat16(),
    }
    return Workload({**tensors, "op": "paged-attention", "accumulator": "fp32"}, attend)


def quantize(block: int, size: int) -> Workload:
    x = torch.randn(4096 * size, 4096).bfloat16()
    work = partial(quantized, x, (1, block), mx=block == 32)
    out, scale = work()
    return Workload(
        {"x": x, "out": out, "scale": scale, "scale_rule": "floor" if block == 32 else "amax"}, work
    )


ROWS = ((1, SIDE), (1, SIDE))
BLOCKS = ((1, 128), (128, 128))
MX = ((1, 32), (1, 32))

WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "rows": partial(scaled_matmul, normal_operands, ROWS),
    "rows-f32": partial(scaled_matmul, normal_operands, ROWS, out=torch.float32),
    "rows-hopper": partial(scaled_matmul, normal_operands, ROWS, accumulator=HOPPER),
    "blocks-hopper": partial(scaled_matmul, normal_operands, BLOCKS, accumulator=HOPPER),
    "mx-3": partial(scaled_matmul, partial(spread_operands, 3), MX),
    "mx-14": partial(scaled_matmul, partial(spread_operands, 14), MX),
    "gpt2-rows": partial(scaled_matmul, real_operands, ROWS),
    "gpt2-blocks-hopper": partial(scaled_matmul, real_operands, BLOCKS, accumulator=HOPPER),
    "int8": partial(integer_matmul, False),
    "int8-scaled": partial(integer_matmul, True),
    "grouped": lambda size: Workload(experts(8, SIDE * size // 8, SIDE, SIDE).arguments, SIDE),
    "mx-14-4096": partial(scaled_matmul, partial(spread_operands, 14, side=4096), MX),
    "k-1024": lambda size: row_scaled_matmul(2048 * size, 2048, 1024),
    "k-up-to-1024": lambda size: row_scaled_matmul(2048, 2048, 104 * size),
    "k-from-1024": lambda size: row_scaled_matmul(2048, 2048, 1024 * size),
    "one-row": lambda size: row_scaled_matmul(1, 4096 * size, 4096),
    "experts": lambda size: experts(8 * size, 64, 1024, 2048),
    "nf4": partial(four_bit_weights, "nf4"),
    "int4": partial(four_bit_weights, "i4"),
    "attention": partial(attention, FP8),
    "attention-bf16": partial(attention, torch.bfloat16),
    "paged": paged_attention,
    "quantize-mx": partial(quantize, 32),
    "quantize-128": partial(quantize, 128),
}

"""Times each operation's verdict on a right output and on four wrong ones, and prints that as JSON."""

import argparse
import json
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from verdicts import expect
from workloads import FP8, attention, dequantized, experts, paged_attention, quantized, row_scaled_matmul

Arguments = dict[str, Any]
SHAPE = (1024, 4096)
BLOCK = (1, 128)

FUNCTIONS: dict[str, tuple[list[str], Callable[..., Tensor]]] = {
    "add": (["a", "b"], torch.add),
    "sub": (["a", "b"], torch.sub),
    "mul": (["a", "b"], torch.mul),
    "div": (["a", "b"], torch.div),
    "sqrt": (["x"], torch.sqrt),
    "fma": (["a", "b", "c"], lambda a, b, c: a * b + c),
    "min": (["a", "b"], torch.minimum),
    "max": (["a", "b"], torch.maximum),
    "neg": (["x"], torch.neg),
    "abs": (["x"], torch.abs),
    "relu": (["x"], torch.relu),
    "exp": (["x"], torch.exp),
    "tanh": (["x"], torch.tanh),
    "silu": (["x"], functional.silu),
    "gelu-erf": (["x"], functional.gelu),
    "gelu-tanh": (["x"], partial(functional.gelu, approximate="tanh")),
    "rsqrt": (["x"], torch.rsqrt),
}


def normal(*shape: int) -> Tensor:
    return torch.randn(shape).bfloat16()


def elementwise(op: str) -> Arguments:
    names, function = FUNCTIONS[op]
    # These lie in every function's domain, and float64 holds each of their sums and products.
    inputs = {name: (torch.rand(SHAPE) + 0.5).to(FP8) for name in names}
    return {**inputs, "op": op, "out": function(*(x.double() for x in inputs.values())).bfloat16()}


def convert() -> Arguments:
    x = torch.randn(SHAPE)
    return {"op": "convert", "x": x, "out": x.to(FP8)}


def quantizer(op: str, values: Tensor, **inputs: Tensor) -> Arguments:
    out, scale = quantized(values, BLOCK)
    return {**inputs, "op": op, "out": out, "scale": scale, "scale_rule": "amax"}


def quantize() -> Arguments:
    x = normal(*SHAPE)
    return quantizer("quantize", x, x=x)


def transpose_quantize() -> Arguments:
    x = normal(*SHAPE)
    return quantizer("transpose-quantize", x.t().contiguous(), x=x)


def rmsnorm_quantize() -> Arguments:
    x, weight, epsilon = normal(512, 4096), normal(4096), torch.tensor([1e-6])
    values = x.float() * (x.float().square().mean(1, keepdim=True) + epsilon).rsqrt() * weight.float()
    return quantizer("rmsnorm-quantize", values, x=x, weight=weight, epsilon=epsilon)


def silu_mul_quantize() -> Arguments:
    x = normal(*SHAPE)
    gate, linear = x.float().chunk(2, 1)
    return quantizer("silu-mul-quantize", functional.silu(gate) * linear, x=x)


def dequantize() -> Arguments:
    x, scale = quantized(torch.randn(SHAPE), BLOCK)
    return {"op": "dequantize", "x": x, "scale": scale, "out": dequantized(x, scale)}


CALLS: dict[str, Callable[[], Arguments]] = {
    "convert": convert,
    "quantize": quantize,
    "transpose-quantize": transpose_quantize,
    "rmsnorm-quantize": rmsnorm_quantize,
    "silu-mul-quantize": silu_mul_quantize,
    "dequantize": dequantize,
    "matmul": lambda: row_scaled_matmul(1024, 2048, 4096).arguments,
    "grouped-matmul": lambda: experts(8, 64, 1024, 2048).arguments,
    "attention": lambda: attention(FP8, 1).arguments,
    "paged-attention": lambda: paged_attention(1).arguments,
    **{op: partial(elementwise, op) for op in FUNCTIONS},
}


def wrong_outputs(right: Tensor) -> dict[str, Tensor]:
    values = right.float().reshape(-1, right.shape[-1])
    middle = len(values) // 2
    element, row = values.clone(), values.clone()
    element[middle, values[middle].abs().argmax()] *= -1
    row[middle] *= -1
    kinds = {"one element": element, "one row": row, "all wrong": values * 0.7, "all NaN": values * torch.nan}
    return {kind: each.to(right.dtype).view(right.shape) for kind, each in kinds.items()}


def measure(op: str) -> dict[str, Any]:
    torch.manual_seed(1)
    arguments = CALLS[op]()
    passing = min(timeit.repeat(partial(expect, True, arguments), repeat=2, number=1))
    failing = {
        kind: timeit.timeit(partial(expect, False, arguments | {"out": out}), number=1)
        for kind, out in wrong_outputs(arguments["out"]).items()
    }
    return {"op": op, "pass": passing, "failures": failing}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few", action="store_true", help="take add and exp for all elementwise functions")
    parser.add_argument("ops", nargs="*", metavar="OP", help="default: all")
    options = parser.parse_args()
    for op in options.ops or CALLS:
        if not options.few or op not in FUNCTIONS or op in ("add", "exp"):
            print(json.dumps(measure(op)), flush=True)


if __name__ == "__main__":
    main()

"""Runs a function with other legal arithmetic: wider formats, other orders of sums, other instructions."""

import copy
import math

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def copied(arguments):
    """Returns arguments that a call may write to."""
    return {name: a.clone() if torch.is_tensor(a) else copy.deepcopy(a) for name, a in arguments.items()}


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def call_widened(function, arguments, dtype):
    """Calls the function on floats widened to `dtype`, and copies back what it writes in place."""

    def widened(value):
        if isinstance(value, torch.nn.Module):
            return copy.deepcopy(value).to(dtype)
        return value.to(dtype) if torch.is_tensor(value) and value.dtype in FLOATS else value

    wide = {name: widened(value) for name, value in arguments.items()}
    outputs = function(**wide)
    for name, value in wide.items():
        if torch.is_tensor(value) and value is not arguments[name] and value._version:
            arguments[name].copy_(value)
    return outputs


class _Float64(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widened(value):
            return torch.float64 if isinstance(value, torch.dtype) and value in FLOATS else value

        if function in (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16):
            function = torch.Tensor.double
        return function(*map(widened, args), **{key: widened(a) for key, a in (kwargs or {}).items()})


def call_in_float64(function, arguments):
    """Calls the function with every 16- and 32-bit float in float64. Casts to FP8 and integers stay."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Float64():
            return call_widened(function, arguments, torch.float64)
    finally:
        torch.set_default_dtype(default)


class _Reordered(TorchDispatchMode):
    """Computes operators in f32 by a subclass's `total` and `product`, and rounds each result once."""

    def __init__(self):
        super().__init__()
        self.rules = {
            aten.mm.default: self.product,
            aten.bmm.default: self.product,
            aten.addmm.default: lambda bias, a, b: self.product(a, b) + bias,
            aten.sum.dim_IntList: self.sum,
            aten.mean.dim: self.mean,
            aten._softmax.default: self.softmax,
        }

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function not in self.rules or kwargs or args[0].dtype not in FLOATS:
            return function(*args, **(kwargs or {}))
        dtype = torch.result_type(*args) if function is aten.div.Tensor else args[0].dtype
        return self.rules[function](*(a.float() if torch.is_tensor(a) else a for a in args)).to(dtype)

    def sum(self, x, dims, keepdim=False):
        for dim in dims:
            x = self.total(x.movedim(dim, -1)).unsqueeze(-1).movedim(-1, dim)
        return (x if keepdim else x.squeeze(dims)).contiguous()

    def mean(self, x, dims, keepdim=False):
        return self.sum(x, dims, keepdim) * (1 / math.prod(x.shape[dim] for dim in dims))

    def softmax(self, x, dim, _half_to_float):
        terms = self.exp(x - x.amax(dim, keepdim=True))
        return (terms * self.sum(terms, [dim], True).reciprocal()).contiguous()


class Sequential(_Reordered):
    """Adds the terms of each sum one by one in f32, as a single thread does."""

    exp = staticmethod(torch.exp)

    def total(self, terms):
        # PyTorch's own cumsum accumulates in float64 on the CPU.
        return torch.tensor(np.cumsum(terms.detach().numpy(), -1, dtype=np.float32)[..., -1])

    def product(self, a, b):
        return self.total(a.unsqueeze(-2) * b.mT.unsqueeze(-3)).contiguous()


class Tiled(_Reordered):
    """Computes as a GPU kernel does: split sums, operands rounded to `operands`, exp2 and reciprocals."""

    def __init__(self, operands):
        super().__init__()
        self.operands = operands
        self.rules |= {
            aten.exp.default: self.exp,
            aten.div.Tensor: lambda a, b: a * (1 / b),
            aten.rsqrt.default: lambda x: (1 / x).sqrt(),
            aten.sigmoid.default: self.sigmoid,
            aten.silu.default: lambda x: x * self.sigmoid(x),
        }

    def exp(self, x):
        return torch.exp2(x * math.log2(math.e))

    def sigmoid(self, x):
        return (1 + self.exp(-x)).reciprocal()

    def total(self, terms):
        return sum(part.sum(-1) for part in reversed(terms.chunk(5, -1)))

    def product(self, a, b):
        a, b = a.to(self.operands).float(), b.to(self.operands).float()
        return sum(left @ right for left, right in zip(a.chunk(4, -1), b.chunk(4, -2), strict=True))

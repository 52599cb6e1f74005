"""The references as functions. Each result is rounded once from its exact value.

Results are PyTorch tensors on the first input's device if that is one, and else NumPy arrays.
"""

from typing import Any

import numpy as np

from fpconform import _core
from fpconform._arrays import format_of, numpy_dtype, typed_like
from fpconform._declaring import Declaration, Declaring, Presets
from fpconform._verify import split_arguments

__all__ = ["attention", "convert", "matmul", "quantize"]

_Shape = tuple[int, ...]


def _compute(
    first: Any, outputs: dict[str, tuple[str, _Shape]], unit: Declaring | None = None, /, **arguments: Any
) -> list[Any]:
    tensors, settings = split_arguments(arguments)
    for name, (format_name, shape) in outputs.items():
        tensors[name] = (format_name, np.zeros(shape, f"u{numpy_dtype(format_name).itemsize}"))
    data = _core.compute(tensors, settings, unit.settings() if unit else [])
    return [typed_like(first, data[name], *outputs[name]) for name in outputs]


def _shape(tensor: Any) -> _Shape:
    return tuple(tensor.shape if hasattr(tensor, "shape") else np.shape(tensor))


def convert(
    x: Any, to: Any, *, rounding: str = "nearest-even", overflow: str = "nonfinite", **others: Any
) -> Any:
    """`to` is a dtype or the name of a format. Stochastic rounding needs `random` and `random_bits`."""
    outputs = {"out": (format_of(to), _shape(x))}
    return _compute(x, outputs, op="convert", x=x, rounding=rounding, overflow=overflow, **others)[0]


def quantize(
    x: Any,
    to: Any,
    *,
    block: tuple[int, int],
    scale_rule: str = "amax",
    two_level: bool = False,
    scale_format: Any = None,
) -> tuple[Any, ...]:
    """The elements and their scales, and with `two_level`, as NVFP4 has it, the tensor's scale too.

    The scales are UE4M3 with `two_level`, f32 under the rule amax and else E8M0, unless `scale_format` says.
    """
    *batch, rows, columns = (1, *_shape(x)) if len(_shape(x)) < 2 else _shape(x)
    if min(block) < 1:
        raise _core.UsageError(f"block is {block}: use rows and columns of at least 1")
    usual = "ue4m3" if two_level else "f32" if scale_rule == "amax" else "e8m0"
    scale_format = usual if scale_format is None else format_of(scale_format)
    outputs = {
        "out": (format_of(to), _shape(x)),
        "scale": (scale_format, (*batch, -(-rows // block[0]), -(-columns // block[1]))),
    }
    if two_level:
        outputs["tensor_scale"] = ("f32", (1,))
    settings = {
        "block": block,
        "scale_rule": scale_rule,
        "overflow": "saturate",
        "outputs": ",".join(outputs),
    }
    return tuple(_compute(x, outputs, op="quantize", x=x, **settings))


def matmul(
    a: Any,
    b: Any,
    to: Any,
    *,
    b_layout: str = "nk",
    like: Presets | None = None,
    accumulator: str | None = None,
    declare: Declaration | None = None,
    **others: Any,
) -> Any:
    """`b` is [N,K] unless b_layout is "kn". The other tensors and settings are those of assert_conforms.

    With an accumulator or a preset, the result has the bits of that unit's model.
    """
    if len(_shape(a)) < 2 or len(_shape(b)) < 2:
        raise _core.UsageError("a and b must be matrices, or batches of them")
    n = _shape(b)[-1 if b_layout == "kn" else -2]
    batch = max(_shape(a)[:-2], _shape(b)[:-2], key=np.prod)
    outputs = {"out": (format_of(to), (*batch, _shape(a)[-2], n))}
    return _compute(
        a, outputs, Declaring(like, declare, accumulator), op="matmul", a=a, b=b, b_layout=b_layout, **others
    )[0]


def attention(q: Any, k: Any, v: Any, to: Any, **others: Any) -> Any:
    """Evaluated in float64. The other tensors and settings are those of assert_conforms."""
    outputs = {"out": (format_of(to), (*_shape(q)[:-1], *_shape(v)[-1:]))}
    return _compute(q, outputs, op="attention", q=q, k=k, v=v, **others)[0]

"""Pairs a kernel's outputs with its reference's, and brings both into a form that the checker takes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from fpconform._arrays import as_bits, format_of, torch_dtype
from fpconform._core import UsageError
from fpconform._replay.record import Record, Tensor, dense_doubles, memory_of
from fpconform._replay.recorder import named_outputs
from fpconform._report import ConformanceError

MOST_OUTPUTS = 2**26
_INT32 = torch.iinfo(torch.int32)


class MismatchError(ConformanceError, UsageError):
    """The outputs cannot be paired with the reference's. Either of the two may be at fault."""


def _as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach()
    if isinstance(value, np.ndarray) and value.dtype.kind == "V":
        dtype, bits = as_bits(value)
        return torch.from_numpy(bits.copy()).view(torch_dtype(format_of(dtype)))
    if isinstance(value, np.ndarray | np.generic | bool | int | float):
        return torch.from_numpy(np.array(value))
    if hasattr(value, "__dlpack__"):
        return torch.from_dlpack(value)
    raise UsageError(f"{name} is a {type(value).__name__}, and no tensor")


def tensors_of(out: Any) -> dict[str, Tensor]:
    tensors = {name: _as_tensor(name, value) for name, value in named_outputs(out).items()}
    count = sum(each.numel() for each in tensors.values())
    if count == 0:
        raise UsageError("out has no elements, so there is nothing to judge")
    if count > MOST_OUTPUTS:
        raise UsageError(
            f"out has {count:,} elements, and at most {MOST_OUTPUTS:,} can be replayed: use smaller inputs, "
            "or judge some rows by the reference of those rows"
        )
    return tensors


def _extent_of(address: int, shape: tuple[int, ...], strides: tuple[int, ...], width: int) -> range:
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return range(address, address + (last + 1) * width if all(shape) else address)


def require_independence(record: Record, outputs: Mapping[str, Tensor]) -> None:
    """A reference that starts from the kernel's output would pass whatever that holds."""
    for (name, tensor), view in zip(outputs.items(), record.outputs.values(), strict=False):
        written = _extent_of(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.element_size())
        if not any(
            each.address and written.start in range(each.address, each.address + each.size)
            for each in record.buffers
        ):
            continue
        steps = Record(record.buffers, record.steps, {name: view}, {}).live_steps(with_escapes=False)
        for each in [view, *(operand for step in steps for operand in step.operands)]:
            buffer, width = record.buffers[each.buffer], each.dtype.itemsize
            read = _extent_of(buffer.address + each.offset * width, each.shape, each.strides, width)
            if buffer.address and max(read.start, written.start) < min(read.stop, written.stop):
                raise UsageError(
                    f"the reference reads the memory of {name}, so it would judge the kernel by its own "
                    "result. "
                    "If the kernel works in place, give the reference a clone from before the kernel ran"
                )


def paired(record: Record, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the kernel's outputs in the order of the reference's. Dictionaries are paired by their keys."""
    if set(outputs) == set(record.outputs):
        outputs = {name: outputs[name] for name in record.outputs}
    elif len(outputs) != len(record.outputs) or len(outputs) > 1:
        raise MismatchError(
            f"the kernel gives {', '.join(outputs)}, "
            f"and the reference {', '.join(record.outputs) or 'nothing'}"
        )
    for (name, tensor), view in zip(outputs.items(), record.outputs.values(), strict=True):
        shape = view.shape[:-1] if view.is_complex else view.shape
        if tuple(tensor.shape) != shape or tensor.is_complex() != view.is_complex:
            raise MismatchError(
                f"{name} has the shape {tuple(tensor.shape)}, and the reference's has {shape}"
            )
        if (
            tensor.dtype != view.dtype
            and tensor.element_size() == 1
            and (tensor.is_floating_point() or (view.dtype.is_floating_point and view.dtype.itemsize == 1))
        ):
            raise MismatchError(
                f"{name} is {tensor.dtype}, and the reference's is {view.dtype}: make them agree"
            )
    return dict(outputs)


def are_equal(got: Mapping[str, Tensor], result: Any) -> bool:
    own = [_as_tensor(name, each).cpu() for name, each in named_outputs(result).items()]
    return len(own) == len(got) and all(
        torch.equal(real_parts(one).double().nan_to_num(), real_parts(other).double().nan_to_num())
        for one, other in zip(got.values(), own, strict=True)
    )


def real_parts(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor.view(torch.uint8) if str(tensor.dtype).endswith("_x2") else tensor


def _halves(tensor: Tensor) -> Tensor:
    return tensor.contiguous().unsqueeze(-1).view(torch.int32)


def _fits_i32(tensor: Tensor) -> bool:
    return bool(((tensor >= _INT32.min) & (tensor <= _INT32.max)).all())


class JudgedOutput:
    """The checker's widest formats have 32 bits, so a wider output is judged by its halves, or as f32."""

    def __init__(self, name: str, got: Tensor, exact: Tensor, is_exact: bool) -> None:
        self.name = name
        self.note = ""
        got, exact = real_parts(got), real_parts(exact)
        self._convert: Callable[[Tensor], Tensor] = lambda values: values
        if not exact.is_floating_point():
            got = self._as_integers(got, exact)
        elif got.dtype == torch.float64 and is_exact:
            # Adding zero makes the two zeros one.
            self._convert = lambda values: _halves(values.double() + 0.0)
            got = self._convert(got)
        elif got.dtype == torch.float64:
            if not all(torch.equal(each.isinf(), each.float().isinf()) for each in (got, exact)):
                raise UsageError(f"{name} is beyond the range of f32, in which float64 outputs are judged")
            self.note = f"{name} is float64, as the exact values are, so it was judged as f32"
            got = got.float()
        elif not got.is_floating_point():
            got = got.float()
        self.got = torch.atleast_1d(got).contiguous()

    def _as_integers(self, got: Tensor, exact: Tensor) -> Tensor:
        """Returns the kernel's values in a type that holds the reference's too."""
        if got.dtype == exact.dtype and got.dtype in (torch.int8, torch.uint8, torch.int32):
            return got
        if got.is_floating_point():
            got = got.double().where(got.double().frac() == 0, _INT32.min)
        got = got.long()
        if _fits_i32(got) and _fits_i32(exact.long()):
            return got.int()
        self._convert = lambda values: _halves(values.long())
        return _halves(got)

    def description(self) -> tuple[str, str, list[int], tuple[int, int]]:
        return self.name, format_of(self.got.dtype), list(self.got.shape), memory_of(self.got)

    def values_of(self, tensor: Tensor) -> Tensor:
        """Takes what a run gives for this output."""
        return dense_doubles(self._convert(real_parts(tensor)))

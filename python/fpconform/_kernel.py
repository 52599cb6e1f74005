"""A Python callable as a backend: it gets views of the staged tensors, and its results are written back."""

import contextlib
import math
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fpconform import _core, _gpu_health
from fpconform._arrays import Array, as_bits, numpy_dtype, torch_dtype
from fpconform._signatures import OPERATION_NAMED

Reply = list[tuple[str, str]]
OK, UNSUPPORTED, UNAVAILABLE, ERROR = range(4)
_ALIGNMENT = 256
# What a kernel may return, for which format.
_STAND_INS = {("e4m3", "ue4m3"), ("e4m3", "ue5m3"), ("i8", "mxint8"), ("e2m1x2", "u8"), ("i8", "i4")}


class Staged(NamedTuple):
    name: str
    format: str
    is_output: bool
    shape: list[int]
    strides: list[int]
    offset: int  # of the first element, in bytes
    allocation: bytearray  # with padding and guard zones

    def as_kernels_take_it(self, attributes: Mapping[str, str]) -> "Staged":
        """DeepGEMM's words are a transposed view, with a row for each row of the data."""
        if attributes.get(f"{self.name}_layout") != "packed-ue8m0":
            return self
        *batch, words, _ = self.shape
        *outer, along, across = self.strides
        rows = int(f"1x{attributes[f'{self.name}_shape']}".split("x")[-2])
        return self._replace(shape=[*batch, rows, words], strides=[*outer, across, along])

    def view(self, memory: Any) -> Array:
        dtype = numpy_dtype(self.format)
        return np.ndarray(
            self.shape, dtype, memory, self.offset, [step * dtype.itemsize for step in self.strides]
        )


@dataclass(frozen=True)
class Problem:
    """One call of a kernel. A callable gets it if it has a parameter named `problem`."""

    op: str
    attributes: Mapping[str, str]  # rounding, overflow, block_a and so on
    formats: Mapping[str, str]  # of every tensor
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]  # for a kernel that writes into them and returns None


class _Copy:
    """A staged tensor where the kernel runs, guard zones included."""

    def __init__(self, staged: Staged, device: Any, holds_fp4_pairs: bool) -> None:
        self._staged = staged
        host = np.frombuffer(staged.allocation, np.uint8)
        if device is None:
            spare = np.empty(host.size + _ALIGNMENT, np.uint8)
            self._memory: Any = spare[-spare.ctypes.data % _ALIGNMENT :][: host.size]
            self._memory[:] = host
            self.tensor: Any = staged.view(self._memory)
            return
        torch = sys.modules["torch"]
        self._memory = torch.from_numpy(host).to(device, copy=True)
        typed = self._memory.view(torch.float4_e2m1fn_x2 if holds_fp4_pairs else torch_dtype(staged.format))
        self.tensor = typed.as_strided(staged.shape, staged.strides, staged.offset // typed.element_size())

    def copy_back(self) -> None:
        np.frombuffer(self._staged.allocation, np.uint8)[:] = as_bits(self._memory)[1]


def _exponents_of(bits: Array, name: str) -> Array:
    """The E8M0 codes of powers of two in f32. The least of them is a subnormal there, and code 255 is NaN."""
    exponents = (bits >> 23).astype(np.uint8)
    is_normal_power = (bits == exponents.astype(np.uint32) << 23) & (exponents > 0) & (exponents < 255)
    if not np.all(is_normal_power | (bits == 1 << 22) | np.isnan(bits.view(np.float32))):
        raise TypeError(f"the case asks for {name} as e8m0, and the kernel's f32 values are no powers of two")
    return exponents


def _store(result: Any, output: Staged) -> None:
    dtype, bits = as_bits(result)
    if not dtype:
        dtype, shape, data = _core.read_dlpack(bits)
        bits = np.frombuffer(data, f"u{len(data) // math.prod(shape)}").reshape(shape)
    name = _core.dtype_named(dtype)
    if (name, output.format) == ("f32", "e8m0"):
        name, bits = "e8m0", _exponents_of(bits.view(np.uint32), output.name)
    target = output.view(output.allocation)
    bare = f"u{8 * target.itemsize}"
    if name not in (output.format, bare) and (name, output.format) not in _STAND_INS:
        raise TypeError(
            f"the kernel returned {output.name} as {dtype}, and the case asks for {output.format}"
        )
    if np.squeeze(bits).shape != np.squeeze(target).shape:
        raise TypeError(
            f"the kernel returned {output.name} as {list(bits.shape)}, and the case asks for {output.shape}"
        )
    if (name, output.format) == ("i8", "i4"):
        # A value outside the range stays an invalid code.
        bits = np.where(bits >= 256 - 8, bits & 15, np.where(bits < 8, bits, bits | 16))
    target.view(bits.dtype)[...] = bits.reshape(target.shape)


def _results_for(result: Any, op: str, names: list[str], gives_flags: bool) -> list[Any]:
    """Matches a kernel's results to a case's outputs. Either may lack the optional ones, which come last."""
    results = list(result) if isinstance(result, tuple) else [result]
    optional = [role.name for role in OPERATION_NAMED[op].tensors if role.is_optional_output]
    required = [name for name in names if name not in optional]
    advice = ""
    if "flags" in optional and not gives_flags:
        optional.remove("flags")
        advice = ": to return exception flags too, give Limits(understands=['flags'])"
    if not len(required) <= len(results) <= len(required) + len(optional):
        raise TypeError(f"the kernel returned {len(results)} tensors for {', '.join(names)}{advice}")
    returned = dict(zip(required + optional, results, strict=False))
    if lacking := [name for name in names if name in optional and returned.get(name) is None]:
        raise NotImplementedError(f"the kernel returns no {', '.join(lacking)}")
    return [returned[name] for name in names]


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "its message cannot be printed"


def _place_of(error: BaseException) -> str:
    """The last line in the kernel's own file, rather than one in a library that it calls."""
    frames = [
        each
        for each in traceback.extract_tb(error.__traceback__)
        if Path(each.filename).parent != Path(__file__).parent
    ]
    in_kernel = [each for each in frames if each.filename == frames[0].filename]
    return f" ({in_kernel[-1].filename}:{in_kernel[-1].lineno})" if in_kernel else ""


class Adapter:
    """What the extension calls. `kernel` may add keys to the reply, and `device` is None for NumPy."""

    def __init__(self, kernel: Callable[[Problem, Reply], Any], facts: Reply, device: Any = None) -> None:
        self.kernel = kernel
        self.facts = facts
        self.device = device
        self.loss = ""  # set once a case could not run on a broken GPU

    def open(self, argument: str, device_index: int) -> tuple[int, Reply]:
        return OK, self.facts

    def run(self, op: str, attributes: dict[str, str], tensors: list[tuple[Any, ...]]) -> tuple[int, Reply]:
        if not self._is_on_gpu():
            return self._attempt(op, attributes, tensors)
        if error := _gpu_health.lasting_error(self.device):
            if _gpu_health.is_passing(error):
                return UNAVAILABLE, [("reason", f"{self.device} is not free: {error}")]
            self.loss = f"{self.device} is unusable until this process ends, after an earlier error: {error}"
            return UNAVAILABLE, [("reason", self.loss)]
        status, reply = self._attempt(op, attributes, tensors)
        # Errors arrive late, and the next case must not get this one's.
        error = _gpu_health.pending_error(self.device)
        _gpu_health.release_cache(self.device)
        if error and status != ERROR and not _gpu_health.lacks_memory(error):
            return ERROR, [*(each for each in reply if each[0] == "implementation"), ("reason", error)]
        return status, reply

    def _is_on_gpu(self) -> bool:
        return self.device is not None and self.device.type == "cuda"

    def _attempt(
        self, op: str, attributes: dict[str, str], tensors: list[tuple[Any, ...]]
    ) -> tuple[int, Reply]:
        reply: Reply = []
        try:
            staged = [Staged(*tensor).as_kernels_take_it(attributes) for tensor in tensors]
            with (
                sys.modules["torch"].cuda.device(self.device)
                if self._is_on_gpu()
                else contextlib.nullcontext()
            ):
                self._launch(op, attributes, staged, reply)
        except NotImplementedError as refusal:
            return UNSUPPORTED, [("reason", _message_of(refusal).partition("\n")[0] or "NotImplementedError")]
        except (Exception, SystemExit) as error:
            if (
                self.device is not None
                and isinstance(error, RuntimeError)
                and _gpu_health.lacks_memory(_message_of(error))
            ):
                # The rest of PyTorch's message differs from case to case.
                start = ". ".join(str(error).partition("\n")[0].split(". ")[:2])
                return UNAVAILABLE, [
                    ("reason", f"the case does not fit the memory of {self.device}: {start}")
                ]
            return ERROR, [
                *reply,
                ("reason", f"{type(error).__name__}: {_message_of(error)}{_place_of(error)}"),
            ]
        return OK, reply

    def _launch(self, op: str, attributes: dict[str, str], staged: list[Staged], reply: Reply) -> None:
        formats = {tensor.name: attributes.get(f"{tensor.name}_format", tensor.format) for tensor in staged}
        copies = {
            tensor.name: _Copy(tensor, self.device, (formats[tensor.name], tensor.format) == ("e2m1", "u8"))
            for tensor in staged
        }
        outputs = [tensor for tensor in staged if tensor.is_output]
        result = self.kernel(
            Problem(
                op,
                attributes,
                formats,
                {tensor.name: copies[tensor.name].tensor for tensor in staged if not tensor.is_output},
                {tensor.name: copies[tensor.name].tensor for tensor in outputs},
            ),
            reply,
        )
        for copy in copies.values():
            copy.copy_back()
        if result is None:
            return
        gives_flags = any(key == "understands" and "flags" in words.split(",") for key, words in self.facts)
        results = _results_for(result, op, [output.name for output in outputs], gives_flags)
        for value, output in zip(results, outputs, strict=True):
            try:
                _store(value, output)
            except TypeError as error:
                order = f": it must return {', '.join(each.name for each in outputs)}, in that order"
                raise TypeError(f"{error}{order if len(outputs) > 1 else ''}") from error
        # Outputs that the kernel allocates itself have no filler and no guard zones.
        reply.append(("unchecked", "outputs-written,guard-zones"))

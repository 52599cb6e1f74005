"""A Python callable as a backend: it gets views of the staged tensors, and its results are written back."""

import math
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fpconform import _core
from fpconform._arrays import Array, as_bits, numpy_dtype, torch_dtype

Reply = list[tuple[str, str]]
OK, UNSUPPORTED, UNAVAILABLE, ERROR = range(4)
_ALIGNMENT = 256


class Staged(NamedTuple):
    name: str
    format: str
    is_output: bool
    shape: list[int]
    strides: list[int]
    offset: int  # of the first element, in bytes
    allocation: bytearray  # with padding and guard zones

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

    def __init__(self, staged: Staged, device: Any) -> None:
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
        typed = self._memory.view(torch_dtype(staged.format))
        self.tensor = typed.as_strided(staged.shape, staged.strides, staged.offset // typed.element_size())

    def copy_back(self) -> None:
        np.frombuffer(self._staged.allocation, np.uint8)[:] = as_bits(self._memory)[1]


def _store(result: Any, output: Staged) -> None:
    dtype, bits = as_bits(result)
    if not dtype:
        dtype, shape, data = _core.read_dlpack(bits)
        bits = np.frombuffer(data, f"u{len(data) // math.prod(shape)}").reshape(shape)
    name = _core.dtype_named(dtype)
    target = output.view(output.allocation)
    bare = f"u{8 * target.itemsize}"
    if name not in (output.format, bare) and (name, output.format) != ("e4m3", "ue4m3"):
        raise TypeError(
            f"the kernel returned {output.name} as {dtype}, and the case asks for {output.format}"
        )
    if np.squeeze(bits).shape != np.squeeze(target).shape:
        raise TypeError(
            f"the kernel returned {output.name} as {list(bits.shape)}, and the case asks for {output.shape}"
        )
    target.view(bits.dtype)[...] = bits.reshape(target.shape)


class Adapter:
    """What the extension calls. `kernel` may add keys to the reply, and `device` is None for NumPy."""

    def __init__(self, kernel: Callable[[Problem, Reply], Any], facts: Reply, device: Any = None) -> None:
        self.kernel = kernel
        self.facts = facts
        self.device = device

    def open(self, argument: str, device_index: int) -> tuple[int, Reply]:
        return OK, self.facts

    def run(self, op: str, attributes: dict[str, str], tensors: list[tuple[Any, ...]]) -> tuple[int, Reply]:
        reply: Reply = []
        try:
            self._launch(op, attributes, [Staged(*tensor) for tensor in tensors], reply)
        except NotImplementedError as refusal:
            return UNSUPPORTED, [("reason", str(refusal).partition("\n")[0] or "NotImplementedError")]
        except (Exception, SystemExit) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return ERROR, [
                *reply,
                ("reason", f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"),
            ]
        return OK, reply

    def _launch(self, op: str, attributes: dict[str, str], staged: list[Staged], reply: Reply) -> None:
        copies = {tensor.name: _Copy(tensor, self.device) for tensor in staged}
        outputs = [tensor for tensor in staged if tensor.is_output]
        result = self.kernel(
            Problem(
                op,
                attributes,
                {tensor.name: tensor.format for tensor in staged},
                {tensor.name: copies[tensor.name].tensor for tensor in staged if not tensor.is_output},
                {tensor.name: copies[tensor.name].tensor for tensor in outputs},
            ),
            reply,
        )
        for copy in copies.values():
            copy.copy_back()
        if result is None:
            return
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(outputs):
            raise TypeError(
                f"the kernel returned {len(results)} tensors for {', '.join(o.name for o in outputs)}"
            )
        for value, output in zip(results, outputs, strict=True):
            _store(value, output)
        # Outputs that the kernel allocates itself have no filler and no guard zones.
        reply.append(("unchecked", "outputs-written,guard-zones"))

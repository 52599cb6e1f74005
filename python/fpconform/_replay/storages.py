"""Numbers the storages that a reference's tensors lie in, and keeps what its inputs held."""

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fpconform._replay.record import Buffer, Tensor, View


def _bytes_of(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


class Storages:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        # Each input that the reference wrote into has its memory here, and what that held before.
        self.overwritten: list[tuple[Tensor, Tensor]] = []
        self._numbers: dict[StorageWeakRef, int] = {}
        self._made: set[StorageWeakRef] = set()
        self._read: set[StorageWeakRef] = set()

    def reads_results_of(self, earlier: "Storages") -> bool:
        """Returns true if the reference kept a tensor of its earlier run, and read it in this one."""
        return not self._read.isdisjoint(earlier._made - earlier._read)

    def buffer_of(self, tensor: Tensor) -> Buffer:
        return self.buffers[self.view_of(tensor).buffer]

    def rename(self, tensor: Tensor, buffer: int) -> None:
        """Says that the tensor's storage holds what another buffer does."""
        self._numbers[StorageWeakRef(tensor.untyped_storage())] = buffer

    def keep_input(self, target: Tensor) -> None:
        buffer = self.buffer_of(target)
        if buffer.contents is not None and buffer.contents.data_ptr() == target.untyped_storage().data_ptr():
            self.overwritten.append((buffer.contents, buffer.contents.clone()))
            buffer.contents = self.overwritten[-1][1]

    def keep_copy(self, tensor: Tensor) -> None:
        self._numbers.pop(StorageWeakRef(tensor.untyped_storage()), None)
        self.keep_input(tensor)

    def viewed(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.viewed(each) for each in value]
        return self.view_of(value) if isinstance(value, torch.Tensor) else value

    def fresh_view_of(self, tensor: Tensor) -> View:
        return self.view_of(tensor, is_fresh=True)

    def view_of(self, tensor: Tensor, is_fresh: bool = False) -> View:
        if tensor.layout != torch.strided or tensor.is_nested:
            self.buffers.append(Buffer(tensor.dtype, 0, tensor.device))
            return View(len(self.buffers) - 1, tensor.dtype, (0,), (1,), 0)
        dtype, shape, strides, offset = (
            tensor.dtype,
            tuple(tensor.shape),
            tensor.stride(),
            tensor.storage_offset(),
        )
        if dtype.is_complex:
            dtype, shape, offset = dtype.to_real(), (*shape, 2), 2 * offset
            strides = (*(2 * each for each in strides), 1)
        storage = tensor.untyped_storage()
        key = StorageWeakRef(storage)
        number = None if is_fresh else self._numbers.get(key)
        # A storage that has grown is that of an out= argument, whose old contents do not matter.
        if number is None or self.buffers[number].size != storage.nbytes():
            contents, address = (None, 0) if is_fresh else (_bytes_of(tensor), storage.data_ptr())
            (self._made if is_fresh else self._read).add(key)
            number = self._numbers[key] = len(self.buffers)
            self.buffers.append(Buffer(dtype, storage.nbytes(), tensor.device, contents, address=address))
        elif self.buffers[number].dtype != dtype:
            self.buffers[number].is_reinterpreted = True
        return View(
            number, dtype, shape, strides, offset, tensor.is_complex(), tensor.is_conj() or tensor.is_neg()
        )

"""torch.cuda, tensors that say that they are on it, and the life of a context."""

import contextlib
import enum
import fcntl
import functools
import os
import weakref
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from gpu_stand_in.attention import attention, quantized_attention
from gpu_stand_in.blas import Blas, check
from gpu_stand_in.board import Board

_ADVICE = "\nCUDA kernel errors might be asynchronously reported at some other API call.\n"
_LACK_FP8 = {torch.mm: "addmm_cuda", torch.mul: "mul_cuda"}
# Besides attributes, these never reach the device.
_ON_THE_HOST = ("__get__", "view", "as_strided", "t", "numel", "element_size", "detach")


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device = torch.device("cuda", 0)
    is_cuda = True


def _is_cuda(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class Gpu(TorchFunctionMode):
    """While it is entered, PyTorch has one GPU. `exclusive` names a file that its one context locks."""

    def __init__(self, board: Board, patch: pytest.MonkeyPatch, exclusive: str = "") -> None:
        super().__init__()
        self.blas = Blas(board)
        self.has_context = False
        self.sticky_error = ""  # every later call reports it
        self.launch_error = ""  # the next launch reports it, once
        self.capacity = self.free = 1 << 30
        self._cached = 0
        self._exclusive = exclusive
        self.operators: dict[Any, Any] = {
            torch._scaled_mm: self.blas.scaled_mm,
            torch._scaled_mm_v2: self.blas.scaled_mm_v2,
            torch._scaled_grouped_mm: self._scaled_grouped_mm,
            torch._grouped_mm: self._grouped_mm,
            torch.nn.functional.linear: self._linear,
            torch.nn.functional.scaled_dot_product_attention: functools.partial(attention, board),
            torch.ops.aten._scaled_dot_product_flash_attention.quantized: quantized_attention,
        }
        self._install(board, patch)

    def _install(self, board: Board, patch: pytest.MonkeyPatch) -> None:
        properties = SimpleNamespace(
            name="stand-in", major=board.major, minor=board.minor, gcnArchName=board.gcn_arch_name, uuid="0"
        )
        for name, function in {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "get_device_properties": lambda device: properties,
            "synchronize": lambda device: self._use_context(),
            "is_current_stream_capturing": lambda: False,
            "device": self._select,
            "empty_cache": self._empty_cache,
        }.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch, "__version__", "{}.{}.0".format(*board.release))
        patch.setattr(torch.version, "hip" if board.is_rocm else "cuda", "{}.{}".format(*board.toolkit))
        flags = SimpleNamespace(
            allow_bf16_reduced_precision_reduction=True,
            allow_fp16_reduced_precision_reduction=True,
            allow_fp16_accumulation=False,
        )
        patch.setattr(torch.backends.cuda, "matmul", flags)
        swizzles = ["NO_SWIZZLE", "SWIZZLE_32_4_4", "SWIZZLE_32_8", "SWIZZLE_MN_K4", "SWIZZLE_128"]
        known = swizzles if board.release >= (2, 16) else swizzles[:2]
        patch.setattr(torch.nn.functional, "SwizzleType", enum.Enum("SwizzleType", known, start=0))
        if board.release < (2, 10):
            patch.delattr(torch.nn.functional, "scaled_mm")

    def _use_context(self) -> None:
        if self._exclusive and not self.has_context:
            try:
                fcntl.lockf(os.open(self._exclusive, os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                busy = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
                raise torch.AcceleratorError(busy + _ADVICE) from None
        self.has_context = True
        check(not self.sticky_error, f"CUDA error: {self.sticky_error}{_ADVICE}", torch.AcceleratorError)

    def _select(self, device: Any) -> contextlib.nullcontext[None]:
        if not self.has_context:
            self._use_context()
        return contextlib.nullcontext()

    def _allocate(self, tensor: torch.Tensor) -> None:
        if tensor.nbytes > self.free + self._cached:
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {tensor.nbytes / 1024:.2f} KiB. GPU 0 has a total "
                f"capacity of {self.capacity / 1024:.2f} KiB of which {self.free} bytes is free."
            )
        reused = min(self._cached, tensor.nbytes)
        self._cached -= reused
        self.free -= tensor.nbytes - reused
        weakref.finalize(tensor.untyped_storage(), self._keep_in_cache, tensor.nbytes)

    def _keep_in_cache(self, size: int) -> None:
        self._cached += size

    def _empty_cache(self) -> None:
        self._use_context()
        self.free, self._cached = self.free + self._cached, 0

    def _grouped_mm(self, a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        if b.dim() == 2 and any(end * a.element_size() % 16 for end in ends[:-1].tolist()):
            self.sticky_error = "device-side assert triggered"
        return torch._grouped_mm(a, b, ends)

    def _scaled_grouped_mm(self, *arguments: Any, **options: Any) -> torch.Tensor:
        if self.blas.board.major == 10:
            self.sticky_error = "unspecified launch failure"
        return self.blas.scaled_grouped_mm(*arguments, **options)

    def _linear(self, a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        splits = 4 if torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction else 1
        parts = [
            x.double() @ y.double().t() for x, y in zip(a.chunk(splits, 1), b.chunk(splits, 1), strict=True)
        ]
        parts[0] += 0 if bias is None else bias
        return sum(part.to(a.dtype) for part in parts)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        arrives = func is not torch.device and any(map(_is_cuda, leaves))
        if not arrives and not any(isinstance(each, OnGpu) for each in tensors):
            return func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name not in _ON_THE_HOST:
            self._use_context()
        if name not in (*_ON_THE_HOST, "to", "cpu") and self.launch_error:
            error, self.launch_error = self.launch_error, ""
            raise torch.AcceleratorError(f"CUDA error: {error}{_ADVICE}")
        message = "Expected all tensors to be on the same device"
        check(arrives or all(isinstance(each, OnGpu) for each in tensors), message, RuntimeError)
        if func in _LACK_FP8 and args[0].dtype.itemsize == 1:
            raise NotImplementedError(f"\"{_LACK_FP8[func]}\" not implemented for 'Float8_e4m3fn'")
        args, kwargs = tree_map_only(OnGpu, lambda each: each.as_subclass(torch.Tensor), (args, kwargs or {}))
        args, kwargs = tree_map_only(_is_cuda, lambda _: torch.device("cpu"), (args, kwargs))
        result = self.operators.get(func, func)(*args, **kwargs)
        if arrives:
            self._allocate(result)
        if name == "cpu":
            return result
        if isinstance(result, tuple) and not isinstance(result, torch.Size):
            return tuple(each.as_subclass(OnGpu) if torch.is_tensor(each) else each for each in result)
        return result.as_subclass(OnGpu) if torch.is_tensor(result) else result

"""A GPU as an audit sees it: from below the dispatcher, where `Gpu` has already replaced its operators."""

from typing import Any

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gpu_stand_in.blas import Blas
from gpu_stand_in.board import Board
from gpu_stand_in.runtime import Gpu


class Dispatched(TorchDispatchMode):
    """While it is entered, tensors on the processor count as the board's, and get its kernels."""

    def __init__(self, board: Board, patch: pytest.MonkeyPatch) -> None:
        super().__init__()
        from fpconform import _devices

        with Gpu(board, patch):
            patch.setattr(_devices, "HOST", _devices.describe(torch.device("cuda", 0)))
        blas = Blas(board)
        self.kernels: dict[Any, Any] = {torch.ops.aten._scaled_mm: blas.scaled_mm}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.kernels.get(func.overloadpacket, func)(*args, **kwargs or {})

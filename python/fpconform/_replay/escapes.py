"""Sees what PyTorch's dispatcher does not: numbers that leave PyTorch, and those that enter it."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from fpconform._replay.record import Arguments, Tensor


class Listener(Protocol):
    def note_escape(self, how: str, tensor: Tensor) -> None: ...
    def note_literal(self, tensor: Tensor, data: Any) -> None: ...


class Escapes(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        # Under torch.func, tensors are wrappers without a storage.
        is_plain = torch._C._functorch.peek_interpreter_stack() is None
        if is_plain and name in ("tolist", "numpy", "__array__", "__dlpack__"):
            self._listener.note_escape(name, args[0])
        result = function(*args, **kwargs)
        if not is_plain or name not in ("tensor", "as_tensor", "new_tensor"):
            return result
        data = kwargs.get("data", args[-1] if name == "new_tensor" else args[0] if args else None)
        leaves = pytree.tree_leaves(data) if isinstance(data, list | tuple) else []
        if any(isinstance(each, torch.Tensor) for each in leaves):
            # PyTorch reads such elements behind the dispatcher's back, so they are copied in again.
            elements = [torch.as_tensor(each).detach().reshape(()).to(result) for each in leaves]
            result.detach().copy_(torch.stack(elements).view(result.shape))
        elif result.is_floating_point() and isinstance(data, float | list | tuple):
            self._listener.note_literal(result, data)
        return result

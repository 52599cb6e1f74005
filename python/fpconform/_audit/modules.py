"""Which module a call belongs to, in the forward pass and in the backward pass."""

import bisect
import threading
from contextlib import ExitStack
from typing import Any

import torch

from fpconform._audit.sites import text_of

OUTSIDE = "(no module)"
# So many steps between modules are kept, for finding the module of an autograd node.
_MOST_REMEMBERED = 200_000


class ModuleTracker:
    def __init__(self, model: Any) -> None:
        self._names: dict[int, str] = {}
        self._local = threading.local()
        self._steps: list[tuple[int, str]] = []
        self.compiled: set[str] = set()
        self.error = ""  # what went wrong while a module was named
        if model is not None:
            self._name_all(model, "")

    def install(self, hooks: ExitStack) -> None:
        registry = torch.nn.modules.module
        hooks.enter_context(registry.register_module_forward_pre_hook(self._enter))
        hooks.enter_context(registry.register_module_forward_hook(self._leave, always_call=True))

    def current(self) -> tuple[str, bool]:
        """The module, and whether the call is part of a backward pass."""
        node = torch._C._current_autograd_node()
        if self._stack() or node is None:
            return (self._stack() or [OUTSIDE])[-1], False
        at = bisect.bisect_right(self._steps, node._sequence_nr(), key=lambda step: step[0])
        return (self._steps[at - 1][1] if at else OUTSIDE), True

    def _stack(self) -> list[str]:
        stack: list[str] = self._local.__dict__.setdefault("stack", [])
        return stack

    def _name_all(self, root: Any, prefix: str) -> None:
        for name, module in root.named_modules(prefix=prefix):
            self._names.setdefault(id(module), name or type(module).__name__)

    def _note_step(self) -> None:
        # Nodes get their numbers from a counter of the thread that runs the forward pass.
        if torch._C._current_autograd_node() is not None:
            return
        number = torch._C._autograd._get_sequence_nr()
        while self._steps and self._steps[-1][0] >= number:
            self._steps.pop()
        self._steps.append((number, (self._stack() or [OUTSIDE])[-1]))
        if len(self._steps) > _MOST_REMEMBERED:
            del self._steps[: _MOST_REMEMBERED // 2]

    def _enter(self, module: Any, _: Any) -> None:
        # A module may override any of what is asked of it here, and the model must go on.
        try:
            if id(module) not in self._names:
                self._name_all(module, type(module).__name__ if self._names else "")
            if hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None):
                self.compiled.add(self._names[id(module)])
        except Exception as error:
            self.error = f"module {type(module).__name__} could not be read: {text_of(error)}"
        self._stack().append(self._names.get(id(module), type(module).__name__))
        self._note_step()

    def _leave(self, *_: Any) -> None:
        del self._stack()[-1:]
        self._note_step()

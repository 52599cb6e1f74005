"""Where an audit steps into Python: calls of modules, threads, compiled functions and Triton's launches."""

import concurrent.futures.thread
import functools
import importlib
import importlib.util
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_CALL = "_compiled_call_impl"


def run_module(module: Any, args: Any, kwargs: Any) -> Any:
    """Calls a module with its hooks, and past the audit."""
    return (vars(module).get(_CALL) or module._call_impl)(*args, **kwargs)


class ModuleCalls:
    """Sends every call of a module, in every thread, to a handler.

    PyTorch's global hooks run inside a module's own hooks, and cannot stand in for a call. But a module looks
    for a compiled form of itself before anything else, and there the handler takes its place.
    """

    def __init__(self, handler: Handler) -> None:
        self._local = threading.local()
        self._lock = threading.Lock()
        self._lifted = 0
        self._is_installed = False
        self._before = None

        def store(module: Any, value: Any) -> None:
            vars(module)[_CALL] = value

        def load(module: Any) -> Any:
            chosen = getattr(self._local, "handler", None) or handler
            return lambda *args, **kwargs: chosen(module, args, kwargs)

        self._property = property(load, store)

    def _update(self) -> None:
        setattr(
            torch.nn.Module,
            _CALL,
            self._property if self._is_installed and not self._lifted else self._before,
        )

    @contextmanager
    def installed(self) -> Iterator[None]:
        self._before, self._is_installed = vars(torch.nn.Module)[_CALL], True
        self._update()
        try:
            yield
        finally:
            self._is_installed = False
            self._update()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """The compiler must trace the model as it would without an audit."""
        with self._lock:
            self._lifted += 1
            self._update()
        try:
            yield
        finally:
            with self._lock:
                self._lifted -= 1
                self._update()

    @contextmanager
    def handled_by(self, handler: Handler) -> Iterator[None]:
        """Gives this thread's calls to another handler, for a second run."""
        before = getattr(self._local, "handler", None)
        self._local.handler = handler
        try:
            yield
        finally:
            self._local.handler = before


def follow_threads(stack: ExitStack, watching: Callable[[], AbstractContextManager[None]]) -> None:
    """A dispatch mode holds for one thread, so each new thread and each job of a pool enters it."""
    pools: Any = concurrent.futures.thread
    start, run_job = threading.Thread.start, pools._WorkItem.run

    def watched(function: Callable[..., Any], *args: Any) -> None:
        with watching():
            function(*args)

    def start_watched(thread: Any) -> None:
        # A pool's worker may outlive the audit.
        if getattr(thread, "_target", None) is not pools._worker:
            thread.run = functools.partial(watched, thread.run)
        start(thread)

    stack.enter_context(mock.patch.object(threading.Thread, "start", start_watched))
    stack.enter_context(mock.patch.object(pools._WorkItem, "run", lambda *args: watched(run_job, *args)))


def follow_triton(stack: ExitStack, launched: Callable[[str, Any, Any], None]) -> None:
    """PyTorch's dispatcher does not see these kernels."""
    if importlib.util.find_spec("triton") is None:
        return

    def watch(kind: Any) -> None:
        run = kind.run

        def run_watched(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            result = run(kernel, *args, **kwargs)
            if not kwargs.get("warmup"):
                given = {name: each for name, each in kwargs.items() if name in kernel.arg_names}
                launched(f"triton.{kernel.fn.__name__}", args, given)
            return result

        stack.enter_context(mock.patch.object(kind, "run", run_watched))

    for module, name in (("jit", "JITFunction"), ("interpreter", "InterpretedFunction")):
        try:
            watch(getattr(importlib.import_module(f"triton.runtime.{module}"), name))
        except ImportError:
            continue  # This Triton cannot launch such a kernel either.


def follow_compiled_functions(stack: ExitStack, runs_eagerly: Callable[[], bool]) -> None:
    """Under a dispatch mode PyTorch runs a compiled function eagerly, and says nothing of it."""
    frames: Any = importlib.import_module("torch._dynamo.eval_frame")
    choose = frames._callback_from_stance

    def choose_watched(callback: Any) -> Any:
        chosen = choose(callback)
        return None if chosen is not None and runs_eagerly() else chosen

    stack.enter_context(mock.patch.object(frames, "_callback_from_stance", choose_watched))

"""Holds what a module's compiled code returns to what its own code does."""

import inspect
import types
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

import torch

from fpconform._audit.comparing import blocks_named, described
from fpconform._audit.dispatching import pushed, without_modes
from fpconform._audit.findings import COMPILER, Finding, finding_of
from fpconform._audit.grids import epsilon_of
from fpconform._audit.modules import ModuleTracker, uncompiled
from fpconform._audit.namesakes import state_of
from fpconform._audit.patches import ModuleCalls, run_module
from fpconform._audit.reruns import Changes, Noise, hold_to, swapped
from fpconform._audit.values import copied, is_quantized, tensors_in

# Narrowing compiles the same code for many modules, and past its limit PyTorch would run it eagerly.
_MOST_COMPILATIONS = 256


def _compiled_function(module: Any) -> Any:
    function = vars(module).get("_compiled_call_impl") or getattr(module, "forward", None)
    is_compiled = hasattr(function, "_torchdynamo_orig_callable") and not getattr(
        function, "_torchdynamo_disable", False
    )
    return function if is_compiled else None


def is_compiled(module: Any) -> bool:
    return _compiled_function(module) is not None


def _compiler_of(module: Any) -> Any:
    """Returns what compiles another module with the same backend and options, or None."""
    function = _compiled_function(module)
    function = getattr(function, "__func__", function)
    return inspect.getclosurevars(function).nonlocals.get("self") if inspect.isfunction(function) else None


def eager_changes(module: Any) -> Changes:
    """Returns the changes after which a compiled module runs its own code."""
    function = _compiled_function(module)
    if function is None:
        return []
    if vars(module).get("_compiled_call_impl"):
        return [(vars(module), "_compiled_call_impl", None)]
    original = (
        uncompiled(module).__call__
        if uncompiled(module) is not module
        else function._torchdynamo_orig_callable
    )
    is_bound = isinstance(function, types.MethodType)
    return [(vars(module), "forward", types.MethodType(original, module) if is_bound else original)]


def _run_eagerly(module: Any, args: Any, kwargs: Any) -> Any:
    with swapped(eager_changes(module)):
        return run_module(module, args, kwargs)


class Before(NamedTuple):
    """A call's arguments and its module's buffers, as they were before it."""

    module: Any
    arguments: Any
    buffers: Changes

    @classmethod
    def of(cls, module: Any, args: Any, kwargs: Any) -> "Before":
        buffers = [
            (each._buffers, name, buffer.clone())
            for each in module.modules()
            for name, buffer in each._buffers.items()
            if buffer is not None and not is_quantized(buffer)
        ]
        return cls(module, copied((args, kwargs)), buffers)

    def run(self, function: Callable[[Any, Any], Any]) -> dict[str, Any]:
        """Returns what a run on copies gives and leaves. The model and its random numbers are kept."""
        with without_modes():
            args, kwargs = copied(self.arguments)
            changes = [(holder, name, each.clone()) for holder, name, each in self.buffers]
        with swapped(changes), torch.no_grad(), torch.random.fork_rng(devices=[]):
            return results_of(self.module, function(args, kwargs), args, kwargs)


def results_of(module: Any, result: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return tensors_in(result, "output", through_objects=True) | state_of(uncompiled(module), args, kwargs)


class CompiledRun:
    def __init__(self, tracker: ModuleTracker, calls: ModuleCalls) -> None:
        self._tracker, self._calls = tracker, calls

    def _eagerly(self, before: Before, noise: Noise | None, handler: Any = _run_eagerly) -> dict[str, Any]:
        def run(args: Any, kwargs: Any) -> Any:
            with self._calls.handled_by(handler), pushed(noise) if noise else nullcontext():
                return _run_eagerly(before.module, args, kwargs)

        return before.run(run)

    def judge(self, before: Before, got: dict[str, Any], exact: dict[str, Any]) -> Finding:
        for path in got | exact:
            shapes = [list(side[path].shape) if path in side else None for side in (got, exact)]
            if shapes[0] != shapes[1]:
                return Finding(
                    "fail", f"Compiled, its {path} has the shape {shapes[0]}, and not {shapes[1]}.", COMPILER
                )
        epsilon = epsilon_of(each.dtype for each in [*got.values(), *before.module.parameters()])
        wrong, comparison = hold_to(got, exact, lambda noise: self._eagerly(before, noise), epsilon, None)
        if not comparison.is_wrong:
            return finding_of(comparison, is_derived=False)
        known = self._tracker.find(before.module)
        unit = blocks_named("head", comparison.columns, comparison.shape[1], known and known.head)
        return finding_of(
            comparison, COMPILER, described(f"Against its eager code, the compiled {wrong}", comparison, unit)
        )

    def narrowed(self, before: Before, finding: Finding, compiler: Any = None) -> tuple[Any, Finding]:
        """Compiles each child alone, and returns the smallest module that still fails."""
        compiler = compiler or _compiler_of(before.module)
        whole = uncompiled(before.module)
        found: list[tuple[Before, Finding]] = []

        def try_alone(module: Any, args: Any, kwargs: Any) -> Any:
            if module is whole:
                return _run_eagerly(module, args, kwargs)
            if not found:
                part = Before.of(module, args, kwargs)
                if (got := self._compiled_alone(part, compiler)) is not None:
                    verdict = self.judge(part, got, self._eagerly(part, None))
                    found.extend([(part, verdict)] * (verdict.status == "fail"))
            with self._calls.handled_by(_run_eagerly):
                return _run_eagerly(module, args, kwargs)

        if compiler:
            self._eagerly(before, None, try_alone)
        return self.narrowed(*found[0], compiler) if found else (before.module, finding)

    def _compiled_alone(self, part: Before, compiler: Any) -> dict[str, Any] | None:
        limits = {"recompile_limit": _MOST_COMPILATIONS, "accumulated_recompile_limit": _MOST_COMPILATIONS}
        with ExitStack() as stack:
            stack.enter_context(self._calls.lifted())
            stack.enter_context(torch._dynamo.config.patch(limits))
            try:
                return part.run(lambda args, kwargs: compiler(part.module)(*args, **kwargs))
            except Exception:
                return None  # The user's backend takes only the whole, which then keeps the blame.

"""Holds a module to its namesake in the reference.

The namesake runs on the same input, and each of its children answers with what the module's child returned.
Only the module's own code and weights can then make a difference, so it is never blamed for a child.
"""

import functools
import inspect
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from fpconform._audit.comparing import Comparison, blocks_named, described, listed, percent
from fpconform._audit.dispatching import pushed, unwatched
from fpconform._audit.findings import ACTIVATIONS, CODE, KERNEL, WEIGHTS, Finding, finding_of
from fpconform._audit.grids import Grid, epsilon_of, grid_of_storage
from fpconform._audit.linears import by_rows, compare_stored, stored_finding
from fpconform._audit.modules import Frame, Known, ModuleTracker, uncompiled
from fpconform._audit.patches import ModuleCalls, run_module
from fpconform._audit.ranges import clipping_of
from fpconform._audit.reruns import Changes, Noise, hold_to, swapped
from fpconform._audit.sampling import Declined
from fpconform._audit.sites import text_of
from fpconform._audit.values import (
    are_equal,
    cloned,
    copied,
    inner_tensors,
    is_quantized,
    plain,
    tensors_in,
)
from fpconform._audit.weights import Stored, has_sealed_weights, own_tensors, stored_in

_EPSILONS = ("eps", "epsilon", "variance_epsilon")


class Value(NamedTuple):
    """A tensor that a module's own code has made."""

    child: int  # the call of a child that gets it, or -1
    path: str


@functools.cache
def _parameter_names(forward: Any) -> list[str]:
    try:
        parameters = list(inspect.signature(forward).parameters.values())[1:]
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind is not each.VAR_POSITIONAL]


def inputs_of(module: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Returns the tensors and numbers among a call's arguments by name, however they were passed."""
    names = _parameter_names(type(module).forward)
    named = {
        names[index] if index < len(names) else f"argument {index}": each for index, each in enumerate(args)
    }
    named |= kwargs
    found = tensors_in({name: named[name] for name in names if name in named} | named)
    for name, each in named.items():
        # Such flags choose what is returned, and often come from a model's own configuration.
        if isinstance(each, bool | int | float) and not name.startswith(("use_", "output_", "return_")):
            found[name] = torch.tensor(each, dtype=torch.float64, device="cpu")
    return found


def _first_shape(inputs: dict[str, Any]) -> Any:
    return next((each.shape for each in inputs.values()), None)


def copy_of_values(tensor: Any) -> Any:
    return plain(tensor).clone()


def state_of(module: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Returns the tensors inside the objects that a call gets, such as a cache of keys."""
    names = _parameter_names(type(module).forward)
    named = dict(zip(names, args, strict=False)) | kwargs
    direct = tensors_in(named)
    return {
        path: each for path, each in tensors_in(named, through_objects=True).items() if path not in direct
    }


def judge_stored(module: Any, known: Known, tensors: dict[str, Stored], epsilon: float) -> list[Finding]:
    """Holds each of a module's tensors to the parameter of the namesake."""
    findings = []
    for name, stored in tensors.items():
        original = known.namesake._parameters.get(name)
        if original is None or original.numel() == 0:
            continue
        # Another class may keep other numbers under the same name.
        if type(module) is not type(known.namesake) and not stored.grid:
            continue
        values, original = by_rows(module, stored.values()), by_rows(known.namesake, plain(original))
        if values.shape == original.shape:
            spacing = max(epsilon * bool(stored.grid), epsilon_of([stored.dtype, original.dtype]))
            comparison = compare_stored(values, original, stored.grid, spacing)
            findings.append(stored_finding(name, comparison, original.shape, known.head))
    return findings


class NamesakeRun:
    def __init__(
        self, frame: Frame, tracker: ModuleTracker, calls: ModuleCalls, guessed: dict[str, Stored]
    ) -> None:
        self._guessed = guessed
        root = uncompiled((tracker.frames or [frame])[0].module)
        self._frame, self._tracker, self._calls = frame, tracker, calls
        self._namesake = frame.known.namesake
        self._answered = {id(each.namesake) for each in frame.children}
        self._implementation = getattr(getattr(root, "config", None), "_attn_implementation", None)
        self._is_alike = isinstance(frame.module, type(self._namesake))
        self._has_like_masks = True
        self._unread: list[tuple[Any, str]] = []  # parameters that the module keeps in a form not known here
        self._tensors: Changes = []
        self._codes: Grid | None = None
        self._device = None

    def own_modules(self, module: Any = None) -> Iterator[tuple[Any, Known | None]]:
        """Yields the module, and those inside it that did not answer for themselves."""
        module = self._frame.module if module is None else module
        known = self._tracker.find(module)
        if module is self._frame.module or known is None or id(known.namesake) not in self._answered:
            yield module, known
            for child in module.children():
                yield from self.own_modules(child)

    def _theirs(self, namesake: Any) -> Iterator[Any]:
        if id(namesake) not in self._answered:
            yield namesake
            for child in namesake.children():
                yield from self._theirs(child)

    def _prepare(self, working: Any) -> None:
        """Gives the namesake the module's own parameters, whose rounding then needs no allowance."""
        own = list(self.own_modules())
        ours = {id(known.namesake): module for module, known in own if known and known.namesake is not None}
        has_products = any(site.products for site in self._frame.sites)
        for theirs in self._theirs(self._namesake):
            module = ours.get(id(theirs))
            stored = {} if module is None else stored_in(module)
            stored |= self._guessed if module is self._frame.module else {}
            self._tensors.append(
                (vars(theirs), "training", (self._frame.module if module is None else module).training)
            )
            for name, original in theirs._parameters.items():
                if original is None:
                    continue
                found = stored.get(name)
                # An expert that got no token need not be decoded.
                is_idle = found and found.grid and module is not self._frame.module and not has_products
                is_usable = found and not is_idle and (found.grid or type(module) is type(theirs))
                values = by_rows(theirs, by_rows(module, found.values())) if found and is_usable else None
                if values is None or values.shape != original.shape:
                    values = original.detach()
                    self._unread += [(theirs, name)] * (not found or bool(found.grid and not is_idle))
                dtype = found.dtype if found and not found.grid else working
                dtype = dtype if dtype and values.is_floating_point() else values.dtype
                self._tensors.append(
                    (theirs._parameters, name, values if is_idle else values.to(self._device, dtype))
                )
            for name, buffer in theirs._buffers.items():
                if buffer is not None:
                    like = None if module is None else module._buffers.get(name)
                    is_wide = like is not None and like.is_floating_point() and not is_quantized(like)
                    dtype = like.dtype if like is not None and is_wide else buffer.dtype
                    self._tensors.append((theirs._buffers, name, buffer.to(self._device, dtype)))
        if weights := sum(theirs._parameters[name].numel() for theirs, name in self._unread):
            holders = [
                module
                for module, known in own
                if module is self._frame.module or not known or known.namesake is None
            ]
            declared = [each.grid for module in holders for each in stored_in(module).values() if each.grid]
            tensors = [
                inner
                for module in holders
                for each in own_tensors(module).values()
                for inner in inner_tensors(each)
            ]
            self._codes = declared[0] if declared else grid_of_storage(tensors, weights)

    def _changes(self, noise: Noise | None) -> Changes:
        unread = {(id(theirs._parameters), name) for theirs, name in self._unread}
        buffers = {id(theirs._buffers) for theirs in self._theirs(self._namesake)}
        changes = []
        for holder, name, value in self._tensors:
            if id(holder) in buffers:
                value = value.clone()
            elif noise and isinstance(value, torch.Tensor) and value.dim() > 1:
                grid = self._codes if (id(holder), name) in unread else None
                if grid := grid or self._frame.sight.grid_for(value.numel()):
                    value = noise.disturbed(value, 0, grid)
            changes.append((holder, name, value))
        # The masks that a model of transformers hands around mean what its kind of attention takes them for.
        if self._implementation:
            kind = "eager" if self._implementation == "eager" else "sdpa"
            self._has_like_masks = kind == self._implementation
            for theirs in self._theirs(self._namesake):
                if hasattr(config := vars(theirs).get("config"), "_attn_implementation_internal"):
                    changes.append((vars(config), "_attn_implementation_internal", kind))
        return changes

    def _run(self, arguments: Any, noise: Noise | None) -> dict[Value, Any]:
        waiting: dict[int, deque[int]] = {}
        for index, child in enumerate(self._frame.children):
            waiting.setdefault(id(child.namesake), deque()).append(index)
        ours = {id(child.namesake): child.module for child in self._frame.children}
        made: dict[Value, Any] = {}

        def answer(module: Any, args: Any, kwargs: Any) -> Any:
            if id(module) not in waiting:
                return run_module(module, args, kwargs)
            inputs, queue = inputs_of(module, args, kwargs), waiting[id(module)]
            if not queue or _first_shape(inputs) != _first_shape(self._frame.children[queue[0]].inputs):
                # The module batches this child's work in another way, so the child must answer anew.
                with self._calls.handled_by(run_module):
                    return run_module(ours[id(module)], args, kwargs)
            index = queue.popleft()
            made[Value(index, "")] = None
            made.update({Value(index, path): cloned(each) for path, each in inputs.items()})
            result = copied(self._frame.children[index].result, through_objects=False)
            if module._forward_hooks:
                # Hooks may collect results for the parent.
                with swapped([(vars(module), "forward", lambda *_, **__: result)]):
                    run_module(module, args, kwargs)
            return result

        args, kwargs = copied(arguments, copy_of_values)
        before = state_of(self._namesake, args, kwargs)
        with ExitStack() as stack:
            stack.enter_context(swapped(self._changes(noise)))
            stack.enter_context(self._calls.handled_by(answer))
            stack.enter_context(torch.random.fork_rng(devices=[]))
            if noise:
                stack.enter_context(pushed(noise))
            result = answer(self._namesake, args, kwargs)
        made |= {Value(-1, path): each for path, each in tensors_in(result, "output").items()}
        after = state_of(self._namesake, args, kwargs)
        return made | {Value(-1, path): each for path, each in after.items() if each is not before.get(path)}

    def _what(self, value: Value) -> str:
        if value.child >= 0:
            return f"what it hands to {self._frame.children[value.child].name} as `{value.path}`"
        return f"its {value.path}" if value.path.startswith("output") else f"what it leaves in `{value.path}`"

    def _must_match(self, value: Value, is_extra: bool) -> bool:
        """Code of another class may return more or less, but a child of the same class needs its inputs."""
        child = self._frame.children[value.child] if value.child >= 0 else None
        is_needed = child is not None and not is_extra and isinstance(child.module, type(child.namesake))
        return self._has_like_masks and (self._is_alike or is_needed)

    def order_of(self, value: Value | None) -> int | None:
        return None if value is None or value.child < 0 else self._frame.children[value.child].order

    def judge(self, arguments: Any, result: Any, state: dict[str, Any]) -> tuple[Finding, Value | None]:
        """`arguments` are as they were before the call, and `state` has their objects' tensors after it."""
        frame = self._frame
        if frame.sight.is_random:
            raise Declined("it draws random numbers, as dropout does")
        if has_sealed_weights(frame.module):
            raise Declined("its weights cannot be read")
        inputs = list(tensors_in(arguments).values())
        got = {
            Value(index, path): each
            for index, child in enumerate(frame.children)
            for path, each in child.inputs.items()
        }
        got |= {Value(-1, path): each for path, each in tensors_in(result, "output").items()}
        arrays = [each for each in inputs + list(got.values()) if each.dim()]
        floats = [plain(each).dtype for each in arrays if each.is_floating_point() or each.is_quantized]
        self._device = next((each.device for each in arrays), None)
        self._prepare(next(iter(floats), None))
        try:
            exact = self._run(arguments, None)
        except Exception as error:
            if self._is_alike and self._has_like_masks:
                raise
            raise Declined(f"its namesake cannot run on the same input: {text_of(error)}") from error
        called = {value.child for value in exact} | {-1}
        got = {value: each for value, each in got.items() if value.child in called}
        got |= {value: state[value.path] for value in exact if value.child < 0 and value.path in state}
        exact = {value: each for value, each in exact.items() if each is not None}
        for key in got | exact:
            shapes = [list(side[key].shape) if key in side else None for side in (got, exact)]
            if shapes[0] != shapes[1] and self._must_match(key, is_extra=shapes[1] is None):
                texts = ["missing" if shape is None else f"of shape {shape}" for shape in shapes]
                return Finding(
                    "fail", f"Here {self._what(key)} is {texts[0]}, and in the reference {texts[1]}.", CODE
                ), key
        shared = {
            value: each
            for value, each in got.items()
            if value in exact and each.numel() == exact[value].numel()
        }
        if got and not any(value.child < 0 for value in shared) and any(value.child < 0 for value in got):
            raise Declined("its namesake returns other shapes")
        with unwatched():
            got = {value: each.reshape(exact[value].shape) for value, each in shared.items()}
            quantized = {
                value: grid
                for value, each in got.items()
                if is_quantized(each) and (grid := frame.sight.grid_for(each.numel()))
            }
        sizes = {each.numel() for _, _, each in self._tensors if isinstance(each, torch.Tensor)}
        activations = frame.sight.grid_besides(sizes)
        value, comparison = hold_to(
            got, exact, lambda noise: self._run(arguments, noise), frame.sight.epsilon, activations, quantized
        )
        # A wrong epsilon may hide in the noise of many roundings. It counts once it does more than one can.
        if (
            value is not None
            and comparison.error > frame.sight.epsilon / 2
            and (other := self._other_epsilon())
        ):
            text = (
                f"{other} Against the reference, {self._what(value)} is off by {percent(comparison.error)}."
            )
            return Finding("fail", text, CODE, None, comparison.error, frame.sight.epsilon / 2), value
        if value is None or not comparison.is_wrong:
            return finding_of(comparison, is_derived=False), None
        unit = self._unit(comparison, got[value], inputs)
        finding = finding_of(
            comparison, CODE, described(f"Against the reference, {self._what(value)}", comparison, unit)
        )
        if clipping := clipping_of(got[value], exact[value]):
            return replace(finding, cause=ACTIVATIONS, text=f"{finding.text} {clipping}"), value
        return self._with_cause(finding, [each.numel() for each in [*inputs, got[value]]]), value

    def _other_epsilon(self) -> str:
        for name in _EPSILONS if self._is_alike else ():
            ours, theirs = (vars(each).get(name) for each in (self._frame.module, self._namesake))
            if (
                isinstance(ours, float)
                and isinstance(theirs, float)
                and not math.isclose(ours, theirs, rel_tol=0.01)
            ):
                return f"Its `{name}` is {ours:g}, and the reference's is {theirs:g}."
        return ""

    def _unit(self, comparison: Comparison, tensor: Any, inputs: list[Any]) -> str:
        """Names the wrong heads, or the expert that all wrong tokens went to."""
        rows, columns = comparison.shape
        head = self._frame.known.head
        if tensor.dim() == 4 and columns == head:
            lines = [row % (tensor.shape[1] * tensor.shape[2]) for row in comparison.wrong_rows]
            return blocks_named("head", lines, tensor.shape[1] * tensor.shape[2], tensor.shape[2])
        for routes in inputs:
            if routes.dtype in (torch.int32, torch.int64) and routes.dim() == 2 and len(routes) == rows > 1:
                chosen = routes[comparison.wrong_rows].tolist()
                common = set.intersection(*map(set, chosen)) if chosen else set()
                if common:
                    return listed("expert", [min(common, key=lambda each: int((routes == each).sum()))])
        return blocks_named("head", comparison.columns, columns, head)

    def _with_cause(self, finding: Finding, sizes: list[int]) -> Finding:
        frame = self._frame
        for name, buffer in frame.module._buffers.items():
            theirs = self._namesake._buffers.get(name)
            if buffer is None or theirs is None or buffer.shape != theirs.shape:
                continue
            if not are_equal(buffer, theirs.to(buffer)):
                return replace(
                    finding, cause=WEIGHTS, text=f"{finding.text} Its buffer `{name}` is not the reference's."
                )
        if misuse := next(filter(None, map(frame.sight.misuse_of_range, sizes)), ""):
            return replace(
                finding, cause=ACTIVATIONS, text=f"{finding.text} It quantizes activations. {misuse}"
            )
        if self._codes:
            return replace(finding, cause=f"{WEIGHTS} or {KERNEL}")
        return replace(finding, cause=KERNEL) if any(site.reason for site in frame.sites) else finding

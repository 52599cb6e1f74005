"""Follows one run of a reference, and writes down its operators."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fpconform._core import UsageError
from fpconform._replay import operators
from fpconform._replay.definitions import DEFINITIONS, decomposition_of
from fpconform._replay.escapes import Escapes
from fpconform._replay.operators import Role
from fpconform._replay.record import Arguments, Choice, Line, Record, Step, Tensor, View, name_of
from fpconform._replay.storages import Storages

MOST_STEPS = 250_000
MOST_ELEMENTS_OF_STEP = 2**28

# It may return the result of a ranking or a threshold in place of the operator, or None to let that run.
Chooser = Callable[[Any, Arguments, Choice], Any]

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__)))
_ATEN = torch.ops.aten
# Their schemas do not say that they update the running statistics.
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")


@cache
def _is_users(code: CodeType) -> bool:
    return not code.co_filename.startswith(_LIBRARIES)


def _users_place() -> tuple[Line, int]:
    """Returns the line that is running, and the position of the call in its code."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and not _is_users(frame.f_code):
        frame = frame.f_back
    return (
        (Line(frame.f_code.co_filename, frame.f_lineno), frame.f_lasti)
        if frame
        else (Line("<unknown>", 0), 0)
    )


class _Schema:
    def __init__(self, operator: Any) -> None:
        arguments = operator._schema.arguments
        self.name = name_of(operator)
        self.names = [each.name for each in arguments]
        self.written = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
        self.outs = [each.name for each in arguments if each.is_out]
        self.is_aten = operator.namespace == "aten"
        self.is_random = torch.Tag.nondeterministic_seeded in operator.tags and self.name not in DEFINITIONS
        self.changes_layout = torch.Tag.inplace_view in operator.tags
        self.is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
            operator.name(), "CompositeImplicitAutograd"
        )
        self.is_view = operator.is_view or self.name.startswith(("_unsafe_view", "unsafe_split"))
        # The twin computes the results of an operator that writes them into its first argument, or into out=.
        is_in_place = self.name.endswith("_") and self.written == self.names[:1]
        takes_lists = any("List" in str(each.type) for each in arguments if each.name in self.written)
        has_twin = (
            self.is_aten and not takes_lists and (is_in_place or (self.outs and self.outs == self.written))
        )
        self.functional: Any = getattr(_ATEN, self.name.removesuffix("_"), None) if has_twin else None


_schema_of = cache(_Schema)


def _tensors_in(value: Any) -> list[Tensor]:
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if isinstance(each, torch.Tensor)]


def named_outputs(result: Any) -> dict[str, Any]:
    """Flattens tuples, lists and dictionaries. An output that is None is left out."""
    leaves = pytree.tree_flatten_with_path(result)[0]
    names = [".".join(["out", *(str(key).strip(".[]'") for key in path)]) for path, _ in leaves]
    return {name: leaf for name, (_, leaf) in zip(names, leaves, strict=True) if leaf is not None}


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Every operator really runs, once, so the reference has its usual results and effects.

    A record that grows too large ends, and `finish` then raises. With `stops_reference`, the operator does.
    """

    def __init__(self, chooser: Chooser | None = None, stops_reference: bool = False) -> None:
        super().__init__()
        self._chooser = chooser
        self._stops_reference = stops_reference
        self._escapes = Escapes(self)
        self._steps: list[Step] = []
        self._lines_of_views: dict[View, Line] = {}
        self._places_of_nodes: dict[int, tuple[Line, int]] = {}
        self._choices: Counter[tuple[Line, str]] = Counter()
        self._site = 0, 0
        self._defining: list[Any] = []
        self._line = Line("<unknown>", 0)
        self._refusal = ""
        self._is_paused = False
        self.storages = Storages()
        # NumPy can write into these tensors unseen. Each comes with its version, and what it held.
        self._lent: list[tuple[Tensor, int, Tensor]] = []

    def __enter__(self) -> "Recorder":
        if not self._defining:
            self._escapes.__enter__()
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if not self._defining:
            self._escapes.__exit__(*error)

    def finish(self, result: Any) -> Record:
        if self._refusal:
            raise UsageError(self._refusal)
        if any(each._version == version and not each.equal(held) for each, version, held in self._lent):
            raise UsageError("the reference writes into a tensor through NumPy, which cannot be followed")
        outputs = {}
        for name, value in named_outputs(result).items():
            if isinstance(value, bool | int | float):
                value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
                if value.is_floating_point():
                    self.note_literal(value, value.item())
            if not isinstance(value, torch.Tensor) or not operators.can_take("clone", value):
                raise UsageError(
                    f"the reference returns {name} as {type(value).__name__}: it must compute with PyTorch, "
                    "and return plain tensors"
                )
            outputs[name] = self.storages.view_of(value)
        return Record(self.storages.buffers, self._steps, outputs, self._lines_of_views)

    def note_escape(self, how: str, tensor: Tensor) -> None:
        if self._is_paused or self._refusal:
            return
        with self._paused():
            # NumPy may go on to compute with floats, and we would not see how.
            name = "tolist" if how == "tolist" or not tensor.is_floating_point() else f"Tensor.{how}"
            arguments = {"self": self.storages.view_of(tensor)}
            held = tensor.detach().clone()
            self._add(Step(name, None, arguments, (), _users_place()[0], held={"self": held}))
            if how != "tolist" and not tensor.is_inference():
                self._lent.append((tensor, tensor._version, held))

    def note_literal(self, tensor: Tensor, data: Any) -> None:
        """Python's floats have more digits than the tensor, and a kernel may keep them."""
        if self._is_paused or self._refusal:
            return
        with self._paused():
            arguments = {"self": self.storages.view_of(torch.tensor(data, dtype=torch.float64))}
            self._add(
                Step("literal", None, arguments, (self.storages.fresh_view_of(tensor),), _users_place()[0])
            )

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            # The subclass runs first, and its operators on its inner tensors come back here.
            return NotImplemented
        if self._is_paused or self._refusal or not hasattr(operator, "_schema"):
            return operator(*args, **kwargs)
        if not self._defining:
            self._line, position = self._current_place()
            self._site = position, 0
        with torch._C.DisableTorchFunction():
            return self._follow(operator, _schema_of(operator), args, kwargs)

    def _current_place(self) -> tuple[Line, int]:
        node = torch._C._current_autograd_node()
        if node is not None and node._sequence_nr() in self._places_of_nodes:
            line, position = self._places_of_nodes[node._sequence_nr()]
            return line._replace(is_gradient=True), position
        place = _users_place()
        # Autograd has just numbered the node of this operator, if it has one.
        self._places_of_nodes.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    @contextmanager
    def _paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self._is_paused = False

    @contextmanager
    def _inside(self, operator: Any) -> Iterator[None]:
        """Records the operators that stand for this one."""
        self._defining.append(operator)
        try:
            with self:
                yield
        finally:
            self._defining.pop()

    def _follow(self, operator: Any, schema: _Schema, args: Sequence[Any], kwargs: Arguments) -> Any:
        if schema.is_composite and (schema.is_aten or schema.name not in DEFINITIONS):
            with self._inside(operator):
                return operator.decompose(*args, **kwargs)
        if schema.name.startswith("_foreach_"):
            with self._inside(operator):
                return _for_each(schema.name.removeprefix("_foreach_"), args, kwargs)
        arguments = dict(zip(schema.names, args, strict=False)) | kwargs
        tensors = [tensor for value in arguments.values() for tensor in _tensors_in(value)]
        is_plain = all(operators.can_take(schema.name, each) for each in tensors)
        if schema.is_view or schema.changes_layout:
            result = operator(*args, **kwargs)
            if schema.name == "lift_fresh" and is_plain:
                # Its memory may be NumPy's, and be used again for something else.
                self.storages.keep_copy(result)
            for tensor in _tensors_in(result) if is_plain else []:
                self._lines_of_views.setdefault(self.storages.view_of(tensor), self._line)
            return result
        role = operators.listed_role(schema.name, arguments) if is_plain and schema.is_aten else None
        if is_plain and schema.is_random:
            return self._draw(operator, schema, arguments)
        if is_plain and schema.functional and (schema.outs or role is None):
            return self._compute_and_copy(operator, schema, args, kwargs)
        if schema.name == "copy_" and is_plain:
            self._copy(arguments["self"], arguments["src"])
            return arguments["self"]
        computes = any(each.is_floating_point() for each in tensors) or not schema.is_aten
        if role is None and (computes or schema.name in DEFINITIONS) and operator not in self._defining:
            result = self._define(operator, schema, args, kwargs, arguments, is_plain)
            if result is not NotImplemented:
                return result
        return self._run(operator, schema, arguments, role, is_plain)

    def _run(
        self, operator: Any, schema: _Schema, arguments: Arguments, role: Role | None, is_plain: bool
    ) -> Any:
        viewed = {name: self.storages.viewed(value) for name, value in arguments.items()}
        targets = [tensor for name in schema.written for tensor in _tensors_in(arguments.get(name))]
        for target in targets:
            self.storages.keep_input(target)
        choice = result = None
        if role in (Role.RANKING, Role.THRESHOLD, Role.CAST):
            self._choices[self._line, schema.name] += 1
            choice = self._line, schema.name, self._choices[self._line, schema.name]
            result = self._chooser(operator, arguments, choice) if self._chooser else None
        if result is None:
            result = operator(**arguments)
        returned = result if isinstance(result, list | tuple) else [result]
        fresh = [
            self.storages.fresh_view_of(each) if isinstance(each, torch.Tensor) else None
            for each in returned
            if not any(each is target for target in targets)
        ]
        results = () if role is Role.ESCAPE else (*map(self.storages.view_of, targets), *fresh)
        if schema.name in operators.FACTORIES:
            # The step must not keep the tensor alive whose shape it takes.
            operator, viewed = _ATEN.full.default, _arguments_of_fill(schema.name, arguments, result)
        name = schema.name if is_plain else f"{schema.name} on such tensors"
        step = Step(name, operator, viewed, results, self._line, bool(targets), choice=choice)
        step.held = _held_by(schema.name, role, arguments, result)
        self._add(step)
        return result

    def _define(
        self,
        operator: Any,
        schema: _Schema,
        args: Sequence[Any],
        kwargs: Arguments,
        arguments: Arguments,
        is_plain: bool,
    ) -> Any:
        """Records the operator's definition, and lets its steps stand for the operator's real results."""
        definition, decomposition = DEFINITIONS.get(schema.name), decomposition_of(operator)
        if definition is None and (decomposition is None or not is_plain):
            return NotImplemented
        first_buffer = len(self.storages.buffers)
        is_inner = bool(self._defining) and any(not _schema_of(each).is_composite for each in self._defining)
        with self._inside(operator), torch.autocast("cpu", enabled=False):
            if definition is not None:
                defined = definition(**arguments)
            elif decomposition is not None:
                defined = decomposition(*args, **kwargs)
        has_effects = schema.written or (schema.name in _BATCH_NORMS and arguments["training"])
        if defined is NotImplemented or has_effects or (is_inner and not schema.is_aten):
            return defined
        result = operator(*args, **kwargs)
        values = [*(defined if isinstance(defined, list | tuple) else [defined])]
        for real in result if isinstance(result, list | tuple) else [result]:
            value = values.pop(0) if values else None
            if not isinstance(real, torch.Tensor):
                continue
            if value is None or value.numel() != real.numel():
                self._add(Step(schema.name, None, {}, (self.storages.fresh_view_of(real),), self._line))
            else:
                self._stand_for(
                    real, value.reshape(real.shape) if value.shape != real.shape else value, first_buffer
                )
        return result

    def _stand_for(self, real: Tensor, value: Tensor, first_buffer: int) -> None:
        """Records that all of `real` holds `value`. Buffers from `first_buffer` on are temporary."""
        source = self.storages.view_of(value)
        target = self.storages.fresh_view_of(real)
        buffer = self.storages.buffers[source.buffer]
        is_temporary = source.buffer >= first_buffer and buffer.contents is None
        if (
            is_temporary
            and source[1:] == target[1:]
            and buffer.size == self.storages.buffers[target.buffer].size
        ):
            self.storages.rename(real, source.buffer)
        elif source.dtype == target.dtype:
            self._add(Step("clone", _ATEN.clone.default, {"self": source}, (target,), self._line))
        else:
            arguments = {"self": source, "dtype": real.dtype}
            self._add(Step("_to_copy", _ATEN._to_copy.default, arguments, (target,), self._line))

    def _compute_and_copy(
        self, operator: Any, schema: _Schema, args: Sequence[Any], kwargs: Arguments
    ) -> Any:
        first_buffer = len(self.storages.buffers)
        targets = [kwargs[name] for name in schema.outs] or [args[0]]
        others = {name: value for name, value in kwargs.items() if name not in schema.outs}
        if schema.outs and "dtype" in schema.names and others.get("dtype") is None:
            others["dtype"] = targets[0].dtype
        with self._inside(operator):
            values = schema.functional(*args, **others)
        for target, value in zip(targets, _tensors_in(values), strict=True):
            if schema.outs and target.shape != value.shape:
                target.resize_(value.shape)
            self._copy(target, value, first_buffer)
        if not operator._schema.returns:
            return None
        return targets[0] if len(operator._schema.returns) == 1 else tuple(targets)

    def _copy(self, target: Tensor, source: Tensor, first_buffer: int = sys.maxsize) -> None:
        if source.dtype != target.dtype:
            first_buffer = min(first_buffer, len(self.storages.buffers))
            with self._inside(_ATEN.copy_.default):
                source = _ATEN._to_copy(source, dtype=target.dtype)
        view = self.storages.view_of(target)
        if not self.storages.buffers[view.buffer].is_covered_by(view):
            schema = _schema_of(_ATEN.copy_.default)
            self._run(_ATEN.copy_.default, schema, {"self": target, "src": source}, Role.MOVE, True)
            return
        # Nothing of the old contents is left, so they need not be replayed for its sake.
        self.storages.keep_input(target)
        self._stand_for(target, source.expand(target.shape), first_buffer)
        target.copy_(source)

    def _draw(self, operator: Any, schema: _Schema, arguments: Arguments) -> Any:
        """Random numbers are inputs, which a kernel can match only if the reference seeds them."""
        targets = [tensor for name in schema.written for tensor in _tensors_in(arguments[name])]
        for target in targets:
            self.storages.keep_input(target)
        result = operator(**arguments)
        for tensor in targets or _tensors_in(result):
            drawn = tensor.clone()
            self.storages.buffer_of(drawn).drawn_by = f"{schema.name} at {self._line.place()}"
            if not targets:
                self.storages.fresh_view_of(tensor)
            self._copy(tensor, drawn)
        return result

    def _add(self, step: Step) -> None:
        step.site = self._site = self._site[0], self._site[1] + 1
        self._steps.append(step)
        if len(self._steps) > MOST_STEPS:
            self._refuse(f"the reference takes more than {MOST_STEPS:,} steps", step)
        elif any(view.size > MOST_ELEMENTS_OF_STEP for view in step.written):
            self._refuse(f"a step of the reference has more than {MOST_ELEMENTS_OF_STEP:,} results", step)

    def _refuse(self, reason: str, step: Step) -> None:
        self._refusal = (
            f"{reason}, at {step.line.place()}, which is too many to replay: use smaller inputs, or judge "
            "some rows of the output by the reference of those rows"
        )
        self._steps.clear()
        if self._stops_reference:
            raise UsageError(self._refusal)


def _for_each(name: str, args: Sequence[Any], kwargs: Arguments) -> list[Tensor] | None:
    """Calls a method of each tensor in the first list, with its partners in the other lists."""
    results = []
    for index, tensor in enumerate(args[0]):
        others = [each[index] if isinstance(each, list | tuple) else each for each in args[1:]]
        more = {"value": others.pop()} if name.startswith("addc") and len(others) > 2 else {}
        results.append(getattr(tensor, name)(*others, **kwargs, **more))
    return None if name.endswith("_") else results


def _arguments_of_fill(name: str, arguments: Arguments, result: Tensor) -> Arguments:
    value = arguments.get("fill_value", arguments.get("s", int("ones" in name)))
    return {"size": list(result.shape), "fill_value": value, "dtype": result.dtype}


def _held_by(name: str, role: Role | None, arguments: Arguments, result: Any) -> Arguments:
    if role is Role.RANKING:
        return {"indices": _tensors_in(result)[-1].clone()}
    holds_all = role is Role.ESCAPE or name in operators.SHAPED_BY_VALUES
    if not holds_all and name not in operators.SHAPED_BY_MASKS:
        return {}

    def kept(value: Any) -> Any:
        is_mask = isinstance(value, torch.Tensor) and value.dtype == torch.bool
        return value.clone() if is_mask or (holds_all and isinstance(value, torch.Tensor)) else None

    if holds_all:
        return {key: kept(value) for key, value in arguments.items() if _tensors_in(value)}
    if "mask" in arguments:
        return {"mask": kept(arguments["mask"])}
    masks = [kept(each) for each in arguments["indices"]]
    return {"indices": masks} if _tensors_in(masks) else {}

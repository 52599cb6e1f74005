"""What a record shows of a reference: its cost, its intermediates' sizes, and what it reads."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from fpconform import _core
from fpconform._replay import operators
from fpconform._replay.program import Program
from fpconform._replay.record import Arguments, Record, Step, Tensor, View
from fpconform._replay.run import Run

# A verdict takes about these seconds on one core. They are fixed, so all machines run the same cases.
_COST_OF_VERDICT, _COST_OF_STEP, _COST_OF_ELEMENT, _COST_OF_MOVE, _COST_OF_PRODUCT = (
    3e-3,
    5e-4,
    8e-8,
    1e-8,
    1e-9,
)

_SOFTMAXES = frozenset(("_softmax", "_safe_softmax", "_log_softmax"))
_EXPONENTIALS = (
    _SOFTMAXES | operators.GATED | {"exp", "exp2", "expm1", "sigmoid", "tanh", "softplus", "logaddexp"}
)
_MAXIMA = _SOFTMAXES | {"amax", "max", "maximum", "logaddexp"}
# Each result of these is one element of an operand, which their other arguments choose.
_SELECTIONS = operators.WRITES | {
    *("cat", "stack", "index", "_unsafe_index", "index_select", "gather", "take", "embedding", "where"),
    *("masked_fill", "masked_select", "index_put", "index_copy", "scatter", "slice_scatter"),
    *("select_scatter", "tril", "triu", "flip", "roll", "repeat", "constant_pad_nd"),
}
_ELEMENTWISE = frozenset(operators.KINDS) | {"_to_copy", "clone", "neg", "abs", "clamp", "relu"}


def _exact_steps(record: Record) -> Iterator[tuple[Step, Arguments, Any]]:
    program = Program(record, [each.dtype for each in record.outputs.values()], _core.Arithmetic([]), {})
    for instruction, arguments, results in Run(program).steps():
        yield instruction.step, arguments, results


def cost_of(record: Record) -> float:
    cost = _COST_OF_VERDICT + _COST_OF_MOVE * sum(each.size for each in record.buffers if each.address)
    for step in record.steps:
        is_move = step.name in _SELECTIONS or step.name in ("_to_copy", "clone")
        size = sum(view.size for view in step.written)
        cost += _COST_OF_STEP + size * (_COST_OF_MOVE if is_move else _COST_OF_ELEMENT)
        if step.name in operators.FACTORS:
            a, b = (step.arguments[name].size for name in operators.FACTORS[step.name])
            cost += _COST_OF_PRODUCT * math.sqrt(a * b * size) + 2 * _COST_OF_MOVE * (a + b)
    return cost + 2 * _COST_OF_ELEMENT * sum(view.size for view in record.outputs.values())


def _buffers_of(record: Record, tensors: Mapping[str, Tensor]) -> dict[str, int]:
    numbers = {buffer.address: number for number, buffer in enumerate(record.buffers) if buffer.address}
    addresses = {name: each.untyped_storage().data_ptr() for name, each in tensors.items()}
    return {name: numbers[address] for name, address in addresses.items() if address in numbers}


def read_by(record: Record, tensors: Mapping[str, Tensor]) -> list[str]:
    views = [*record.outputs.values(), *(view for step in record.live_steps() for view in step.operands)]
    read = {view.buffer for view in views}
    return [name for name, number in _buffers_of(record, tensors).items() if number in read]


def logits_among(record: Record, tensors: Mapping[str, Tensor]) -> list[str]:
    """Returns the tensors that reach a softmax as they are, and so may hide an entry with minus infinity."""
    steps = record.live_steps()
    if not any(step.name in _SOFTMAXES | {"exp", "exp2", "logaddexp"} for step in steps):
        return []
    leading: set[int] = set()
    for step in reversed(steps):
        is_plain = step.name in _SELECTIONS | {"_to_copy", "clone", "add"} or (
            step.name in ("mul", "div") and len(step.operands) == 1
        )
        if step.name in _MAXIMA or (is_plain and any(view.buffer in leading for view in step.written)):
            leading.update(view.buffer for view in step.operands)
    return [name for name, number in _buffers_of(record, tensors).items() if number in leading]


class Intermediate(NamedTuple):
    """cases/varied/steering.h describes these fields."""

    key: str
    text: str
    size: float
    top: float
    is_exponent: bool


class Magnitudes(NamedTuple):
    intermediates: list[Intermediate]
    output: float


def magnitudes_in(record: Record) -> Magnitudes:
    found: dict[str, Intermediate] = {}
    outputs, output = {view.buffer for view in record.outputs.values()}, -math.inf
    for step, arguments, results in _exact_steps(record):
        watched = [(results, False)] + [(arguments.get("self"), True)] * (step.name in _EXPONENTIALS)
        for values, is_exponent in watched:
            if not isinstance(values, torch.Tensor) or values.dtype != torch.float64 or not values.numel():
                continue
            dtype = step.written[0].dtype
            largest = float(values.abs().nan_to_num_(0, 0).max())
            if not largest or not dtype.is_floating_point:
                continue
            size = math.log2(largest)
            if step.written[0].buffer in outputs and not is_exponent:
                output = max(output, size)
            text = f"the {'operand' if is_exponent else 'result'} of {step.name} at {step.line.place()}"
            key = f"{text} {step.site} {dtype}"
            if dtype.itemsize > 1 and (key not in found or found[key].size < size):
                found[key] = Intermediate(key, text, size, math.log2(torch.finfo(dtype).max), is_exponent)
    return Magnitudes(list(found.values()), output)


class _Needs:
    """Marks the elements of each buffer on which the outputs depend, going backwards through a record."""

    def __init__(self, record: Record) -> None:
        self._buffers = record.buffers
        self._marks: dict[int, Tensor] = {}

    def of(self, view: View) -> Tensor:
        buffer = self._buffers[view.buffer]
        if buffer.is_reinterpreted:
            return torch.ones(view.shape, dtype=torch.bool)
        if view.buffer not in self._marks:
            self._marks[view.buffer] = torch.zeros(buffer.size // buffer.dtype.itemsize, dtype=torch.bool)
        return self._marks[view.buffer].as_strided(view.shape, view.strides, view.offset)

    def add(self, view: View, marks: Tensor | None = None) -> None:
        if marks is None:
            self.of(view).fill_(True)
        elif not self._buffers[view.buffer].is_reinterpreted:
            self.of(view)
            all_marks = self._marks[view.buffer]
            places = torch.arange(len(all_marks)).as_strided(view.shape, view.strides, view.offset)
            all_marks[places[marks]] = True

    def follow(self, step: Step, choosers: Arguments) -> None:
        is_plain = len(step.written) == 1 and not any(
            each.is_complex for each in step.operands + step.written
        )
        floats = [view for view in step.operands if view.dtype.is_floating_point]
        if is_plain and floats and step.name in _SELECTIONS and step.written[0].dtype.is_floating_point:
            self._follow_selection(step, choosers)
        elif is_plain and step.name in _ELEMENTWISE:
            for view in step.operands:
                self.add(view, self.of(step.written[0]).float().sum_to_size(view.shape) > 0)
        else:
            for view in step.operands:
                self.add(view)

    def _follow_selection(self, step: Step, choosers: Arguments) -> None:
        """The gradient of a selection is not zero for just those elements that it selects."""
        leaves: list[tuple[View, Tensor]] = []

        def stand_in(view: Any, value: Any) -> Any:
            if type(view) in (list, tuple):
                return [stand_in(*each) for each in zip(view, value, strict=True)]
            if type(view) is not View:
                return value
            if not view.dtype.is_floating_point:
                self.add(view)
                return value
            leaves.append((view, torch.zeros(view.shape, requires_grad=True)))
            return leaves[-1][1].clone()

        with torch.inference_mode(False), torch.enable_grad():
            result = step.operator(
                **{key: stand_in(step.arguments[key], each) for key, each in choosers.items()}
            )
            wanted = self.of(step.written[0]).to(result.dtype)
            gradients = torch.autograd.grad(result, [leaf for _, leaf in leaves], wanted, allow_unused=True)
        if step.writes_in_place:
            self.of(step.written[0]).fill_(False)
        for (view, _), gradient in zip(leaves, gradients, strict=True):
            if gradient is not None:
                self.add(view, gradient != 0)


def _without_floats(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_floats(each) for each in value]
    if isinstance(value, torch.Tensor):
        return None if value.is_floating_point() else value.clone()
    return value


def unread_in(record: Record, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Marks each tensor's elements that no computed output depends on. A sum reads all of its terms."""
    steps = [
        (step, {key: _without_floats(each) for key, each in arguments.items() if key in step.arguments})
        for step, arguments, _ in _exact_steps(record)
    ]
    needs, buffers = _Needs(record), _buffers_of(record, tensors)
    for view in record.outputs.values():
        if not record.buffers[view.buffer].address:
            needs.add(view)
    for step, _ in steps:
        # What goes into a cache is an output. What the cache merely keeps is not read.
        if step.writes_in_place and record.buffers[step.written[0].buffer].address:
            for view in step.operands[1:]:
                needs.add(view)
    for step, choosers in reversed(steps):
        needs.follow(step, choosers)
    return {
        name: ~needs.of(
            View(buffers[name], each.dtype, tuple(each.shape), each.stride(), each.storage_offset())
        )
        if name in buffers
        else torch.ones(each.shape, dtype=torch.bool)
        for name, each in tensors.items()
    }

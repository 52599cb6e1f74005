"""Makes a case's inputs, and runs the reference on them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from fpconform._core import Case, Edit, Example, Setup, UsageError
from fpconform._replay.judging import Reference
from fpconform._replay.record import Arguments, Tensor
from fpconform._replay.recorder import named_outputs
from fpconform._varied import flow
from fpconform._varied.layouts import LAYOUTS, Watch, laid_out, layouts_for
from fpconform._varied.source import Source, copied, replaced, tensors_in

Matrix = npt.NDArray[np.float64]

_SPECIALS = {"NaN": torch.isnan, "infinity": torch.isposinf, "minus infinity": torch.isneginf}


def outputs_of(result: Any, tensors: dict[str, Tensor], written: Sequence[str]) -> Any:
    """The arguments that the reference writes into are outputs too."""
    if not written:
        return result
    returned = {name[4:] or "result": each for name, each in named_outputs(result).items()}
    return returned | {name: tensors[name] for name in written}


def bits_of(tensor: Tensor) -> Tensor:
    flat = tensor.detach().resolve_conj().flatten()
    return flat.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _holds_floats(tensor: Tensor) -> bool:
    is_expanded = any(
        stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True)
    )
    is_packed = str(tensor.dtype).endswith("_x2")
    return tensor.is_floating_point() and tensor.numel() > 0 and not is_packed and not is_expanded


def _as_matrix(tensor: Tensor) -> Matrix:
    values = tensor.detach().to("cpu", torch.float64, memory_format=torch.contiguous_format, copy=True)
    matrix: Matrix = values.reshape(-1, values.shape[-1] if values.dim() > 1 else 1).numpy()
    return matrix


def _limits_of(dtype: torch.dtype) -> tuple[float, float, float]:
    info = torch.finfo(dtype)
    return info.max, info.tiny, info.eps


class Argument(NamedTuple):
    """This is what the engine is told of one argument in the example."""

    name: str
    shape: tuple[int, ...]
    role: str
    layouts: list[tuple[str, int]]
    values: Matrix | None = None  # It is None if they must not change.
    limits: tuple[float, float, float] | None = None


class Expectation:
    """A recorded run of the reference, on its own copy of some arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        # A plain run first shows which arguments are outputs.
        first = copied(arguments)
        watch = Watch(first)
        self.returns = function(**first) is not None
        self.written = watch.written()
        own = copied(arguments)
        self.tensors = tensors = tensors_in(own)
        written = self.written
        self.reference = Reference(lambda: outputs_of(function(**own), tensors, written))
        self.record = self.reference.record
        self.cost = flow.cost_of(self.record)

    def special_values(self, with_written: bool = True) -> set[str]:
        """Returns which of NaN and the infinities are among the outputs."""
        found = set()
        skipped = [] if with_written else [self.tensors[name] for name in self.written]
        for each in named_outputs(self.reference.result).values():
            if torch.is_tensor(each) and _holds_floats(each) and not any(each is one for one in skipped):
                values = each.detach().double()
                found |= {name for name, is_such in _SPECIALS.items() if is_such(values).any()}
        return found


class Subject:
    """A reference with its inputs under one choice of the options, and what the example shows of both."""

    def __init__(
        self,
        function: Callable[..., Any],
        source: Source,
        in_place: Mapping[str, str],
        device: Any,
        setup: Setup,
    ) -> None:
        self._function, self._source, self._device, self._setup = function, source, device, setup
        arguments = copied(source.draw(setup), device)
        self.tensors = tensors_in(arguments)
        self.expectation = expectation = Expectation(function, arguments)
        if not expectation.record.outputs:
            raise UsageError("the reference returns nothing, and writes into none of its arguments")
        self._usual_specials = expectation.special_values()
        self._read = flow.read_by(expectation.record, expectation.tensors)
        self.example = Example([*self._described_tensors(in_place), *self._described_numbers(arguments)])

    def _described_tensors(self, in_place: Mapping[str, str]) -> Iterator[Argument]:
        logits = flow.logits_among(self.expectation.record, self.expectation.tensors)
        for name, tensor in self.tensors.items():
            role = "kept" if name not in self._read else "logits" if name in logits else "varied"
            layouts = layouts_for(tensor) + [("in-place", 0)] * (name in in_place)
            argument = Argument(name, tuple(tensor.shape), role, layouts)
            if _holds_floats(tensor) and not self._source.is_fixed(name):
                argument = argument._replace(values=_as_matrix(tensor), limits=_limits_of(tensor.dtype))
            yield argument

    def _described_numbers(self, arguments: Arguments) -> Iterator[Argument]:
        for name, value in arguments.items():
            is_free = not self._source.is_fixed(name) and name not in self._source.options
            if type(value) is float and math.isfinite(value) and is_free:
                yield Argument(name, (), "scalar", [], np.full((1, 1), value), _limits_of(torch.float32))

    def unrepeated(self) -> list[str]:
        """Returns the tensors that the reference reads, and that `make` does not draw from the seed alone."""
        again = tensors_in(self.inputs(self._setup.ordinary()))
        return [
            name
            for name in self._read
            if name not in again or not bits_of(again[name]).equal(bits_of(self.tensors[name]))
        ]

    def inputs(self, case: Case, turn: int = 0) -> Arguments:
        """Another `turn` gives other values of the same kind."""
        arguments = self._source.draw(case.setup, turn)
        for edit in case.edits:
            for name in self.example.targets_of(edit):
                self._edit_values(arguments, name, edit, turn)
        if self._device is not None:
            arguments = copied(arguments, self._device)
        for edit in case.edits:
            for name, marks in self.unread(arguments).items() if edit.name == "unread" else ():
                tensor = tensors_in(arguments)[name].detach()
                if edit.applies_to(name):
                    tensor.copy_(tensor.double().masked_fill(marks.to(tensor.device), torch.nan))
            for name, tensor in tensors_in(arguments).items() if edit.name in LAYOUTS else ():
                if edit.applies_to(name):
                    arguments = replaced(arguments, tensor, laid_out(tensor, edit.name, edit.amount))
        return arguments

    def _edit_values(self, arguments: Arguments, name: str, edit: Edit, turn: int) -> None:
        tensors = tensors_in(arguments)
        if type(arguments.get(name)) is float:
            number = np.full((1, 1), arguments[name])
            self.example.edit(edit, name, number, number.copy(), self._source.seed, turn)
            # A kernel takes the number as an f32, and must get the one that the reference does.
            arguments[name] = float(np.float32(number.item()))
        elif name in tensors and _holds_floats(tensor := tensors[name]):
            values, partner = _as_matrix(tensor), tensors.get(self.example.partner_of(name), tensor)
            self.example.edit(edit, name, values, _as_matrix(partner), self._source.seed, turn)
            tensor.detach().copy_(torch.from_numpy(values).view(tensor.shape))

    def unread(self, arguments: Arguments) -> dict[str, Tensor]:
        """Marks where NaN may go."""
        expectation = Expectation(self._function, arguments)
        tensors = {
            name: each
            for name, each in expectation.tensors.items()
            if self.example.may_poison(name) and _holds_floats(each)
        }
        marks = flow.unread_in(expectation.record, tensors)
        return {name: each for name, each in marks.items() if each.any()}

    def why_undefined(self, case: Case, expectation: Expectation) -> str:
        found = expectation.special_values(not case.has("unread")) - self._usual_specials
        specials = [each for each in found if not case.may_give(each)]
        return f"the reference itself gives {min(specials)} on these inputs" if specials else ""

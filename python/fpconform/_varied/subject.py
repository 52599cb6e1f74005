"""Makes a case's inputs, and runs the reference on them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fpconform._core import UsageError
from fpconform._replay.judging import Reference
from fpconform._replay.record import Arguments, Tensor
from fpconform._replay.recorder import named_outputs
from fpconform._varied import flow
from fpconform._varied.case import ALL, Case, Edit, ordinary
from fpconform._varied.layouts import LAYOUTS, Watch, laid_out
from fpconform._varied.source import Source, copied, number_of, replaced, tensors_in
from fpconform._varied.values import VALUE_EDITS, Material, Traits, as_matrix, holds_floats

POISON = "unread"
FLIPPED = "flipped"
HISTORIES = ("after-larger", "after-smaller", "same-addresses")
_SPECIALS = {"NaN": torch.isnan, "infinity": torch.isposinf, "minus infinity": torch.isneginf}


def outputs_of(result: Any, tensors: dict[str, Tensor], written: Sequence[str]) -> Any:
    """The arguments that the reference writes into are outputs too."""
    if not written:
        return result
    returned = {name[4:] or "result": each for name, each in named_outputs(result).items()}
    return returned | {name: tensors[name] for name in written}


def _bits_of(tensor: Tensor) -> Tensor:
    return (
        tensor.detach()
        .resolve_conj()
        .flatten()
        .clone(memory_format=torch.contiguous_format)
        .view(torch.uint8)
    )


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
            if torch.is_tensor(each) and holds_floats(each) and not any(each is one for one in skipped):
                values = each.detach().double()
                found |= {name for name, is_such in _SPECIALS.items() if is_such(values).any()}
        return found


class Subject:
    """A reference with its inputs, and what the example shows of both."""

    def __init__(self, function: Callable[..., Any], source: Source, device: Any) -> None:
        if not callable(function):
            raise UsageError(f"reference is a {type(function).__name__}, and no function")
        self.function, self.source, self._device = function, source, device
        arguments = copied(source.draw(source.example), device)
        self.tensors = tensors_in(arguments)
        example = Expectation(function, arguments)
        if not example.record.outputs:
            raise UsageError("the reference returns nothing, and writes into none of its arguments")
        self._usual_specials = example.special_values()
        self.traits = {
            name: Traits.of(each)
            for name, each in self.tensors.items()
            if holds_floats(each) and not source.is_fixed(name)
        }
        self._read = read = flow.read_by(example.record, example.tensors)
        self.varied = [name for name, traits in self.traits.items() if name in read and not traits.is_mask]
        self.logits = [
            name
            for name in flow.logits_among(example.record, example.tensors)
            if name in self.varied and self.traits[name].sign <= 0
        ]

    def unrepeated(self) -> list[str]:
        """Returns the tensors that the reference reads, and that `make` does not draw from the seed alone."""
        again = tensors_in(self.inputs(ordinary(self.source.example)))
        return [
            name
            for name in self._read
            if name not in again or not _bits_of(again[name]).equal(_bits_of(self.tensors[name]))
        ]

    def require_known(self, case: Case) -> None:
        for edit in case.edits:
            if edit.name == FLIPPED:
                if edit.target not in self.source.flags:
                    raise UsageError(
                        f"the case {case} flips {edit.target}, which is no boolean parameter of inputs"
                    )
                continue
            if edit.name not in (*VALUE_EDITS, *LAYOUTS, *HISTORIES, POISON):
                raise UsageError(f"the case {case} has the edit {edit.name}, which does not exist")
            if edit.target not in (ALL, *(self.tensors if edit.name in LAYOUTS else self.traits)):
                raise UsageError(
                    f"the case {case} edits {edit.target}, which is no tensor that may be varied"
                )

    def inputs(self, case: Case, turn: int = 0) -> Arguments:
        """Another `turn` gives other values of the same kind."""
        arguments = self.source.draw(
            case.shape, turn, [each.target for each in case.edits if each.name == FLIPPED]
        )
        for edit in case.edits:
            if edit.name in VALUE_EDITS:
                self._edit_values(tensors_in(arguments), edit, turn)
        if self._device is not None:
            arguments = copied(arguments, self._device)
        for edit in case.edits:
            if edit.name == POISON:
                for name, marks in self.unread(arguments).items():
                    tensor = tensors_in(arguments)[name].detach()
                    if edit.target in (ALL, name):
                        tensor.copy_(tensor.double().masked_fill(marks.to(tensor.device), torch.nan))
            for name, tensor in tensors_in(arguments).items() if edit.name in LAYOUTS else ():
                if edit.target in (ALL, name):
                    arguments = replaced(arguments, tensor, laid_out(tensor, edit.name, edit.amount))
        return arguments

    def _edit_values(self, tensors: dict[str, Tensor], edit: Edit, turn: int) -> None:
        for name in self.varied if edit.target == ALL else [edit.target]:
            if name not in tensors or not holds_floats(tensors[name]):
                continue
            tensor, values = tensors[name], as_matrix(tensors[name])
            partner = as_matrix(tensors[self.partner_of(name, tensors)])
            generator = torch.Generator().manual_seed(number_of(self.source.seed, name, edit.name, turn))
            material = Material(values, 2.0**edit.amount, generator, partner)
            self.traits[name].store(tensor, values, VALUE_EDITS[edit.name](material))

    def partner_of(self, name: str, tensors: dict[str, Tensor]) -> str:
        alike = (
            each for each in self.varied if each in tensors and tensors[each].shape == tensors[name].shape
        )
        return next(alike, name)

    def unread(self, arguments: Arguments) -> dict[str, Tensor]:
        """Marks where NaN may go. A tensor of zeros may be one that the kernel needs cleared."""
        expectation = Expectation(self.function, arguments)
        tensors = {
            name: each
            for name, each in expectation.tensors.items()
            if name in self.traits
            and holds_floats(each)
            and (name in self.varied or not (self.traits[name].is_constant and self.traits[name].has_zeros))
        }
        marks = flow.unread_in(expectation.record, tensors)
        return {name: each for name, each in marks.items() if each.any()}

    def why_undefined(self, case: Case, expectation: Expectation) -> str:
        names = [edit.name for edit in case.edits]
        specials = expectation.special_values(POISON not in names) - self._usual_specials
        if any(name.startswith("hidden") for name in names):
            specials.discard("minus infinity")
        return f"the reference itself gives {min(specials)} on these inputs" if specials else ""

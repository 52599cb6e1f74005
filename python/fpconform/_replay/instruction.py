"""One step of a record, ready to be run exactly or with a replay's errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from fpconform import _core
from fpconform._arrays import format_of
from fpconform._replay.doubles import (
    LEAST_LARGE,
    LEAST_REUSED,
    Spares,
    copy_as,
    large_doubles,
    overload_with_out,
)
from fpconform._replay.facts import SIXTEEN_BITS, Facts, Knowledge, is_code, numbers_of
from fpconform._replay.record import Arguments, Step, Tensor, View, dense_doubles, memory_of, views_in

if TYPE_CHECKING:
    from fpconform._replay.run import Run

_WIDEST = {torch.complex32: torch.complex128, torch.complex64: torch.complex128}
_WIDEST |= dict.fromkeys((*SIXTEEN_BITS, torch.float32), torch.float64)


@cache
def format_name(dtype: Any) -> str:
    """A step in float64 may still be done in f32, as kernels do."""
    return "f32" if dtype == torch.float64 else format_of(dtype)


@dataclass
class Context:
    """What the instructions of one program share while they are made."""

    knowledge: Knowledge
    arithmetic: _core.Arithmetic
    operand_format: str  # A matrix product may round its operands to this format.
    used_buffers: set[int]
    # These hold the numbers of some steps: see uses.py.
    terms_of_states: Mapping[int, bool]
    readers_of_states: Mapping[int, bool]
    # The inexact numbers that have left for Python so far. It is None until one has.
    escaped: set[float] | None = None
    # The steps with these numbers follow another declaration.
    exceptions: Mapping[int, _core.Arithmetic] = field(default_factory=dict)
    declared: dict[str, str] = field(default_factory=dict)

    def arithmetic_of(self, number: int) -> _core.Arithmetic:
        return self.exceptions.get(number, self.arithmetic)

    def key(self, name: str) -> str:
        if name not in self.declared:
            self.declared[name] = self.arithmetic.value_of(name)
        return self.declared[name]


class Boundary:
    """Watches the values on which a choice depends, to learn how far their errors reach."""

    def __init__(self) -> None:
        self._deviations: _core.Deviations | None = None
        self._shape: tuple[int, ...] = ()

    def watch(self, run: "Run", values: Tensor, pushes: bool) -> Tensor:
        """Returns the values to choose by. With `pushes`, some replays move them as far as errors can."""
        if self._deviations is None:
            exact = dense_doubles(values)
            self._shape = tuple(exact.shape)
            self._deviations = _core.Deviations(memory_of(exact), self._shape[-1] if self._shape else 1)
        elif run.replay is not None and run.is_counted:
            if _core.pushes_choices(run.replay):
                if not pushes:
                    return values
                values = values.clone(memory_format=torch.contiguous_format)
            values = values.contiguous()
            self._deviations.add_or_push(memory_of(values), run.replay)
        return values

    def exact_and_reach(self) -> tuple[Tensor, Tensor]:
        assert self._deviations is not None
        exact, reach = torch.empty(2, *self._shape, dtype=torch.float64)
        self._deviations.store_exact(memory_of(exact))
        self._deviations.store_reach(memory_of(reach))
        return exact, reach


def round_in_place(errors: _core.StepErrors, values: Tensor, rule: _core.StepRule) -> None:
    """The values are a step's own result, which lies densely in some order of its axes."""
    errors.round((values.data_ptr(), values.nbytes // 8), rule)


def rounded(errors: _core.StepErrors, values: Tensor, rule: _core.StepRule) -> Tensor:
    values = values.clone() if values.numel() < LEAST_LARGE else copy_as(values, values.dtype)
    round_in_place(errors, values, rule)
    return values


class Instruction:
    """This base runs the operator as it is, which is right for a move."""

    # Whether the integers among its operands are numbers to compute with, and not indices.
    computes_with_integers = False
    # It can take this operand in the operand's own dtype, as well as in float64.
    narrow_operand: View | None = None

    def __init__(self, step: Step, number: int, is_last_rounding: bool, context: Context) -> None:
        self.step = step
        self.number = number
        self.is_last_rounding = is_last_rounding
        self.dtype = step.written[0].dtype if step.written else torch.bool
        self.operand_facts = context.knowledge.of_all(step.operands)
        self.operand_names = [name for name, value in step.arguments.items() if any(views_in(value))]
        self.rule: _core.StepRule | None = None  # It is set if the results are rounded.
        self.boundary: Boundary | None = None  # It is set if the step is a choice that errors can change.
        self.of_bits: Boundary | None = None  # It is set if later steps take the results' bits apart.
        self.is_open = False  # Some run would have sent the reference another way than it went.
        self.doubted = [
            name for name, value in numbers_of(step).items() if _may_stem_from(value, context.escaped)
        ]
        self.facts = self.prepare(context)
        self.varies = any(each.varies for each in self.facts + self.operand_facts)
        self.in_doubles = any(each.is_wide for each in self.facts + self.operand_facts)
        self.arguments = _for_the_host(step, self.in_doubles)
        has_one_result = len(step.results) == len(step.written) == 1 and not step.writes_in_place
        is_real = has_one_result and not (is_code(self.dtype) or step.written[0].is_complex)
        self._count_of_doubles = step.written[0].size if is_real else 0

    def prepare(self, context: Context) -> list[Facts]:
        """Returns the facts about each of the step's results."""
        raise NotImplementedError

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        return self.step.operator(**arguments)

    def apply_operator(self, arguments: Arguments, spares: Spares | None = None) -> Any:
        """Runs an operator whose result has a shape that follows from those of its operands."""
        step = self.step
        if self._count_of_doubles >= LEAST_REUSED and (into := overload_with_out(step.operator)) is not None:
            view = step.written[0]
            if self._count_of_doubles >= LEAST_LARGE and self._has_recorded_doubles(arguments):
                return into(**arguments, out=large_doubles(view.shape, view.strides))
            if spares is not None and step.operands and (out := spares.take(view)) is not None:
                return into(**arguments, out=out)
        return step.operator(**arguments)

    def _has_recorded_doubles(self, arguments: Arguments) -> bool:
        """A mistake that is being tried may have changed the operands."""
        step = self.step
        pairs = [(step.arguments[name], arguments[name]) for name in self.operand_names]
        return bool(pairs) and all(
            type(view) is View
            and isinstance(tensor, torch.Tensor)
            and (tensor.dtype, tensor.shape) == (torch.float64, view.shape)
            for view, tensor in pairs
        )

    def facts_of(self, name: str) -> Facts:
        view = self.step.arguments.get(name)
        return self.operand_facts[self.step.operands.index(view)] if type(view) is View else Facts(torch.bool)

    def rule_for(self, kind: str, format: str, part: int = 0) -> _core.StepRule:
        """The parts of one step make independent errors."""
        return _core.StepRule(kind, format, 4 * self.number + part)

    def rules_of_recurrence(self, names: Sequence[str], context: Context) -> dict[str, _core.StepRule]:
        """Returns how the factors are rounded, if the step is a term of a recurrence."""
        if not context.terms_of_states.get(self.number):
            return {}
        rules = {}
        for part, name in enumerate(names, 1):
            rules[name] = self.rule_for("scaled-operand", context.operand_format, part)
            # Equal factors err alike, unless the decays of their turns differ.
            rules[name].loss = _core.SumLoss(
                0, 0, _core.loss_of_additions(2, context.operand_format).spread / 2
            )
        return rules

    def rounds_as(self, kind: str, **facts: Any) -> Facts:
        """Has the results rounded to their format, and returns the facts about them."""
        self.rule = self.rule_for(kind, "f32" if self.is_last_rounding else format_name(self.dtype))
        usual = {"holds": self.dtype, "is_smooth": not facts.get("is_whole"), "source": self.step}
        return Facts(varies=True, is_wide=True, **usual | facts)

    def use_held(self, arguments: Arguments) -> None:
        """Shapes and Python's branches were decided by what the reference got, so every run keeps to that."""
        for name, held in self.step.held.items():
            is_list = isinstance(held, list)
            values = list(arguments[name]) if is_list else [arguments[name]]
            for index, kept in enumerate(held if is_list else [held]):
                if kept is not None:
                    kept = kept.cpu().to(values[index].dtype)
                    self.is_open = self.is_open or bool(((kept != values[index]) & (kept == kept)).any())
                    values[index] = kept
            arguments[name] = values if is_list else values[0]


def _may_stem_from(constant: float, escaped: set[float] | None) -> bool:
    """A number of a few digits is taken to be written in the reference, and not computed by it."""
    return escaped is not None and (
        not escaped.isdisjoint((constant, -constant)) or float(f"{constant:.3g}") != constant
    )


def _for_the_host(step: Step, in_doubles: bool) -> Arguments:
    arguments = {
        name: value for name, value in step.arguments.items() if name not in ("device", "pin_memory")
    }
    if in_doubles:
        if step.operator is not None and not step.operands:
            arguments["dtype"] = step.written[0].dtype
        for name in ("dtype", "out_dtype"):
            if name in arguments:
                arguments[name] = _WIDEST.get(arguments[name], arguments[name])
        if "half_to_float" in arguments:
            arguments["half_to_float"] = False
    return arguments

"""Instructions that move, cast or compute single values."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from fpconform import _core
from fpconform._replay import operators
from fpconform._replay.doubles import copy_as
from fpconform._replay.facts import SIXTEEN_BITS, Facts, fits, holds_all, numbers_of
from fpconform._replay.instruction import Context, Instruction, format_name, rounded
from fpconform._replay.record import Arguments, Tensor, View

if TYPE_CHECKING:
    from fpconform._replay.run import Run

_ADDITIONS = ("add", "sub", "rsub")
_KINDS_OF_POWERS = {2: "arithmetic", 3: "arithmetic", 1: "arithmetic", 0.5: "root", -0.5: "root", -1: "root"}


class Move(Instruction):
    """It is exact, unless it stores a constant or a wider tensor that its dtype does not hold."""

    def prepare(self, context: Context) -> list[Facts]:
        step = self.step
        facts = [context.knowledge.moved(step, view.dtype) for view in step.written]
        if not facts or not self.dtype.is_floating_point or self.dtype.itemsize == 1:
            return facts
        floats = [view.dtype for view in step.operands if view.dtype.is_floating_point]
        fits_all = all(holds_all(self.dtype, each) for each in floats) and (
            self.dtype not in SIXTEEN_BITS
            or all(fits(each, self.dtype) for each in numbers_of(step).values())
        )
        if self.doubted or not (fits_all or self.is_last_rounding or step.writes_in_place):
            facts[0] = self.rounds_as("copy")
            if step.writes_in_place:
                self.rule = None
        return facts

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        if self.step.name in operators.UNINITIALIZED:
            arguments["fill_value"] = run.filler(self.dtype)
        self.use_held(arguments)
        return self.step.operator(**arguments)


class Cast(Instruction):
    """A cast to a float of 16 bits or more, which a kernel may leave out."""

    computes_with_integers = True
    is_doubted = False

    def prepare(self, context: Context) -> list[Facts]:
        (source,) = self.operand_facts
        if self.step.name == "literal":
            self.is_doubted = context.escaped is not None
            data = context.knowledge.contents_of(self.step.operands[0])
            if not self.is_doubted and torch.equal(data.to(self.dtype).double(), data):
                return [Facts(self.dtype, is_whole=torch.equal(data.round(), data))]
        elif holds_all(self.dtype, source.holds):
            return [source]
        if self.is_last_rounding and not self.is_doubted:
            return [replace(source, holds=self.dtype, is_wide=True)]
        facts = self.rounds_as("copy", is_whole=source.is_whole)
        return [replace(source, holds=self.dtype, varies=True, is_smooth=facts.is_smooth, is_wide=True)]

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        values = arguments["self"]
        if self.is_doubted:
            return values * run.doubt_factor(self.number)
        is_complex = self.step.written[0].is_complex
        if self.in_doubles:
            return copy_as(values, torch.complex128 if is_complex else torch.float64)
        return values.to(self.dtype.to_complex() if is_complex else self.dtype, copy=True)


class Stored(Instruction):
    """A kernel that stores a value may go on with it as it was before that rounding, or after."""

    def prepare(self, context: Context) -> list[Facts]:
        if self.step.name == "stored":
            return [self.rounds_as("stored", holds=torch.float32)]
        (source,), dtype = self.operand_facts, self.step.arguments["format"]
        if holds_all(dtype, source.holds):
            return [source]
        self.rule = self.rule_for("operand", format_name(dtype))
        return [replace(source, varies=True, is_smooth=not source.is_whole, is_wide=True)]

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        return arguments["self"].clone()


class Pointwise(Instruction):
    computes_with_integers = True

    def prepare(self, context: Context) -> list[Facts]:
        step, name = self.step, self.step.name
        kind = operators.KINDS.get(name, "function-with-floor")
        if name == "pow" and type(step.arguments["exponent"]) is not View:
            kind = _KINDS_OF_POWERS.get(step.arguments["exponent"], kind)
        numbers = numbers_of(step)
        is_whole = (
            kind == "arithmetic"
            and name != "linspace"
            and not self.doubted
            and all(each.is_whole for each in self.operand_facts)
            and all(each.is_integer() for each in numbers.values())
        )
        self._has_terms = name in _ADDITIONS and not is_whole
        self._may_divide_exactly = name == "div"
        self._before = self._rules_of_operands(kind, context) | self.rules_of_recurrence(
            self.operand_names, context
        )
        # PyTorch adds a constant to 16-bit values in their own format.
        is_narrow = self.dtype in SIXTEEN_BITS and name in _ADDITIONS
        self._narrowed = [each for each in numbers if is_narrow and not fits(numbers[each], self.dtype)]
        facts = self.rounds_as("copy" if is_whole else kind, is_whole=is_whole)
        if self.rule is not None and not all(fits(each, torch.float32) for each in numbers.values()):
            # A kernel rounds the constant, and so errs even where the exact result happens to fit.
            self.rule.loss = _core.SumLoss(0, 2**-26, 0)
        if name not in ("mul", "div") or not self.operand_facts:
            return [replace(facts, is_probability=name in ("exp", "exp2"))] * len(step.written)
        # Scaled codes are still codes to a matrix unit, and likewise for the other two.
        first = self.operand_facts[0]
        codes = next((each.codes for each in self.operand_facts if each.codes), None)
        is_mean = first.is_mean and len(self.operand_facts) == 1
        return [replace(facts, codes=codes, is_mean=is_mean, is_probability=first.is_probability)]

    def _rules_of_operands(self, kind: str, context: Context) -> dict[str, _core.StepRule]:
        rules = {}
        is_steep = self.step.name in operators.STEEP and kind.startswith("function")
        for part, name in enumerate(self.operand_names[:3], 1):
            view, facts = self.step.arguments[name], self.facts_of(name)
            if (
                self.dtype in SIXTEEN_BITS
                and not holds_all(self.dtype, facts.holds)
                and view.dtype != self.dtype
            ):
                rules[name] = self.rule_for("copy", format_name(self.dtype), part)
            elif self.step.name in ("exp", "exp2") and context.key("logits") != "f32":
                rules[name] = rule_of_logits(self, context)
            elif is_steep and not (facts.is_smooth or facts.is_whole):
                rules[name] = self.rule_for("quotient", "f32", part)
        return rules

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        errors = run.errors
        if errors is None:
            if self._may_divide_exactly and _are_powers_of_two(arguments["other"]):
                self.rounds_as("arithmetic")
            self._may_divide_exactly = False
            return self.apply_operator(arguments, run.spares)
        for name, rule in self._before.items():
            arguments[name] = rounded(errors, arguments[name], rule)
        for name in self._narrowed:
            arguments[name] *= 1 + torch.finfo(self.dtype).eps / 4 * errors.draw(4 * self.number, 3)
        if self._has_terms:
            arguments["alpha"] = arguments.get("alpha", 1) * (1 + errors.error_of_term(4 * self.number))
        values = self.apply_operator(arguments, run.spares)
        if self.step.name in operators.GATED:
            values.add_(
                arguments["self"].nan_to_num(0, 0, 0), alpha=errors.floor_of_function(4 * self.number)
            )
        elif self.step.written[0].is_complex:
            # Each part is a difference of products, and so errs by the size of the whole.
            values *= complex(1, 2 * errors.error_of_term(4 * self.number))
        return values


def _are_powers_of_two(divisor: Tensor | float) -> bool:
    if not isinstance(divisor, torch.Tensor):
        return not isinstance(divisor, complex) and abs(math.frexp(divisor)[0]) == 0.5
    return not divisor.is_complex() and bool((torch.frexp(divisor).mantissa.abs() == 0.5).all())


def rule_of_logits(instruction: Instruction, context: Context) -> _core.StepRule:
    """A kernel that declares 16-bit logits rounds the product, its scaling and the sum with a mask."""
    rule = instruction.rule_for("quotient", "f32", 1)
    rule.loss = _core.SumLoss(0, _core.loss_of_additions(7, context.key("logits")).scatter, 0)
    return rule

"""Instructions for a softmax and its gradient, which kernels compute by formulas of their own."""

import math
from typing import TYPE_CHECKING, Any

import torch

from fpconform import _core
from fpconform._replay import operators
from fpconform._replay.doubles import doubles_like
from fpconform._replay.facts import Facts
from fpconform._replay.instruction import Context, Instruction, rounded
from fpconform._replay.pointwise import rule_of_logits
from fpconform._replay.record import Arguments
from fpconform._replay.sums import axes_of, loss_of_rows

if TYPE_CHECKING:
    from fpconform._replay.run import Run

# Up to this size, the rounding of a logit is lost in the error of exp.
_SMALL_LOGIT = 8


class Softmax(Instruction):
    def prepare(self, context: Context) -> list[Facts]:
        self._sums = context.arithmetic_of(self.number).of_reduction()
        self._is_log = self.step.name == "_log_softmax"
        self._of_logits: _core.StepRule | None = None
        if context.key("logits") != "f32":
            self._of_logits = rule_of_logits(self, context)
        elif not self.operand_facts[0].is_smooth:
            self._of_logits = self.rule_for("quotient", "f32", 1)
        self._loss_of_total: float | None = None
        self._has_large_logits = False
        # With narrow intermediates the total is rounded, and so is its logarithm.
        narrow, shape = context.key("intermediate"), self.step.operands[0].shape
        size = 1 + math.log(max(shape[self.step.arguments["dim"]], 1)) if self._is_log and shape else 1
        self._rounding_of_total = _core.loss_of_additions(2, narrow).spread * size / (1 + self._is_log)
        return [
            self.rounds_as(
                "function-with-floor" if self._is_log else "function", is_probability=not self._is_log
            )
        ]

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        if run.errors is not None and self._of_logits is not None:
            arguments["self"] = rounded(run.errors, arguments["self"], self._of_logits)
        values = self.apply_operator(arguments)
        if self._loss_of_total is None:
            assert self.rule is not None
            loss = loss_of_rows(
                self._sums, values.exp() if self._is_log else values, axes_of(self.step, values.dim())
            )
            self._loss_of_total = math.hypot(loss.spread, loss.scatter, loss.drift, self._rounding_of_total)
            if not self._is_log:
                self.rule.loss = _core.SumLoss(0, 0, self._loss_of_total)
            sizes = torch.abs(arguments["self"], out=doubles_like(arguments["self"])).nan_to_num_(0, 0, 0)
            self._has_large_logits = bool((sizes > _SMALL_LOGIT).any())
        if run.errors is not None and self._has_large_logits:
            # A kernel may subtract the logarithm of the total, which it rounds at the size of the logits.
            largest = arguments["self"].amax(self.step.arguments["dim"], keepdim=True).nan_to_num(0, 0, 0)
            shift = largest * run.errors.error_of_term(4 * self.number + 2)
            values = values.add_(shift) if self._is_log else values.mul_(1 + shift)
        if run.errors is not None and self._is_log:
            values += 2 * self._loss_of_total * run.errors.draw(4 * self.number + 2, 0)
        return values


class SoftmaxBackward(Instruction):
    """It is p * (g - sum(p * g)).

    Attention kernels take that sum from their stored output instead. Its error then does not cancel against
    g, even in a row that has one large probability.
    """

    def prepare(self, context: Context) -> list[Facts]:
        source = self.facts_of("grad_output").source
        is_attention = source is not None and source.name in operators.FACTORS
        self._of_total = self.rule_for("scaled-operand", context.operand_format if is_attention else "f32", 1)
        terms = (self.step.operands[0].shape or (1,))[self.step.arguments["dim"]]
        self._of_total.loss = _core.SumLoss(0, 2 * _core.loss_of_additions(terms + 64, "f32").spread, 0)
        return [self.rounds_as("arithmetic")]

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        gradient, probabilities, axis = (arguments[name] for name in ("grad_output", "output", "dim"))
        total = (gradient * probabilities).sum(axis, keepdim=True)
        if run.errors is not None:
            # This is about the norm of the terms that the kernel adds up.
            size = gradient.square().mean(axis, keepdim=True) * probabilities.square().sum(axis, keepdim=True)
            size = size.sqrt_().hypot_(total)
            total += rounded(run.errors, size, self._of_total) - size
        return probabilities * (gradient - total)

"""Turns a record into instructions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from fpconform import _core
from fpconform._replay import choices, operators, pointwise, softmax, sums
from fpconform._replay.facts import Facts, Knowledge, is_code, refuse, role_of
from fpconform._replay.instruction import Boundary, Context, Instruction
from fpconform._replay.operators import Role
from fpconform._replay.record import Arguments, Record, Step, Tensor, View
from fpconform._replay.uses import last_roundings, readers_of_states, terms_of_states

_INSTRUCTIONS: Mapping[Role, type[Instruction]] = {
    Role.MOVE: pointwise.Move,
    Role.CAST: pointwise.Cast,
    Role.POINTWISE: pointwise.Pointwise,
    Role.STORED: pointwise.Stored,
    Role.SOFTMAX: softmax.Softmax,
    Role.SOFTMAX_BACKWARD: softmax.SoftmaxBackward,
    Role.SUM: sums.Sum,
    Role.ACCUMULATION: sums.Accumulation,
    Role.CHAIN_OF_PRODUCTS: sums.ChainOfProducts,
    Role.PRODUCT: sums.Product,
    Role.THRESHOLD: choices.Threshold,
    Role.RANKING: choices.Ranking,
    Role.ESCAPE: choices.Escape,
}
_LEAST_BYTES_OF_CONSTANTS = 2**26


class Scheduled(NamedTuple):
    instruction: Instruction
    arguments: Arguments  # The constants among its operands are filled in.
    unread: list[str]  # These arguments still hold views.
    last_uses: list[int]  # These buffers are not needed afterwards.


def _operand_format(
    record: Record, steps: Sequence[Step], output_dtypes: Iterable[Any], declared: str
) -> str:
    """Matrix units take 16 bits, so a kernel whose data has no more may round its operands to that."""
    views = [view for step in steps for view in step.operands]
    dtypes = {view.dtype for view in views if record.buffers[view.buffer].address}
    if not dtypes & {torch.bfloat16, torch.float16} and any(
        each.itemsize == 1 for each in dtypes - {torch.bool}
    ):
        dtypes.update(output_dtypes)
    if declared == "bf16" or torch.bfloat16 in dtypes:
        return "bf16"
    return "f16" if torch.float16 in dtypes else declared


class Program:
    def __init__(
        self,
        record: Record,
        output_dtypes: Sequence[Any],
        arithmetic: _core.Arithmetic,
        exceptions: Mapping[int, _core.Arithmetic],
    ) -> None:
        """The dtypes are those of the kernel's outputs. Raises UsageError for an operator without a rule."""
        self.record = record
        self.arithmetic = arithmetic
        self.exceptions = exceptions
        self.outputs = list(record.outputs.values())
        steps = record.live_steps()
        roles = [role_of(step) for step in steps]
        for step, role in zip(steps, roles, strict=True):
            if role is Role.UNKNOWN:
                raise refuse(step)
        knowledge = Knowledge(record)
        read = {view.buffer for view in [*self.outputs, *(view for step in steps for view in step.operands)]}
        operand_format = _operand_format(record, steps, output_dtypes, arithmetic.value_of("operands"))
        terms = terms_of_states(steps) if operand_format != "f32" else {}
        readers = readers_of_states(steps, terms) if terms else {}
        context = Context(knowledge, arithmetic, operand_format, read, terms, readers, exceptions=exceptions)
        self.instructions: list[Instruction] = []
        are_last = last_roundings(steps, roles, list(zip(self.outputs, output_dtypes, strict=True)))
        for number, (step, role, is_last) in enumerate(zip(steps, roles, are_last, strict=True)):
            self.instructions.append(self._instruction_of(step, role, number, is_last, context))
        # It is false if a replay would be the exact run again.
        self.varies = any(each.varies for each in self.instructions)
        self.output_facts: list[Facts] = knowledge.of_all(self.outputs)
        self.wide_buffers = knowledge.wide_buffers
        # These vary from the step on that makes them.
        self.varying_buffers = {
            view.buffer
            for each in self.instructions
            for view, facts in zip(each.step.written, each.facts, strict=True)
            if facts.varies and not each.step.writes_in_place
        }
        self.inputs = sorted(number for number in read if record.buffers[number].contents is not None)
        self.changed_in_place = {
            view.buffer for step in steps if step.writes_in_place for view in step.written
        }
        self.has_uninitialized = any(step.name in operators.UNINITIALIZED for step in steps)
        # The first run keeps the operands that no replay changes, as far as this budget of bytes goes.
        self.constants: dict[tuple[int, View], Tensor] = {}
        self.constant_outputs: dict[int, Tensor] = {}
        sizes = [record.buffers[number].size for number in read]
        self.budget = max(
            _LEAST_BYTES_OF_CONSTANTS,
            4 * (sum(record.buffers[each].size for each in self.inputs) + max(sizes)),
        )
        self.has_run = False
        self.whole = self._schedule(False)
        self._of_replays: list[Scheduled] | None = None

    def _instruction_of(
        self, step: Step, role: Role, number: int, is_last: bool, context: Context
    ) -> Instruction:
        is_reinterpreted = any(self.record.buffers[view.buffer].is_reinterpreted for view in step.written)
        if role is Role.CAST and is_code(step.written[0].dtype):
            role = Role.THRESHOLD
        instruction = _INSTRUCTIONS[role](step, number, is_last and not is_reinterpreted, context)
        if is_reinterpreted and instruction.facts[0].is_smooth and not step.writes_in_place:
            instruction.of_bits = Boundary()
        for view, facts in zip(step.written, instruction.facts, strict=True):
            context.knowledge.learn(view, facts, step.writes_in_place)
        return instruction

    def makes_own_nan(self) -> bool:
        """Returns true if a NaN among the outputs may be that of a softmax whose row is all masked."""
        divisions = [
            each
            for each in self.instructions
            if (each.step.name == "div" and each.facts_of("other").is_probability)
            or isinstance(each, softmax.Softmax)
        ]
        if not any(each.facts[0].is_probability for each in divisions):
            return False
        inputs = (self.record.buffers[number] for number in self.inputs)
        return not any(each.typed(each.on_host(), each.dtype).isnan().any() for each in inputs)

    def of_replays(self) -> list[Scheduled]:
        """Leaves out the steps whose only use was to make the constants."""
        if self._of_replays is None:
            self._of_replays = self._schedule(True)
        return self._of_replays

    def _schedule(self, has_constants: bool) -> list[Scheduled]:
        needed = {
            view.buffer
            for index, view in enumerate(self.outputs)
            if not (has_constants and index in self.constant_outputs)
        }
        kept = []
        for each in reversed(self.instructions):
            written = {view.buffer for view in each.step.written}
            is_watched = each.varies and (not written or each.boundary is not None)
            if has_constants and not is_watched and not written & needed:
                continue
            read = {
                view.buffer
                for view in each.step.operands
                if not (has_constants and (each.number, view) in self.constants)
            }
            constants = self._constants_of(each) if has_constants else {}
            unread = [name for name in each.operand_names if name not in constants]
            kept.append(Scheduled(each, each.arguments | constants, unread, list((read | written) - needed)))
            needed |= read
        return kept[::-1]

    def _constants_of(self, instruction: Instruction) -> Arguments:
        return {
            name: self.constants[instruction.number, view]
            for name, view in instruction.arguments.items()
            if type(view) is View and (instruction.number, view) in self.constants
        }

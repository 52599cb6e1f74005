"""What is known about the values in a buffer before any replay, and how each step changes that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch

from fpconform._core import UsageError
from fpconform._replay import operators
from fpconform._replay.operators import Role
from fpconform._replay.record import Record, Step, Tensor, View

SIXTEEN_BITS = (torch.bfloat16, torch.float16)


def is_code(dtype: Any) -> bool:
    """A cast to such a dtype is a part of the reference's meaning, and not an error that it allows."""
    return not dtype.is_floating_point or dtype.itemsize == 1


def holds_all(wide: Any, narrow: Any) -> bool:
    """Returns whether every value of one dtype is a value of another."""
    if wide == narrow or narrow == torch.bool:
        return True
    if is_code(wide):
        return not (wide.is_floating_point or narrow.is_floating_point) and wide.itemsize > narrow.itemsize
    return bool(wide.itemsize > narrow.itemsize)


@lru_cache(4096)
def fits(number: float, dtype: Any) -> bool:
    return number != number or bool(torch.tensor(number, dtype=torch.float64).to(dtype).item() == number)


@dataclass(frozen=True)
class Facts:
    holds: Any  # This is the narrowest dtype that is known to hold the values.
    varies: bool = False  # Replays can differ from the exact values.
    is_smooth: bool = False  # They can differ by a little, and not only by whole codes.
    is_wide: bool = False  # The exact values may need float64.
    is_whole: bool = False  # They are whole numbers, so no formula errs on them while they fit.
    codes: Any = None  # They are FP8 codes of this dtype, perhaps scaled, which a unit for FP8 may multiply.
    is_mean: bool = False
    is_probability: bool = False
    source: Step | None = None  # This step computed them all. Casts are passed over.


def _plain(dtype: Any) -> Facts:
    is_fp8 = dtype.is_floating_point and dtype.itemsize == 1 and dtype.is_signed
    return Facts(dtype, is_whole=not dtype.is_floating_point, codes=dtype if is_fp8 else None)


def _joined(all_facts: Sequence[Facts], dtype: Any) -> Facts:
    """Returns what holds for a tensor of this dtype whose elements come from any of these."""
    if len(all_facts) == 1:
        return replace(all_facts[0], source=None)
    held = {each.holds for each in all_facts} - {torch.bool}
    codes = [each.codes for each in all_facts if each.holds != torch.bool]
    return Facts(
        held.pop() if len(held) == 1 else dtype if held else torch.bool,
        any(each.varies for each in all_facts),
        any(each.is_smooth for each in all_facts),
        any(each.is_wide for each in all_facts),
        all(each.is_whole for each in all_facts),
        codes[0] if codes and all(codes) else None,
        is_probability=any(each.is_probability for each in all_facts),
    )


def role_of(step: Step) -> Role:
    if step.operator is None:
        return {
            "tolist": Role.ESCAPE,
            "literal": Role.CAST,
            "stored": Role.STORED,
            "side rounding": Role.STORED,
        }.get(step.name, Role.UNKNOWN)
    if step.operator.namespace != "aten" or " " in step.name:
        return Role.UNKNOWN
    role = operators.listed_role(step.name, step.arguments)
    if role not in (Role.ESCAPE, Role.RANKING) and not any(
        view.dtype.is_floating_point for view in step.operands + step.written
    ):
        return Role.MOVE
    if role is None:
        return Role.POINTWISE if torch.Tag.pointwise in step.operator.tags else Role.UNKNOWN
    return role


def refuse(step: Step) -> UsageError:
    name = step.name if "::" in step.name or "." in step.name else f"aten::{step.name}"
    return UsageError(
        f"the reference calls {name} at {step.line.place()}, and fpconform has no rule for how that errs. "
        "Write the "
        "step with plainer PyTorch operators, or compute it before the reference and give its result to the "
        "kernel too"
    )


def numbers_of(step: Step) -> dict[str, float]:
    """Returns the Python floats among a step's arguments."""
    return {name: value for name, value in step.arguments.items() if type(value) is float}


class Knowledge:
    """The facts about every buffer, as of the latest step that it was told of."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._facts: dict[int, Facts] = {}
        self.wide_buffers: set[int] = set()

    def of(self, view: View) -> Facts:
        buffer = self._record.buffers[view.buffer]
        facts = self._facts.get(view.buffer)
        if facts is None:
            facts = self._facts[view.buffer] = _plain(buffer.dtype)
        return facts if view.dtype == buffer.dtype else replace(_plain(view.dtype), varies=facts.varies)

    def of_all(self, views: Iterable[View]) -> list[Facts]:
        return [self.of(view) for view in views]

    def contents_of(self, view: View) -> Tensor:
        buffer = self._record.buffers[view.buffer]
        return view.of(buffer.typed(buffer.on_host(), view.dtype))

    def device_of(self, view: View) -> Any:
        return self._record.buffers[view.buffer].device

    def moved(self, step: Step, dtype: Any) -> Facts:
        """Returns the facts about a result that is made of the step's operands and constants."""
        views = [view for view in step.operands if view.dtype.is_floating_point or view.dtype == dtype]
        constants = [
            Facts(torch.bool if value in (0, 1) else dtype, is_whole=float(value).is_integer())
            for name, value in step.arguments.items()
            if type(value) in (int, float) and (type(value) is float or "value" in name)
        ]
        facts = _joined(self.of_all(views) + constants, dtype) if views or constants else _plain(dtype)
        return replace(facts, varies=any(each.varies for each in self.of_all(step.operands)))

    def learn(self, view: View, facts: Facts, is_in_place: bool) -> None:
        buffer = self._record.buffers[view.buffer]
        if is_code(view.dtype) or buffer.is_reinterpreted:
            facts = replace(_plain(buffer.dtype), varies=facts.varies)
        if is_in_place:
            facts = _joined([self.of(view._replace(dtype=buffer.dtype)), facts], buffer.dtype)
        if facts.is_wide:
            self.wide_buffers.add(view.buffer)
        self._facts[view.buffer] = facts

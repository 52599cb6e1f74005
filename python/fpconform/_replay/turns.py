"""Other ways that a reference can take: where its errors can change a ranking, or a mask that decides shapes.

Python's loops and branches may depend on such a choice, so the record cannot follow it. The reference runs
again.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from fpconform._replay.choices import Order, Ranking, Threshold
from fpconform._replay.instruction import Instruction
from fpconform._replay.program import Program
from fpconform._replay.record import Arguments, Choice, Record, Tensor, name_of
from fpconform._replay.recorder import Chooser

# It runs the reference again from the same state. It returns None if the reference keeps state that we cannot
# reset.
Again = Callable[[Chooser], Record | None]


def open_choices(program: Program, forced: Mapping[Choice | None, Tensor]) -> list[Instruction]:
    """Returns the choices that the replays had to hold, though their errors could have changed them."""
    steering: set[int] = set()
    found: list[Instruction] = []
    for each in reversed(program.instructions):
        steers = each.is_open or any(view.buffer in steering for view in each.step.written)
        if isinstance(each, Ranking):
            if each.boundary is not None and each.step.choice not in forced and each.can_change():
                found.append(each)
        elif steers and isinstance(each, Threshold) and each.boundary is not None:
            found.append(each)
        if steers:
            steering.update(view.buffer for view in each.step.operands)
    return found[::-1]


def forcing(forced: Mapping[Choice | None, Tensor]) -> Chooser:
    def choose(operator: Any, arguments: Arguments, choice: Choice) -> Any:
        if choice not in forced:
            return None
        values = arguments["self"]
        order = Order(name_of(operator), arguments, tuple(values.shape))
        return order.results(values, forced[choice].to(values.device, copy=True))

    return choose


class Turn:
    """Makes every open choice anew. The first two turns only break ties, toward the first and last index."""

    def __init__(
        self, number: int, choices: list[Instruction], forced: Mapping[Choice | None, Tensor]
    ) -> None:
        self._number = number
        self._forced = forcing(forced)
        self._generator = torch.Generator().manual_seed(number)
        self._first = choices[0].step.choice
        self._boundaries = {each.step.choice: each.boundary for each in choices}
        self._of_lines = {each.step.choice[:2]: each.boundary for each in choices if each.step.choice}

    def __call__(self, operator: Any, arguments: Arguments, choice: Choice) -> Any:
        boundary = self._boundaries.get(choice) or self._of_lines.get(choice[:2])
        forced = self._forced(operator, arguments, choice)
        if forced is not None or boundary is None:
            return forced
        real = arguments["self"]
        exact, reach = boundary.exact_and_reach()
        name = name_of(operator)
        is_ranking = name in ("topk", "sort", "argmax", "argmin", "max", "min")
        # After another choice has changed, only the reference's own values are up to date.
        values = exact if is_ranking and choice == self._first else real.cpu().double()
        if self._number >= 2 or not is_ranking:
            same_shape = reach.shape == values.shape or choice == self._first
            reach = reach if same_shape else reach.max()
            shape = torch.broadcast_shapes(reach.shape, values.shape)
            values = values + reach * (
                2 * torch.rand(shape, generator=self._generator, dtype=torch.float64) - 1
            )
        if is_ranking:
            return self._rank(Order(name, arguments, tuple(real.shape)), values, operator(**arguments), real)
        return operator(**arguments | {"self": values.to(real.device)}).to(operator(**arguments).dtype)

    def _rank(self, order: Order, values: Tensor, usual: Any, real: Tensor) -> Any:
        rows = order.sign * order.rows(values)
        places = torch.arange(rows.shape[-1]).expand(rows.shape)
        if self._number > 0:
            places = (
                places.flip(-1)
                if self._number == 1
                else torch.rand(rows.shape, generator=self._generator).argsort(-1)
            )
        ranked = rows.gather(-1, places).argsort(dim=-1, descending=True, stable=True)[..., : order.count]
        shape = (usual[-1] if order.has_values else usual).shape
        return order.results(
            real, order.shaped(places.gather(-1, ranked), shape).contiguous().to(real.device)
        )

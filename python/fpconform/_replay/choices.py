"""Instructions whose results jump: codes, comparisons, rankings, and values that steer Python."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from fpconform._replay import operators
from fpconform._replay.facts import Facts
from fpconform._replay.instruction import Boundary, Context, Instruction
from fpconform._replay.record import Arguments, Tensor

if TYPE_CHECKING:
    from fpconform._replay.run import Run


class Threshold(Instruction):
    """It is done for real in each replay, so a code or a mask flips where the errors can flip it."""

    def prepare(self, context: Context) -> list[Facts]:
        step = self.step
        self._is_cast = step.name in ("_to_copy", "literal")
        self._is_comparison = step.name in operators.COMPARISONS
        is_smooth = any(each.is_smooth for each in self.operand_facts) or bool(self.doubted)
        if is_smooth and "self" in self.operand_names and not (self._is_cast and self.dtype == torch.bool):
            self.boundary = Boundary()
        self.computes_with_integers = self._is_comparison
        self._saturates = False
        # The difference of two equal inputs is 0 in every kernel, whatever other formulas may lose in it.
        source = self.operand_facts[0].source if self.operand_facts else None
        self._keeps_zeros = (
            source is not None
            and source.name in ("sub", "add")
            and not any(each.varies for each in context.knowledge.of_all(source.operands))
        )
        self._zeros: Tensor | None = None
        varies = is_smooth or any(each.varies for each in self.operand_facts)
        is_wide = is_smooth or any(each.is_wide for each in self.operand_facts)
        is_whole = step.name not in ("remainder", "fmod", "frexp") and not step.arguments.get("decimals")
        is_whole = is_whole or all(each.is_whole for each in self.operand_facts)
        return [
            Facts(view.dtype, varies, is_smooth and not is_whole, is_wide, is_whole) for view in step.written
        ]

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        values = arguments["self"]
        if self._keeps_zeros and self._zeros is None:
            self._zeros = values == 0
        elif self._zeros is not None and run.replay is not None:
            values = values.masked_fill(self._zeros, 0)
        if self.boundary is not None and self._is_comparison:
            other = arguments["other"]
            difference = self.boundary.watch(run, torch.where(values == other, 0, values - other), True)
            return getattr(torch, self.step.name)(difference, 0)
        if self.boundary is not None:
            values = arguments["self"] = self.boundary.watch(run, values, True)
        if not self._is_cast:
            return self.step.operator(**arguments)
        if self.dtype.is_floating_point and self.boundary is not None:
            # Where the exact values are in range, no right kernel lets an error push one beyond it.
            largest = torch.finfo(self.dtype).max
            if run.replay is None:
                self._saturates = not bool((values.abs() > largest * (1 + 2**-6)).any())
            elif self._saturates:
                values = values.clamp(-largest, largest)
        return values.to(self.dtype, copy=True)


class Order:
    """What a ranking asks for: so many of the greatest or the least values along an axis."""

    def __init__(self, name: str, arguments: Arguments, shape: tuple[int, ...]) -> None:
        self.is_flat = not shape or (name.startswith("arg") and arguments.get("dim") is None)
        self.axis = 0 if self.is_flat else arguments.get("dim", -1) % len(shape)
        is_descending = {"topk": arguments.get("largest", True), "sort": arguments.get("descending", False)}
        self.sign = 1 if is_descending.get(name, name.endswith("max")) else -1
        self.is_sorted = arguments.get("sorted", True)
        self.is_stable = bool(arguments.get("stable"))
        self.has_values = not name.startswith("arg")
        self.count = arguments["k"] if name == "topk" else shape[self.axis] if name == "sort" and shape else 1

    def rows(self, values: Tensor) -> Tensor:
        """Returns the ranked axis last."""
        return values.flatten() if self.is_flat else values.movedim(self.axis, -1)

    def rows_of_indices(self, indices: Tensor, rank: int) -> Tensor:
        return self.rows(indices if self.is_flat or indices.dim() == rank else indices.unsqueeze(self.axis))

    def shaped(self, rows: Tensor, shape: tuple[int, ...]) -> Tensor:
        return (rows if self.is_flat else rows.movedim(-1, self.axis)).reshape(shape)

    def results(self, values: Tensor, indices: Tensor) -> Any:
        """Returns what the operator would, had it chosen these indices."""
        if not self.has_values:
            return indices
        chosen = self.rows(values).gather(-1, self.rows_of_indices(indices, values.dim()))
        return self.shaped(chosen, indices.shape).contiguous(), indices


class Ranking(Instruction):
    """Every run keeps the indices of the record, since the reference's later steps may rest on them."""

    def prepare(self, context: Context) -> list[Facts]:
        step = self.step
        self.order = Order(step.name, step.arguments, step.operands[0].shape)
        facts = replace(self.operand_facts[0], source=None)
        is_settled = self.order.is_stable and not facts.varies
        if step.written[-1].buffer in context.used_buffers and not is_settled:
            self.boundary = Boundary()
        return [facts] * self.order.has_values + [
            Facts(torch.int64, varies=facts.varies and not self.boundary)
        ]

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        if self.boundary is None:
            return self.step.operator(**arguments)
        self.boundary.watch(run, arguments["self"], False)
        indices = self.step.held["indices"].cpu().clone()
        if run.has_change:
            # A mistake before this step may change the ranking.
            ranked = self.step.operator(**arguments)
            ranked = ranked[-1] if self.order.has_values else ranked
            indices = torch.where(self.allows(indices, arguments["self"]), indices, ranked)
        return self.order.results(arguments["self"], indices)

    def intervals(self, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns the least and the greatest that each value can be, signed so that greater ranks first."""
        assert self.boundary is not None
        exact, reach = (self.order.rows(each) for each in self.boundary.exact_and_reach())
        exact = exact if values is None else self.order.rows(values.double())
        exact = self.order.sign * exact.nan_to_num(torch.inf, torch.inf, -torch.inf)
        return exact - reach, exact + reach

    def allows(self, indices: Tensor, values: Tensor | None = None) -> Tensor:
        """Says of each row of indices whether some values within the errors have that ranking."""
        low, high = self.intervals(values)
        rows = self.order.rows_of_indices(indices, len(self.step.operands[0].shape))
        chosen_high = high.gather(-1, rows)
        others = low.scatter(-1, rows, -torch.inf).amax(-1, keepdim=True)
        if self.order.is_sorted:
            later = low.gather(-1, rows).flip(-1).cummax(-1).values.flip(-1)
            others = torch.maximum(others, later)
        return self.order.shaped((chosen_high >= others).all(-1, keepdim=True).expand_as(rows), indices.shape)

    def can_change(self) -> bool:
        low, high = self.intervals()
        low, order = low.sort(-1, descending=True)
        best_of_rest = high.gather(-1, order).flip(-1).cummax(-1).values.flip(-1)
        return bool((best_of_rest[..., 1:] >= low[..., :-1])[..., : self.order.count].any())


class Escape(Instruction):
    """Python gets a value, and the later steps hold whatever it made of that as constants."""

    def prepare(self, context: Context) -> list[Facts]:
        self._is_inexact = self.step.name != "equal" and self.operand_facts[0].is_smooth
        self._recorded = self.step.held["self"].cpu().double().flatten() if self._is_inexact else None
        # What an assertion or a print reads goes into no later constant.
        if self._recorded is not None and not self.step.line.source().startswith(("assert ", "print(")):
            context.escaped = (context.escaped or set()) | set(self._recorded.tolist())
        return []

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        if self._is_inexact:
            run.note_escape(self._recorded, arguments["self"].flatten())
        elif self.step.name == "equal":
            held = self.step.held
            self.is_open |= torch.equal(arguments["self"], arguments["other"]) != torch.equal(
                held["self"], held["other"]
            )
        else:
            self.use_held(arguments)
        return ()

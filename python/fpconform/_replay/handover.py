"""Where later steps read an output, they are judged on the kernel's own value of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from fpconform._replay.choices import Order
from fpconform._replay.facts import SIXTEEN_BITS, holds_all, is_code, role_of
from fpconform._replay.operators import Role
from fpconform._replay.record import Buffer, Choice, Record, Step, Tensor, View


@dataclass
class Handover:
    record: Record
    got: dict[str, Tensor]
    # The kernel's indices stand in for these rankings', by the index of the output that holds them.
    rankings: dict[int, Step] = field(default_factory=dict)
    recorded_indices: dict[int, Tensor] = field(default_factory=dict)
    has_more: bool = False  # Further intermediates could be taken from the kernel.

    def forced(self) -> dict[Choice | None, Tensor]:
        return {step.choice: step.held["indices"] for step in self.rankings.values()}

    def laid_out(self, index: int, indices: Tensor) -> Tensor:
        """Arranges something that has the shape of a ranking's result as the output is arranged."""
        return _relaid(indices, self.rankings[index].written[-1], list(self.record.outputs.values())[index])

    def changes_the_way(self) -> bool:
        """Returns true if the reference might have taken other steps, had it ranked as the kernel did."""
        differs = any(
            not torch.equal(step.held["indices"], self.recorded_indices[index])
            for index, step in self.rankings.items()
        )
        return differs and any(step.held and role_of(step) is not Role.RANKING for step in self.record.steps)


def _memory_with(tensor: Tensor, view: View) -> Tensor:
    memory = torch.empty(view.size, dtype=tensor.dtype)
    view.of(memory).copy_(tensor)
    return memory


def _relaid(tensor: Tensor, source: View, target: View) -> Tensor:
    """Both views cover one buffer."""
    return target.of(_memory_with(tensor, source))


def _converted(tensor: Tensor, dtype: object) -> Tensor | None:
    """Returns None if that would change a value."""
    if tensor.dtype == dtype:
        return tensor
    other = tensor.to(dtype)
    return other if torch.equal(other.double().nan_to_num(0.5), tensor.double().nan_to_num(0.5)) else None


def _is_lossless_copy(step: Step, of_indices: bool = False) -> bool:
    if step.name not in ("clone", "_to_copy"):
        return False
    source, target = step.operands[0], step.written[0]
    holds = holds_all(target.dtype, source.dtype) or (of_indices and target.dtype == torch.int32)
    return source[2:] == target[2:] and holds


class _Tracer:
    def __init__(self, record: Record) -> None:
        self.buffers = list(record.buffers)
        self.steps = record.live_steps()
        self.last_writes = {
            view.buffer: index for index, step in enumerate(self.steps) for view in step.written
        }

    def _copies(self, step: Step) -> bool:
        source = self.last_writes.get(step.operands[0].buffer) if step.operands else None
        return _is_lossless_copy(step, source is not None and role_of(self.steps[source]) is Role.RANKING)

    def origin_of(self, view: View, got: Tensor) -> tuple[View, Tensor]:
        """Goes back through copies, as far as the kernel's values fit. Tests often widen both sides first."""
        if view.is_complex or self.buffers[view.buffer].is_reinterpreted:
            return view, got
        narrowed = _converted(got, view.dtype) if holds_all(got.dtype, view.dtype) else None
        got = got if narrowed is None else narrowed
        while (index := self.last_writes.get(view.buffer)) is not None and self._copies(self.steps[index]):
            source = self.steps[index].operands[0]
            buffer = self.buffers[source.buffer]
            is_intact = self.last_writes.get(source.buffer, -1) < index and not buffer.is_reinterpreted
            narrowed = _converted(got, source.dtype) if is_intact and buffer.is_covered_by(source) else None
            if narrowed is None:
                break
            view, got = view._replace(buffer=source.buffer, dtype=source.dtype), narrowed
        return view, got

    @cached_property
    def deciding_buffers(self) -> set[int]:
        """Returns the buffers on which some code or ranking depends."""
        deciding: set[int] = set()
        for step in reversed(self.steps):
            is_cast = step.name == "_to_copy" and step.operands[0].dtype.is_floating_point
            decides = role_of(step) is Role.RANKING or step.name in ("round", "bucketize", "searchsorted")
            decides = decides or (is_cast and is_code(step.written[0].dtype))
            if decides or any(view.buffer in deciding for view in step.written):
                deciding.update(view.buffer for view in step.operands)
        return deciding

    @cached_property
    def computed_buffers(self) -> set[int]:
        computed: set[int] = set()
        for step in self.steps:
            is_exact = role_of(step) is Role.MOVE or _is_lossless_copy(step)
            if not is_exact or any(view.buffer in computed for view in step.operands):
                computed.update(view.buffer for view in step.written)
        return computed

    def new_buffer(self, like: Buffer, contents: Tensor | None) -> int:
        self.buffers.append(replace(like, contents=contents, address=0))
        return len(self.buffers) - 1

    def stand_in(self, view: View, got: Tensor) -> tuple[int, list[Step]]:
        """Returns a buffer with the kernel's values, and the steps that make it."""
        buffer = self.buffers[view.buffer]
        number = self.new_buffer(buffer, _memory_with(got, view).view(torch.uint8))
        if is_code(view.dtype) or buffer.is_reinterpreted:
            return number, []
        flat = View(number, view.dtype, (view.size,), (1,), 0)
        result = flat._replace(buffer=self.new_buffer(buffer, None))
        line = self.steps[self.last_writes[view.buffer]].line
        return result.buffer, [Step("stored", None, {"self": flat}, (result,), line)]


def _well_formed(indices: Tensor, step: Step) -> Tensor:
    """Returns the kernel's indices, but the reference's in each row that has a repeat or is out of range."""
    source = step.operands[0]
    order = Order(step.name, step.arguments, source.shape)
    rows, own = (
        order.rows_of_indices(each, len(source.shape)) for each in (indices, step.held["indices"].cpu())
    )
    ascending = rows.sort(-1).values
    length = source.size if order.is_flat else source.shape[order.axis]
    is_good = (ascending.diff(dim=-1) > 0).all(-1) & (ascending[..., 0] >= 0) & (ascending[..., -1] < length)
    return order.shaped(torch.where(is_good[..., None], rows, own), indices.shape).contiguous()


# After the step of each index, these say for a buffer which one stands in for it, and the steps that make
# that.
_StandIns = dict[int, list[tuple[int, int, list[Step]]]]


def _with_stand_ins(
    steps: Sequence[Step], stand_ins: _StandIns, is_spared: Callable[[Step], bool] | None = None
) -> list[Step]:
    renamed: dict[int, int] = {}
    changed = []
    for index, step in enumerate(steps):
        if any(view.buffer in renamed for view in step.operands) and not (is_spared and is_spared(step)):
            step = step.reading(lambda view: view._replace(buffer=renamed.get(view.buffer, view.buffer)))
        changed.append(step)
        for buffer, stand_in, making in stand_ins.get(index, []):
            renamed[buffer] = stand_in
            changed += making
    return changed


def _with_side_roundings(record: Record) -> Record:
    """Lets a kernel go on with a value that the reference rounds only on the side, as for its residual."""
    writes = {view.buffer: index for index, step in enumerate(record.steps) for view in step.written}
    live, buffers = record.live_steps(), list(record.buffers)
    read = {view.buffer for step in live if not _is_narrowing(step) for view in step.operands}
    roundings: dict[int, tuple[View, Step]] = {}
    for index, step in enumerate(record.steps):
        source = step.operands[0] if _is_narrowing(step) else None
        if source and source.buffer in read and writes.get(source.buffer, index) < index:
            buffer = buffers[source.buffer]
            if (
                buffer.is_covered_by(source)
                and not buffer.is_reinterpreted
                and source.buffer not in roundings
            ):
                flat = View(source.buffer, source.dtype, (source.size,), (1,), 0)
                buffers.append(replace(buffer, contents=None, address=0))
                arguments = {"self": flat, "format": step.written[0].dtype}
                result = flat._replace(buffer=len(buffers) - 1)
                roundings[source.buffer] = (
                    result,
                    Step("side rounding", None, arguments, (result,), step.line),
                )
    if not roundings:
        return record
    stand_ins: _StandIns = {}
    for number, (result, step) in roundings.items():
        stand_ins.setdefault(writes[number], []).append((number, result.buffer, [step]))
    return replace(record, buffers=buffers, steps=_with_stand_ins(record.steps, stand_ins, _is_narrowing))


def _is_narrowing(step: Step) -> bool:
    if step.name != "_to_copy" or step.written[0].dtype not in SIXTEEN_BITS or step.operands[0].is_complex:
        return False
    return step.operands[0].dtype in (torch.float32, torch.float64)


def hand_over(record: Record, outputs: Mapping[str, Tensor], takes_all: bool) -> Handover:
    """Codes, indices and the floats that decide them are always taken from the kernel.

    Other floats are only with `takes_all`, since a kernel need not have computed its later outputs from them:
    a chunked scan does not read its last state.
    """
    record = _with_side_roundings(record)
    tracer = _Tracer(record)
    traced = [tracer.origin_of(*pair) for pair in zip(record.outputs.values(), outputs.values(), strict=True)]
    views = dict(zip(outputs, (view for view, _ in traced), strict=True))
    tracer = _Tracer(replace(record, outputs=views))
    handover = Handover(record, dict(zip(outputs, (got for _, got in traced), strict=True)))
    last_reads = {view.buffer: index for index, step in enumerate(tracer.steps) for view in step.operands}
    stand_ins: _StandIns = {}
    for number, (view, got) in enumerate(traced):
        index = tracer.last_writes.get(view.buffer)
        is_whole = view.size and tracer.buffers[view.buffer].is_covered_by(view) and not view.is_complex
        is_first = all(each.buffer != view.buffer for each, _ in traced[:number])
        if index is None or not (is_whole and is_first and got.dtype == view.dtype):
            continue
        step = tracer.steps[index]
        if role_of(step) is Role.RANKING and view.buffer == step.written[-1].buffer:
            handover.recorded_indices[number] = step.held["indices"].cpu()
            indices = _well_formed(_relaid(got, view, step.written[-1]), step)
            handover.rankings[number] = tracer.steps[index] = replace(step, held={"indices": indices})
        elif last_reads.get(view.buffer, -1) > index and view.buffer in tracer.computed_buffers:
            if takes_all or is_code(view.dtype) or view.buffer in tracer.deciding_buffers:
                stand_ins.setdefault(index, []).append((view.buffer, *tracer.stand_in(view, got)))
            else:
                handover.has_more = True
    steps = _with_stand_ins(tracer.steps, stand_ins)
    handover.record = Record(tracer.buffers, steps, views, record.lines_of_views)
    return handover

"""Finds the step that makes a verdict weak."""

import torch

from fpconform._replay.program import Program
from fpconform._replay.record import Tensor
from fpconform._replay.run import Run

_SAMPLE = 4096
# This replay lets results overflow.
_REPLAY = 3


def _typical_error(exact: Tensor, replayed: Tensor) -> tuple[float, bool]:
    """Returns the median relative error, and whether a finite value has become infinite or NaN."""
    stride = max(exact.numel() // _SAMPLE, 1) | 1
    overflows = bool((exact.isfinite() & ~replayed.isfinite()).any())
    exact, replayed = exact.flatten()[::stride], replayed.flatten()[::stride]
    errors = ((replayed - exact).abs() / exact.abs())[exact.isfinite() & (exact != 0)]
    return float(errors.nan_to_num(1, 1).median()) if len(errors) else 0, overflows


def ill_conditioned_step(program: Program) -> str:
    """Returns a sentence on the step in which the relative errors grow most."""
    errors: dict[int, float] = {}
    worst, sentence = 1.0, ""
    runs = (Run(program, replay, is_whole=True).steps() for replay in (None, _REPLAY))
    for (instruction, _, exact), (_, _, replayed) in zip(*runs, strict=True):
        step = instruction.step
        before = max((errors.get(view.buffer, 0) for view in step.operands), default=0)
        errors.update((view.buffer, before) for view in step.written)
        if not isinstance(exact, torch.Tensor) or exact.dtype != torch.float64:
            continue
        error, overflows = _typical_error(exact, replayed)
        errors[step.written[0].buffer] = error
        place = f"{step.name} at {step.line.place()}"
        source = f": {step.line.source()}" if step.line.source() else ""
        if overflows:
            return f"{place} can overflow in {instruction.dtype} on these inputs{source}"
        growth = min(error, 1) / max(before, torch.finfo(instruction.dtype).eps / 4)
        if growth > worst and error > 2**-12:
            worst = growth
            sentence = (
                f"{place} is ill-conditioned on these inputs: its operands are typically off by a share of "
                f"{before:.1g}, and its results by {error:.1g}{source}"
            )
    return sentence or "no single step is ill-conditioned, but the errors of all add up"

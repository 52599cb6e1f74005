"""What later steps do with each step's results, where that changes how the step may err."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fpconform._replay import operators
from fpconform._replay.facts import is_code
from fpconform._replay.operators import Role
from fpconform._replay.record import Step, View

# No kernel works in chunks on a shorter recurrence.
_FEWEST_TURNS = 4


def last_roundings(
    steps: Sequence[Step], roles: Sequence[Role], outputs: Iterable[tuple[View, Any]]
) -> list[bool]:
    """Says of each step whether its results are only moved into outputs of their own dtype.

    That rounding is the kernel's last. The checker applies it for real, so the replays leave it out.
    """
    ends: dict[int, set[Any]] = {}
    for view, dtype in outputs:
        ends.setdefault(view.buffer, set()).add(dtype)
    are_last = []
    for step, role in zip(reversed(steps), reversed(roles), strict=True):
        dtypes = set().union(*(ends.get(view.buffer, ()) for view in step.written))
        are_last.append(bool(step.written) and dtypes == {step.written[0].dtype})
        is_move = role in (Role.MOVE, Role.CAST) and bool(step.written) and not is_code(step.written[0].dtype)
        for view in step.operands:
            ends.setdefault(view.buffer, set()).update(dtypes if is_move else [None])
    return are_last[::-1]


def _is_outer_product(step: Step) -> bool:
    if step.name in ("mm", "bmm", "addmm", "baddbmm"):
        return bool(step.arguments[operators.FACTORS[step.name][0]].shape[-1] == 1)
    sizes = [view.size for view in step.operands]
    return step.name == "mul" and len(sizes) == 2 and max(sizes) < step.written[0].size


def terms_of_recurrences(steps: Sequence[Step]) -> set[int]:
    """Returns the indices of the outer products that a loop adds to its state.

    Over a chunk of turns they are a matrix product. A chunked kernel folds the decays into its operands, and
    then rounds those.
    """
    turns = Counter((step.line, step.site) for step in steps)
    added: set[int] = set()
    terms = set()
    for index, step in reversed(list(enumerate(steps))):
        is_addition = (
            step.name in ("add", "sub", "addmm", "baddbmm") and turns[step.line, step.site] >= _FEWEST_TURNS
        )
        if not is_addition and not any(view.buffer in added for view in step.written):
            continue
        whole = [view.buffer for view in step.operands if view.size == step.written[0].size]
        if _is_outer_product(step):
            terms.add(index)
        elif is_addition or (step.name in ("mul", "_to_copy", "clone") and len(whole) == 1):
            added.update(whole)
    return terms


def readers_of_states(steps: Sequence[Step], terms: set[int]) -> dict[int, bool]:
    """Finds the steps in a loop that read such a state, and says of each whether the state corrects itself.

    It does if its terms depend on it, as in the delta rule. Each turn then undoes the errors of the earlier
    ones, which a chunked kernel does not do within a chunk.
    """
    turns = Counter((step.line, step.site) for step in steps)
    of_state: set[int] = set()
    corrected: set[int] = set()
    readers = {}
    for index, step in enumerate(steps):
        read, written = ({view.buffer for view in views} for views in (step.operands, step.written))
        if read & of_state and turns[step.line, step.site] >= _FEWEST_TURNS:
            readers[index] = bool(read & corrected)
        if read & corrected or (index in terms and read & of_state):
            corrected |= written
        if index in terms or read & of_state:
            of_state |= written
    return readers

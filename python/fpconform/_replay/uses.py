"""What later steps do with each step's results, where that changes how the step may err."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from fpconform._replay import operators
from fpconform._replay.facts import is_code
from fpconform._replay.operators import Role
from fpconform._replay.record import Line, Step, View

_ADDITIONS = ("add", "sub", "addmm", "baddbmm")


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


def _recurrent_sites(steps: Sequence[Step]) -> set[tuple[Line, tuple[int, int]]]:
    """Returns the places in the source whose additions take in what they gave in an earlier turn."""
    origins: dict[int, frozenset[tuple[Line, tuple[int, int]]]] = {}
    recurrent: set[tuple[Line, tuple[int, int]]] = set()
    for step in steps:
        sites = frozenset().union(*(origins.get(view.buffer, ()) for view in step.operands))
        if step.name in _ADDITIONS:
            site = step.line, step.site
            recurrent |= sites & {site}
            sites |= {site}
        origins.update((view.buffer, sites) for view in step.written)
    return recurrent


def terms_of_states(steps: Sequence[Step]) -> dict[int, bool]:
    """Finds the outer products that are added to a state, and says of each whether a loop does so.

    Over a chunk of turns they are a matrix product. A chunked kernel folds the decays into its operands, and
    then rounds those.
    """
    if not any(map(_is_outer_product, steps)):
        return {}
    recurrent = _recurrent_sites(steps)
    added: dict[int, bool] = {}
    terms = {}
    for index, step in reversed(list(enumerate(steps))):
        is_addition = step.name in _ADDITIONS
        if not step.written or not (is_addition or step.written[0].buffer in added):
            continue
        in_loop = (step.line, step.site) in recurrent if is_addition else added[step.written[0].buffer]
        whole = [view.buffer for view in step.operands if view.size == step.written[0].size]
        if _is_outer_product(step):
            terms[index] = in_loop
        elif is_addition or (step.name in ("mul", "_to_copy", "clone") and len(whole) == 1):
            added.update(dict.fromkeys(whole, in_loop))
    return terms


def readers_of_states(steps: Sequence[Step], terms: Collection[int]) -> dict[int, bool]:
    """Finds the sums that read such a state, and says of each whether the state corrects itself.

    It does if its terms depend on it, as in the delta rule. Each turn then undoes the errors of the earlier
    ones, which a chunked kernel does not do within a chunk.
    """
    states: dict[int, bool] = {}
    of_states: set[int] = set()
    readers = {}
    for index, step in enumerate(steps):
        read, written = ({view.buffer for view in views} for views in (step.operands, step.written))
        corrections = [states[buffer] for buffer in read if buffer in states]
        if index in terms:
            states.update(dict.fromkeys(written, bool(read & of_states)))
        elif corrections and (step.name in operators.FACTORS or step.name in operators.REDUCTIONS):
            readers[index] = any(corrections)
        elif corrections:
            states.update(dict.fromkeys(written, any(corrections)))
        if index in terms or read & of_states:
            of_states |= written
    return readers

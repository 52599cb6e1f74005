"""Calls the kernel as a case says: after other calls, in place, or again and again."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from fpconform import _gpu_health
from fpconform._core import MOST_JUDGED_LAUNCHES, Case, UsageError
from fpconform._replay.record import Arguments
from fpconform._varied.layouts import Watch
from fpconform._varied.source import bytes_of, copied, replaced, tensors_in
from fpconform._varied.subject import Expectation, Subject, bits_of, outputs_of


class LaunchError(RuntimeError):
    """The kernel returned as if it had worked, so it has not declined the case."""


class Launch(NamedTuple):
    outputs: Any
    trespass: tuple[str, str] | None  # It has the symptom and the sentence, if other memory was written.

    def bits(self) -> list[Any]:
        leaves = pytree.tree_leaves(self.outputs)
        return [bits_of(each).cpu().numpy().tobytes() for each in leaves if torch.is_tensor(each)]


def require_alike(in_place: Mapping[str, str], subject: Subject) -> None:
    for out, source in in_place.items():
        if out not in subject.expectation.written:
            raise UsageError(f"in_place names {out}, which is no argument that the reference writes into")
        if source not in subject.tensors or source in subject.expectation.written:
            raise UsageError(f"in_place names {source}, which is no tensor that the reference only reads")
        one, other = subject.tensors[out], subject.tensors[source]
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            raise UsageError(f"in_place puts {out} into {source}, which has another shape or dtype")


class Launcher:
    def __init__(self, kernel: Callable[..., Any], in_place: Mapping[str, str], gpu: Any) -> None:
        self._kernel, self._in_place, self._gpu = kernel, in_place, gpu

    def launches(
        self, case: Case, subject: Subject, arguments: Arguments, expectation: Expectation
    ) -> list[Launch]:
        """Returns the first launch, and some of those that differ from it."""
        distinct: dict[tuple[Any, ...], Launch] = {}
        for launch in self._all(case, subject, arguments, expectation):
            distinct.setdefault((launch.trespass, *(launch.bits() if case.launches() > 1 else ())), launch)
            if len(distinct) == MOST_JUDGED_LAUNCHES:
                break
        return list(distinct.values())

    def _all(
        self, case: Case, subject: Subject, arguments: Arguments, expectation: Expectation
    ) -> Iterator[Launch]:
        for setup in case.earlier_calls():
            with suppress(Exception):
                self._kernel(**subject.inputs(setup.ordinary(), turn=1))
        for _ in range(case.launches()):
            own = copied(arguments)
            if case.has("same-addresses"):
                self._call_at_same_addresses(subject.inputs(case, turn=1), own)
            yield self._launch(case, own, expectation)

    def _launch(self, case: Case, own: Arguments, expectation: Expectation) -> Launch:
        tensors, allowed = tensors_in(own), list(expectation.written)
        for out, source in self._in_place.items():
            if any(edit.name == "in-place" and edit.applies_to(out) for edit in case.edits):
                own = replaced(own, tensors[out], tensors[source])
                tensors[out] = tensors[source]
                allowed.append(source)
        watch = Watch(own)
        result = self._kernel(**own)
        if self._gpu is not None and (error := _gpu_health.pending_error(self._gpu)):
            raise LaunchError(error)
        got = outputs_of(result if expectation.returns else None, tensors, expectation.written)
        kept = pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), got)
        return Launch(kept, watch.trespass(allowed))

    def _call_at_same_addresses(self, earlier: Arguments, arguments: Arguments) -> None:
        """Calls the kernel on the earlier values in the memory of `arguments`, and puts theirs back."""
        old, new = tensors_in(earlier), tensors_in(arguments)
        alike = [
            name for name in new if name in old and bytes_of(old[name]).shape == bytes_of(new[name]).shape
        ]
        wanted = {name: bytes_of(new[name]).clone() for name in alike}
        for name in alike:
            bytes_of(new[name]).copy_(bytes_of(old[name]))
            if old[name].shape == new[name].shape:
                earlier = replaced(earlier, old[name], new[name])
        self._kernel(**earlier)
        for name in alike:
            bytes_of(new[name]).copy_(wanted[name])
            # A cache that is keyed by a tensor's version is right, and must see this write.
            torch.autograd.graph.increment_version(new[name])
            new[name].grad = None

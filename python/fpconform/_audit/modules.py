"""Which module a call belongs to, in the forward pass and in the backward pass, and its namesake."""

import bisect
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from fpconform._audit.findings import Finding
from fpconform._audit.sight import Sight
from fpconform._audit.sites import Site
from fpconform._core import UsageError

OUTSIDE = "(no module)"
# So many steps between modules are kept, for finding the module of an autograd node.
_MOST_REMEMBERED = 200_000


class Known(NamedTuple):
    module: "weakref.ref[Any]"
    name: str
    namesake: Any  # in the reference, or None
    head: int | None  # the width of a head, for an attention and its children


class ChildCall(NamedTuple):
    module: Any
    namesake: Any
    name: str
    inputs: dict[str, Any]
    result: Any
    order: int


@dataclass
class Frame:
    """One call of a module."""

    module: Any
    known: Known
    site: Site
    cache: int  # the size of what the outermost module got inside objects, to a factor of two
    is_due: bool = False
    is_linear: bool = False  # it is judged as one product
    keeps_children: bool = False  # it, or a module around it without a namesake between, will be run again
    sight: Sight = field(default_factory=Sight)
    children: list[ChildCall] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)  # of its own calls of operators
    coded: list[Site] = field(default_factory=list)  # those of them that are not PyTorch's, and took codes
    steps: list[Finding] = field(default_factory=list)  # of the plain operators that passed
    holds_random: bool = False  # a module inside it has drawn random numbers


def uncompiled(module: Any) -> Any:
    return module._modules.get("_orig_mod", module)


def _head_of(module: Any) -> int | None:
    sizes = (vars(module).get(name) for name in ("head_dim", "head_size", "attention_head_size"))
    return next((each for each in sizes if isinstance(each, int)), None)


def _is_same_kind(module: Any, namesake: Any) -> bool:
    return type(uncompiled(module)).__name__ == type(namesake).__name__


class ModuleTracker:
    def __init__(self, model: Any, reference: Any) -> None:
        for name, given in (("model", model), ("reference", reference)):
            if given is not None and not isinstance(given, torch.nn.Module):
                raise UsageError(f"the {name} must be a torch.nn.Module, and is a {type(given).__name__}")
        if reference is not None and reference is model:
            raise UsageError("the reference is the model itself: copy.deepcopy it before it is quantized")
        self._model = model
        self._reference = None if reference is None else uncompiled(reference)
        self._known: dict[int, Known] = {}
        self._local = threading.local()
        self._steps: list[tuple[int, str]] = []
        if model is not None:
            self._name_all(model, "", self._reference)

    @property
    def frames(self) -> list[Frame]:
        frames: list[Frame] = self._local.__dict__.setdefault("frames", [])
        return frames

    def current(self) -> tuple[str, bool]:
        """The module, and whether the call is part of a backward pass."""
        if self.frames:
            return self.frames[-1].known.name, False
        if (node := torch._C._current_autograd_node()) is None:
            return OUTSIDE, False
        at = bisect.bisect_right(self._steps, node._sequence_nr(), key=lambda step: step[0])
        return (self._steps[at - 1][1] if at else OUTSIDE), True

    def all_known(self) -> list[tuple[Any, Known]]:
        return [
            (module, known) for known in list(self._known.values()) if (module := known.module()) is not None
        ]

    def find(self, module: Any) -> Known | None:
        known = self._known.get(id(module))
        return known if known and known.module() is module else None

    def know(self, module: Any) -> Known | None:
        """Returns None for a function in the form of a module, which is a part of whatever calls it.

        A module that is new may have been put into the model since the audit began.
        """
        if known := self.find(module):
            return known
        around = self.frames[-1].module if self.frames else self._model
        outer = None if around is None else self.find(around)
        if outer:
            is_root = outer.name == type(uncompiled(around)).__name__
            self._name_all(around, "" if is_root else outer.name, outer.namesake)
        if known := self.find(module):
            return known
        if self.frames and not (module._parameters or module._buffers or module._modules):
            return None
        is_paired = self._model is None and not self.frames and self._resembles_reference(module)
        prefix = "" if is_paired or not self._known else type(uncompiled(module)).__name__
        self._name_all(module, prefix, self._reference if is_paired else None)
        return self._known[id(module)]

    def _resembles_reference(self, module: Any) -> bool:
        if self._reference is None or module is self._reference:
            return False
        return any(_is_same_kind(each, self._reference) for each in (module, *module.children()))

    def _name_all(self, module: Any, path: str, namesake: Any, head: int | None = None) -> None:
        name = path or type(uncompiled(module)).__name__
        own_head = _head_of(module)
        if not self.find(module):
            self._known[id(module)] = Known(weakref.ref(module), name, namesake, own_head or head)
        theirs = {} if namesake is None else namesake._modules
        for step, child in module.named_children():
            if step == "_orig_mod":
                self._name_all(child, path, namesake, head)
                continue
            # A wrapper and the module inside it answer to the same namesake.
            is_wrapped = bool(theirs) and step not in theirs and _is_same_kind(child, namesake)
            partner = namesake if is_wrapped else theirs.get(step)
            partner = None if partner is None else uncompiled(partner)
            self._name_all(child, f"{path}.{step}".removeprefix("."), partner, own_head)

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        self._note_step()
        try:
            yield
        finally:
            self.frames.pop()
            self._note_step()

    def _note_step(self) -> None:
        # Nodes get their numbers from a counter of the thread that runs the forward pass.
        if torch._C._current_autograd_node() is not None or not torch.is_grad_enabled():
            return
        number = torch._C._autograd._get_sequence_nr()
        while self._steps and self._steps[-1][0] >= number:
            self._steps.pop()
        self._steps.append((number, self.frames[-1].known.name if self.frames else OUTSIDE))
        if len(self._steps) > _MOST_REMEMBERED:
            del self._steps[: _MOST_REMEMBERED // 2]

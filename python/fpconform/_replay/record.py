"""What one run of a reference did: its operators in order, and the memory that each read and wrote."""

import linecache
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import prod
from typing import Any, NamedTuple

import torch

Tensor = Any
Arguments = dict[str, Any]


class Line(NamedTuple):
    file: str
    number: int
    is_gradient: bool = False  # The step belongs to the gradient that autograd takes of this line.

    def place(self) -> str:
        return f"{'the gradient of ' * self.is_gradient}{os.path.basename(self.file)}:{self.number}"

    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()


# A choice is known by its line, its operator, and how often that line has called that operator before.
Choice = tuple[Line, str, int]


class View(NamedTuple):
    """A tensor, as a part of a buffer. A complex one has a last axis for its two parts."""

    buffer: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_complex: bool = False
    is_conjugate: bool = False  # The imaginary parts of such a tensor are a real view that is negated.

    @property
    def size(self) -> int:
        return prod(self.shape)

    def of(self, memory: Tensor) -> Tensor:
        tensor = memory.as_strided(self.shape, self.strides, self.offset)
        if self.is_complex:
            tensor = torch.view_as_complex(tensor)
        if not self.is_conjugate:
            return tensor
        return tensor.conj() if self.is_complex else tensor.neg()


@dataclass
class Buffer:
    """A tensor's storage. Views and writes in place need no rules, since all of them go through it."""

    dtype: Any
    size: int  # in bytes
    device: Any
    contents: Tensor | None = None  # An input has the bytes that it held before the reference ran.
    is_reinterpreted: bool = False  # Some view has another dtype, so its very bits matter.
    address: int = 0  # An input lay here.
    drawn_by: str = ""  # This names the operator, if the contents are random numbers.

    def on_host(self) -> Tensor:
        """Returns an input's bytes."""
        assert self.contents is not None
        self.contents = self.contents.cpu()
        return self.contents

    def typed(self, memory: Tensor, dtype: Any) -> Tensor:
        return memory[: self.size - self.size % dtype.itemsize].view(dtype)

    def is_covered_by(self, view: View) -> bool:
        if view.offset != 0 or view.size * view.dtype.itemsize != self.size:
            return False
        extent = 1
        for stride, length in sorted(zip(view.strides, view.shape, strict=True)):
            if length > 1 and stride != extent:
                return False
            extent *= length
        return True


@cache
def name_of(operator: Any) -> str:
    """Returns the name by which the rules know an operator, which for ATen's has no namespace."""
    return str(operator._schema.name).removeprefix("aten::")


def views_in(value: Any) -> Iterator[View]:
    if type(value) is View:
        yield value
    elif type(value) in (list, tuple):
        yield from (each for each in value if type(each) is View)


def map_views(value: Any, change: Callable[[View], Any]) -> Any:
    if type(value) is View:
        return change(value)
    if type(value) in (list, tuple):
        return [change(each) if type(each) is View else each for each in value]
    return value


@dataclass
class Step:
    name: str
    operator: Any  # It is None for a step of the record's own, such as a value that leaves for Python.
    arguments: Arguments
    results: tuple[View | None, ...]
    line: Line
    writes_in_place: bool = False
    # What the reference really got, where that decided what it did next: a mask, indices, or a Python number.
    held: Arguments = field(default_factory=dict)
    choice: Choice | None = None
    site: tuple[int, int] = (
        0,
        0,
    )  # It tells the steps of one line apart, and is the same in each turn of a loop.

    @cached_property
    def operands(self) -> list[View]:
        return [view for value in self.arguments.values() for view in views_in(value)]

    @cached_property
    def written(self) -> list[View]:
        return [view for view in self.results if view is not None]

    def reading(self, change: Callable[[View], View]) -> "Step":
        """Returns the same step on other operands."""
        return replace(
            self, arguments={name: map_views(each, change) for name, each in self.arguments.items()}
        )


@dataclass
class Record:
    buffers: list[Buffer]
    steps: list[Step]
    outputs: dict[str, View]
    # The line that made each view without computing anything, as a transposition does.
    lines_of_views: dict[View, Line]

    def live_steps(self, with_escapes: bool = True) -> list[Step]:
        """Returns the steps on which the outputs depend, or the reference's way through its code."""
        needed = {view.buffer for view in self.outputs.values()}
        live = []
        for step in reversed(self.steps):
            if (with_escapes and not step.results) or any(view.buffer in needed for view in step.written):
                live.append(step)
                needed.update(view.buffer for view in step.operands)
        return live[::-1]


def dense_doubles(tensor: Tensor) -> Tensor:
    return tensor.to(torch.float64).contiguous()


def memory_of(tensor: Tensor | None) -> tuple[int, int]:
    """Hands a dense tensor to the extension. The caller keeps the tensor alive."""
    return (0, 0) if tensor is None else (tensor.data_ptr(), tensor.numel())

"""A kernel: its reference, and the right and wrong functions that are made by editing the reference."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import torch

from . import steps
from .arithmetic import Sequential, Tiled, as_tuple, call_in_float64, call_widened
from .data import Draw

BF16, F16, F32, FP8 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn
KERNELS = {}


class Mistake(NamedTuple):
    function: Callable
    line: tuple[str, int]


class Kernel:
    """A reference with its variants.

    `draw` takes a `Draw` and returns the arguments in order. `formulas` maps a right variant's name to its
    edits, {old text: new text}. `mistakes` maps a name to (old text, new text), with a formula's name as a
    third item if the mistake is made in that formula. An edit may use `DTYPE` and the names in `steps`.
    """

    def __init__(self, reference, dtype, draw, *, formulas, mistakes, large=30, compiles=False, name=None):
        self.name = name or reference.__name__
        self.reference, self.dtype, self.compiles = reference, dtype, compiles
        self._draw, self._large = draw, large
        lines, self._first_line = inspect.getsourcelines(reference)
        self._source = textwrap.dedent("".join(lines))

        self.right = {
            "sequential": self._sequential,
            "tiled": self._in_f32(self._tiled(reference)),
            "f64": lambda **arguments: self._stored(call_in_float64(reference, arguments)),
        }
        if dtype != F32:
            self.right["f32"] = self._in_f32(reference)
        for name, edits in formulas.items():
            self.right[name] = self._in_f32(self._edited(edits.items()))

        self.mistakes = {}
        for number, (name, (old, new, *formula)) in enumerate(mistakes.items()):
            edits = formulas[formula[0]].items() if formula else ()
            function = self._edited([*edits, (old, new)])
            # Every second mistake hides among the errors of other arithmetic.
            function = self._tiled(function) if number % 2 else function
            before = self._edited_source(edits).partition(old)[0]
            line = (reference.__code__.co_filename, self._first_line + before.count("\n"))
            self.mistakes[name] = Mistake(self._in_f32(function), line)

    def inputs(self, kind, seed):
        values = self._draw(Draw(kind, seed, self.dtype, self._large))
        return dict(zip(inspect.signature(self.reference).parameters, values, strict=True))

    def compiled(self):
        return torch.compile(self.reference)

    def _edited_source(self, edits):
        source = self._source
        for old, new in edits:
            if source.count(old) != 1 or "\n" in old + new:
                raise ValueError(f"{old!r} must occur once in {self.name}, and its edit must be one line")
            source = source.replace(old, new)
        return source

    def _edited(self, edits):
        names = {**vars(steps), **self.reference.__globals__, "DTYPE": self.dtype}
        exec(compile(self._edited_source(edits), f"<edited {self.name}>", "exec"), names)
        return names[self.reference.__name__]

    @functools.cached_property
    def _output_dtypes(self):
        return [output.dtype for output in as_tuple(self.reference(**self.inputs("normal", 0)))]

    def _stored(self, outputs):
        stored = tuple(o.to(dtype) for o, dtype in zip(as_tuple(outputs), self._output_dtypes, strict=True))
        return stored if isinstance(outputs, tuple) else stored[0]

    def _in_f32(self, function):
        return lambda **arguments: self._stored(call_widened(function, arguments, F32))

    def _sequential(self, **arguments):
        with Sequential():
            return self.reference(**arguments)

    def _tiled(self, function):
        def tiled(**arguments):
            with Tiled(self.dtype):
                return function(**arguments)

        return tiled


def define(*args, **kwargs):
    kernel = Kernel(*args, **kwargs)
    KERNELS[kernel.name] = kernel

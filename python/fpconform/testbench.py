"""Single instructions from bits to bits, as for cocotb. docs/testbenches.md is the manual."""

import ctypes
import enum
import functools
import operator
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

from fpconform import _core
from fpconform._declaring import Declaration, Declaring, Presets

__all__ = ["FOLDER", "Flags", "Instruction", "Result"]

# It holds fpconform_pkg.sv, the library and its header.
FOLDER = Path(_core.__file__).parent / "native" / "testbench"

# An operand is a word, such as a signal's value. Those of a dot product may also be lists of codes.
Operand = SupportsIndex | Iterable[SupportsIndex]

_FAILED, _NO_FLAGS = 128, 256
_WORD, _BYTES = ctypes.c_uint32, ctypes.c_char_p
_PARAMETERS: dict[str, list[Any]] = {
    "convert": [_WORD, _WORD],
    "elementwise": [_WORD, _WORD, _WORD],
    "scaled_dot": [_BYTES, _BYTES, _WORD, _BYTES, _BYTES],
}


class Flags(enum.IntFlag):
    """The exception flags of IEEE 754, in the bits of RISC-V's fflags."""

    INEXACT = 1
    UNDERFLOW = 2
    OVERFLOW = 4
    DIVIDE_BY_ZERO = 8
    INVALID = 16


class Result(NamedTuple):
    code: int
    flags: Flags


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(
        str(FOLDER / f"libfpconform_testbench.{'dll' if sys.platform == 'win32' else 'so'}")
    )
    handle = ctypes.c_void_p
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "open": (handle, [_BYTES, _BYTES]),
        "close": (None, [handle]),
        "error": (_BYTES, []),
        "terms": (_WORD, [handle]),
        "operand_bits": (_WORD, [handle, _WORD]),
    }
    for name, operands in _PARAMETERS.items():
        signatures[name] = (_WORD, [handle, *operands, ctypes.POINTER(_WORD)])
        signatures[f"check_{name}"] = (_BYTES, [handle, *operands, _WORD, _WORD])
    for name, signature in signatures.items():
        function = getattr(library, f"fpconform_{name}")
        function.restype, function.argtypes = signature
    return library


def _last_error() -> _core.UsageError:
    return _core.UsageError(_library().fpconform_error().decode(errors="replace"))


def _word(what: str, value: Any, bits: int) -> int:
    word = operator.index(value)
    if not 0 <= word < 1 << bits:
        raise _core.UsageError(f"{what} is {word:#x}, which is no word of {bits} bits")
    return word


def _vector(what: str, value: Any, bits: int, count: int) -> bytes:
    """Packs `count` elements into `bits` bits, unless they are one word already."""
    try:
        word = _word(what, value, bits)
    except TypeError:
        codes = [_word(f"an element of {what}", code, bits // count) for code in value]
        if len(codes) != count:
            raise _core.UsageError(f"{what} has {len(codes)} elements, and not {count}") from None
        word = sum(code << (place * bits // count) for place, code in enumerate(codes))
    return word.to_bytes(-(-bits // 8), "little")


class Instruction:
    """A conversion, an elementwise operation or a dot product, as the references compute it.

    `name` is an operation and its formats, such as "convert/f32-e4m3", "fma/e5m2" or "matmul/e4m3-e4m3-f32".
    The settings are rounding, overflow, random_bits, terms, scale_format, block, and declared keys.
    """

    def __init__(
        self,
        name: str,
        *,
        like: Presets | None = None,
        accumulator: str | None = None,
        declare: Declaration | None = None,
        **settings: object,
    ) -> None:
        library = _library()
        pairs = [*Declaring(like, declare, accumulator).settings(), *settings.items()]
        text = " ".join(f'{key}="{value}"' for key, value in pairs)
        self._handle = library.fpconform_open(name.encode(), text.encode())
        if not self._handle:
            raise _last_error()
        weakref.finalize(self, library.fpconform_close, self._handle)
        self.name = name
        self.terms: int = library.fpconform_terms(self._handle)
        self._bits = [bits for i in range(5) if (bits := library.fpconform_operand_bits(self._handle, i))]
        calls = {"convert": "convert", "matmul": "scaled_dot"}
        self._call = calls.get(name.partition("/")[0].strip().lower(), "elementwise")
        self._compute = getattr(library, f"fpconform_{self._call}")
        self._check = getattr(library, f"fpconform_check_{self._call}")

    def _arguments(self, operands: tuple[Operand, ...]) -> list[Any]:
        if len(operands) != len(self._bits):
            raise _core.UsageError(f"{self.name} takes {len(self._bits)} operand(s), and not {len(operands)}")
        arguments: list[Any] = []
        for place, kind in enumerate(_PARAMETERS[self._call]):
            if place >= len(operands):
                arguments.append(0 if kind is _WORD else None)
                continue
            what, bits = f"operand {place + 1}", self._bits[place]
            if kind is _WORD:
                arguments.append(_word(what, operands[place], bits))
            else:
                arguments.append(_vector(what, operands[place], bits, self.terms if place < 2 else bits // 8))
        return arguments

    def __call__(self, *operands: Operand) -> Result:
        """Returns one right result. The operands are x and random, or a, b, c, scale_a and scale_b."""
        flags = _WORD()
        code = self._compute(self._handle, *self._arguments(operands), flags)
        if flags.value == _FAILED:
            raise _last_error()
        return Result(code, Flags(flags.value))

    def fault(self, *operands: Operand, result: SupportsIndex, flags: SupportsIndex | None = None) -> str:
        """Says what is wrong with a design's result and flags. Returns "" if they are right."""
        words = _word("the result", result, 32), _NO_FLAGS if flags is None else _word("flags", flags, 8)
        fault: bytes = self._check(self._handle, *self._arguments(operands), *words)
        if fault:
            self(*operands)  # It raises if the call is at fault, and not the design.
        return fault.decode()

    def check(self, *operands: Operand, result: SupportsIndex, flags: SupportsIndex | None = None) -> None:
        """Raises AssertionError unless a design's result and flags are right."""
        __tracebackhide__ = True
        if fault := self.fault(*operands, result=result, flags=flags):
            words = [
                int.from_bytes(each, "little") if isinstance(each, bytes) else each
                for each in self._arguments(operands)[: len(operands)]
            ]
            raise AssertionError(f"{fault}, for the operands {', '.join(map(hex, words))}")

"""Between the arrays of NumPy, PyTorch and DLPack and bare bits, without importing PyTorch."""

import sys
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from fpconform import _core

Array = npt.NDArray[Any]

# NumPy with ml_dtypes and PyTorch use the same names. UE4M3 travels as E4M3, and a format without a dtype
# as bare codes.
DTYPE_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e4m3ieee": "float8_e4m3",
    "e3m4ieee": "float8_e3m4",
    "e4m3b11fnuz": "float8_e4m3b11fnuz",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "e2m1": "float4_e2m1fn",
    "e8m0": "float8_e8m0fnu",
    "ue4m3": "float8_e4m3fn",
    "mxint8": "int8",
    "i8": "int8",
    "u8": "uint8",
    "i4": "int4",
    "u4": "uint4",
    "i32": "int32",
    "u32": "uint32",
}
_DLPACK_CPU = (1, 0)


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def format_of(dtype: object) -> str:
    """The name of a format, from any spelling of it or from a dtype."""
    if isinstance(dtype, type | np.dtype):
        dtype = _numpy_name(np.dtype(dtype))
    return _core.parse_format(str(dtype))[0]


def _bare_dtype_name(name: str) -> str:
    return f"uint{8 * _core.parse_format(name)[1]}"


def numpy_dtype(name: str) -> np.dtype[Any]:
    known = DTYPE_NAMES.get(name) or _bare_dtype_name(name)
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, known, known))
    return dtype


def torch_dtype(name: str) -> Any:
    """Unsigned integers, one code in each, for a format that PyTorch has no dtype for."""
    torch = sys.modules["torch"]
    # Its int4 and uint4 are names without operators.
    known = "" if name in ("i4", "u4") else DTYPE_NAMES.get(name, "")
    return getattr(torch, known, None) or getattr(torch, _bare_dtype_name(name))


def _numpy_name(dtype: np.dtype[Any]) -> str:
    # As a word, float8_e4m3 usually means float8_e4m3fn. As a dtype it is another format, with infinities.
    return "e4m3ieee" if dtype.name == "float8_e4m3" else dtype.name


def _capsule(value: Any) -> object:
    if tuple(value.__dlpack_device__()) != _DLPACK_CPU:
        return value.__dlpack__(max_version=(1, 1), dl_device=_DLPACK_CPU, copy=True)
    try:
        return value.__dlpack__(max_version=(1, 1))
    except TypeError:  # as the protocol has it, for a producer from before version 1
        return value.__dlpack__()


def as_bits(value: Any) -> tuple[str, Any]:
    """The name of a tensor's dtype, and its bits on the processor."""
    if is_torch(value):
        torch = sys.modules["torch"]
        integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[value.element_size()]
        return str(value.dtype), value.detach().resolve_neg().view(integers).cpu().numpy()
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return "", _capsule(value)
    # A Python number reaches a kernel as an f32.
    array = np.asarray(value)
    if type(value) in (int, float, list, tuple) and array.dtype != bool:
        array = np.asarray(value, np.float32)
    array = np.require(array, array.dtype.newbyteorder("="), "A") if not array.dtype.isnative else array
    if array.dtype.itemsize not in (1, 2, 4, 8) or array.dtype.hasobject:
        raise TypeError(f"a {type(value).__name__} of {array.dtype} is no tensor of numbers")
    return _numpy_name(array.dtype), array.view(f"u{array.dtype.itemsize}")


def typed_like(example: object, data: bytearray, name: str, shape: tuple[int, ...]) -> Any:
    """A PyTorch tensor on the example's device if that is one, and else a NumPy array."""
    if not is_torch(example):
        return np.frombuffer(data, numpy_dtype(name)).reshape(shape)
    torch = sys.modules["torch"]
    device = getattr(example, "device", None)
    return torch.frombuffer(data, dtype=torch.uint8).to(device).view(torch_dtype(name)).reshape(shape)

"""Sorts PyTorch's operators by how a kernel can err in them.

An operator that is not listed goes by a rule: one on integers alone is exact, one with a definition is the
steps of that definition, and any other that is tagged as pointwise is a function of its arguments.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import torch


class Role(Enum):
    MOVE = auto()  # It copies or selects values, and so is exact.
    CAST = auto()
    POINTWISE = auto()
    SOFTMAX = auto()
    SOFTMAX_BACKWARD = auto()
    SUM = auto()  # It is linear in one operand.
    ACCUMULATION = auto()  # It adds into a tensor, and rounds to that tensor's format each time.
    CHAIN_OF_PRODUCTS = auto()
    PRODUCT = auto()  # It is linear in each of two operands, and may run on a matrix unit.
    THRESHOLD = auto()  # Its result jumps where its operand crosses some value.
    RANKING = auto()  # It returns the indices of the greatest or the least values.
    ESCAPE = auto()  # Its result leaves PyTorch, or has a shape that depends on the values.
    STORED = auto()  # It reads a value that a kernel has stored, in one of the two ways of handover.py.
    UNKNOWN = auto()


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These write into a part of their first argument. Any other write in place is recorded as a result and a
# copy.
WRITES = _words("copy_ fill_ zero_ index_put_ _index_put_impl_ index_copy_ index_fill_ scatter_")
UNINITIALIZED = _words("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
# Only the shape and the dtype of their tensor argument matter.
FACTORIES = UNINITIALIZED | _words(
    "zeros ones full scalar_tensor zeros_like ones_like full_like new_zeros new_ones new_full"
)
# Each element of the result is an element of an operand, or a constant. Rounding commutes with them all.
_MOVES = _words(
    """
    eye clone copy fill zero cat stack index _unsafe_index index_select gather take embedding where
    masked_fill masked_scatter masked_select index_put index_copy index_fill scatter slice_scatter
    select_scatter diagonal_scatter as_strided_scatter select_backward slice_backward diagonal_backward tril
    triu flip roll rot90 repeat diag_embed im2col pixel_shuffle pixel_unshuffle channel_shuffle
    constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d neg abs relu clamp clamp_min clamp_max hardtanh
    maximum minimum fmax fmin amax amin aminmax cummax cummin median nan_to_num copysign complex isnan isinf
    isposinf isneginf logical_not logical_and logical_or logical_xor any all count_nonzero
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d max_unpool2d
    max_unpool3d
    """
)
# The kinds are those of references/replay/step_errors.h.
KINDS: Mapping[str, str] = {
    name: kind
    for kind, names in {
        "arithmetic": "add sub rsub mul leaky_relu _prelu_kernel arange linspace",
        "quotient": "div hardsigmoid hardswish",
        "root": "reciprocal sqrt rsqrt",
        "function": "exp exp2 pow ldexp gelu silu mish polar",
        "function-with-floor": "log log2 log10 sigmoid softplus sin cos erfc logaddexp",
        "function-through-zero": "tanh erf expm1 log1p elu celu",
    }.items()
    for name in names.split()
}
# Each is its argument times a function with an absolute error.
GATED = _words("gelu silu mish hardswish")
# They magnify the error of a large argument, which a kernel makes when it scales that argument.
STEEP = _words("exp exp2 pow sin cos polar sigmoid tanh")
COMPARISONS = _words("gt ge lt le eq ne")
ROUNDINGS = _words("round floor ceil trunc sign sgn floor_divide")
REDUCTIONS = _words("sum mean nansum cumsum")
_POOLS = _words(
    """
    avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d
    """
)
_SUMS = (
    REDUCTIONS
    | _POOLS
    | {f"{name}_backward" for name in _POOLS}
    | {f"{name}_backward" for name in _MOVES if any(word in name for word in ("pad", "pool", "upsample"))}
    | _words("col2im unfold_backward embedding_dense_backward")
)
# These are the two factors of each product.
FACTORS: Mapping[str, tuple[str, str]] = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
    "mv": ("self", "vec"),
    "addmv": ("mat", "vec"),
    "dot": ("self", "tensor"),
    "convolution": ("input", "weight"),
    "convolution_backward": ("grad_output", "weight"),
}
# The shape of their result depends on all of their operands' values.
SHAPED_BY_VALUES = _words("nonzero _unique2 unique_dim unique_consecutive repeat_interleave bincount")
# Their boolean operands decide how many elements they move.
SHAPED_BY_MASKS = _words("index masked_select masked_scatter index_put index_put_ _index_put_impl_")
_WITH_COMPLEX = (_MOVES - {"abs"}) | WRITES | FACTORIES | _words("_to_copy add sub mul div exp polar")

_ROLES: Mapping[str, Role] = {
    name: role
    for role, names in {
        Role.SUM: _SUMS,
        Role.MOVE: _MOVES | WRITES | FACTORIES | SHAPED_BY_VALUES,
        Role.CAST: ["_to_copy"],
        Role.POINTWISE: KINDS,
        Role.SOFTMAX: _words("_softmax _safe_softmax _log_softmax"),
        Role.SOFTMAX_BACKWARD: ["_softmax_backward_data"],
        Role.ACCUMULATION: _words("index_add scatter_add"),
        Role.CHAIN_OF_PRODUCTS: _words("prod cumprod"),
        Role.PRODUCT: FACTORS,
        Role.THRESHOLD: COMPARISONS
        | ROUNDINGS
        | _words("signbit bucketize searchsorted remainder fmod frexp"),
        Role.RANKING: _words("topk sort argmax argmin"),
        Role.ESCAPE: _words("_local_scalar_dense equal"),
    }.items()
    for name in names
}


def listed_role(name: str, arguments: Mapping[str, Any]) -> Role | None:
    """Returns the role of a listed operator, which some of its arguments can change."""
    if name in ("max", "min"):
        return Role.RANKING if "dim" in arguments else Role.MOVE
    if name == "div" and arguments.get("rounding_mode"):
        return Role.THRESHOLD
    if name == "bincount" and arguments.get("weights") is not None:
        return None
    reduction = arguments.get("reduce")
    if arguments.get("accumulate") or reduction in ("add", "sum", "mean"):
        return (
            Role.ACCUMULATION if name in ("index_put", "scatter", "scatter_reduce", "index_reduce") else None
        )
    if reduction in ("amax", "amin"):
        return Role.MOVE
    return None if reduction else _ROLES.get(name)


def can_take(name: str, tensor: Any) -> bool:
    """Returns false for a tensor that is more than plain numbers, and for complex ones where no rule fits."""
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        return False
    return not tensor.is_complex() or name in _WITH_COMPLEX

"""Explains a wrong output of torch.ao's static modules by the range of their codes."""

from typing import Any

import torch

from fpconform._audit.values import as_matrix

_MOST_OF_A_PAIR = 2**15 - 1


def _has_one_scale(tensor: Any) -> bool:
    return bool(tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine)


def clipping_of(out: Any, exact: Any) -> str:
    """Describes the range of a quantized output, if clipping to it is all that is wrong."""
    if not _has_one_scale(out):
        return ""
    step, zero, codes = out.q_scale(), out.q_zero_point(), torch.iinfo(out.dtype)
    low, high = (codes.min - zero) * step, (codes.max - zero) * step
    exact = as_matrix(exact)
    clipped = exact.clamp(low, high)
    share = float(((exact - clipped).abs() > step).float().mean())
    if not share or not (as_matrix(out) - clipped).abs().max() <= step:
        return ""
    return (
        f"Its scale and its zero point of {zero} hold only {low:.3g} to {high:.3g}, "
        f"which clips {100 * share:.2g}% of its output."
    )


def saturation_of_pairs(module: Any, x: Any) -> Any:
    """Returns what a linear layer's outputs change by if each two products are added in 16 bits, or None.

    The kernels for x86 without VNNI do so, and are exact only for inputs that leave their top bit unused.
    """
    weight = module.weight() if callable(getattr(module, "weight", None)) else None
    if weight is None or weight.dtype != torch.qint8 or x.dtype != torch.quint8 or not _has_one_scale(x):
        return None
    inputs, weights = (
        torch.nn.functional.pad(codes, (0, codes.shape[1] % 2)).unflatten(1, (-1, 2))
        for codes in (as_matrix(x.int_repr()), as_matrix(weight.int_repr()))
    )
    changes = inputs.new_zeros(len(inputs), len(weights))
    for row, pairs in enumerate(inputs):
        is_large = 128 * pairs.sum(1) > _MOST_OF_A_PAIR
        sums = (weights[:, is_large] * pairs[is_large]).sum(2)
        changes[row] = (sums.clamp(-_MOST_OF_A_PAIR - 1, _MOST_OF_A_PAIR) - sums).sum(1)
    scales = weight.q_scale() if _has_one_scale(weight) else weight.q_per_channel_scales().float()
    return changes * scales * x.q_scale() if changes.any() else None

"""The kernel that bitsandbytes runs for a few rows, on ordinary multipliers."""

from typing import Any

import torch
from torch import Tensor


def four_bit_matmul(
    a: Tensor, packed: Tensor, shape: Any, absmax: Tensor, block: int, kind: str, bias: Tensor | None = None
) -> Tensor:
    """The entry, the scale, the weight and each product are all rounded to the format of the activations."""
    from bitsandbytes.functional import get_4bit_type

    codes = torch.stack([packed >> 4, packed & 15], -1).reshape(-1, block).long()
    entries = get_4bit_type(kind, device="cpu").to(a.dtype)[codes]
    weights = (entries * absmax.to(a.dtype)[:, None]).reshape(shape)
    sums = torch.stack([(row * weights).float().sum(1) for row in a])
    return (sums if bias is None else sums + bias).to(a.dtype)

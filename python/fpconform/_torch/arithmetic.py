"""What the kernels under PyTorch round on purpose, as keys of a declaration.

The keys stand above the device's own unit. The backend `torch` and the audit both take them from here.
"""

from typing import Any

import torch

from fpconform._arrays import format_of
from fpconform._devices import Device

Keys = dict[str, str]

_SIXTEEN_BITS = (torch.bfloat16, torch.float16)


def architecture_of(device: Device) -> int:
    """Returns NVIDIA's major number, or 0 for any other device."""
    return int(device.target[3:-1]) if device.is_nvidia else 0


def _is_amd(device: Device) -> bool:
    return device.target.startswith("gfx")


def fast_accumulation_keys(device: Device) -> Keys:
    """PyTorch hands use_fast_accum only to NVIDIA's libraries."""
    return {"accumulator.promote_every": "0"} if device.is_nvidia else {}


def per_tensor_matmul_keys(device: Device, out_dtype: Any) -> Keys:
    """PyTorch's flags against 16-bit reductions do not reach _scaled_mm, so cuBLASLt is free to use them.

    It has been seen to do so on Ada and not on later GPUs, which therefore keep the tighter verdict.
    """
    is_split = device.target == "sm_89" and out_dtype in _SIXTEEN_BITS
    return {"split_sums": format_of(out_dtype)} if is_split else {}


def grouped_matmul_keys(device: Device, dtype: Any) -> Keys:
    """_grouped_mm has a kernel of its own for bf16 on sm_90 and sm_10x, and elsewhere loops over mm."""
    has_kernel = dtype == torch.bfloat16 and architecture_of(device) in (9, 10)
    return {} if has_kernel else matmul_keys(device, dtype)


def matmul_keys(device: Device, dtype: Any) -> Keys:
    """Returns what PyTorch's flags allow cuBLAS in a 16-bit mm."""
    if not device.is_nvidia:
        return {}
    flags = torch.backends.cuda.matmul
    if dtype == torch.bfloat16:
        return {"split_sums": "bf16"} if flags.allow_bf16_reduced_precision_reduction else {}
    keys = {"accumulator": "fp16"} if flags.allow_fp16_accumulation else {}
    return keys | ({"split_sums": "f16"} if flags.allow_fp16_reduced_precision_reduction else {})


def attention_keys(device: Device, dtype: Any, mask: Any) -> Keys:
    """An FP8 kernel rounds its probabilities to FP8. AOTriton scales a 16-bit mask in that format."""
    if dtype.itemsize == 1:
        return {"probabilities": format_of(dtype)}
    # A mask that only hides keys loses nothing.
    is_rounded = _is_amd(device) and mask is not None and bool((mask.isfinite() & (mask != 0)).any())
    return {"logits": format_of(dtype)} if is_rounded else {}


def bitsandbytes_keys(device: Device, activations: Any) -> Keys:
    """Its GPU kernel without matrix units rounds each product. It can be chosen for these sizes only."""
    rows, depth = activations.shape
    is_rounded = (device.is_nvidia or _is_amd(device)) and (rows <= 32 or depth % 64 != 0)
    return {"products": format_of(activations.dtype)} if is_rounded else {}

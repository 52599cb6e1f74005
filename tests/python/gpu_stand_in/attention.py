"""The fused kernels behind PyTorch's attention: cuDNN, AOTriton and FlashAttention-3."""

import numpy as np
import torch
from torch import Tensor

from gpu_stand_in.arithmetic import hopper_sums, rounded, values_of
from gpu_stand_in.blas import check
from gpu_stand_in.board import Board


def _mask_as_read(board: Board, mask: Tensor, dtype: torch.dtype) -> Tensor:
    if mask.dtype == torch.bool:
        return torch.where(mask, 0.0, -np.inf if board.is_rocm else -65504.0)
    if board.is_rocm:
        check(mask.dtype == dtype, "invalid dtype for bias - should match query's dtype", RuntimeError)
        # Triton gives a constant the type of the tensor that it multiplies.
        return (mask * torch.tensor(np.log2(np.e), dtype=dtype)).double() * np.log(2)
    # cuDNN is told that every tensor has the type of the query.
    return mask.contiguous().view(dtype).flatten()[: mask.numel()].reshape(mask.shape)


def attention(
    board: Board,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    is_causal: bool,
    scale: float,
    **_: bool,
) -> Tensor:
    k, v = (each.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    logits = q.double() @ k.mT * scale
    if mask is not None:
        logits = logits + _mask_as_read(board, mask, q.dtype)
    if is_causal:
        logits = logits.masked_fill(torch.ones(logits.shape[2:], dtype=torch.bool).triu(1), -np.inf)
    weights = (logits - logits.amax(3, keepdim=True)).exp()
    return (weights.to(q.dtype).double() @ v / weights.sum(3, keepdim=True)).to(q.dtype)


def quantized_attention(q: Tensor, k: Tensor, v: Tensor, *arguments: Tensor, scale: float) -> tuple[Tensor]:
    *descales, _, is_causal, _ = arguments
    check(
        torch.nn.attention.current_flash_attention_impl() == "FA3",
        "Low-precision flash attention SDPA requires FA3. "
        "Call torch.nn.attention.activate_flash_attention_impl('FA3') first.",
        RuntimeError,
    )
    check(q.shape[-1] % 16 == 0, "head_size should be a multiple of 16", RuntimeError)
    heads = []
    for head in range(q.shape[1]):
        shared = head // (q.shape[1] // k.shape[1])
        of_q, of_k, of_v = (each[0, shared].item() for each in descales)
        logits = hopper_sums(values_of(q[0, head]), values_of(k[0, shared]), None) * scale * of_q * of_k
        if is_causal:
            queries, keys = logits.shape
            logits[~np.tri(queries, keys, keys - queries, bool)] = -np.inf
        weights = 256 * np.exp(logits - logits.max(axis=1, keepdims=True))
        sums = hopper_sums(values_of(rounded(weights, q.dtype)), values_of(v[0, shared].t()), None)
        heads.append(sums * of_v / weights.sum(axis=1, keepdims=True))
    return (rounded(np.stack(heads)[None], torch.bfloat16),)

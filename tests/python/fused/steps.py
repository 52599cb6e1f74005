"""Steps that the edits of several references call. Every name here is visible to an edit."""

import torch


def rounded(x, dtype):
    return x.to(dtype).to(x.dtype)


def bf16(x):
    return rounded(x, torch.bfloat16)


def f16(x):
    return rounded(x, torch.float16)


def truncated(x, bits=7):
    """Drops all but `bits` bits of each f32 fraction."""
    return (x.float().view(torch.int32) & -(1 << (23 - bits))).view(torch.float32)


def scaled_at(x, index, factor, dim=0):
    """Multiplies one row, column, head or expert by a factor."""
    x = x.clone()
    x.select(dim, index).mul_(factor)
    return x


def narrow_product(a, b, dtype, step=16):
    """Multiplies matrices with an accumulator of `dtype`."""
    total = 0
    for left, right in zip(a.split(step, -1), b.split(step, -2), strict=True):
        total = rounded(total + left @ right, dtype)
    return total


def one_pass_variance(x):
    return (x.square().mean(-1, keepdim=True) - x.mean(-1, keepdim=True).square()).clamp_min(0)


def topk_with_ties(x, k, prefer):
    """Returns the k largest values and their indices. Among equals it takes the "first" or the "last"."""
    order = torch.arange(x.shape[-1])
    order = order.flip(0) if prefer == "last" else order
    values, places = x[..., order].sort(dim=-1, descending=True, stable=True)
    return values[..., :k], order[places[..., :k]]


def online_softmax(scores, v, dtype, block=16):
    """Returns softmax(scores) @ v by blocks of keys, with unnormalized probabilities in `dtype`."""
    peak = torch.full_like(scores[..., :1], -1e30)
    total = out = 0
    for part, values in zip(scores.split(block, -1), v.split(block, -2), strict=True):
        new_peak = torch.maximum(peak, part.amax(-1, keepdim=True))
        terms, correction = (part - new_peak).exp(), (peak - new_peak).exp()
        total = total * correction + terms.sum(-1, keepdim=True)
        out = out * correction + rounded(terms, dtype) @ values
        peak = new_peak
    return out / total


def blocked_logsumexp(x, block=256):
    return torch.stack([part.logsumexp(-1) for part in x.split(block, -1)]).logsumexp(0)

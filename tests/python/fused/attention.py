"""Attention, and the merging of its partial results."""

import torch

from .kernel import BF16, F16, define


def causal_attention(q, k, v):
    products = q.float() @ k.float().mT
    scores = products * 32**-0.5
    future = torch.ones(48, 48, dtype=torch.bool).triu(1)
    masked = scores.masked_fill(future, -torch.inf)
    lse = torch.logsumexp(masked, -1)
    probabilities = torch.softmax(masked, -1)
    out = probabilities @ v.float()
    return out.to(q.dtype), lse


define(
    causal_attention,
    BF16,
    lambda d: [d.data(3, 48, 32) for _ in "qkv"],
    large=4,
    compiles=True,
    formulas={
        "online softmax": {
            "probabilities @ v.float()": "online_softmax(masked, v, DTYPE)",
            "torch.logsumexp(masked, -1)": "blocked_logsumexp(masked, 16)",
        },
        "probabilities from lse": {"torch.softmax(masked, -1)": "torch.exp(masked - lse[..., None])"},
    },
    mistakes={
        "scale 0.5% large": ("32**-0.5", "(1.005 * 32**-0.5)", "online softmax"),
        "products rounded to bf16": ("q.float() @ k.float().mT", "bf16(q @ k.mT)"),
        "mask off by one": ("triu(1)", "triu(2)", "online softmax"),
        "one head 1% large": ("probabilities @ v.float()", "scaled_at(probabilities @ v, 1, 1.01)"),
    },
)


def softcap_gqa(q, k, v):
    keys = k.repeat_interleave(2, 0)
    values = v.repeat_interleave(2, 0)
    products = torch.einsum("hqd,hkd->hqk", q, keys)
    scores = products.float() * 0.125
    capped = 30 * torch.tanh(scores / 30)
    probabilities = torch.softmax(capped, -1).to(v.dtype)
    return probabilities @ values


define(
    softcap_gqa,
    F16,
    lambda d: (d.data(4, 12, 64), d.data(2, 80, 64), d.data(2, 80, 64)),
    large=4,
    formulas={"online softmax": {"probabilities @ values": "online_softmax(capped, values, DTYPE)"}},
    mistakes={
        "dropped cap": ("30 * torch.tanh(scores / 30)", "scores", "online softmax"),
        "last value lost": ("probabilities @ values", "probabilities[..., :-1] @ values[:, :-1]"),
        "heads grouped wrongly": ("k.repeat_interleave(2, 0)", "k.repeat(2, 1, 1)"),
        "scale 1% small": ("0.125", "0.12375", "online softmax"),
    },
)


def window_attention_with_sinks(q, k, v, sinks):
    products = q @ k.mT
    scores = products * 0.125
    distance = torch.arange(40, 64)[:, None] - torch.arange(64)
    visible = (distance >= 0) & (distance < 32)
    masked = torch.where(visible, scores, -torch.inf)
    column = sinks[:, None, None].expand(-1, 24, 1)
    logits = torch.cat([masked, column], -1)
    probabilities = torch.softmax(logits, -1)[..., :-1]
    return probabilities @ v


define(
    window_attention_with_sinks,
    BF16,
    lambda d: (d.data(2, 24, 64), d.data(2, 64, 64), d.data(2, 64, 64), d.gain(2)),
    large=2,
    formulas={
        "online softmax": {
            "probabilities @ v": "online_softmax(logits, torch.nn.functional.pad(v, (0, 0, 0, 1)), DTYPE)"
        }
    },
    mistakes={
        "window one too wide": ("distance < 32", "distance <= 32", "online softmax"),
        "sinks are scaled like scores": ("sinks[:, None, None]", "(0.125 * sinks)[:, None, None]"),
        "first head's sink for all": ("sinks[:, None, None]", "sinks[[0, 0], None, None]", "online softmax"),
        "output 1% small": ("probabilities @ v", "0.99 * (probabilities @ v)"),
    },
)


def paged_decode(q, key_cache, value_cache, tables, lengths):
    out = torch.empty_like(q)
    for sequence in range(len(q)):
        length = lengths[sequence].item()
        blocks = [tables[sequence, i].item() for i in range((length + 15) // 16)]
        keys = torch.cat([key_cache[block] for block in blocks])[:length]
        values = torch.cat([value_cache[block] for block in blocks])[:length]
        products = q[sequence].float() @ keys.float().permute(1, 2, 0)
        scores = products * 32**-0.5
        probabilities = torch.softmax(scores, -1).to(q.dtype)
        out[sequence] = probabilities @ values.transpose(0, 1)
    return out


define(
    paged_decode,
    BF16,
    lambda d: (
        d.data(3, 2, 4, 32),
        d.data(18, 16, 2, 32),
        d.data(18, 16, 2, 32),
        d.permutation(18).view(3, 6),
        18 + d.integers(78, 3),
    ),
    large=4,
    formulas={
        "online softmax": {
            "probabilities @ values.transpose(0, 1)": "online_softmax(scores, values.transpose(0, 1), DTYPE)"
        }
    },
    mistakes={
        "last token lost": ("lengths[sequence].item()", "lengths[sequence].item() - 1", "online softmax"),
        "scale 2% large": ("32**-0.5", "31**-0.5"),
        "value blocks out of order": (
            "value_cache[block] for block in blocks",
            "value_cache[block] for block in blocks[1::-1] + blocks[2:]",
        ),
        "bf16 accumulator": (
            "probabilities @ values.transpose(0, 1)",
            "narrow_product(probabilities, values.transpose(0, 1), DTYPE, 1)",
        ),
    },
)


def merge_states(parts, lses):
    peak = lses.amax(0)
    terms = torch.exp(lses - peak)
    total = terms.sum(0)
    weights = terms / total
    out = (parts.float() * weights[..., None]).sum(0)
    lse = peak + torch.log(total)
    return out.to(parts.dtype), lse


def merge_inputs(draw):
    lses = draw.data(4, 10, 4, dtype=torch.float32)
    # These tokens have no keys in the second part.
    lses[1, :2] = -torch.inf
    return draw.data(4, 10, 4, 64), lses


define(
    merge_states,
    F16,
    merge_inputs,
    large=10,
    compiles=True,
    formulas={
        "divided last": {
            "terms / total": "terms",
            "weights[..., None]).sum(0)": "weights[..., None]).sum(0) / total[..., None]",
        }
    },
    mistakes={
        "base 2 for base e": ("torch.log(total)", "torch.log2(total)", "divided last"),
        "weights rounded to bf16": ("terms / total", "bf16(terms / total)"),
        "epsilon in the total": ("terms.sum(0)", "terms.sum(0) + 1e-3"),
        "lse read as f16": ("lses - peak", "f16(lses) - peak"),
    },
)

"""Routers, and whole layers of experts."""

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, define


def tie_breaks(old, new):
    """Returns a formula for each end that a top-k may prefer. `new` has {} for that end."""
    return {f"{end} of equals": {old: new.format(repr(end))} for end in ("first", "last")}


def softmax_topk(logits):
    probabilities = torch.softmax(logits.float(), -1)
    weights, ids = torch.topk(probabilities, 4)
    total = weights.sum(-1, keepdim=True)
    return weights / total, ids.int()


define(
    softmax_topk,
    BF16,
    lambda d: (d.data(48, 64),),
    large=5,
    formulas=tie_breaks("torch.topk(probabilities, 4)", "topk_with_ties(probabilities, 4, {})"),
    mistakes={
        "last expert never chosen": ("torch.topk(probabilities, 4)", "torch.topk(probabilities[:, :-1], 4)"),
        "fifth taken for the fourth": (
            "torch.topk(probabilities, 4)",
            "(t[:, [0, 1, 2, 4]] for t in probabilities.topk(5))",
        ),
        "probabilities rounded to bf16": (
            "torch.softmax(logits.float(), -1)",
            "bf16(torch.softmax(logits, -1))",
            "last of equals",
        ),
        "epsilon in the total": ("weights.sum(-1, keepdim=True)", "weights.sum(-1, keepdim=True) + 1e-4"),
    },
)


def grouped_sigmoid_topk(logits, bias):
    scores = torch.sigmoid(logits.float())
    biased = scores + bias
    group_scores = biased.view(-1, 8, 8).topk(2).values.sum(-1)
    groups = torch.topk(group_scores, 3).indices
    allowed = torch.zeros_like(group_scores).scatter_(1, groups, 1).bool().repeat_interleave(8, 1)
    candidates = biased.masked_fill(~allowed, -torch.inf)
    ids = torch.topk(candidates, 6).indices
    weights = scores.gather(1, ids)
    normalized = weights / weights.sum(-1, keepdim=True)
    return normalized * 2.5, ids.int()


define(
    grouped_sigmoid_topk,
    F16,
    lambda d: (d.data(32, 64), 0.05 * d.normal(64)),
    large=5,
    formulas=tie_breaks("torch.topk(candidates, 6).indices", "topk_with_ties(candidates, 6, {})[1]"),
    mistakes={
        "groups ranked by their best": (".topk(2).values.sum(-1)", ".amax(-1)"),
        "weights include the bias": ("scores.gather", "biased.gather", "last of equals"),
        "biased scores rounded to bf16": ("scores + bias", "bf16(scores + bias)"),
        "factor 0.4% large": ("2.5", "2.51"),
    },
)


def moe_with_masks(x, logits, w1, w2):
    probabilities = torch.softmax(logits.float(), -1)
    weights, ids = torch.topk(probabilities, 2)
    results = torch.zeros(len(x), 2, 64, dtype=x.dtype)
    for expert in range(len(w1)):
        mask = ids == expert
        if mask.any():
            rows = x[:, None].expand(-1, 2, -1)[mask]
            gate, up = (rows @ w1[expert].T).chunk(2, -1)
            hidden = F.silu(gate) * up
            results[mask] = hidden @ w2[expert].T
    weighted = results * weights[..., None].to(x.dtype)
    return weighted.sum(1)


define(
    moe_with_masks,
    BF16,
    lambda d: (d.data(16, 64), d.data(16, 4), d.weight(4, 128, 64), d.weight(4, 64, 64)),
    large=8,
    formulas=tie_breaks("torch.topk(probabilities, 2)", "topk_with_ties(probabilities, 2, {})"),
    mistakes={
        "one expert 2% large": ("F.silu(gate) * up", "F.silu(gate) * up * (1.02 if expert == 2 else 1)"),
        "one expert transposed": (
            "w2[expert].T",
            "(w2[expert] if expert == 1 else w2[expert].T)",
            "last of equals",
        ),
        "third taken for the second": (
            "torch.topk(probabilities, 2)",
            "(t[:, [0, 2]] for t in probabilities.topk(3))",
        ),
        "sum loses its last term": ("rows @ w1[expert].T", "rows[:, :-1] @ w1[expert].T[:-1]"),
    },
)


def moe_with_index_add(x, router, w1, w2):
    logits = x.float() @ router.float().T
    best, ids = torch.topk(logits, 2)
    weights = torch.softmax(best, -1)
    out = torch.zeros(x.shape)
    for expert in range(len(w1)):
        tokens, ranks = torch.where(ids == expert)
        gate, up = F.linear(x[tokens], w1[expert]).float().chunk(2, -1)
        hidden = (F.silu(gate) * up).to(x.dtype)
        down = F.linear(hidden, w2[expert])
        weighted = down.float() * weights[tokens, ranks, None]
        out.index_add_(0, tokens, weighted)
    return out.to(x.dtype)


define(
    moe_with_index_add,
    F16,
    lambda d: (d.data(16, 64), d.weight(6, 64), d.weight(6, 64, 64), d.weight(6, 64, 32)),
    large=8,
    formulas={
        **tie_breaks("torch.topk(logits, 2)", "topk_with_ties(logits, 2, {})"),
        "experts in reverse": {
            "range(len(w1))": "reversed(range(len(w1)))",
            "torch.softmax(best, -1)": "torch.sigmoid(best - best.flip(-1))",
        },
    },
    mistakes={
        "an expert loses its last token": (
            "torch.where(ids == expert)",
            "(t[: -1 if expert == 3 else None] for t in torch.where(ids == expert))",
        ),
        "weights rounded to bf16": ("torch.softmax(best, -1)", "bf16(torch.softmax(best, -1))"),
        "one token 1% large": ("out.to(x.dtype)", "scaled_at(out, 11, 1.01)", "experts in reverse"),
        "GELU's sigmoid in SiLU": ("F.silu(gate)", "gate * torch.sigmoid(1.702 * gate)"),
    },
)

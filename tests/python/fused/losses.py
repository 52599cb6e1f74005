"""What follows the logits: a loss, sampling penalties, and an optimizer's step."""

import torch

from .kernel import BF16, F32, define


def cross_entropy(logits, targets):
    wide = logits.float()
    lse = torch.logsumexp(wide, -1)
    chosen = wide.gather(1, targets.clamp_min(0)[:, None]).squeeze(1)
    average = wide.mean(-1)
    smoothed = lse - 0.9 * chosen - 0.1 * average
    losses = torch.where(targets >= 0, smoothed, 0)
    return losses, losses.sum() / (targets >= 0).sum()


define(
    cross_entropy,
    BF16,
    lambda d: (d.data(8, 4096), d.integers(4096, 8).index_fill(0, torch.tensor(2), -100)),
    large=10,
    formulas={
        "blocks": {"torch.logsumexp(wide, -1)": "blocked_logsumexp(wide)"},
        "no maximum subtracted": {"torch.logsumexp(wide, -1)": "wide.exp().sum(-1).log()"},
    },
    mistakes={
        "sum loses its last 8 terms": ("torch.logsumexp(wide, -1)", "torch.logsumexp(wide[:, :-8], -1)"),
        "smoothing term dropped": (" - 0.1 * average", "", "blocks"),
        "ignored row counted": ("(targets >= 0).sum()", "len(targets)"),
        "lse rounded to f16": ("torch.logsumexp(wide, -1)", "f16(torch.logsumexp(wide, -1))"),
    },
)


def penalized_log_softmax(logits, history, temperature):
    counts = torch.zeros_like(logits).scatter_add_(1, history, torch.ones(history.shape))
    repeated = torch.where(logits > 0, logits / 1.1, logits * 1.1)
    penalized = torch.where(counts > 0, repeated, logits)
    lowered = penalized - 0.05 * counts
    scaled = lowered / temperature
    return torch.log_softmax(scaled, -1)


define(
    penalized_log_softmax,
    F32,
    lambda d: (d.data(4, 2048), d.integers(256, 4, 64), 0.5 + d.uniform(4, 1)),
    large=10,
    formulas={"blocks": {"torch.log_softmax(scaled, -1)": "scaled - blocked_logsumexp(scaled)[:, None]"}},
    mistakes={
        "negative logits divided too": ("logits * 1.1", "logits / 1.1"),
        "presence for frequency": ("0.05 * counts", "0.05 * counts.clamp_max(1)", "blocks"),
        "temperature rounded to f16": ("/ temperature", "/ f16(temperature)"),
        "sum loses its last 2 terms": (
            "blocked_logsumexp(scaled)",
            "blocked_logsumexp(scaled[:, :-2])",
            "blocks",
        ),
    },
)


def adamw(parameter, gradient, mean, square, step):
    parameter.mul_(1 - 1e-2 * 0.1)
    mean.lerp_(gradient, 0.1)
    square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    root = (square / (1 - 0.999**step)).sqrt()
    denominator = root + 1e-8
    parameter.addcdiv_(mean, denominator, value=-1e-2 / (1 - 0.9**step))
    return parameter, mean, square


define(
    adamw,
    F32,
    lambda d: (
        d.weight(32, 128),
        d.data(32, 128),
        0.3 * d.data(32, 128),
        0.01 * d.data(32, 128).square(),
        10,
    ),
    large=1000,
    compiles=True,
    formulas={
        "textbook averages": {
            "mean.lerp_(gradient, 0.1)": "mean.copy_(0.9 * mean + 0.1 * gradient)",
            "(square / (1 - 0.999**step)).sqrt()": "square.sqrt() * (1 - 0.999**step) ** -0.5",
        }
    },
    mistakes={
        "no weight decay": ("1 - 1e-2 * 0.1", "1"),
        "wrong epsilon": ("1e-8", "1e-6", "textbook averages"),
        "step off by one": ("0.9**step", "0.9 ** (step + 1)"),
        "gradient read as bf16": ("mean.lerp_(gradient, 0.1)", "mean.lerp_(bf16(gradient), 0.1)"),
    },
)

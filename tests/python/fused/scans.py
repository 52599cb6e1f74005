"""Recurrences and a causal convolution, which keep a state between calls."""

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, F32, KERNELS, define
from .steps import bf16


def gla(q, k, v, log_decay, state):
    out = torch.empty_like(v)
    queries = q.float() * 0.25
    decay = log_decay.exp()
    for t in range(q.shape[1]):
        state *= decay[:, t, :, None]
        state += k[:, t, :, None].float() * v[:, t, None].float()
        out[:, t] = (queries[:, t, None] @ state).squeeze(1)
    return out, state


def chunked_gla(q, k, v, log_decay, state):
    parts = []
    chunks = (tensor.float().split(8, 1) for tensor in (q, k, v, log_decay))
    for queries, keys, values, logs in zip(*chunks, strict=True):
        logs = logs.cumsum(1)
        queries = bf16(queries * 0.25 * logs.exp())
        scores = (queries @ bf16(keys * (-logs).exp()).mT).tril()
        parts.append(queries @ bf16(state) + bf16(scores) @ values)
        state *= logs[:, -1, :, None].exp()
        state += bf16(keys * (logs[:, -1:] - logs).exp()).mT @ values
    return torch.cat(parts, 1).to(v.dtype), state


define(
    gla,
    BF16,
    lambda d: (
        *(d.data(2, 24, 16) for _ in "qkv"),
        F.logsigmoid(d.normal(2, 24, 16)) / 8,
        d.data(2, 16, 16, dtype=F32),
    ),
    formulas={},
    mistakes={
        "decay rounded to bf16": ("log_decay.exp()", "bf16(log_decay.exp())"),
        "decay of the step before": ("decay[:, t, :, None]", "decay[:, max(t - 1, 0), :, None]"),
        "scale 1% large": ("0.25", "0.2525"),
        "last update 2% small": ("v[:, t, None].float()", "v[:, t, None] * (0.98 if t == 23 else 1)"),
    },
)
KERNELS["gla"].right["chunked"] = chunked_gla


def selective_scan(u, dt, a, b, c, skip, z):
    step = F.softplus(dt)
    decay = torch.exp(step[..., None] * a)
    drive = (step * u)[..., None] * b[:, None]
    state = torch.zeros_like(a)
    outputs = []
    for t in range(len(u)):
        state = decay[t] * state + drive[t]
        outputs.append((state * c[t]).sum(-1))
    y = torch.stack(outputs) + u * skip
    return y * F.silu(z), state


def parallel_scan(decay, drive):
    """Returns every state of a linear recurrence, by steps that double in length."""
    shift = 1
    while shift < len(drive):
        drive = torch.cat([drive[:shift], drive[shift:] + decay[shift:] * drive[:-shift]])
        decay = torch.cat([decay[:shift], decay[shift:] * decay[:-shift]])
        shift *= 2
    return drive


define(
    selective_scan,
    F32,
    lambda d: (
        d.data(32, 24),
        d.normal(32, 24) - 2,
        -0.1 - 2 * d.uniform(24, 8),
        d.data(32, 8),
        d.data(32, 8),
        d.gain(24),
        d.data(32, 24),
    ),
    large=10,
    formulas={
        "parallel scan": {
            "torch.zeros_like(a)": "states = parallel_scan(decay, drive)",
            "decay[t] * state + drive[t]": "states[t]",
        }
    },
    mistakes={
        "state kept in bf16": ("decay[t] * state + drive[t]", "bf16(decay[t] * state + drive[t])"),
        "decay 0.3% fast": ("step[..., None] * a", "step[..., None] * a * 1.003", "parallel scan"),
        "last channel has no skip": ("u * skip", "u * scaled_at(skip, -1, 0)", "parallel scan"),
        "softplus linear too early": ("F.softplus(dt)", "F.softplus(dt, threshold=1)"),
    },
)


def delta_rule(q, k, v, beta, state):
    keys = F.normalize(k.float(), dim=-1, eps=1e-6)
    out = torch.empty_like(v)
    for t in range(q.shape[1]):
        key = keys[:, t, None]
        predicted = key @ state
        error = v[:, t, None].float() - predicted
        update = error * beta[:, t, None, None]
        state += key.mT * update
        out[:, t] = (q[:, t, None].float() @ state).squeeze(1)
    return out, state


def chunked_delta_rule(q, k, v, beta, state):
    parts = []
    tensors = q.float(), F.normalize(k.float(), dim=-1, eps=1e-6), v.float(), beta[..., None]
    for queries, keys, values, rates in zip(*(tensor.split(8, 1) for tensor in tensors), strict=True):
        keys = bf16(keys)
        lower = (rates * (keys @ keys.mT)).tril(-1)
        errors = rates * (values - keys @ bf16(state))
        updates = bf16(torch.linalg.solve_triangular(lower, errors, upper=False, unitriangular=True))
        parts.append(queries @ bf16(state) + bf16((queries @ keys.mT).tril()) @ updates)
        state += keys.mT @ updates
    return torch.cat(parts, 1).to(v.dtype), state


define(
    delta_rule,
    BF16,
    lambda d: (*(d.data(2, 16, 16) for _ in "qkv"), d.normal(2, 16).sigmoid(), d.data(2, 16, 16, dtype=F32)),
    formulas={},
    mistakes={
        "prediction loses its last term": ("key @ state", "key[..., :-1] @ state[:, :-1]"),
        "rate 2% large": ("error * beta", "1.02 * error * beta"),
        "epsilon under the root": (
            "F.normalize(k.float(), dim=-1, eps=1e-6)",
            "k * torch.rsqrt(k.square().sum(-1, keepdim=True) + 1e-6)",
        ),
        "state read transposed": ("float() @ state", "float() @ state.mT"),
    },
)
KERNELS["delta_rule"].right["chunked"] = chunked_delta_rule


def windowed_sums(padded, weight, bias):
    return (padded.unfold(-1, 4, 1) * weight[:, None]).sum(-1) + bias[:, None]


def causal_conv1d(x, weight, bias, state):
    padded = torch.cat([state, x], -1)
    state.copy_(padded[..., -3:])
    convolved = F.conv1d(padded, weight[:, None], bias, groups=32)
    return F.silu(convolved), state


define(
    causal_conv1d,
    F16,
    lambda d: (d.data(2, 32, 24), d.weight(32, 4), d.bias(32), d.data(2, 32, 3)),
    formulas={
        "sliding windows": {
            "F.conv1d(padded, weight[:, None], bias, groups=32)": "windowed_sums(padded, weight, bias)"
        }
    },
    mistakes={
        "state one step old": ("padded[..., -3:]", "padded[..., -4:-1]"),
        "oldest state ignored": ("[state, x]", "[scaled_at(state, 0, 0, -1), x]", "sliding windows"),
        "dropped bias": ("bias, groups", "None, groups"),
        "activation 0.4% large": ("F.silu(convolved)", "F.silu(convolved) * 1.004", "sliding windows"),
    },
)

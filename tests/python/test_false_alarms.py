"""Right outputs on structured data, from real libraries and from kernels with no model of ours.

FPCONFORM_SHARP_TRIALS is the number of outputs for each kind of kernel, and pytest -s shows the counts.
"""

import os
from functools import partial

import numpy as np
import pytest
import torch
from library_trials import LIBRARY_TRIALS
from structured import Search, draw_attention, draw_matmul, draw_operands
from verdicts import quantized

FIRST_SEED = int(os.environ.get("FPCONFORM_TEST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("FPCONFORM_SHARP_TRIALS", "60")))
OUT_DTYPES = [torch.float32, torch.bfloat16]


def in_sequence(terms):
    return np.cumsum(terms, -1, dtype=np.float32)[..., -1]


def plain_sum(draws, terms):
    """Adds f32 terms as a kernel might: tiles go to several sums, in turn or in runs, which are joined."""
    depth = terms.shape[-1]
    tile, sums = draws.choice([1, 1, 4, 16, 32, 128, 256]), draws.choice([1, 2, 2, 3, 4, 5, 8, 16, 32, 64])
    tiles = np.arange(depth) // tile
    owners = tiles % sums if draws.integers(2) else tiles * sums // (tiles[-1] + 1)
    step = draws.choice([1, 1, -1])
    parts = [in_sequence(terms[..., owners == owner][..., ::step]) for owner in np.unique(owners)]
    return in_sequence(np.stack(parts, -1))


def operands(draws, a, b):
    """Returns the arguments, the operands in f32, and the factor that is left for after the sum."""
    if draws.integers(3) == 0:
        a, b = a.bfloat16(), b.bfloat16()
        return {"a": a, "b": b}, a.float().numpy(), b.float().numpy(), np.float32(1)
    by_rows = draws.integers(2)
    (a, scale_a), (b, scale_b) = quantized(a, "cpu", by_rows), quantized(b, "cpu", by_rows)
    arguments = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}
    if draws.integers(3) == 0:
        return arguments, a.float().numpy(), b.float().numpy(), (scale_a * scale_b.t()).numpy()
    return arguments, (a.float() * scale_a).numpy(), (b.float() * scale_b).numpy(), np.float32(1)


def with_output(draws, values, **arguments):
    return {"out": torch.tensor(values).to(OUT_DTYPES[draws.integers(2)]), **arguments}


def numpy_matmul(draws):
    text, *matrices = draw_matmul(draws)
    arguments, a, b, factor = operands(draws, *matrices)
    ways = [np.inner, partial(np.einsum, "mk,nk->mn"), lambda a, b: (a[:, None] * b).sum(-1)]
    return text, with_output(draws, ways[draws.integers(3)](a, b) * factor, b_layout="nk", **arguments)


def plain_matmul(draws):
    text, *matrices = draw_matmul(draws)
    arguments, a, b, factor = operands(draws, *matrices)
    return text, with_output(draws, plain_sum(draws, a[:, None] * b) * factor, b_layout="nk", **arguments)


def plain_attention(draws):
    text, *tensors = draw_attention(draws)
    arguments = {name: each.to(torch.float8_e5m2) for name, each in zip("qkv", tensors, strict=True)}
    q, k, v = (each.float().numpy() for each in arguments.values())
    logits = q @ k.swapaxes(2, 3) * np.float32(q.shape[-1] ** -0.5)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    sums = plain_sum(draws, weights[..., None, :] * v.swapaxes(2, 3)[:, :, None])
    return text, with_output(draws, sums / plain_sum(draws, weights)[..., None], **arguments)


def plain_experts(draws):
    tokens, top, depth = 6, draws.choice([2, 3]), draws.choice([48, 256, 1000, 2048])
    is_summed, dtype = draws.integers(2), [torch.float32, torch.bfloat16, torch.float16][draws.integers(3)]
    text, a, b = draw_operands(draws, tokens * top, 4 * 16, depth)
    a, b = ((each / each.abs().amax().clamp_min(1)).bfloat16() for each in (a, b))
    a, b = a.view(tokens, top, depth), b.view(4, 16, depth)
    if not is_summed:
        a = a[:, :1]
    experts = torch.tensor(np.stack([draws.permutation(4)[:top] for _ in range(tokens)]))
    weights = torch.tensor(draws.dirichlet(np.ones(top), tokens), dtype=torch.float32)

    def perhaps_rounded(values):
        return values.to(dtype).float() if draws.integers(2) else values

    rows = torch.tensor(plain_sum(draws, (a.float()[:, :, None] * b.float()[experts]).numpy()))
    rows = perhaps_rounded(perhaps_rounded(rows) * perhaps_rounded(weights)[..., None])
    out, a = (rows.sum(1), a) if is_summed else (rows, a[:, 0])
    arguments = {"out": out.to(dtype), "a": a, "b": b, "experts": experts, "routing_weights": weights}
    return text, arguments


TRIALS = {f"torch_{trial.__name__}": partial(trial, "cpu") for trial in LIBRARY_TRIALS} | {
    trial.__name__: trial for trial in (numpy_matmul, plain_matmul, plain_attention, plain_experts)
}


@pytest.mark.filterwarnings("ignore::fpconform.WeakVerdictWarning")
@pytest.mark.usefixtures("without_onednn")
@pytest.mark.parametrize("kernel", TRIALS)
def test_no_false_alarm(kernel):
    search = Search().run(TRIALS[kernel], SEEDS)
    print(f"\n{kernel}: {dict(search.counts)}")
    assert not search.false_alarms, search.text()
    assert search.counts["pass"] > len(SEEDS) / 2


def test_the_search_fails_a_kernel_that_is_one_percent_off():
    def trial(draws):
        text, arguments = plain_matmul(draws)
        return text, arguments | {"out": arguments["out"] * 1.01}

    assert Search().run(trial, range(4)).counts["fail"] > 1

"""References as people write them: each is followed, passes its right kernel, and fails a wrong one."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fpconform
from fpconform import ConformanceError, UsageError, WeakVerdictError
from fpconform._replay import outputs, recorder

BF16, F16, E4M3 = torch.bfloat16, torch.float16, torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seeded(monkeypatch, tmp_path):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


def conforms(out, reference, **settings):
    return fpconform.assert_conforms(out, reference=reference, **{"reproducers": None} | settings)


def failure(out, reference, **settings):
    with pytest.raises(ConformanceError) as caught:
        conforms(out, reference, **settings)
    assert not isinstance(caught.value, WeakVerdictError), caught.value
    return str(caught.value)


def by_numbers(x, y):
    scale = math.sqrt(x.square().mean().item() + 1e-6)
    return x / scale + y.abs().max().item()


def by_lists(x, y):
    return x * torch.tensor([sum(row) for row in y.sigmoid().tolist()], dtype=x.dtype)[:, None]


def by_indexed_writes(x, y):
    out = torch.empty_like(x)
    for i in range(len(x)):
        out[i, :32] = x[i, 32:] * y[i, :32]
    out[:, 32:] = 0.1
    out[torch.tensor([1, 1, 3])] += 1
    return out.index_add_(0, torch.tensor([2, 2, 2, 5]), y[:4])


def by_writes_in_place(x, y):
    state = x.clone()
    state[:, ::2].mul_(y[:, 1::2]).add_(1)
    state.T.addcmul_(x.T, y.T, value=0.5)
    torch.add(state, y, alpha=2, out=state)
    return state.clamp_(-5, 5)


def by_complex_product(x, y):
    turns = torch.polar(torch.ones(16, 32), y[:, :32].float())
    return (
        torch.view_as_real(torch.view_as_complex(x.float().view(16, 32, 2)) * turns.conj())
        .flatten(1)
        .to(x.dtype)
    )


def by_gradients(x, y):
    x = x.clone().requires_grad_()
    weight = y[0].clone().requires_grad_()
    F.gelu(F.layer_norm(x.float(), [64], weight.float())).backward(y.float())
    return x.grad, weight.grad


def by_attention_gradients(x, y):
    q, k, v = (each.view(1, 2, 16, 32).clone().requires_grad_() for each in (x, y, x + y))
    return torch.autograd.grad(
        F.scaled_dot_product_attention(q, k, v, is_causal=True), (q, k, v), y.view(q.shape)
    )


def by_convolution_gradients(x, y):
    image, weight = (
        x.view(1, 4, 16, 16).clone().requires_grad_(),
        y.view(-1)[:144].view(4, 4, 3, 3).clone().requires_grad_(),
    )
    return torch.autograd.grad(
        F.avg_pool2d(F.conv2d(image.float(), weight.float()), 2).square().sum(), (image, weight)
    )


def by_exponent_bits(x, y):
    largest = (x.float() * y.float()).abs().amax(-1, keepdim=True)
    scale = (largest.view(torch.int32) & 0x7F800000).view(torch.float32)
    return (x / scale).to(x.dtype)


REFERENCES = {
    "item": by_numbers,
    "tolist": by_lists,
    "indexed writes": by_indexed_writes,
    "in place": by_writes_in_place,
    "complex": by_complex_product,
    "gradients": by_gradients,
    "attention's gradients": by_attention_gradients,
    "convolution's gradients": by_convolution_gradients,
    "bits": by_exponent_bits,
    "constant": lambda x, y: x * 3.14,
    "bias": lambda x, y: (x.repeat(64, 1).abs().clamp(1, 1.4) + y[0] / 16) * 3,
    "einsum": lambda x, y: torch.einsum("ik,jk->ij", x, y).softmax(-1) @ y,
    "norms": lambda x, y: F.group_norm(F.rms_norm(x, [64]), 4) + y.var(-1, unbiased=False, keepdim=True),
    "scans": lambda x, y: x.float().cumsum(-1) + y.float().sigmoid().cumprod(-1) + x.float().logsumexp(0),
    "masks": lambda x, y: torch.cat([x[y > 0] * 1.1, torch.where(x * y > 0.25, x, y / 3).flatten()]),
    "losses": lambda x, y: (
        F.cross_entropy(x.float(), torch.arange(16), reduction="none") * F.normalize(y.float())[:, 0]
    ),
    "resampling": lambda x, y: F.interpolate(
        F.pad(x[None, None].float(), (1, 1, 1, 1), "reflect"), scale_factor=1.5, mode="bilinear"
    ),
    "sort": lambda x, y: (x * y).sort(-1).values.float().cumsum(-1),
}


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
@pytest.mark.parametrize("name", REFERENCES)
def test_a_reference_passes_itself_and_its_wider_twin_but_no_wrong_output(name, dtype):
    reference, (x, y) = REFERENCES[name], torch.randn(2, 16, 64).to(dtype)
    own, wider = reference(x, y), reference(x.float(), y.float())
    own, wider = (each if isinstance(each, tuple) else (each,) for each in (own, wider))
    for out in (own, [each.to(like.dtype) for each, like in zip(wider, own, strict=True)]):
        verdict = conforms(tuple(each.detach() for each in out), lambda: as_tuple(reference(x, y)))
        assert verdict.status == "pass"
        assert not verdict.is_proven
        assert verdict.caught_error < (0.04 if dtype == BF16 else 1e-4)
    # The stated strength is real.
    factor = 1 + 1.1 * verdict.caught_error + 2**-22
    wrong = tuple((each.double() * factor).to(like.dtype) for each, like in zip(wider, own, strict=True))
    assert not passes(wrong, lambda: as_tuple(reference(x, y)))


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def passes(out, reference):
    from fpconform._declaring import Declaring
    from fpconform._replay.judging import judge_reference

    return judge_reference(reference, out, Declaring(), explains=False)[0].status == "pass"


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_a_module_is_followed_in_any_mode(mode):
    model = nn.Sequential(
        nn.Conv1d(4, 8, 3), nn.GELU(), nn.LayerNorm(14), nn.Linear(14, 8), nn.Dropout()
    ).eval()
    x = torch.randn(8, 4, 16)
    with mode():
        out = model(x)
        conforms(out, lambda: model(x))
        assert not passes(out * 1.05, lambda: model(x))


def test_the_reference_runs_once_and_keeps_its_effects():
    state, x, calls = torch.randn(8, 32), torch.randn(8, 32), []
    expected = state * 0.9 + x

    def reference():
        calls.append(None)
        return state.mul_(0.9).add_(x)

    conforms(expected.clone(), reference)
    assert len(calls) == 1
    assert torch.equal(state, expected)


def test_running_statistics_are_updated_once():
    norm, twin, x = nn.BatchNorm1d(16), nn.BatchNorm1d(16), torch.randn(32, 16)
    conforms((twin(x), twin.running_var), lambda: (norm(x), norm.running_var))
    torch.testing.assert_close(norm.running_var, twin.running_var)


def test_packed_weights_are_unpacked_exactly():
    packed = torch.randint(-(2**31), 2**31, (32, 8), dtype=torch.int32)
    x, scales = torch.randn(4, 64).half(), torch.rand(32, 1).half()

    def product(order):
        codes = (packed[..., None] >> 4 * order) & 15
        return x @ ((codes.flatten(1) - 8) * scales).T

    conforms(product(torch.arange(8)), lambda: product(torch.arange(8)))
    failure(product(torch.tensor([0, 1, 2, 3, 4, 5, 7, 6])), lambda: product(torch.arange(8)))


@pytest.mark.parametrize(
    "dtype", [torch.int8, torch.int16, torch.int64, torch.bool, E4M3, BF16, torch.float64], ids=str
)
def test_moves_are_proven_and_exact(dtype):
    values = (
        torch.randint(1, 2**62, (8, 16)) if dtype == torch.int64 else torch.randn(8, 16).double() * 9
    ).to(dtype)
    slots, cache = torch.randperm(32)[:8], torch.zeros(32, 16).to(dtype)

    def write(cache):
        cache[slots] = values
        return cache

    out = write(cache.clone())
    verdict = conforms(out, lambda: write(cache.clone()))
    assert verdict.is_proven
    assert verdict.pinned == verdict.outputs
    out.view(torch.uint8)[slots[3], 0] ^= 1
    assert "1 of " in failure(out, lambda: write(cache.clone()))


def test_codes_can_be_written_through_a_view_of_bytes():
    keys, scale = torch.randn(4, 16).bfloat16(), torch.tensor(0.013)

    def write(scale):
        cache = torch.zeros(8, 16, dtype=torch.uint8)
        cache.view(E4M3)[2:6] = (keys.float() / scale).to(E4M3)
        return cache

    conforms(write(scale), lambda: write(scale))
    failure(write(scale * 1.02), lambda: write(scale))


def test_what_the_reference_never_wrote_is_not_judged():
    x = torch.randn(8, 16)

    def reference():
        out, indices = torch.empty(10, 16), torch.empty(10, dtype=torch.int32)
        out[:8], indices[:8] = x.exp(), torch.arange(8)
        return out, indices

    out = torch.cat([x.exp(), torch.randn(2, 16)]), torch.tensor([*range(8), 77, 78], dtype=torch.int32)
    assert conforms(out, reference).unjudged == 34
    out[0][7, 0] = torch.nan
    failure(out, reference)


def test_nan_is_due_where_the_reference_has_it_but_a_masked_row_may_be_zero():
    x = torch.randn(8, 16)
    x[0] = -torch.inf
    for out in (x.softmax(-1), x.softmax(-1).nan_to_num(0)):
        conforms(out, lambda: x.softmax(-1))
    failure(x.softmax(-1).nan_to_num(0.5), lambda: x.softmax(-1))
    x[0] = torch.nan
    failure(x.softmax(-1).nan_to_num(0), lambda: x.softmax(-1))


def test_outputs_may_be_dictionaries_numpy_arrays_or_widened():
    x = torch.randn(8, 32).bfloat16()
    conforms({"b": x.sin(), "a": [x.exp(), None]}, lambda: {"a": [x.exp(), None], "b": x.sin()})
    conforms(np.exp(x.float().numpy()), lambda: x.float().exp())
    assert conforms(x.exp().float(), lambda: x.exp().float()).caught_error < 1e-4
    assert "do not widen" in failure(x.exp().float(), lambda: x.float().exp())


@torch.library.custom_op("any_reference::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (opaque, "any_reference::opaque at test_any_reference.py"),
        (torch.linalg.inv, "aten::linalg_inv"),
        (lambda x: torch.fft.fft(x).real, "aten::_fft"),
        (lambda x: x * torch.linalg.det(x).item(), "aten::_linalg_det"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "Tensor.numpy"),
        (lambda x: x + torch.rand_like(x), "draws random numbers"),
        (lambda x: F.dropout(x, training=True), "draws random numbers"),
        (lambda x: np.zeros((8, 8)), "ndarray"),
    ],
)
def test_what_has_no_rule_is_named(reference, words):
    x = torch.randn(8, 8)
    with pytest.raises(UsageError, match=words):
        conforms(reference(x).copy() if words == "ndarray" else reference(x).clone(), lambda: reference(x))


def test_misuse_is_refused(monkeypatch):
    x = torch.randn(8, 8)
    out = x.exp()
    for call, words in [
        (lambda: conforms(out, x.exp()), "give a function"),
        (lambda: conforms(out, lambda: out), "its own result"),
        (lambda: conforms(out[2:], lambda: out[2:] * 1), "its own result"),
        (lambda: conforms(out[1:], x.exp), r"shape \(7, 8\)"),
        (lambda: conforms((out, out), x.exp), "the kernel gives out.0, out.1"),
        (lambda: conforms(out[:0], lambda: x[:0]), "no elements"),
        (lambda: conforms(out, x.exp, x=x), "x has no meaning"),
        (lambda: conforms(out, x.exp, worst_case=True), "no proven bound"),
    ]:
        with pytest.raises(UsageError, match=words):
            call()
    before = x.exp()
    assert "move that call into the reference" in failure(out * (1 + 2**-22), lambda: before)


def test_a_record_past_its_limit_is_refused_at_once(monkeypatch):
    x, turns = torch.randn(8), []

    def endless():
        while True:
            turns.append(x + 1)

    monkeypatch.setattr(recorder, "MOST_STEPS", 50)
    with pytest.raises(UsageError, match="more than 50 steps"):
        conforms(x.clone(), endless)
    assert len(turns) == 50
    with pytest.raises(UsageError, match="at most"):
        conforms(x[:1].expand(outputs.MOST_OUTPUTS + 1), endless)


def test_a_weak_verdict_raises_and_names_the_ill_conditioned_step():
    x = (torch.randn(16, 64) / 300).bfloat16()

    def reference():
        shifted = x + 1
        return (shifted - 1) * 3

    with pytest.raises(WeakVerdictError, match=r"sub at \S+ is ill-conditioned.*shifted - 1"):
        conforms(reference(), reference)
    with pytest.warns(fpconform.WeakVerdictWarning):
        assert conforms(reference(), reference, allow_weak=True).status == "weak"
    with pytest.raises(WeakVerdictError, match="must catch"):
        conforms(x * 3 + x, lambda: x * 3 + x, must_catch=1e-6)


def test_one_weak_output_is_not_hidden_by_a_strong_one():
    x = (torch.randn(16, 64) / 300).bfloat16()

    def reference():
        return x.repeat(9, 1).exp(), (x + 1 - 1) * 3

    with pytest.raises(WeakVerdictError, match=r"in out\.1"):
        conforms(reference(), reference)


def test_a_failure_leaves_a_script_that_fails_alike(tmp_path):
    x, y = torch.randn(2, 16, 64).bfloat16()

    def reference():
        return by_indexed_writes(x, y) * by_lists(x, y).sort(-1).values + by_complex_product(x, y)

    text = failure(reference() * 1.25, reference, reproducers=tmp_path / "a folder")
    [script] = (tmp_path / "a folder").glob("*.py")
    assert script.name in text
    rerun = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert "ConformanceError: fail reference" in rerun.stderr
    assert "1.25 times" in rerun.stderr

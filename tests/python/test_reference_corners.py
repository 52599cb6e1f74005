"""Corners of PyTorch in which a reference is easily misread. A refusal counts as no pass."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fpconform
from fpconform._declaring import Declaring
from fpconform._replay.judging import judge_reference

DRAWS = torch.Generator().manual_seed(0)
x, y, w, experts = (torch.randn(shape, generator=DRAWS) for shape in [(8, 32), (8, 32), (32, 16), (3, 32)])
ids, keys = (torch.randint(0, end, (32,), generator=DRAWS) for end in (4, 2**20))
i8 = torch.randint(-128, 127, (16, 64), dtype=torch.int8, generator=DRAWS)
tied = torch.tensor([[1.0, 1.0, 0.0]] * 8)
z = torch.complex(x, y)
bf = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def judge(out, f):
    return judge_reference(f, out, Declaring(), explains=False)[0]


def passes(out, f):
    try:
        return judge(out, f).status == "pass"
    except fpconform.UsageError:
        return False


def routed():
    return experts[tied.argmax(-1)] * 1.1


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.Adagrad])
def test_fused_optimizer_kernel_that_does_nothing(kind):
    p = nn.Parameter(x.clone())
    p.grad = y.clone()
    o = kind([p], lr=0.1, fused=True)
    assert (passes(x.clone(), lambda: (o.step(), p)[1]), torch.equal(p, x)) == (False, False)


def test_amp_unscale_has_its_effect():
    g = x.clone()
    passes(
        x / 2,
        lambda: (torch._amp_foreach_non_finite_check_and_unscale_([g], torch.zeros(1), torch.tensor(0.5)), g)[
            1
        ],
    )
    assert torch.equal(g, x / 2)


def test_batch_norm_legit_recursion():
    def f():
        return torch.ops.aten._native_batch_norm_legit(
            x, None, None, torch.zeros(32), torch.ones(32), True, 0.1, 1e-5
        )[0]

    assert passes(f(), f)


def test_out_argument_keeps_its_dtype():
    a, b = torch.zeros(8, 32), torch.zeros(8, 32)
    judge(torch.cumsum(x.to(bf), -1, out=a), lambda: torch.cumsum(x.to(bf), -1, out=b))
    assert torch.equal(a, b)


def test_wrapping_cast_right():
    def f():
        return (keys * 2654435761).int()

    assert passes(f(), f)


def test_wrapping_cast_saturating_kernel():
    assert not passes((keys << 12).clamp(max=2**31 - 1).int(), lambda: (keys << 12).int())


def test_saturated_int64():
    big = torch.tensor([2**40, 5, 7, -(2**40)])
    assert not passes(big.clamp(-(2**31), 2**31 - 1), lambda: big + 0)


def test_saturated_int8():
    def f():
        return i8.int() @ i8.int().T

    assert not passes(f().clamp(-128, 127).to(torch.int8), f)


def test_indices_in_bf16():
    i = torch.arange(1000, 1032)
    assert not passes(i.to(bf), lambda: i + 0)


def test_fp8_output_for_f32_reference():
    assert not passes((x @ w).to(torch.float8_e4m3fn), lambda: x @ w)


def test_nan_for_minus_infinity():
    assert not passes((x * 1.1).masked_fill(y > 0, math.nan), lambda: (x * 1.1).masked_fill(y > 0, -math.inf))


def test_zero_for_nan_without_softmax():
    a = x.clone()
    a[0] = 0

    def f():
        return a.exp() * a / a.sum(-1, True)

    assert not passes(f().nan_to_num(0), f)


def test_float64_beyond_f32():
    def f(k):
        return torch.cat([x[:4].double() * 3, x[4:].double() * k])

    assert not passes(f(7e50), lambda: f(1e50))


def test_blend_of_two_experts():
    e = experts + 3
    assert not passes((e[:2].mean(0) * 1.1).expand(8, 32), lambda: e[tied.argmax(-1)] * 1.1)


def test_elementwise_mix_of_two_experts():
    assert not passes(torch.maximum(experts[0], experts[1]).expand(8, 32), lambda: experts[tied.argmax(-1)])


@pytest.mark.parametrize(
    "f",
    [
        lambda: ids.argsort(stable=True),
        lambda: ids.sort(),
        lambda: ids.topk(4),
        lambda: i8.max(-1),
        lambda: (x > 0).int().argmax(-1),
        lambda: x.T[ids.argsort()] * 1.1,
    ],
)
def test_ranking_of_integers(f):
    assert passes(f(), f)


def test_unsafe_chunk():
    def f():
        a, b = (x * y).unsafe_chunk(2, 1)
        return a + b

    assert passes(f(), f)


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.GRU, nn.LSTMCell])
def test_cells(kind):
    m = kind(32, 8)
    v = judge(m(x), lambda: m(x))
    assert v.status == "pass"
    assert v.caught_error < 1e-3


def test_negative_view():
    assert (
        passes(-z.imag * 2, lambda: z.conj().imag * 2),
        passes(z.imag * 2, lambda: z.conj().imag * 2),
    ) == (True, False)


def test_write_through_numpy():
    def f():
        t = torch.zeros(32, dtype=torch.int64)
        t.numpy()[:16] = np.arange(16)
        return t + ids

    assert not passes(ids.clone(), f)


def test_reused_numpy_buffer():
    def f():
        b, a = np.zeros(32, np.float32), x
        for i in range(3):
            b[:] = i + 1
            a = a + torch.from_numpy(b)
        return a

    assert not passes(x + 9, f)


def test_print_of_a_mean():
    def f():
        h = F.layer_norm(x, (32,))
        print(h.mean().item())
        return h @ w * 32**-0.5

    assert passes(f(), f)


def test_assert_on_a_mean():
    a, b = x.to(bf), w.to(bf)

    def f():
        h = a @ b
        assert abs(h.mean().item()) < 100
        return h.float() * 32**-0.5

    assert judge(f(), f).caught_error < 2 * judge(f(), lambda: (a @ b).float() * 32**-0.5).caught_error


def test_complex_abs():
    assert passes((x * x + y * y).sqrt(), lambda: z.abs())


def test_weighted_bincount():
    def f():
        return torch.bincount(ids, weights=x[0] * 1.1)

    def g():
        return torch.bincount(ids, weights=x[0])

    assert passes(f(), f)
    assert passes(torch.bincount(ids, weights=x[0].double()).float(), g)


def test_tensor_of_tensors():
    rows = torch.randn(16, 4096, generator=torch.Generator().manual_seed(0))
    assert passes(rows.double().sum(-1).float(), lambda: torch.tensor([r.sum() for r in rows]))


def test_sum_with_narrow_dtype():
    assert passes(x.sum(-1, dtype=bf), lambda: x.sum(-1, dtype=bf))


def test_float64_zeros():
    d = torch.tensor([0.0, 1.0, 2.0], dtype=torch.float64)
    assert passes(torch.tensor([-0.0, 1.0, 2.0], dtype=torch.float64), lambda: d.clone())


def test_uninitialized_through_nan_to_num():
    def f():
        o = torch.empty(8, 32)
        o[:4] = x[:4] * 2
        return o.nan_to_num()

    assert passes(torch.cat([x[:4] * 2, y[4:]]), f)


def test_assert_in_rerun():
    def f():
        i = tied.argmax(-1)
        assert (i == 0).all()
        return experts[i] * 1.1

    assert not passes(x, f)


def test_backward_in_rerun():
    a = x.clone().requires_grad_()
    h = a * a
    assert not passes(x, lambda: torch.autograd.grad(h, a, routed())[0])


def test_compile_still_compiles_afterwards():
    calls = []

    def backend(graph, inputs):
        return lambda *a: (calls.append(1), graph(*a))[1]

    def g(a):
        return F.silu(a) * 2

    judge(g(x), lambda: torch.compile(g, backend="eager")(x))
    torch.compile(g, backend=backend)(x)
    assert calls


def test_fullgraph():
    c = torch.compile(lambda a: F.gelu(a) * 2, backend="eager", fullgraph=True)
    assert passes(F.gelu(x) * 2, lambda: c(x))


def test_literal_under_func_grad():
    def f():
        return torch.func.grad(lambda a: (a * a * torch.tensor(1.1)).sum())(x)

    assert passes(f(), f)


def test_foreach_step():
    def f():
        p = nn.Parameter(x.clone())
        p.grad = y.clone()
        torch.optim.AdamW([p], foreach=True).step()
        return p

    assert passes(f(), f)


def test_lstm():
    m = nn.LSTM(32, 8)
    assert passes(m(x[:3])[0], lambda: m(x[:3])[0])


def test_embedding_bag():
    def f():
        return F.embedding_bag(ids, x, torch.tensor([0, 9, 20]))

    assert passes(f(), f)


@pytest.mark.parametrize("f", [lambda: torch.cdist(x, y), lambda: x.kthvalue(3), lambda: x.logcumsumexp(-1)])
def test_operators_with_definitions(f):
    assert passes(f(), f)


def test_the_sign_of_a_difference_of_equal_inputs_is_zero():
    other = torch.where(y > 0, x, y)
    assert passes((x - other).sign() / 8, lambda: (x - other).sign() / 8)
    assert not passes(torch.where(x > other, 1, -1) / 8, lambda: (x - other).sign() / 8)


def test_a_softmax_may_subtract_the_logarithm_of_its_total():
    logits = torch.randn(4096, 2) * 64
    assert passes((logits - logits.logsumexp(-1, keepdim=True)).exp(), lambda: logits.softmax(-1))
    assert not passes(logits.softmax(-1) * 1.001, lambda: logits.softmax(-1))

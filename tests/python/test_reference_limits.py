"""What a kernel may and may not do beside its reference, and what a failure then says."""

import inspect
import re

import pytest
import survey_references
import torch
from fused import DATA, KERNELS, copied
from test_any_reference import BF16, E4M3, F16, conforms, failure, passes, seeded  # noqa: F401
from torch.nn import functional as F

import fpconform


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    [offset] = [offset for offset, line in enumerate(lines) if text in line]
    return first + offset


def advice_in(text):
    key, value = re.search(r'right for (?:declare=\{")?([\w.]+)"?[:=] ?"([\w:-]+)"', text).groups()
    return {key: value}


@pytest.mark.parametrize(("number", "name"), list(enumerate(KERNELS)))
def test_right_variants_pass_and_mistakes_fail(number, name):
    """Each kernel gets another kind of data. survey_references.py tries them all."""
    kernel, kind = KERNELS[name], list(DATA)[number % len(DATA)]
    arguments = kernel.inputs(kind, 0)
    for variant, function in kernel.right.items():
        verdict = survey_references.verdict_on(kernel, arguments, function(**copied(arguments)))
        assert verdict.status != "fail", f"{variant}: {verdict.text}"
    arguments = kernel.inputs("normal", 0)
    outs = (mistake.function(**copied(arguments)) for mistake in kernel.mistakes.values())
    assert any(survey_references.verdict_on(kernel, arguments, out).status == "fail" for out in outs)


def mlp(x, up, down, bias, step=lambda name, value: value):
    product = step("product", x.float() @ step("up", up).float())
    hidden = step("hidden", F.silu(product))
    mixed = step("mixed", hidden @ down.float())
    return (mixed + step("bias", bias)).to(x.dtype)


def mlp_inputs(dtype=torch.float32):
    return [
        each.to(dtype)
        for each in (torch.randn(24, 64), torch.randn(64, 64) / 8, torch.randn(64, 48) / 8, torch.randn(48))
    ]


@pytest.mark.parametrize(
    ("name", "change", "text", "cause"),
    [
        ("product", lambda x: x * 1.002, "x.float() @", "step-scaled"),
        ("bias", torch.zeros_like, "mixed +", "step-dropped"),
        ("up", torch.t, "x.float() @", "step-transposed"),
        ("bias", lambda x: x.roll(1), "mixed +", "step-shifted"),
        ("product", lambda x: x.bfloat16().float(), "x.float() @", "step-rounded"),
        ("hidden", lambda x: F.pad(x[:, :-3], (0, 3)), "hidden @", "step-lost-tail"),
    ],
)
def test_a_failure_names_the_line(name, change, text, cause):
    inputs = mlp_inputs()
    out = mlp(*inputs, step=lambda where, value: change(value) if where == name else value)
    message = failure(out, lambda: mlp(*inputs))
    assert f"[{cause}]" in message
    assert line_of(mlp, text) in survey_references.lines_named(message)
    assert ("advice" in message) == (cause == "step-rounded")


def test_an_overflow_in_f16_is_named_with_its_step():
    x = torch.randn(16, 64).half()
    x[3, 5] = 400

    def norm(keep):
        squares = keep(x.float().square())
        return (x * squares.mean(-1, keepdim=True).rsqrt()).half()

    message = failure(norm(lambda v: v.where(v < 65520, torch.inf)), lambda: norm(lambda v: v))
    assert re.search(rf"pow at \S+:{line_of(norm, 'squares =')}: .*\[f16-overflow\]", message)
    assert "rows 3 of 16" in message


def test_errors_that_no_change_explains_name_no_line():
    inputs = mlp_inputs(BF16)
    out = mlp(*inputs)
    out[5:9] = torch.randn(4, 48)
    message = failure(out, lambda: mlp(*inputs))
    assert "[unknown]" in message
    assert "rows 5-8 of 24" in message
    assert "advice" not in message


def in_bf16(*names):
    return lambda name, value: value.bfloat16().float() if name in names else value


def test_operands_may_be_rounded_only_if_the_inputs_are_narrow():
    inputs = mlp_inputs(BF16)
    conforms(mlp(*inputs, step=in_bf16("hidden")), lambda: mlp(*inputs))
    wide = mlp_inputs()
    out = mlp(
        wide[0].bfloat16().float(), wide[1].bfloat16(), wide[2].bfloat16(), wide[3], step=in_bf16("hidden")
    )
    assert advice_in(failure(out, lambda: mlp(*wide))) == {"operands": "bf16"}
    conforms(out, lambda: mlp(*wide), declare={"operands": "bf16"})


def test_a_kernel_that_rounds_more_is_told_what_to_declare():
    x, w = torch.randn(32, 1024).half(), torch.randn(1024, 32).half()
    joined = sum((a.float() @ b.float()).half() for a, b in zip(x.split(64, 1), w.split(64), strict=True))
    message = failure(joined, lambda: x @ w)
    assert advice_in(message) == {"split_sums": "f16"}
    conforms(joined, lambda: x @ w, declare=advice_in(message))
    assert not passes(joined * 1.01, lambda: x @ w)


@pytest.mark.parametrize("draw", [torch.randn, torch.rand, lambda *shape: torch.full(shape, 1.1)])
@pytest.mark.parametrize(
    ("target", "unit", "dtype"),
    [("sm_90", "hopper-fp8:128", E4M3), ("sm_89", "ampere", BF16), ("gfx942", "cdna3", F16)],
)
def test_products_run_on_the_unit_of_the_device(draw, target, unit, dtype, monkeypatch):
    monkeypatch.setattr(fpconform._session.SESSION, "listeners", [])
    a, b = draw(16, 1024).to(dtype), draw(24, 1024).to(dtype)
    out = fpconform.reference.matmul(a, b, "f32", accumulator=unit).relu().sqrt()

    def reference():
        return (a.float() @ b.float().T).relu().sqrt()

    conforms(out, reference, ran_on=target)
    conforms(out, reference, accumulator=unit)
    if dtype == E4M3 and draw is torch.rand:
        assert advice_in(failure(out, reference)) == {"accumulator": unit}


@pytest.mark.parametrize(
    "terms",
    [torch.full([4096], 0.1), torch.tensor([1.1, -1.111]).repeat(2048), torch.tensor([1e4, *[3e-4] * 4095])],
)
@pytest.mark.parametrize("lanes", [1, 2, 32])
def test_a_long_sum_may_be_taken_in_any_order(terms, lanes):
    x = terms * torch.linspace(1, 2, 8)[:, None]
    out = torch.from_numpy(x.view(8, -1, lanes).numpy().cumsum(1, dtype="float32")[:, -1]).sum(-1)
    conforms(out, lambda: x.sum(-1))
    assert not passes(out * 1.02, lambda: x.sum(-1))


def test_a_variance_may_be_taken_in_one_pass_until_that_ruins_it():
    def one_pass(x):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + 1e-5).rsqrt()

    near, far = torch.randn(32, 256) + 30, torch.randn(32, 256) + 2000
    conforms(one_pass(near), lambda: F.layer_norm(near, [256]))
    assert not passes(one_pass(far), lambda: F.layer_norm(far, [256]))


def test_a_kernel_may_go_on_with_the_residual_that_it_stores():
    x, residual = torch.randn(2, 32, 768).bfloat16()

    def norm(reads_back, count=768):
        total = x.float() + residual.float()
        stored = total.bfloat16()
        total = stored.float() if reads_back else total
        return (total * (total[:, :count].square().sum(-1, keepdim=True) / 768).rsqrt()).bfloat16(), stored

    conforms(norm(True), lambda: norm(False))
    conforms(norm(True)[0], lambda: norm(False)[0])
    assert not passes(norm(True, count=760), lambda: norm(False))


@pytest.mark.parametrize("tokens", [1, 2, 5])
def test_a_short_scan_may_round_its_scores_as_a_chunked_kernel_does(tokens):
    for _ in range(10):
        q, k, v = torch.rand(3, tokens, 64).bfloat16()

        def scan(q=q, k=k, v=v):
            state, rows = torch.zeros(64, 64), []
            for t in range(tokens):
                state = state + torch.outer(k[t].float(), v[t].float())
                rows.append(q[t].float() @ state)
            return torch.stack(rows).bfloat16()

        conforms((q @ k.T).tril() @ v, scan)


@pytest.mark.parametrize("size", [1, 3])
def test_attention_may_take_its_gradient_from_its_stored_output(size):
    q, k, v, upstream = (torch.randn(4, 2, 64, 32) * size).bfloat16()

    def weights_of(q):
        return (q @ k.float().mT / 6).softmax(-1)

    def reference():
        query = q.float().requires_grad_()
        return torch.autograd.grad(weights_of(query) @ v.float(), query, upstream.float())[0].bfloat16()

    weights = weights_of(q.float())
    stored = (weights.bfloat16().float() @ v.float()).bfloat16()
    total = (stored.float() * upstream).sum(-1, keepdim=True)
    of_logits = (weights * (upstream.float() @ v.float().mT - total)).bfloat16()
    out = of_logits.float() @ k.float() / 6
    conforms(out.bfloat16(), reference)
    assert not passes((out * 1.01).bfloat16(), reference)


def test_only_codes_near_a_tie_may_flip():
    x, gate = torch.randn(2, 64, 64).bfloat16()

    def reference():
        return (x * gate * 32).to(E4M3)

    exact = x.float() * gate.float() * 32
    assert not torch.equal(exact.to(E4M3), reference())
    out = exact.to(E4M3)
    assert conforms(out, reference).pinned > 0.75 * out.numel()
    calm = ((exact - out.float()).abs() / exact.abs()).nan_to_num(1).argmin()
    out.view(torch.uint8).view(-1)[calm] += 1
    assert "1 of 4096" in failure(out, reference)


def test_a_tie_that_no_error_reaches_goes_to_even():
    x = torch.arange(-50, 50).float() + 0.5
    conforms((x * 2 / 2).round().to(torch.int8), lambda: (x * 2 / 2).round().to(torch.int8))
    failure((x + 0.25).round().to(torch.int8), lambda: (x * 2 / 2).round().to(torch.int8))


def test_handed_over_codes_let_a_small_error_after_them_show():
    x, up, down = (
        torch.randn(16, 64).bfloat16(),
        (torch.randn(64, 128) / 8).bfloat16(),
        torch.randn(128, 64).to(E4M3),
    )

    def layer(dtype):
        hidden = F.silu(x.to(dtype) @ up.to(dtype)).float()
        scale = hidden.abs().amax(-1, keepdim=True) / 448
        codes = (hidden / scale).to(E4M3)
        return (codes.float() @ down.float() * scale).bfloat16(), codes, scale

    out, codes, scale = layer(torch.float32)
    conforms((out, codes, scale), lambda: layer(BF16))
    out[5] *= 1.02
    conforms(out, lambda: layer(BF16)[0])
    assert "rows 5 of 16" in failure((out, codes, scale), lambda: layer(BF16))


def test_a_handed_over_float_rescues_an_ill_conditioned_stage():
    x = torch.randn(16, 64) / 100

    def stages():
        near_one = ((x.bfloat16() + 1) * 3).float() / 3
        return near_one, (near_one - 1) * 5

    first, second = stages()
    conforms((first, second), stages)
    assert not passes((first, second * 1.01), stages)


def router(x, gate, dtype):
    return (x.to(dtype) @ gate.to(dtype)).float().softmax(-1).topk(4)


def test_indices_may_differ_only_where_the_scores_nearly_tie():
    x, gate = torch.randn(128, 32).bfloat16(), (torch.randn(32, 64) / 4).bfloat16()
    weights, indices = router(x, gate, torch.float32)
    assert not torch.equal(indices, router(x, gate, BF16).indices)
    conforms((weights, indices.int()), lambda: tuple(router(x, gate, BF16)))
    scores = (x.float() @ gate.float()).topk(5)
    clear = (scores.values[:, 3] - scores.values[:, 4]).argmax()
    for wrong in (scores.indices[clear, 4], indices[clear, 0], 64):
        changed = indices.clone()
        changed[clear, 3] = wrong
        assert f"rows {clear} of 128" in failure(changed, lambda: router(x, gate, BF16).indices)


def test_a_layer_may_route_near_ties_either_way_and_no_other_token():
    x, gate, experts = (
        torch.randn(96, 32).bfloat16(),
        (torch.randn(32, 16) / 16).bfloat16() + 0.25,
        (torch.randn(16, 32, 32) / 6).bfloat16(),
    )
    served = torch.zeros(16)

    def layer(dtype, swap=None):
        weights, indices = router(x, gate, dtype)
        if swap is not None:
            indices[swap, 3] = (x[swap] @ gate).argmin()
        out = torch.zeros(96, 32)
        for expert in range(16):
            rows, places = torch.where(indices == expert)
            served[expert] += len(rows)
            if len(rows):
                out[rows] += (x[rows].float() @ experts[expert].float()) * weights[rows, places, None]
        return out.bfloat16()

    assert not torch.equal(*(router(x, gate, dtype).indices.sort().values for dtype in (BF16, torch.float32)))
    right, wrong = layer(torch.float32), layer(torch.float32, swap=7)
    served.zero_()
    conforms(right, lambda: layer(BF16), allow_weak=False)
    assert served.sum() == 96 * 4
    assert "rows 7 of 96" in failure(wrong, lambda: layer(BF16))

"""What an audit makes of each library's own arithmetic and layouts, on stand-ins for GPUs."""

import contextlib
import re
import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from gpu_stand_in import BOARDS
from gpu_stand_in.arithmetic import hopper_sums, joined_splits, rounded, values_of
from gpu_stand_in.attention import attention, quantized_attention
from gpu_stand_in.dispatched import Dispatched

import fpconform
from fpconform._session import SESSION

E4M3, BF16, F16 = torch.float8_e4m3fn, torch.bfloat16, torch.float16
ONE = torch.ones(1, 1)
aten = torch.ops.aten


@pytest.fixture
def on(monkeypatch):
    """Puts a board under the dispatcher, and returns its kernels by operator."""
    monkeypatch.setattr(SESSION, "listeners", [])
    torch.manual_seed(0)
    with contextlib.ExitStack() as stack:
        yield (
            lambda name, **build: (
                stack.enter_context(Dispatched(replace(BOARDS[name], **build), monkeypatch)).kernels
            )
        )


def audited(job, **settings):
    with fpconform.audit(raising=False, **{"reproducers": None} | settings) as report:
        job()
    return report


def status(job, **settings):
    (layer,) = audited(job, **settings).layers
    return layer.status


def long_matmul(out_dtype=torch.float32, scales=(ONE, ONE), **options):
    a, b = (torch.rand(16, 4096).to(E4M3) for _ in "ab")
    return lambda: torch._scaled_mm(a, b.t(), *scales, out_dtype=out_dtype, **options)


def never_promoting(a, b, *_, **__):
    return rounded(hopper_sums(values_of(a), values_of(b.t()), None), torch.float32)


def test_fast_accumulation_is_granted_only_to_the_calls_that_ask_for_it(on):
    kernels = on("sm_90")
    assert status(long_matmul()) == status(long_matmul(use_fast_accum=True)) == "pass"
    kernels[aten._scaled_mm] = never_promoting
    assert status(long_matmul()) == "fail"


@pytest.mark.parametrize(
    "settings", [{"declare": {"scale_floor": 1e-9}}, {"like": "gpu-fast-math"}, {"must_catch": 0.2}]
)
def test_what_the_user_declares_keeps_what_the_call_says(settings, on):
    on("sm_90")
    assert status(long_matmul(use_fast_accum=True), **settings) == "pass"


def test_the_users_key_wins_over_the_calls(on):
    on("sm_90")
    assert status(long_matmul(use_fast_accum=True), declare={"accumulator.promote_every": 128}) == "fail"


def test_rocm_ignores_fast_accumulation_and_so_does_the_verdict(on):
    on("gfx950")
    calls = []
    for is_fast in (False, True):
        torch.manual_seed(0)
        calls.append(audited(long_matmul(use_fast_accum=is_fast)).layers)
    assert calls[0] == calls[1]
    assert calls[0][0].status == "pass"


def test_a_reproducer_is_judged_as_its_call_was(on, tmp_path):
    kernels = on("sm_90")

    def one_wrong(*arguments, **named):
        out = never_promoting(*arguments, **named)
        out[0, 0] = 0
        return out

    kernels[aten._scaled_mm] = one_wrong
    report = audited(long_matmul(use_fast_accum=True), like="gpu-fast-math", reproducers=tmp_path)
    command = shlex.split(re.search("To see it again: (.*)", report.text)[1])
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 1
    assert "1 of 256" in again.stdout
    assert re.search("expected .*", again.stdout)[0] in report.text


@pytest.mark.parametrize(
    ("board", "scales", "expected"),
    [
        ("sm_89", (ONE, ONE), "pass"),
        ("sm_89", (torch.ones(16, 1), torch.ones(1, 16)), "fail"),
        ("sm_120", (ONE, ONE), "fail"),
    ],
)
def test_only_cublaslt_on_ada_may_join_fp8_splits_in_sixteen_bits(board, scales, expected, on):
    kernels = on(board)
    a, b = (torch.randn(16, 2048).to(E4M3) for _ in "ab")
    out = joined_splits(values_of(a), values_of(b), BF16)
    for factor, verdict in ((1, expected), (1.03, "fail")):
        kernels[aten._scaled_mm] = lambda *_, factor=factor, **__: out * factor
        assert status(lambda: torch._scaled_mm(a, b.t(), *scales, out_dtype=BF16)) == verdict


@pytest.mark.parametrize(
    ("board", "dtype", "is_allowed", "expected"),
    [
        ("sm_89", BF16, True, "pass"),
        ("sm_89", BF16, False, "fail"),
        ("sm_90", BF16, True, "fail"),
        ("sm_90", F16, True, "pass"),
        ("sm_90", F16, False, "fail"),
        ("gfx942", BF16, True, "fail"),
    ],
)
def test_a_grouped_matmul_that_loops_over_mm_follows_its_flags(board, dtype, is_allowed, expected, on):
    kernels = on(board)
    flag = f"allow_{'bf16' if dtype == BF16 else 'fp16'}_reduced_precision_reduction"
    setattr(torch.backends.cuda.matmul, flag, is_allowed)
    a, b = torch.randn(16, 512).to(dtype), torch.randn(1, 32, 512).to(dtype)
    kernels[aten._grouped_mm] = lambda *_: joined_splits(values_of(a), values_of(b[0]), dtype)
    ends = torch.tensor([16], dtype=torch.int32)
    assert status(lambda: aten._grouped_mm(a, b.mT, ends)) == expected


def test_an_f16_accumulator_is_granted_where_pytorch_is_told_to_use_one(on):
    kernels = on("sm_90")
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    a, b = torch.randn(16, 512).half(), torch.randn(1, 32, 512).half()
    out = torch.zeros(16, 32).half()
    for left, right in zip(a.double().split(16, 1), b[0].double().split(16, 1), strict=True):
        out = (out + left @ right.t()).half()
    kernels[aten._grouped_mm] = lambda *_: out
    ends = torch.tensor([16], dtype=torch.int32)
    for is_allowed, expected in ((False, "fail"), (True, "pass")):
        torch.backends.cuda.matmul.allow_fp16_accumulation = is_allowed
        assert status(lambda: aten._grouped_mm(a, b.mT, ends)) == expected


def test_flash_attention_3_never_promotes(on, monkeypatch):
    kernels = on("sm_90")
    monkeypatch.setattr(torch.nn.attention, "current_flash_attention_impl", lambda: "FA3")
    q, k = (0.3 * torch.randn(1, 1, rows, 64) for rows in (8, 4096))
    q, k, v = (each.to(E4M3) for each in (q, k, 1 + torch.rand(k.shape)))
    (out,) = quantized_attention(q, k, v, ONE, ONE, ONE, 0, False, False, scale=0.125)
    operator = aten._scaled_dot_product_flash_attention
    # On a GPU its last result, a mask for debugging, is empty.
    others = (ONE, None, None, 8, 4096, ONE, ONE, torch.empty(0))

    def job():
        operator.quantized(q, k, v, ONE, ONE, ONE)

    for factor, expected in ((1.3, "fail"), (1, "pass")):
        kernels[operator] = lambda *_, factor=factor: (out * factor, *others)
        assert status(job) == expected
    assert status(job, declare={"accumulator.promote_every": 128}) == "fail"


@pytest.mark.parametrize(("board", "expected"), [("gfx942", "pass"), ("sm_90", "fail")])
def test_only_aotriton_may_round_a_bias(board, expected, on):
    kernels = on(board)
    q, k, v = (torch.randn(1, 1, rows, 32).to(BF16) for rows in (8, 64, 64))
    bias = (20 + torch.randn(1, 1, 8, 64)).to(BF16)
    out = attention(BOARDS["gfx942"], q, k, v, bias, is_causal=False, scale=32**-0.5)
    operator = aten._scaled_dot_product_efficient_attention
    kernels[operator] = lambda *_: (out, ONE, ONE, ONE)
    assert status(lambda: operator(q, k, v, bias, False)) == expected


ROWS, DEPTH = 42, 640
# The place in memory of the scale of row r and block b, and the size of the whole, by the libraries' words.
SWIZZLES = {
    ("NO_SWIZZLE", 32): (lambda r, b: 20 * r + b, 42 * 20),
    ("SWIZZLE_32_4_4", 32): (lambda r, b: 512 * (b // 4) + 16 * (r % 32) + 4 * (r // 32) + b % 4, 128 * 20),
    ("SWIZZLE_32_8", 32): (
        lambda r, b: (
            256 * (r // 32 * 3 + b // 8) + 64 * (b % 4) + 4 * (r % 16) + b % 8 // 4 * 2 + r % 32 // 16
        ),
        64 * 24,
    ),
    ("SWIZZLE_MN_K4", 32): (lambda r, b: 4 * (44 * (b // 4) + r) + b % 4, 44 * 20),
    ("SWIZZLE_MN_K4", 128): (lambda r, b: 4 * (44 * (b // 4) + r) + b % 4, 44 * 8),
    ("SWIZZLE_128", 32): (lambda r, b: 4 * (42 * (b // 4) + r) + b % 4, 42 * 20),
    ("SWIZZLE_128", 16): (lambda r, b: 8 * (42 * (b // 8) + r) + b % 8, 42 * 40),
}


def swizzled_matmul(kernels, swizzle, width, number):
    place, size = SWIZZLES[swizzle, width]
    matrices, sides, values = [torch.randn(ROWS, DEPTH).to(E4M3) for _ in "ab"], [], []
    for matrix in matrices:
        grid = torch.randint(124, 131, (ROWS, DEPTH // width), dtype=torch.uint8)
        memory = torch.full((size,), 255, dtype=torch.uint8)
        memory[place(*np.indices(grid.shape))] = grid
        sides += [[memory.view(torch.float8_e8m0fnu)], [{16: 2, 32: 3, 128: 4}[width]], [number]]
        values.append(matrix.double() * 2 ** (grid.double() - 127).repeat_interleave(width, 1))
    out = (values[0] @ values[1].t()).to(BF16)
    kernels[aten._scaled_mm_v2] = lambda *_: out
    return out, lambda: aten._scaled_mm_v2(matrices[0], matrices[1].t(), *sides, None, BF16, [-1, -2])


@pytest.mark.parametrize(("swizzle", "width"), SWIZZLES)
def test_each_swizzle_is_read(swizzle, width, on):
    kernels = on("sm_100", release=(2, 16))
    out, job = swizzled_matmul(kernels, swizzle, width, torch.nn.functional.SwizzleType[swizzle].value)
    assert status(job, sample=False) == "pass"
    out.mul_(2)
    assert status(job) == "fail"


def test_an_unknown_swizzle_is_not_guessed(on):
    _, job = swizzled_matmul(on("sm_100", release=(2, 16)), "SWIZZLE_32_8", 32, 9)
    assert [each["reason"] for each in audited(job).results] == ["scales with the swizzle 9"]


def weak_and_strong_calls():
    """Under the bound alone, only the second of these long sums stands out from what a fast sum may lose."""
    a, b = (torch.randn(16, 2048) for _ in "ab")
    pairs = [(a.to(E4M3), b.to(E4M3)), (a.abs().to(E4M3), b.abs().to(E4M3))]
    return [
        lambda a=a, b=b: torch._scaled_mm(a, b.t(), ONE, ONE, out_dtype=BF16, use_fast_accum=True)
        for a, b in pairs
    ]


def test_a_place_where_zeros_would_pass_is_not_green_beside_one_that_passes(on):
    on("sm_90")[aten._scaled_mm] = lambda *_, **__: torch.full((16, 16), 2.0**-20, dtype=BF16)
    weak, _ = weak_and_strong_calls()

    def job():
        torch.ones(8).to(E4M3)
        weak()

    with (
        pytest.raises(fpconform.WeakVerdictError, match="drop worst_case"),
        fpconform.audit(worst_case=True) as report,
    ):
        job()
    assert report.text.splitlines()[-1].startswith("TOO WEAK")
    assert "first wrong call" not in report.text
    assert (report.exit_code, report.layers[0].status) == (1, "weak")
    assert audited(job, worst_case=True, allow_weak=True)
    assert status(job) == "fail"


def test_one_strong_call_settles_a_place_unless_each_must_catch_an_error(on):
    on("sm_90")
    weak, strong = weak_and_strong_calls()
    for settings, expected in (({}, "pass"), ({"must_catch": 0.9}, "fail")):
        assert status(lambda: (weak(), strong()), worst_case=True, sample=False, **settings) == expected

"""The paths that replays take for large tensors must give what PyTorch's plain operators do."""

import pytest
import torch
from torch.nn import functional

from fpconform import _core
from fpconform._replay import doubles, instruction, sums
from fpconform._replay.judging import Reference
from fpconform._replay.program import Program
from fpconform._replay.run import Run


def drawn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def runs_of(reference):
    """Returns the program, and the output of its exact run and of two replays."""
    record = Reference(reference).record
    program = Program(record, [each.dtype for each in record.outputs.values()], _core.Arithmetic([]), {})
    return program, [Run(program, replay).outputs()[0] for replay in (None, 0, 3)]


def assert_same_runs(fast, plain):
    for one, other in zip(fast, plain, strict=True):
        torch.testing.assert_close(one, other, rtol=1e-12, atol=1e-12, equal_nan=True)
    assert not torch.allclose(fast[0], fast[1], rtol=1e-12, atol=1e-12, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_thin_product_is_the_float64_product(dtype, is_transposed, monkeypatch):
    rows, bias = drawn(3, 39, dtype=dtype), drawn(2100, dtype=dtype)
    matrix = (
        drawn(2100, 45, dtype=dtype).T[2:41] if is_transposed else drawn(39, 2111, dtype=dtype)[:, 5:2105]
    )
    matrix[7, :4] = torch.tensor([torch.inf, -torch.inf, torch.nan, torch.finfo(dtype).max])
    matrix[:, 4] = -torch.finfo(dtype).smallest_normal / 4

    for reference in (lambda: rows[:1] @ matrix, lambda: torch.addmm(bias, rows, matrix, alpha=0.5, beta=3)):
        program, thin = runs_of(reference)
        assert program.instructions[0].narrow_operand is not None
        with monkeypatch.context() as patch:
            patch.setattr(sums, "_MOST_THIN_ROWS", 0)
            plain = runs_of(reference)[1]
        assert_same_runs(thin, plain)
        torch.testing.assert_close(thin[0][:, 4], plain[0][:, 4], rtol=1e-12, atol=0)


def test_large_results_are_those_of_the_plain_operators(monkeypatch):
    q, k, v = drawn(2, 24, 16), drawn(2, 40, 16), drawn(2, 40, 8)

    def reference():
        logits = (q @ k.mT).float().mT.mul(0.3).mT
        return functional.silu(logits.softmax(-1).bfloat16() @ v).square().cumsum(-1)

    plain = runs_of(reference)[1]
    shapes = []

    def large_doubles(shape, strides, make=doubles.large_doubles):
        shapes.append(tuple(shape))
        return make(shape, strides).fill_(torch.nan)

    for module in (doubles, instruction, sums):
        monkeypatch.setattr(module, "LEAST_LARGE", 1)
    for module in (doubles, instruction):
        monkeypatch.setattr(module, "LEAST_REUSED", 1)
        monkeypatch.setattr(module, "large_doubles", large_doubles)
    assert_same_runs(runs_of(reference)[1], plain)
    assert {(2, 24, 40), (2, 40, 24), (2, 24, 8)} <= set(shapes)


def test_a_loop_that_reuses_its_memory_gives_the_same(monkeypatch):
    x = drawn(6, 8, 8)

    def reference():
        states, constant = [x[0]], x[1].double().abs()
        for each in x:
            halved = (states[-1] * constant).bfloat16() * 0.51
            states.append(
                functional.silu(halved + halved.T) * each + states[len(states) // 2].float().bfloat16()
            )
        return torch.stack(states[::2])

    plain = runs_of(reference)[1]
    taken = []

    def take(spares, view, take=doubles.Spares.take):
        taken.append(take(spares, view))
        return taken[-1]

    for module in (doubles, instruction):
        monkeypatch.setattr(module, "LEAST_REUSED", 1)
    monkeypatch.setattr(doubles.Spares, "take", take)
    assert_same_runs(runs_of(reference)[1], plain)
    assert any(each is not None for each in taken)


def test_a_convolution_of_some_images_at_a_time_is_that_of_all(monkeypatch):
    images, weight, bias = drawn(5, 4, 9, 9), drawn(6, 4, 3, 3), drawn(6)
    plain = runs_of(lambda: functional.conv2d(images, weight, bias))[1]
    monkeypatch.setattr(sums, "_MOST_PATCH_ELEMENTS", 2 * 49 * 36)
    assert_same_runs(runs_of(lambda: functional.conv2d(images, weight, bias))[1], plain)

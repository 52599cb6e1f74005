"""A check that grossly wrong outputs would have passed does not end green."""

import subprocess

import pytest
import safetensors.torch
import torch

import fpconform

LOOSE = {"accumulator": "hopper-fp8", "worst_case": True}


def product(k):
    generator = torch.Generator().manual_seed(2)
    a, b = (torch.randn(rows, k, generator=generator).to(torch.float8_e4m3fn) for rows in (8, 12))
    return {"out": (a.double() @ b.double().t()).bfloat16(), "a": a, "b": b}


def test_a_weak_verdict_raises_and_says_what_would_be_stronger():
    right = product(8192)
    zeros = right | {"out": torch.zeros_like(right["out"])}
    with pytest.raises(
        fpconform.WeakVerdictError, match=r"would accept zero(.|\n)*drop worst_case.* then fail"
    ):
        fpconform.assert_conforms(**zeros, **LOOSE)
    with pytest.raises(
        fpconform.WeakVerdictError, match=r"accumulator=fp32.* then pass(.|\n)*allow_weak=True"
    ):
        fpconform.assert_conforms(**right, **LOOSE)
    with pytest.warns(fpconform.WeakVerdictWarning):
        verdict = fpconform.assert_conforms(**zeros, **LOOSE, allow_weak=True)
    assert (verdict.status, verdict.is_too_weak) == ("weak", True)


def test_allow_weak_lets_no_wrong_output_through():
    wrong = product(64)
    wrong["out"] *= 2
    with pytest.raises(fpconform.ConformanceError) as raised:
        fpconform.assert_conforms(**wrong, allow_weak=True)
    assert not isinstance(raised.value, fpconform.WeakVerdictError)


def test_zeros_that_are_the_one_right_value_do_not_raise():
    x = torch.zeros(16).to(torch.float8_e4m3fn)
    with pytest.warns(fpconform.WeakVerdictWarning, match="every output is zero"):
        assert not fpconform.assert_conforms(torch.zeros(16), x=x).is_too_weak
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(torch.full((16,), 1e-30), x=x)


def test_outputs_that_accept_anything_are_counted_apart():
    # No specification says what a negative number is in E8M0.
    x = torch.tensor([1.0, -1.0, -2.0, -4.0])
    out = torch.tensor([127, 3, 99, 200], dtype=torch.uint8).view(torch.float8_e8m0fnu)
    with pytest.raises(fpconform.WeakVerdictError, match="give finite inputs whose results stay in range"):
        fpconform.assert_conforms(out, x=x)
    with pytest.warns(fpconform.WeakVerdictWarning):
        verdict = fpconform.assert_conforms(out, x=x, allow_weak=True)
    assert (verdict.outputs, verdict.unjudged) == (1, 3)


def test_in_verify_a_pass_hides_no_weak_dump(tmp_path):
    def exit_code(*arguments):
        command = ["fpconform", "verify", "--accumulator", "hopper-fp8", "--worst-case", *arguments]
        return subprocess.run(command, cwd=tmp_path).returncode

    for name, k in (("short", 32), ("long", 8192)):
        safetensors.torch.save_file(product(k), tmp_path / f"{name}.safetensors")
    assert [exit_code(name) for name in ("short.safetensors", "long.safetensors", ".")] == [0, 77, 1]
    assert exit_code(".", "--allow-weak") == 0

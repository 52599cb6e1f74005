"""What a declaration means in any order and front end, and what a device gives by default."""

import itertools
import json
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import fpconform
from fpconform._declaring import Declaring
from fpconform._verify import verify_arguments

CASE = "neg/e4m3/rne-sat/every-code"


def declared_in_python(**arguments):
    report = fpconform.check(lambda x: -x, CASE, **arguments)
    return json.loads(report.json)["backends"][0]["declaration"]


def declared_by_flags(folder, flags):
    dump = folder / "dump.safetensors"
    safetensors.torch.save_file({"x": torch.ones(4), "out": torch.ones(4).to(torch.float8_e4m3fn)}, dump)
    subprocess.run(["fpconform", "verify", dump, "--json", folder / "run.json", *flags], check=True)
    return json.loads((folder / "run.json").read_text())["backends"][0]["declaration"]


def file_with(folder, *lines):
    path = folder / "kernel.toml"
    path.write_text("\n".join(["format = 1", *lines]))
    return path


def test_no_order_of_keys_drops_one(tmp_path):
    keys = {"accumulator.promote_every": 32, "accumulator": "ada-fp8", "like": "fbgemm-blockwise"}
    for order in itertools.permutations(keys.items()):
        file = file_with(tmp_path, *(f'"{key}" = "{value}"' for key, value in order))
        flags = [word for key, value in order for word in ("--declare", f"{key}={value}")]
        declaration = declared_in_python(declare=dict(order))
        assert [
            declaration[key] for key in ("accumulator.name", "accumulator.promote_every", "scale_order")
        ] == ["ada-fp8", "32", "ratio"]
        assert declared_in_python(declare=file) == declaration
        assert declared_by_flags(tmp_path, flags) == declaration


@pytest.mark.parametrize("lines", [[], ['accumulator.name = "hopper-fp8"']])
def test_naming_the_accumulator_keeps_the_parameters_of_a_file(tmp_path, lines):
    file = file_with(tmp_path, "accumulator.promote_every = 32", *lines)
    declaration = declared_in_python(declare=file, accumulator="hopper-fp8")
    assert declaration["accumulator.promote_every"] == "32"
    assert declared_by_flags(tmp_path, ["--accumulator", "hopper-fp8", "--declare", file]) == declaration
    assert declared_in_python(declare=file, accumulator="hopper-fp8:64")["accumulator.promote_every"] == "64"


def test_what_can_be_read_in_two_ways_is_refused(tmp_path):
    file = file_with(tmp_path, 'accumulator.name = "ada-fp8"', "accumulator.terms = 4")
    for arguments, words in [
        ({"declare": file, "accumulator": "hopper-fp8"}, "is for the accumulator ada-fp8"),
        ({"declare": {"accumulator": "ada-fp8"}, "accumulator": "hopper-fp8"}, "contradicts"),
        ({"declare": {"sums": "bounded"}, "worst_case": True}, "contradicts"),
        ({"like": ["cublaslt", "marlin"]}, "in the preset marlin: keep one, or declare that key yourself"),
    ]:
        with pytest.raises(fpconform.UsageError, match=words):
            declared_in_python(**arguments)
    assert declared_in_python(like=["cublaslt", "marlin"], accumulator="cdna3")["bias"] == "after-rounding"


@pytest.mark.parametrize(
    ("users", "name", "interval"),
    [
        ({}, "sm_90", "0"),
        ({"like": "splits-in-bf16", "worst_case": True}, "sm_90", "0"),
        ({"declare": {"accumulator.promote_every": 64}}, "sm_90", "64"),
        ({"like": "cublaslt"}, "hopper-fp8", "128"),
    ],
)
def test_what_a_call_implies_stands_between_the_device_and_the_user(tmp_path, users, name, interval):
    declaring = Declaring(**users, implied={"accumulator.promote_every": 0})
    x = np.ones(4, ml_dtypes.float8_e4m3fn)
    _, report = verify_arguments({"out": -x, "x": x, "op": "neg", "ran_on": "sm_90"}, declaring)
    declaration = json.loads(report)["backends"][0]["declaration"]
    assert (declaration["accumulator.name"], declaration["accumulator.promote_every"]) == (name, interval)
    assert declared_by_flags(tmp_path, declaring.flags("sm_90")) == declaration


def joined_in_f16(a, b):
    total = 0
    for x, y in zip(a.chunk(16, 1), b.chunk(16, 1), strict=True):
        total = total + (x.float() @ y.float().t()).half()
    return total


def operands(dtype, k):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(rows, k, generator=generator).to(dtype) for rows in (16, 24)]


@pytest.mark.parametrize("board", ["sm_89", "sm_90", "gfx950"])
def test_f16_operands_are_not_granted_the_bits_of_the_fp8_unit(plug_in, board):
    a, b = operands(torch.float16, 2048)
    right, split = (a.double() @ b.double().t()).half(), joined_in_f16(a, b)
    plug_in(board)
    assert fpconform.assert_conforms(right.to("cuda"), a=a, b=b).status == "pass"
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(split.to("cuda"), a=a, b=b)
    assert fpconform.assert_conforms(split.to("cuda"), a=a, b=b, like="splits-in-f16").status == "pass"


def test_one_call_of_check_judges_each_case_by_its_own_unit(plug_in):
    def on_the_fp8_unit(a, b, out_dtype):
        a, b = a.cpu().double(), b.cpu().double()
        last_place = 2.0 ** (torch.frexp(a @ b.t())[1] - 14)
        return ((a @ b.t() / last_place).trunc() * last_place).to(out_dtype)

    plug_in("sm_90")
    patterns = ["matmul/e4m3-e4m3-f32/unscaled/random", "matmul/f16-f16-f32/unscaled/random"]
    report = fpconform.check(on_the_fp8_unit, *patterns, device="cuda", shrink=False, raising=False)
    statuses = {(each["case"].split("/")[1], each["status"]) for each in report.results}
    assert ("f16-f16-f32", "fail") in statuses
    assert {status for family, status in statuses if family == "e4m3-e4m3-f32"} == {"pass"}
    assert fpconform.cases(*patterns, device="cuda") == [each["case"] for each in report.results]


def test_ran_on_gives_the_same_default_in_python_and_in_verify(tmp_path):
    def exit_code(*flags, **tensors):
        safetensors.torch.save_file(tensors, tmp_path / "dump.safetensors")
        return subprocess.run(["fpconform", "verify", tmp_path / "dump.safetensors", *flags]).returncode

    a, b = operands(torch.float8_e4m3fn, 512)
    out = fpconform.reference.matmul(a, b, torch.float32, accumulator="sm_90")
    assert fpconform.assert_conforms(out, a=a, b=b, ran_on="sm_90").status == "pass"
    assert [exit_code(*flags, out=out, a=a, b=b) for flags in ([], ["--ran-on", "sm_90"])] == [1, 0]
    a, b = operands(torch.float16, 2048)
    assert exit_code("--ran-on", "sm_90", out=joined_in_f16(a, b), a=a, b=b) == 1


def test_sums_that_were_never_promoted_name_their_preset_in_the_first_line():
    a, b = operands(torch.float8_e4m3fn, 4096)
    out = fpconform.reference.matmul(a, b, torch.bfloat16, like="triton-dot")
    with pytest.raises(fpconform.ConformanceError, match=r'^[^\n]*like="triton-dot"'):
        fpconform.assert_conforms(out, a=a, b=b, ran_on="sm_90")
    assert fpconform.assert_conforms(out, a=a, b=b, ran_on="sm_90", like="triton-dot").status == "pass"

"""The testbench kit from Python, and exception flags through each front end."""

import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fpconform
from fpconform.testbench import FOLDER, Flags, Instruction

UNDERFLOW = "convert/f32-e5m2/rne-nosat/underflow"
TWO_TERMS = {"accumulator.terms": 2, "accumulator.format": "f16"}


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "fpconform", *map(str, words)], capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def cast(x, tininess="after-rounding"):
    instruction = Instruction("convert/f32-e5m2", tininess=tininess)
    results = np.array([instruction(code) for code in x.view(np.uint32).flat], np.uint8)
    return results[:, 0].reshape(x.shape).view(ml_dtypes.float8_e5m2), results[:, 1].reshape(x.shape)


def test_an_instruction_takes_words_or_lists_of_codes():
    dot = Instruction("matmul/e5m2-e5m2-f16", declare=TWO_TERMS)
    assert dot(0x0C10, 0x3C3C, 0x3C00) == (0x3C01, Flags.INEXACT)
    assert dot([0x10, 0x0C], np.array([0x3C, 0x3C]), 0x3C00) == (0x3C01, Flags.INEXACT)
    dot.check(0x0C10, 0x3C3C, 0x3C00, result=0x3C01)
    with pytest.raises(AssertionError, match=r"0x3c00 \(1\), where 0x3c01.*operands 0xc10, 0x3c3c, 0x3c00"):
        dot.check(0x0C10, 0x3C3C, 0x3C00, result=0x3C00, flags=1)
    assert Instruction("div/e5m2")(0x3C, 0x80) == (0xFC, Flags.DIVIDE_BY_ZERO)


def test_a_function_with_a_bound_accepts_its_neighbours_only():
    exp = Instruction("exp/e4m3-f32")
    code = exp(0x38).code
    assert code == np.float32(np.e).view(np.uint32)
    assert [bool(exp.fault(0x38, result=code + step, flags=31)) for step in (0, 4, 64)] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "operands", [(1, 1), (1 << 16, 1, 0), (-1, 1, 0), ([1], 1, 0), ([1, 256], 1, 0), (1, 1, 1 << 32)]
)
def test_a_bad_operand_is_no_verdict(operands):
    with pytest.raises(fpconform.UsageError):
        Instruction("matmul/e5m2-e5m2-f16", declare=TWO_TERMS).fault(*operands, result=0)


def test_the_command_names_the_kit():
    code, text = command("testbench")
    assert code == 0
    assert FOLDER.samefile(text.strip())
    assert (FOLDER / "fpconform_pkg.sv").is_file()
    assert (FOLDER / "fpconform" / "testbench.h").is_file()


def test_a_kernel_gets_flags_only_if_it_opts_in():
    limits = fpconform.Limits(understands=["flags"])
    fpconform.check(lambda x: cast(x), UNDERFLOW, limits=limits)
    fpconform.check(lambda x: cast(x, "before-rounding"), UNDERFLOW, limits=limits)
    with pytest.raises(
        fpconform.ConformanceError, match=r"underflow-flag(.|\n)*right for tininess=after-rounding"
    ):
        fpconform.check(lambda x: cast(x), UNDERFLOW, limits=limits, declare={"tininess": "before-rounding"})
    with pytest.raises(fpconform.ConformanceError, match="understands"):
        fpconform.check(lambda x: cast(x), UNDERFLOW)

    def released(x, flags=7):
        assert flags == 7
        return cast(x)[0]

    fpconform.check(released, UNDERFLOW, limits=fpconform.Limits(understands=["*"]))

    def forgetful(x, out, flags):
        out[...] = cast(x)[0]

    with pytest.raises(fpconform.ConformanceError, match="flags were never written"):
        fpconform.check(forgetful, UNDERFLOW)


def test_one_rule_of_tininess_must_fit_all_flags():
    x = np.float32([1, 2, 2**-14 - 2**-20, 2**-14 - 2**-21])
    out, flags = cast(x)
    fpconform.assert_conforms(out, x=x, flags=flags)
    flags[3] |= Flags.UNDERFLOW
    with pytest.raises(fpconform.ConformanceError, match="exception flags are not"):
        fpconform.assert_conforms(out, x=x, flags=flags)
    with pytest.raises(fpconform.UsageError, match=r"exception flags are u8 \[4\]"):
        fpconform.assert_conforms(out, x=x, flags=flags[:3])


def test_a_matmul_has_flags_only_on_a_model():
    a = np.array([[2**-11, 2**-12], [1, 1], [49152, 49152]], ml_dtypes.float8_e5m2)
    tensors = {"a": a, "b": np.ones_like(a[:1]), "c": np.ones((3, 1), np.float16)}
    out = np.float16([[1 + 2**-10], [3], [np.inf]])
    flags = np.uint8([[1], [0], [5]])
    exact = {**TWO_TERMS, "sums": "bit-exact"}
    assert fpconform.assert_conforms(out, flags=flags, declare=exact, **tensors).status == "pass"
    with pytest.raises(fpconform.ConformanceError, match="overflow flag is missing in 1 of 3"):
        fpconform.assert_conforms(out, flags=flags & 1, declare=exact, **tensors)
    with pytest.raises(fpconform.WeakVerdictError, match="only bit-exact sums have flags"):
        fpconform.assert_conforms(out, flags=flags, declare=TWO_TERMS, **tensors)


def test_expected_hex_files_pass_and_a_changed_flag_fails(tmp_path):
    assert command("export", UNDERFLOW, "--expected", "--hex", "--to", tmp_path)[0] == 0
    [case] = tmp_path.iterdir()
    assert command("verify", tmp_path)[0] == 77
    shutil.copy(case / "expected" / "out.hex", case)
    assert command("verify", tmp_path)[0] == 0
    assert "no tensor flags" in command("verify", tmp_path, "--set", "outputs=out,flags")[1]
    shutil.copy(case / "expected" / "flags.hex", case)
    assert command("verify", tmp_path, "--set", "outputs=out,flags")[0] == 0
    assert "02" in (case / "expected" / "flags_open.hex").read_text().split()
    (case / "flags.hex").write_text((case / "flags.hex").read_text().replace("03", "02", 1))
    code, text = command("verify", tmp_path)
    assert (code, "the inexact flag is missing in 1 of" in text) == (1, True)


def test_expected_outputs_pass_in_every_operation(tmp_path):
    ids = {each.partition("/")[0]: each for each in reversed(command("list", "--tier", "smoke")[1].split())}
    code, text = command("export", *ids.values(), "--expected", "--to", tmp_path)
    assert (code, "another value is right too" in text) == (0, True)
    assert command("verify", tmp_path)[0] == 77
    for file in tmp_path.glob("*.expected.safetensors"):
        shutil.copy(file, str(file).replace(".expected.", ".out."))
    code, text = command("verify", tmp_path, "--require-outputs", "--set", "unused=*_open")
    assert code == 0, text

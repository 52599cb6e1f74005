import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fpconform

E4M3 = ml_dtypes.float8_e4m3fn
CAST = "convert/f32-e4m3/rne-nosat"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def operands(m=6, n=10, k=64):
    random = np.random.default_rng(1)
    return random.normal(size=(m, k)).astype(E4M3), random.normal(size=(n, k)).astype(E4M3)


def test_a_right_cast_passes_and_one_through_f16_is_named():
    report = fpconform.check(lambda x: x.astype(E4M3), CAST, limits=fpconform.Limits(strides=True))
    assert {result["status"] for result in report.results} == {"pass"}
    assert "guard-zones" not in report.results[0]["checks"]
    with pytest.raises(fpconform.ConformanceError, match="rounded-through-f16"):
        fpconform.check(lambda x: x.astype(np.float16).astype(E4M3), CAST)


def test_a_kernel_that_writes_into_out_gets_the_memory_checks():
    def drops_tail(x, out):
        whole = x.shape[-1] // 4 * 4
        out[..., :whole] = x[..., :whole].astype(E4M3)

    with pytest.raises(fpconform.ConformanceError, match="never written"):
        fpconform.check(drops_tail, CAST)
    assert fpconform.check(drops_tail, CAST, limits=fpconform.Limits(k=4))


def test_a_kernel_that_changes_its_input_fails():
    def clobbers(x):
        out = x.astype(E4M3)
        x[0] = 7
        return out

    with pytest.raises(fpconform.ConformanceError, match="changed its input"):
        fpconform.check(clobbers, f"{CAST}/ties")


def test_declining_everything_is_a_skip_and_never_a_pass():
    def declines(x):
        raise NotImplementedError("not today")

    with pytest.raises(fpconform.NothingJudged, match="not today"):
        fpconform.check(declines, CAST)
    assert not fpconform.check(declines, CAST, raising=False)


def test_an_exception_or_a_wrong_dtype_fails_and_an_interrupt_stops():
    with pytest.raises(fpconform.ConformanceError, match="ZeroDivisionError"):
        fpconform.check(lambda x: 1 / 0, CAST)
    with pytest.raises(fpconform.ConformanceError, match="returned out as float32"):
        fpconform.check(lambda x: x, CAST)
    calls = []

    def interrupted(x):
        calls.append(x)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fpconform.check(interrupted, CAST)
    assert len(calls) == 1


@pytest.mark.parametrize("rule", ["floor", "ceil", "rceil", "even"])
def test_the_quantize_reference_passes_the_suite_under_its_own_rule_alone(rule):
    def kernel(x):
        return fpconform.reference.quantize(x, "e4m3", block=(1, 32), scale_rule=rule)

    assert fpconform.check(kernel, f"quantize/bf16-e4m3/mx32-{rule}")
    other = "ceil" if rule == "floor" else "floor"
    assert fpconform.check(kernel, f"quantize/bf16-e4m3/mx32-{other}", raising=False).exit_code == 1


def test_the_references_round_once():
    assert fpconform.reference.convert([1.0625001, 500], "fp8", overflow="saturate").tolist() == [1.125, 448]
    # 2^30 + 2^22 + 2^-32 is just above a tie of bf16, and float64 loses the last term.
    a = np.array([[2.0**15, 2.0**11, 2.0**-16]]).astype(ml_dtypes.float8_e5m2)
    assert fpconform.reference.matmul(a, a, ml_dtypes.bfloat16).item() == 2**30 + 2**23


def test_assert_conforms_takes_any_strides_and_either_layout():
    a, b = operands()
    out = (a.astype(np.float32) @ b.astype(np.float32).T * np.float32(0.1)).astype(ml_dtypes.bfloat16)
    assert fpconform.assert_conforms(out, a=a, b=b, scale_a=0.1).status == "pass"
    assert fpconform.assert_conforms(out[::-2], a=a[::-2], b=b.T, scale_a=0.1).outputs == 30
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(out, a=a, b=b, scale_a=0.101)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_anything_with_dlpack_is_taken():
    x = np.linspace(-3, 3, 24, dtype=np.float32).reshape(4, 6).T
    assert fpconform.assert_conforms(OnlyDlpack(x.astype(np.float16)), x=OnlyDlpack(x)).outputs == 24
    assert fpconform.check(lambda x: OnlyDlpack(x.astype(np.float32)), "convert/e4m3-f32")


def test_doubts_and_slips_are_errors():
    a, b = operands(n=64)
    out = np.zeros((6, 64), np.float32)
    with pytest.raises(fpconform.UsageError, match="b_layout='nk' or b_layout='kn'"):
        fpconform.assert_conforms(out, a=a, b=b)
    with pytest.raises(fpconform.UsageError, match="scale_result has no part"):
        fpconform.assert_conforms(out, a=a, b=b, b_layout="nk", scale_result=2.0)
    with pytest.raises(fpconform.UsageError, match="e3m4ieee, e3m4fn or e3m4fnuz"):
        fpconform.assert_conforms(out.astype(np.uint8), x=out, out_format="e3m4")
    with pytest.raises(fpconform.UsageError, match="matches no case"):
        fpconform.cases("matmul/e4m4")


def test_a_verdict_that_proves_little_raises():
    a, b = operands(k=8192)
    zeros = np.zeros((6, 10), np.float32)
    with pytest.raises(fpconform.WeakVerdictError):
        fpconform.assert_conforms(zeros, a=a, b=b, accumulator="hopper-fp8", worst_case=True)
    with pytest.raises(fpconform.ConformanceError, match="all-zero"):
        fpconform.assert_conforms(zeros, a=a, b=b, accumulator="hopper-fp8")


def test_pytorch_is_not_needed():
    script = "import sys, fpconform; fpconform.check(lambda x: x.astype('float32'), 'convert/e4m3-f32')"
    subprocess.run([sys.executable, "-c", script + "; assert 'torch' not in sys.modules"], check=True)


def test_shapes_and_explore_reach_what_no_tier_lists():
    def wrong_at_777(x):
        return (x * (3 if x.size == 777 else 1)).astype(E4M3)

    pattern = f"{CAST}/shapes"
    assert fpconform.check(wrong_at_777, pattern)
    with pytest.raises(fpconform.ConformanceError, match="passes at K = 776, fails at 777"):
        fpconform.check(wrong_at_777, pattern, shapes=[(777,)])
    (result,) = fpconform.check(wrong_at_777, pattern, shapes="777", shrink=False, raising=False).results
    assert result["cause"]["id"] == "off-by-factor"
    assert "reproducer" not in result
    assert fpconform.cases(pattern, shapes=(3, 5)) == [f"{pattern}/3x5"]
    assert len(fpconform.cases(pattern, explore=5, seed=2)) == len(fpconform.cases(pattern)) + 5


def test_slips_in_the_arguments_of_check_are_named():
    with pytest.raises(fpconform.UsageError, match="layout for scaleb"):
        fpconform.check(lambda x: -x, "neg/e4m3", limits=fpconform.Limits(layouts={"scaleb": "transposed"}))
    with pytest.raises(fpconform.UsageError, match="argument of its own"):
        fpconform.check(lambda x: -x, ["neg/e4m3"])

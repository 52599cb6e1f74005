"""The backend `torch` on stand-ins for GPUs."""

import fnmatch
import importlib.machinery
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from gpu_stand_in import BOARDS

from fpconform import _core
from fpconform._kernel import OK, UNAVAILABLE
from fpconform._report import Report
from fpconform._torch.worker import TorchAdapter

FP8 = "matmul/e4m3-e4m3-bf16"
NEUTRAL = f"{FP8}/tensor/neutral"


def facts_of(route, key):
    status, facts = TorchAdapter().open(route, 0)
    assert status == OK, facts
    return [value for name, value in facts if name == key]


def run(route, *patterns, without=("takes",), **settings):
    """The engine lists the whole suite to check `takes`, so only the tests of that pay for it."""
    adapter = TorchAdapter()
    status, facts = adapter.open(route, 0)
    adapter.open = lambda *_: (status, [fact for fact in facts if fact[0] not in without])
    return Report(*_core.run(adapter, list(patterns), [("shrink", "False"), *settings.items()], ("", "")))


def statuses(report):
    return {result["status"] for result in report.results}


def declines(report, words):
    return statuses(report) == {"unsupported"} and all(words in each["reason"] for each in report.results)


@pytest.fixture
def flash_attention_3(monkeypatch):
    """What its package does when it is imported."""
    module = types.ModuleType("flash_attn_interface")
    module.__spec__ = importlib.machinery.ModuleSpec(module.__name__, None)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(torch.ops, "flash_attn_3", types.SimpleNamespace(fwd=id, bwd=id), raising=False)
    yield
    torch.nn.attention.restore_flash_attention_impl(_raise_warn=False)


@pytest.mark.usefixtures("flash_attention_3")
@pytest.mark.parametrize(
    ("board", "routes"),
    [
        ("sm_89", "eager scaled scaled-fast"),
        ("sm_90", "eager scaled scaled-fast blocks fa3"),
        ("sm_120", "eager scaled scaled-fast blocks"),
        ("gfx942", "eager scaled"),
        ("gfx950", "eager scaled blocks"),
        ("gfx1201", "eager scaled"),
        ("gfx1250", "eager scaled blocks"),
    ],
)
def test_each_gpu_has_its_routes_and_they_take_what_they_document(board, routes, plug_in):
    plug_in(board)
    assert facts_of("", "route") == routes.split()
    for route in [*routes.split(), "cuda"]:
        documented, takes = facts_of(route, "documented"), facts_of(route, "takes")
        assert documented
        assert all(any(fnmatch.fnmatch(each, f"{start}/*") for start in takes) for each in documented)


@pytest.mark.usefixtures("flash_attention_3")
@pytest.mark.parametrize(
    ("board", "routes"),
    [
        ("sm_90", "scaled blocks fa3"),
        ("sm_120", "scaled-fast blocks"),
        ("gfx942", "cuda"),
        ("gfx950", "eager scaled blocks"),
        ("gfx1250", "scaled blocks"),
    ],
)
def test_each_route_meets_its_required_target(board, routes, plug_in, monkeypatch):
    plug_in(board)
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", board)
    for route in routes.split():
        report = run(route, *facts_of(route, "documented"), "!*/shapes")
        assert report, report.text
        assert statuses(report) == {"pass"}


def test_a_required_target_is_unmet_if_its_matmul_is_refused(plug_in, monkeypatch):
    plug_in("gfx942").operators[torch._scaled_mm] = raising(
        RuntimeError("could not find valid hipblaslt solution")
    )
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", "gfx942")
    assert run("scaled", *facts_of("scaled", "documented")).exit_code == 3


@pytest.mark.parametrize(
    ("board", "other"), [("sm_90", "e4m3fnuz"), ("gfx942", "e4m3"), ("gfx950", "e4m3fnuz")]
)
def test_the_other_kind_of_fp8_is_cast_but_not_multiplied(board, other, plug_in):
    plug_in(board)
    patterns = [f"matmul/{other}-{other}-bf16/row/neutral", f"grouped-matmul/{other}-{other}-bf16/row/random"]
    assert declines(run("cuda", *patterns), f"and not {other}")
    assert statuses(run("cuda", f"convert/{other}-f32/rne-nosat/every-code")) == {"pass"}


def raising(error):
    def operator(*_, **__):
        raise error

    return operator


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("fail", "cutlass cannot run, error 7"),
        ("fail", "cutlass cannot initialize"),
        ("fail", "Failed to run CUTLASS Grouped GEMM kernel."),
        ("fail", "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
        ("fail", "CUDA driver error: invalid argument"),
        ("fail", "HIP error: invalid device function"),
        ("fail", "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling cublasLtMatmul with transpose_mat1 t"),
        ("fail", 'false INTERNAL ASSERT FAILED at "CUDADataType.h":98'),
        ("fail", "something that no release has said yet"),
        ("unsupported", "cutlass cannot implement"),
        ("unsupported", "CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `CUBLAS_STATUS_NOT_SUPPORTED`"),
        (
            "unsupported",
            "CUDA error: HIPBLAS_STATUS_INVALID_VALUE when calling `hipblasLtMatmulAlgoGetHeuristic(",
        ),
        ("unsupported", "Rowwise scaling is not currently supported on your device"),
        ("unsupported", "self.size(0) needs to be greater than 16, but got 1"),
        ("skipped", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        ("skipped", "HIP out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 1.00 GiB"),
    ],
)
def test_a_failed_launch_is_no_refusal(status, message, plug_in):
    plug_in("sm_90").operators[torch._scaled_mm] = raising(RuntimeError(message))
    (result,) = run("scaled", NEUTRAL).results
    assert result["status"] == status
    assert message[:20] in result["reason"]


def test_a_case_that_does_not_fit_is_skipped_and_the_cache_is_freed(plug_in):
    gpu = plug_in("sm_90")
    gpu.capacity = gpu.free = 100_000
    report = run("scaled", NEUTRAL, f"{FP8}/tensor/code-pairs", f"{FP8}/tensor/mixed")
    assert [each["status"] for each in report.results if "code-pairs" not in each["case"]] == ["pass", "pass"]
    (large,) = (each for each in report.results if "code-pairs" in each["case"])
    assert large["status"] == "skipped"
    assert "does not fit the memory of cuda:0: CUDA out of memory" in large["reason"]
    assert gpu.free == gpu.capacity


def test_blocks_are_never_credited_with_a_row_wise_call(plug_in):
    gpu = plug_in("sm_90")
    blocks, rows = (f"{FP8}/{scaling}/k-tail/16x16x128" for scaling in ("1x128", "row"))
    for route, expected, recipe in [("cuda", rows, "row"), ("blocks", blocks, "1x128")]:
        gpu.blas.calls.clear()
        report = run(route, blocks, rows, without=())
        assert [each["case"] for each in report.results if each["status"] == "pass"] == [expected]
        assert set(gpu.blas.calls) == {recipe}


FAMILIES = [
    ("sm_90", "scaled", f"{FP8}/row"),
    ("sm_90", "blocks", f"{FP8}/1x128"),
    ("sm_90", "blocks", f"{FP8}/1x128-128x128"),
    ("sm_100", "blocks", f"{FP8}/mx32"),
    ("sm_100", "blocks", "matmul/e2m1-e2m1-bf16/mx32"),
    ("sm_120", "blocks", "matmul/e2m1-e2m1-bf16/nvfp4"),
    ("gfx950", "blocks", "matmul/e2m1-e2m1-bf16/mx32"),
    ("gfx1250", "blocks", f"{FP8}/mx32"),
    ("gfx1250", "blocks", "matmul/e2m1-e2m1-bf16/nvfp4"),
]


@pytest.mark.parametrize(("board", "route", "family"), FAMILIES)
def test_ragged_cases_are_fitted_and_their_scales_arrive_in_place(board, route, family, plug_in):
    gpu = plug_in(board)
    report = run(route, *(f"{family}/{each}" for each in ("ragged", "mixed")))
    assert statuses(report) == {"pass"}, report.text

    operator = torch._scaled_mm if route == "scaled" else torch._scaled_mm_v2
    right = gpu.operators[operator]
    gpu.operators[operator] = lambda a, b, *rest, **options: right(
        a.view(torch.uint8).roll(1, 0).view(a.dtype), b, *rest, **options
    )
    assert statuses(run(route, f"{family}/mixed")) == {"fail"}


@pytest.mark.parametrize(
    ("board", "build", "family", "reason"),
    [
        ("sm_90", {"toolkit": (12, 8)}, f"{FP8}/1x128", "requires cublasLt >= 12.9"),
        ("sm_100", {"release": (2, 9)}, f"{FP8}/mx32", "from PyTorch 2.10 on"),
        ("gfx1250", {"release": (2, 15)}, f"{FP8}/mx32", "lacks the scale layout"),
    ],
)
def test_a_build_without_block_scales_says_so_and_is_not_held_to_them(board, build, family, reason, plug_in):
    plug_in(board, **build)
    assert declines(run("blocks", f"{family}/one-hot-k"), reason)
    assert facts_of("blocks", "documented") == []
    assert any("need PyTorch" in note for note in facts_of("blocks", "note"))


@pytest.mark.parametrize(
    ("board", "route", "pattern", "reason"),
    [
        ("sm_100", "blocks", "matmul/e2m1-e2m1-bf16/mx32/bias/16x32x128", "has no bias"),
        ("sm_100", "blocks", "matmul/e4m3-e4m3-f32/mx32/alpha", "takes no alpha"),
        ("gfx950", "blocks", f"{FP8}/mx32/bias/32x32x128", "HIPBLAS_STATUS_INVALID_VALUE"),
        ("sm_90", "scaled", "matmul/e4m3-e4m3-e4m3/row/neutral", "only from per-tensor scales"),
        ("sm_90", "eager", NEUTRAL, "this route does not run"),
    ],
)
def test_what_pytorch_cannot_do_is_declined(board, route, pattern, reason, plug_in):
    plug_in(board)
    assert declines(run(route, pattern), reason)


def test_groups_that_would_trip_an_assertion_in_the_kernel_are_declined(plug_in):
    plug_in("sm_90")
    report = run("eager", "grouped-matmul/bf16-bf16-bf16/unscaled-along-k", "!*/shapes")
    assert report, report.text
    assert any("start at multiples of 16 bytes" in each.get("reason", "") for each in report.results)


def test_sixteen_bit_matmuls_do_not_join_their_splits_in_sixteen_bits(plug_in):
    plug_in("sm_90")
    assert statuses(run("eager", "matmul/bf16-bf16-bf16/unscaled/random")) == {"pass"}


def test_fast_accumulation_has_its_own_accumulator(plug_in):
    plug_in("sm_90")
    family = "matmul/e4m3-e4m3-f32/tensor"
    patterns = [
        f"{family}/same-sign",
        f"{family}/random/8x16x4096",
        "grouped-matmul/e4m3-e4m3-bf16/row/random",
    ]
    for route in ("scaled", "scaled-fast"):
        assert statuses(run(route, *patterns)) == {"pass"}
    assert statuses(run("scaled-fast", patterns[0], accumulator="hopper-fp8:128")) == {"fail"}


@pytest.mark.parametrize(("board", "fp8"), [("sm_90", "e4m3"), ("gfx942", "e4m3fnuz")])
def test_fp8_results_follow_the_library_and_not_the_casts(board, fp8, plug_in):
    plug_in(board)
    bf8 = fp8.replace("e4m3", "e5m2")
    family = f"matmul/{bf8}-{fp8}-{bf8}/tensor"
    assert statuses(run("scaled", f"{family}/output-range-sat", f"{family}/scale-out")) == {"pass"}
    assert declines(run("scaled", f"{family}/output-range-nosat"), "one overflow rule")


def test_a_release_that_ignores_the_output_scale_is_not_given_one(plug_in):
    plug_in("sm_90", release=(2, 13))
    assert declines(run("scaled", "matmul/e4m3-e4m3-e4m3/tensor/scale-out"), "ignores scale_result")


@pytest.mark.usefixtures("flash_attention_3")
def test_flash_attention_3_is_switched_on_and_judged_as_itself(plug_in):
    plug_in("sm_90")
    kinds = ("plain/random", "plain/head-scales/4x4*", "plain/padded-strides", "causal/rising/1x1x100*")
    patterns = [f"attention/e4m3-bf16/{kind}" for kind in kinds]
    assert statuses(run("fa3", *patterns)) == {"pass"}
    assert "fail" in statuses(run("fa3", *patterns, **{"declare.probabilities": "bf16"}))


def test_without_flash_attention_3_its_cases_say_so(plug_in):
    plug_in("sm_90")
    assert declines(run("fa3", "attention/e4m3-bf16/plain/random"), "No module named 'flash_attn_interface'")
    assert facts_of("fa3", "documented") == []


@pytest.mark.parametrize("board", BOARDS)
def test_opening_creates_no_context(board, plug_in):
    gpu = plug_in(board)
    for route in ["cuda", *facts_of("", "route")]:
        assert facts_of(route, "target") == [board]
    assert TorchAdapter().open("", 128)[0] == UNAVAILABLE
    assert not gpu.has_context


def test_a_simulated_gpu_meets_no_required_target(plug_in, monkeypatch):
    plug_in("sm_90")
    monkeypatch.setenv("FPCONFORM_EMULATED", "1")
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", "sm_90")
    report = run("scaled", NEUTRAL)
    assert (report.exit_code, report.results[0]["evidence"]) == (3, "emulated")
    assert facts_of("cpu", "evidence") == ["hardware"]


def test_the_command_runs_every_route_on_a_gpu_that_admits_one_process(tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\nexec '{sys.executable}' -m gpu_stand_in gfx942 '{tmp_path}/context'\n")
    python.chmod(0o755)
    patterns = ["convert/e4m3fnuz-f32/rne-nosat", "matmul/e4m3fnuz-e4m3fnuz-bf16/row/code-pairs"]
    flags = ["--backend", "torch", "--require-target", "gfx942", "--json", "out.json"]
    done = subprocess.run(
        [Path(_core.__file__).parent / "native" / "fpconform", "run", *patterns, *flags],
        env=os.environ | {"FPCONFORM_PYTHON": str(python), "PYTHONPATH": str(Path(__file__).parent)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert {each["backend"] for each in results if each["status"] == "pass"} == {
        "torch:eager",
        "torch:scaled",
    }

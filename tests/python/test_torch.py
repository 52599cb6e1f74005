import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch

import fpconform

E4M3 = torch.float8_e4m3fn


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "fpconform", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.fixture
def scaled_mm():
    torch.manual_seed(0)
    tensors = {
        "a": torch.randn(32, 128).to(E4M3),
        "b": torch.randn(48, 128).to(E4M3).t(),
        "scale_a": torch.rand(32, 1) + 0.5,
        "scale_b": torch.rand(1, 48) + 0.5,
    }
    return {"out": torch._scaled_mm(*tensors.values(), out_dtype=torch.bfloat16), **tensors}


def test_scaled_mm_conforms_and_fails_with_one_output_two_percent_off(scaled_mm):
    fpconform.assert_conforms(**scaled_mm)
    scaled_mm["out"][3, 5] *= 1.02
    with pytest.raises(fpconform.ConformanceError, match=r"(?s)1 of 1536 differ.*out\[3,5\]"):
        fpconform.assert_conforms(**scaled_mm)


def test_a_dump_from_safetensors_verifies(scaled_mm, tmp_path):
    dump = {name: tensor.contiguous() for name, tensor in scaled_mm.items()}
    dump["step"] = torch.tensor(7)
    path = tmp_path / "layer.safetensors"
    safetensors.torch.save_file(dump, path, {"format": "pt", "op": "layers.3.proj"})
    run = command("verify", path)
    assert run.returncode == 0, run.stderr
    assert "b is [K,N]" in run.stdout
    assert "not used: step" in run.stdout
    dump["out"][3, 5] *= 1.02
    safetensors.torch.save_file(dump, path)
    assert command("verify", path).returncode == 1


def test_packed_fp4_and_scale_bytes_verify(tmp_path):
    pairs = torch.tensor([[0x21] * 16], dtype=torch.uint8)
    scale = torch.tensor([[129]], dtype=torch.uint8)
    out = torch.tensor([[2.0, 4.0] * 16])
    path = tmp_path / "fp4.safetensors"
    safetensors.torch.save_file({"x": pairs.view(torch.float4_e2m1fn_x2), "scale": scale, "out": out}, path)
    assert command("verify", path).returncode == 0
    safetensors.torch.save_file({"x": pairs, "scale": scale, "out": out}, path, {"X-Format": "FP4"})
    assert "--set x_format=e2m1x2" in command("verify", path).stderr
    assert command("verify", path, "--set", "x_format=e2m1x2").returncode == 0


def test_every_kind_of_exported_tensor_loads_and_can_be_answered(tmp_path):
    assert (
        command("export", "convert/*-f32/*/every-code", "matmul/*/nvfp4/neutral", "--to", tmp_path).returncode
        == 0
    )
    answered = 0
    for path in sorted(tmp_path.iterdir()):
        x = safetensors.torch.load_file(path).get("x")
        if x is not None and x.dtype != torch.uint8:
            safetensors.torch.save_file({"out": x.float()}, path.with_suffix(".out.safetensors"))
            answered += 1
    run = command("verify", tmp_path)
    assert answered == 8
    assert f"PASSED: {answered} pass" in run.stdout


@pytest.mark.usefixtures("without_onednn")
def test_check_hands_a_kernel_tensors_and_dlpack_carries_fp8():
    def kernel(a, b, scale_a, scale_b, out_dtype, bias=None):
        return torch._scaled_mm(a, b.t(), scale_a, scale_b.t(), bias, out_dtype=out_dtype)

    report = fpconform.check(
        kernel, "matmul/e4m3-e4m3-bf16/tensor", device="cpu", limits=fpconform.Limits(k=16)
    )
    assert any("/bias/" in result["case"] and result["status"] == "pass" for result in report.results)

    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__ = tensor.__dlpack__
            self.__dlpack_device__ = tensor.__dlpack_device__

    x = torch.randn(5, 7, dtype=torch.bfloat16).t()
    fpconform.assert_conforms(Foreign(x.to(E4M3)), x=Foreign(x))
    assert torch.equal(fpconform.reference.convert(x, E4M3).view(torch.uint8), x.to(E4M3).view(torch.uint8))


def test_the_backend_says_which_operators_exist(tmp_path):
    report = tmp_path / "report.json"
    patterns = [
        "convert/f32-e4m3",
        "mul",
        "add",
        "matmul/*/bare-*",
        "matmul/e4m3-e4m3-bf16/tensor",
        "!*/shapes",
    ]
    run = command("run", *patterns, "--backend", "torch", "--json", report, "--require-target", "torch")
    assert run.returncode == 0, run.stdout
    results = json.loads(report.read_text())["results"]
    ran = {name for result in results if result["status"] == "pass" for name in result["implementations"]}
    assert ran == {"Tensor.to", "eager mul", "mm", "_scaled_mm"}
    assert "not implemented for" in next(r["reason"] for r in results if r["case"].startswith("add/"))

"""An audit of a small FP8 transformer block."""

import pytest
import torch
from torch.nn import functional
from verdicts import fp8_of, quantized

import fpconform


@torch.library.custom_op("hardware::lossy_scaled_mm", mutates_args=())
def lossy_scaled_mm(
    a: torch.Tensor, b: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor
) -> torch.Tensor:
    """Leaves out the last 16 terms of each sum."""
    return torch._scaled_mm(
        a[:, :-16].contiguous(), b[:, :-16].contiguous().t(), scale_a, scale_b.t(), out_dtype=torch.bfloat16
    )


def as_matmul(out, a, b, scale_a, scale_b):
    return {"out": out, "a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "b_layout": "nk"}


class Fp8Linear(torch.nn.Module):
    def __init__(self, inputs, outputs, device, is_fast=False):
        super().__init__()
        self.weight, self.scale = quantized(torch.randn(outputs, inputs) / inputs**0.5, device)
        self.dtype, self.is_fast, self.is_lossy = fp8_of(device), is_fast, False

    def forward(self, x):
        largest = torch.finfo(self.dtype).max
        scale = x.float().abs().amax(1, keepdim=True) / largest
        a = (x.float() / scale).clamp(-largest, largest).to(self.dtype)
        if self.is_lossy:
            return lossy_scaled_mm(a, self.weight, scale, self.scale)
        return torch._scaled_mm(
            a, self.weight.t(), scale, self.scale.t(), out_dtype=torch.bfloat16, use_fast_accum=self.is_fast
        )


class Block(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.heads = Fp8Linear(256, 768, device)
        self.up = Fp8Linear(256, 4096, device)
        self.down = Fp8Linear(4096, 256, device, is_fast=True)

    def forward(self, x):
        q, k, v = self.heads(x).view(1, len(x), 3, 4, 64).permute(2, 0, 3, 1, 4)
        x = x + functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(
            x.shape
        )
        return x + self.down(functional.gelu(self.up(x)))


def test_a_right_model_passes(device, visit):
    model, x = Block(device), torch.randn(128, 256).bfloat16().to(device)
    with fpconform.audit(model, reproducers=visit.folder / "audit", raising=False) as report:
        model(x)
    (visit.folder / "audit.txt").write_text(report.text, encoding="utf-8")
    assert report.exit_code == 0, report.text
    passed = {
        (each["module"], each["case"].split("/")[0]) for each in report.results if each["status"] == "pass"
    }
    assert {("heads", "matmul"), ("up", "matmul"), ("down", "matmul")} <= passed
    assert "attention" in {operation for _, operation in passed}


def test_a_wrong_layer_is_named(device):
    model, x = Block(device), torch.randn(128, 256).bfloat16().to(device)
    model.up.is_lossy = True
    with (
        pytest.raises(fpconform.ConformanceError, match="dropped"),
        fpconform.audit(model, operators={lossy_scaled_mm: as_matmul}, reproducers=None) as report,
    ):
        model(x)
    assert {each["module"] for each in report.results if each["status"] == "fail"} == {"up"}

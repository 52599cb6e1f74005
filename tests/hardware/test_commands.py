"""The smoke tier, on our own kernels, on the vendor's library and on PyTorch."""

from commands import qualify, run_torch


def test_qualify_passes_the_smoke_tier(visit):
    code, text, _ = qualify(visit, "qualify-smoke", "--tier", "smoke", share=0.3)
    assert code == 0, text


def test_pytorch_passes_the_smoke_tier(visit):
    code, text, _ = run_torch(visit, "torch-smoke", "--tier", "smoke", share=0.3)
    assert code == 0, text

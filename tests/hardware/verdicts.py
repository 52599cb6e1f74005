"""What the tests of real outputs share: FP8 operands, and the demand that right passes and spoiled fails."""

import pytest
import torch

import fpconform


def fp8_of(device):
    is_fnuz = device != "cpu" and "gfx942" in getattr(torch.cuda.get_device_properties(0), "gcnArchName", "")
    return torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn


def quantized(x, device, by_rows=True):
    """Returns FP8 elements and their scales, on the device."""
    dtype = fp8_of(device)
    amax = x.abs().amax(-1, keepdim=True) if by_rows else x.abs().amax()
    scale = amax.clamp_min(1e-6) / torch.finfo(dtype).max
    return (x / scale).to(dtype).to(device), scale.to(device)


def spoiled(out, error):
    """Yields wrong versions of a right output, each with its name."""
    wide = out.cpu().float()
    one_row = wide.clone()
    one_row.view(-1, out.shape[-1])[-1] *= 1 + 4 * error
    for name, wrong in {"all too large": wide * (1 + error), "one row": one_row, "zeros": wide * 0}.items():
        yield name, wrong.to(out.dtype).to(out.device)


def assert_tells_apart(out, record_property, error=0.02, **inputs):
    verdict = fpconform.assert_conforms(out, **inputs)
    record_property("caught_error", verdict.caught_error)
    assert verdict.status == "pass"
    for name, wrong in spoiled(out, error):
        try:
            fpconform.assert_conforms(wrong, allow_weak=True, **inputs)
        except fpconform.ConformanceError:
            continue
        pytest.fail(f"an output that was spoiled passes: {name}")

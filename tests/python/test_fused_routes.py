"""A fused quantizer may take any one route through its roundings, even if few rows tell the routes apart."""

import pytest
import torch

import fpconform


@pytest.mark.parametrize("scale_rule", ["amax", "given"])
def test_the_route_that_only_a_late_row_shows_is_found(scale_rule):
    generator = torch.Generator().manual_seed(25)
    x, weight = (torch.randn(shape, generator=generator).bfloat16() for shape in ((2, 24, 512), (512,)))
    x.view(48, 512)[:45] = 0
    normalized = x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    values = (normalized.bfloat16() * weight).float()
    scale = values.abs().amax(-1, keepdim=True).clamp(min=1e-6) / 448 if scale_rule == "amax" else 0.05
    out = (values / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    inputs = {"x": x, "weight": weight, "epsilon": 1e-6, "scale": scale, "scale_rule": scale_rule}

    assert fpconform.assert_conforms(out, **inputs).status == "pass"
    with pytest.raises(fpconform.ConformanceError):
        fpconform.assert_conforms(out, declare={"fused_roundings": "none"}, **inputs)
    out[1, 23, 7] = 300
    with pytest.raises(fpconform.ConformanceError, match=" 1 of "):
        fpconform.assert_conforms(out, **inputs)

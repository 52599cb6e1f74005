"""The scaled matmuls of the backend `torch`: _scaled_mm by tensor or row, and scaled_mm by blocks."""

from typing import Any

import torch

from fpconform._arrays import torch_dtype
from fpconform._devices import Device
from fpconform._kernel import Problem
from fpconform._torch import scale_layouts
from fpconform._torch.arithmetic import per_tensor_matmul_keys
from fpconform._torch.extensions import Operator, require, takes_only
from fpconform._torch.routes import release_of

# What it holds depends on the release.
functional: Any = torch.nn.functional


def _one(problem: Problem) -> Any:
    return torch.ones(1, device=problem.inputs["a"].device)


def _plain_scale(problem: Problem, operand: str) -> Any:
    scale = problem.inputs.get(f"scale_{operand}")
    if scale is None:
        return _one(problem)
    rows = problem.inputs[operand].shape[0]
    require(
        scale.dtype == torch.float32 and tuple(scale.shape) in ((1, 1), (rows, 1)),
        "this route passes _scaled_mm only per-tensor and row-wise scales",
    )
    return scale.flatten().clone(memory_format=torch.contiguous_format)


def scaled_operator(problem: Problem, gpu: Device | None, is_fast: bool) -> Operator:
    takes_only(problem, "_scaled_mm", "scale_a", "scale_b", "bias", "scale_out")
    out_dtype = problem.outputs["out"].dtype
    scale_a, scale_b = _plain_scale(problem, "a").reshape(-1, 1), _plain_scale(problem, "b").reshape(1, -1)
    bias, scale_out = problem.inputs.get("bias"), problem.inputs.get("scale_out")
    if gpu and out_dtype.itemsize == 1:
        require(scale_b.numel() == 1, "on a GPU, _scaled_mm gives FP8 results only from per-tensor scales")
    if scale_out is not None:
        require(out_dtype.itemsize == 1, "_scaled_mm scales only FP8 results")
        require(
            not (2, 10) <= release_of(torch.__version__) < (2, 14),
            "on a GPU, PyTorch 2.10 to 2.13 ignores scale_result (pytorch/pytorch#190449)",
        )
    return Operator(
        "_scaled_mm",
        lambda a, b: torch._scaled_mm(
            a, b.t(), scale_a, scale_b, bias, scale_out, out_dtype=out_dtype, use_fast_accum=is_fast
        ),
        per_tensor_matmul_keys(gpu, out_dtype) if gpu and scale_a.numel() == scale_b.numel() == 1 else {},
    )


def _block_scale(problem: Problem, operand: str, gpu: Device) -> tuple[Any, Any, Any]:
    """The scales as PyTorch wants them, their recipe, and their swizzle."""
    name = f"scale_{operand}"
    require(name in problem.inputs, "this route needs block scales on both operands")
    scales, block = problem.inputs[name], problem.attributes[f"block_{operand}"]
    kind = (problem.formats[name], block)
    require(
        kind in (("f32", "1x128"), ("f32", "128x128"), ("e8m0", "1x32"), ("ue4m3", "1x16")),
        f"scaled_mm has no recipe for {kind[0]} scales of {block} blocks",
    )
    recipe, swizzles = getattr(functional.ScalingType, f"BlockWise{block}"), functional.SwizzleType
    if name + "_layout" in problem.attributes:
        require(kind[0] != "f32", "this GPU takes no f32 block scales")
        return scales.view(torch_dtype(kind[0])), recipe, swizzles.SWIZZLE_32_4_4
    if kind[0] == "f32":
        arrange = scale_layouts.along_rows if block == "1x128" else scale_layouts.along_k
        return arrange(scales), recipe, swizzles.NO_SWIZZLE
    if gpu.target.startswith("gfx125"):
        # Without it, PyTorch accepts plain rows and hipBLASLt misreads them.
        require(hasattr(swizzles, "SWIZZLE_128"), f"this PyTorch lacks the scale layout of {gpu.target}")
        return scale_layouts.by_128_of_k(scales, int(block[2:])), recipe, swizzles.SWIZZLE_128
    return scale_layouts.row_major(scales), recipe, swizzles.NO_SWIZZLE


def blocks_operator(problem: Problem, gpu: Device) -> Operator:
    """It names the recipe. _scaled_mm guesses it from shapes, and takes one block of K for a row."""
    require(hasattr(functional, "scaled_mm"), "block scales need scaled_mm, from PyTorch 2.10 on")
    is_nvfp4 = problem.formats.get("scale_a") == "ue4m3"
    takes_only(problem, "scaled_mm", "scale_a", "scale_b", "bias", *["alpha"] * is_nvfp4)
    out_dtype, bias = problem.outputs["out"].dtype, problem.inputs.get("bias")
    require(out_dtype.itemsize > 1, "scaled_mm gives no FP8 results from block scales")
    if problem.formats["a"] == "e2m1" and not is_nvfp4 and gpu.is_nvidia:
        require(
            bias is None and out_dtype == torch.bfloat16,
            "on NVIDIA, PyTorch hands MXFP4 to a kernel that has no bias and returns bf16",
        )
    arguments = {}
    for operand in "ab":
        levels = [_block_scale(problem, operand, gpu)]
        if "alpha" in problem.inputs:
            tensor_scale = problem.inputs["alpha"] if operand == "a" else _one(problem)
            levels.append(
                (tensor_scale, functional.ScalingType.TensorWise, functional.SwizzleType.NO_SWIZZLE)
            )
        for key, values in zip(("scale", "scale_recipe", "swizzle"), zip(*levels, strict=True), strict=True):
            arguments[f"{key}_{operand}"] = list(values)
    return Operator(
        "scaled_mm",
        lambda a, b: functional.scaled_mm(a, b.t(), **arguments, bias=bias, output_dtype=out_dtype),
    )

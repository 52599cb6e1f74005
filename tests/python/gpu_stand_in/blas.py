"""_scaled_mm and _scaled_mm_v2: PyTorch's checks, and then those of cuBLASLt or hipBLASLt."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_stand_in.arithmetic import Offset, hopper_sums, joined_splits, rounded, scale_of_each, values_of
from gpu_stand_in.board import Board

RECIPES = ("tensor", "row", "1x16", "1x32", "1x128", "128x128")
NO_SWIZZLE, SWIZZLE_32_4_4, SWIZZLE_128 = 0, 1, 4
E4M3, E5M2, FP4 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2
FNUZ = {torch.float8_e4m3fnuz: "Float8_e4m3fnuz", torch.float8_e5m2fnuz: "Float8_e5m2fnuz"}
HEURISTIC = "`cublasLtMatmulAlgoGetHeuristic( ltHandle, computeDesc.descriptor(), Adesc.descriptor())`"


def check(holds: object, message: str, kind: type[Exception] = ValueError) -> None:
    if not holds:
        raise kind(message)


def up(value: int, multiple: int) -> int:
    return (value + multiple - 1) // multiple * multiple


@dataclass
class Blas:
    board: Board
    calls: list[str] = field(default_factory=list)  # the recipe of B in each call that ran

    def scaled_mm(
        self,
        a: Tensor,
        b: Tensor,
        scale_a: Tensor,
        scale_b: Tensor,
        bias: Tensor | None = None,
        scale_result: Tensor | None = None,
        out_dtype: Any = None,
        use_fast_accum: bool = False,
    ) -> Tensor:
        """It takes the first recipe that the shapes fit."""
        recipe = "tensor"
        if scale_a.numel() != 1 or scale_b.numel() != 1:
            recipe = "row"
            fits = scale_a.shape == (len(a), 1) and scale_b.shape == (1, b.shape[1])
            is_dense = scale_a.is_contiguous() and scale_b.is_contiguous()
            check(fits and is_dense, "Invalid scaling configuration.\n", RuntimeError)
        self._check_operands(a, b, bias, out_dtype, RuntimeError)
        if recipe == "row" and self.board.is_rocm:
            message = "hipblaslt rowwise _scaled_mm only supports BFloat16 output but got Half"
            check(out_dtype == torch.bfloat16, message)
        self._check_library(a, b, out_dtype, recipe)
        factor = values_of(scale_a).reshape(-1, 1) * values_of(scale_b).reshape(1, -1)
        result = self._sums(values_of(a), values_of(b.t()), use_fast_accum) * factor
        if recipe == "tensor" and self.board.major == 8 and out_dtype.itemsize == 2 and a.shape[1] >= 1024:
            result = values_of(joined_splits(values_of(a) * factor, values_of(b.t()), out_dtype))
        result = result if bias is None else result + values_of(bias)
        if (
            scale_result is not None
            and out_dtype.itemsize == 1
            and not (2, 10) <= self.board.release < (2, 14)
        ):
            result = result * scale_result.item()
        return rounded(result, out_dtype)

    def scaled_mm_v2(self, a: Tensor, b: Tensor, *arguments: Any) -> Tensor:
        scales_a, recipes_a, swizzles_a, scales_b, recipes_b, swizzles_b, bias, out_dtype, _, fast = arguments
        self._check_operands(a, b, bias, out_dtype, ValueError)
        check((a.dtype == FP4) == (b.dtype == FP4), "Invalid scaling configuration.\n")
        operands, alpha = [], 1.0
        for matrix, scales, recipes, swizzles in (
            (a, scales_a, recipes_a, swizzles_a),
            (b.t(), scales_b, recipes_b, swizzles_b),
        ):
            names = [RECIPES[recipe] for recipe in recipes]
            check(names[1:] == [] or names == ["1x16", "tensor"], "Invalid scaling configuration.\n")
            check(
                len(swizzles) == len(names), f"swizzle_a must have {len(names)} values, got {len(swizzles)}"
            )
            values = values_of(matrix)
            block = int(names[0].partition("x")[2])
            if block == 128:
                check(
                    not fast,
                    "scaled_gemm doesn't support fast accum with 1x128 blockwise scaling",
                    RuntimeError,
                )
                offset = self._hopper_offset(scales[0], values.shape, names[0])
            else:
                offset = self._microscaling_offset(scales[0], values.shape, block, swizzles[0])
            operands.append((values, scale_of_each(scales[0], values.shape, block, offset)))
            alpha *= scales[1].item() if names[1:] else 1
        if self.board.is_rocm:
            wide = (torch.bfloat16, torch.float16)
            check(out_dtype in wide, "Block-wise scaling only supports BFloat16 or Half output types")
        self._check_library(a, b, out_dtype, names[0])
        if (self.board.is_rocm and bias is not None) or (block == 128 and len(a) % 4 != 0):
            raise RuntimeError(f"CUDA error: {self._library}_STATUS_INVALID_VALUE when calling {HEURISTIC}")
        (left, of_left), (right, of_right) = operands
        result = alpha * sum(
            self._sums(left[:, k : k + block], right[:, k : k + block], is_fast=False)
            * np.outer(of_left[:, k], of_right[:, k])
            for k in range(0, left.shape[1], block)
        )
        if a.dtype == FP4 and block == 32 and not self.board.is_rocm:
            check(
                self.board.major == 10,
                "MXFP4 scaling only supported in CUDA for B200/B300",
                NotImplementedError,
            )
            bias = None  # PyTorch does not pass it on
        return rounded(result if bias is None else result + values_of(bias), out_dtype)

    def scaled_grouped_mm(
        self, a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, ends: Tensor, **options: Any
    ) -> Tensor:
        check(scale_a.dim() == 1, f"scale must be a 1D tensor, but got {scale_a.dim()}D", RuntimeError)
        check(scale_b.dim() == 2, f"scale must be a 2D tensor, but got {scale_b.dim()}D", RuntimeError)
        out = torch.empty(len(a), b.shape[2], dtype=options["out_dtype"])
        for group, rows in enumerate(map(slice, [0, *ends.tolist()], ends.tolist())):
            scales = scale_a[rows, None], scale_b[None, group]
            out[rows] = self.scaled_mm(a[rows], b[group], *scales, **options)
        return out

    @property
    def _library(self) -> str:
        return "HIPBLAS" if self.board.is_rocm else "CUBLAS"

    def _sums(self, a: np.ndarray, b: np.ndarray, is_fast: bool) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            if not self.board.is_rocm and self.board.major == 9:
                return hopper_sums(a, b, None if is_fast else 128)
            return a @ b.T

    def _check_operands(self, a: Tensor, b: Tensor, bias: Any, out_dtype: Any, kind: type[Exception]) -> None:
        depth = a.shape[1] * (2 if a.dtype == FP4 else 1)
        message = "Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape"
        check(depth % 16 == 0, f"{message}: ({len(a)}x{depth}).", kind)
        check(b.shape[1] % 16 == 0, f"mat2 shape ({len(b)}x{b.shape[1]}) must be divisible by 16", kind)
        if not self.board.is_rocm:
            check(
                (a.dtype, b.dtype) != (E5M2, E5M2),
                "Multiplication of two Float8_e5m2 matrices is not supported",
            )
        check(
            bias is None or out_dtype != torch.float32,
            "Bias is not supported when out_dtype is set to Float32",
            kind,
        )

    def _check_library(self, a: Tensor, b: Tensor, out_dtype: Any, recipe: str) -> None:
        unsupported = f"CUDA error: {self._library}_STATUS_NOT_SUPPORTED when calling {HEURISTIC}"
        for dtype in (a.dtype, b.dtype, out_dtype):
            if dtype in FNUZ and not self.board.is_rocm:
                raise RuntimeError(
                    'false INTERNAL ASSERT FAILED at "/pytorch/aten/src/ATen/cuda/CUDADataType.h":98, '
                    "please report a bug to PyTorch. "
                    f"Cannot convert ScalarType {FNUZ[dtype]} to cudaDataType."
                )
            is_cdna3 = self.board.arch == "gfx942"
            check(dtype not in FNUZ or is_cdna3, "could not find valid hipblaslt solution", RuntimeError)
            check(dtype not in (E4M3, E5M2) or not is_cdna3, unsupported, RuntimeError)
        check(
            a.stride(1) == b.stride(0) == 1, "Only multiplication of row-major and column-major", RuntimeError
        )
        check(a.stride(0) % 16 == b.stride(1) % 16 == 0, unsupported, RuntimeError)
        if out_dtype.itemsize == 1 and recipe != "tensor":
            raise RuntimeError(f"CUDA error: {self._library}_STATUS_INVALID_VALUE when calling {HEURISTIC}")
        self.calls.append(recipe)

    def _hopper_offset(self, scales: Tensor, shape: tuple[int, ...], recipe: str) -> Offset:
        check(
            not self.board.is_rocm, "1x128 and 128x128 scaling not available with ROCm", NotImplementedError
        )
        start = "DeepSeek style (1x128, 128x128) scaling"
        check(self.board.major == 9, f"{start} only supported in CUDA for SM90", NotImplementedError)
        check(self.board.toolkit >= (12, 9), f"{start} requires cublasLt >= 12.9", NotImplementedError)
        rows, blocks = shape[0], up(shape[1], 128) // 128
        wanted = (rows, blocks) if recipe == "1x128" else (up(blocks, 4), up(rows, 128) // 128)
        check(
            scales.shape == wanted and scales.dtype == torch.float32,
            f"scale_a must have shape {wanted[0]} x {wanted[1]} Float elements, got {list(scales.shape)}",
        )
        check(
            scales.stride() == (1, wanted[0]) or (wanted[1] == 1 and scales.stride() == (1, 1)),
            f"scale_a must have strides (1, {wanted[0]}); got {list(scales.stride())}",
        )
        if recipe == "1x128":
            return lambda row, block: block * rows + row
        return lambda row, block: row // 128 * wanted[0] + block

    def _microscaling_offset(self, scales: Tensor, shape: tuple[int, ...], size: int, swizzle: int) -> Offset:
        check(
            scales.dtype == (E4M3 if size == 16 else torch.float8_e8m0fnu), "Invalid scaling configuration.\n"
        )
        check(scales.is_contiguous(), "For Blockwise scaling both scales should be contiguous")
        rows, blocks = shape[0], up(shape[1], size) // size

        def expect(count: int, wanted: int, name: str) -> None:
            message = f"For Blockwise scaling scale_a should have {count} elements, got: {scales.numel()}"
            check(scales.numel() == count, message)
            check(swizzle == wanted, f"scale_a must be swizzled to {name} format")

        if not self.board.is_rocm:
            expect(up(rows, 128) * up(blocks, 4), SWIZZLE_32_4_4, "SWIZZLE_32_4_4")
            tiles = up(blocks, 4) // 4
            return lambda r, b: (
                512 * (r // 128 * tiles + b // 4) + 16 * (r % 32) + 4 * (r % 128 // 32) + b % 4
            )
        has_swizzle_128 = self.board.arch == "gfx1250" and self.board.release >= (2, 16)
        check(size == 32 or has_swizzle_128, "NVFP4 scaling not supported on ROCM", NotImplementedError)
        message = "Block-wise scaling for Float8_e8m0fnu is only supported on gfx950,gfx1250"
        check(self.board.arch in ("gfx950", "gfx1250"), message, NotImplementedError)
        check(
            rows % 32 == shape[1] % 128 == 0,
            "Matrix dimensions must be multiples of 32 for block-wise scaling",
        )
        expect(
            rows * blocks, *((SWIZZLE_128, "SWIZZLE_128") if has_swizzle_128 else (NO_SWIZZLE, "NO_SWIZZLE"))
        )
        if self.board.arch == "gfx950":
            return lambda r, b: r * blocks + b
        group = 128 // size
        return lambda r, b: group * (rows * (b // group) + r) + b % group

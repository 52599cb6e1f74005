"""PyTorch's matmuls as problems of fpconform: some rows of A, some rows of B, and all of K."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from fpconform._audit.sampling import Call, Declined, Sampler, largest_at, misfit_of, pick
from fpconform._audit.swizzles import grid_of, swizzle_named
from fpconform._audit.weights import widened
from fpconform._devices import describe
from fpconform._torch.arithmetic import (
    Keys,
    fast_accumulation_keys,
    grouped_matmul_keys,
    per_tensor_matmul_keys,
)

_MOST_ROWS = 16
_MOST_COLUMNS = 64
_BLOCK = 128
# The numbers of torch.nn.functional.ScalingType.
_TENSOR, _ROWS, _BY_16, _BY_32, _BY_128, _TILES = range(6)
_WIDTHS = {_BY_16: 16, _BY_32: 32, _BY_128: _BLOCK}


@dataclass(frozen=True)
class Operand:
    """[rows, K], and a grid of scales that each serve a block of it."""

    data: Any
    scales: Any = None
    block: tuple[int, int] = (1, 0)

    @property
    def depth(self) -> int:
        return int(self.data.shape[1]) * (2 if self.data.dtype == torch.float4_e2m1fn_x2 else 1)

    def with_vector(self, scales: Any) -> "Operand":
        """One scale, or one for each row."""
        rows = len(self.data)
        if scales.numel() not in (1, rows):
            raise Declined(f"scales of shape {list(scales.shape)} for {rows} rows")
        return Operand(self.data, scales.reshape(-1, 1), (rows if scales.numel() == 1 else 1, self.depth))

    def with_bytes(self, scales: Any, width: int, swizzle: str) -> "Operand":
        return Operand(self.data, grid_of(scales, swizzle, len(self.data), self.depth, width), (1, width))

    def with_blocks(self, grid: Any) -> "Operand":
        height = 1 if len(grid) == len(self.data) else _BLOCK
        return Operand(self.data, grid[:, : -(-self.depth // _BLOCK)], (height, _BLOCK))

    def values(self) -> Any:
        values = widened(self.data)
        if self.scales is None:
            return values
        scales = widened(self.scales)
        for axis, size in enumerate(self.block):
            if scales.shape[axis] > 1:
                scales = scales.repeat_interleave(size, axis).narrow(axis, 0, values.shape[axis])
        return values.mul_(scales)

    def arguments(self, name: str, rows: Any) -> dict[str, Any]:
        if self.scales is None:
            return {name: pick(self.data, rows)}
        return {
            name: pick(self.data, rows),
            f"scale_{name}": pick(self.scales, rows // self.block[0]),
            f"scale_{name}_layout": "dense",
            f"block_{name}": (1, self.block[1]),
        }


def _implied_by(out: Any, a: Operand, b: Operand, given: Mapping[str, Any]) -> Keys:
    device = describe(out.device)
    if a.data.element_size() == b.data.element_size() == 2:
        return grouped_matmul_keys(device, a.data.dtype)
    keys = fast_accumulation_keys(device) if given.get("use_fast_accum") else {}
    if all(each.scales is not None and each.scales.numel() == 1 for each in (a, b)):
        keys |= per_tensor_matmul_keys(device, out.dtype)
    return keys


def _misfit(out: Any, a: Operand, b: Operand, bias: Any, alpha: Any = None) -> Any:
    estimate = a.values() @ b.values().t() * (1 if alpha is None else alpha)
    return misfit_of(out, estimate if bias is None else estimate + bias.float().reshape(-1))


def _sliced(
    sampler: Sampler, out: Any, a: Operand, b: Operand, given: Mapping[str, Any], **others: Any
) -> Call:
    if a.depth == 0:
        raise Declined("a matmul without terms")
    misfit = _misfit(out, a, b, given.get("bias"), others.get("alpha"))
    row, column = divmod(largest_at(misfit), out.shape[1])
    rows = sampler.among(out.shape[0], _MOST_ROWS, row, misfit.sum(1).argmax())
    columns = sampler.among(out.shape[1], _MOST_COLUMNS, column, misfit.sum(0).argmax())
    arguments = {
        "op": "matmul",
        "b_layout": "nk",
        "out": pick(pick(out, rows), columns, 1),
        **a.arguments("a", rows),
        **b.arguments("b", columns),
        **others,
    }
    if given.get("bias") is not None:
        arguments["bias"] = pick(given["bias"].reshape(-1), columns)
    return Call(arguments, [(arguments["b"], None)], _implied_by(out, a, b, given))


def _by_shape(operand: Operand, scales: Any, is_second: bool) -> Operand:
    """As _scaled_mm tells its recipes apart."""
    if scales.element_size() == 1:
        width = 32 if scales.dtype == torch.float8_e8m0fnu else 16
        return operand.with_bytes(scales, width, "NO_SWIZZLE" if torch.version.hip else "SWIZZLE_32_4_4")
    grid = scales.t() if is_second and scales.dim() == 2 else scales
    if scales.numel() == 1 or grid.dim() < 2 or grid.shape == (len(operand.data), 1):
        return operand.with_vector(scales)
    return operand.with_blocks(grid)


def scaled_mm(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    result_scale = given.get("scale_result")
    if result_scale is not None and out.element_size() == 1 and float(result_scale) != 1:
        raise Declined("scale_result divides on some devices and multiplies on others")
    a = _by_shape(Operand(given["self"]), given["scale_a"], is_second=False)
    b = _by_shape(Operand(given["mat2"].t()), given["scale_b"], is_second=True)
    yield _sliced(sampler, out, a, b, given)


def _by_recipe(operand: Operand, given: Mapping[str, Any], name: str) -> Operand:
    scales, recipe = given[f"scale_{name}"][0], given[f"recipe_{name}"][0]
    if recipe in (_TENSOR, _ROWS):
        return operand.with_vector(scales)
    if recipe in _WIDTHS and scales.element_size() == 1:
        swizzle = swizzle_named(next(iter(given[f"swizzle_{name}"]), 0))
        return operand.with_bytes(scales, _WIDTHS[recipe], swizzle)
    if recipe not in (_BY_128, _TILES):
        raise Declined(f"the scaling type {recipe}")
    return operand.with_blocks(scales.t() if recipe == _TILES else scales)


def scaled_mm_v2(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    if [axis % 2 for axis in given.get("contraction_dim") or (1, 0)] != [1, 0]:
        raise Declined("another contraction than that of rows with columns")
    a = _by_recipe(Operand(given["self"]), given, "a")
    b = _by_recipe(Operand(given["mat2"].t()), given, "b")
    # NVFP4's scales of the whole tensors.
    second = [each.reshape(()).float() for name in "ab" for each in given[f"scale_{name}"][1:]]
    yield _sliced(sampler, out, a, b, given, alpha=torch.stack(second).prod() if second else None)


def plain_mm(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    if out.dtype in (torch.int8, torch.uint8):
        raise Declined("a matmul whose sums wrap around at 8 bits")
    if given["self"].element_size() == 1:
        yield _sliced(sampler, out, Operand(given["self"]), Operand(given["mat2"].t()), {})


def int8_weights(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    yield _sliced(
        sampler, out, Operand(given["self"]), Operand(given["mat2"]).with_vector(given["scales"]), {}
    )


def _of_group(data: Any, scales: Any, group: int, stretch: slice, is_along_k: bool) -> Operand:
    if data.dim() == 3:
        operand, scales = Operand(data[group]), None if scales is None else scales[group]
    elif is_along_k:
        operand, scales = (
            Operand(data[:, stretch]),
            None if scales is None else scales.reshape(-1, len(data))[group],
        )
    else:
        operand, scales = Operand(data[stretch]), None if scales is None else scales[stretch]
    return operand if scales is None else operand.with_vector(scales)


def grouped_mm(out: Any, given: Mapping[str, Any], sampler: Sampler) -> Iterator[Call]:
    """Each group is a matmul of its own."""
    a, b = given["self"], given["mat2"].mT
    if a.element_size() > 4:
        return
    scales = [given.get("scale_a"), given.get("scale_b")]
    if any(isinstance(each, list) or (each is not None and each.dtype != torch.float32) for each in scales):
        raise Declined("only row-wise scales of a grouped matmul are read")
    ends = list(range(1, len(a) + 1)) if given.get("offs") is None else given["offs"].tolist()
    stretches = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    groups = {}
    for group, stretch in enumerate(stretches):
        if stretch.start >= stretch.stop:
            continue
        operands = [
            _of_group(data, each, group, stretch, a.dim() == b.dim())
            for data, each in zip((a, b), scales, strict=True)
        ]
        groups_out = out[group] if out.dim() == 3 else out[stretch] if a.dim() == 2 else out[:, stretch]
        bias = None if given.get("bias") is None else given["bias"][group]
        groups[group] = (groups_out, operands[0], operands[1], bias)
    for group in sampler.worst_of({group: float(_misfit(*each).max()) for group, each in groups.items()}):
        groups_out, left, right, bias = groups[group]
        yield replace(
            _sliced(sampler, groups_out, left, right, {**given, "bias": bias}), unit=f"expert {group}"
        )

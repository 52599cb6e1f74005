"""The values that each library's quantized weights stand for, decoded without the library's arithmetic."""

import copy
import functools
import importlib
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

import torch

from fpconform._audit.grids import (
    FOUR_BITS,
    Grid,
    bits_in_use,
    float_grid,
    grid_of_dtype,
    grid_of_storage,
    integer_grid,
)
from fpconform._audit.swizzles import grid_of
from fpconform._audit.values import inner_tensors, is_narrow, is_quantized, is_wrapper


@dataclass(frozen=True)
class Stored:
    values: Callable[[], Any]
    grid: Grid | None = None  # None stands for plain floats
    activations: Grid | None = None  # what the weight says that its inputs are quantized to
    dtype: Any = torch.float32  # the coarsest format of 16 bits or more that the values have been in
    without_pre_scale: "Stored | None" = None  # if the values include a factor that is applied to the input


def _small_floats(exponent_bits: int, mantissa_bits: int) -> Any:
    """Returns the value of each code of a format that has no infinity and no NaN."""
    bias, unit = 2 ** (exponent_bits - 1) - 1, 2**mantissa_bits
    sizes = [
        math.ldexp((exponent > 0) + mantissa / unit, max(exponent, 1) - bias)
        for exponent in range(2**exponent_bits)
        for mantissa in range(unit)
    ]
    return torch.tensor(sizes + [-each for each in sizes], device="cpu")


def _looked_up(table: Any, codes: Any) -> Any:
    return table.to(codes.device).index_select(0, codes.view(torch.uint8).flatten().int())


def _unpacked(table: Any, packed: Any, is_high_first: bool = False) -> Any:
    """Returns a flat tensor of two of the table's 16 values for each byte."""
    every = torch.arange(256, device=table.device)
    halves = [table[every & 15], table[every >> 4]]
    pairs = torch.stack(halves[::-1] if is_high_first else halves, 1).float()
    return _looked_up(pairs.view(torch.int64).flatten(), packed).view(torch.float32)


def widened(codes: Any) -> Any:
    """Returns f32 values. FP4 has two in each byte."""
    if codes.dtype == torch.float4_e2m1fn_x2:
        return _unpacked(_small_floats(2, 1), codes).reshape(*codes.shape[:-1], -1)
    if codes.is_floating_point() and codes.element_size() == 1:
        every = torch.arange(256, dtype=torch.uint8, device="cpu").view(codes.dtype).float()
        return _looked_up(every, codes).reshape(codes.shape)
    return codes.to(torch.float32, copy=True)


def _scaled(values: Any, block: list[int], scale: Any, zero: Any = None, offset: Any = None) -> Any:
    """Returns (values - zero) * scale + offset, in place, with one of each for a block of that shape."""
    counts = [extent // size for extent, size in zip(values.shape, block, strict=True)]
    blocks = values.reshape([each for pair in zip(counts, block, strict=True) for each in pair])
    shape = [each for count in counts for each in (count, 1)]
    for part, apply in ((zero, blocks.sub_), (scale, blocks.mul_), (offset, blocks.add_)):
        if part is not None:
            apply(widened(part).reshape(shape if part.numel() > 1 else ()))
    return blocks.reshape(values.shape)


def _in_blocks(grid: Grid, block: list[int]) -> Grid:
    return grid.in_blocks(block[-1] if math.prod(block) == block[-1] else 0)


def _torchao_affine(weight: Any) -> Stored:
    block, zero = list(weight.block_size), getattr(weight, "zero_point", None)
    grid = grid_of_dtype(weight.qdata.dtype)
    if (target := getattr(weight, "target_dtype", torch.int8)) != torch.int8:
        grid = integer_grid(int(str(target)[-1]))
    elif getattr(weight, "reduce_range", False):
        grid = integer_grid(7)
    declared = getattr(getattr(weight, "act_quant_kwargs", None), "float8_dtype", None)
    return Stored(
        lambda: _scaled(widened(weight.qdata), block, weight.scale, zero),
        _in_blocks(grid, block),
        grid_of_dtype(declared) if declared else None,
    )


def _element_of(dtype: Any) -> tuple[int, int] | None:
    """torchao names the formats that PyTorch has no dtype for."""
    return {"fp6_e2m3": (2, 3), "fp6_e3m2": (3, 2)}.get(dtype)


def _torchao_blocks(weight: Any) -> Stored:
    """MX and NVFP4 have one narrow scale for each block, and NVFP4 may have another for the tensor."""
    width, depth = weight.block_size, weight.shape[-1]
    element = getattr(weight, "elem_dtype", torch.float4_e2m1fn_x2)
    whole = getattr(weight, "per_tensor_scale", None)

    def grid_for(dtype: Any) -> Grid:
        bits = _element_of(dtype)
        return (float_grid(*bits) if bits else grid_of_dtype(dtype)).in_blocks(width)

    def values() -> Any:
        bits = _element_of(element)
        codes = (
            _looked_up(_small_floats(*bits), weight.qdata) if bits else widened(weight.qdata.view(element))
        )
        swizzle = "SWIZZLE_32_4_4" if weight.is_swizzled_scales else "NO_SWIZZLE"
        scales = grid_of(weight.scale, swizzle, weight.numel() // depth, depth, width)
        result = _scaled(codes.reshape(-1, depth), [1, width], scales).reshape(weight.shape)
        return result if whole is None else result.mul_(whole)

    grid, declared = grid_for(element), weight.act_quant_kwargs
    activations = grid_for(getattr(declared, "elem_dtype", element)) if declared else None
    if weight.scale.dtype == torch.float8_e4m3fn:
        # torchao keeps these scales normal, and half of one is the finest step.
        grid = replace(grid, least=2.0**-7 * (1 if whole is None else min(float(whole.max()), 1)))
        activations = activations and replace(activations, least=2.0**-7)
    return Stored(values, grid, activations)


@functools.lru_cache(maxsize=8)
def _order_of_int4_rows(rows: int) -> Any:
    """The packing depends on the processor, so PyTorch is asked where each code of two columns goes."""
    index = torch.arange(2 * rows, dtype=torch.int32, device="cpu").reshape(rows, 2)
    digits = torch.arange(16, device="cpu")
    return sum(
        _unpacked(digits, torch.ops.aten._convert_weight_to_int4pack_for_cpu(index >> shift & 15, 1)).long()
        << shift
        for shift in range(0, (2 * rows).bit_length(), 4)
    )


def _int4_for_cpu(shape: Any, packed: Any, scales_and_offsets: Any) -> Stored:
    """Both torchao and quanto keep weights as _weight_int4pack_mm_for_cpu takes them."""
    rows, depth = shape
    group = depth // len(scales_and_offsets)

    def values() -> Any:
        codes = _unpacked(torch.arange(16, device="cpu") - 8, packed)
        order = _order_of_int4_rows(rows)
        # Rows are packed in panels, each of which holds one column after another.
        height = int((order % 2).argmax())
        panels = []
        for start in range(0, rows, height):
            stop = min(start + height, rows)
            panel = codes[start * depth : stop * depth].reshape(depth, -1)
            panels.append(panel.t()[order[2 * start : start + stop].argsort()])
        scale, offset = scales_and_offsets.permute(2, 1, 0)
        return _scaled(torch.cat(panels), [1, group], scale, offset=offset)

    return Stored(values, integer_grid(4).in_blocks(group))


def _quanto_bytes(weight: Any) -> Stored:
    grid = grid_of_dtype(weight._data.dtype).in_blocks(weight.shape[-1] if weight.axis == 0 else 0)
    return Stored(lambda: widened(weight._data).mul_(weight._scale), grid)


def _quanto_bits(weight: Any) -> Stored:
    packed, bits = weight._data, weight.qtype.bits

    def values() -> Any:
        # Each byte holds codes from rows that are far apart.
        parts = [packed._data >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
        codes = torch.cat(parts)[: len(packed)].float()
        if weight._shift.is_floating_point():
            return codes.mul_(weight._scale).sub_(weight._shift).reshape(weight.shape)
        return codes.sub_(weight._shift).mul_(weight._scale).reshape(weight.shape)

    return Stored(values, integer_grid(bits).in_blocks(weight._group_size or weight.shape[-1]))


def _by_its_own_account(weight: Any) -> Stored:
    """A tensor whose layout is not known here says itself what it stands for."""

    def values() -> Any:
        if type(weight).dequantize is not torch.Tensor.dequantize:
            with suppress(TypeError):  # NF4Tensor has a function of that name for another purpose.
                return weight.dequantize()
        identity = torch.eye(weight.shape[-1], dtype=weight.dtype, device=weight.device)
        return torch.nn.functional.linear(identity, weight).t()

    grid = grid_of_storage(inner_tensors(weight), weight.numel())
    # The scales of NF4Tensor are themselves integers, in steps of one over this factor.
    if grid and (factors := getattr(weight, "quantization_factor", None)) is not None:
        grid = replace(grid, least=2 / float(factors.min()))
    return Stored(values, grid)


def _of_wrapper(weight: Any) -> Stored:
    kind = type(weight).__name__
    codes = getattr(weight, "qdata", weight)
    if kind in ("Int8Tensor", "Float8Tensor", "IntxUnpackedToInt8Tensor") and codes.shape == weight.shape:
        stored = _torchao_affine(weight)
    elif kind in ("MXTensor", "NVFP4Tensor") and codes.is_contiguous():
        stored = _torchao_blocks(weight)
    elif kind == "Int4OpaqueTensor" and weight.qzeros is None:
        stored = _int4_for_cpu(weight.shape, weight.qdata, weight.scale_and_zero)
    elif kind == "TinyGemmWeightQBitsTensor" and weight.device.type == "cpu":
        stored = _int4_for_cpu(weight.shape, weight._data._data, weight._scale_shift)
    elif kind == "WeightQBytesTensor":
        stored = _quanto_bytes(weight)
    elif kind == "WeightQBitsTensor" and weight.axis == 0:
        stored = _quanto_bits(weight)
    else:
        return replace(_by_its_own_account(weight), dtype=weight.dtype)
    stored = replace(stored, dtype=weight.dtype)
    if (factors := getattr(weight, "act_pre_scale", None)) is None:
        return stored
    # AWQ and SmoothQuant scale each column, so a block's step is not that of the original's values.
    assert stored.grid is not None
    spread = float(factors.abs().max() / factors.abs().min())
    grid = replace(stored.grid, of_block=stored.grid.of_block * spread)
    return replace(stored, values=lambda: stored.values().mul_(factors), grid=grid, without_pre_scale=stored)


def _bitsandbytes_4(weight: Any, state: Any) -> Stored:
    def values() -> Any:
        packed, layout = weight.data, state
        if getattr(state, "packing_format_for_cpu", False):
            library = importlib.import_module("bitsandbytes.functional")
            packed, layout = library._convert_weight_packed_for_cpu_inverse(packed, copy.copy(state))
        scales = layout.absmax
        if layout.nested:
            inner = layout.state2
            spread = inner.absmax.repeat_interleave(inner.blocksize)[: scales.numel()]
            scales = _looked_up(inner.code, scales) * spread + layout.offset
        count = math.prod(layout.shape)
        codes = _unpacked(layout.code, packed, is_high_first=True)
        codes = torch.nn.functional.pad(codes, (0, len(scales) * layout.blocksize - len(codes)))
        return _scaled(codes, [layout.blocksize], scales)[:count].reshape(layout.shape)

    # Blocks run on from row to row. Quantized scales err by up to a share of their mean.
    block = state.blocksize if state.shape[-1] % state.blocksize == 0 else 0
    least = abs(float(state.offset)) / 8 if state.nested else 0
    grid = replace(FOUR_BITS, name=state.quant_type, least=least, block=block)
    return Stored(values, grid, dtype=state.dtype)


def _bitsandbytes_8(module: Any, weight: Any) -> Stored:
    state = getattr(module, "state", weight)
    codes, scales = (weight.CB, weight.SCB) if weight.CB is not None else (state.CB, state.SCB)
    grid = integer_grid(8).in_blocks(weight.shape[-1])
    return Stored(lambda: codes.float().mul_(scales[:, None] / 127), grid, dtype=torch.float16)


def _torch_ao(module: Any) -> dict[str, Stored]:
    weight = module.weight()
    if not weight.is_quantized:
        found = {"weight": Stored(lambda: weight, dtype=torch.float16)}
    else:
        is_per_row = weight.qscheme() not in (torch.per_tensor_affine, torch.per_tensor_symmetric)
        row = math.prod(weight.shape[1:])
        grid = integer_grid(4 if weight.dtype == torch.quint4x2 else 8).in_blocks(row * is_per_row)
        # Its dynamic kernels leave the top bit of an activation unused, and keep the scale normal in f16.
        dynamic = replace(integer_grid(7), least=2.0**-14) if "dynamic" in type(module).__module__ else None
        found = {"weight": Stored(weight.dequantize, grid, dynamic)}
    if callable(getattr(module, "bias", None)) and (bias := module.bias()) is not None:
        found["bias"] = Stored(bias.detach)
    return found


def _is_packed(module: Any) -> bool:
    return type(module).__module__.startswith("torch.ao.nn") and callable(getattr(module, "weight", None))


def _of_parameter(module: Any, weight: Any) -> Stored | None:
    if is_wrapper(weight) and is_quantized(weight):
        return _of_wrapper(weight)
    if type(weight).__name__ == "Params4bit" and weight.bnb_quantized:
        return _bitsandbytes_4(weight, weight.quant_state or module.quant_state)
    if type(weight).__name__ == "Int8Params" and weight.dtype == torch.int8:
        return _bitsandbytes_8(module, weight)
    if is_narrow(weight) or not weight.is_floating_point():
        return None
    return Stored(lambda: weight.data, dtype=weight.dtype)


def own_tensors(module: Any) -> dict[str, Any]:
    """Returns a module's parameters, buffers and attributes that are tensors, without its children's."""
    named = vars(module) | module._buffers | module._parameters
    return {name: each for name, each in named.items() if isinstance(each, torch.Tensor)}


def stored_in(module: Any) -> dict[str, Stored]:
    """Returns those of a module's tensors whose values are known. Bare codes have no known meaning."""
    if _is_packed(module):
        return _torch_ao(module)
    found = {name: _of_parameter(module, each) for name, each in own_tensors(module).items()}
    return {name: each for name, each in found.items() if each}


def guesses_at(module: Any, name: str, shape: Any) -> list[Stored]:
    """Pairs bare codes with scales, for a parameter of that name and shape, as they lie or transposed.

    A guess proves nothing until the module's output has been found to follow from it.
    """
    tensors = own_tensors(module)
    # The likeliest name has the longest stretch in common with the parameter's.
    names = sorted(
        tensors.keys() - {"bias"},
        key=lambda each: (-SequenceMatcher(None, name, each).find_longest_match().size, each),
    )
    likeliest = [
        tensors[each] for each in names if not is_wrapper(tensors[each]) and not tensors[each].is_quantized
    ]
    guesses = []
    for turn in (torch.Tensor.detach, lambda each: each.mT):
        codes = next(
            (each for each in likeliest if each.dim() > 1 and is_narrow(each) and turn(each).shape == shape),
            None,
        )
        if codes is None:
            continue
        for scales in (each for each in likeliest if each.is_floating_point() and each.dim() <= codes.dim()):
            scales = scales.reshape(*scales.shape, *[1] * (codes.dim() - scales.dim()))
            pairs = list(zip(turn(codes).shape, turn(scales).shape, strict=True))
            if 0 < scales.numel() < codes.numel() and all(extent % count == 0 for extent, count in pairs):
                block = [extent // count for extent, count in pairs]
                grid = (
                    grid_of_dtype(codes.dtype)
                    if codes.is_floating_point()
                    else integer_grid(bits_in_use(codes))
                )
                values = functools.partial(_decoded, turn(codes), block, turn(scales))
                guesses.append(Stored(values, _in_blocks(grid, block)))
                break
    return guesses


def guessed_in(module: Any, namesake: Any) -> dict[str, Stored]:
    """Returns a guess for each matrix of the namesake that the module has in no known form."""
    known = stored_in(module)
    return {
        name: guesses[0]
        for name, each in namesake._parameters.items()
        if each is not None
        and each.dim() > 1
        and name not in known
        and (guesses := guesses_at(module, name, each.shape))
    }


def _decoded(codes: Any, block: list[int], scales: Any) -> Any:
    return _scaled(widened(codes), block, scales)


def has_sealed_weights(module: Any) -> bool:
    """The recurrent layers of torch.ao keep theirs in objects that only its kernels can read."""
    return "_all_weight_values" in module._modules


def has_quantized_weights(module: Any) -> bool:
    def holds_codes(tensor: Any) -> bool:
        if is_wrapper(tensor) or type(tensor).__name__ == "Params4bit":
            return is_quantized(tensor) or bool(getattr(tensor, "bnb_quantized", False))
        if tensor.dim() < 2 or tensor.numel() == 0 or tensor.is_meta:
            return False
        # Bytes of 0 and 1 are a mask, and small 32-bit integers are indices.
        least = {torch.uint8: 2, torch.int32: 2**24}.get(tensor.dtype)
        return is_narrow(tensor) if least is None else int(tensor.max()) >= least

    return (
        _is_packed(module)
        or has_sealed_weights(module)
        or any(map(holds_codes, own_tensors(module).values()))
    )

"""Holds every output of a linear layer to its weights, and its weights to the original's."""

import functools
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from fpconform._audit.comparing import OF_OUTPUTS, OF_WEIGHTS, Comparison, blocks_named, compare, described
from fpconform._audit.findings import ACTIVATIONS, KERNEL, WEIGHTS, Finding, finding_of
from fpconform._audit.grids import Grid, epsilon_of, grid_of_storage, grids_of_values
from fpconform._audit.ranges import clipping_of, saturation_of_pairs
from fpconform._audit.sampling import Declined
from fpconform._audit.sight import Sight
from fpconform._audit.values import are_equal, as_matrix, inner_tensors, is_quantized
from fpconform._audit.weights import Stored, guesses_at, own_tensors, stored_in

# These compute x @ weight.T + bias, by their documentation.
_FORWARDS = (
    "torch.nn.modules.linear.Linear",
    "torch.ao.nn.quantized.modules.linear.Linear",
    "torch.ao.nn.quantized.dynamic.modules.linear.Linear",
    "torchao.float8.float8_linear.Float8Linear",
    "bitsandbytes.nn.modules.Linear4bit",
    "bitsandbytes.nn.modules.Linear8bitLt",
    "optimum.quanto.nn.qlinear.QLinear",
    "transformers.pytorch_utils.Conv1D",
)
_PROBES = 64
# So many weights are widened at a time.
_CHUNK = 2**18
_SATURATED = (
    "The codes of its input pass 127, and this processor's kernel then saturates sums of two products "
    "in 16 bits. Calibrate with reduce_range=True, on inputs as large as these."
)


def is_linear(module: Any) -> bool:
    return _is_linear_map(getattr(type(module), "forward", None))


@functools.cache
def _is_linear_map(forward: Any) -> bool:
    name = f"{getattr(forward, '__module__', '')}.{getattr(forward, '__qualname__', '')}"
    return name.removesuffix(".forward") in _FORWARDS


def has_own_hooks(module: Any) -> bool:
    """quanto quantizes activations in hooks, which are a part of the layer."""
    libraries = {each.id for each in getattr(module, "_quantize_hooks", {}).values()}
    return bool({*module._forward_hooks, *module._forward_pre_hooks} - libraries)


def by_rows(module: Any, weight: Any) -> Any:
    return weight.t() if type(module).__name__ == "Conv1D" and weight.dim() == 2 else weight


def compare_stored(values: Any, original: Any, grid: Grid | None, epsilon: float) -> Comparison:
    """Holds stored values to the original's, within what their format must cost."""
    original = original.detach().to(values.device)
    if grid is None and are_equal(values, original.to(values.dtype)):
        return Comparison(0, epsilon, epsilon)
    # A convolution's filter counts as one row, and each expert has rows of its own.
    width = (
        math.prod(original.shape[1:]) if original.dim() > 3 else original.shape[-1] if original.dim() else 1
    )
    exact = original.float().reshape(-1, width)
    grids = [grid] if grid else grids_of_values(values.reshape(-1, width), exact) if len(exact) > 1 else []
    if grids:
        variance = functools.reduce(torch.maximum, (each.variance(exact) for each in grids))
    else:
        # The subnormals of f16 have a spacing of their own.
        variance = torch.full_like(exact, 2.0**-50 * (epsilon > 2**-11))
    variance.addcmul_(exact, exact, value=epsilon**2 / 4)
    return compare(values.float().reshape(-1, width), exact, variance, OF_WEIGHTS, epsilon)


def stored_finding(name: str, comparison: Comparison, shape: Any, head: int | None) -> Finding:
    if not comparison.is_wrong:
        return finding_of(comparison)
    rows, columns = comparison.shape
    if len(shape) == 3:
        unit = blocks_named("expert", comparison.rows, rows, shape[1])
    else:
        unit = blocks_named("head", comparison.rows, rows, head)
        unit = unit or blocks_named("head", comparison.columns, columns, head)
    return finding_of(comparison, WEIGHTS, described(f"Against the reference, `{name}`", comparison, unit))


@dataclass
class LinearCall:
    module: Any
    namesake: Any  # a linear layer, or None
    x: Any
    out: Any
    sight: Sight
    head: int | None  # the width of a head, if the layer belongs to an attention
    peaks: dict[
        str, float
    ]  # the largest magnitudes of the layer's weights, and of its earlier inputs and outputs
    has_right_kernels: bool  # it called products that the engine has passed


@dataclass
class _Operands:
    weight: Any
    bias: Any
    grid: Grid | None  # what the weight is still to be rounded to
    activations: Grid | None
    epsilon: float
    has_offsets: bool = False


def _peak(call: LinearCall, side: str, values: Any) -> float:
    largest = float(values.abs().max())
    call.peaks[side] = max(call.peaks.get(side, 0), largest if math.isfinite(largest) else 0)
    return call.peaks[side]


def _compare_outputs(
    call: LinearCall, out: Any, operands: _Operands, shift: Any = None
) -> tuple[Comparison, Any]:
    """Returns the comparison, and the exact outputs, to which `shift` is added."""
    x, weight = as_matrix(call.x), operands.weight
    # The sums of both sides are in f32.
    epsilon = max(operands.epsilon, math.sqrt(x.shape[1]) * 2.0**-22)
    squares, rounding = x.square(), epsilon**2 / 4
    noise, left = squares * rounding, x
    if operands.activations:
        steps = operands.activations.steps(x, _peak(call, "input", x)).clamp_(min=1e-30)
        noise += steps.square() / 12 + call.sight.clipping_variance(x)
        # Values below half a step all become zero, and those errors do not cancel as random ones would.
        left = torch.cat([x, x.where(2 * x.abs() < steps, 0)])
    weight_variance = operands.grid.variance(weight.float()) if operands.grid else None
    exact, variance = (x.new_empty(len(weight), len(x)) for _ in range(2))
    height = max(_CHUNK // x.shape[1], 1)
    for start in range(0, len(weight), height):
        rows = slice(start, start + height)
        part = weight[rows].to(x.device, torch.float32, copy=True)
        products = part @ left.t()
        exact[rows] = products[:, : len(x)]
        variance[rows] = part.square_() @ noise.t()
        if operands.activations:
            variance[rows] += products[:, len(x) :].square()
        if weight_variance is not None:
            variance[rows] += weight_variance[rows] @ squares.t()
        if operands.has_offsets:
            # A code times its scale may be rounded before the offset is taken from it.
            variance[rows] += part.amax(1, keepdim=True) * (rounding / 4 * squares.sum(1))
    exact, variance = exact.t().contiguous(), variance.t().contiguous()
    variance.addcmul_(exact, exact, value=rounding)
    if operands.bias is not None:
        bias = operands.bias.to(x.device, torch.float32)
        exact += bias
        variance.addcmul_(exact, exact, value=rounding).addcmul_(bias, bias, value=rounding)
    if shift is not None:
        exact += shift
    if torch.float16 in call.sight.dtypes:
        variance += 2.0**-48
    if is_quantized(out) and (grid := call.sight.grid_for(out.numel())):
        variance += grid.variance(exact, _peak(call, "output", exact)) + call.sight.clipping_variance(exact)
    return compare(as_matrix(out), exact, variance, OF_OUTPUTS, epsilon), exact


def _output_finding(call: LinearCall, out: Any, operands: _Operands, what: str) -> Finding:
    comparison, exact = _compare_outputs(call, out, operands)
    if not comparison.is_wrong:
        return finding_of(comparison)
    text = described(what, comparison, blocks_named("head", comparison.columns, exact.shape[1], call.head))
    if clipping := clipping_of(out, exact):
        return finding_of(comparison, ACTIVATIONS, f"{text} {clipping}")
    shift = saturation_of_pairs(call.module, call.x)
    if shift is not None and not _compare_outputs(call, out, operands, shift)[0].is_wrong:
        return replace(finding_of(comparison, ACTIVATIONS, f"{text} {_SATURATED}"), is_from_input=True)
    sizes = [call.x.numel()] * bool(operands.activations) + [out.numel()] * is_quantized(out)
    if misuse := next(filter(None, map(call.sight.misuse_of_range, sizes)), ""):
        return finding_of(comparison, ACTIVATIONS, f"{text} It quantizes activations. {misuse}")
    if operands.activations and call.has_right_kernels and not comparison.columns:
        got = as_matrix(out) - (0 if operands.bias is None else operands.bias.float())
        exact -= 0 if operands.bias is None else operands.bias.float()
        if float(torch.cosine_similarity(got.double(), exact.double()).abs().median()) > 0.95:
            reason = "Its matmul is right for what it was given, and each token is off by a factor."
            return finding_of(comparison, ACTIVATIONS, f"{text} {reason}")
    return finding_of(comparison, KERNEL, text)


def _operands_of(call: LinearCall, holder: Any, stored: dict[str, Stored]) -> _Operands:
    weight = stored["weight"]
    values = by_rows(holder, weight.values())
    # A layer that is being trained quantizes its weights in each call.
    grid = None if weight.grid else call.sight.grid_for(values.numel())
    if grid and values.numel() == call.x.numel():
        grid = replace(grid, block=0)
    return _Operands(
        values,
        stored["bias"].values() if "bias" in stored else None,
        grid,
        weight.activations or call.sight.grid_for(call.x.numel()),
        epsilon_of(call.sight.dtypes | {weight.dtype}),
        weight.grid is not None and not weight.grid.of_value,
    )


def _stored_findings(call: LinearCall, operands: _Operands, weight: Stored) -> list[Finding]:
    original = by_rows(call.namesake, call.namesake.weight)
    if original.shape != operands.weight.shape:
        shapes = f"{list(operands.weight.shape)}, and the reference's {list(original.shape)}"
        return [Finding("fail", f"Its weight has the shape {shapes}.", WEIGHTS)]
    pairs = [("weight", operands.weight, original, weight.grid)]
    if operands.bias is not None or call.namesake.bias is not None:
        zeros = operands.weight.new_zeros(len(original))
        biases = [zeros if each is None else each for each in (operands.bias, call.namesake.bias)]
        pairs.append(("bias", biases[0], biases[1], None))
    findings = [
        stored_finding(name, compare_stored(values, exact, grid, operands.epsilon), exact.shape, call.head)
        for name, values, exact, grid in pairs
    ]
    bare = weight.without_pre_scale if findings[0].status == "fail" else None
    if bare and not compare_stored(bare.values(), original, bare.grid, operands.epsilon).is_wrong:
        reason = "It is right without its `act_pre_scale`, so nothing undoes that scale of its input."
        findings[0] = replace(findings[0], cause=ACTIVATIONS, text=f"{findings[0].text} {reason}")
    return findings


def _probed(call: LinearCall, operands: _Operands) -> Finding:
    """Reads unknown storage through the layer itself. Inputs of 0, 1 and -1 are exact in every format."""
    weight = operands.weight.float()
    depth = weight.shape[1]
    columns = torch.arange(depth, device="cpu")
    probes = torch.zeros(min(_PROBES, depth) + 1, depth, device="cpu")
    signs = torch.randint(0, 2, (depth,), generator=torch.Generator().manual_seed(0), device="cpu") * 2.0 - 1
    probes[columns * (len(probes) - 1) // depth, columns] = signs
    # The sum of this row and the first is zero, which shows the bias.
    probes[-1] = -probes[0]
    probes = probes.to(weight.device)
    shape = (*[1] * (call.x.dim() - 2), *probes.shape)
    out = as_matrix(call.module.forward(probes.to(call.x.dtype).reshape(shape)))
    bias = (out[0] + out[-1])[:, None] / 2
    exact, reach = weight @ probes[:-1].t(), probes[:-1].abs().t()
    assert operands.grid is not None
    variance = operands.grid.variance(weight).addcmul_(weight, weight, value=operands.epsilon**2 / 4) @ reach
    variance += (exact.square() + exact[:, :1].square() + 2 * bias.square()) * operands.epsilon**2 / 4
    comparison = compare(out[:-1].t() - bias, exact, variance, OF_WEIGHTS, max(operands.epsilon, 2.0**-7))
    found = [int(each) for probe in comparison.columns for each in probes[probe].nonzero()]
    comparison = replace(comparison, columns=found, shape=tuple(weight.shape))
    return stored_finding("weight", comparison, weight.shape, call.head)


def _by_the_reference_alone(call: LinearCall) -> list[Finding]:
    weight = by_rows(call.namesake, call.namesake.weight).detach().to(call.x.device)
    for guess in guesses_at(call.module, "weight", weight.shape):
        operands = _operands_of(call, None, stored_in(call.module) | {"weight": guess})
        finding = _output_finding(call, call.out, operands, "")
        if finding.status == "pass":
            return [*_stored_findings(call, operands, guess), finding]
    tensors = [
        inner
        for module in call.module.modules()
        for name, each in own_tensors(module).items()
        for inner in inner_tensors(each)
        if name != "bias"
    ]
    declared = [each for module in call.module.modules() for each in stored_in(module).values() if each.grid]
    stored = declared[0].grid if declared else grid_of_storage(tensors, weight.numel())
    activations = (declared[0].activations if declared else None) or call.sight.grid_for(call.x.numel())
    grid = stored or call.sight.grid_for(weight.numel())
    epsilon = epsilon_of(call.sight.dtypes | {each.dtype for each in tensors})
    operands = _Operands(weight, call.namesake.bias, grid, activations, epsilon, has_offsets=bool(grid))
    findings = []
    # A calibrated scale does not suit the probes.
    if stored and not (activations and activations.is_static) and not is_quantized(call.x):
        # The layer may take only some shapes, and its real output is judged all the same.
        with suppress(RuntimeError, TypeError, ValueError, AssertionError):
            findings.append(_probed(call, operands))
    finding = _output_finding(call, call.out, operands, "Against the reference, its output")
    if finding.cause == KERNEL and not findings:
        finding = replace(finding, cause=f"{WEIGHTS} or {KERNEL}")
    return [*findings, finding]


def judge_linear(call: LinearCall, with_weights: bool) -> list[Finding]:
    """Returns the findings on the stored weights, if asked for, and then that on the output."""
    is_known = is_linear(call.module)
    # A wrapper may hold a layer of a known kind.
    holders = [call.module] if is_known else list(call.module.modules())
    holder, stored = next(
        ((each, found) for each in holders if "weight" in (found := stored_in(each))), (None, {})
    )
    if holder is None:
        return _by_the_reference_alone(call)
    operands = _operands_of(call, holder, stored)
    findings = []
    if call.namesake is None and with_weights and stored["weight"].grid:
        _peak(call, "weight", operands.weight)
    if call.namesake is not None and (with_weights or not is_known):
        findings = _stored_findings(call, operands, stored["weight"])
    if not is_known and any(each.status == "fail" for each in findings):
        # Its code may make up for the difference.
        others = _by_the_reference_alone(call)
        return others if all(each.status != "fail" for each in others) else findings
    what = "Against its own weights, its output"
    finding = _output_finding(call, call.out, operands, what)
    if finding.status == "fail" and call.namesake is None and "forward" in vars(call.module):
        # Without a reference, nothing says that a forward which was put in its place is meant to be linear.
        bare = type(call.module).forward(call.module, call.x)
        if _output_finding(call, bare, operands, what).status != "fail":
            raise Declined("its forward has been replaced by one that is not its linear map: give reference=")
    return [*findings, finding]

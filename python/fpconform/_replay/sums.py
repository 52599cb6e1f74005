"""Instructions that add many terms up.

A sum errs as if each of its terms were off by a small share. So a replay multiplies one operand by factors
near 1, and the exact operator then gives an error of the right size, whatever the operator is.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import torch

from fpconform import _core
from fpconform._replay import operators
from fpconform._replay.doubles import LEAST_LARGE, doubles_like
from fpconform._replay.facts import SIXTEEN_BITS, Facts, holds_all
from fpconform._replay.instruction import Context, Instruction, format_name, round_in_place, rounded
from fpconform._replay.record import Arguments, Step, Tensor, View, dense_doubles, memory_of

if TYPE_CHECKING:
    from fpconform._replay.run import Run

_SAMPLED_ROWS = 8
# A variance may be taken in one pass, until that has a deviation of this share of it.
_MOST_LOSS_OF_ONE_PASS = 2**-8
# A peak fades over about the length of a chunk.
_FADING_OF_PEAKS = 63 / 64
# A product with so few rows spends its time on reading a matrix of so many elements.
_MOST_THIN_ROWS = 4
_LEAST_SIZE_OF_THIN = 2**16
# A convolution in float64 spreads its patches out in memory. Up to this count, the allocator reuses that.
_MOST_PATCH_ELEMENTS = 2**21
_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def _rows_of(tensor: Tensor, terms: int) -> Tensor:
    """Returns some runs of the tensor's values, for an operator whose true terms are hard to gather."""
    starts = torch.arange(_SAMPLED_ROWS // 2) * (tensor.numel() // (_SAMPLED_ROWS // 2))
    return torch.take(tensor, (starts[:, None] + torch.arange(terms)) % tensor.numel())


def _last_rows(matrices: Tensor) -> Tensor:
    """The last rows are the fullest under a causal mask."""
    matrix = torch.atleast_2d(matrices)[(-1,) * max(matrices.dim() - 2, 0)]
    stride = max(len(matrix) // _SAMPLED_ROWS, 1)
    return dense_doubles(matrix[(len(matrix) - 1) % stride :: stride][-_SAMPLED_ROWS:])


def _factors(errors: _core.StepErrors, shape: Sequence[int], rule: _core.StepRule) -> Tensor:
    factors = torch.empty(shape, dtype=torch.float64)
    errors.weigh_terms(memory_of(factors), rule)
    return factors


@lru_cache(256)
def _shape_of_rows(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape with 1 in place of its last axis that is longer."""
    last = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
    return tuple(1 if axis >= last else length for axis, length in enumerate(shape))


class _Summing(Instruction):
    """The first run, which is exact, measures what the sums lose on this data."""

    weighted = "self"  # This operand is multiplied by the factors.
    shape_of_factors: tuple[int, ...] = ()
    is_measured = False

    def __init__(self, step: Step, number: int, is_last_rounding: bool, context: Context) -> None:
        super().__init__(step, number, is_last_rounding, context)
        self._state_corrects_itself = (
            context.readers_of_states.get(number) if len(step.written) == 1 else None
        )
        self._operand_format = context.operand_format

    def measure(self, arguments: Arguments) -> _core.SumLoss:
        raise NotImplementedError

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        assert self.rule is not None
        if self.facts[0].is_whole or arguments[self.weighted].numel() == 0:
            return self.operate(arguments)
        if not self.is_measured:
            self.rule.loss, self.is_measured = self.measure(arguments), True
        if run.errors is not None and self.rule.loss.spread:
            factors = _factors(run.errors, self.shape_of_factors, self.rule)
            terms = arguments[self.weighted]
            out = doubles_like(terms) if terms.numel() >= LEAST_LARGE else None
            arguments[self.weighted] = torch.mul(terms, factors, out=out)
        sums = self.operate(arguments)
        if run.errors is not None and self._state_corrects_itself is not None:
            self._add_errors_of_chunks(run, run.errors, sums)
        return sums

    def _rule_of_factors(self, roundings: int, share: float = 1) -> _core.StepRule:
        """Its factors err by a share of what so many roundings of an operand do."""
        rule = self.rule_for("operand", "f32", 3)
        rule.loss = _core.SumLoss(
            share * _core.loss_of_additions(roundings + 1, self._operand_format).spread, 0, 0
        )
        return rule

    @cached_property
    def _rule_of_rows(self) -> _core.StepRule:
        return self._rule_of_factors(2, 0.7)

    def _add_errors_of_chunks(self, run: "Run", errors: _core.StepErrors, sums: Tensor) -> None:
        """A chunked kernel rounds the state once for many turns, so their sums err alike."""
        shape = sums.shape
        site = self.step.line, self.step.site, shape
        if site not in run.chunks:
            run.chunks[site] = _factors(errors, shape, self._rule_of_factors(2)) - 1, sums.abs()
        shares, peaks = run.chunks[site]
        # It also rounds the product of a query and a key, which is one error for a whole row of values.
        sums.mul_(_factors(errors, _shape_of_rows(shape), self._rule_of_rows))
        if not self._state_corrects_itself:
            sums.addcmul_(sums, shares)
            return
        # What the turns of a chunk contribute may cancel, and the kernel errs by the largest of it.
        torch.maximum(sums.abs(), peaks * _FADING_OF_PEAKS, out=peaks)
        sums.addcmul_(peaks, shares, value=2)

    def operate(self, arguments: Arguments) -> Any:
        return self.step.operator(**arguments)


def axes_of(step: Step, rank: int) -> list[int]:
    axes = step.arguments.get("dim")
    axes = [axes] if isinstance(axes, int) else axes
    return sorted(axis % rank for axis in axes) if axes and rank else list(range(rank))


def loss_of_rows(sums: _core.SumArithmetic, terms: Tensor, axes: list[int]) -> _core.SumLoss:
    count = math.prod(terms.shape[axis] for axis in axes)
    rows = None
    if sums.needs_sample(count):
        rows = dense_doubles(terms.movedim(axes, list(range(-len(axes), 0))))
    return sums.loss(count, memory_of(rows), memory_of(None))


def _mean_under_square(context: Context, squares: View) -> View | None:
    """Returns m, if the values are the squares of x - m, and m is a mean."""
    square = context.knowledge.of(squares).source
    if square is None or square.written[0].shape != squares.shape:
        return None
    first, *others = square.arguments.values()
    if not ((square.name == "mul" and others == [first]) or (square.name == "pow" and others == [2])):
        return None
    difference = context.knowledge.of(first).source
    if difference is None or difference.name != "sub" or difference.written[0].shape != squares.shape:
        return None
    mean = difference.arguments["other"]
    return mean if type(mean) is View and context.knowledge.of(mean).is_mean else None


class Sum(_Summing):
    def __init__(self, step: Step, number: int, is_last_rounding: bool, context: Context) -> None:
        mean = _mean_under_square(context, step.operands[0]) if step.name in ("sum", "mean") else None
        if mean is not None:
            step = replace(step, arguments=step.arguments | {"mean": mean})
        super().__init__(step, number, is_last_rounding, context)

    def prepare(self, context: Context) -> list[Facts]:
        step, self.weighted = self.step, self.operand_names[0]
        self._sums = context.arithmetic_of(self.number).of_reduction()
        self.shape_of_factors = shape = step.operands[0].shape
        self._axes = None
        if step.name in operators.REDUCTIONS:
            self.computes_with_integers = True
            self._axes = axes_of(step, len(shape))
            self.shape_of_factors = tuple(
                each if axis in self._axes else 1 for axis, each in enumerate(shape)
            )
        # PyTorch casts the terms to a `dtype` before it adds them.
        is_cast = self.dtype in SIXTEEN_BITS and not holds_all(self.dtype, self.operand_facts[0].holds)
        self._of_terms = self.rule_for("copy", format_name(self.dtype), 2) if is_cast else None
        is_whole = step.name in ("sum", "cumsum") and self.operand_facts[0].is_whole
        facts = self.rounds_as("copy" if is_whole else "arithmetic", is_whole=is_whole, is_mean=True)
        return [replace(facts, is_probability=self.operand_facts[0].is_probability)]

    def measure(self, arguments: Arguments) -> _core.SumLoss:
        terms = arguments[self.weighted]
        if self._axes is not None:
            loss = loss_of_rows(self._sums, terms, self._axes)
            # The norm of terms of one sign is below their sum, so the replays need not weigh each.
            has_one_sign = bool(terms.min() >= 0)
            return (
                _core.SumLoss(0, math.hypot(loss.spread, loss.scatter), loss.drift) if has_one_sign else loss
            )
        window = self.step.arguments.get("kernel_size") or [1]
        count = max(
            terms.numel() // max(self.step.written[0].size, 1), math.prod(window), max(window) ** 2, 16
        )
        rows = _rows_of(terms, count)
        return self._sums.loss(count, memory_of(rows), memory_of(None))

    def _displaced(self, errors: _core.StepErrors, image: Tensor) -> Tensor:
        """An interpolation finds its coordinates in f32, and so takes in a little of each neighbour."""
        for axis, shift in ((axis, shift) for axis in range(2, image.dim()) for shift in (1, -1)):
            share = image.shape[axis] * errors.error_of_term(4 * self.number + 1 + (axis + shift // 2) % 3)
            image = image.lerp(image.roll(shift, axis), share)
        return image

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        mean = arguments.pop("mean", None)
        shape = arguments[self.weighted].shape
        if run.errors is not None and self._of_terms is not None:
            arguments[self.weighted] = rounded(run.errors, arguments[self.weighted], self._of_terms)
        if run.errors is not None and self.step.name.startswith("upsample"):
            arguments[self.weighted] = self._displaced(run.errors, arguments[self.weighted])
        sums = super().compute(run, arguments)
        if mean is None or run.errors is None:
            return sums
        # A kernel may subtract the square of the mean from the mean of the squares, and so errs by their
        # size.
        loss = _core.loss_of_additions(math.prod(self.shape_of_factors) + 16, "f32")
        cancelled = self.operate(arguments | {"self": mean.square().expand(shape)})
        error = torch.minimum(cancelled * 2 * loss.scatter, sums * _MOST_LOSS_OF_ONE_PASS)
        return sums.add_(error, alpha=run.errors.draw(4 * self.number + 1, 0))


class Accumulation(_Summing):
    """Each term is added to the tensor itself, so the running sum has the tensor's format."""

    def prepare(self, context: Context) -> list[Facts]:
        names = [name for name in ("source", "src", "values") if name in self.operand_names]
        self.weighted = names[0] if names else "self"
        self.shape_of_factors = self.step.arguments[self.weighted].shape
        is_whole = self.facts_of("self").is_whole and self.facts_of(self.weighted).is_whole and bool(names)
        return [self.rounds_as("copy" if is_whole else "arithmetic", is_whole=is_whole)]

    def measure(self, arguments: Arguments) -> _core.SumLoss:
        terms = torch.ones_like(arguments[self.weighted])
        if arguments.get("reduce") == "mean" or self.weighted == "self":
            most = int(torch.bincount(arguments["index"].flatten()).max())
        else:
            ones = {"self": torch.zeros_like(arguments["self"]), self.weighted: terms}
            most = int(
                self.operate({name: each for name, each in arguments.items() if name != "alpha"} | ones).max()
            )
        if most > 1:
            return _core.loss_of_additions(most + (self.dtype.itemsize > 2), format_name(self.dtype))
        return _core.SumLoss(_core.loss_of_additions(8, "f32").spread, 0, 0)

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        self.use_held(arguments)
        return super().compute(run, arguments)


class ChainOfProducts(Instruction):
    computes_with_integers = True

    def prepare(self, context: Context) -> list[Facts]:
        shape = self.step.operands[0].shape
        factors = math.prod(shape[axis] for axis in axes_of(self.step, len(shape)))
        facts = self.rounds_as("arithmetic")
        assert self.rule is not None
        # Each multiplication errs by a share of the whole product, where an addition errs by a part of the
        # sum.
        self.rule.loss = _core.loss_of_additions(3 * factors, "f32")
        return [facts]


class Product(_Summing):
    """A matrix product or a convolution. It runs on the device that the reference's did."""

    def prepare(self, context: Context) -> list[Facts]:
        step = self.step
        self._factors = left, right = operators.FACTORS[step.name]
        self._device = context.knowledge.device_of(step.written[0])
        self.weighted, self.shape_of_factors, self.terms = self._choose_weighted()
        formats = [self._format_on_unit(name, context) for name in self._factors]
        self._sums = context.arithmetic_of(self.number).of_product(*formats)
        self._rules = {}
        self._scale_of_probabilities = float(context.key("probability_scale"))
        self._narrow_probabilities = None
        is_narrow = context.operand_format != "f32"
        self._probabilities = [
            name for name in self._factors if is_narrow and self.facts_of(name).is_probability
        ]
        is_backward = step.name == "convolution_backward"
        for part, name in enumerate([left, right, "input"] if is_backward else [left, right], 1):
            if self.facts_of(name).is_probability and context.key("probabilities") != "f32":
                self._narrow_probabilities = (
                    name,
                    self.rule_for("operand", context.key("probabilities"), part),
                )
            elif context.operand_format != "f32" and not holds_all(
                _DTYPES[context.operand_format], self.facts_of(name).holds
            ):
                self._rules[name] = self.rule_for("operand", context.operand_format, part)
        self._rules |= self.rules_of_recurrence(self._factors, context)
        if self._is_thin():
            self.narrow_operand = step.arguments[right]
        is_whole = (
            all(each.is_whole for each in self.operand_facts) and not self._rules and not self._is_scaled()
        )
        return [self.rounds_as("copy" if is_whole else "arithmetic", is_whole=is_whole)] * len(step.written)

    def factor_facts(self) -> list[Facts]:
        return [self.facts_of(name) for name in self._factors]

    def _is_thin(self) -> bool:
        if self.step.name not in ("mm", "addmm") or self._device.type != "cpu":
            return False
        name = self._factors[1]
        rows, matrix = (self.step.arguments[each] for each in self._factors)
        facts = self.facts_of(name)
        return (
            0 < rows.shape[0] <= _MOST_THIN_ROWS
            and matrix.size >= _LEAST_SIZE_OF_THIN
            and matrix.dtype in _DTYPES.values()
            and 1 in matrix.strides
            and not (facts.varies or facts.is_wide or facts.is_probability)
            and name not in (self.weighted, *self._rules)
        )

    def _is_scaled(self) -> bool:
        return any(self.step.arguments.get(name, 1) != 1 for name in ("alpha", "beta"))

    def _format_on_unit(self, name: str, context: Context) -> str:
        if all(each.codes for each in self.factor_facts()):
            return format_name(self.facts_of(name).codes)
        return context.operand_format

    def _choose_weighted(self) -> tuple[str, tuple[int, ...], int]:
        """Returns the smaller operand, the shape of its factors, and the count of terms."""
        step = self.step
        left, right = (step.arguments[name] for name in self._factors)
        if step.name == "convolution_backward":
            return self._factors[0], left.shape, max(left.size // left.shape[1], right.size // right.shape[1])
        if step.name == "convolution":
            if step.arguments["transposed"]:
                shape = (right.shape[0], 1, *right.shape[2:])
                return "weight", shape, math.prod(shape) // step.arguments["groups"]
            return "weight", right.shape[1:], math.prod(right.shape[1:])
        terms = left.shape[-1]
        if left.size <= right.size:
            return self._factors[0], (terms,), terms
        return self._factors[1], (terms, 1)[: len(right.shape)], terms

    def measure(self, arguments: Arguments) -> _core.SumLoss:
        left, right = (arguments[name] for name in self._factors)
        if not self._sums.needs_sample(self.terms) or left.numel() == 0 or right.numel() == 0:
            left = right = None
        elif self.step.name.startswith("convolution"):
            left, right = _rows_of(left, self.terms), _rows_of(right, self.terms)
        else:
            left, right = _last_rows(left), _last_rows(right.mT if right.dim() > 1 else right)
        return self._sums.loss(self.terms, memory_of(left), memory_of(right))

    def _with_own_scales(self, errors: _core.StepErrors, probabilities: Tensor) -> Tensor:
        """An online softmax scales each block by another maximum, so equal probabilities err differently."""
        rule = self.rule_for("operand", "f32", 3)
        rule.loss = _core.SumLoss(1, 0, 0)
        rows, columns = (1, *probabilities.shape)[-2:]
        draws = _factors(errors, (rows + columns,), rule)
        shares = torch.outer(*(draws - 1).split([rows, columns])).view(probabilities.shape[-2:])
        deviation = _core.loss_of_additions(2, self._operand_format).spread * 0.7
        return torch.addcmul(
            probabilities, probabilities, shares, value=deviation, out=doubles_like(probabilities)
        )

    def compute(self, run: "Run", arguments: Arguments) -> Any:
        if run.errors is not None:
            for name, rule in self._rules.items():
                arguments[name] = rounded(run.errors, arguments[name], rule)
            for name in self._probabilities:
                arguments[name] = self._with_own_scales(run.errors, arguments[name])
            if self._narrow_probabilities is not None:
                name, rule = self._narrow_probabilities
                scale = self._scale_of_probabilities / arguments[name].amax(-1, keepdim=True).clamp(
                    min=1e-300
                )
                scaled = arguments[name] * scale
                round_in_place(run.errors, scaled, rule)
                arguments[name] = scaled / scale
            if self.step.name in ("addmm", "baddbmm", "addmv"):
                # The product may cancel against the addend.
                arguments["beta"] = arguments.get("beta", 1) * (
                    1 + 2 * run.errors.error_of_term(4 * self.number)
                )
        return super().compute(run, arguments)

    def operate(self, arguments: Arguments) -> Any:
        if self.narrow_operand is not None and arguments["mat2"].dtype != torch.float64:
            return self._multiply_thin(arguments)
        if self._device.type != "cuda":
            return (
                self._convolve(arguments)
                if self.step.name == "convolution"
                else self.apply_operator(arguments)
            )
        moved = {
            name: each.to(self._device) if name in self.operand_names else each
            for name, each in arguments.items()
        }
        results = self.step.operator(**moved)
        if isinstance(results, torch.Tensor):
            return results.cpu()
        return [None if each is None else each.cpu() for each in results]

    def _multiply_thin(self, arguments: Arguments) -> Tensor:
        rows, matrix = arguments[self._factors[0]].contiguous(), arguments["mat2"]
        products = torch.empty(len(rows), matrix.shape[1], dtype=torch.float64)
        _core.multiply_thin(
            memory_of(rows),
            matrix.data_ptr(),
            tuple(matrix.shape),
            matrix.stride(),
            format_name(matrix.dtype),
            memory_of(products),
        )
        if self.step.name == "mm":
            return products
        products *= arguments.get("alpha", 1)
        beta = arguments.get("beta", 1)
        return products.add_(arguments["self"], alpha=beta) if beta else products

    def _convolve(self, arguments: Arguments) -> Tensor:
        images = arguments["input"]
        patches = math.prod(self.step.written[0].shape[2:]) * self.terms
        count = max(_MOST_PATCH_ELEMENTS // max(patches, 1), 1)
        if count >= len(images):
            return self.step.operator(**arguments)
        return torch.cat([self.step.operator(**arguments | {"input": each}) for each in images.split(count)])

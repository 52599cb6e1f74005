"""The mistakes that diagnosis tries in a reference's steps. Each is made at one place in the source, in every turn of a loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from fpconform._replay import operators
from fpconform._replay.choices import Ranking, Threshold
from fpconform._replay.facts import SIXTEEN_BITS, numbers_of
from fpconform._replay.instruction import Instruction, format_name
from fpconform._replay.pointwise import Cast, Move, Pointwise
from fpconform._replay.record import Arguments, Line, Tensor, View
from fpconform._replay.run import Run
from fpconform._replay.sums import Accumulation, Product, Softmax, Sum

# It computes a step's results with the mistake, from the right way to compute them and the arguments.
Edit = Callable[[Callable[[Arguments], Any], Arguments, float], Any]


@dataclass(frozen=True)
class Change:
    cause: str
    # It is the predicate of a sentence about the step, and may hold {factor} or {value}.
    text: str
    edit: Edit
    site: Sequence[Instruction] = ()
    # If it is not 0, the mistake is a factor of 1 + amount, and this is the first amount to try.
    amount: float = 0
    operand: str = ""
    constant: float = 1

    @property
    def numbers(self) -> frozenset[int]:
        return frozenset(each.number for each in self.site)

    def compute(self, instruction: Instruction, run: Run, arguments: Arguments) -> Any:
        return self.edit(lambda changed: instruction.compute(run, changed), arguments, 1 + self.amount)

    def lines(self, lines_of_views: dict[View, Line]) -> list[Line]:
        """A mistake in an operand may lie in the line that sliced or transposed it."""
        step = self.site[0].step
        view = step.arguments.get(self.operand)
        of_view = lines_of_views.get(view) if type(view) is View else None
        return [step.line] if of_view in (None, step.line) or of_view is None else [step.line, of_view]

    def sentence(self) -> str:
        factor = 1 + self.amount
        digits = 3 + max(0, -math.floor(math.log10(abs(self.amount) or 1)) - 1)
        if self.amount and abs(factor) < 0.02 and self.cause == "step-scaled":
            return self.text.replace("is {factor} times what it should be", "is dropped")
        return self.text.format(factor=f"{factor:.{digits}g}", value=f"{factor * self.constant:.{digits}g}")

    def cause_id(self) -> str:
        return "step-dropped" if self.sentence().endswith("is dropped") else self.cause


def _on_results(change: Callable[[Tensor, float], Tensor]) -> Edit:
    def edit(compute: Callable[[Arguments], Any], arguments: Arguments, factor: float) -> Any:
        results = compute(arguments)
        if isinstance(results, torch.Tensor):
            return change(results, factor)
        return [
            change(each, factor) if each is not None and each.is_floating_point() else each
            for each in results
        ]

    return edit


def _on_operand(name: str, change: Callable[[Any, float], Any]) -> Edit:
    return lambda compute, arguments, factor: compute(arguments | {name: change(arguments[name], factor)})


def _times(value: Any, factor: float) -> Any:
    return value * factor


def _noun(first: Instruction, name: str) -> str:
    if len(first.operand_names) == 1 and name in first.operand_names:
        return "its operand"
    return {
        "self": "its first operand",
        "other": "its second operand",
        "mat2": "its second operand",
        "mat1": "its first operand",
    }.get(name, f"its {name}")


def _scalings(first: Instruction) -> Iterator[Change]:
    step = first.step
    scaled = "{} is {{factor}} times what it should be"
    for name, value in step.arguments.items():
        is_number = name in numbers_of(step) or (name in ("other", "min", "max") and type(value) is int)
        if is_number and value != 0 and math.isfinite(value):
            probe = 1 if step.name == "add" and abs(value) < 1e-3 else 2**-6
            text = f"its constant is {{value}}, and should be {value:.8g}"
            yield Change("wrong-constant", text, _on_operand(name, _times), amount=probe, constant=value)
    terms = {
        "add": ["other", "self"],
        "sub": ["other", "self"],
        "convolution": ["bias"],
        "index_add": ["source"],
    }
    for name in terms.get(step.name, ["self"] if step.name in ("addmm", "baddbmm", "addmv") else []):
        if name in first.operand_names and step.arguments[name].dtype.is_floating_point:
            noun = "its addend" if isinstance(first, Product) else _noun(first, name)
            yield Change("step-scaled", scaled.format(noun), _on_operand(name, _times), amount=-(2**-4))
    is_function = isinstance(first, Softmax) or operators.KINDS.get(step.name, "").startswith("function")
    if (
        (is_function or first.boundary is not None)
        and "self" in first.operand_names
        and not isinstance(first, Ranking)
    ):
        yield Change("step-scaled", scaled.format("its argument"), _on_operand("self", _times), amount=2**-6)
    if first.dtype.is_floating_point and first.dtype.itemsize > 1 and not isinstance(first, Cast):
        if not step.writes_in_place and (
            not isinstance(first, Move) or step.name in ("amax", "max", "index")
        ):
            yield Change("step-scaled", scaled.format("its result"), _on_results(_times), amount=2**-6)


def _omissions(first: Instruction) -> Iterator[Change]:
    step = first.step
    if not isinstance(first, Pointwise | Move | Threshold | Softmax) or step.name in ("add", "sub", "clone"):
        return
    for name in first.operand_names:
        view = step.arguments[name]
        if (
            type(view) is not View
            or not step.written
            or view.dtype.is_floating_point != first.dtype.is_floating_point
        ):
            continue
        if view.shape == step.written[0].shape and view.dtype != torch.bool:
            text = "it is dropped" if name == "self" else f"it is dropped, and {_noun(first, name)} goes on"
            yield Change("step-dropped", text, lambda _, arguments, __, name=name: arguments[name].clone())


def _rounded_to(dtype: Any) -> Callable[[Tensor, float], Tensor]:
    return lambda values, _: values.to(dtype).to(values.dtype)


def _beyond_f16(values: Tensor, _: float) -> Tensor:
    return torch.where(values.abs() >= 65520, values * torch.inf, values)


def _truncated_to(dtype: Any) -> Callable[[Tensor, float], Tensor]:
    def truncate(values: Tensor, _: float) -> Tensor:
        facts = torch.finfo(dtype)
        spacing = values.abs().clamp(min=facts.tiny).log2().floor().exp2() * facts.eps
        return (values / spacing).trunc() * spacing

    return truncate


def _roundings(first: Instruction) -> Iterator[Change]:
    if first.step.writes_in_place or not first.dtype.is_floating_point or first.step.written[0].is_complex:
        return
    is_code = isinstance(first, Threshold) and first.step.name == "_to_copy"
    if is_code or (first.dtype in SIXTEEN_BITS and first.in_doubles and not isinstance(first, Move)):
        edit = (
            _on_operand("self", _truncated_to(first.dtype))
            if is_code
            else _on_results(_truncated_to(first.dtype))
        )
        yield Change(
            "step-truncated", f"its result is truncated to {format_name(first.dtype)}, and not rounded", edit
        )
    if first.dtype.itemsize == 1:
        return
    yield Change("f16-overflow", "its result is kept in f16, where it overflows", _on_results(_beyond_f16))
    for dtype in SIXTEEN_BITS:
        if dtype == first.dtype:
            continue
        name, change = format_name(dtype), _rounded_to(dtype)
        yield Change("step-rounded", f"its result is rounded to {name}", _on_results(change))
        if isinstance(first, Product):

            def edit_both(compute: Any, arguments: Arguments, _: float, change: Any = change) -> Any:
                return compute(
                    arguments
                    | {each: change(arguments[each], 1) for each in operators.FACTORS[first.step.name]}
                )

            yield Change("step-rounded", f"its operands are rounded to {name}", edit_both)


def _without_tail(axis: int, count: int, neutral: float) -> Callable[[Tensor, float], Tensor]:
    def cut(values: Tensor, _: float) -> Tensor:
        values = values.clone()
        length = values.shape[axis]
        values.narrow(axis, max(length - count, 0), min(count, length)).fill_(neutral)
        return values

    return cut


def _lost_tails(first: Instruction) -> Iterator[Change]:
    step, axis, neutral = first.step, -1, 0.0
    if isinstance(first, Product):
        name = operators.FACTORS[step.name][0]
        axis = 1 if step.name.startswith("convolution") else -1
    elif isinstance(first, Sum | Softmax) or step.name in ("amax", "amin", "max", "min"):
        name, axes = first.operand_names[0], step.arguments.get("dim", -1)
        axis = axes if isinstance(axes, int) else (axes or [-1])[-1]
        neutral = 0 if isinstance(first, Sum) else math.inf if "min" in step.name else -math.inf
    else:
        return
    if not step.arguments[name].shape or not step.arguments[name].dtype.is_floating_point:
        return
    length = step.arguments[name].shape[axis]
    counts = {1, 2, 3, 4, 8, 16, 32, 64, *(length % tile for tile in (8, 16, 32, 64, 128, 256, 512, 1024))}
    for count in sorted(each for each in counts if 0 < each < length):
        text = f"it loses the last {count} of its {length} terms"
        yield Change("step-lost-tail", text, _on_operand(name, _without_tail(axis, count, neutral)))


def _misplacements(first: Instruction) -> Iterator[Change]:
    step = first.step
    for name in first.operand_names[step.writes_in_place :]:
        view, noun = step.arguments[name], _noun(first, name)
        if type(view) is not View or (isinstance(first, Cast) and first.operand_facts[0].varies):
            continue
        if len(view.shape) > 1 and min(view.shape[-2:]) > 1:
            if view.shape[-1] == view.shape[-2]:
                yield Change(
                    "step-transposed",
                    f"{noun} is transposed",
                    _on_operand(name, lambda x, _: x.mT),
                    operand=name,
                )
            elif isinstance(first, Product):
                for misread in (lambda x, _: x.mT.reshape(x.shape), lambda x, _: x.reshape(x.mT.shape).mT):
                    yield Change(
                        "step-transposed",
                        f"{noun} is read in the other layout",
                        _on_operand(name, misread),
                        operand=name,
                    )
        for axis in (axis for axis, length in enumerate(view.shape) if length > 1 and view.strides[axis]):
            for shift in (1, -1)[: view.shape[axis] - 1]:
                text = f"{noun} is read {'one too early' if shift > 0 else 'one too late'} along axis {axis}"
                yield Change(
                    "step-shifted",
                    text,
                    _on_operand(name, lambda x, _, s=shift, a=axis: x.roll(s, a)),
                    operand=name,
                )


def _off_by_one(first: Instruction) -> Iterator[Change]:
    step = first.step
    names = ["diagonal"] if step.name in ("tril", "triu") else []
    if step.name in operators.COMPARISONS and all(each.is_whole for each in first.operand_facts):
        names = ["other"]
    for name in names:
        for shift in (1, -1):

            def edit(
                compute: Any, arguments: Arguments, _: float, name: str = name, shift: int = shift
            ) -> Any:
                return compute(arguments | {name: arguments.get(name, 0) + shift})

            yield Change("step-shifted", f"its boundary is off by {shift:+}", edit)
    if step.name == "arange":
        for shift in (1, -1):
            yield Change(
                "step-shifted",
                f"it counts from {shift:+} off its start",
                lambda compute, arguments, _, s=shift: compute(arguments) + s,
            )


def _other_operations(first: Instruction) -> Iterator[Change]:
    step, functional = first.step, torch.nn.functional
    activations = {
        "GELU by erf": functional.gelu,
        "GELU by tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "GELU by sigmoid": lambda x: x * torch.sigmoid(1.702 * x),
        "SiLU": functional.silu,
    }
    roundings = {
        "a floor": torch.floor,
        "a ceiling": torch.ceil,
        "a truncation": torch.trunc,
        "a rounding": torch.round,
    }
    others = {
        "gelu": activations,
        "silu": activations,
        "exp": {"exp2": torch.exp2},
        "log": {"log2": torch.log2},
    }
    for text, function in (
        roundings if step.name in operators.ROUNDINGS else others.get(step.name, {})
    ).items():
        yield Change(
            "other-function", f"it is {text}", lambda _, arguments, __, f=function: f(arguments["self"])
        )
    if step.name in ("sub", "div", "where") and {"self", "other"} <= set(first.operand_names):
        yield Change(
            "step-transposed",
            "its operands are exchanged",
            lambda compute, each, _: compute(each | {"self": each["other"], "other": each["self"]}),
        )
    if step.name in ("cat", "stack"):
        yield Change(
            "step-transposed",
            "its parts are in the opposite order",
            _on_operand("tensors", lambda parts, _: parts[::-1]),
        )
    if isinstance(first, Accumulation) and step.name == "index_add":
        yield Change(
            "step-dropped",
            "it overwrites, and does not add",
            lambda _, each, __: each["self"].index_copy(each["dim"], each["index"], each["source"]),
        )


def changes_of(instructions: Sequence[Instruction]) -> Iterator[Change]:
    """The likeliest kinds come first, for a search that runs out of time."""
    sites: dict[Any, list[Instruction]] = {}
    for each in instructions:
        if each.step.operator is not None and each.step.written:
            sites.setdefault((each.step.line, each.step.site, each.step.name), []).append(each)
    for kind in (
        _scalings,
        _omissions,
        _other_operations,
        _off_by_one,
        _roundings,
        _lost_tails,
        _misplacements,
    ):
        for site in sites.values():
            yield from (replace(change, site=site) for change in kind(site[0]))

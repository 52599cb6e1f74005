"""The mistakes that diagnosis tries in the steps of a reference."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from fpconform._replay import operators
from fpconform._replay.choices import Ranking, Threshold
from fpconform._replay.facts import SIXTEEN_BITS, holds_all, numbers_of
from fpconform._replay.instruction import Instruction, format_name
from fpconform._replay.pointwise import Cast, Move, Pointwise
from fpconform._replay.program import Program
from fpconform._replay.record import Arguments, Line, Record, Tensor, View
from fpconform._replay.run import Run
from fpconform._replay.softmax import Softmax
from fpconform._replay.sums import Product, Sum

Compute = Callable[[Arguments], Any]
# It computes a step's results with the mistake, from the right way to compute them and the arguments.
Edit = Callable[[Compute, Arguments], Any]

_PROBE = 2**-6
_EPSILON = 1e-5
_NOUNS = {
    "self": "first operand",
    "mat1": "first operand",
    "other": "second operand",
    "mat2": "second operand",
}


@dataclass(frozen=True)
class Change:
    cause: str
    text: str
    edit: Edit | None = None
    # A mistake of a fitted size has this in place of an edit. It takes the factor 1 + amount.
    edit_by: Callable[[float], Edit] | None = None
    amount: float = 0
    constant: float = 1  # The factor applies to this.
    operand: str = ""
    offset: int = 0  # The operand is read this many elements further on, where its buffer goes on.
    # The mistake is made in these steps, which are the turns of a loop over one place in the source.
    site: Sequence[Instruction] = ()
    turn: str = ""

    @property
    def numbers(self) -> frozenset[int]:
        return frozenset(each.number for each in self.site)

    def compute(self, instruction: Instruction, run: Run, arguments: Arguments) -> Any:
        if self.offset:
            view = instruction.step.arguments[self.operand]
            view = view._replace(offset=view.offset + self.offset)
            if run.can_read(view):
                arguments[self.operand] = run.operand(instruction, view)
        edit = self.edit_by(1 + self.amount) if self.edit_by else self.edit
        return (
            edit(partial(instruction.compute, run), arguments)
            if edit
            else instruction.compute(run, arguments)
        )

    def in_single_turns(self) -> Iterator["Change"]:
        for turn, each in enumerate(self.site):
            yield replace(self, site=[each], turn=f" in turn {turn + 1} of {len(self.site)}")

    def lines(self, lines_of_views: dict[View, Line]) -> list[Line]:
        """A mistake in an operand may lie in the line that sliced or transposed it."""
        step = self.site[0].step
        view = step.arguments.get(self.operand)
        of_view = lines_of_views.get(view, step.line) if type(view) is View else step.line
        return list(dict.fromkeys([step.line, of_view]))

    @property
    def is_drop(self) -> bool:
        return self.cause == "step-scaled" and abs(1 + self.amount) < 0.02

    def sentence(self) -> str:
        if self.edit_by is None:
            return self.text + self.turn
        digits = 2 + max(0, -math.floor(math.log10(abs(self.amount))))
        value = f"{(1 + self.amount) * self.constant:.{digits}g}"
        if self.cause == "step-offset":
            return f"{self.text} has {self.amount * self.constant:.2g} added to it{self.turn}"
        if self.cause == "wrong-constant":
            return f"{self.text} is {value}{self.turn}, and should be {self.constant:.8g}"
        return (
            f"{self.text} is {'dropped' if self.is_drop else f'{value} times what it should be'}{self.turn}"
        )


def _on_results(change: Callable[[Tensor], Tensor]) -> Edit:
    def edit(compute: Compute, arguments: Arguments) -> Any:
        results = compute(arguments)
        if isinstance(results, torch.Tensor):
            return change(results)
        return [change(each) if each is not None and each.is_floating_point() else each for each in results]

    return edit


def _on_operands(change: Callable[[Any], Any], *names: str) -> Edit:
    return lambda compute, arguments: compute(arguments | {name: change(arguments[name]) for name in names})


def _instead(function: Callable[[Tensor], Tensor], name: str = "self") -> Edit:
    return lambda _, arguments: function(arguments[name])


def _scaling_results(factor: float) -> Edit:
    return _on_results(lambda values: values * factor)


def _scaling_operand(name: str, factor: float) -> Edit:
    return _on_operands(lambda values: values * factor, name)


def _adding(name: str, factor: float) -> Edit:
    return _on_operands(lambda values: values + (factor - 1) * _EPSILON, name)


def _noun(first: Instruction, name: str) -> str:
    return "its operand" if first.operand_names == [name] else f"its {_NOUNS.get(name, name)}"


def _float_operands(first: Instruction) -> Iterator[tuple[str, View]]:
    for name in first.operand_names[first.step.writes_in_place :]:
        view = first.step.arguments[name]
        if type(view) is View and view.dtype.is_floating_point:
            yield name, view


def _scalings(first: Instruction) -> Iterator[Change]:
    step = first.step

    def of_operand(text: str, name: str, amount: float, cause: str = "step-scaled", **more: Any) -> Change:
        return Change(cause, text, edit_by=partial(_scaling_operand, name), amount=amount, **more)

    for name, value in step.arguments.items():
        is_number = name in numbers_of(step) or (name in ("other", "min", "max") and type(value) is int)
        if is_number and value != 0 and math.isfinite(value) and first.in_doubles:
            # An epsilon shows only if it is changed by much.
            amount = 1 if step.name in ("add", "clamp", "clamp_min") and abs(value) < 1e-3 else -_PROBE
            yield of_operand("its constant", name, amount, "wrong-constant", constant=value)
    terms = {"add": "self other", "sub": "self other", "convolution": "bias", "index_add": "source"}
    terms |= dict.fromkeys(("addmm", "baddbmm", "addmv"), "self")
    for name, _ in _float_operands(first):
        if name in terms.get(step.name, "").split():
            yield of_operand(
                "its addend" if isinstance(first, Product) else _noun(first, name), name, -4 * _PROBE
            )
    is_function = isinstance(first, Softmax) or operators.KINDS.get(step.name, "").startswith("function")
    if (is_function or isinstance(first, Threshold)) and "self" in dict(_float_operands(first)):
        yield of_operand("its argument", "self", _PROBE)
    if step.name in ("div", "rsqrt", "sqrt", "log", "reciprocal"):
        name = "other" if step.name == "div" else "self"
        if name in dict(_float_operands(first)):
            text = "its divisor" if name == "other" else "its argument"
            yield Change("step-offset", text, edit_by=partial(_adding, name), amount=1, constant=_EPSILON)
    is_computed = not isinstance(first, Cast | Move | Ranking) or step.name in ("amax", "max", "index")
    if is_computed and first.dtype.is_floating_point and first.dtype.itemsize > 1:
        yield Change("step-scaled", "its result", edit_by=_scaling_results, amount=_PROBE)
    if step.name == "mean" and step.written[0].size:
        count = step.operands[0].size // step.written[0].size
        for other in (count - 1, count + 1)[count < 2 :]:
            yield Change(
                "step-scaled", f"it divides by {other}, and not {count}", _scaling_results(count / other)
            )


def _omissions(first: Instruction) -> Iterator[Change]:
    step = first.step
    if isinstance(first, Pointwise | Move | Threshold | Softmax) and step.name not in (
        "add",
        "sub",
        "_to_copy",
    ):
        for name, view in _float_operands(first):
            if view.shape == step.written[0].shape and first.dtype.is_floating_point:
                text = (
                    "it is dropped" if name == "self" else f"it is dropped, and {_noun(first, name)} goes on"
                )
                yield Change("step-dropped", text, _instead(torch.clone, name))
    if step.name == "index_add":
        yield Change(
            "step-dropped",
            "it overwrites, and does not add",
            lambda _, each: each["self"].index_copy(each["dim"], each["index"], each["source"]),
        )
    if step.writes_in_place:
        yield Change("step-dropped", "it writes nothing", lambda _, __: None)


def _rounded(dtype: Any, values: Tensor) -> Tensor:
    return values.to(dtype).to(values.dtype)


def spacing_of(dtype: Any, values: Tensor) -> Tensor:
    facts = torch.finfo(dtype)
    return values.abs().clamp(min=facts.tiny).log2().floor().exp2() * facts.eps


def _truncated(dtype: Any, values: Tensor) -> Tensor:
    spacing = spacing_of(dtype, values)
    return (values / spacing).trunc() * spacing


def _lowered(dtype: Any, values: Tensor) -> Tensor:
    """Rounding the result to nearest truncates the values."""
    return values - values.sign() * spacing_of(dtype, values) * (0.5 - 2**-20)


def _beyond_f16(values: Tensor) -> Tensor:
    return torch.where(values.to(torch.float16).isinf(), values * torch.inf, values)


def _roundings(first: Instruction) -> Iterator[Change]:
    step, dtype = first.step, first.dtype
    if step.writes_in_place or not dtype.is_floating_point or step.written[0].is_complex:
        return
    text = f"its result is truncated to {format_name(dtype)}, and not rounded"
    if dtype.itemsize == 1:
        if step.name == "_to_copy":
            yield Change("step-truncated", text, _on_operands(partial(_truncated, dtype), "self"))
        return
    if (
        dtype in SIXTEEN_BITS
        and first.in_doubles
        and not isinstance(first, Move)
        and not first.is_last_rounding
    ):
        yield Change("step-truncated", text, _on_results(partial(_truncated, dtype)))
    yield Change("f16-overflow", "its result is kept in f16, where it overflows", _on_results(_beyond_f16))
    for narrow in SIXTEEN_BITS:
        text, change = f"rounded to {format_name(narrow)}", partial(_rounded, narrow)
        if not holds_all(narrow, first.facts[0].holds):
            yield Change("step-rounded", f"its result is {text}", _on_results(change))
        if isinstance(first, Product):
            both = _on_operands(change, *operators.FACTORS[step.name])
            yield Change("step-rounded", f"its operands are {text}", both)
        for name, _ in _float_operands(first):
            # What a step has computed is tried as that step's result.
            facts = first.facts_of(name)
            if not (facts.varies or holds_all(narrow, facts.holds) or isinstance(first, Cast)):
                yield Change("step-rounded", f"{_noun(first, name)} is {text}", _on_operands(change, name))


def _without_tail(axis: int, count: int, neutral: float, values: Tensor) -> Tensor:
    values, length = values.clone(), values.shape[axis]
    values.narrow(axis, max(length - count, 0), min(count, length)).fill_(neutral)
    return values


def _lost_tails(first: Instruction) -> Iterator[Change]:
    step, neutral = first.step, 0.0
    if step.name in operators.FACTORS or step.name == "_int_mm":
        name = operators.FACTORS.get(step.name, ["self"])[0]
        axis = 1 if step.name.startswith("convolution") else -1
    elif isinstance(first, Sum | Softmax) or step.name in ("amax", "amin", "max", "min"):
        name, axes = first.operand_names[0], step.arguments.get("dim", -1)
        axis = axes if isinstance(axes, int) else (axes or [-1])[-1]
        neutral = 0 if isinstance(first, Sum) else math.inf if "min" in step.name else -math.inf
    else:
        return
    length = (step.arguments[name].shape or [0])[axis]
    counts = {1, 2, 3, 4, 8, 16, 32, 64, *(length % 2**bits for bits in range(3, 11))}
    for count in sorted(each for each in counts if 0 < each < length):
        edit = _on_operands(partial(_without_tail, axis, count, neutral), name)
        yield Change("step-lost-tail", f"it loses the last {count} of its {length} terms", edit)


def _misplacements(first: Instruction) -> Iterator[Change]:
    step = first.step
    for name in first.operand_names[step.writes_in_place :]:
        view = step.arguments[name]
        if type(view) is not View or (isinstance(first, Cast) and first.operand_facts[0].varies):
            continue
        moves: list[tuple[str, str, Callable[[Tensor], Tensor]]] = []
        if len(view.shape) > 1 and view.shape[-1] == view.shape[-2] > 1:
            moves.append(("step-transposed", "is transposed", lambda x: x.mT))
        elif len(view.shape) > 1 and min(view.shape[-2:]) > 1 and isinstance(first, Product):
            moves.append(("step-transposed", "is read in the other layout", lambda x: x.mT.reshape(x.shape)))
            moves.append(
                ("step-transposed", "is read in the other layout", lambda x: x.reshape(x.mT.shape).mT)
            )
        for axis, length in enumerate(view.shape):
            for shift, word in ((1, "early"), (-1, "late"))[: length - 1 if view.strides[axis] else 0]:
                text = f"is read one too {word} along axis {axis}"
                moves.append(("step-shifted", text, partial(torch.roll, shifts=shift, dims=axis)))
        for cause, text, move in moves:
            yield Change(cause, f"{_noun(first, name)} {text}", _on_operands(move, name), operand=name)


def _misreadings(site: Sequence[Instruction], record: Record) -> Iterator[Change]:
    """A slice can start at the wrong place along any axis of the tensor that it was cut from."""
    first = site[0]
    for name in first.operand_names[first.step.writes_in_place :]:
        view, later = first.step.arguments[name], site[-1].step.arguments[name]
        if type(view) is not View or record.buffers[view.buffer].is_covered_by(view):
            continue
        distances = {stride for stride, length in zip(view.strides, view.shape, strict=True) if length > 1}
        if len(site) > 1 and later.buffer == view.buffer:
            distances.add(abs(site[1].step.arguments[name].offset - view.offset))
        for offset in sorted(sign * each for each in distances - {0} for sign in (1, -1)):
            text = (
                f"{_noun(first, name)} starts {abs(offset)} elements too {'late' if offset > 0 else 'early'}"
            )
            yield Change("step-shifted", text, operand=name, offset=offset)


def _in_list(index: int, change: Callable[[Tensor], Tensor], values: list[Tensor]) -> list[Tensor]:
    return [change(each) if place == index else each for place, each in enumerate(values)]


def _regrouped(axis: int, values: Tensor) -> Tensor:
    return values.transpose(axis - 1, axis).reshape(values.shape)


def _next_best(compute: Compute, arguments: Arguments) -> Any:
    count, axis = arguments["k"], arguments.get("dim", -1)
    ranked = torch.topk(arguments["self"], count + 1, axis, arguments.get("largest", True))
    return [each.index_select(axis, torch.tensor([*range(count - 1), count])) for each in ranked]


def _shifting(name: str, shift: int, compute: Compute, arguments: Arguments) -> Any:
    return compute(arguments | {name: arguments.get(name, 0) + shift})


def _off_by_one(first: Instruction) -> Iterator[Change]:
    step = first.step
    are_whole = all(each.is_whole for each in first.operand_facts)
    for shift in (1, -1):
        if step.name in ("tril", "triu") or (step.name in operators.COMPARISONS and are_whole):
            name = "other" if step.name in operators.COMPARISONS else "diagonal"
            yield Change("step-shifted", f"its boundary is off by {shift:+}", partial(_shifting, name, shift))
        elif step.name == "arange" or (
            step.name in ("add", "sub", "remainder", "floor_divide") and are_whole
        ):
            edit = _on_results(partial(torch.add, other=shift))
            yield Change("step-shifted", f"its result is off by {shift:+}", edit)
        for name in first.operand_names:
            value, add = step.arguments[name], partial(torch.add, other=shift)
            for index, view in enumerate(value if isinstance(value, list) else [value]):
                if type(view) is View and view.dtype in (torch.int32, torch.int64):
                    edit = _on_operands(
                        partial(_in_list, index, add) if isinstance(value, list) else add, name
                    )
                    yield Change(
                        "step-shifted", f"{_noun(first, name)} is off by {shift:+}", edit, operand=name
                    )


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "GELU by erf": torch.nn.functional.gelu,
    "GELU by tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "GELU by a sigmoid": lambda x: x * torch.sigmoid(1.702 * x),
    "SiLU": torch.nn.functional.silu,
}
_ROUNDINGS = {
    "a floor": torch.floor,
    "a ceiling": torch.ceil,
    "a truncation": torch.trunc,
    "a rounding": torch.round,
}
_OTHER_FUNCTIONS = {"exp": {"exp2": torch.exp2}, "log": {"log2": torch.log2}}
_OTHER_FUNCTIONS |= dict.fromkeys(("gelu", "silu"), _ACTIVATIONS)
_OTHER_FUNCTIONS |= dict.fromkeys(("floor", "ceil", "trunc", "round"), _ROUNDINGS)


def _other_operations(first: Instruction) -> Iterator[Change]:
    step = first.step
    for text, function in _OTHER_FUNCTIONS.get(step.name, {}).items():
        yield Change("other-function", f"it is {text}", _instead(function))
    if step.name in ("sub", "div", "where") and {"self", "other"} <= set(first.operand_names):
        yield Change(
            "step-transposed",
            "its operands are exchanged",
            lambda compute, each: compute(each | {"self": each["other"], "other": each["self"]}),
        )
    if step.name == "topk":
        yield Change(
            "wrong-choice", "it passes over the last of its choices, and takes the next best", _next_best
        )
    if step.name in ("cat", "stack"):
        reverse = _on_operands(lambda parts: parts[::-1], "tensors")
        yield Change("step-transposed", "its parts are in the opposite order", reverse)


def sites_of(instructions: Sequence[Instruction]) -> list[list[Instruction]]:
    """Brings together the steps that one place in the source takes in the turns of a loop."""
    sites: dict[Any, list[Instruction]] = {}
    for each in instructions:
        if each.step.operator is not None and each.step.written:
            sites.setdefault((each.step.line, each.step.site, each.step.name), []).append(each)
    return list(sites.values())


def _repetitions(first: Instruction) -> Iterator[Change]:
    view = first.step.operands[0]
    for axis in range(1, len(view.shape)):
        if view.strides[axis] == 0 and min(view.shape[axis - 1 : axis + 1]) > 1:
            edit = _on_operands(partial(_regrouped, axis), "self")
            yield Change("step-transposed", "it repeats the whole, and not each part in its place", edit)


def _truncation_of_outputs(instructions: Sequence[Instruction]) -> Iterator[Change]:
    """Several lines may each round a part of the output, where a kernel has one conversion."""
    last = [each for each in reversed(instructions) if each.is_last_rounding and each.dtype in SIXTEEN_BITS]
    if last:
        site = [
            each
            for each in last
            if each.dtype == last[0].dtype and each.in_doubles and not each.step.writes_in_place
        ]
        text = f"the outputs are truncated to {format_name(last[0].dtype)}, and not rounded"
        yield from [
            Change("step-truncated", text, _on_results(partial(_lowered, last[0].dtype)), site=site)
        ] * bool(site)


def changes_of(program: Program) -> Iterator[Change]:
    """The likeliest kinds come first, for a search that runs out of time."""
    sites = sites_of(program.instructions)
    copies = [site for site in sites if site[0].step.name == "clone"]
    sites = [site for site in sites if site[0].step.name != "clone"]
    yield from _truncation_of_outputs(program.instructions)
    for kind in (
        _scalings,
        _omissions,
        _other_operations,
        _off_by_one,
        _roundings,
        _lost_tails,
        _misplacements,
    ):
        for site in sites:
            yield from (replace(change, site=site) for change in kind(site[0]))
    for site in sites + copies:
        yield from (replace(change, site=site) for change in _misreadings(site, program.record))
    for site in copies:
        yield from (replace(change, site=site) for change in _repetitions(site[0]))

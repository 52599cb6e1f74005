"""Holds a module's results to a second run of other code, within the errors that its formats allow."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fpconform._audit.comparing import OF_OUTPUTS, Comparison, compare
from fpconform._audit.dispatching import is_made_of_others, is_move, is_product, name_of, pushed, unwatched
from fpconform._audit.grids import Grid, epsilon_of
from fpconform._audit.values import PLAIN_TYPES, are_equal, as_matrix, is_narrow, plain

# Each sets one entry of a dictionary, such as a parameter of a module.
Changes = list[tuple[dict[str, Any], str, Any]]

# A few runs settle most modules. An accusation rests on enough to show the rare flip of a choice.
_RUNS = (2, 12)
_MOST_DRAWN = 65_521
# Masks hold the least finite number, whose square would overflow.
_LARGEST = 1e14
_EXACT = re.compile(r"aten\.(abs|a?m(ax|in)(imum)?|ceil|clamp|copy|floor|neg|relu|round|sort|topk)_?")
# Quantizers round by adding a constant in f32, which must stay exact.
_SUMS = ("aten.add", "aten.add_", "aten.sub", "aten.sub_")


class Noise(TorchDispatchMode):  # type: ignore[misc]
    """Gives each result, and each operand of a product, an error as large as its rounding can be."""

    def __init__(self, seed: int, epsilon: float, activations: Grid | None) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self._epsilon = epsilon
        self._activations = activations

    def _draws(self, like: Any) -> Any:
        count = like.numel()
        drawn = torch.randn(min(count, _MOST_DRAWN), generator=self._generator, device="cpu").to(like.device)
        return drawn.repeat(-(-count // _MOST_DRAWN))[:count].reshape(like.shape)

    def disturbed(self, tensor: Any, epsilon: float, grid: Grid | None = None) -> Any:
        if not _is_wide(tensor):
            return tensor
        values = tensor.float()
        # Whole numbers in floats are counts, positions or codes, and exact.
        if grid is None and torch.equal(values, values.round()):
            return tensor
        spread = values.abs() * (epsilon / 2)
        if grid:
            spread = (spread.square() + grid.variance(as_matrix(values)).reshape(values.shape)).sqrt()
        top = min(torch.finfo(tensor.dtype).max, torch.finfo(torch.float32).max)
        noisy = values.addcmul(spread, self._draws(values)).clamp_(-top, top).where(values.isfinite(), values)
        is_dense = torch.ops.aten.is_non_overlapping_and_dense(tensor)
        return torch.empty_like(tensor).copy_(noisy) if is_dense else noisy.to(tensor.dtype)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(each not in PLAIN_TYPES for each in types):
            return NotImplemented
        if is_made_of_others(func):
            with pushed(self):
                return func._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs or {})
        name = name_of(func)
        if is_product(name) and not func._schema.is_mutable:
            args = self._with_disturbed_operands(name, list(args))
        result = func(*args, **kwargs or {})
        out = result[0] if isinstance(result, tuple) and result else result
        if func.is_view or is_move(name) or _EXACT.fullmatch(name) or not _is_wide(out):
            return result
        if name in _SUMS and out.element_size() > 2:
            return result
        if not any(isinstance(each, torch.Tensor) for each in args) or (
            name == "aten._to_copy"
            and (not _is_wide(args[0]) or args[0].element_size() <= out.element_size())
        ):
            return result
        # A kernel of another library may return its input.
        if func._schema.is_mutable or not any(out is each for each in args):
            out.copy_(self.disturbed(out, epsilon_of([out.dtype])))
        return result

    def _with_disturbed_operands(self, name: str, args: list[Any]) -> list[Any]:
        """An error in the first factor stands for that in the second too, which may be a large weight."""
        first = int(name.startswith(("aten.add", "aten.badd")))
        for index in range(first, min(first + (3 if "attention" in name else 1), len(args))):
            if _is_wide(args[index]):
                # A product in f32 inside a 16-bit model is there on purpose, as for the angles of RoPE.
                epsilon = self._epsilon if "attention" in name else epsilon_of([args[index].dtype])
                args[index] = self.disturbed(args[index], epsilon, self._activations)
        return args


def _is_wide(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.is_floating_point()
        and not is_narrow(value)
        and value.numel() > 0
    )


@contextmanager
def swapped(changes: Changes) -> Iterator[None]:
    """Sets entries of dictionaries, such as a module's parameters, and restores them."""
    missing = object()
    before = [(holder, key, holder.get(key, missing)) for holder, key, _ in changes]
    try:
        for holder, key, value in changes:
            holder[key] = value
        yield
    finally:
        for holder, key, value in reversed(before):
            if value is missing:
                holder.pop(key, None)
            else:
                holder[key] = value


def _bounded(tensor: Any) -> Any:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj()).flatten(-2)
    return as_matrix(tensor).clamp(-_LARGEST, _LARGEST)


def hold_to(
    got: Mapping[Any, Any],
    exact: Mapping[Any, Any],
    run: Callable[[Noise], Mapping[Any, Any]],
    epsilon: float,
    activations: Grid | None,
    outputs: Mapping[Any, Grid] | None = None,
) -> tuple[Any, Comparison]:
    """Returns the first of `got` that is wrong, or else the one with the largest error.

    `exact` has the same keys and shapes, and `run` computes it again with noise. `outputs` has the formats of
    those results that are themselves quantized.
    """
    differing = [key for key in got if got[key].numel() and not are_equal(plain(got[key]), plain(exact[key]))]
    if not differing:
        return None, Comparison(0, OF_OUTPUTS.size * epsilon / 2, epsilon)
    pairs = {key: (_bounded(got[key]), _bounded(exact[key])) for key in differing}
    squares = {key: torch.zeros_like(right) for key, (_, right) in pairs.items()}
    done = 0
    for runs in _RUNS:
        for seed in range(done, runs):
            noisy = run(Noise(seed, epsilon, activations))
            for key, (_, right) in pairs.items():
                # Another choice of experts may leave no result of this shape.
                if key in noisy and noisy[key].shape == exact[key].shape:
                    squares[key] += (_bounded(noisy[key]) - right).square().nan_to_num(0)
        done = runs
        comparisons = {}
        for key, (found, right) in pairs.items():
            variance, spacing = squares[key] / runs, 0.0
            if exact[key].is_floating_point() or exact[key].is_complex():
                # So few runs give a rough variance, and another formula may cancel where this one does not.
                spacing = epsilon_of([got[key].dtype, exact[key].dtype])
                variance += right.square() * (spacing**2 / 4)
                variance += (
                    variance.where(right.abs() < _LARGEST, 0).nan_to_num(0, 0).mean(1, keepdim=True) / 4
                )
            if outputs and key in outputs:
                variance += outputs[key].variance(right)
            with unwatched():
                comparisons[key] = compare(found, right, variance, OF_OUTPUTS, spacing)
        wrong = [key for key in differing if comparisons[key].is_wrong]
        if not wrong:
            break
    key = wrong[0] if wrong else max(differing, key=lambda each: comparisons[each].error)
    return key, comparisons[key]

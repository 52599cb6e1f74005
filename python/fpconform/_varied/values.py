"""The edits of a tensor's values, and what each must keep of the example."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from fpconform._replay.record import Tensor

# An additive mask hides with this value or a lower one.
_HIDING = -1e4
# Squares and products of a few tensors that are scaled this far stay within the range of f32.
_MOST_EXPONENT = 30
# So many zeros are no accident: they are padding, a triangle or a pattern of sparsity.
_SHARE_OF_MEANT_ZEROS = 0.2


def holds_floats(tensor: Tensor) -> bool:
    is_expanded = any(
        stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True)
    )
    is_packed = str(tensor.dtype).endswith("_x2")
    return tensor.is_floating_point() and tensor.numel() > 0 and not is_packed and not is_expanded


@dataclass(frozen=True)
class Traits:
    """What the example shows of the values that a tensor may hold."""

    sign: int  # It is 0 if both occur.
    has_zeros: bool
    is_mask: bool
    is_powers_of_two: bool
    is_whole: bool
    is_constant: bool
    largest: float
    # Its values fit their dtype when they are scaled by 2 to the power of these.
    least_exponent: int
    most_exponent: int

    @staticmethod
    def of(tensor: Tensor) -> "Traits":
        values, info = tensor.detach().cpu().double(), torch.finfo(tensor.dtype)
        finite = values[values.isfinite()]
        zeros, hiding = values == 0, values <= _HIDING
        is_constant = bool((values == values.flatten()[0]).all())
        largest = float(finite.abs().max()) if finite.any() else 1.0
        are_powers = bool((finite.abs().frexp().mantissa == 0.5).all())
        return Traits(
            sign=int((values > 0).any()) - int((values < 0).any()),
            has_zeros=bool(zeros.any()),
            is_mask=not is_constant and bool((zeros | hiding).all() | (zeros | (values == 1)).all()),
            is_powers_of_two=are_powers and (not is_constant or info.eps == 1),
            is_whole=not is_constant and largest < 1 / info.eps and bool((finite == finite.round()).all()),
            is_constant=is_constant,
            largest=largest,
            least_exponent=min(0, max(-_MOST_EXPONENT, math.ceil(math.log2(4 * info.tiny / largest)))),
            most_exponent=min(_MOST_EXPONENT, math.floor(math.log2(info.max) - math.log2(largest))),
        )

    def within_range(self, exponent: int) -> int:
        return max(self.least_exponent, min(exponent, self.most_exponent))

    def may_be_zero(self) -> bool:
        return self.sign == 0 or self.has_zeros

    def store(self, tensor: Tensor, old: Tensor, new: Tensor) -> None:
        """Writes edited values, as far as they keep these traits. Infinities and NaN stay where they were."""
        info = torch.finfo(tensor.dtype)
        new = new.expand(old.shape)
        if self.is_powers_of_two:
            new = new.sign() * new.abs().log2().round().exp2()
        if self.is_whole:
            new = new.round()
        if not self.is_constant and (old == 0).double().mean() >= _SHARE_OF_MEANT_ZEROS:
            new = new.masked_fill((old == 0) & new.isfinite(), 0)
        if self.sign:
            new = self.sign * new.abs()
        if not self.may_be_zero():
            new = torch.where(new.abs() < info.tiny, old, new)
        new = torch.where(new.isfinite(), new.clamp(-info.max, info.max), new)
        tensor.detach().copy_(torch.where(old.isfinite(), new, old).reshape(tensor.shape))


@dataclass(frozen=True)
class Material:
    """What an edit works with. The values are a matrix, whose rows lie along the tensor's last axis."""

    values: Tensor
    factor: float  # It is 2 to the power of the edit's amount.
    generator: torch.Generator
    partner: Tensor  # These are the values of the first tensor of the same shape, which may be this one.

    @property
    def size(self) -> float:
        return float(self.values.nan_to_num(0, 0, 0).square().mean().sqrt()) or 1.0

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.float64, device="cpu")

    def rows(self) -> Tensor:
        return torch.arange(len(self.values), device="cpu")[:, None]

    def columns(self) -> Tensor:
        return torch.arange(self.values.shape[1], device="cpu")

    def some_rows(self) -> Tensor:
        """They are the same in every tensor, and leave some rows ordinary."""
        return self.rows() % 3 == (len(self.values) > 1)

    def first_columns(self, share: float) -> Tensor:
        return self.columns() < int(share * self.values.shape[1])


def _outlier(of: Material) -> Tensor:
    values = of.values.flatten().clone()
    index = int(torch.randint(len(values), (), generator=of.generator, device="cpu"))
    values[index] = math.copysign(of.factor * of.size, values[index])
    return values.view_as(of.values)


def _rising(of: Material) -> Tensor:
    return of.values * of.factor ** (2 * of.rows() / len(of.values) - 1)


def _cancelling(of: Material) -> Tensor:
    return of.values + of.factor * of.size * torch.where(of.columns() % 2 == 0, 1, -1)


VALUE_EDITS: Mapping[str, Callable[[Material], Tensor]] = {
    "scale": lambda of: of.values * of.factor,
    "outlier": _outlier,
    "rising": _rising,
    "above": lambda of: of.values + of.factor * of.size,
    "below": lambda of: of.values - of.factor * of.size,
    "positive": lambda of: of.values.abs(),
    "negative": lambda of: -of.values.abs(),
    "runs": lambda of: of.values.abs() * torch.where(of.first_columns(0.5), 1, -1),
    "cancelling": _cancelling,
    "random": lambda of: of.size * of.normal(*of.values.shape),
    "constant": lambda of: of.size * (1 + of.normal(1, 1).abs() / 4),
    "constant-rows": lambda of: torch.where(of.some_rows(), of.values[:, :1], of.values),
    "equal-rows": lambda of: of.values[:1],
    "ties": lambda of: (of.values / of.size).round().clamp(-1, 1) * of.size,
    "zero": lambda of: torch.zeros_like(of.values),
    "zero-rows": lambda of: of.values.masked_fill(of.some_rows(), 0),
    "zero-blocks": lambda of: of.values.masked_fill(of.some_rows() & of.first_columns(0.75), 0),
    "equal": lambda of: of.partner,
    "opposite": lambda of: -of.partner,
    "hidden-blocks": lambda of: of.values.masked_fill(of.some_rows() & of.first_columns(0.75), -math.inf),
    "hidden-rows": lambda of: of.values.masked_fill(of.some_rows(), -math.inf),
}


def as_matrix(tensor: Tensor) -> Tensor:
    """A vector is one column, since its elements more often belong to rows than form one."""
    values = tensor.detach().cpu().double()
    return values.reshape(-1, values.shape[-1] if values.dim() > 1 else 1)

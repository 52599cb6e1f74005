"""Operators that are defined by plainer ones. PyTorch's own decompositions define the rest.

A definition computes in f32 and rounds once at its end, as the operator's kernels do. It returns None for a
result that it does not define.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table

from fpconform._replay.record import Tensor, name_of

# It takes an operator's arguments by the names in its schema, and returns NotImplemented to decline them.
Definition = Callable[..., Any]
DEFINITIONS: dict[str, Definition] = {}


def defines(*names: str) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        DEFINITIONS.update(dict.fromkeys(names, definition))
        return definition

    return register


@cache
def decomposition_of(operator: Any) -> Callable[..., Any] | None:
    """Returns PyTorch's definition, which takes the arguments as the operator does."""
    if name_of(operator).startswith("prims::"):
        return getattr(operator, "impl_aten", None)
    decomposition: Callable[..., Any] | None = decomposition_table.get(operator)
    return decomposition


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _variance_and_mean(
    self: Tensor, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    x, axes = _widened(self), list(dim or range(self.dim()))
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    variance = (centred * centred).sum(axes, keepdim=keepdim) / max(count, 0)
    return variance, mean.view(variance.shape)


@defines("var_mean")
def _var_mean(self: Tensor, **options: Any) -> tuple[Tensor, ...]:
    return tuple(each.to(self.dtype) for each in _variance_and_mean(self, **options))


@defines("var")
def _var(self: Tensor, **options: Any) -> Tensor:
    return _variance_and_mean(self, **options)[0].to(self.dtype)


@defines("std_mean")
def _std_mean(self: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _variance_and_mean(self, **options)
    return variance.sqrt().to(self.dtype), mean.to(self.dtype)


@defines("std")
def _std(self: Tensor, **options: Any) -> Tensor:
    return _std_mean(self, **options)[0]


@defines("_scaled_mm")
def _scaled_mm(
    self: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: Any = None,
    **options: Any,
) -> Any:
    by_rows = scale_a.shape == (len(self), 1) and scale_b.shape == (1, mat2.shape[1])
    if not (by_rows or scale_a.numel() == scale_b.numel() == 1) or options.get("scale_result") is not None:
        return NotImplemented
    product = (self.float() @ mat2.float()) * scale_a.float() * scale_b.float()
    return (product if bias is None else product + bias).to(out_dtype or self.dtype)


@defines("_grouped_mm")
def _grouped_mm(
    self: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: Any = None
) -> Any:
    if bias is not None or mat2.dim() != 3 or (offs is None) != (self.dim() == 3):
        return NotImplemented
    if offs is None:
        return (self.float() @ mat2.float()).to(out_dtype or self.dtype)
    out = self.new_empty(len(self), mat2.shape[2], dtype=out_dtype or self.dtype)
    ends = offs.tolist()
    for weights, start, end in zip(mat2, [0, *ends], ends, strict=False):
        out[start:end] = self[start:end].float() @ weights.float()
    return out


@defines("_weight_int8pack_mm")
def _weight_int8pack_mm(self: Tensor, mat2: Tensor, scales: Tensor) -> Tensor:
    return (self.float() @ mat2.float().T * scales).to(self.dtype)


def _for_each_query_head(x: Tensor, query: Tensor) -> Tensor:
    group = query.shape[-3] // x.shape[-3]
    return _widened(x if group == 1 else x.repeat_interleave(group, -3))


def _scale_of_logits(query: Tensor, options: dict[str, Any]) -> float:
    scale: float | None = options.get("scale")
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def _logits(query: Tensor, key: Tensor, options: dict[str, Any]) -> Tensor:
    logits = _widened(query) @ _for_each_query_head(key, query).mT * _scale_of_logits(query, options)
    for name in ("attn_mask", "attn_bias"):
        if options.get(name) is not None:
            logits = logits + options[name]
    if options.get("is_causal"):
        hidden = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).triu(1)
        logits = logits.masked_fill(hidden, -math.inf)
    return logits


_ATTENTIONS = [
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
]


@defines(*_ATTENTIONS)
def _attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
    if options.get("dropout_p"):
        return NotImplemented
    probabilities = torch.ops.aten._safe_softmax(_logits(query, key, options), -1)
    return ((probabilities @ _for_each_query_head(value, query)).to(query.dtype),)


@defines(*(f"{name}_backward" for name in _ATTENTIONS))
def _attention_backward(query: Tensor, key: Tensor, value: Tensor, out: Tensor, **options: Any) -> Any:
    if options.get("dropout_p"):
        return NotImplemented
    gradient = _widened(options.get("grad_out", options.get("grad_out_")))
    probabilities = torch.ops.aten._safe_softmax(_logits(query, key, options), -1)
    of_probabilities = gradient @ _for_each_query_head(value, query).mT
    of_logits = probabilities * (of_probabilities - (gradient * out).sum(-1, keepdim=True))
    of_logits = of_logits * _scale_of_logits(query, options)

    def over_group(x: Tensor) -> Tensor:
        return x.unflatten(-3, (key.shape[-3], -1)).sum(-3).to(key.dtype)

    of_query = (of_logits @ _for_each_query_head(key, query)).to(query.dtype)
    return of_query, over_group(of_logits.mT @ _widened(query)), over_group(probabilities.mT @ gradient)


@defines("abs")
def _absolute_value(self: Tensor) -> Tensor:
    """That of a real tensor is a move, and never gets here."""
    return torch.view_as_real(self.resolve_conj()).square().sum(-1).sqrt()


@defines("bincount")
def _bincount(self: Tensor, weights: Tensor, minlength: int = 0) -> Tensor:
    return weights.new_zeros(max(int(self.max()) + 1, minlength)).index_add(0, self, weights)


@defines("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(self: Tensor, dim: int) -> Tensor:
    return torch.stack([*itertools.accumulate(_widened(self).unbind(dim), torch.logaddexp)], dim).to(
        self.dtype
    )


@defines("kthvalue")
def _kthvalue(self: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(
        each.narrow(dim, k - 1, 1) if keepdim else each.select(dim, k - 1) for each in self.sort(dim)
    )


@defines("_cdist_forward")
def _distances(x1: Tensor, x2: Tensor, p: float, **options: Any) -> Tensor:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@defines("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, mode: int = 0, **options: Any) -> Any:
    if options.get("padding_idx", -1) >= 0:
        return NotImplemented
    rows = _widened(weight[indices])
    if options.get("per_sample_weights") is not None:
        rows = rows * options["per_sample_weights"][:, None]
    bags = rows.tensor_split(offsets.tolist()[1:])[: len(offsets) - bool(options.get("include_last_offset"))]
    reduce = (torch.sum, torch.mean, torch.amax)[mode]
    return (torch.stack([reduce(each, 0) if len(each) else each.sum(0) for each in bags]).to(weight.dtype),)


@defines("mkldnn_rnn_layer")
def _lstm_layer(input: Tensor, hx_: Tensor, cx_: Tensor, reverse: bool, **options: Any) -> tuple[Tensor, ...]:
    of_input, of_hidden, *biases = (_widened(options[f"weight{number}"]) for number in range(4))
    hidden, cell, rows = hx_, _widened(cx_), []
    for x in input.flip(0) if reverse else input:
        gates = _widened(x) @ of_input.T + _widened(hidden) @ of_hidden.T
        enter, keep, new, leave = (gates + sum(biases) if options["has_biases"] else gates).chunk(4, -1)
        cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
        hidden = (leave.sigmoid() * cell.tanh()).to(input.dtype)
        rows.append(hidden)
    return torch.stack(rows[::-1] if reverse else rows), hidden, cell.to(cx_.dtype)

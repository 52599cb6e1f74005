"""Hands a kernel, its reference and their inputs to the engine, which chooses and examines the cases."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fpconform import _core
from fpconform._declaring import Declaring
from fpconform._report import Report
from fpconform._varied.source import Source
from fpconform._varied.trying import Bench


def check_by_reference(
    kernel: Callable[..., Any],
    patterns: Sequence[str],
    reference: Callable[..., Any],
    inputs: Callable[..., Any],
    *,
    multiples: Mapping[str, int],
    options: Mapping[str, Sequence[Any]],
    fixed: Sequence[str],
    in_place: Mapping[str, str],
    device: Any,
    declaring: Declaring,
    settings: list[tuple[str, str]],
    around_id: tuple[str, str],
) -> Report:
    """`around_id` is what stands before and after a case's id in the call that runs it again."""
    for name, function in (("the kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise _core.UsageError(f"{name} is a {type(function).__name__}, and no function")
    _core.check_settings(declaring.settings())
    seed = _core.seed_among(settings)
    # Tensors that are made in inference mode do not count their writes.
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        source = Source(inputs, seed, multiples, options, [fixed] if isinstance(fixed, str) else list(fixed))
        bench = Bench(kernel, reference, source, in_place, device, declaring, around_id)
        text = _core.check_by_reference(bench, source.parameters, list(patterns), settings)
    return Report(*_core.join([(text, "")]))

"""The two rules by which libraries judge their kernels today. Outputs are a tensor or a tuple."""

import torch

from .arithmetic import as_tuple, call_in_float64, copied


def float64_outputs(kernel, arguments):
    return call_in_float64(kernel.reference, copied(arguments))


def _errors(out, expected):
    """Returns the absolute errors. They are infinite where only one side is finite, or either is NaN."""
    out, expected = out.double(), expected.double()
    return torch.where(out == expected, 0, (out - expected).abs()).nan_to_num(torch.inf, torch.inf)


def least_tolerance(outputs, expected):
    """Returns the least t at which allclose(out, expected, atol=t, rtol=t) holds for every output."""
    pairs = zip(as_tuple(outputs), as_tuple(expected), strict=True)
    return max((_errors(o, e) / (1 + e.double().abs().nan_to_num(0, 0))).max().item() for o, e in pairs)


def passes_flash_attention_rule(outputs, expected, exact):
    """Says whether each output errs from `exact` at most twice as much as the reference's own does.

    `expected` is the reference's output and `exact` is `float64_outputs`. Integers must equal `expected`.
    """
    return all(
        _errors(o, x).max() <= 2 * _errors(e, x).max() if o.is_floating_point() else torch.equal(o, e)
        for o, e, x in zip(as_tuple(outputs), as_tuple(expected), as_tuple(exact), strict=True)
    )

"""Finds the one declaration under which outputs that fail their reference would pass."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from fpconform import _core
from fpconform._replay.changes import sites_of
from fpconform._replay.instruction import Instruction
from fpconform._replay.sums import Product, Sum
from fpconform._replay.trial import Trial

# It judges the same outputs with one more setting, in all steps or only in those with the given numbers.
TrialUnder = Callable[[tuple[str, str], frozenset[int] | None], Trial]

_KEYS_OF_SUMS = ("accumulator", "accumulator.format", "split_sums")
# The search for the step that needs the key ends after this time.
_SECONDS = 5
# After one round of replays, a failure that is beyond this share of its limit would not be cleared by more.
_HOPELESS_SHARE = 2
# A key that passes with less room than this does so by luck, and is named only if no other passes.
_SAFE_SHARE = 0.8
# A key under which a larger error than this would pass excuses nearly any mistake.
_MOST_HIDDEN = 0.15


@dataclass
class Advice:
    key: str
    value: str
    caught_error: float  # The verdict has this strength with the key.
    # The outputs pass even if the key applies to only one of these steps.
    steps: list[Instruction]


def _looser_keys(instructions: list[Instruction]) -> Iterator[tuple[str, str]]:
    """The keys that allow the least come first."""
    products = [each for each in instructions if isinstance(each, Product)]
    has_sums = any(isinstance(each, Product | Sum) for each in instructions)
    names = {each.step.name for each in instructions}
    if names & {"div", "reciprocal", "rsqrt", "sqrt"}:
        yield "division_ulps", "16"
    if any(all(each.codes for each in product.factor_facts()) for product in products):
        yield from (("accumulator", each) for each in ("blackwell-fp8", "hopper-fp8:128", "hopper-fp8"))
    elif products:
        yield "accumulator", "ampere"
    if names & {"tanh", "gelu", "silu", "sigmoid"}:
        yield "tanh_ulps", "8192"
    # A kernel for bf16 that happens to pass with f16 on this data would fail on other data.
    has_bf16 = any(view.dtype == torch.bfloat16 for each in instructions for view in each.step.operands)
    formats = ("f16", "bf16")[has_bf16:]
    for format in formats:
        yield from [("operands", format)] * bool(products)
        yield "intermediate", format
        yield from [("products", format)] * has_sums
        yield from [("split_sums", format)] * has_sums
    if any(each.is_probability for product in products for each in product.factor_facts()):
        yield "probabilities", "e4m3"
    yield from (("accumulator.format", each) for each in formats if has_sums)


def _passing_trial(
    trial_under: TrialUnder, key: str, value: str, numbers: frozenset[int] | None = None
) -> Trial | None:
    try:
        trial = trial_under((key if key == "accumulator" else f"declare.{key}", value), numbers)
    except _core.UsageError:
        # The user's own declaration says otherwise.
        return None
    call = trial.replay(_core.REPLAYS_OF_ROUND).call
    if call.has_failed() and call.share_of_limit() < _HOPELESS_SHARE:
        trial.replay()
    return None if call.has_failed() or call.is_weak() else trial


def _steps_that_need(
    key: str, value: str, instructions: list[Instruction], trial_under: TrialUnder
) -> list[Instruction]:
    if key not in (*_KEYS_OF_SUMS, "intermediate"):
        return []
    sites = [
        site
        for site in sites_of(instructions)
        if (isinstance(site[0], Product | Sum) if key in _KEYS_OF_SUMS else site[0].rule is not None)
    ]
    deadline, found = time.monotonic() + _SECONDS, []
    for site in sites:
        if time.monotonic() > deadline:
            return []
        if len(sites) == 1 or _passing_trial(
            trial_under, key, value, frozenset(each.number for each in site)
        ):
            found.append(site[0])
    return found


def advise(
    trial: Trial, trial_under: TrialUnder, likeliest: tuple[str, str] | None, is_biased: bool
) -> Advice | None:
    """`likeliest` is the key for a rounding whose step is known. Only a unit can explain a bias."""
    instructions = trial.program.instructions
    keys = [each for each in _looser_keys(instructions) if each[0] == "accumulator" or not is_biased]
    narrowly: Advice | None = None
    for key, value in dict.fromkeys([*filter(None, [likeliest]), *keys]):
        passing = _passing_trial(trial_under, key, value)
        if passing is None or passing.call.caught_error() > _MOST_HIDDEN:
            continue
        advice = Advice(key, value, passing.call.caught_error(), [])
        if passing.call.share_of_limit() <= _SAFE_SHARE:
            advice.steps = [] if likeliest else _steps_that_need(key, value, instructions, trial_under)
            return advice
        narrowly = narrowly or advice
    return narrowly

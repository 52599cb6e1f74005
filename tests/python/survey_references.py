"""Measures verdicts from a reference on the kernels of `fused`, for docs/evidence.md.

python survey_references.py right --seeds 6      counts false alarms
python survey_references.py mistakes             counts what is caught, and the lines that are named
"""

import argparse
import re
from collections import Counter

from fused import DATA, KERNELS, copied
from fused.baselines import float64_outputs, least_tolerance, passes_flash_attention_rule

from fpconform._declaring import Declaring
from fpconform._replay.judging import judge_reference

# The baselines are tuned for each kernel and kind of data, on so many seeds.
TUNING_SEEDS = 4


def verdict_on(kernel, arguments, out, explains=False):
    return judge_reference(
        lambda: kernel.reference(**copied(arguments)), out, Declaring(), allow_weak=True, explains=explains
    )[0]


def right_variants(kernel, compiles=False):
    variants = kernel.right | {"reference": kernel.reference}
    return variants | {"torch.compile": kernel.compiled()} if compiles and kernel.compiles else variants


def lines_named(text):
    """Returns the numbers of the lines that a failure names, the first one first."""
    named = [line for line in text.splitlines() if re.match(r"\s*(cause|this fits as well|and so do)", line)]
    return [int(number) for line in named for number in re.findall(r"\.py:(\d+)", line)]


def survey_right(kernels, seeds, compiles):
    counts = Counter()
    for kernel in kernels:
        variants = right_variants(kernel, compiles)
        for seed, kind in ((seed, kind) for seed in seeds for kind in DATA):
            arguments = kernel.inputs(kind, seed)
            expected, exact = kernel.reference(**copied(arguments)), float64_outputs(kernel, arguments)
            for name, variant in variants.items():
                out = variant(**copied(arguments))
                status = verdict_on(kernel, arguments, out).status
                counts.update(["outputs", status] + ["compiled"] * (name == "torch.compile"))
                counts["allclose at 1e-2 accuses"] += least_tolerance(out, expected) > 1e-2
                counts["FlashAttention's rule accuses"] += not passes_flash_attention_rule(
                    out, expected, exact
                )
                if status == "fail":
                    print(f"false alarm: {kernel.name}, {kind}, seed {seed}, {name}", flush=True)
    return counts


def tuned_baselines(kernel, kind, seeds):
    """Returns the least tolerance that passes the right outputs of these seeds, and whether the rule does."""
    tolerance, has_rule = 0, True
    for seed in seeds:
        arguments = kernel.inputs(kind, seed)
        expected, exact = kernel.reference(**copied(arguments)), float64_outputs(kernel, arguments)
        for variant in kernel.right.values():
            out = variant(**copied(arguments))
            tolerance = max(tolerance, least_tolerance(out, expected))
            has_rule = has_rule and passes_flash_attention_rule(out, expected, exact)
    return tolerance, has_rule


def baselines_for(kernel, kind, seed):
    """Returns a function that says which baselines fail an output, or None if a right variant gives it."""
    arguments = kernel.inputs(kind, seed)
    expected, exact = kernel.reference(**copied(arguments)), float64_outputs(kernel, arguments)
    right = [variant(**copied(arguments)) for variant in right_variants(kernel).values()]
    tolerance, has_rule = tuned_baselines(kernel, kind, range(seed, seed + TUNING_SEEDS))

    def caught_by(out):
        if any(least_tolerance(out, each) == 0 for each in right):
            return None
        return {
            "allclose": least_tolerance(out, expected) > tolerance,
            "FlashAttention's rule": has_rule and not passes_flash_attention_rule(out, expected, exact),
        }

    return caught_by


def survey_mistakes(kernels, seeds):
    """A mistake is caught if it is on any kind of data. Its line is that named on the first such kind."""
    counts = Counter()
    for kernel in kernels:
        catchers = {name: Counter() for name in kernel.mistakes}
        for seed, kind in ((seed, kind) for seed in seeds for kind in DATA):
            arguments = kernel.inputs(kind, seed)
            caught_by = baselines_for(kernel, kind, seed)
            for name, mistake in kernel.mistakes.items():
                out = mistake.function(**copied(arguments))
                if (caught := caught_by(out)) is None:
                    continue
                verdict = verdict_on(kernel, arguments, out, explains=not catchers[name]["fpconform"])
                if verdict.status == "fail" and not catchers[name]["fpconform"]:
                    counts[f"line: {place_of(mistake.line[1], lines_named(verdict.text))}"] += 1
                by_baseline, by_us = any(caught.values()), verdict.status == "fail"
                found = caught | {"either baseline": by_baseline, "fpconform": by_us, "all": True}
                found |= {
                    "only a baseline": by_baseline and not by_us,
                    "only fpconform": by_us and not by_baseline,
                }
                catchers[name].update(key for key, holds in found.items() if holds)
                if found["only a baseline"]:
                    print(
                        f"missed: {kernel.name}, {kind}, seed {seed}, {name}: {verdict.status} "
                        f"{verdict.caught_error:.2g}",
                        flush=True,
                    )
        for name, found in catchers.items():
            counts.update({f"outputs: {key}": count for key, count in found.items()})
            counts.update(f"mistakes: {key}" for key in found if not key.startswith("only"))
            if not found["fpconform"]:
                print(
                    f"never caught: {kernel.name}, {name}, which a baseline catches "
                    f"{found['either baseline']} times"
                )
    return counts


def place_of(line, named):
    if not named:
        return "none named"
    return "first" if named[0] == line else "among equal fits" if line in named else "another named"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["right", "mistakes"])
    parser.add_argument("--kernels", default="", help="a regular expression")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--compile", action="store_true", help="add the output of torch.compile")
    options = parser.parse_args()
    kernels = [kernel for name, kernel in KERNELS.items() if re.search(options.kernels, name)]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    counts = (
        survey_right(kernels, seeds, options.compile)
        if options.what == "right"
        else survey_mistakes(kernels, seeds)
    )
    for key, count in sorted(counts.items()):
        print(f"{count:6}  {key}")


if __name__ == "__main__":
    main()

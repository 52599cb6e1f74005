"""Audits healthy models in each set-up, and prints the verdict, the time and the memory. It needs Linux.

Usage: python benchmarks/audits.py MODEL [SET-UP...], where MODEL is a name on the hub or "mixtral".
"""

import contextlib
import ctypes
import importlib
import io
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import fpconform

TEXT = "The harbor was quiet that morning, and the boats lay still on the gray water. An old man walked by."
PROMPT, NEW_TOKENS = 16, 4


def _resident(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _cost_of(job: Callable[[], Any]) -> tuple[Any, float, float]:
    """Returns the job's result, its processor time, and how many MiB it added at its peak."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _resident("RssAnon"), time.process_time()
    result = job()
    # Weights that are mapped from a file belong to the models.
    return result, time.process_time() - start, _resident("VmHWM") - _resident("RssFile") - before


def _line_for(model: Any, original: Any, tokens: Any) -> str:
    def generate() -> None:
        model.generate(tokens, max_new_tokens=NEW_TOKENS, min_new_tokens=NEW_TOKENS, do_sample=False)

    def audit() -> fpconform.AuditReport:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            fpconform.audit(model, reference=original, raising=False, reproducers=None) as report,
        ):
            generate()
        return report

    _, own, own_memory = _cost_of(generate)
    report, audited, memory = _cost_of(audit)
    nearest = max(
        layer.error / layer.allowed for layer in report.layers if layer.allowed and layer.error is not None
    )
    return (
        f"{own:.2f} s, audited {audited:.1f} s ({audited / own:.1f}x); {own_memory:.0f} MiB, audited "
        f"{memory:.0f} MiB; "
        f"up to {nearest:.2f} of a limit; {report.text.splitlines()[-1]}"
    )


def main(name: str, *set_ups: str) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))
    models, transformers = map(importlib.import_module, ("quantized_models", "transformers"))
    if name == "mixtral":
        original, tokens = models.tiny(name), models.TOKENS
    else:
        original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokens = tokenizer(TEXT, return_tensors="pt").input_ids[:, :PROMPT]
    for set_up in set_ups or models.SET_UPS:
        print(
            f"{set_up}: {_line_for(models.quantized(original, set_up, tokens), original, tokens)}", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

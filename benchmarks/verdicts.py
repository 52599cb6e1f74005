"""Times the verdicts on one workload from Python, and can leave its dumps in a folder, for compare.py."""

import argparse
import json
import sys
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from peers import least_seconds
from safetensors.torch import save_file
from workloads import WORKLOADS

import fpconform


def outputs_of(right: torch.Tensor) -> dict[str, torch.Tensor]:
    outputs = {"right": right, "x1.5": (right.float() * 1.5).to(right.dtype)}
    if right.is_floating_point():
        spoilt = right.float().clone()
        spoilt.view(-1, 64)[::2] = torch.nan
        outputs["NaN"] = spoilt.to(right.dtype)
    return outputs


def expect(is_right: bool, arguments: dict[str, Any]) -> None:
    try:
        status = fpconform.assert_conforms(**arguments).status
    except fpconform.ConformanceError:
        status = "fail"
    if status != ("pass" if is_right else "fail"):
        sys.exit(f"the verdict is {status}")


def variants_of(name: str, right: dict[str, Any]) -> dict[str, dict[str, Any]]:
    variants = {kind: right | {"out": out} for kind, out in outputs_of(right["out"]).items()}
    if name == "rows":
        a, out = (right[key].clone() for key in ("a", "out"))
        a.view(torch.uint8)[::2, 7] = 0x7F
        out[::2] = torch.nan
        variants["right, NaN inputs"] = right | {"a": a, "out": out}
    return variants


def save(arguments: dict[str, Any], path: Path) -> None:
    tensors = {key: value.contiguous() for key, value in arguments.items() if isinstance(value, torch.Tensor)}
    settings = {key: value for key, value in arguments.items() if key not in tensors and key != "accumulator"}
    save_file(tensors, path, settings)


def measure(options: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(1)
    try:
        workload = WORKLOADS[options.name](options.size)
    except LocalEntryNotFoundError:
        return {"skipped": "its model cannot be downloaded"}
    variants = variants_of(options.name, workload.arguments)
    variants = {kind: each for kind, each in variants.items() if kind in (options.kind or variants)}
    found: dict[str, Any] = {
        "kinds": list(variants),
        "accumulator": workload.arguments.get("accumulator", "fp32"),
    }
    for kind, arguments in variants.items() if options.folder else []:
        save(arguments, options.folder / f"{kind}.safetensors")
    if options.size != 1:
        return found
    found["seconds"] = {
        kind: min(
            timeit.repeat(partial(expect, kind.startswith("right"), each), repeat=options.turns, number=1)
        )
        for kind, each in variants.items()
        if options.turns > 0
    }
    if isinstance(workload.peer, int):
        found["dgemm"] = workload.peer
    else:
        found["peer"] = least_seconds(workload.peer)
    if workload.sloppy_check:
        found["sloppy"] = least_seconds(workload.sloppy_check)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=list(WORKLOADS), help="without one, the names are listed")
    parser.add_argument("--size", type=int, default=1, help="a multiple of the work; only 1 is timed")
    parser.add_argument("--kind", action="append", help="of output; default: all")
    parser.add_argument("--turns", type=int, default=3, help="how often each verdict is timed")
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    print(json.dumps(measure(options)) if options.name else " ".join(WORKLOADS))


if __name__ == "__main__":
    main()

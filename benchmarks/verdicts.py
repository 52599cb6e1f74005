"""Times the verdicts on one workload from Python, and leaves its dumps in a folder for compare.py."""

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


def main(name: str, size: int, folder: Path) -> dict[str, Any]:
    torch.manual_seed(1)
    try:
        workload = WORKLOADS[name](size)
    except LocalEntryNotFoundError:
        return {"skipped": "its model cannot be downloaded"}
    variants = {
        kind: workload.arguments | {"out": out} for kind, out in outputs_of(workload.arguments["out"]).items()
    }
    if name == "rows":
        a, out = (workload.arguments[key].clone() for key in ("a", "out"))
        a.view(torch.uint8)[::2, 7] = 0x7F
        out[::2] = torch.nan
        variants["right, NaN inputs"] = workload.arguments | {"a": a, "out": out}
    seconds = {}
    for kind, arguments in variants.items() if size == 1 else [("right", workload.arguments)]:
        timer = timeit.Timer(partial(expect, kind.startswith("right"), arguments))
        seconds[kind] = min(timer.repeat(3 if size == 1 else 1, 1))
        tensors = {
            key: value.contiguous() for key, value in arguments.items() if isinstance(value, torch.Tensor)
        }
        settings = {
            key: value for key, value in arguments.items() if key not in tensors and key != "accumulator"
        }
        save_file(tensors, folder / f"{kind}.safetensors", settings)
    peer = least_seconds(workload.peer) if workload.peer else None
    return {"seconds": seconds, "peer": peer, "accumulator": workload.arguments.get("accumulator", "fp32")}


if __name__ == "__main__":
    if sys.argv[1] == "--list":
        print(*WORKLOADS)
    else:
        print(json.dumps(main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))))

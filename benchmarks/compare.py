"""Measures fpconform beside its peers, and prints the ratios. docs/performance.md explains each row."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

TURNS = 3
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    mebibytes: float  # of the largest process


@dataclass(frozen=True)
class Row:
    ours: Callable[[int], Cost]  # at a multiple of the usual size
    peer: str = ""
    peer_seconds: Callable[[], float] | None = None


def run(command: list[str]) -> tuple[Cost, str]:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed:\n{text}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024), text


def rows_for(build: Path) -> dict[str, Row]:
    program = str(build / "fpconform")

    def benchmark(name: str, size: int, turns: int = TURNS) -> Cost:
        flags = [
            f"filter=^{name}/{size}/",
            f"repetitions={turns if size != 10 else 1}",
            "format=json",
            "time_unit=s",
        ]
        cost, text = run([str(build / "benchmarks/fpconform_bench"), *(f"--benchmark_{f}" for f in flags)])
        results = json.loads(text)["benchmarks"]
        if any("error_message" in result for result in results):
            sys.exit(f"{name} failed:\n{text}")
        return Cost(min(r["real_time"] for r in results if r["run_type"] == "iteration"), cost.mebibytes)

    def process(size: int, *arguments: str) -> Cost:
        return min(run([program, *arguments])[0] for _ in range(TURNS if size == 1 else 1))

    def sweep(size: int) -> Cost:
        encodings = "rne-nosat" if size == 1 else "*"
        return process(size, "run", f"convert/f32-e4m3/{encodings}/exhaustive", "--tier", "full")

    def verify(size: int) -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            run([*PEERS, "dump", f"{folder}/mxfp8.safetensors", str(4096 * size)])
            return process(size, "verify", folder)

    @cache
    def dgemm(side: int, depth: int) -> float:
        return benchmark(f"dgemm/{side}", depth).seconds

    @cache
    def torch(name: str) -> float:
        return float(run([*PEERS, name])[1])

    return {
        "convert": Row(partial(benchmark, "convert_reference"), "PyTorch's cast", lambda: torch("cast")),
        "sweep": Row(sweep, "PyTorch's cast", lambda: 256 * torch("cast")),
        "verify": Row(verify, "dgemm", lambda: dgemm(4096, 4096)),
        "batch": Row(partial(benchmark, "large_batch"), "dgemm", lambda: 64 * dgemm(2560, 16384)),
        "model": Row(partial(benchmark, "hopper_model"), "dgemm", lambda: dgemm(4096, 4096) / 16),
        "matmul": Row(partial(benchmark, "cpu_matmul"), "PyTorch's _scaled_mm", lambda: torch("scaled_mm")),
        "overhead": Row(partial(benchmark, "tiny_case")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tenfold", action="store_true", help="measure ten times the usual size too")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    options = parser.parse_args()
    rows = rows_for(options.build)
    for unknown in set(options.rows) - set(rows):
        parser.error(f"no row {unknown}: use {', '.join(rows)}")

    print(f"{os.cpu_count()} threads")
    for name in options.rows or rows:
        row = rows[name]
        ours = row.ours(1)
        line = f"{name:9}{ours.seconds:9.3g} s {ours.mebibytes:5.0f} MiB"
        if row.peer_seconds is not None:
            peer = row.peer_seconds()
            line += f"   {ours.seconds / peer:.3g} x the time of {row.peer} ({peer:.3g} s)"
            if options.tenfold:
                large = row.ours(10)
                line += f"; tenfold: {large.seconds / ours.seconds:.1f} x the time"
                line += f", {large.mebibytes / ours.mebibytes:.1f} x the memory"
        print(line, flush=True)


if __name__ == "__main__":
    main()

"""Measures fpconform beside its peers, and prints the ratios. docs/evidence.md explains each row."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

TURNS = 3
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
VERDICTS = [sys.executable, str(Path(__file__).with_name("verdicts.py"))]
AVX2_ALONE = {
    "FPCONFORM_MAX_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    mebibytes: float  # of the largest process


@dataclass(frozen=True)
class Row:
    ours: Callable[[int], Cost]  # at a multiple of the usual size
    peer: str = ""
    peer_seconds: Callable[[], float] | None = None


def run(command: list[str], exit_code: int = 0) -> tuple[Cost, str]:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != exit_code:
        sys.exit(f"{' '.join(command)} failed:\n{text}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024), text


def measure_in_cpp(build: Path, name: str, size: int, turns: int = TURNS) -> Cost:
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


def verdict_lines(build: Path, name: str, tenfold: bool) -> Iterator[str]:
    """One for each kind of output: right, wrong, and with NaNs."""

    def measure(size: int) -> tuple[dict[str, Any], dict[str, Cost]]:
        with tempfile.TemporaryDirectory() as folder:
            found = json.loads(run([*VERDICTS, name, str(size), folder])[1])
            files = {}
            for kind in found.get("seconds", {}):
                command = [
                    str(build / "fpconform"),
                    "verify",
                    f"{folder}/{kind}.safetensors",
                    "--accumulator",
                    found["accumulator"],
                ]
                files[kind] = min(
                    run(command, 0 if kind.startswith("right") else 1)[0]
                    for _ in range(TURNS if size == 1 else 1)
                )
            return found, files

    found, files = measure(1)
    if "skipped" in found:
        yield f"{name:19}skipped: {found['skipped']}"
        return
    peer = found["peer"] or measure_in_cpp(build, "dgemm/3072", 3072).seconds
    for kind, cost in files.items():
        line = f"{name:19}{kind:18}{found['seconds'][kind] / peer:5.1f} x from Python,"
        line += f"{cost.seconds / peer:5.1f} x from files"
        line += f" ({'PyTorch' if found['peer'] else 'dgemm'}: {peer:.3g} s), {cost.mebibytes:.0f} MiB"
        yield line + (tenfold_text(cost, measure(10)[1][kind]) if tenfold and kind == "right" else "")


def tenfold_text(usual: Cost, large: Cost) -> str:
    times, memories = large.seconds / usual.seconds, large.mebibytes / usual.mebibytes
    return f"; tenfold: {times:.1f} x the time, {memories:.1f} x the memory"


def rows_for(build: Path) -> dict[str, Row]:
    program = str(build / "fpconform")
    benchmark = partial(measure_in_cpp, build)

    def process(size: int, *arguments: str) -> Cost:
        return min(run([program, *arguments])[0] for _ in range(TURNS if size == 1 else 1))

    def sweep(size: int) -> Cost:
        encodings = "rne-nosat" if size == 1 else "*"
        return process(size, "run", f"convert/f32-e4m3/{encodings}/exhaustive", "--tier", "full")

    @cache
    def dgemm(side: int, depth: int) -> float:
        return benchmark(f"dgemm/{side}", depth).seconds

    @cache
    def torch(name: str) -> float:
        return float(run([*PEERS, name])[1])

    return {
        "convert": Row(partial(benchmark, "convert_reference"), "PyTorch's cast", lambda: torch("cast")),
        "sweep": Row(sweep, "PyTorch's cast", lambda: 256 * torch("cast")),
        "batch": Row(partial(benchmark, "large_batch"), "dgemm", lambda: 64 * dgemm(2560, 16384)),
        "model": Row(partial(benchmark, "hopper_model"), "dgemm", lambda: dgemm(4096, 4096) / 16),
        "matmul": Row(partial(benchmark, "cpu_matmul"), "PyTorch's _scaled_mm", lambda: torch("scaled_mm")),
        "overhead": Row(partial(benchmark, "tiny_case")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tenfold", action="store_true", help="measure ten times the usual size too")
    parser.add_argument("--avx2", action="store_true", help="hold fpconform and its peers to AVX2")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    options = parser.parse_args()
    if options.avx2:
        os.environ |= AVX2_ALONE
    rows = rows_for(options.build)
    names = [*run([*VERDICTS, "--list"])[1].split(), *rows]
    for unknown in set(options.rows) - set(names):
        parser.error(f"no row {unknown}: use {', '.join(names)}")

    print(f"{os.cpu_count()} threads")
    for name in options.rows or names:
        if name not in rows:
            print(*verdict_lines(options.build, name, options.tenfold), sep="\n", flush=True)
            continue
        row = rows[name]
        ours = row.ours(1)
        line = f"{name:19}{ours.seconds:9.3g} s {ours.mebibytes:5.0f} MiB"
        if row.peer_seconds is not None:
            peer = row.peer_seconds()
            line += f"   {ours.seconds / peer:.3g} x the time of {row.peer} ({peer:.3g} s)"
            if options.tenfold:
                line += tenfold_text(ours, row.ours(10))
        print(line, flush=True)


if __name__ == "__main__":
    main()

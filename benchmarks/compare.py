"""Measures fpconform beside its peers, and prints the ratios. docs/evidence.md explains each row."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

TURNS = 3
PEERS, VERDICTS, FAILURES, REFERENCES = (
    [sys.executable, str(Path(__file__).with_name(f"{name}.py"))]
    for name in ("peers", "verdicts", "failures", "references")
)
KINDS_OF_SCALES = ["rows", "blocks-hopper", "mx-3", "mx-14", "gpt2-rows", "gpt2-blocks-hopper"]
SCALING = ["rows", "k-1024", "k-up-to-1024", "k-from-1024", "one-row", "experts", "attention"]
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


@cache
def dgemm_seconds(build: Path, side: int, depth: int) -> float:
    return measure_in_cpp(build, f"dgemm/{side}", depth).seconds


@dataclass(frozen=True)
class Verdicts:
    """What one workload costs, for each kind of output."""

    from_python: dict[str, float] = field(default_factory=dict)
    from_files: dict[str, Cost] = field(default_factory=dict)
    peer: str = ""
    peer_seconds: float = math.nan
    sloppy_seconds: float = math.nan
    skipped: str = ""


def measure_verdicts(
    build: Path, name: str, kinds: Sequence[str] = (), size: int = 1, calls: int = TURNS, runs: int = TURNS
) -> Verdicts:
    """Each verdict is timed in so many calls from Python, and in so many runs of `fpconform verify`."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--size={size}", f"--turns={calls}", *(f"--kind={kind}" for kind in kinds)]
        found = json.loads(run([*VERDICTS, name, *flags, *([f"--folder={folder}"] if runs else [])])[1])
        if "skipped" in found:
            return Verdicts(skipped=found["skipped"])
        verify = [str(build / "fpconform"), "verify", "--accumulator", found["accumulator"]]
        files = {
            kind: min(
                run([*verify, f"{folder}/{kind}.safetensors"], 0 if kind.startswith("right") else 1)[0]
                for _ in range(runs)
            )
            for kind in (found["kinds"] if runs else [])
        }
    side = found.get("dgemm")
    peer, seconds = (
        ("dgemm", dgemm_seconds(build, side, side)) if side else ("PyTorch", found.get("peer", math.nan))
    )
    return Verdicts(found.get("seconds", {}), files, peer, seconds, found.get("sloppy", math.nan))


def measure_tenfold(build: Path, name: str) -> Cost:
    return measure_verdicts(build, name, ["right"], size=10, runs=1).from_files["right"]


def verdict_lines(build: Path, name: str, tenfold: bool) -> Iterator[str]:
    """One for each kind of output: right, wrong, and with NaNs."""
    found = measure_verdicts(build, name)
    if found.skipped:
        yield f"{name:19}skipped: {found.skipped}"
    peer = found.peer_seconds
    for kind, cost in found.from_files.items():
        line = f"{name:19}{kind:18}{found.from_python[kind] / peer:5.2f} x from Python,"
        line += (
            f"{cost.seconds / peer:6.2f} x from files ({found.peer}: {peer:.3g} s), {cost.mebibytes:.0f} MiB"
        )
        yield line + (tenfold_text(cost, measure_tenfold(build, name)) if tenfold and kind == "right" else "")
    if not math.isnan(found.sloppy_seconds):
        yield f"{name:19}{'the sloppy check':18}{found.sloppy_seconds / peer:5.2f} x"


def failure_shares(*flags: str) -> Iterator[tuple[str, float]]:
    """Each operation's slowest failure, and its share of three passes and a second."""
    for line in run([*FAILURES, *flags])[1].splitlines():
        found = json.loads(line)
        kind, seconds = max(found["failures"].items(), key=lambda each: each[1])
        text = f"{found['op']}, {kind}: {seconds:.2f} s, where a pass takes {found['pass']:.2f} s"
        yield text, seconds / (3 * found["pass"] + 1)


def reference_ratios() -> dict[str, float]:
    """Reads the table of references.py, whose rows hold a name, seconds, and the ratio of the times."""
    rows = re.findall(r"^(.+?) +[\d.]+ s +([\d.]+)", run(REFERENCES)[1], re.MULTILINE)
    return {name: float(ratio) for name, ratio in rows}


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

    dgemm = partial(dgemm_seconds, build)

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


@dataclass(frozen=True)
class Headline:
    work: str
    target: float | None
    figures: dict[str, float]  # of each row

    def __str__(self) -> str:
        best, worst = (extreme(self.figures.values()) for extreme in (min, max))
        target = "" if self.target is None else f"{self.target:g}"
        outcome = "" if self.target is None else "holds" if worst <= self.target else "MISSED"
        lines = [f"{self.work:74}{target:>7}{best:8.2f}{worst:8.2f}  {outcome}"]
        return "\n".join(lines + [f"    {figure:7.2f}  {name}" for name, figure in self.figures.items()])


def headlines(build: Path, tenfold: bool) -> Iterator[Headline]:
    matmuls = {
        name: measure_verdicts(build, name, ["right", "x1.5", "NaN"], calls=2, runs=0)
        for name in KINDS_OF_SCALES
    }
    for name in [name for name, found in matmuls.items() if found.skipped]:
        print(f"{name} is skipped: {matmuls.pop(name).skipped}")

    def in_dgemms(*kinds: str) -> dict[str, float]:
        return {
            f"{name}, {kind}": found.from_python[kind] / found.peer_seconds
            for name, found in matmuls.items()
            for kind in kinds
        }

    sloppy = {name: found.sloppy_seconds / found.peer_seconds for name, found in matmuls.items()}
    yield Headline("The sloppy check at 3072^3, in dgemms", None, sloppy)
    yield Headline("A matmul's verdict at 3072^3 from Python, in dgemms", 1.2, in_dgemms("right"))
    yield Headline("The same, failing, with its diagnosis", 2.5, in_dgemms("x1.5", "NaN"))
    found = measure_verdicts(build, "mx-14-4096", ["right"], calls=0)
    ratio = found.from_files["right"].seconds / found.peer_seconds
    yield Headline("`verify` of an MX matmul at 4096^3, as a process, in dgemms", 1.6, {"mx-14-4096": ratio})
    attentions = {
        name: measure_verdicts(build, name, ["right"], runs=0) for name in ("attention", "attention-bf16")
    }
    ratios = {name: found.from_python["right"] / found.peer_seconds for name, found in attentions.items()}
    yield Headline("Attention at 2x2048x2048x128, in PyTorch's float64 attentions", 4, ratios)
    sweep = rows_for(build)["sweep"]
    assert sweep.peer_seconds is not None
    yield Headline(
        "The 2^32 sweep, in PyTorch's casts", 1.5, {"sweep": sweep.ours(1).seconds / sweep.peer_seconds()}
    )
    yield Headline("A verdict from a user's reference, in its runs in float64", 20, reference_ratios())
    yield Headline("A failing output, as a share of 3 passes and 1 s", 1, dict(failure_shares("--few")))
    if not tenfold:
        return
    costs = {
        name: (
            measure_verdicts(build, name, ["right"], calls=0).from_files["right"],
            measure_tenfold(build, name),
        )
        for name in SCALING
    }
    yield Headline(
        "Ten times the work: time", 12, {name: b.seconds / a.seconds for name, (a, b) in costs.items()}
    )
    yield Headline(
        "Ten times the work: memory", 12, {name: b.mebibytes / a.mebibytes for name, (a, b) in costs.items()}
    )


def row_line(name: str, row: Row, tenfold: bool) -> str:
    ours = row.ours(1)
    line = f"{name:19}{ours.seconds:9.3g} s {ours.mebibytes:5.0f} MiB"
    if row.peer_seconds is None:
        return line
    peer = row.peer_seconds()
    line += f"   {ours.seconds / peer:.3g} x the time of {row.peer} ({peer:.3g} s)"
    return line + (tenfold_text(ours, row.ours(10)) if tenfold else "")


def lines_of(build: Path, name: str, tenfold: bool) -> Iterator[str]:
    if name == "headline":
        yield f"{'':74}{'target':>7}{'best':>8}{'worst':>8}"
        yield from map(str, headlines(build, tenfold))
    elif name == "references":
        yield run(REFERENCES)[1].rstrip()
    elif name == "failures":
        yield from (f"{name:19}{share:5.2f} x (3 passes + 1 s): {text}" for text, share in failure_shares())
    elif row := rows_for(build).get(name):
        yield row_line(name, row, tenfold)
    else:
        yield from verdict_lines(build, name, tenfold)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tenfold", action="store_true", help="measure ten times the usual size too")
    parser.add_argument("--avx2", action="store_true", help="hold fpconform and its peers to AVX2")
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help="default: all; `headline` sets the main ones beside their targets",
    )
    options = parser.parse_args()
    if options.avx2:
        os.environ |= AVX2_ALONE
    names = [*run(VERDICTS)[1].split(), *rows_for(options.build), "references", "failures"]
    for unknown in set(options.rows) - {*names, "headline"}:
        parser.error(f"no row {unknown}: use headline, {', '.join(names)}")

    print(f"{os.cpu_count()} threads")
    for name in options.rows or names:
        for line in lines_of(options.build, name, options.tenfold):
            print(line, flush=True)


if __name__ == "__main__":
    main()

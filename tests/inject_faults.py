"""inject_faults.py BUILD: makes each system call of some small commands fail in turn, with strace.

Whatever fails, a command may exit 0 only if it does so untouched and its report has every result. It must not
hang.
"""

import collections
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(sys.argv[1]).resolve()
PROGRAM = str(BUILD / "fpconform")
BOARD = str(BUILD / "tests/unreliable.so")
CASES = "neg/e4m3/*/every-code"
# These have no way to fail, and the C library does not look.
INFALLIBLE = {"exit", "exit_group", "rt_sigreturn", "getpid", "gettid"}


def attempt(arguments, where, strace_flags):
    """Returns the exit code, the statuses in the report, and the trace."""
    with tempfile.TemporaryDirectory() as folder:
        strace = ["strace", "-qq", "-o", f"{folder}/trace", *strace_flags]
        command = [PROGRAM, *arguments, "--json", "report.json"]
        environment = dict(os.environ)
        if where == "worker":
            environment["LD_PRELOAD"] = str(BUILD / "tests/trace_worker.so")
            environment["TRACE_WORKER_WITH"] = " ".join([*strace, "-f"])
        else:
            command = strace + command
        try:
            code = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=100
            ).returncode
        except subprocess.TimeoutExpired:
            code = "hang"
        report = Path(folder, "report.json")
        results = json.loads(report.read_text())["results"] if report.exists() else []
        return code, [result["status"] for result in results], Path(folder, "trace").read_text()


def survey(name, arguments, where="program"):
    due_code, due_statuses, trace = attempt(arguments, where, [])
    calls = collections.Counter(re.findall(r"^(?:\d+ +)?(\w+)\(", trace, re.MULTILINE))
    assert due_statuses, f"{name} gave no result"
    assert calls, f"{name} was not traced"
    faults = [
        f"{call}:error=EIO:when={n + 1}" for call in calls.keys() - INFALLIBLE for n in range(calls[call])
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(lambda fault: attempt(arguments, where, ["-e", f"inject={fault}"]), faults))
    wrong = 0
    for fault, (code, statuses, trace) in zip(faults, outcomes, strict=True):
        if code == "hang" or (code == 0 and (due_code, due_statuses) != (0, statuses)):
            wrong += 1
            print(f"WRONG {name}: {fault} gave {code} with {statuses}", *re.findall(r".*INJECTED.*", trace))
    struck = sum("INJECTED" in trace for _, _, trace in outcomes)
    codes = dict(collections.Counter(str(code) for code, _, _ in outcomes).most_common())
    print(f"{name}: {struck} faults struck, {wrong} wrong; exit codes {codes}", flush=True)
    return wrong


def prepare(*arguments):
    subprocess.run([PROGRAM, *arguments], capture_output=True, check=False)


def main(folder):
    right = ["run", CASES, "--backend", BOARD, "--reproducers", "", "--timeout", "5"]
    last_wrong = ["run", CASES, "--backend", f"{BOARD}:miscompute@4+", "--reproducers", "", "--timeout", "5"]
    shards = [f"{folder}/{index}.json" for index in range(2)]
    for index, shard in enumerate(shards):
        prepare(*right, "--shard", f"{index}/2", "--json", shard)
    # The codes of a cast from E2M1 to f32 are few enough to list.
    values = [0, 0x3F00, 0x3F80, 0x3FC0, 0x4000, 0x4040, 0x4080, 0x40C0]
    for board in ("one", "two"):
        prepare("export", "convert/e2m1-f32/rne-nosat/every-code", "--hex", "--to", f"{folder}/cases/{board}")
    for inputs in Path(folder).glob("cases/*/*/x.hex"):
        codes = [int(code, 16) for code in inputs.read_text().split()]
        inputs.with_name("out.hex").write_text(
            "".join(f"{values[c % 8] | c // 8 << 15:04x}0000\n" for c in codes)
        )
    return (
        survey("run", right)
        + survey("its worker", right, "worker")
        + survey("run in process", [*right, "--in-process"])
        + survey("run of a wrong kernel", last_wrong)
        + survey("its worker", last_wrong, "worker")
        + survey("merge", ["merge", *shards])
        + survey("verify", ["verify", f"{folder}/cases"])
    )


with tempfile.TemporaryDirectory() as scratch:
    sys.exit(1 if main(scratch) else 0)

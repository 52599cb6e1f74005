"""The two commands that run generated cases on a GPU, as tests give them."""

import json
import re
import zipfile

FAILED = 1
TARGET_UNMET = 3
INTERRUPTED = 130
KNOWN_FAULTS_OF_PYTORCH = re.compile(r"abs/|convert/\w+-e8m0/")


def qualify(visit, name, *arguments, share):
    """Returns the exit code, the output and the results."""
    backend = ["--backend", "cuda-emulated:sm_90"] if visit.rehearses else []
    code, text = visit.run(name, "qualify", *arguments, *backend, "--to", f"{name}.zip", share=share)
    assert (visit.folder / f"{name}.zip").exists(), text
    with zipfile.ZipFile(visit.folder / f"{name}.zip") as archive:
        results = json.loads(archive.read("report.json"))["results"]
    # An emulator cannot qualify a board, and must say so.
    if visit.rehearses and code != INTERRUPTED:
        assert code == TARGET_UNMET, text
        code = 0
    return code, text, results


def run_torch(visit, name, *arguments, share):
    """The same, without the faults of PyTorch that docs/evidence.md lists. The archive keeps those."""
    backend = "torch:cpu" if visit.rehearses else "torch"
    code, text = visit.run(
        name, "run", *arguments, "--backend", backend, "--json", f"{name}.json", share=share
    )
    assert (visit.folder / f"{name}.json").exists(), text
    report = json.loads((visit.folder / f"{name}.json").read_bytes())
    results = [each for each in report["results"] if not KNOWN_FAULTS_OF_PYTORCH.match(each["case"])]
    if code == FAILED and not failures_in(results) and not report.get("faults"):
        code = 0
    return code, text, results


def failures_in(results):
    return [each["case"] for each in results if each["status"] in ("fail", "crash", "timeout")]

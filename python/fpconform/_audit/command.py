"""`fpconform audit SCRIPT.py [ARG...]`"""

import argparse
import importlib.util
import runpy
import sys
import traceback
from pathlib import Path

from fpconform import _core
from fpconform._audit.entry import audit

_FORMS = ("json", "junit", "html")
_FAILED = 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fpconform audit", description="Run a PyTorch script, and judge its low-precision calls."
    )
    parser.add_argument("--all", action="store_true", help="judge every output of every call, which is slow")
    parser.add_argument("--seed", type=int, help="of the rows and columns that are sampled")
    parser.add_argument("--like", action="append", metavar="PRESET", help="what the kernels promise")
    parser.add_argument("--accumulator", metavar="NAME", help="the default is that of the device")
    parser.add_argument("--declare", metavar="FILE", help="a declaration")
    parser.add_argument("--worst-case", action="store_true", help="judge by the proven bound alone")
    parser.add_argument(
        "--allow-weak", action="store_true", help="accept verdicts that gross errors would pass"
    )
    parser.add_argument("--reproducers", default="fpconform-reproducers", metavar="DIR", help="'' for none")
    for form in _FORMS:
        parser.add_argument(
            f"--{form}",
            type=argparse.FileType("w", encoding="utf-8"),
            metavar="FILE",
            help="write this report",
        )
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG")
    return parser


def _runs_to_its_end(script: Path, arguments: list[str]) -> bool:
    sys.argv = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            print(f"fpconform: the script exited with {stop.code!r}", file=sys.stderr)
        return not stop.code
    except Exception:
        traceback.print_exc()
        return False
    return True


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if not given.script.is_file():
        parser.error(f"there is no script {given.script}")
    if importlib.util.find_spec("torch") is None:
        parser.error("an audit needs PyTorch, which this Python does not have")
    names = ("seed", "like", "accumulator", "declare", "worst_case", "allow_weak", "reproducers")
    try:
        with audit(
            sample=not given.all, raising=False, **{name: getattr(given, name) for name in names}
        ) as report:
            is_whole = _runs_to_its_end(given.script, given.arguments)
    except _core.UsageError as error:
        parser.error(str(error))
    for form in _FORMS:
        if file := getattr(given, form):
            with file:
                file.write(getattr(report, form))
    if not is_whole:
        print("FAILED: the script did not run to its end")
    return report.exit_code if is_whole else _FAILED

"""`fpconform audit SCRIPT.py [ARG...]`, or `-m MODULE` in the place of the script."""

import argparse
import importlib.util
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from fpconform import _core
from fpconform._audit.entry import audit
from fpconform._audit.sites import text_of

_FORMS = ("json", "junit", "html")
_FAILED = 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fpconform audit", description="Run a PyTorch script, and judge its modules and low-precision calls."
    )
    parser.add_argument(
        "--reference", metavar="FILE.py:NAME", help="the original model, or a function that returns it"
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
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for python -m"
    )
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG")
    return parser


def _reference_named(name: str) -> Any:
    """Returns the model that FILE.py:NAME or MODULE:NAME is, or returns when it is called."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute.isidentifier():
        raise _core.UsageError(f"--reference takes FILE.py:NAME or MODULE:NAME, and not {name!r}")
    try:
        found = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
        if attribute not in found:
            raise LookupError(f"{source} has no {attribute}")
        model = found[attribute]
        model = model if hasattr(model, "named_modules") and not isinstance(model, type) else model()
    except Exception as error:
        raise _core.UsageError(f"the reference {name} could not be loaded: {text_of(error)}") from error
    if model is None:
        raise _core.UsageError(f"the reference {name} returned None")
    return model


def _runs_to_its_end(script: str, arguments: list[str], is_module: bool) -> bool:
    sys.argv = [script, *arguments]
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            print(f"fpconform: the script exited with {stop.code!r}", file=sys.stderr)
        return not stop.code
    except Exception:
        traceback.print_exc()
        return False
    return True


def _is_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    sys.path[0] = str(Path.cwd() if given.is_module else Path(given.script).resolve().parent)
    if not (_is_module(given.script) if given.is_module else Path(given.script).is_file()):
        parser.error(f"there is no {'module' if given.is_module else 'script'} {given.script}")
    if importlib.util.find_spec("torch") is None:
        parser.error("an audit needs PyTorch, which this Python does not have")
    names = ("seed", "like", "accumulator", "declare", "worst_case", "allow_weak", "reproducers")
    try:
        reference = None if given.reference is None else _reference_named(given.reference)
        with audit(
            reference=reference,
            sample=not given.all,
            raising=False,
            **{name: getattr(given, name) for name in names},
        ) as report:
            is_whole = _runs_to_its_end(given.script, given.arguments, given.is_module)
    except _core.UsageError as error:
        parser.error(str(error))
    for form in _FORMS:
        if file := getattr(given, form):
            with file:
                file.write(getattr(report, form))
    if not is_whole:
        print("FAILED: the script did not run to its end")
    return report.exit_code if is_whole else _FAILED

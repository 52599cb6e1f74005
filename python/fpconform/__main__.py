"""The command line: the same program as everywhere, told which Python the torch backend runs in."""

import os
import sys
from pathlib import Path

from fpconform import _core
from fpconform._audit import command


def main() -> None:
    if sys.argv[1:2] == ["audit"]:
        sys.exit(command.main(sys.argv[2:]))
    program = Path(_core.__file__).parent / "native" / "fpconform"
    os.execve(program, ["fpconform", *sys.argv[1:]], {**os.environ, "FPCONFORM_PYTHON": sys.executable})


if __name__ == "__main__":
    main()

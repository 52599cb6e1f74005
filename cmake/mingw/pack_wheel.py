"""Packs what `./dev windows python` has built into a wheel, in the build folder that is named."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core.build import prepare_metadata_for_build_wheel

WHEEL = "Wheel-Version: 1.0\nGenerator: fpconform\nRoot-Is-Purelib: false\nTag: cp312-abi3-win_amd64\n"


def pack(build: Path, root: Path) -> None:
    package = root / "fpconform"
    shutil.copytree("python/fpconform", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(build / "python" / "_core.pyd", package)
    subprocess.run(["x86_64-w64-mingw32-strip", package / "_core.pyd"], check=True)
    left_out = shutil.ignore_patterns("docs", "include", "README.md", "CHANGELOG.md", "LICENSE")
    shutil.copytree(build / "bundle" / "fpconform", package / "native", ignore=left_out)
    information = root / prepare_metadata_for_build_wheel(str(root))
    (information / "WHEEL").write_text(WHEEL, encoding="utf-8")
    subprocess.run([sys.executable, "-m", "wheel", "pack", "--dest-dir", build, root], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pack(Path(sys.argv[1]), Path(folder))

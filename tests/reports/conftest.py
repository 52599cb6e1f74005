"""Real runs of the built program, which the tests read as other programs and people do."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("FPCONFORM_BUILD_DIR", "build")
# Markup of each kind that a report is written in.
HOSTILE = "</script></pre><img src=x onerror=document.title=1> ]]> &amp; ``|[a](b) **c** \x1b[2J\u202e\n# d"
SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e").replace("\n", " ")


def fpconform(folder, *arguments):
    inherited = {key: value for key, value in os.environ.items() if key != "FPCONFORM_REQUIRE_TARGET"}
    command = [BUILD / "fpconform", *arguments]
    return subprocess.run(command, cwd=folder, env=inherited, capture_output=True, text=True, check=False)


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A folder with NAME.json, .xml, .html and .md for each run, and NAME.zip for each qualification."""
    folder = tmp_path_factory.mktemp("runs")
    (folder / "<i>.toml").write_text(
        "format = 1\n[[waiver]]\nname = 'lane'\nreason = '<b>known</b>'\n"
        "cases = ['convert/bf16-f32']\nsignature = ['wrong-value']\n"
    )
    rack = BUILD / "tests/rack.so"
    some = ["convert/f32-e4m3", "convert/bf16-f32", "neg", "--tier", "smoke"]
    for name, code, arguments in [
        ("clean", 0, ["run", *some]),
        ("faulty", 1, ["run", *some, "--backend", "faulty:carry-lost"]),
        ("rack", 1, ["run", *some, "--backend", rack, "--device", "all"]),
        (
            "hostile",
            1,
            ["run", *some, "--backend", f"{rack}:{HOSTILE}", "--device", "2", "--waivers", "<i>.toml"],
        ),
        ("shard", 0, ["run", *some, "--shard", "1/2", "--repeat", "2"]),
        ("files", 77, ["verify", "cases"]),
    ]:
        if name == "files":
            fpconform(folder, "export", "neg/e4m3", "--to", "cases")
        flags = [f"--json={name}.json", f"--junit={name}.xml", f"--html={name}.html", f"--markdown={name}.md"]
        finished = fpconform(folder, *arguments, *flags)
        assert finished.returncode == code, finished.stdout + finished.stderr
    cases = ["convert/f32-bf16/*ties", "matmul/e4m3-e4m3-f32/unscaled/neutral", "neg/e4m3"]
    for name, code, design in [("qualified", 0, ""), ("differing", 1, ":truncating")]:
        chip = ["--backend", f"{BUILD}/tests/new_chip.so{design}", "--require-target", "npu1:emulated"]
        finished = fpconform(folder, "qualify", *cases, *chip, "--to", f"{name}.zip")
        assert finished.returncode == code, finished.stdout + finished.stderr
        with zipfile.ZipFile(folder / f"{name}.zip") as archive:
            for kind in ["json", "html"]:
                (folder / f"{name}.{kind}").write_bytes(archive.read(f"report.{kind}"))
    return folder

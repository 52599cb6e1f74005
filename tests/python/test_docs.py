"""Each page's `sh` and `python` blocks run, in order, in a folder of its own.

A Python block that starts with `# NAME.py` is saved under that name. The others share a namespace.
"""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = next(folder for folder in Path(__file__).parents if (folder / "docs").is_dir())
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page, languages="sh|python"):
    return re.findall(rf"^```({languages})\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def run_blocks(blocks):
    namespace = {"__name__": "__main__"}
    for language, text in blocks:
        if language == "sh":
            # bash -e goes on after a negated command, so each line must succeed by itself.
            strict = re.sub(r"^(! .*)$", r"\1 || exit 1", text, flags=re.M)
            subprocess.run(["bash", "-e", "-c", strict], check=True)
        elif saved := re.match(r"# (\w+\.py)\n", text):
            Path(saved[1]).write_text(text, encoding="utf-8")
        else:
            exec(text, namespace)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_the_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks(blocks_of(page))


@pytest.mark.parametrize("text", ["false\ntrue\n", "! true\ntrue\n"])
def test_a_block_can_fail(text):
    with pytest.raises(subprocess.CalledProcessError):
        run_blocks([("sh", text)])


@pytest.mark.parametrize(
    ("language", "files"),
    [("cpp", ["plugin/plugin.cpp"]), ("cmake", ["plugin/CMakeLists.txt", "find_fpconform.cmake"])],
)
def test_the_readme_quotes_the_plugin_example(language, files):
    """tests/install/run builds that example, and sees its ctest pass, and fail once a bug is planted."""
    example = "".join((ROOT / "examples" / name).read_text(encoding="utf-8") for name in files)
    [(_, block)] = blocks_of(ROOT / "README.md", language)
    for paragraph in block.split("\n\n"):
        assert paragraph in example


def test_the_readme_lists_each_page_once():
    _, contents = (ROOT / "README.md").read_text(encoding="utf-8").split("## The manual")
    assert sorted(re.findall(r"\(docs/([\w-]+\.md)\)", contents)) == [page.name for page in PAGES[1:]]


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES[1:]], ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*\.md|)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (name or page.name)).read_text(encoding="utf-8"), re.M
        )
        assert anchor in ["", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)]

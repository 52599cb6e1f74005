import json
import subprocess
import zipfile
from collections import Counter

import jsonschema
import junitparser
import pytest
from conftest import ROOT, SHOWN, fpconform
from markdown_it import MarkdownIt

NAMES = ["clean", "faulty", "rack", "hostile", "shard", "files"]
SCHEMA = json.loads((ROOT / "docs/results.schema.json").read_text())


def closed(schema):
    """The schema allows new keys. This one does not, so that none goes undescribed."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | {"additionalProperties": False} if {"type", "required"} <= schema.keys() else inner


@pytest.mark.parametrize("name", [*NAMES, "qualified", "differing"])
def test_json_follows_the_schema(runs, name):
    report = json.loads((runs / f"{name}.json").read_text())
    jsonschema.validate(report, closed(SCHEMA))
    report["results"][0]["status"] = "fine"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report, SCHEMA)


@pytest.mark.parametrize("name", NAMES)
def test_a_junit_parser_finds_the_outcomes_of_the_json(runs, name):
    outcome = {
        "pass": "passed",
        "fail": "Failure",
        "waived": "Skipped",
        "skipped": "Skipped",
        "unsupported": "Skipped",
    }
    results = json.loads((runs / f"{name}.json").read_text())["results"]
    expected = [(each["case"], outcome[each["status"]]) for each in results]
    xml = junitparser.JUnitXml.fromfile(str(runs / f"{name}.xml"))
    read = [
        (case.name, "passed" if case.is_passed else type(case.result[0]).__name__)
        for suite in xml
        for case in suite
    ]
    assert read == expected
    counts = Counter(kind for _, kind in expected)
    assert (xml.tests, xml.failures, xml.skipped) == (len(results), counts["Failure"], counts["Skipped"])


def test_a_backends_text_stays_text_in_junit(runs):
    (suite,) = junitparser.JUnitXml.fromfile(str(runs / "hostile.xml"))
    assert {each.name: each.value for each in suite.properties()}["device"] == SHOWN


@pytest.mark.parametrize("name", ["hostile.md", "changes.md"])
def test_a_backends_text_stays_text_in_markdown(runs, name):
    assert (
        fpconform(runs, "compare", "clean.json", "hostile.json", "--markdown", "changes.md").returncode == 1
    )
    blocks = MarkdownIt("commonmark").enable("table").parse((runs / name).read_text())
    tokens = blocks + [child for block in blocks for child in block.children or []]
    assert not {"html_block", "html_inline", "link_open", "image"} & {token.type for token in tokens}
    assert SHOWN in [token.content for token in tokens if token.type == "code_inline"]
    assert not [token for token in tokens if token.type == "text" and "script" in token.content]


def test_reports_from_saved_json_equal_those_of_the_run(runs):
    fpconform(runs, "report", "rack.json", "--markdown", "again.md")
    again, first = ((runs / name).read_text().split("Took") for name in ["again.md", "rack.md"])
    assert (again[0], again[1].partition("·")[2]) == (first[0], first[1].partition("·")[2])


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_an_archive_that_another_program_packed_again_is_read_or_refused_by_name(runs, method):
    with zipfile.ZipFile(runs / "repacked.zip", "w", method) as archive:
        archive.comment = b"signed"
        archive.writestr("notes.txt", "checked")
        archive.write(runs / "qualified.json", "report.json")
    shown = fpconform(runs, "report", "repacked.zip")
    if method == zipfile.ZIP_BZIP2:
        assert (shown.returncode, "packed otherwise than by deflate" in shown.stderr) == (2, True)
    else:
        assert shown.stdout == fpconform(runs, "report", "qualified.json").stdout != ""


def test_the_examples_pass_their_linters():
    workflows = [ROOT / "examples/github/conformance.yml", *(ROOT / ".github/workflows").iterdir()]
    subprocess.run(["actionlint", *workflows], check=True)
    subprocess.run(["shellcheck", *(ROOT / "examples/slurm").iterdir()], check=True)


def test_the_scripts_pass_shellcheck():
    scripts = ["dev", ".ci/run", "tests/install/run", *(ROOT / "scripts").iterdir()]
    subprocess.run(["shellcheck", "--external-sources", *scripts], cwd=ROOT, check=True)

"""Eight commits in a row leave no check out, and a step that fails is never lost."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("FPCONFORM_BUILD_DIR", "build")
LANES = ("main", "fetch", "idle", "last")


def run(command, folder=ROOT, stdin=None, **variables):
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(("FPCONFORM_", "GIT_"))
    }
    return subprocess.run(
        command, cwd=folder, env=inherited | variables, input=stdin, capture_output=True, text=True
    )


def output_of(*arguments, **keywords):
    finished = run(*arguments, **keywords)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def steps():
    """Returns the slices and the command of each step of .ci/steps, by its name."""
    rows = [line.split(None, 3) for line in (ROOT / ".ci/steps").read_text().splitlines()]
    return {row[0]: (row[2].split(","), row[3]) for row in rows if row and not row[0].startswith("#")}


def planned(*arguments, folder=ROOT, **variables):
    """Counts how often each share of each step is run."""
    shares = Counter()
    for line in output_of([".ci/run", "--plan", *arguments], folder, **variables).splitlines():
        name, _, chosen, _ = line.split(None, 3)
        indices, count = chosen.split("/")
        shares.update((name, int(index), int(count)) for index in indices.split(","))
    return shares


def whole(times_of_every):
    return Counter(
        {
            (name, index, len(slices)): times_of_every if slices == ["every"] else 1
            for name, (slices, _) in steps().items()
            for index in range(len(slices))
        }
    )


@pytest.fixture
def repository(tmp_path):
    """A repository with one commit, which has .ci/run and its steps."""
    folder = tmp_path / "repository"
    shutil.copytree(ROOT / ".ci", folder / ".ci")
    output_of(["git", "init"], folder)
    output_of(["git", "add", "."], folder)
    commit(folder)
    return folder


def commit(folder):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    output_of(["git", *settings, "commit", "--allow-empty", "--message", "change"], folder)


def test_eight_commits_in_a_row_run_each_share_of_each_step_once(repository):
    shares = Counter()
    for _ in range(8):
        shares += planned(folder=repository)
        commit(repository)
    assert shares == whole(times_of_every=8)


@pytest.mark.parametrize("first", range(8))
def test_a_thorough_run_starts_as_ci_does_and_repeats_nothing(first):
    assert planned("--thorough", FPCONFORM_SLICE=str(first)) == whole(times_of_every=1)
    usual, thorough = (
        output_of([".ci/run", "--plan", *flags], FPCONFORM_SLICE=str(first)) for flags in ([], ["--thorough"])
    )
    assert thorough.startswith(usual)


def test_each_step_has_a_lane_that_is_run():
    lanes = {
        line.split()[1]
        for line in output_of([".ci/run", "--plan", "--thorough"], FPCONFORM_SLICE="0").splitlines()
    }
    assert lanes == set(LANES)


def test_a_shallow_clone_says_that_it_cannot_count(repository, tmp_path):
    commit(repository)
    output_of(["git", "clone", "--depth=1", repository.as_uri(), "shallow"], tmp_path)
    assert "slice 2 of 8, for commit number 2" in run([".ci/run", "--plan"], repository).stderr
    assert "may miss a slice" in run([".ci/run", "--plan"], tmp_path / "shallow").stderr


def test_each_check_of_dev_is_a_step():
    commands = set(re.findall(r"^  \./dev ([\w-]+)", output_of(["./dev", "help"]), re.M))
    in_steps = {re.search(r"\./dev ([\w-]+)", command)[1] for _, command in steps().values()}
    # `test` and `test-install` do all that these do, or they are no checks.
    others = {"build", "test-references", "wheel", "bench", "bundle", "format", "thorough"}
    assert commands - in_steps == others


def test_the_shares_hold_each_name_once():
    names = [f"Suite.Test/{number}" for number in range(100)]

    def in_share(share):
        script = ["bash", "-c", "source scripts/shares.sh; in_share"]
        return output_of(script, stdin="\n".join(names) + "\n", FPCONFORM_SHARE=share).split()

    shares = [in_share(f"{index}/5") for index in range(5)]
    assert sorted(name for share in shares for name in share) == sorted(names)
    assert min(len(share) for share in shares) >= 10
    assert sorted(in_share("1,4/5")) == sorted(shares[1] + shares[4])
    assert in_share("") == names


def test_a_failure_in_any_lane_fails_the_run_and_stops_no_other_step(repository):
    for lane in LANES:
        (repository / ".ci/steps").write_text(
            f"bad {lane} every false\nlater {lane} every true\nrare main 3 touch rare\n"
        )
        finished = run([".ci/run", "--thorough"], repository, FPCONFORM_SLICE="0")
        results = dict(re.findall(r"^  (\w+) .* (\w+)$", finished.stdout, re.M))
        assert (finished.returncode, results) == (1, {"bad": "FAILED", "later": "passed", "rare": "passed"})


def test_the_output_ends_with_what_failed(repository):
    (repository / ".ci/steps").write_text("bad main 0,1 ls absent-file\nlater main every seq 1000\n")
    ending = run([".ci/run"], repository, FPCONFORM_SLICE="0").stdout.splitlines()[-10:]
    assert any("absent-file" in line for line in ending)


def test_named_steps_run_alone(repository):
    (repository / ".ci/steps").write_text("bad main every false\nrare idle 3,5 printenv FPCONFORM_SHARE\n")
    output_of([".ci/run", "--thorough", "rare"], repository)
    [log] = (repository / "build-ci").glob("*.log")
    assert log.read_text() == "0,1/2\n"
    assert run([".ci/run", "--thorough", "rar"], repository).returncode == 2
    assert run([".ci/run"], repository, FPCONFORM_SLICE="8").returncode == 2


def test_the_long_tests_have_every_shard_and_every_large_fault():
    listed = json.loads(output_of(["ctest", "--test-dir", BUILD / "tests/long", "--show-only=json-v1"]))
    shards = defaultdict(list)
    for test in listed["tests"]:
        # ctest lists no command for a program that has not been built.
        if "--shard" in test.get("command", ()):
            index, count = test["command"][test["command"].index("--shard") + 1].split("/")
            shards[test["name"].rpartition("-")[0], int(count)].append(int(index))
    assert len(shards) >= 4
    assert all(sorted(indices) == list(range(count)) for (_, count), indices in shards.items())
    large = re.findall(r'add\("([\w-]+)"', (ROOT / "backends/faulty/large_faults.cpp").read_text())
    assert len(large) >= 5
    assert {f"conformance.faults.{name}" for name in large} <= {test["name"] for test in listed["tests"]}

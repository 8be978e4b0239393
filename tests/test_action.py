"""Runs the steps of action.yml as a runner would, with a folder in place of GitHub's cache."""

import os
import shutil
import subprocess
import sys
import time

import pytest
import yaml

from tests.support.models import save_scaler
from tests.support.processes import ROOT, cli_json

pytestmark = [pytest.mark.posix, pytest.mark.skipif(not shutil.which("node"), reason="needs node")]
BEGIN, SAVING, RESTORING, PRUNING = yaml.safe_load((ROOT / "action.yml").read_text())["runs"][
    "steps"
]
PROGRAM = "import sys, onnxruntime; print(*(onnxruntime.InferenceSession(p).cache_result.outcome for p in sys.argv[1:]))"


def pairs_in(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def job(root, event, *models):
    """What the job's program printed."""
    shutil.rmtree(runner := root / "runner", ignore_errors=True)
    (workspace := runner / "repository").mkdir(parents=True)
    env = os.environ | {f"GITHUB_{name}": str(runner / name) for name in ("ENV", "OUTPUT", "STATE")}
    env |= {"GITHUB_EVENT_NAME": event, "GITHUB_WORKFLOW": "a, b", "GITHUB_JOB": "test"}
    env |= {"GITHUB_ACTION_PATH": str(ROOT), "GITHUB_WORKSPACE": str(workspace)}
    env |= {"RUNNER_TEMP": str(runner), "RUNNER_OS": "Linux", "RUNNER_ARCH": "X64"}

    def run(*command, **more):
        done = subprocess.run(command, env=env | more, cwd=runner, capture_output=True, text=True)
        assert (done.returncode, "::warning" in done.stdout) == (0, False), (
            done.stdout + done.stderr
        )
        return done.stdout

    run("bash", "-c", BEGIN["run"], DIRECT="false", KEY="", COMMAND=f"{sys.executable} -m graphkey")
    env |= pairs_in(runner / "ENV")
    outputs, saved = pairs_in(runner / "OUTPUT"), root / "saved.tar"
    assert "," not in outputs["prefix"]
    if saved.exists():
        run("tar", "--posix", "-xf", saved)
    pruning = workspace / PRUNING["uses"]
    steps = yaml.safe_load((pruning / "action.yml").read_text())["runs"]
    run("node", pruning / steps["main"])
    printed = run(sys.executable, "-c", PROGRAM, *models)
    if outputs["saves"] == "true":
        run("node", pruning / steps["post"], STATE_began=pairs_in(runner / "STATE")["began"])
        run("tar", "--posix", "-cf", saved, os.path.relpath(outputs["folder"], runner))
    return printed.split()


@pytest.mark.slow
def test_a_job_hits_what_the_last_one_used_and_saves_nothing_else(tmp_path):
    old, kept, forks = (save_scaler(tmp_path, n, name=f"{n}.onnx") for n in (2, 3, 4))
    assert job(tmp_path, "push", old, kept) == ["miss", "miss"]
    assert job(tmp_path, "pull_request_target", kept, forks) == ["hit", "miss"]
    time.sleep(7)  # the pruning spares a few seconds
    assert job(tmp_path, "push", kept) == ["hit"]
    listed = cli_json("cache", "ls", env={"GRAPHKEY_DIR": str(tmp_path / "runner" / "graphkey")})
    assert [entry["source"] for entry in listed["entries"]] == ["3.onnx"]
    assert job(tmp_path, "push", old, kept, forks) == ["miss", "hit", "miss"]


def test_only_the_step_that_is_allowed_to_saves():
    assert (SAVING["uses"], RESTORING["uses"]) == ("actions/cache@v4", "actions/cache/restore@v4")
    assert SAVING["if"] == PRUNING["if"] == RESTORING["if"].replace("!=", "==")

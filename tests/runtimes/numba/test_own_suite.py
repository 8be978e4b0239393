"""Numba's own tests: each that passes plainly must pass as a miss, and as a hit."""

import collections
import fnmatch
import json
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import numba_suite
from tests.support.processes import finish, spawn

pytest.importorskip("numba")
pytestmark = [pytest.mark.slow, pytest.mark.posix]

LISTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
EXCUSED = [name for names in LISTS["excused"].values() for name in names]
MOST_SECONDS = 7200


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    numba_suite.copy_into(folder := tmp_path_factory.mktemp("suite"))
    return folder


def run(copy, module, share, results, events=None):
    """Under graphkey if there is a file for its `events`."""
    command = ["-P", numba_suite.__file__, module, share, results]
    env = {"PYTHONPATH": str(copy), "NUMBA_NUM_THREADS": "2"}
    if events:
        command = ["-m", "graphkey", "run", "--report", events, "--", sys.executable, *command]
    while True:
        before = numba_suite.read_results(results)
        done = finish(spawn(*command, cwd=copy, env=env), timeout=MOST_SECONDS)
        after = numba_suite.read_results(results)
        if done.returncode == 0:
            return after
        assert after != before, done.stderr


def failures(results):
    return {name: text for name, text in results.items() if text not in ("passed", "skipped")}


@pytest.mark.parametrize("module", numba_suite.module_names())
def test_numbas_own(module, copy, tmp_path, request, record_property):
    parts = 1 if module in LISTS["whole"] else LISTS["parts"].get(module, LISTS["parts"]["others"])
    share = "0/1" if request.config.getoption("--whole-suites") else f"0/{parts}"
    failed, counts = {}, collections.Counter()
    for start in ("miss", "hit"):
        events = tmp_path / f"{start}.events"
        if not (results := run(copy, module, share, tmp_path / start, events)):
            return
        failed |= {(name, start): text for name, text in failures(results).items()}
        counts[f"tests passed as a {start}"] = list(results.values()).count("passed")
    outcomes = [json.loads(line)["outcome"] for line in events.read_text().splitlines()]
    counts.update(f"second start: {outcome}" for outcome in outcomes)

    for name, start in list(failed):
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in EXCUSED):
            counts[f"tests excused as a {start}"] += 1
            del failed[name, start]
    record_property("counts", dict(counts))
    plainly = failures(run(copy, module, share, tmp_path / "plain")) if failed else {}
    ours = [
        f"{name}, {start}:\n{text}" for (name, start), text in failed.items() if name not in plainly
    ]
    assert not ours, "\n".join(ours)

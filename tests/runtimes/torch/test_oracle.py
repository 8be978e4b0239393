"""A seeded slice of the oracle: a candidate that holds gives what a fresh trace gives."""

import json

import pytest

from tests.support.oracle.programs import source_of
from tests.support.processes import ROOT, finish, spawn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.posix
# Dynamo has no guard for what each of these reads.
UNGUARDED = [
    ("environment", "int(os.getenv('ORACLE_Z', '7'))"),
    ("batch", "@.get('z', 7)"),
    ("arguments", "scaled(**vars(@))"),
    ("order of a set", "[len(k) for k in {'a', 'bb', 'ccc', 'dddd', 'eeeee', 'ffffff'}]"),
    ("hooks", "@(1)"),
    ("abstract class", "isinstance(@, A¤)"),
]


def reports(folder, first, last, most):
    command = "-m", "tests.support.oracle.run", folder, first, last, most
    done = finish(spawn(*command, cwd=ROOT, env={"PYTHONHASHSEED": "random"}), timeout=1200)
    assert done.returncode == 0, done.stderr
    return [*map(json.loads, done.stdout.splitlines())]


@pytest.mark.slow
def test_no_change_to_what_a_program_reaches_gives_a_stale_start(tmp_path):
    for seed, reading in enumerate(UNGUARDED):
        (tmp_path / f"program_{seed}.py").write_text(source_of(seed, [reading]))
    seen = reports(tmp_path, 0, len(UNGUARDED) + 3, 200)
    assert {each["program"]: each["stale"] for each in seen if each["stale"]} == {}
    assert [each["failed"] for each in seen if each["failed"]] == []
    without_a_graph = ["program_2"] if torch.__version__ < "2.12" else []  # Dynamo stops at `vars`
    assert [each["program"] for each in seen if not each["direct"]] == [
        *without_a_graph,
        "program_3",
    ]
    assert sum(each["changes"] for each in seen) > 300
    assert sum(each["hits"] for each in seen) > 30


def crossings(folder, *given):
    command = "-m", "tests.support.oracle.crossing", folder, *given
    done = finish(spawn(*command, cwd=ROOT), timeout=3000)
    assert done.returncode == 0, done.stderr
    return [*map(json.loads, done.stdout.splitlines())]


# Each has been stale.
KNOWN = [
    "match: V[0]",
    "a decorator for autocast",
    "keys: 3 in",
    "activation: str",
    "union: isinstance(2",
    "timedelta: V <",
]


@pytest.mark.slow
def test_no_use_of_any_kind_of_value_gives_a_stale_start(tmp_path):
    seen = crossings(tmp_path, 0, 1, *KNOWN) + crossings(tmp_path, 0, 24)
    assert {each["name"]: each["stale"] for each in seen if each["stale"]} == {}
    assert sum(bool(each["rows"]) and each["hits"] for each in seen) > 50

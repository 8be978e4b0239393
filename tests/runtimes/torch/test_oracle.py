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
    "activation: 'tanh'",
    "union: isinstance(2",
    "timedelta: V <",
    "list subclass: str(V)",
    "logger: f'{V}'",
    "class: '{.a}'",
]


@pytest.mark.slow
def test_no_use_of_any_kind_of_value_gives_a_stale_start(tmp_path):
    seen = crossings(tmp_path, 0, 1, *KNOWN) + crossings(tmp_path, 0, 24)
    assert {each["name"]: each["stale"] for each in seen if each["stale"]} == {}
    assert sum(bool(each["rows"]) and each["hits"] for each in seen) > 50


# No case can earn these on a CPU with Python 3.11. The programs of `scripts/cuda.sh` use the first.
OUT_OF_REACH = {
    *(f"kind {name}" for name in "CudaStream StreamContext TritonKernel FlexAttentionHigherOrder".split()),
    *(f"torch {name}" for name in "_get_device_index current_device current_device_index".split()),
    *(f"torch {name}" for name in "current_stream get_device_properties stream".split()),
    "kind WithEnterFunction",  # which Dynamo makes from Python 3.14 on
}  # fmt: skip


def earned():
    from tests.support.oracle import rows

    return {
        release: {case: set(listed.split(", ")) for case, listed in cases.items()}
        for release, cases in json.loads(rows.RECORD.read_text()).items()
    }


def test_each_row_of_the_table_of_safe_steps_is_earned_on_some_release():
    from tests.support.oracle import rows

    listed = (each for cases in earned().values() for each in cases.values())
    assert rows.ROWS - set().union(*listed) == OUT_OF_REACH


@pytest.mark.slow
def test_the_cases_on_record_still_earn_their_rows_and_none_is_stale(tmp_path):
    """A release with no record of its own runs the cases of all, and can only not be stale."""
    own = earned().get(".".join(torch.__version__.split(".")[:2]), {})
    names = own or {case for cases in earned().values() for case in cases}
    seen = {each["name"]: each for each in crossings(tmp_path, 0, 1, *names)}
    assert {name: each["stale"] for name, each in seen.items() if each["stale"]} == {}
    assert [name for name in own if not seen[name]["hits"]] == []
    assert {
        name: lost for name, rows in own.items() if (lost := rows - set(seen[name]["rows"]))
    } == {}

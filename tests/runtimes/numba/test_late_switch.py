"""A program that has had Numba before it switches graphkey on."""

import pytest

from tests.support.processes import python
from tests.support.wrappers import late_starts

pytest.importorskip("numba")
pytestmark = pytest.mark.posix

PRELUDE = """
import numba, operator
from numba.core import utils
def answer(): return numba.njit(lambda a, b: a + b)(5, 3)
"""
CHANGES = {
    "an item": ("utils.BINOPS_TO_OPERATORS['+'] = operator.sub", 2),
    "a table that another module has imported": (
        "numba.core.interpreter.BINOPS_TO_OPERATORS = {'+': operator.mul}",
        15,
    ),
    "a method of the same name": (
        "numba.core.ir.Jump.get_targets = numba.core.ir.Branch.get_targets",
        8,
    ),
    "an item taken out": ("del utils.BINOPS_TO_OPERATORS['@']", 8),
    "an item added": ("utils.BINOPS_TO_OPERATORS['plus'] = operator.add", 8),
    "a text": ("numba.core.itanium_mangler.PREFIX = '_Y'", 8),
    "a number of an object's": ("numba.core.runtime.nrt.rtsys.spare = 1", 8),
}


def test_a_change_to_numbas_data_or_a_swap_of_its_code_shows(tmp_path):
    changes = [change for change, _ in CHANGES.values()]
    seen = late_starts(PRELUDE, tmp_path, "pass", *changes, changes[0], "pass")
    assert seen[1:-2] == [[answer, "miss"] for _, answer in CHANGES.values()]
    assert [seen[0], *seen[-2:]] == [[8, "miss"], [2, "hit"], [8, "hit"]]


WORK = """
numba.vectorize(["f8(f8)"])(lambda a: a + 1)
numba.njit(lambda x: (x + 1).sum(), parallel=True)(__import__("numpy").ones(4))
"""


@pytest.mark.parametrize(
    "work", ["pass", pytest.param(WORK, marks=pytest.mark.slow)], ids=["idle", "busy"]
)
def test_it_shares_its_entries_with_one_that_switched_on_first(work, tmp_path):
    assert late_starts(f"graphkey.install(){PRELUDE}", tmp_path, "pass") == [[8, "miss"]]
    assert late_starts(PRELUDE, tmp_path, work) == [[8, "hit"]]


COUNTED = f"""{PRELUDE}
import graphkey, sys
spawned = []
sys.addaudithook(lambda event, given: event == "subprocess.Popen" and spawned.append(given[1]))
exec(sys.argv[1])
graphkey.install(), graphkey.subscribe((events := []).append)
print(answer(), events[-1].outcome, sum("graphkey._identity.fresh" in each for each in spawned))
print(events[-1].reason)
"""


def test_the_fresh_import_is_remembered_while_numbas_variables_stay(tmp_path):
    unrelated = {"ANOTHER": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    environments = [{}, unrelated, {"NUMBA_NUM_THREADS": "1"}]
    seen = [python(COUNTED, "pass", env=each).stdout.splitlines()[0] for each in environments]
    assert seen == ["8 miss 1", "8 hit 0", "8 hit 1"]


@pytest.mark.parametrize(
    "obstacle",
    [
        "sys.frozen = True",
        "import os, signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL); os.environ['PYTHONHOME'] = '/absent'",
        "sys.modules['numba.absent'] = m = type(sys)('numba.absent'); m.__file__ = numba.__file__",
    ],
    ids=["no Python", "one that dies", "a module that it lacks"],
)
def test_without_a_fresh_import_it_is_a_bypass_that_says_what_to_do(obstacle):
    result, reason = python(COUNTED, obstacle).stdout.splitlines()
    assert result.startswith("8 bypass")
    assert reason.endswith("Switch graphkey on before that import")

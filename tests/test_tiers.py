"""The rules by which the tests themselves are chosen."""

import re

from tests.support.processes import ROOT, finish, spawn

TESTS = """
import pytest
def test_quick(): pass
@pytest.mark.slow
@pytest.mark.parametrize("number", range(12))
def test_slow(number): pass
@pytest.mark.real_models
def test_skipping(): pytest.skip("for no good reason")
"""


def counts(folder, *options):
    (folder / "test_some.py").write_text(TESTS)
    command = "-m", "pytest", "-q", "-p", "tests.support.tiers", *options
    done = finish(spawn(*command, cwd=folder, env={"PYTHONPATH": str(ROOT)}))
    found = re.findall(r"(\d+) (passed|failed|skipped)", done.stdout.splitlines()[-1])
    return {outcome: int(count) for count, outcome in found}


def test_the_full_tier_fails_on_a_skip_that_is_not_listed(tmp_path):
    assert counts(tmp_path) == {"passed": 1}
    assert counts(tmp_path, "--slow", "--real-models", "--skips=main") == {
        "passed": 13,
        "failed": 1,
    }


def test_the_slices_together_are_the_full_tier_without_the_quick_one(tmp_path):
    slices = [counts(tmp_path, f"--slice={part}/2") for part in range(2)]
    assert [sum(each.get(name, 0) for each in slices) for name in ("passed", "skipped")] == [12, 1]

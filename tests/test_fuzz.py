import sys

import pytest

from tests.support.processes import ROOT, finish, spawn


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.slow
def test_mutated_files_give_a_result_or_our_error():
    done = finish(spawn(ROOT / "scripts" / "fuzz.py", "--cases", 400))
    assert done.returncode == 0, done.stderr
    # Both verdicts for each of the six readers, or the mutations are too gentle or too rough.
    assert len(done.stdout.splitlines()) == 12, done.stdout

"""A program that has had PyTorch's compiler before it switches graphkey on."""

import pytest

from tests.support.processes import finish, python, spawn
from tests.support.wrappers import late_starts

pytest.importorskip("torch")
pytestmark = [pytest.mark.posix, pytest.mark.slow]

PRELUDE = """
import torch, torch._inductor.compile_fx
from torch._inductor.codegen import cpp
def answer(): return torch.compile(lambda x: x.sin())(torch.zeros(1)).item()
"""


def test_a_swap_of_its_code_shows_and_entries_are_shared(tmp_path):
    swap = "cpp.CppOverrides.sin = cpp.CppOverrides.__dict__['cos']"
    item = "torch._inductor.codegen.cpp_utils.DTYPE_TO_CPP[torch.int8] = 'signed char'"
    early = late_starts(f"graphkey.install()\n{PRELUDE}", tmp_path, "pass")
    seen = early + late_starts(PRELUDE, tmp_path, swap, item, "pass")
    assert seen == [[0, "miss"], [1, "miss"], [0, "miss"], [0, "hit"]]


def test_how_python_was_started_is_no_change(tmp_path):
    """pytest rewrites torch's `test_operators.py`, and `-O` names other files of bytecode."""
    switch = "def test_it(): graphkey.install(), graphkey.subscribe(report), answer()"
    report = "def report(event): print('\\noutcome:', event.outcome)"
    program = tmp_path / "test_program.py"
    program.write_text(f"import graphkey\n{PRELUDE}\n{report}\n{switch}\n")
    plainly = ["-c", "import test_program; test_program.test_it()"]
    (other_folder := tmp_path / "other").mkdir()

    def outcome(*arguments, **variables):
        done = finish(spawn(*arguments, cwd=tmp_path, env=variables))
        assert done.returncode == 0, done.stdout + done.stderr
        return [line.split()[1] for line in done.stdout.splitlines() if line.startswith("outcome:")]

    assert outcome(*plainly) == ["miss"]
    assert outcome("-m", "pytest", "-s", program) == ["hit"]
    assert outcome(*plainly, TMPDIR=str(other_folder)) == ["hit"]
    assert outcome("-O", *plainly) == ["hit"]


PATCHES = """
import sys, graphkey
exec(sys.argv[1])
import torch
from torch._subclasses.fake_impls import op_implementations_dict as rules
torch.export.export(torch.nn.ReLU(), (torch.ones(1),)).run_decompositions()
del rules[torch.ops.aten.nonzero.default]
from graphkey._runtimes.torch.library import RUNTIME
print(*(place for place, _ in RUNTIME.patches()))
"""


@pytest.mark.parametrize("switch", ["pass", "graphkey.install()"], ids=["late", "early"])
def test_of_the_fake_rules_that_are_gone_only_the_programs_is_a_change(switch):
    """An export drops three of them."""
    places = python(PATCHES, switch).stdout.split()
    assert places == ["torch._subclasses.fake_impls.op_implementations_dict"]

"""A program that has had PyTorch's compiler before it switches graphkey on."""

import pytest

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

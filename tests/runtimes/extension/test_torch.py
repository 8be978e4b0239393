"""`torch.utils.cpp_extension` under `graphkey run`."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.support.processes import cli, finish, outcomes, run_events, spawn

pytest.importorskip("torch")
pytest.importorskip("ninja")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="extensions are cached on Linux")
# PyTorch's stable interface has few headers, and so builds in seconds.
PROGRAM = """
import os, torch
from torch.utils.cpp_extension import load_inline
path = load_inline("seven", is_python_module=False, no_implicit_headers=True, cpp_sources='''
#include <torch/csrc/stable/library.h>
int64_t times_seven(int64_t n) { return n * 7; }
STABLE_TORCH_LIBRARY(seven, m) { m.def("times(int n) -> int"); }
STABLE_TORCH_LIBRARY_IMPL(seven, CompositeExplicitAutograd, m) { m.impl("times", TORCH_BOX(&times_seven)); }
''')
print(torch.ops.seven.times(6), sorted(n for n in os.listdir(os.path.dirname(path)) if n[0] != "." and n != "lock"))
"""
PRINTED = "42 ['build.ninja', 'main.cpp', 'main.o', 'seven.so']\n"


@pytest.mark.slow
def test_ranks_build_once_after_a_killed_builder_and_a_machine_with_no_tools_hits(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "own"))
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = "-m", "graphkey", "run"
    killed = spawn(*command, sys.executable, program, start_new_session=True)
    while not (tmp_path / "own" / "seven" / "build.ninja").exists() and killed.poll() is None:
        time.sleep(0.01)
    os.killpg(killed.pid, signal.SIGKILL)
    assert finish(killed).stdout == ""

    flags = [("--summary", "--record", tmp_path / f"{rank}.toml") for rank in range(2)]
    ranks = [*map(finish, [spawn(*command, *each, sys.executable, program) for each in flags])]
    assert [each.stdout for each in ranks] == [PRINTED] * 2
    assert sorted("0 hits, 1 miss" in each.stderr for each in ranks) == [False, True]

    folders = {
        "GRAPHKEY_DIR": str(tmp_path / "new"),
        "TORCH_EXTENSIONS_DIR": str(tmp_path / "bare"),
    }
    assert cli("warm", tmp_path / "0.toml", env=folders).returncode == 0
    printed, events = run_events(tmp_path, program, env=folders | {"PATH": ""})
    assert (printed, outcomes(events), events[0]["backend"]) == (PRINTED, ["hit"], "extension")

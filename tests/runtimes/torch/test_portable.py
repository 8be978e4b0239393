"""A portable entry serves any number of threads."""

import json

import pytest

from tests.support.processes import run_events

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow
# A parallel loop, then one that a single thread has to run, and a reduction over all threads.
PROGRAM = """
import sys, torch
torch.set_num_threads(int(sys.argv[1]))
def step(x, count):
    count += 1
    return (x * 3 + count).sin(), (x * count).sum()
x, ours, plain = torch.ones(256, 512), torch.zeros(()), torch.zeros(())
compiled = torch.compile(step)
for _ in range(200):
    torch.testing.assert_close(compiled(x, ours), step(x, plain))
print(ours.item())
"""


def start(folder, threads, target):
    given = {"flags": ["--direct"], "env": {"GRAPHKEY_TARGET": target}}
    printed, [event] = run_events(folder, "program.py", threads, **given)
    assert json.loads(printed) == 200
    return event


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases have no baseline")
def test_what_one_thread_built_is_right_for_many_and_needs_no_trace(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    events = [start(tmp_path, threads, "portable") for threads in (1, 3, 16)]
    assert [(e["outcome"], e["direct"]) for e in events] == [("miss", False), *[("hit", True)] * 2]


def test_an_ordinary_entry_is_for_one_number_of_threads(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    events = [start(tmp_path, threads, "native") for threads in (1, 3, 1)]
    assert [event["outcome"] for event in events] == ["miss", "miss", "hit"]
    assert "threads: 1 -> 3" in events[1]["reason"]

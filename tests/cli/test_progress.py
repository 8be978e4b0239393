"""`graphkey run` on a terminal."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

from tests.support.processes import cli

pytestmark = pytest.mark.posix
# Its compile goes on until the test has seen a line, or for as long as the argument says.
PROGRAM = """
import os, sys, time
from graphkey import plugin
class Slow(plugin.Job):
    subject = plugin.Subject("slow\\x1b[2J", "toy")
    def key(self): return plugin.Key({"n": "1"})
    def load(self, entry): return 1
    def build(self, draft):
        deadline = time.monotonic() + float(sys.argv[1])
        while not os.path.exists("seen") and time.monotonic() < deadline: time.sleep(0.02)
        return 1
def refused(): raise plugin.UncacheableError("it is odd")
plugin.intercept(Slow, None, Slow.subject), plugin.intercept(refused, int, plugin.Subject("odd", "toy"))
sys.exit(7)
"""


def on_a_terminal(folder, *flags, seconds=60):
    ours, theirs = os.openpty()
    command = [
        sys.executable,
        "-m",
        "graphkey",
        "run",
        *flags,
        sys.executable,
        "-c",
        PROGRAM,
        str(seconds),
    ]
    with subprocess.Popen(command, stderr=theirs, cwd=folder) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(ours, 999):
                shown += more
                (folder / "seen").touch()
    os.close(ours)
    assert process.returncode == 7
    return re.sub(r"[\d.]+ m?s", "T", shown.decode()).splitlines()


def test_a_miss_shows_what_is_compiled_and_a_hit_only_its_result(tmp_path):
    assert on_a_terminal(tmp_path) == [
        "graphkey: compiling slow\\x1b[2J (toy) for T",
        "graphkey: 0 hits, 1 miss, 1 bypass; saved T against no cache; bypassed: odd",
    ]
    assert on_a_terminal(tmp_path) == [
        "graphkey: 1 hit, 0 misses, 1 bypass; saved T against no cache; bypassed: odd"
    ]


def test_it_says_nothing_when_asked_not_to_or_into_a_pipe(tmp_path):
    assert on_a_terminal(tmp_path, "--quiet", seconds=0) == []
    assert cli("run", sys.executable, "-c", PROGRAM, 0, cwd=tmp_path).stderr == ""

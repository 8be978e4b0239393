"""The process that `graphkey run` starts, on a terminal and under a parent."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.processes import cli

pytestmark = pytest.mark.posix
PARENTS = pytest.mark.parametrize("flags", [[], ["--direct"], ["--summary"]], ids=str)
A_START = """
import os, signal, sys, time
from graphkey import plugin
plugin.intercept(lambda: 1 / 0, int, plugin.Subject("odd", "toy"))
"""


@pytest.fixture
def launch():
    """Starts a program as a shell does on its terminal. Gives it, and the terminal's other end."""
    started = []

    def launch_(flags, code):
        ours, theirs = os.openpty()
        take_it = f"import os, sys; os.login_tty(os.open({os.ttyname(theirs)!r}, os.O_RDWR)); "
        keep_stdout = "import os; kept = os.dup(1); "
        then = "os.dup2(kept, 1); os.execv(sys.executable, sys.argv[1:])"
        run = [
            sys.executable,
            "-m",
            "graphkey",
            "run",
            *flags,
            sys.executable,
            "-uc",
            A_START + code,
        ]
        command = [sys.executable, "-c", keep_stdout + take_it + then, *run]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        first = started[-1].stdout.readline()
        os.close(theirs)
        return started[-1], ours, first

    yield launch_
    for process in started:
        process.kill()


@pytest.mark.parametrize("flags", [[], ["--direct"], ["--report", os.devnull]], ids=str)
def test_on_a_terminal_the_program_is_the_process_that_was_launched(flags, launch):
    process, _, first = launch(flags, "print(os.getpid())")
    assert (int(first), process.wait()) == (process.pid, 0)


COUNTING = """
got = []
for number in (signal.SIGINT, signal.SIGTERM): signal.signal(number, lambda number, _: got.append(number))
print()
while not got: time.sleep(0.01)
time.sleep(0.5), print(got)
"""


@PARENTS
@pytest.mark.parametrize("how", ["kill -INT", "kill the group", "Ctrl-C"])
def test_a_signal_arrives_once(how, flags, launch):
    process, terminal, _ = launch(flags, COUNTING)
    if how == "kill -INT":
        process.send_signal(signal.SIGINT)
    elif how == "kill the group":
        os.killpg(process.pid, signal.SIGTERM)
    else:
        os.write(terminal, b"\x03")
    expected = signal.SIGTERM if "group" in how else signal.SIGINT
    assert process.communicate(timeout=60)[0] == f"[{expected.value}]\n"


@PARENTS
def test_a_closed_terminal_and_a_cleaned_folder_leave_the_status_alone(flags, launch):
    code = """
import shutil
signal.signal(signal.SIGHUP, lambda *_: (shutil.rmtree(os.environ["TMPDIR"]), sys.exit(7)))
print(), time.sleep(60)"""
    process, terminal, _ = launch(flags, code)
    os.close(terminal)
    assert process.wait(60) == 7


def test_with_no_temporary_folder_a_parent_uses_the_caches(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import tempfile; tempfile._candidate_tempdir_list = list"
    )
    done = cli("run", "--summary", sys.executable, "-c", A_START, env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, "1 bypass" in done.stderr) == (0, True)


def test_the_result_on_a_terminal_counts_the_programs_children(launch, cache_dir):
    code = f"import subprocess; subprocess.run([sys.executable, '-c', {A_START!r}]); print()"
    process, terminal, _ = launch([], code)
    process.wait()
    time.sleep(0.1)
    results = [line for line in os.read(terminal, 9999).splitlines() if b"saved" in line]
    assert results == [
        b"graphkey: 0 hits, 0 misses, 2 bypasses; saved 0 ms against no cache; bypassed: odd"
    ]
    assert list(cache_dir.glob("*/staging/*")) == []

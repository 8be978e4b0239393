"""`graphkey run`."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import FrameType

import click

from graphkey import _hooks
from graphkey._base.errors import UsageError
from graphkey._base.settings import RUN_LOG
from graphkey._base.units import format_seconds
from graphkey._cli.output import counted, say

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--summary", is_flag=True, help="Print hits, misses and time saved at the end.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], summary: bool) -> int:
    """Cache the sessions of an unchanged program.

    For example: graphkey run -- python app.py
    """
    program = shutil.which(command[0])
    if program is None:
        raise UsageError(f"{command[0]} is not a program that can be run.")
    paths = [str(Path(_hooks.__file__).with_name("boot")), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if not summary and os.name != "nt":
        # Python ignores these two, and an ignored signal would stay so in the program.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve(program, command, environment)

    with tempfile.TemporaryDirectory(prefix="graphkey-", ignore_cleanup_errors=True) as folder:
        log = Path(folder, "outcomes")
        log.touch()
        environment[RUN_LOG] = str(log)
        status = _wait(
            subprocess.Popen(command, executable=program, env=environment, close_fds=False)
        )
        if summary:
            _say_summary(log)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


def _wait(child: subprocess.Popen[bytes]) -> int:
    def forward(number: int, frame: FrameType | None) -> None:
        # A terminal sends these to the whole foreground group, the child included.
        if not (signal.Signals(number).name in ("SIGINT", "SIGQUIT") and _in_foreground()):
            child.send_signal(number)

    for name in _FORWARDED:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), forward)
    return child.wait()


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _say_summary(log: Path) -> None:
    lines = [line.split() for line in log.read_text(encoding="ascii").splitlines()]
    counts = Counter(outcome for outcome, _ in lines)
    saved = format_seconds(sum(float(seconds) for _, seconds in lines))
    say(
        f"graphkey: {counted(counts['hit'], 'hit')}, {counted(counts['miss'], 'miss', 'misses')}, "
        f"{counted(counts['bypass'], 'bypass', 'bypasses')}; saved {saved}",
        err=True,
    )

"""`graphkey run`."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import FrameType

import click

from graphkey._base.errors import UsageError
from graphkey._base.settings import RUN_LOG, RUN_PROGRESS, RUN_RECORD, RUN_REPORT, RUN_VERBOSE
from graphkey._cli.progress import shown
from graphkey._cli.recorded import check_list_place, write_list
from graphkey._cli.summary import all_hit, say_each_model, say_result
from graphkey._cli.waiting import wait_for_all
from graphkey._hooks.launching import become, hooked_environment

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--summary", is_flag=True, help="At the end, list each model and its outcome.")
@click.option("--report", metavar="FILE", help="Write a line of JSON for each model as it starts.")
@click.option(
    "--record", metavar="FILE", help="At the end, write a warm-up list of its models for `warm`."
)
@click.option(
    "--strict",
    is_flag=True,
    help="Exit 1 unless every start was a hit, and with --direct untraced.",
)
@click.option("--direct", is_flag=True, help="Start PyTorch's compiled code without tracing.")
@click.option("--wait", is_flag=True, help="At the end, wait for builds and uploads.")
@click.option("--quiet", is_flag=True, help="Show no progress and no result on a terminal.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    command: tuple[str, ...],
    summary: bool,
    report: str | None,
    record: str | None,
    strict: bool,
    direct: bool,
    wait: bool,
    quiet: bool,
) -> int:
    """Cache the compiles of an unchanged program.

    For example: graphkey run -- python app.py
    """
    program = shutil.which(command[0])
    if program is None:
        raise UsageError(f"{command[0]} is not a program that can be run.")
    environment = hooked_environment() | ({"GRAPHKEY_DIRECT": "1"} if direct else {})
    if logging.getLogger("graphkey").level == logging.INFO:
        environment[RUN_VERBOSE] = "1"
    if report is not None:
        try:
            Path(report).write_bytes(b"")
        except OSError as error:
            raise UsageError(f"{report} cannot be written: {error.strerror}.") from error
        _add(environment, RUN_REPORT, os.path.abspath(report))
    if record is not None:
        check_list_place(record)
    shows = not quiet and os.isatty(2)
    if not (summary or strict or record or wait or shows) and os.name != "nt":
        become(command, environment)

    with tempfile.TemporaryDirectory(prefix="graphkey-", ignore_cleanup_errors=True) as folder:
        log, recorded, progress = (Path(folder, secrets.token_hex()) for _ in range(3))
        # A server's workers may run as another user. Only they know the names, so only they write.
        for path in (log, recorded, progress):
            path.touch()
            path.chmod(0o622)
        Path(f"{recorded}.files").mkdir()
        Path(f"{recorded}.files").chmod(0o733)
        os.chmod(folder, 0o711)
        _add(environment, RUN_LOG, str(log))
        if record:
            _add(environment, RUN_RECORD, str(recorded))
        environment |= {RUN_PROGRESS: str(progress)} if shows else {}
        child = subprocess.Popen(command, executable=program, env=environment, close_fds=False)
        with shown(progress) if shows else contextlib.nullcontext():
            status = _wait(child)
        if summary:
            say_each_model(log)
        if summary or shows:
            say_result(log)
        if record:
            write_list(recorded, log, record)
        if wait:
            failed = wait_for_all(as_json=False)
            status = status or failed
        if strict and not all_hit(log):
            status = status or 1
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


def _add(environment: dict[str, str], variable: str, path: str) -> None:
    """A `graphkey run` around this one must still hear of every start."""
    environment[variable] = "\n".join([*environment.get(variable, "").splitlines(), path])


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

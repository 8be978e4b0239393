"""Runs a program as a child, for the options of `run` that have work to do after its end."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

_PASSED_ON = "SIGHUP SIGINT SIGQUIT SIGTERM SIGUSR1 SIGUSR2 SIGALRM SIGWINCH".split()
# Says of each signal that it is asked about whether it has got that too, as it keeps all blocked.
# `kill` takes a moment to reach the processes of a service one after another.
_WITNESS = """\
import os, signal, time
while asked := os.read(0, 1):
    asked[0] in signal.sigpending() or time.sleep(0.05)
    os.write(1, b"y" if asked[0] in signal.sigpending() and signal.sigwait(asked) else b"n")"""


def supervise(command: Sequence[str], program: str, environment: Mapping[str, str]) -> int:
    """Returns its status. It gets each signal once, whether that is sent here or to the group."""
    if sys.platform == "win32":  # where the console tells every process itself
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, executable=program, env=environment)
    numbers = {getattr(signal, name) for name in _PASSED_ON}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    witness = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WITNESS],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    )
    with witness:
        child = subprocess.Popen(
            command,
            executable=program,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before),
        )

        def pass_on(number: int, _: object) -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
            if not (_has_got(witness, number) and _is_in_our_group(child)):
                child.send_signal(number)
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

        for number in numbers:
            signal.signal(number, pass_on)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        status = child.wait()
        for number in numbers:  # what is left to do can be stopped, but not by a closed terminal
            signal.signal(number, signal.SIG_IGN if number == signal.SIGHUP else signal.SIG_DFL)
        witness.kill()
    return status


def end_as(status: int) -> int:
    """Dies of the signal that the program died of, if it did."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


def _has_got(witness: "subprocess.Popen[bytes]", number: int) -> bool:
    assert witness.stdin and witness.stdout
    try:
        witness.stdin.write(bytes([number]))
        return witness.stdout.read(1) == b"y"
    except (OSError, ValueError):
        return False


def _is_in_our_group(child: "subprocess.Popen[bytes]") -> bool:
    try:
        return os.getpgid(child.pid) == os.getpgrp()
    except OSError:
        return False

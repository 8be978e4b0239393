"""Pythons of graphkey's own, which the program that it runs inside must not notice."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_BOOT = """\
import os, sys
if sys.argv[2] == "detached" and hasattr(os, "fork") and os.fork(): os._exit(0)
import importlib, json
sys.path, given = json.loads(os.environ.pop("_GRAPHKEY_HELPER"))
importlib.import_module(sys.argv[1]).serve(*given)"""
_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_PR_GET_CHILD_SUBREAPER = 37


def interpreter() -> str | None:
    """In a server that embeds Python, such as uWSGI, `sys.executable` is the server."""
    name = "python.exe" if os.name == "nt" else "bin/python{}.{}".format(*sys.version_info)
    found = (sys.executable or "", os.path.join(sys.base_exec_prefix, name))
    pythons = (p for p in found if os.path.basename(p).lower().startswith("python"))
    return None if getattr(sys, "frozen", False) else next(filter(os.path.isfile, pythons), None)


def spawn(module: str, *arguments: Any, **streams: Any) -> "subprocess.Popen[bytes]":
    """A child that runs `module.serve(*arguments)`. The caller must wait for it."""
    return _popen(module, "child", arguments, streams)


def detach(module: str, *arguments: Any, lock: int) -> None:
    """As `spawn`, for a process that is no child, and has no descriptor of ours but `lock`.

    `serve` gets that first, or None on Windows, which cannot pass one on.
    """
    passed = [lock] if hasattr(os, "fork") else []
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "pass_fds": passed}
    process = _popen(module, "detached", (lock if passed else None, *arguments), streams)
    if passed:
        process.wait()


def can_detach() -> bool:
    """False where an orphan would become the program's child, for its `os.wait` to find."""
    if interpreter() is None or os.getpid() == 1:
        return False
    if sys.platform != "linux":
        return True
    with contextlib.suppress(OSError):  # a container's first process may be our program's parent
        if os.path.samefile("/proc/1/exe", "/proc/self/exe"):
            return False
    import ctypes

    adopts = ctypes.c_int(0)
    ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(adopts), 0, 0, 0)
    return not adopts.value


def is_alive(process: int) -> bool:
    if os.name == "nt":  # where any signal ends a process
        return True
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


@contextlib.contextmanager
def without_sigpipe() -> Iterator[None]:
    """A program may have asked to be ended by it, but meant its own pipes."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
    try:
        yield
    finally:
        if signal.SIGPIPE in signal.sigpending() - before:
            signal.sigwait({signal.SIGPIPE})
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _popen(
    module: str, kind: str, arguments: tuple[Any, ...], streams: Mapping[str, Any]
) -> "subprocess.Popen[bytes]":
    if (python := interpreter()) is None:
        raise OSError("a frozen program has no Python to start")
    places = [*filter(os.path.isabs, map(str, sys.path)), _PACKAGES]
    return subprocess.Popen(
        [python, "-S", "-P", "-c", _BOOT, module, kind],
        # Not as arguments, which other users can read: they may hold a password or a key.
        env=os.environ | {"_GRAPHKEY_HELPER": json.dumps([places, arguments])},
        bufsize=0,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        **streams,
    )

"""Runs the remote's client in a process of its own, which ends when it has been idle for a while.

obstore's threads do not survive a fork: the child hangs, and the parent can crash. Servers fork
after they have loaded their models, so that library stays out of the caller's process.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import time
from typing import Any

from graphkey._remote.errors import ClientError

IDLE_SECONDS = 10.0
_BOOT = (
    "import json, sys; sys.path = json.loads(sys.argv[1]); "
    "from graphkey._remote.serving import serve; serve(float(sys.argv[2]))"
)
_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))

_idle: list["_Courier"] = []


def call(url: str, timeout: float, *request: Any) -> Any:
    """One of `Client`'s operations. Raises ClientError."""
    if (python := _interpreter()) is None:  # a frozen program, which has no other way
        from graphkey._remote.client import Client

        return Client(url, timeout).call(*request)
    purpose = (url, timeout, dict(os.environ))  # credentials may have changed
    try:
        courier = _take_idle(purpose) or _Courier(python, purpose)
        answer = courier.ask(request)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it ended early"
        raise ClientError("local", f"its client's process failed: {cause}") from None
    if "error" in answer:
        courier.close()  # with whatever it left running
        raise ClientError(*answer["error"])
    _idle.append(courier)
    return answer["result"]


class _Courier:
    def __init__(self, python: str, purpose: tuple[str, float, dict[str, str]]) -> None:
        self.purpose, self.used = purpose, time.monotonic()
        places = json.dumps([*filter(os.path.isabs, map(str, sys.path)), _PACKAGES])
        process = subprocess.Popen(
            [python, "-S", "-P", "-c", _BOOT, places, str(IDLE_SECONDS)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert process.stdin and process.stdout
        self._requests, self._answers, self._process = process.stdin, process.stdout, process
        if hasattr(os, "fork"):
            process.wait()  # it goes on in a fork, so the program has no child to wait for
        self._send(purpose[:2])  # not as an argument, as a URL can hold a password

    def ask(self, request: Any) -> dict[str, Any]:
        """The courier bounds every wait by itself."""
        try:
            self._send(request)
            answer = bytearray()
            while not answer.endswith(b"\n") and (more := self._answers.read(1 << 16)):
                answer += more
            self.used = time.monotonic()
            return dict(json.loads(answer))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._requests.close()
        self._answers.close()

    def _send(self, value: Any) -> None:
        rest = memoryview(json.dumps(value).encode() + b"\n")
        while rest:
            rest = rest[self._requests.write(rest) :]


def _take_idle(purpose: object) -> _Courier | None:
    with contextlib.suppress(IndexError):
        while courier := _idle.pop():
            if courier.purpose == purpose and time.monotonic() - courier.used < IDLE_SECONDS / 2:
                return courier
            courier.close()
    return None


def _dismiss_idle() -> None:
    _take_idle(None)


def _interpreter() -> str | None:
    """In a server that embeds Python, such as uWSGI, `sys.executable` is the server."""
    name = "python.exe" if os.name == "nt" else "bin/python{}.{}".format(*sys.version_info)
    found = (sys.executable or "", os.path.join(sys.base_exec_prefix, name))
    pythons = (p for p in found if os.path.basename(p).lower().startswith("python"))
    return None if getattr(sys, "frozen", False) else next(filter(os.path.isfile, pythons), None)


atexit.register(_dismiss_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_dismiss_idle)

"""Runs the remote's client in a child process, which is gone before the program goes on.

obstore keeps threads and descriptors. The threads do not survive a fork, and a daemon closes the
descriptors and opens its own files under their numbers. So that library stays out of the program.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from typing import Any

from graphkey._base import processes
from graphkey._remote.client import ABORT_SECONDS, Client
from graphkey._remote.errors import ClientError

_MOST_AT_ONCE = 4
_turns: dict[int, threading.Semaphore] = {}  # by process, as a fork leaves its holders behind


class Courier:
    """Has the `call` of a `Client`. Its process starts at the first, and lives until `close`."""

    def __init__(self, url: str, timeout: float, token: str) -> None:
        self._purpose = url, timeout, token
        self._process: subprocess.Popen[bytes] | None = None
        self._uploading = False
        self._turn = _turns.setdefault(os.getpid(), threading.Semaphore(_MOST_AT_ONCE))

    def call(self, *request: Any) -> Any:
        """Raises ClientError. The client bounds every wait by itself."""
        self._uploading = request[0] == "upload"
        try:
            answer = self._ask(request)
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError | ValueError):
                raise
            cause = getattr(error, "strerror", None) or "it ended early"
            raise ClientError("local", f"its client's process failed: {cause}") from None
        if "error" in answer:
            self.close()  # with whatever it left running
            raise ClientError(*answer["error"])
        return answer["result"]

    def close(self) -> None:
        if process := self._process:
            self._process = None
            self._turn.release()
            with process:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    if self._uploading and process.stdin:
                        process.stdin.close()
                        process.wait(ABORT_SECONDS)
                process.kill()

    def _ask(self, request: Any) -> dict[str, Any]:
        if self._process is None:
            self._turn.acquire()
            try:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                self._process = processes.spawn(__name__, *self._purpose, **pipes)
            except BaseException:
                self._turn.release()
                raise
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        rest, answer = memoryview(json.dumps(request).encode() + b"\n"), bytearray()
        with processes.without_sigpipe():
            while rest:
                rest = rest[requests.write(rest) :]
        while not answer.endswith(b"\n") and (more := answers.read(1 << 16)):
            answer += more
        return dict(json.loads(answer))


def serve(url: str, timeout: float, token: str) -> None:
    """The child's side: answers each line of JSON with a line of JSON."""
    import queue

    client, lines = Client(url, timeout, token), queue.SimpleQueue[bytes]()

    def listen() -> None:
        for line in sys.stdin.buffer:
            lines.put(line)
        client.abort_uploads()
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            answer = {"result": client.call(*json.loads(lines.get()))}
        except ClientError as error:
            answer = {"error": [error.kind, str(error)]}
        sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n")
        sys.stdout.buffer.flush()

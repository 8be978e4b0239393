"""Messages for the `graphkey` logger. A hit logs nothing, so it never pays to import `logging`."""

import contextlib
import json
import os
import sys
from typing import Any

from graphkey._base.errors import printable


def info(message: str) -> None:
    import logging

    logging.getLogger("graphkey").info("graphkey: %s", printable(message))


def debug(message: str, error: BaseException) -> None:
    if logging := sys.modules.get("logging"):  # or nobody listens, and an import may fail
        logging.getLogger("graphkey").debug("graphkey: %s", message, exc_info=error)


def warn(message: str) -> None:
    import logging

    logging.getLogger("graphkey").warning("graphkey: %s", printable(message))


def show(message: str) -> None:
    """On the terminal, if stderr still is one. `sys.stderr` would keep what it failed to write."""
    with contextlib.suppress(OSError):
        if os.isatty(2):
            os.write(2, f"graphkey: {printable(message)}\n".encode(errors="backslashreplace"))


def append_json(path: str, event: object) -> None:
    """In one write, so that the lines of several processes do not mix."""
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(json.dumps(event).encode() + b"\n")


def json_lines(data: bytes) -> list[Any]:
    lines = []
    for text in data.splitlines():
        with contextlib.suppress(ValueError):  # a blank line, or one that was cut short
            lines.append(json.loads(text))
    return lines


def listed_in(variable: str) -> list[str]:
    """The files that `graphkey run` has named, one to a line, as it may run inside another."""
    return os.environ.get(variable, "").splitlines()

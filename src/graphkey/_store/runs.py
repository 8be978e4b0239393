"""What did not hit in each program's latest runs: a file for each, of JSON lines."""

import contextlib
import json
import os
import time
from typing import Any

from graphkey._base.digest import encode, hex_digest
from graphkey._base.errors import StoreError
from graphkey._base.log import json_lines
from graphkey._base.program import began_ns
from graphkey._store.directory import CacheDirectory

Line = dict[str, Any]
FOLDER = "runs"
MOST_LINES = 200  # of one process
_MOST_PROGRAMS = 200
_MOST_BYTES = 256 * 1024


class RunLog:
    """One process's part. Of its hits only the first is noted, to show that it ran."""

    def __init__(self, program: str) -> None:
        self._program, self._written = program, 0

    def add(self, directory: CacheDirectory, line: Line) -> None:
        if self._written >= (1 if line["outcome"] == "hit" else MOST_LINES):
            return
        self._written += 1
        times = {"began": began_ns(), "time": time.time_ns()}
        data = json.dumps(line | {"program": self._program} | times).encode()
        name = _name_of(self._program)
        with contextlib.suppress(OSError, StoreError):
            with directory.open(FOLDER, name, os.O_APPEND) as file:
                file.write(b"\n" + data)
                size = file.tell()
            if size == len(data) + 1:
                directory.keep_newest(FOLDER, _MOST_PROGRAMS)
            elif size > _MOST_BYTES:
                newest = _read(directory.path(FOLDER, name))[-_MOST_BYTES // 2 :]
                directory.write(FOLDER, name, newest)


def last_runs(directory: CacheDirectory) -> dict[str, list[Line]]:
    """By program."""
    runs = []
    with contextlib.suppress(OSError):
        for name in os.listdir(directory.path(FOLDER)):
            with contextlib.suppress(OSError):
                runs.append(_last_run(_read(directory.path(FOLDER, name))))
    return {run[-1]["program"]: run for run in runs if run}


def _last_run(data: bytes) -> list[Line]:
    """The latest process, and those that were at work since it or another of them began."""
    run: list[Line] = []
    began = 0
    for line in reversed(json_lines(data)):
        if run and line["time"] < began:
            break
        began = min(began, line["began"]) if run else line["began"]
        run.append(line)
    return run[::-1]


def _name_of(program: str) -> str:
    return hex_digest(encode(f"runs of {program}"))


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()

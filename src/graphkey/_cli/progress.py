"""Says on a terminal what a program compiles, in whole lines, as the program writes there too."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from graphkey._base.units import format_seconds
from graphkey._cli.output import counted, say

_LOOK_SECONDS, _FIRST_SECONDS, _LATER_SECONDS = 0.1, 1.0, 15.0


@contextlib.contextmanager
def shown(path: Path) -> Iterator[None]:
    over = threading.Event()
    (watcher := threading.Thread(target=_watch, args=(path, over), daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _watch(path: Path, over: threading.Event) -> None:
    """The first line comes after a second of compiling, so a quick start has none."""
    under_way: dict[tuple[int, int], list[tuple[str, float]]] = {}  # the outermost first
    done, busy, due, rest = 0, 0.0, _FIRST_SECONDS, b""
    with open(path, "rb") as file:
        while not over.wait(_LOOK_SECONDS):
            *lines, rest = (rest + file.read()).split(b"\n")
            for line in lines:
                with contextlib.suppress(ValueError, IndexError):  # a full disk cut one short
                    process, thread, name = json.loads(line)
                    stack = under_way.setdefault((process, thread), [])
                    stack.append((name, time.monotonic())) if name else stack.pop()
                    done += not stack
            active = [stack[0] for (at, _), stack in under_way.items() if stack and _lives(at)]
            busy += _LOOK_SECONDS if active else 0
            if active and busy >= due:
                name, began = min(active, key=lambda each: each[1])
                seconds = format_seconds(max(1, round(time.monotonic() - began)))
                earlier = f", after {counted(done, 'other')}" if done else ""
                say(f"graphkey: compiling {name} for {seconds}{earlier}", err=True)
                due = busy + _LATER_SECONDS


def _lives(process: int) -> bool:
    if os.name == "nt":  # where any signal ends a process
        return True
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True

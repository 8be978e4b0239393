"""Spares a start the hashing of files whose stamps show that they have not changed."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import hex_digest


class Memory(Protocol):
    def get(self, subject: str) -> Any: ...

    def put(self, subject: str, value: Any) -> None: ...


# The core gives it a place that lasts, unless the settings forbid that.
memories: list[Memory] = []


def of_files(kind: str, paths: Sequence[str], work_out: Callable[[], Any]) -> Any:
    """What `work_out` gives, which must follow from these files' content and suit JSON."""
    if not (memories and paths):
        return work_out()
    stamps = _stamps(paths)
    subject = f"{kind} {hex_digest(ascii((paths, stamps)).encode())}"
    if (known := memories[0].get(subject)) is not None:
        return known
    can_tell = _will_show_a_write(paths, stamps)  # which is asked before they are read
    value = work_out()
    if can_tell and _stamps(paths) == stamps:
        memories[0].put(subject, value)
    return value


def _stamps(paths: Sequence[str]) -> list[tuple[int, ...] | None]:
    stamps: list[tuple[int, ...] | None] = []
    for path in paths:
        try:
            now = os.stat(path)
        except OSError:
            stamps.append(None)
            continue
        stamps.append((now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns))
    return stamps


def _will_show_a_write(paths: Sequence[str], stamps: list[tuple[int, ...] | None]) -> bool:
    """One file speaks for its disk. Nobody keeps an installed file mapped for writing."""
    from graphkey._base.stamps import shows_every_write

    present = [(path, Stamp(*fields)) for path, fields in zip(paths, stamps, strict=True) if fields]
    if not all(stamp.settled() and stamp.ctime_ns % 1_000_000_000 for _, stamp in present):
        return False
    samples = {
        stamp.device: FileBlob(path, stamp, 0, stamp.size) for path, stamp in present if stamp.size
    }
    return all(map(shows_every_write, samples.values()))

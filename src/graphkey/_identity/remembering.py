"""Spares a start the hashing of files whose stamps show that they have not changed."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import file_digest, hex_digest


class Memory(Protocol):
    def get(self, subject: str) -> Any: ...

    def put(self, subject: str, value: Any) -> None: ...


# The core gives it a place that lasts, unless the settings forbid that.
memories: list[Memory] = []
_Fields = tuple[int, ...]  # of a Stamp, which is slower to make


def of_files(kind: str, paths: Sequence[str], work_out: Callable[[], Any]) -> Any:
    """What `work_out` gives, which must follow from these files' content and suit JSON."""
    return _remembered(kind, paths, _stamps(paths), work_out) if memories else work_out()


def of_content(kind: str, paths: Sequence[str], work_out: Callable[[], Any]) -> Any:
    """As `of_files`, for work that is slower than hashing them. It holds for a copy of them too."""
    if not memories:
        return work_out()
    stamps = _stamps(paths)
    present = [path for path, stamp in zip(paths, stamps, strict=True) if stamp]
    content = _remembered("content", paths, stamps, lambda: _digest_of(present))
    subject = f"{kind} {content}"
    if (known := memories[0].get(subject)) is not None:
        return known
    value = work_out()
    if _stamps(paths) == stamps:
        memories[0].put(subject, value)
    return value


def of_steady_files(
    kind: str, paths: Sequence[str], work_out: Callable[[str], Any]
) -> dict[str, Any]:
    """What `work_out` gives for each, but for those of an image, whose stamps tell nothing."""
    stamps = dict(zip(paths, _stamps(paths), strict=True)) if memories else {}
    steady = {path: stamp for path, stamp in stamps.items() if stamp and _has_a_fine_time(stamp)}
    values = _remembered(kind, [*steady], [*steady.values()], lambda: [*map(work_out, steady)])
    return dict(zip(steady, values, strict=True))


def _remembered(
    kind: str, paths: Sequence[str], stamps: list[_Fields | None], work_out: Callable[[], Any]
) -> Any:
    if not paths:
        return work_out()
    subject = f"{kind} {hex_digest(ascii((paths, stamps)).encode())}"
    if (known := memories[0].get(subject)) is not None:
        return known
    can_tell = _will_show_a_write(paths, stamps)  # which is asked before they are read
    value = work_out()
    if can_tell and _stamps(paths) == stamps:
        memories[0].put(subject, value)
    return value


def _digest_of(paths: Sequence[str]) -> str:
    return hex_digest(ascii([(path, file_digest(path)) for path in paths]).encode())


def _stamps(paths: Sequence[str]) -> list[_Fields | None]:
    stamps: list[_Fields | None] = []
    for path in paths:
        try:
            now = os.stat(path)
        except OSError:
            stamps.append(None)
            continue
        stamps.append((now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns))
    return stamps


def _will_show_a_write(paths: Sequence[str], stamps: list[_Fields | None]) -> bool:
    """One file speaks for its disk. Nobody keeps an installed file mapped for writing."""
    from graphkey._base.stamps import shows_every_write

    present = [(path, Stamp(*fields)) for path, fields in zip(paths, stamps, strict=True) if fields]
    if not all(stamp.settled() and _has_a_fine_time(stamp) for _, stamp in present):
        return False
    samples = {
        stamp.device: FileBlob(path, stamp, 0, stamp.size) for path, stamp in present if stamp.size
    }
    return all(map(shows_every_write, samples.values()))


def _has_a_fine_time(stamp: _Fields) -> bool:
    return bool(stamp[-1] % 1_000_000_000)

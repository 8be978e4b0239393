"""Counters that many processes add to without a lock."""

import contextlib
import json
import os
from collections.abc import Mapping

from graphkey._base.paths import as_path
from graphkey._store.home import Home

_FOLD_BYTES = 256 * 1024


class Ledger:
    """A file of JSON lines to be summed. Failures are dropped: no count is worth an error."""

    def __init__(self, home: Home, name: str) -> None:
        self._home = home
        self._path = home.path("ledgers", name)

    def add(self, counts: Mapping[str, float]) -> None:
        with contextlib.suppress(OSError):
            if self._append(counts) > _FOLD_BYTES:
                self._fold()

    def totals(self) -> dict[str, float]:
        try:
            return _summed(as_path(self._path).read_bytes())
        except OSError:
            return {}

    def reset(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)

    def _fold(self) -> None:
        from graphkey._base.atomic import partial_beside

        # The rename picks one process to do the folding.
        path = as_path(self._path)
        taken = path.rename(partial_beside(path))
        self._append(_summed(taken.read_bytes()))
        taken.unlink()

    def _append(self, counts: Mapping[str, float]) -> int:
        flags = os.O_WRONLY | os.O_APPEND
        try:
            descriptor = os.open(self._path, flags)
        except FileNotFoundError:
            self._home.folder("ledgers")
            descriptor = os.open(self._path, flags | os.O_CREAT, self._home.file_mode())
            with contextlib.suppress(OSError):
                os.chmod(self._path, self._home.file_mode())
        try:
            # The line break comes first, so that a line cut short cannot swallow the next.
            os.write(descriptor, b"\n" + json.dumps(counts).encode())
            return os.lseek(descriptor, 0, os.SEEK_CUR)
        finally:
            os.close(descriptor)


def _summed(data: bytes) -> dict[str, float]:
    totals: dict[str, float] = {}
    for line in data.splitlines():
        with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
            for name, count in json.loads(line).items():
                totals[name] = totals.get(name, 0) + count
    return totals

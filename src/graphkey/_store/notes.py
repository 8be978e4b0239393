"""Small facts that save work. Any of them can be lost or damaged at no cost but time."""

import contextlib
import os
from typing import Any

from graphkey._base.digest import record
from graphkey._base.errors import StoreError
from graphkey._store.home import Home
from graphkey._store.ledger import Ledger
from graphkey._store.sealed import seal, unseal
from graphkey._version import __version__

KINDS = ("memos", "aliases", "checked", "refused", "gone", "related", "resting", "unsent")


class Notes:
    """Notes are per release, so that a corrected reader never inherits an earlier one's mistake."""

    def __init__(self, home: Home) -> None:
        self.written = False
        self._homes = [home]
        if not home.writable():
            # A cache baked into an image has new inodes, so its own memos no longer apply.
            with contextlib.suppress(OSError, StoreError):
                self._homes.insert(0, Home.temporary())

    def get(self, kind: str, subject: str) -> Any:
        name = _name(kind, subject)
        for home in self._homes:
            path = home.path(kind, name)
            try:
                with open(path, "rb") as file:
                    about, content = unseal(file.read())
            except (OSError, StoreError, ValueError, TypeError):
                continue
            if about == name:
                touch(path)
                return content
        return None

    def put(self, kind: str, subject: str, content: Any) -> None:
        from graphkey._base.atomic import whole_file

        home, name = self._homes[0], _name(kind, subject)
        data = seal([name, content])
        with contextlib.suppress(OSError, StoreError):
            with whole_file(home.folder(kind) / name, mode=home.file_mode(), sync=False) as file:
                if home.shared:
                    os.chmod(file.name, home.file_mode())
                file.write(data)
            Ledger(home, "usage").add({"bytes": len(data)})
            self.written = True

    def forget(self, kind: str, subject: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._homes[0].path(kind, _name(kind, subject)))


def _name(kind: str, subject: str) -> str:
    about = f"{__version__} {kind} {subject}".encode(errors="backslashreplace")
    return record("note", about=about).hex()


def touch(path: str) -> None:
    """Mark as just used. A read-only cache keeps no such marks, and needs none."""
    with contextlib.suppress(OSError):
        os.utime(path)

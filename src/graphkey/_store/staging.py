"""Where an entry is put together before one rename publishes it."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import stat
import threading
import time
from pathlib import Path
from types import TracebackType
from typing import Any

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import content_digests, hex_digest
from graphkey._base.errors import GraphkeyError, StoreError
from graphkey._base.threads import started
from graphkey._store.home import Home
from graphkey._store.local import ARTIFACT, RECORD, SIGNATURE, Entry, Store
from graphkey._store.record import Record, check_file_name, key_digest

# 2001-01-01. A file's own mtime is of no use, and one far in the past shows any later write.
_BACKDATED_NS = 978_307_200 * 10**9
_ABANDONED_SECONDS = 24 * 3600
_NAME = re.compile(r"([0-9a-f]{16})-(\d{1,9})-[0-9a-f]{16}")


class Staging:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = _new_path(store.home)
        self._hashing: threading.Thread | None = None
        self._digests: dict[tuple[str, Stamp], bytes] = {}
        self.entry = self._folder / "entry"
        self.artifact = self.entry / ARTIFACT
        self.scratch = self._folder / "scratch"

    def __enter__(self) -> Staging:
        try:
            for folder in (self._folder, self.entry, self.artifact, self.scratch):
                folder.mkdir(mode=self._store.home.folder_mode())
        except OSError:
            _delete(self._folder)
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._hashing:
            self._hashing.join()
        _delete(self._folder)

    def finish_files(self) -> None:
        """Give the artifact's files their final modes and times."""
        home = self._store.home
        for path in (self.entry, self.artifact, *self.artifact.rglob("*")):
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                mode = home.folder_mode()
            elif stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                mode = home.file_mode() | (status.st_mode & 0o111)
                os.utime(path, ns=(_BACKDATED_NS, _BACKDATED_NS))
            else:
                raise StoreError(f"{path.name} is a link, and an artifact must be self-contained")
            with contextlib.suppress(PermissionError):  # FAT and some network disks have no modes
                os.chmod(path, mode)

    def start_hashing(self) -> None:
        """Finish the files, and hash them while the caller loads them."""
        self.finish_files()

        def hash_early() -> None:
            with contextlib.suppress(OSError, GraphkeyError):  # `files` will meet it again
                self._hash()

        self._hashing = started(hash_early, "graphkey-hash")

    def files(self) -> dict[str, dict[str, Any]]:
        if self._hashing:
            self._hashing.join()
        described = {
            Path(blob.path).relative_to(self.artifact).as_posix(): {
                "size": blob.size,
                "digest": self._digests[blob.path, blob.stamp].hex(),
            }
            for blob in self._hash()  # again, for whatever loading has changed
        }
        for name in described:
            check_file_name(name)
        return described

    def _hash(self) -> list[FileBlob]:
        paths = sorted(path for path in self.artifact.rglob("*") if path.is_file())
        blobs = [FileBlob.at(path) for path in paths]
        new = [blob for blob in blobs if (blob.path, blob.stamp) not in self._digests]
        for blob, digest in zip(new, content_digests(new), strict=True):
            self._digests[blob.path, blob.stamp] = digest
        return blobs

    def check_room(self) -> None:
        """Raise the OSError that a compiler may have hidden behind an error of its own."""
        partial = [path for path in self._folder.rglob("*") if path.is_file()]
        for path in (self.scratch / "room", *partial):
            if path.exists() and (path.is_symlink() or path.stat().st_nlink > 1):
                continue  # may be one of the user's files
            with path.open("ab") as file:
                file.write(bytes(64 * 1024))

    def publish(self, record: Record, encoded: bytes = b"", signature: bytes = b"") -> Entry:
        """If another builder was quicker, its entry stands.

        An entry from elsewhere keeps the exact bytes of its record, and their signature.
        """
        store, digest = self._store, key_digest(record.key)
        encoded = encoded or record.encode()
        for name, content in ((RECORD, encoded), (SIGNATURE, signature)):
            if content:
                (self.entry / name).write_bytes(content)
                with contextlib.suppress(PermissionError):
                    os.chmod(self.entry / name, store.home.file_mode())
        try:
            self.entry.rename(store.home.folder("entries") / digest)
        except OSError:
            if other := store.find(digest):
                return other
            raise
        store.usage.add({"bytes": record.size + len(encoded)})
        store.notes.forget("gone", digest)
        store.relate(record)
        entry = store.read(digest)
        if entry is None:
            raise StoreError("the entry was removed as soon as it was stored")
        store.mark_used(entry)
        return entry


def discard(home: Home, path: str | Path) -> None:
    moved = _new_path(home)
    os.rename(path, moved)
    _delete(moved)


def leftovers(home: Home) -> list[Path]:
    """What builders left behind when they were killed."""
    try:
        paths = list(Path(home.path("staging")).iterdir())
    except OSError:
        return []
    return [path for path in paths if _abandoned(path)]


def _abandoned(path: Path) -> bool:
    match = _NAME.fullmatch(path.name)
    if match is None:
        return False
    # On Windows, os.kill has no harmless signal.
    if match[1] == _process_space() and os.name != "nt":
        try:
            os.kill(int(match[2]), 0)
        except OSError as error:
            if isinstance(error, ProcessLookupError):
                return True
    try:
        return time.time() - path.lstat().st_mtime > _ABANDONED_SECONDS
    except OSError:
        return False


def _process_space() -> str:
    """A name for the processes whose ids mean the same to this one."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return hex_digest(f"{platform.node()} {namespace}".encode(errors="replace"))[:16]


def _new_path(home: Home) -> Path:
    return home.folder("staging") / f"{_process_space()}-{os.getpid()}-{os.urandom(8).hex()}"


def _delete(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path, ignore_errors=True)

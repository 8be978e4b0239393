"""Where an entry is put together before one rename publishes it."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import content_digests
from graphkey._base.errors import GraphkeyError, StoreError
from graphkey._base.failures import check_size
from graphkey._base.threads import started
from graphkey._store.entries import ARTIFACT, MANIFEST, SIGNATURE, UNSIGNED, Entry, Store
from graphkey._store.hints import GONE
from graphkey._store.manifest import Manifest, check_file_names, key_digest
from graphkey._store.scratch import delete, new_path

# 2001-01-01. A file's own mtime is of no use, and one far in the past shows any later write.
_BACKDATED_NS = 978_307_200 * 10**9


class Staging:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = new_path(store.directory)
        self._hashing: threading.Thread | None = None
        self._digests: dict[tuple[str, Stamp], bytes] = {}
        self.entry = self._folder / "entry"
        self.artifact = self.entry / ARTIFACT
        self.scratch = self._folder / "scratch"

    def __enter__(self) -> Staging:
        try:
            for folder in (self._folder, self.entry, self.artifact, self.scratch):
                folder.mkdir(mode=self._store.directory.folder_mode())
        except OSError:
            delete(self._folder)
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._hashing:
            self._hashing.join()
        delete(self._folder)

    def empty(self) -> None:
        """Make room for another attempt."""
        if self._hashing:
            self._hashing.join()
        for folder in (self.artifact, self.scratch):
            delete(folder)
            folder.mkdir(mode=self._store.directory.folder_mode())

    def finish_files(self) -> None:
        """Give the artifact's files their final modes and times."""
        directory = self._store.directory
        for path in (self.entry, self.artifact, *self.artifact.rglob("*")):
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                mode = directory.folder_mode()
            elif stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                mode = directory.file_mode() | (status.st_mode & 0o111)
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
        check_file_names(described)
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

    def publish(self, manifest: Manifest, encoded: bytes = b"", signature: bytes = b"") -> Entry:
        """If another builder was quicker, its entry stands.

        An entry from elsewhere keeps the exact bytes of its manifest, and their signature.
        """
        store, digest = self._store, key_digest(manifest.key)
        encoded = encoded or manifest.encode()
        for name, content in ((MANIFEST, encoded), (SIGNATURE, signature)):
            if content:
                (self.entry / name).write_bytes(content)
                with contextlib.suppress(PermissionError):
                    os.chmod(self.entry / name, store.directory.file_mode())
        try:
            self.entry.rename(store.directory.folder("entries") / digest)
        except OSError:
            if other := store.find(digest):
                return other
            raise
        store.usage.add({"bytes": manifest.size + len(encoded)})
        store.hints.forget(GONE, digest)
        store.relate(manifest)
        entry = store.read(digest)
        if entry is None:
            raise StoreError("the entry was removed as soon as it was stored")
        store.mark_used(entry)
        return entry


def amend(store: Store, digest: str, change: Callable[[Path], None], max_size: int) -> bool:
    """Replace an entry by a changed copy. Returns whether it did."""
    with Staging(store) as staging:
        if (entry := store.find(digest)) is None:
            return False
        shutil.copytree(entry.artifact, staging.artifact, dirs_exist_ok=True)
        change(staging.artifact)
        staging.finish_files()
        manifest = entry.manifest._replace(files=staging.files(), created=store.clock())
        check_size(manifest.size, max_size)
        # Part of it still comes from elsewhere, and no signature covers the whole.
        signature = UNSIGNED if Path(entry.folder, SIGNATURE).exists() else b""
        same = manifest.files == entry.manifest.files
        if same or not (entry.in_place() and store.remove(digest, None)):
            return False
        staging.publish(manifest, signature=signature)
        return True

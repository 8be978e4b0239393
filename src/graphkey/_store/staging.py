"""Where an entry is put together before one rename publishes it."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import content_digests
from graphkey._base.errors import StoreError
from graphkey._base.failures import check_size
from graphkey._store.directory import on_disk, set_mode
from graphkey._store.entries import ARTIFACT, MANIFEST, SIGNATURE, UNSIGNED, Entry, Store
from graphkey._store.hints import GONE
from graphkey._store.manifest import Manifest, check_file_names
from graphkey._store.scratch import delete, new_path
from graphkey._store.shared import SharedFiles

# 2001-01-01. A file's own mtime is of no use, and one far in the past shows any later write.
_BACKDATED_NS = 978_307_200 * 10**9

Change = Callable[[Path], float | None]
"""Alters a copy of an artifact. It may return the seconds of compiling that went into that."""


class Staging:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = new_path(store.directory)
        self._digests: dict[tuple[Path, tuple[int, ...]], bytes] = {}  # by stamp, less its ctime
        self.shared = SharedFiles(store)
        self.entry = self._folder / "entry"
        self.artifact = self.entry / ARTIFACT
        self._scratch = self._folder / "scratch"

    @property
    def scratch(self) -> Path:
        self._scratch.mkdir(mode=self._store.directory.folder_mode(), exist_ok=True)
        return self._scratch

    def __enter__(self) -> Staging:
        try:
            for folder in (self._folder, self.entry, self.artifact):
                folder.mkdir(mode=self._store.directory.folder_mode())
        except OSError:
            delete(self._folder)
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        delete(self._folder)

    def empty(self) -> None:
        """Make room for another attempt."""
        self._digests.clear()  # a new file can get an old one's inode, and all have one mtime
        self.shared = SharedFiles(self._store)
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
            elif (
                status.st_dev,
                status.st_ino,
            ) in self.shared.inodes and status.st_mtime_ns == _BACKDATED_NS:
                continue
            elif stat.S_ISREG(status.st_mode) and (
                status.st_nlink == 1 or (status.st_dev, status.st_ino) in self.shared.inodes
            ):
                mode = directory.file_mode() | (status.st_mode & 0o111)
                os.utime(path, ns=(_BACKDATED_NS, _BACKDATED_NS))
            else:
                raise StoreError(f"{path.name} is a link, and an artifact must be self-contained")
            set_mode(path, mode)

    def share_files(self) -> None:
        """Finish the files, and link those that other entries hold, so that all map one copy."""
        self.finish_files()
        files = self.files()
        self.shared.merge(self.artifact, files)
        for name, file in files.items():
            stamp = Stamp.of((self.artifact / name).stat())
            self._digests[self.artifact / name, stamp[:-1]] = bytes.fromhex(file["digest"])

    def files(self) -> dict[str, dict[str, Any]]:
        """Called again after a load, it reads only what that load has written."""
        paths = sorted(path for path in self.artifact.rglob("*") if path.is_file())
        blobs = [FileBlob.at(path) for path in paths]
        new = [b for b in blobs if (Path(b.path), b.stamp[:-1]) not in self._digests]
        hashed = dict(zip(new, content_digests(new), strict=True))
        described = {
            path.relative_to(self.artifact).as_posix(): {
                "size": blob.size,
                "digest": (hashed.get(blob) or self._digests[path, blob.stamp[:-1]]).hex(),
            }
            for path, blob in zip(paths, blobs, strict=True)
        }
        check_file_names(described)
        return described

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
        store, digest = self._store, manifest.key_digest
        encoded = encoded or manifest.encode()
        for name, content in ((MANIFEST, encoded), (SIGNATURE, signature)):
            if content:
                (self.entry / name).write_bytes(content)
                set_mode(self.entry / name, store.directory.file_mode())
        statuses = ((self.artifact / name).stat() for name in manifest.files)
        counted = sum(on_disk(s.st_size) for s in statuses if self.shared.is_counted(s))
        try:
            self.entry.rename(store.directory.folder("entries") / digest)
        except OSError:
            if other := store.find(digest):
                return other
            raise
        self.shared.register(digest, manifest.files)
        store.hints.forget(GONE, digest)
        store.relate(manifest)
        entry = store.read(digest)
        if entry is None:
            raise StoreError("the entry was removed as soon as it was stored")
        store.usage.add({"bytes": entry.room - counted})
        store.mark_used(entry)
        return entry


def amend(
    store: Store, digest: str, change: Change, max_size: int, vouched: Callable[[Entry], bool]
) -> bool:
    """Replace an entry by a changed copy. Returns whether it did."""
    with Staging(store) as staging:
        if (entry := store.find(digest)) is None:
            return False
        shutil.copytree(entry.artifact, staging.artifact, dirs_exist_ok=True)
        longer = change(staging.artifact) or 0.0
        staging.share_files()
        manifest = entry.manifest._replace(files=staging.files(), created=store.clock())
        if longer:
            plain = (manifest.plain_seconds or 0) + longer
            took = manifest.compile_seconds + longer
            manifest = manifest._replace(compile_seconds=took, plain_seconds=plain)
        check_size(manifest.size, max_size)
        # If a part comes from somebody who is not trusted, this machine must not sign the whole.
        signature = b"" if vouched(entry) else UNSIGNED
        same = manifest.files == entry.manifest.files
        if same or not (entry.in_place() and store.remove(digest, None)):
            return False
        staging.publish(manifest, signature=signature)
        return True

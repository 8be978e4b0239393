"""Keeps a large file once, as hard links between the entries that hold it.

Every entry stays a whole folder, so removing one never breaks another, and the disk frees a file
with its last link. An index says which entries to look in. Like a hint, it may be lost.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import content_digests
from graphkey._base.errors import GraphkeyError, StoreError
from graphkey._store.directory import set_mode
from graphkey._store.entries import Entry, Store
from graphkey._store.hints import CHECKED
from graphkey._store.manifest import DIGEST_PATTERN
from graphkey._store.scratch import new_path

FOLDER = "holders"
LEAST_BYTES = 64 * 1024
_MOST_HOLDERS = 32

File = Mapping[str, Any]  # as in a manifest


class SharedFiles:
    """Serves one new entry."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: dict[str, Entry | None] = {}
        self._names: dict[str, dict[str, str]] = {}  # by key, then by digest
        self._vouched: set[tuple[Any, ...]] = set()  # the stamps and digests of checked files
        self._linked: dict[tuple[int, int], FileBlob] = {}  # by inode, as before our link
        self.inodes: set[tuple[int, int]] = set()  # of the files that we have linked

    def take(self, path: Path, file: File, *, or_copy: bool = False) -> bool:
        """Make `path` a link to another entry's sound file of this digest, if there is one."""
        for holder in self._holders(file):
            with contextlib.suppress(OSError, GraphkeyError):
                if not self._is_sound(holder, file["digest"]):
                    continue
                spare = new_path(self._store.directory)
                if self.link(Path(holder.path), spare):
                    self._linked.setdefault(holder.stamp[:2], holder)
                    self._vouched.add((*Stamp.of(spare.stat()), file["digest"]))
                elif or_copy:
                    shutil.copyfile(holder.path, spare)
                else:
                    return False
                if Stamp.of(os.stat(holder.path))[:-1] == holder.stamp[:-1]:  # all but its ctime
                    spare.replace(path)
                    return True
                spare.unlink()
        return False

    def link(self, source: Path, path: Path) -> bool:
        try:
            if (status := source.stat()).st_size < LEAST_BYTES:
                return False
            os.link(source, path)
        except OSError:  # FAT and some network disks have no links
            return False
        self.inodes.add((status.st_dev, status.st_ino))
        return True

    def merge(self, artifact: Path, files: Mapping[str, File]) -> None:
        """Replace the artifact's sound files by links where it can, and mend damaged holders."""
        for name, file in files.items():
            path = artifact / name
            if file["size"] < LEAST_BYTES or (status := path.stat()).st_mode & 0o111:
                continue
            if (status.st_dev, status.st_ino) not in self.inodes:
                self.take(path, file)
            self._mend_holders(path, file)

    def is_counted(self, status: os.stat_result) -> bool:
        """Whether the file's bytes are part of the store's size already."""
        return (status.st_dev, status.st_ino) in self._linked

    def register(self, key: str, files: Mapping[str, File]) -> None:
        directory = self._store.directory
        for file in files.values():
            if file["size"] >= LEAST_BYTES:
                keys = [key, *(k for k in self._keys(file) if k != key and self._entry(k))]
                with contextlib.suppress(OSError, StoreError):
                    path = directory.folder(FOLDER) / file["digest"]
                    path.write_text("\n".join(keys[:_MOST_HOLDERS]), encoding="ascii")
                    set_mode(path, directory.file_mode())
        self._renew_checks()

    def _renew_checks(self) -> None:
        """A new link changes a file's ctime, which would make its holders read it all again."""
        renewed = {}
        for before in self._linked.values():
            with contextlib.suppress(OSError):
                if (now := Stamp.of(os.stat(before.path)))[:-1] == before.stamp[:-1]:
                    renewed[tuple[Any, ...](before.stamp)] = now
        hints = self._store.hints
        for key in self._entries if renewed else ():
            rows = hints.get(CHECKED, key) or []
            if any(tuple(row[:-1]) in renewed for row in rows):
                new = [[*renewed.get(tuple(row[:-1]), row[:-1]), row[-1]] for row in rows]
                hints.put(CHECKED, key, new)

    def _mend_holders(self, sound: Path, file: File) -> None:
        for holder in self._holders(file):
            with contextlib.suppress(OSError, GraphkeyError):
                if sound.samefile(holder.path) or self._is_sound(holder, file["digest"]):
                    continue
                if self.link(sound, spare := new_path(self._store.directory)):
                    spare.replace(holder.path)

    def _holders(self, file: File) -> Iterator[FileBlob]:
        for key in self._keys(file) if file["size"] >= LEAST_BYTES else ():
            if (entry := self._entry(key)) and (name := self._names[key].get(file["digest"])):
                try:
                    blob = FileBlob.at(entry.file(name))
                except (OSError, GraphkeyError):
                    continue
                yield blob

    def _keys(self, file: File) -> list[str]:
        try:
            text = Path(self._store.directory.path(FOLDER, file["digest"])).read_bytes()
        except OSError:
            return []
        return re.findall(DIGEST_PATTERN, text.decode("latin-1"))

    def _entry(self, key: str) -> Entry | None:
        if key not in self._entries:
            self._entries[key] = None
            with contextlib.suppress(StoreError):
                if entry := self._store.read(key):
                    self._entries[key] = entry
                    self._names[key] = {f["digest"]: n for n, f in entry.manifest.files.items()}
                    rows = self._store.hints.get(CHECKED, key) if self._store.trusts_stamps else ()
                    self._vouched.update(map(tuple, rows or ()))
        return self._entries[key]

    def _is_sound(self, blob: FileBlob, digest: str) -> bool:
        if (*blob.stamp, digest) not in self._vouched:
            self._vouched.add((*blob.stamp, content_digests([blob])[0].hex()))
        return (*blob.stamp, digest) in self._vouched

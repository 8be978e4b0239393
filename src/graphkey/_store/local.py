"""Entries on the local disk: immutable folders that come and go by rename."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from graphkey._base.atomic import sync_path
from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import content_digests
from graphkey._base.errors import GraphkeyError, StoreError, one_line
from graphkey._store.home import Home
from graphkey._store.ledger import Ledger
from graphkey._store.notes import Notes, touch
from graphkey._store.record import Record, key_digest

RECORD, SIGNATURE, ARTIFACT = "record", "signature", "artifact"


class Entry(NamedTuple):
    folder: Path
    record: Record
    stamp: Stamp  # of the record's file, which tells this build from a later one
    checked: tuple[FileBlob, ...] = ()

    @property
    def artifact(self) -> Path:
        return self.folder / ARTIFACT

    def in_place(self) -> bool:
        """Whether the record, and the files that were checked, are still the same ones."""
        try:
            return Stamp.of(os.stat(self.folder / RECORD)) == self.stamp and all(
                Stamp.of(os.stat(file.path)) == file.stamp for file in self.checked
            )
        except OSError:
            return False


class Store:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.notes = Notes(home)
        self.statistics = Ledger(home, "statistics")
        self.usage = Ledger(home, "usage")

    def folder_of(self, digest: str) -> Path:
        return self.home.root / "entries" / digest

    def read(self, digest: str) -> Entry | None:
        """The entry as its record describes it, with its files unchecked."""
        folder = self.folder_of(digest)
        try:
            with open(folder / RECORD, "rb") as file:
                record = Record.decode(file.read())
            stamp = Stamp.of(os.stat(folder / RECORD))
        except OSError as error:
            if not os.path.lexists(folder) or os.access(folder / RECORD, os.R_OK):
                return None  # it was not there, even if it is by now
            raise StoreError(f"its record cannot be read: {error.strerror}") from error
        if key_digest(record.key) != digest:
            raise StoreError("its record belongs to another key")
        return Entry(folder, record, stamp)

    def check(self, entry: Entry, *, trust_stamps: bool = True) -> Entry:
        """Runtimes load damaged weights without complaint, so every byte is checked once."""
        files = entry.record.files
        try:
            blobs = [FileBlob.at(entry.artifact / name) for name in files]
            seen = [[*blob.stamp, files[n]["digest"]] for n, blob in zip(files, blobs, strict=True)]
            if trust_stamps and self.notes.get("checked", entry.folder.name) == seen:
                return entry._replace(checked=tuple(blobs))
            digests = content_digests(blobs)
        except (OSError, GraphkeyError) as error:
            raise StoreError(f"its artifact cannot be read: {one_line(error)}") from error
        for (name, expected), blob, digest in zip(files.items(), blobs, digests, strict=True):
            if (blob.size, digest.hex()) != (expected["size"], expected["digest"]):
                self.notes.forget("checked", entry.folder.name)
                raise StoreError(f"its file {name} does not match its digest")
        # Publishing dates a file back, so a later write shows even within one tick of the clock.
        if all(
            b.stamp.settled() or b.stamp.mtime_ns < entry.record.created * 1e9 - 3e9 for b in blobs
        ):
            # A download is not flushed, and a note must not outlast what it vouches for.
            with contextlib.suppress(OSError):
                for blob in blobs:
                    sync_path(Path(blob.path))
            self.notes.put("checked", entry.folder.name, seen)
        return entry._replace(checked=tuple(blobs))

    def find(self, digest: str, *, trust_stamps: bool = True) -> Entry | None:
        """A sound entry, or None. Raises StoreError for a damaged one."""
        entry = self.read(digest)
        if entry is None:
            return None
        try:
            return self.check(entry, trust_stamps=trust_stamps)
        except StoreError:
            if not entry.in_place():
                return None  # evicted while it was being checked
            raise

    def mark_used(self, entry: Entry) -> None:
        touch(entry.folder)

    def remove(self, digest: str, why: str | None) -> bool:
        """Live sessions keep their mapped files, which are unlinked and never truncated."""
        from graphkey._store.staging import discard

        try:
            discard(self.home, self.folder_of(digest))
        except (OSError, StoreError):
            return False
        self.notes.forget("checked", digest)
        if why:
            self.notes.put("gone", digest, why)
        return True

    def relate(self, record: Record) -> None:
        """List an entry under its architecture and its name, for explaining later misses."""
        digest = key_digest(record.key)
        for subject in _subjects(record.source):
            others = [key for key in self.notes.get("related", subject) or [] if key != digest]
            self.notes.put("related", subject, [digest, *others][:32])

    def related(self, source: dict[str, str]) -> list[Record]:
        listed = (self.notes.get("related", subject) or [] for subject in _subjects(source))
        records = []
        for digest in dict.fromkeys(digest for digests in listed for digest in digests):
            with contextlib.suppress(StoreError):
                if entry := self.read(digest):
                    records.append(entry.record)
        return records


def _subjects(source: dict[str, str]) -> list[str]:
    return [f"{name} {source[name]}" for name in ("structure", "name") if source.get(name)]

"""Entries on the local disk: immutable folders that come and go by rename."""

import contextlib
import errno
import os
from typing import NamedTuple

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import content_digests
from graphkey._base.errors import GraphkeyError, StoreError, one_line
from graphkey._store.home import Home
from graphkey._store.ledger import Ledger
from graphkey._store.notes import Notes, touch
from graphkey._store.record import Record, key_digest

RECORD, SIGNATURE, ARTIFACT = "record", "signature", "artifact"


class Entry(NamedTuple):
    folder: str
    record: Record
    stamp: Stamp  # of the record's file, which tells this build from a later one
    checked: tuple[FileBlob, ...] = ()

    @property
    def digest(self) -> str:
        return os.path.basename(self.folder)

    @property
    def artifact(self) -> str:
        return os.path.join(self.folder, ARTIFACT)

    def file(self, name: str) -> str:
        return os.path.join(self.folder, ARTIFACT, name)

    def in_place(self) -> bool:
        """Whether the record, and the files that were checked, are still the same ones."""
        try:
            return Stamp.of(os.stat(os.path.join(self.folder, RECORD))) == self.stamp and all(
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

    def folder_of(self, digest: str) -> str:
        return self.home.path("entries", digest)

    def read(self, digest: str) -> Entry | None:
        """The entry as its record describes it, with its files unchecked."""
        folder = self.folder_of(digest)
        path = os.path.join(folder, RECORD)
        try:
            with open(path, "rb") as file:
                record = Record.decode(file.read())
            stamp = Stamp.of(os.stat(path))
        except OSError as error:
            if not os.path.lexists(folder) or os.access(path, os.R_OK):
                return None  # it was not there, even if it is by now
            raise StoreError(f"its record cannot be read: {error.strerror}") from error
        if key_digest(record.key) != digest:
            raise StoreError("its record belongs to another key")
        return Entry(folder, record, stamp)

    def check(self, entry: Entry, *, trust_stamps: bool = True) -> Entry:
        """Runtimes load damaged weights without complaint, so every byte is checked once."""
        files = entry.record.files
        try:
            blobs = [FileBlob.at(entry.file(name)) for name in files]
            checked = entry._replace(checked=tuple(blobs))
            seen = [[*blob.stamp, files[n]["digest"]] for n, blob in zip(files, blobs, strict=True)]
            if trust_stamps and self.notes.get("checked", entry.digest) == seen:
                return checked
            digests = content_digests(blobs)
        except (OSError, GraphkeyError) as error:
            raise StoreError(f"its artifact cannot be read: {one_line(error)}") from error
        for (name, expected), blob, digest in zip(files.items(), blobs, digests, strict=True):
            if (blob.size, digest.hex()) != (expected["size"], expected["digest"]):
                self.notes.forget("checked", entry.digest)
                raise StoreError(f"its file {name} does not match its digest")
        # Publishing dates a file back, so a later write shows even within one tick of the clock.
        long_before_ns = entry.record.created * 1e9 - 3e9
        if all(blob.stamp.settled() or blob.stamp.mtime_ns < long_before_ns for blob in blobs):
            _flush(entry)  # a note must not outlast what it vouches for
            self.notes.put("checked", entry.digest, seen)
        return checked

    def flush_later(self, entry: Entry) -> None:
        """Nobody waits for the disk: an entry that a power cut tore fails its first check."""
        from graphkey._base.threads import started

        def flush() -> None:
            try:
                _flush(entry)
            except StoreError:
                self.remove(entry.digest, "damaged")

        started(flush, "graphkey-flush")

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

    def tidy(self, max_size: int, keep: str = "") -> None:
        """Hold the size limit after a write, if that can be done."""
        from graphkey._store.housekeeping import tidy

        with contextlib.suppress(OSError, StoreError):
            tidy(self, max_size, keep)

    def pieces_of(self, model: str) -> set[str]:
        """The keys of the pieces that the model with this digest was compiled in."""
        return set(self.notes.get("related", f"pieces {model}") or ())

    def add_pieces(self, model: str, keys: set[str]) -> None:
        if not keys <= (known := self.pieces_of(model)):
            self.notes.put("related", f"pieces {model}", sorted(known | keys))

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


def _flush(entry: Entry) -> None:
    from graphkey._base.atomic import sync_file

    for name in entry.record.files:
        try:
            sync_file(entry.file(name))
        except OSError as error:
            # After these, memory can hold the right bytes while the disk does not.
            if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                raise StoreError(f"its file {name} did not reach the disk") from error


def _subjects(source: dict[str, str]) -> list[str]:
    return [f"{name} {source[name]}" for name in ("structure", "name") if source.get(name)]

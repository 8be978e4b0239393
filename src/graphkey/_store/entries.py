"""Entries on the local disk: immutable folders that come and go by rename."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from graphkey._base.blob import FileBlob, Stamp
from graphkey._base.digest import content_digests
from graphkey._base.errors import GraphkeyError, StoreError, one_line
from graphkey._base.failures import Corrupt, StoreUnusable, Transient, storage_failure
from graphkey._base.settings import Settings
from graphkey._base.stamps import shows_every_write
from graphkey._store.counters import Counters
from graphkey._store.directory import BLOCK_BYTES, CacheDirectory, on_disk
from graphkey._store.hints import CHECKED, GONE, RELATED, Hints
from graphkey._store.manifest import Manifest

MANIFEST, SIGNATURE, ARTIFACT = "record", "signature", "artifact"
UNSIGNED = b"unsigned"  # in place of a signature, for an entry that came without one

# These say nothing of an entry.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

# Hashing so few bytes is quicker than reading a hint that says it was done.
SMALL_BYTES = 256 * 1024
Clock = Callable[[], float]
Sound = set[tuple[int | str, ...]]  # the stamp and digest of each file that is known to be sound


class Entry(NamedTuple):
    digest: str  # of its key
    folder: str
    artifact: str  # the folder with the backend's files
    manifest: Manifest
    stamp: Stamp  # of the manifest's file, which tells this build from a later one
    checked: tuple[FileBlob, ...] = ()

    @property
    def conditions(self) -> dict[str, Any]:
        """Those of an indexed job's entry."""
        return self.manifest.details["conditions"]  # type: ignore[no-any-return]

    @property
    def room(self) -> int:
        """On the disk, with its folders and its manifest."""
        sizes = [self.stamp.size, *(file["size"] for file in self.manifest.files.values())]
        folders = {"", *map(os.path.dirname, self.manifest.files)}
        is_signed = os.path.exists(os.path.join(self.folder, SIGNATURE))
        return sum(map(on_disk, sizes)) + (1 + len(folders) + is_signed) * BLOCK_BYTES

    def file(self, name: str) -> str:
        return os.path.join(self.artifact, name)

    def read(self, name: str) -> bytes:
        """A file's bytes. Raises FileNotFoundError if the entry has been removed or replaced."""
        with open(self.file(name), "rb", buffering=0) as file:
            data = file.read()
        if not self.in_place():
            raise FileNotFoundError(errno.ENOENT, "the entry is gone")
        return data

    def in_place(self) -> bool:
        """Whether the manifest, and the files that were checked, are still the same ones.

        A file's ctime is left out, as it changes when an entry that shares the file comes or goes.
        """
        try:
            return Stamp.of(os.stat(os.path.join(self.folder, MANIFEST))) == self.stamp and all(
                Stamp.of(os.stat(file.path))[:-1] == file.stamp[:-1] for file in self.checked
            )
        except OSError:
            return False


class Store:
    """A cache directory's entries, hints and counters. Every age in it is measured by `clock`."""

    clock: Clock = staticmethod(time.time)

    def __init__(self, directory: CacheDirectory, *, trusts_stamps: bool = True) -> None:
        self.directory = directory
        self.trusts_stamps = trusts_stamps
        self.hints = Hints(directory)
        read_only = self.hints.directory is not directory
        self.counted_in = self.hints.directory.aside_for(directory) if read_only else directory
        self.statistics = Counters(self.counted_in, "statistics")

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Raises StoreUnusable if a start should not use it."""
        if settings.disable:
            raise StoreUnusable("disabled", "the cache is disabled")
        try:
            return cls(CacheDirectory.named_by(settings), trusts_stamps=settings.memo)
        except StoreUnusable:
            raise
        except StoreError as error:
            raise StoreUnusable("unsafe", str(error), warn=True) from error
        except OSError as error:
            raise storage_failure(error) from error

    @classmethod
    def if_usable(cls, settings: Settings) -> Self | None:
        try:
            return cls.open(settings)
        except StoreUnusable:
            return None

    @property
    def usage(self) -> Counters:
        return Counters(self.directory, "usage")

    def has(self, digest: str) -> bool:
        return os.path.isdir(self.directory.path("entries", digest))

    def find(self, digest: str, *, sound: Sound | None = None) -> Entry | None:
        """A sound entry, or None. Raises Corrupt."""
        entry = self.read(digest)
        if entry is None:
            return None
        try:
            return self.check(entry, sound=sound)
        except Corrupt:
            if not entry.in_place():
                return None  # evicted while it was being checked
            raise

    def read(self, digest: str) -> Entry | None:
        """The entry as its manifest describes it, with its files unchecked."""
        folder = self.directory.path("entries", digest)
        path = f"{folder}{os.sep}{MANIFEST}"
        try:
            stamp = Stamp.of(os.stat(path))  # first, so that it is never that of a later build
            with open(path, "rb", buffering=0) as file:
                manifest = Manifest.decode(file.read())
        except OSError as error:
            if not os.path.lexists(folder) or os.access(path, os.R_OK):
                return None  # it was not there, even if it is by now
            raise Corrupt(f"its manifest cannot be read: {error.strerror}") from error
        if manifest.key_digest != digest:
            raise Corrupt("its manifest belongs to another key")
        return Entry(str(digest), folder, f"{folder}{os.sep}{ARTIFACT}", manifest, stamp)

    def check(self, entry: Entry, *, sound: Sound | None = None) -> Entry:
        """Runtimes load damaged weights without complaint, so every byte is checked once.

        With `sound`, only that is believed, and not what earlier starts saw. It is added to.
        """
        files, hinted = entry.manifest.files, entry.manifest.size > SMALL_BYTES
        try:
            blobs = [FileBlob.at(f"{entry.artifact}{os.sep}{name}") for name in files]
            checked = entry._replace(checked=tuple(blobs))
            seen = [[*blob.stamp, files[n]["digest"]] for n, blob in zip(files, blobs, strict=True)]
            if sound is None:
                trusted = hinted and self.trusts_stamps
                earlier = self.hints.get(CHECKED, entry.digest) if trusted else None
                if earlier == seen:
                    return checked
                sound = set(map(tuple, earlier or ()))
            rows = zip(files, blobs, seen, strict=True)
            unread = {name: blob for name, blob, row in rows if tuple(row) not in sound}
            hinted = hinted and all(map(shows_every_write, blobs))
            digests = content_digests([*unread.values()])
        except (OSError, GraphkeyError) as error:
            if isinstance(cause := error.__cause__ or error, OSError) and cause.errno in _SHORTAGES:
                raise Transient(
                    "shortage", f"its entry cannot be read: {cause.strerror}"
                ) from error
            raise Corrupt(f"its artifact cannot be read: {one_line(error)}") from error
        for (name, blob), digest in zip(unread.items(), digests, strict=True):
            if (blob.size, digest.hex()) != (files[name]["size"], files[name]["digest"]):
                self.hints.forget(CHECKED, entry.digest)
                raise Corrupt(f"its file {name} does not match its digest")
            sound.add((*blob.stamp, digest.hex()))
        # Publishing dates a file back, so a later write shows even within one tick of the clock.
        long_before_ns = entry.manifest.created * 1e9 - 3e9
        dated = all(blob.stamp.settled() or blob.stamp.mtime_ns < long_before_ns for blob in blobs)
        if dated and hinted:
            _flush(entry)  # a hint must not outlast what it vouches for
            self.hints.put(CHECKED, entry.digest, seen)
        return checked

    def mark_used(self, entry: Entry) -> None:
        with contextlib.suppress(OSError):  # a read-only cache keeps no such marks, and needs none
            try:
                os.utime(entry.folder, (self.clock(),) * 2)
            except PermissionError:  # only its owner may choose the time
                os.utime(entry.folder)

    def remove(self, digest: str, why: str | None) -> bool:
        """Live sessions keep their mapped files, which are unlinked and never truncated."""
        from graphkey._store.scratch import discard

        try:
            discard(self.directory, self.directory.path("entries", digest))
        except (OSError, StoreError):
            return False
        self.hints.forget(CHECKED, digest)
        if why:
            self.hints.put(GONE, digest, why)
        return True

    def pieces_of(self, model: str) -> set[str]:
        """The keys of the pieces that the model with this digest was compiled in."""
        return set(self.hints.get(RELATED, f"pieces {model}") or ())

    def add_pieces(self, model: str, keys: set[str]) -> None:
        if not keys <= (known := self.pieces_of(model)):
            self.hints.put(RELATED, f"pieces {model}", sorted(known | keys))

    def relate(self, manifest: Manifest) -> None:
        """List an entry under its function, architecture and name, for explaining later misses."""
        digest = manifest.key_digest
        for subject in _subjects(manifest.source):
            others = [key for key in self.hints.get(RELATED, subject) or [] if key != digest]
            self.hints.put(RELATED, subject, [digest, *others][:32])

    def related(self, source: dict[str, str]) -> Iterator[Manifest]:
        """Those of the same function, architecture and name in turn, each the newest first."""
        seen: set[str] = set()
        for subject in _subjects(source):
            for digest in self.hints.get(RELATED, subject) or []:
                with contextlib.suppress(Corrupt):
                    if digest not in seen and (entry := self.read(digest)):
                        yield entry.manifest
                seen.add(digest)


def _flush(entry: Entry) -> None:
    from graphkey._base.atomic import sync_file

    for name in entry.manifest.files:
        try:
            sync_file(entry.file(name))
        except OSError as error:
            # After these, memory can hold the right bytes while the disk does not.
            if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                raise Corrupt(f"its file {name} did not reach the disk") from error


def _subjects(source: dict[str, str]) -> list[str]:
    kinds = ("computation", "structure", "name")
    return [f"{kind} {source[kind]}" for kind in kinds if source.get(kind)]

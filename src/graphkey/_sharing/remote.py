"""The remote tier: entries that other machines compiled."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections import defaultdict
from pathlib import Path

import filelock

from graphkey._base import log
from graphkey._base.digest import hex_digest
from graphkey._base.errors import GraphkeyError, StoreError, UsageError
from graphkey._base.settings import Settings
from graphkey._base.threads import started
from graphkey._base.units import format_seconds
from graphkey._sharing.objects import AbsentError, Objects, UnreachableError
from graphkey._sharing.receiving import receive_file
from graphkey._sharing.trust import Envelope, Trust
from graphkey._store.housekeeping import EntryInfo, Removal
from graphkey._store.local import Entry, Store
from graphkey._store.record import DIGEST_PATTERN, Record
from graphkey._store.sealed import MAX_BYTES
from graphkey._store.staging import Staging

# Below this rate, once the time of a compile is used up too, compiling is the quicker way.
_SLOWEST_BYTES_PER_SECOND = 10_000_000
# A blob is uploaded before its record, so a young one without a record may yet get one.
_UPLOAD_SECONDS = 3600


class Remote:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._objects = Objects(settings.remote, settings.remote_timeout)
        self._trust = Trust(settings)
        self._settings = settings
        self._store = store
        self.name = self._objects.name
        self.takes_uploads = (
            self._objects.writable and not settings.remote_read_only and self._trust.can_write
        )

    def require_trust(self) -> Remote:
        self._trust.require_configured(f"the remote {self.name}")
        return self

    def resting(self, direction: str) -> bool:
        """Whether it failed a short while ago. Reads and writes can be refused separately."""
        failed = self._store.notes.get("resting", self._subject(direction))
        return failed is not None and 0 <= time.time() - failed < self._settings.remote_retry

    def rest(self, direction: str, error: Exception) -> str:
        self._store.notes.put("resting", self._subject(direction), time.time())
        pause = format_seconds(self._settings.remote_retry)
        return f"not {direction} the remote {self.name} for {pause}: {error}"

    def find(self, digest: str) -> Envelope | None:
        data = self._record_bytes(digest)
        return None if data is None else self._trust.open(data, digest)

    def download(self, digest: str, record: Record, staging: Staging) -> None:
        for name, file in record.files.items():
            seconds = record.compile_seconds + file["size"] / _SLOWEST_BYTES_PER_SECOND
            chunks = self._objects.read(f"blobs/{digest}/{file['digest']}", seconds)
            receive_file(staging, record, name, chunks)
        staging.finish_files()

    def upload(self, entry: Entry) -> None:
        """The record goes last, so that whoever sees it finds all that it names."""
        digest, sealed = entry.digest, self._trust.seal(entry)
        for name, file in entry.record.files.items():
            self._objects.write(f"blobs/{digest}/{file['digest']}", Path(entry.file(name)))
        if entry.in_place():
            self._objects.write(f"records/{digest}", sealed)
            self._store.notes.forget("unsent", digest)

    def ensure(self, digest: str) -> bool:
        """Upload a local entry unless a trusted one is there. Returns whether it did."""
        try:
            if self.find(digest):
                return False
        except UnreachableError:
            raise
        except StoreError:
            pass
        entry = self._store.find(digest)
        if entry is None:
            raise StoreError("the entry was evicted before it could be uploaded")
        self.upload(entry)
        return True

    def upload_later(self, digest: str, *, quietly: bool) -> None:
        """The interpreter waits for the thread at exit. If it is killed, a later hit retries."""
        if not self.takes_uploads:
            return
        self._store.notes.put("unsent", digest, True)
        if not (self.resting("writing to") or self.resting("contacting")):
            started(lambda: self._send(digest, quietly), "graphkey-upload")

    def _send(self, digest: str, quietly: bool) -> None:
        store = self._store
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, GraphkeyError):
            try:
                lock = filelock.FileLock(
                    store.home.folder("locks") / hex_digest(f"upload {digest}".encode())
                )
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                return  # another process is at it
            except (OSError, NotImplementedError):
                pass
            entry = store.find(digest) if store.notes.get("unsent", digest) else None
            try:
                if entry:
                    self.upload(entry)
            except UnreachableError as error:
                if entry and entry.in_place():
                    (log.info if quietly else log.warn)(self.rest("writing to", error))

    def prune(self, max_age: float, *, dry_run: bool) -> Removal:
        """Records go first, so that none is ever left naming a blob that is gone."""
        if not self._objects.writable or (self._settings.remote_read_only and not dry_run):
            raise UsageError(f"the remote {self.name} is read-only.")
        now = time.time()
        records = {
            name.removeprefix("records/"): (size, written)
            for name, size, written in self._objects.listing("records")
            if re.fullmatch(f"records/{DIGEST_PATTERN}", name)
        }
        old = {digest for digest, (_, written) in records.items() if now - written > max_age}
        blobs, sizes = [], defaultdict(int, {digest: records[digest][0] for digest in old})
        for name, size, written in self._objects.listing("blobs"):
            found = re.fullmatch(f"blobs/({DIGEST_PATTERN})/({DIGEST_PATTERN})", name)
            if found is None:
                continue
            digest, blob = found.groups()
            if digest in old:
                unwanted = written <= records[digest][1]
            else:
                unwanted = now - written > max(max_age, _UPLOAD_SECONDS) and not (
                    digest in records and blob.encode() in (self._record_bytes(digest) or b"")
                )
            if unwanted:
                blobs.append(name)
                sizes[digest] += size
        if not dry_run:
            self._objects.delete([f"records/{digest}" for digest in sorted(old)])
            self._objects.delete(blobs)
        entries = [
            EntryInfo(d, "", "", sizes[d], records[d][1], records[d][1], 0) for d in sorted(old)
        ]
        return Removal(entries, sum(sizes.values()))

    def _record_bytes(self, digest: str) -> bytes | None:
        data = bytearray()
        try:
            for chunk in self._objects.read(f"records/{digest}", self._settings.remote_timeout):
                data += chunk
                if len(data) > MAX_BYTES:
                    raise StoreError("its record is too large to be one")
        except AbsentError:
            return None
        return bytes(data)

    def _subject(self, direction: str) -> str:
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        return f"{direction} {self._settings.remote} {endpoint}"

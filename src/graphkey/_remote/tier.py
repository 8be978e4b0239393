"""The remote tier: entries that other machines compiled."""

from __future__ import annotations

import contextlib
import enum
import os
import re
from collections import defaultdict
from pathlib import Path

import filelock

from graphkey._base import log
from graphkey._base.digest import hex_digest
from graphkey._base.errors import GraphkeyError, StoreError, UsageError
from graphkey._base.settings import Settings
from graphkey._base.threads import started
from graphkey._base.units import format_seconds
from graphkey._remote.objects import AbsentError, Objects, UnreachableError
from graphkey._remote.receiving import receive_file
from graphkey._remote.signatures import Envelope, Trust, UntrustedError
from graphkey._remote.uploads import UploadQueue
from graphkey._store.checksums import MAX_BYTES
from graphkey._store.entries import Entry, Store
from graphkey._store.hints import RESTING
from graphkey._store.housekeeping import EntryInfo, Removal
from graphkey._store.manifest import DIGEST_PATTERN, Manifest
from graphkey._store.staging import Staging

# Below this rate, once the time of a compile is used up too, compiling is the quicker way.
_SLOWEST_BYTES_PER_SECOND = 10_000_000
# A blob is uploaded before its manifest, so a young one without a manifest may yet get one.
_UPLOAD_SECONDS = 3600


class Activity(enum.Enum):
    """What can fail, and then rests for a while. The values are for messages."""

    CONTACT = "contacting"
    READ = "reading from"
    WRITE = "writing to"


class Remote:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._objects = Objects(settings.remote, settings.remote_timeout)
        self._trust = Trust(settings)
        self._settings = settings
        self._store = store
        self._queue = UploadQueue(store.directory)
        self.name = self._objects.name
        self.takes_uploads = (
            self._objects.writable and not settings.remote_read_only and self._trust.can_write
        )

    def require_trust(self) -> Remote:
        self._trust.require_configured(f"the remote {self.name}")
        return self

    def resting(self, activity: Activity) -> bool:
        """Whether it failed a short while ago. Reads and writes can be refused separately."""
        failed = self._store.hints.get(RESTING, self._subject(activity))
        return (
            failed is not None and 0 <= self._store.clock() - failed < self._settings.remote_retry
        )

    def rest(self, activity: Activity, error: Exception) -> str:
        self._store.hints.put(RESTING, self._subject(activity), self._store.clock())
        pause = format_seconds(self._settings.remote_retry)
        return f"not {activity.value} the remote {self.name} for {pause}: {error}"

    def find(self, digest: str) -> Envelope | None:
        data = self._manifest_bytes(digest)
        return None if data is None else self._trust.open(data, digest)

    def download(self, digest: str, manifest: Manifest, staging: Staging) -> None:
        for name, file in manifest.files.items():
            seconds = manifest.compile_seconds + file["size"] / _SLOWEST_BYTES_PER_SECOND
            chunks = self._objects.read(f"blobs/{digest}/{file['digest']}", seconds)
            receive_file(staging, manifest, name, chunks)
        staging.finish_files()

    def upload(self, entry: Entry) -> None:
        """The manifest goes last, so that whoever sees it finds all that it names."""
        digest, signed = entry.digest, self._trust.sign(entry, self._store)
        for name, file in entry.manifest.files.items():
            self._objects.write(f"blobs/{digest}/{file['digest']}", Path(entry.file(name)))
        if entry.in_place():
            self._objects.write(f"records/{digest}", signed)
            self._queue.remove(digest)

    def lacks(self, digest: str) -> bool:
        """Whether it has no entry that we would take."""
        try:
            return self.find(digest) is None
        except UnreachableError:
            raise
        except StoreError:
            return True

    def would_be_trusted(self, entry: Entry) -> bool:
        """Whether we would take our own upload of it."""
        try:
            self._trust.open(self._trust.sign(entry, self._store), entry.digest)
        except UntrustedError:
            return False
        return True

    def upload_later(self, digest: str, *, quietly: bool) -> None:
        """The interpreter waits for the thread at exit. If it is killed, a later hit retries."""
        if not self.takes_uploads:
            return
        self._queue.add(digest)
        if not (self.resting(Activity.WRITE) or self.resting(Activity.CONTACT)):
            started(lambda: self._send(digest, quietly), "graphkey-upload")

    def _send(self, digest: str, quietly: bool) -> None:
        store = self._store
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, GraphkeyError):
            try:
                lock = filelock.FileLock(
                    store.directory.folder("locks") / hex_digest(f"upload {digest}".encode())
                )
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                return  # another process is at it
            except (OSError, NotImplementedError):
                pass
            entry = store.find(digest) if digest in self._queue else None
            try:
                if entry and self.would_be_trusted(entry):
                    self.upload(entry)
            except UnreachableError as error:
                if entry and entry.in_place():
                    (log.info if quietly else log.warn)(self.rest(Activity.WRITE, error))

    def prune(self, max_age: float, *, dry_run: bool) -> Removal:
        """Manifests go first, so that none is ever left naming a blob that is gone."""
        if not self._objects.writable or (self._settings.remote_read_only and not dry_run):
            raise UsageError(f"the remote {self.name} is read-only.")
        now = self._store.clock()
        manifests = {
            name.removeprefix("records/"): (size, written)
            for name, size, written in self._objects.listing("records")
            if re.fullmatch(f"records/{DIGEST_PATTERN}", name)
        }
        old = {digest for digest, (_, written) in manifests.items() if now - written > max_age}
        blobs, sizes = [], defaultdict(int, {digest: manifests[digest][0] for digest in old})
        for name, size, written in self._objects.listing("blobs"):
            found = re.fullmatch(f"blobs/({DIGEST_PATTERN})/({DIGEST_PATTERN})", name)
            if found is None:
                continue
            digest, blob = found.groups()
            if digest in old:
                unwanted = written <= manifests[digest][1]
            else:
                unwanted = now - written > max(max_age, _UPLOAD_SECONDS) and not (
                    digest in manifests and blob.encode() in (self._manifest_bytes(digest) or b"")
                )
            if unwanted:
                blobs.append(name)
                sizes[digest] += size
        if not dry_run:
            self._objects.delete([f"records/{digest}" for digest in sorted(old)])
            self._objects.delete(blobs)
        entries = [
            EntryInfo(d, "", "", sizes[d], manifests[d][1], manifests[d][1], 0) for d in sorted(old)
        ]
        return Removal(entries, sum(sizes.values()))

    def _manifest_bytes(self, digest: str) -> bytes | None:
        data = bytearray()
        try:
            for chunk in self._objects.read(f"records/{digest}", self._settings.remote_timeout):
                data += chunk
                if len(data) > MAX_BYTES:
                    raise StoreError("its manifest is too large to be one")
        except AbsentError:
            return None
        return bytes(data)

    def _subject(self, activity: Activity) -> str:
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        return f"{activity.name} {self._settings.remote} {endpoint}"

"""The remote tier: entries that other machines compiled."""

from __future__ import annotations

import contextlib
import enum
import os
import time
from typing import NamedTuple

from graphkey._base.errors import StoreError, UsageError
from graphkey._base.settings import Settings
from graphkey._base.units import format_seconds
from graphkey._remote import layout
from graphkey._remote.objects import Objects, RefusedError, UnreachableError
from graphkey._remote.receiving import complete_files, missing_files
from graphkey._remote.signatures import Envelope, Trust, UntrustedError
from graphkey._remote.uploads import UploadQueue
from graphkey._store.entries import Entry, Store
from graphkey._store.hints import RESTING
from graphkey._store.staging import Staging

# Below this rate, once the time of a compile is used up too, compiling is the quicker way.
_SLOWEST_BYTES_PER_SECOND = 10_000_000
_WAIT_FOR_PRUNER_SECONDS, _POLL_SECONDS = 15.0, 0.25


class Offer(NamedTuple):
    """An entry that the remote has, and that we would take."""

    envelope: Envelope
    blobs: str  # the folder that its files are in


class Activity(enum.Enum):
    """What can fail, and then rests for a while. The values are for messages."""

    CONTACT = "contacting"
    WRITE = "writing to"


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

    def find(self, digest: str) -> Offer | None:
        places = {layout.RECORDS: layout.BLOBS, layout.OLD_RECORDS: f"{layout.OLD_BLOBS}/{digest}"}
        flaws = []
        found = self._objects.read([f"{records}/{digest}" for records in places])
        for data, blobs in zip(found, places.values(), strict=True):
            try:
                if data is not None:
                    return Offer(self._trust.open(data, digest), blobs)
            except StoreError as flaw:
                flaws.append(flaw)
        if flaws:
            raise flaws[0]
        return None

    def download(self, offer: Offer, staging: Staging) -> None:
        """Only the files that no local entry has."""
        manifest = offer.envelope.manifest
        items = []
        for name in (missing := missing_files(staging, manifest)):
            file = manifest.files[name]
            items.append(
                (f"{offer.blobs}/{file['digest']}", str(staging.artifact / name), file["size"])
            )
        size = sum(size for _, _, size in items)
        self._objects.download(items, manifest.compile_seconds + size / _SLOWEST_BYTES_PER_SECOND)
        complete_files(staging, manifest, missing)

    def upload(self, entry: Entry, *, everything: bool = False) -> None:
        """Sends the blobs that the remote lacks or, to mend damage, `everything`.

        The manifest goes last, so that whoever sees it finds all that it names.
        """
        objects, signed = self._objects, self._trust.sign(entry, self._store)
        files = {file["digest"]: name for name, file in entry.manifest.files.items()}
        objects.write(notice := f"{layout.UPLOADING}/{os.urandom(32).hex()}", signed)
        self._wait_for_pruners(set(files))
        blobs = {f"{layout.BLOBS}/{digest}": name for digest, name in files.items()}
        objects.upload(
            [
                (blob, entry.file(name))
                for (blob, name), size in zip(blobs.items(), objects.sizes([*blobs]), strict=True)
                if everything or size != entry.manifest.files[name]["size"]
            ]
        )
        if entry.in_place():
            objects.write(f"{layout.RECORDS}/{entry.digest}", signed)
            UploadQueue(self._store.directory).remove(entry.digest)
        with contextlib.suppress(RefusedError):  # a writer need not have the right to delete
            objects.delete([notice])

    def _wait_for_pruners(self, digests: set[str]) -> None:
        """A doomed blob may be deleted at any moment, even after it was sent again."""
        deadline = time.monotonic() + _WAIT_FOR_PRUNER_SECONDS
        while True:
            notices = [
                f"{layout.DOOMED}/{each.name}"
                for each in self._objects.listing(layout.DOOMED, 3 * self._settings.remote_timeout)
                if self._store.clock() - each.written <= layout.DOOMED_SECONDS
            ]
            doomed = b"\n".join(filter(None, self._objects.read(notices))).decode("latin-1")
            if digests.isdisjoint(doomed.split()):
                return
            if time.monotonic() > deadline:
                raise UnreachableError("it is being pruned")
            time.sleep(_POLL_SECONDS)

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

    def prunable(self, *, dry_run: bool) -> Objects:
        if not self._objects.writable or (self._settings.remote_read_only and not dry_run):
            raise UsageError(f"the remote {self.name} is read-only.")
        return self._objects

    def _subject(self, activity: Activity) -> str:
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        return f"{activity.name} {self._settings.remote} {endpoint}"

"""The remote tier: entries that other machines compiled."""

from __future__ import annotations

import contextlib
import enum
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from graphkey._base.errors import StoreError, UsageError
from graphkey._base.failures import Corrupt
from graphkey._base.settings import Settings
from graphkey._base.units import format_seconds
from graphkey._remote import layout
from graphkey._remote.objects import Objects, RefusedError, UnreachableError
from graphkey._remote.receiving import complete_files, missing_files
from graphkey._remote.signatures import Envelope, Trust, UntrustedError
from graphkey._remote.uploads import UploadQueue
from graphkey._store.entries import Entry, Store
from graphkey._store.hints import RESTING
from graphkey._store.index import candidates_in, merge_index
from graphkey._store.manifest import INDEX
from graphkey._store.staging import Staging

# Below this rate, once the time of a compile is used up too, compiling is the quicker way.
_SLOWEST_BYTES_PER_SECOND = 10_000_000
_MOST_RACES = 16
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
    def __init__(self, settings: Settings, store: Store, *, own: bool = False) -> None:
        """Unless the process is graphkey's `own`, use it in a `with`."""
        token = settings.remote_token
        self._objects = Objects(settings.remote, settings.remote_timeout, token=token, own=own)
        self._trust = Trust(settings)
        self._settings = settings
        self._store = store
        self.name = self._objects.name
        self.takes_uploads = (
            self._objects.writable and not settings.remote_read_only and self._trust.can_write
        )

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, *error: object) -> None:
        self._objects.close()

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
        places = {
            layout.MANIFESTS: layout.BLOBS,
            layout.OLD_MANIFESTS: f"{layout.OLD_BLOBS}/{digest}",
        }
        flaws = []
        found = self._objects.read([f"{folder}/{digest}" for folder in places])
        for data, blobs in zip(found, places.values(), strict=True):
            try:
                if data is not None:
                    return Offer(self._trust.open(data, digest), blobs)
            except StoreError as flaw:
                flaws.append(flaw)
        if flaws:
            raise flaws[0]
        return None

    def find_all(self, digests: Sequence[str]) -> list[Offer]:
        """Side by side. One that is absent, damaged or not trusted is passed over."""
        offers = []
        found = self._objects.read([f"{layout.MANIFESTS}/{digest}" for digest in digests])
        for digest, data in zip(digests, found, strict=True):
            with contextlib.suppress(StoreError):
                offers += [Offer(self._trust.open(data, digest), layout.BLOBS)] if data else []
        return offers

    def keys(self, most: int, seconds: float) -> list[str] | None:
        """Those of its entries, or None if it has more or does not say so soon."""
        with contextlib.suppress(UnreachableError):
            if self._objects.can_list:
                return self._objects.first_names(layout.MANIFESTS, most, seconds)
        return None

    def take(self, offers: Sequence[Offer]) -> None:
        """Into the store. An index is merged with the one that is there."""
        whole = []
        for offer in offers:
            manifest = offer.envelope.manifest
            if INDEX in manifest.key and self._store.has(manifest.key_digest):
                merge_index(self._store, manifest)
            else:
                whole.append(offer)
        try:
            self.download(whole)
        except RefusedError as error:  # it gave the manifest, so it is not down
            raise Corrupt(str(error)) from error

    def download(self, offers: Sequence[Offer]) -> None:
        """Into the store. Only the files that no local entry has are fetched."""
        with contextlib.ExitStack() as stack:
            items, staged, seconds = [], [], 0.0
            for envelope, blobs in offers:
                staging, files = stack.enter_context(Staging(self._store)), envelope.manifest.files
                staged.append((staging, envelope, missing_files(staging, envelope.manifest)))
                items += [
                    (f"{blobs}/{files[n]['digest']}", str(staging.artifact / n), files[n]["size"])
                    for n in staged[-1][2]
                ]
                seconds += envelope.manifest.compile_seconds
            seconds += sum(size for _, _, size in items) / _SLOWEST_BYTES_PER_SECOND
            self._objects.download(items, seconds)
            for staging, envelope, missing in staged:
                complete_files(staging, envelope.manifest, missing)
                staging.publish(envelope.manifest, envelope.encoded, envelope.signature)

    def upload(self, entries: Sequence[Entry], *, everything: bool = False) -> None:
        """Sends the blobs that the remote lacks or, to mend damage, `everything`.

        The manifests go last, so that whoever sees one finds all that it names.
        """
        indexes = [entry for entry in entries if INDEX in entry.manifest.key]
        if others := [entry for entry in entries if entry not in indexes]:
            self._upload_entries(others, everything)
        self._upload_indexes(indexes)
        for entry in entries:
            if entry.in_place():  # or else a newer one has taken its place in the queue too
                UploadQueue(self._store.directory, self._settings).remove(entry.digest)

    def _upload_entries(self, entries: Sequence[Entry], everything: bool) -> None:
        objects = self._objects
        signed = {entry.digest: self._trust.sign(entry, self._store) for entry in entries}
        files = {
            file["digest"]: (entry.file(name), file["size"])
            for entry in entries
            for name, file in entry.manifest.files.items()
        }
        notice = f"{layout.UPLOADING}/{os.urandom(32).hex()}"
        if objects.can_list:  # or graphkey cannot prune it
            objects.write({notice: b"".join(signed.values())})
            self._wait_for_pruners(set(files))
        blobs = {f"{layout.BLOBS}/{digest}": file for digest, file in files.items()}
        held = zip(blobs.items(), objects.sizes([*blobs]), strict=True)
        objects.upload([(b, path) for (b, (path, size)), has in held if everything or has != size])
        whole = [entry for entry in entries if entry.in_place()]
        objects.write(
            {f"{layout.MANIFESTS}/{entry.digest}": signed[entry.digest] for entry in whole}
        )
        with contextlib.suppress(RefusedError):  # a writer need not have the right to delete
            objects.delete([notice] if objects.can_list else [])

    def _upload_indexes(self, indexes: Sequence[Entry]) -> None:
        """Each is merged with the remote's, and again if another writer came in between."""
        waiting = {f"{layout.MANIFESTS}/{entry.digest}": entry for entry in indexes}
        for _ in range(_MOST_RACES):
            if not waiting:
                return
            merged = {}
            for name, (data, version) in self._objects.read_versions([*waiting]).items():
                entry, theirs = waiting[name], []
                with contextlib.suppress(StoreError):
                    theirs = candidates_in(self._trust.open(data, entry.digest).manifest)
                merged[name] = self._trust.sign(entry, self._store, theirs), version
            waiting = {name: waiting[name] for name in self._objects.replace(merged)}
        if waiting:
            raise UnreachableError("other writers keep changing one of its indexes")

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
        """Whether it has no whole entry that we would take. A lifecycle rule may take a file."""
        try:
            if (offer := self.find(digest)) is None:
                return True
            files = offer.envelope.manifest.files.values()
            sizes = self._objects.sizes([f"{offer.blobs}/{file['digest']}" for file in files])
            return sizes != [file["size"] for file in files]
        except UnreachableError:
            raise
        except StoreError:
            return True

    def lacking(self, digests: Sequence[str]) -> list[str]:
        """As `lacks`, side by side. An index always counts, as this machine's may list more."""
        manifests = [offer.envelope.manifest for offer in self.find_all(digests)]
        blobs = list({f["digest"] for each in manifests for f in each.files.values()})
        held = dict(
            zip(blobs, self._objects.sizes([f"{layout.BLOBS}/{b}" for b in blobs]), strict=True)
        )
        whole = {
            each.key_digest
            for each in manifests
            if INDEX not in each.key
            and all(held[f["digest"]] == f["size"] for f in each.files.values())
        }
        return [digest for digest in digests if digest not in whole]

    def would_be_trusted(self, entry: Entry) -> bool:
        """Whether we would take our own upload of it."""
        try:
            self._trust.open(self._trust.sign(entry, self._store), entry.digest)
        except UntrustedError:
            return False
        return True

    def prunable(self, *, dry_run: bool) -> Objects:
        if not self._objects.can_list:
            raise UsageError(f"{self.name} is a web server, which has to remove old files itself.")
        if self._settings.remote_read_only and not dry_run:
            raise UsageError(f"the remote {self.name} is read-only.")
        return self._objects

    def _subject(self, activity: Activity) -> str:
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        return f"{activity.name} {self._settings.remote} {endpoint}"

"""Takes entries from the remote. Whatever is wrong with it makes a miss and a warning."""

import contextlib
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from graphkey._base.errors import GraphkeyError, StoreError
from graphkey._base.failures import Corrupt, Transient, Unsupported, check_size
from graphkey._base.hardware import cpu
from graphkey._base.settings import Settings
from graphkey._core.key import Key
from graphkey._remote.objects import AbsentError, RefusedError, UnreachableError
from graphkey._remote.signatures import UntrustedError
from graphkey._remote.tier import Activity, Offer, Remote
from graphkey._store.entries import Store
from graphkey._store.index import MOST_CANDIDATES, candidates_in, merge_index
from graphkey._store.manifest import INDEX, Manifest

T = TypeVar("T")
_MOST_BYTES_AHEAD, _AT_A_TIME = 256_000_000, 256
# A program with many compiles asks once which entries there are, and believes that for a while.
_MOST_LISTED, _LISTING_SECONDS = 3000, 5.0


class Fetcher:
    def __init__(
        self, settings: Settings, program: str, store: Callable[[], Store], fetched: set[str]
    ) -> None:
        self._settings, self._program, self._store, self._fetched = (
            settings,
            program,
            store,
            fetched,
        )
        self._fetched_ahead = False
        self._absent = 0
        self._listed: tuple[float, Collection[str] | None] = (0.0, None)
        self.damaged: set[str] = set()
        self.on_the_list: set[str] = set()  # of the program, as the remote has it

    def list_key(self) -> Key:
        """That of the index of what this program has used, on machines like this one."""
        named = {INDEX: f"a program, at most {MOST_CANDIDATES}", "program": self._program}
        return Key(named | cpu()).completed("", self._settings.namespace)

    def has(self, key: Key, warnings: list[str]) -> bool:
        return bool(self._guarded(lambda remote: not remote.lacks(key), key, warnings))

    def fetch(self, digest: str, warnings: list[str], numerous: bool) -> bool:
        """Whether the store has the remote's entry now."""
        when, listed = self._listed
        fresh = numerous and time.monotonic() - when < _LISTING_SECONDS
        if fresh and listed is not None and digest not in listed:
            return False

        def fetch(remote: Remote) -> bool:
            if numerous and not self._fetched_ahead and digest in self._fetch_ahead(remote):
                return True
            if offer := remote.find(digest):
                check_size(offer.envelope.manifest.size, self._settings.max_size)
                self._take(remote, [offer])
            elif numerous:
                self._absent += 1
                if self._absent > 1 and (listed is not None or not when):
                    keys = remote.keys(_MOST_LISTED)
                    self._listed = time.monotonic(), None if keys is None else set(keys)
            return offer is not None

        return bool(self._guarded(fetch, digest, warnings))

    def first(
        self, digests: list[str], suits: Callable[[Manifest], bool], warnings: list[str]
    ) -> Manifest | None:
        """The first of the remote's entries that suits. Only their manifests are read."""
        offers = self._guarded(lambda remote: remote.find_all(digests), digests[0], warnings)
        return next(filter(suits, (offer.envelope.manifest for offer in offers or ())), None)

    def _fetch_ahead(self, remote: Remote) -> set[str]:
        """What the program used last time. A wrong list costs only traffic."""
        self._fetched_ahead, store = True, self._store()
        room = min(_MOST_BYTES_AHEAD, self._settings.max_size // 4 or _MOST_BYTES_AHEAD)
        wanted = []
        for offer in remote.find_all([self.list_key()]):
            for digest, size in candidates_in(offer.envelope.manifest):
                self.on_the_list.add(digest)
                if type(size) is int and size < room and not store.has(digest):
                    wanted.append(digest)
                    room -= size
        taken = set[str]()
        for start in range(0, len(wanted), _AT_A_TIME):
            with contextlib.suppress(AbsentError, Corrupt):  # each is then asked for by itself
                taken |= self._take(remote, remote.find_all(wanted[start : start + _AT_A_TIME]))
        return taken

    def _take(self, remote: Remote, offers: list[Offer]) -> set[str]:
        store, whole = self._store(), []
        for offer in offers:
            manifest = offer.envelope.manifest
            if INDEX in manifest.key and store.has(manifest.key_digest):
                merge_index(store, manifest)
            else:
                whole.append(offer)
        try:
            remote.download(whole)
        except RefusedError as error:  # it gave the manifest, so it is not down
            raise Corrupt(str(error)) from error
        digests = {offer.envelope.manifest.key_digest for offer in offers}
        self._fetched.update(digests)
        return digests

    def _guarded(self, action: Callable[[Remote], T], digest: str, warnings: list[str]) -> T | None:
        try:
            with Remote(self._settings, self._store()).require_trust() as remote:
                return None if remote.resting(Activity.CONTACT) else action(remote)
        except (Transient, Unsupported):
            raise
        except AbsentError:
            pass  # pruned between its manifest and its blobs
        except UnreachableError as error:
            warnings.append(remote.rest(Activity.CONTACT, error))
        except UntrustedError as error:
            warnings.append(f"refused its entry in {remote.name}: {error}")
        except StoreError as error:
            self.damaged.add(digest)
            warnings.append(f"its entry in {remote.name} is damaged: {error}")
        except GraphkeyError as error:
            warnings.append(f"not using the remote: {error}")
        return None

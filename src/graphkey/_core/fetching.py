"""Takes entries from the remote. Whatever is wrong with it makes a miss and a warning."""

import functools
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from graphkey._base.errors import GraphkeyError, StoreError
from graphkey._base.failures import Transient, Unsupported, check_size
from graphkey._base.hardware import cpu
from graphkey._base.settings import Settings
from graphkey._core.key import Key
from graphkey._remote.objects import AbsentError, UnreachableError
from graphkey._remote.prefetching import Prefetch
from graphkey._remote.signatures import UntrustedError
from graphkey._remote.tier import Activity, Remote
from graphkey._store.entries import Entry, Store
from graphkey._store.index import MOST_CANDIDATES
from graphkey._store.manifest import INDEX, Manifest

T = TypeVar("T")
# A program with many compiles asks once which entries there are, and believes that for a while.
_MOST_LISTED, _LISTING_SECONDS = 3000, 5.0
_LEAST_WAIT_FOR_LISTING = 0.5


class Fetcher:
    def __init__(self, settings: Settings, program: str, store: Callable[[], Store]) -> None:
        self._settings, self._program, self._store = settings, program, store
        self._fetched: set[str] = set()  # and not used yet
        self._absent = 0
        self._listed: tuple[float, Collection[str] | None] = (0.0, None)
        self.damaged: set[str] = set()

    @functools.cached_property
    def _ahead(self) -> Prefetch:
        return Prefetch(self._settings, self._store, self.list_key())

    def just_fetched(self, entry: Entry) -> bool:
        came_ahead = "_ahead" in vars(self) and self._ahead.brought(entry)
        was_asked_for = entry.digest in self._fetched
        self._fetched.discard(entry.digest)
        return came_ahead or was_asked_for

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
            began = time.monotonic()
            if offer := remote.find(digest):
                check_size(offer.envelope.manifest.size, self._settings.max_size)
                remote.take([offer])
                self._fetched.add(digest)
            elif numerous:
                self._note_absent(remote, time.monotonic() - began)
            return offer is not None

        def fetch_with_others(remote: Remote) -> bool:
            return self._ahead.around(digest, lambda: fetch(remote))

        return bool(self._guarded(fetch_with_others if numerous else fetch, digest, warnings))

    def first(
        self, digests: list[str], suits: Callable[[Manifest], bool], warnings: list[str]
    ) -> Manifest | None:
        """The first of the remote's entries that suits. Only their manifests are read."""
        offers = self._guarded(lambda remote: remote.find_all(digests), digests[0], warnings)
        return next(filter(suits, (offer.envelope.manifest for offer in offers or ())), None)

    def _note_absent(self, remote: Remote, seconds: float) -> None:
        """A listing is worth no longer a wait than the request that it saves, which took these."""
        when, listed = self._listed
        self._absent += 1
        if self._absent > 1 and (listed is not None or not when):
            keys = remote.keys(_MOST_LISTED, max(seconds, _LEAST_WAIT_FOR_LISTING))
            self._listed = time.monotonic(), None if keys is None else set(keys)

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

"""The remote as a start uses it: whatever is wrong with it makes a miss and a warning."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from graphkey._backends.protocol import Details
from graphkey._base import paths
from graphkey._base.errors import GraphkeyError, StoreError, UncacheableError, one_line
from graphkey._base.failures import Corrupt, Transient, Unsupported, check_size
from graphkey._base.settings import Settings
from graphkey._cache.key import Key
from graphkey._cache.outcomes import NOT_LOADED, Hit
from graphkey._remote.objects import AbsentError, RefusedError, UnreachableError
from graphkey._remote.sending import upload_later
from graphkey._remote.signatures import UntrustedError
from graphkey._remote.tier import Activity, Remote
from graphkey._store.entries import Store
from graphkey._store.staging import Staging

T = TypeVar("T")
Load = Callable[[str, Details], Any]


class Fetcher:
    def __init__(self, settings: Settings, store: Store, warnings: list[str]) -> None:
        self._settings = settings
        self._store = store
        self._warnings = warnings
        self._remote: Remote | None = None
        self._met_damage = False

    @property
    def remote(self) -> Remote:
        self._remote = self._remote or Remote(self._settings, self._store).require_trust()
        return self._remote

    def has(self, key: Key) -> bool:
        return self._guarded(lambda: self.remote.find(key)) is not None

    def fetch(self, key: Key, load: Load | None) -> Hit | None:
        return self._guarded(lambda: self._download(key, load))

    def share(self, key: Key) -> None:
        with contextlib.suppress(GraphkeyError):  # the look-up has said what is wrong
            upload_later(
                self.remote,
                self._store,
                key,
                self._settings.upload_wait,
                quietly=bool(self._warnings),
                everything=self._met_damage,
            )

    def _download(self, key: Key, load: Load | None) -> Hit | None:
        offer = self.remote.find(key)
        if offer is None or offer.envelope.manifest.key != key.components:
            return None
        envelope, manifest, loaded = offer.envelope, offer.envelope.manifest, NOT_LOADED
        check_size(manifest.size, self._settings.max_size)
        with Staging(self._store) as staging:
            try:
                self.remote.download(offer, staging)
            except RefusedError as error:  # it gave the manifest, so it is not down
                raise Corrupt(str(error)) from error
            try:
                if load and paths.RENAMES_FOLDERS_IN_USE:
                    loaded = load(str(staging.artifact), manifest.details)
            except (Transient, UncacheableError):
                raise
            except Exception as error:
                self._warnings.append(f"its entry in the remote failed to load: {one_line(error)}")
                return None
            entry = staging.publish(manifest, envelope.encoded, envelope.signature)
        return Hit(entry, loaded, "remote")

    def _guarded(self, action: Callable[[], T]) -> T | None:
        try:
            remote = self.remote
            if remote.resting(Activity.CONTACT):
                return None
            return action()
        except (Transient, Unsupported, UncacheableError):
            raise
        except AbsentError:
            pass  # pruned between its manifest and its blobs
        except UnreachableError as error:
            self._warnings.append(remote.rest(Activity.CONTACT, error))
        except UntrustedError as error:
            self._warnings.append(f"refused its entry in {remote.name}: {error}")
        except StoreError as error:
            self._met_damage = True
            self._warnings.append(f"its entry in {remote.name} is damaged: {error}")
        except GraphkeyError as error:
            self._warnings.append(f"not using the remote: {error}")
        return None

"""The queue of entries that a remote still lacks. It is on disk, so it outlasts a kill."""

import contextlib
import json
import os
from typing import NamedTuple

from graphkey._base.digest import encode, hex_digest
from graphkey._base.errors import StoreError
from graphkey._base.settings import Settings
from graphkey._store.directory import CacheDirectory

FOLDER = "unsent"


class Unsent(NamedTuple):
    route: str = ""
    mend: bool = False  # the remote's copy is damaged, so files that it has are sent too
    failure: str = ""


class UploadQueue:
    """A small file for each key. If one is lost, the cost is a compile on another machine.

    Programs that share a cache may have other remotes or keys. Each sees its own `route` alone.
    """

    def __init__(self, directory: CacheDirectory, settings: Settings) -> None:
        self._directory = directory
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        trust = (settings.signing_key, settings.trusted_keys, settings.trust_unsigned)
        remote = settings.remote + settings.remote_token
        self.route = hex_digest(encode(f"upload {remote} {endpoint} {trust}"))

    def __contains__(self, digest: str) -> bool:
        return os.path.exists(self._directory.path(FOLDER, digest))

    def get(self, digest: str) -> Unsent | None:
        unsent = _read(self._directory, digest)
        return unsent if unsent and unsent.route == self.route else None

    def all(self) -> dict[str, Unsent]:
        return {key: u for key, u in all_unsent(self._directory).items() if u.route == self.route}

    def put(self, digest: str, *, mend: bool = False, failure: str = "") -> None:
        with contextlib.suppress(OSError, StoreError):
            self._directory.write(FOLDER, digest, json.dumps([self.route, mend, failure]).encode())

    def remove(self, digest: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._directory.path(FOLDER, digest))


def all_unsent(directory: CacheDirectory) -> dict[str, Unsent]:
    try:
        names = os.listdir(directory.path(FOLDER))
    except OSError:
        return {}
    return {name: unsent for name in names if name[0] != "." and (unsent := _read(directory, name))}


def _read(directory: CacheDirectory, digest: str) -> Unsent | None:
    with (
        contextlib.suppress(OSError, ValueError, TypeError),
        open(directory.path(FOLDER, digest), "rb") as file,
    ):
        return Unsent(*json.load(file))
    return None

"""The entries that the remote still lacks. A start that is killed leaves them to a later one."""

import contextlib
import os

from graphkey._base.errors import StoreError
from graphkey._store.directory import CacheDirectory

_FOLDER = "unsent"


class UploadQueue:
    """An empty file for each key. If one is lost, the cost is a compile on another machine."""

    def __init__(self, directory: CacheDirectory) -> None:
        self._directory = directory

    def __contains__(self, digest: str) -> bool:
        return os.path.exists(self._directory.path(_FOLDER, digest))

    def add(self, digest: str) -> None:
        with contextlib.suppress(OSError, StoreError):
            (self._directory.folder(_FOLDER) / digest).touch(self._directory.file_mode())

    def remove(self, digest: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._directory.path(_FOLDER, digest))

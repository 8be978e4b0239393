"""Keeps Triton's own folder, which may be stale, from serving a compile that fills an entry."""

import threading
from pathlib import Path
from typing import Any


class Folder:
    """One of Triton's cache managers, which starts empty."""

    def __init__(self, key: str, path: Path) -> None:
        self.key, self._path = key, path

    def get_group(self, name: str) -> None:
        return None

    def put_group(self, name: str, group: object) -> None:
        pass

    def put(self, data: Any, name: str, binary: bool = True) -> str:
        path = self._path / name
        path.write_bytes(data if isinstance(data, bytes) else str(data).encode())
        return str(path)


class _Thread(threading.local):
    folder: Folder | None = None  # of the kernel that is being built
    own_helper: str | None = None  # what Triton's folder has of the helper that is wanted


thread = _Thread()


def cache_key(plain: Any, *arguments: Any, **named: Any) -> Any:
    return thread.folder.key if thread.folder else plain(*arguments, **named)


def kernel_folder(plain: Any, key: str) -> Any:
    return thread.folder or plain(key)


def generator(plain: Any, made: Any, /, *arguments: Any, **named: Any) -> None:
    if thread.folder:
        from graphkey._support.triton import portable_file

        named["file_name"] = portable_file(named["jit_fn"])
    plain(made, *arguments, **named)


def helper_folder(plain: Any, key: str) -> Any:
    return _Hiding(plain(key))


class _Hiding:
    """It finds nothing, so that Triton goes on to build. A bypass then uses what was there."""

    def __init__(self, manager: Any) -> None:
        self._manager, self.put = manager, manager.put

    def get_file(self, name: str) -> None:
        thread.own_helper = self._manager.get_file(name)

"""Keeps Triton's own folder, which may be stale, from serving a compile that fills an entry."""

import threading
from typing import Any


class _Thread(threading.local):
    key = ""  # of the kernel that is being built
    own_helper: str | None = None  # what Triton's folder has of the helper that is wanted


thread = _Thread()


def cache_key(plain: Any, *arguments: Any, **named: Any) -> Any:
    return thread.key or plain(*arguments, **named)


def kernel_folder(plain: Any, key: str) -> Any:
    return _Hiding(plain(key)) if thread.key else plain(key)


def generator(plain: Any, made: Any, /, *arguments: Any, **named: Any) -> None:
    if thread.key:
        from graphkey._support.triton import portable_file

        named["file_name"] = portable_file(named["jit_fn"])
    plain(made, *arguments, **named)


def helper_folder(plain: Any, key: str) -> Any:
    return _Hiding(plain(key))


class _Hiding:
    """It finds nothing, so that Triton goes on to build. A helper's bypass uses what was there."""

    def __init__(self, manager: Any) -> None:
        self._manager, self.put, self.put_group = manager, manager.put, manager.put_group

    def get_group(self, name: str) -> None:
        return None

    def get_file(self, name: str) -> None:
        thread.own_helper = self._manager.get_file(name)

"""Keeps Triton's own folder, which may be stale, from serving a compile that it should not."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from graphkey._runtimes.triton.library import RUNTIME
from graphkey.plugin import replaced


class _Thread(threading.local):
    key = ""  # of the kernel whose entry is being built
    # Of the kernel that goes around the cache, and None if there is no telling what it reads.
    digest: str | None = ""
    own_helper: str | None = None  # what Triton's folder has of the helper that is wanted


thread = _Thread()


def kernel_bypass(call: Callable[[], Any], source: Any) -> Any:
    """Triton's folder serves it only under a name that covers all that its source reads."""
    digest = None
    with contextlib.suppress(Exception):
        from graphkey._runtimes.triton.key import code_of

        digest = code_of(source)
    with replaced(thread, "digest", digest):
        return RUNTIME.dependencies.watch_a_bypass(call)


def helper_bypass(call: Callable[[], str], given: Callable[[], Any], had: str | None) -> str:
    """Triton knows a helper by its source alone, which is enough only for one of its own."""
    if had is None:
        return call()
    with contextlib.suppress(Exception):
        from graphkey._runtimes.triton.key import check_is_tritons

        check_is_tritons(given())
        return had
    try:
        return call()
    except Exception:
        return had  # as on a machine with no compiler, where plain Triton would use it


def cache_key(plain: Any, *arguments: Any, **named: Any) -> Any:
    if thread.key:
        return thread.key
    own = plain(*arguments, **named)
    return own if thread.digest == "" else f"{own}-{thread.digest}"


def kernel_folder(plain: Any, key: str) -> Any:
    return _Hiding(plain(key)) if thread.key or thread.digest is None else plain(key)


def generator(plain: Any, made: Any, /, *arguments: Any, **named: Any) -> None:
    if thread.key:
        from graphkey._runtimes.triton.reading import portable_file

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

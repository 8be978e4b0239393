"""The reasons for going around the cache, and the notes that remember the lasting ones."""

import time
from typing import Any

from graphkey._base.errors import one_line
from graphkey._base.units import format_size
from graphkey._keys.key import Key
from graphkey._store.local import Store

# A build can fail for a passing reason that nobody recognized, so a refusal does not last.
_REFUSAL_SECONDS = 7 * 24 * 3600

NOT_LOADED: Any = object()


class Bypass(Exception):
    """The cache cannot serve this call. `fault` says that somebody should hear of it."""

    def __init__(self, kind: str, reason: str, *, fault: bool = False) -> None:
        super().__init__(reason)
        self.kind = kind
        self.fault = fault
        self.loaded = NOT_LOADED  # what was built all the same, to save a second compile
        self.build_error: Exception | None = None


def storage_failure(error: Exception) -> Bypass:
    cause = getattr(error, "strerror", None) or one_line(error)
    return Bypass("storage", f"the cache folder cannot be written: {cause}", fault=True)


def check_size(size: int, max_size: int) -> None:
    if 0 < max_size < size:
        raise Bypass(
            "too large",
            f"the artifact takes {format_size(size)}, more than the cache's limit of "
            f"{format_size(max_size)}. Raise GRAPHKEY_MAX_SIZE",
            fault=True,
        )


def refuse(store: Store, key: Key, bypass: Bypass, size: int = 0) -> None:
    """Remember that this key cannot be stored, so that it is not tried at every start."""
    refusal = {"kind": bypass.kind, "reason": str(bypass), "size": size, "time": time.time()}
    store.notes.put("refused", key, refusal)


def check_refusal(store: Store, key: Key, max_size: int) -> None:
    refusal = store.notes.get("refused", key)
    if refusal and 0 <= time.time() - refusal["time"] < _REFUSAL_SECONDS:
        if not refusal["size"]:
            raise Bypass(refusal["kind"], refusal["reason"])
        check_size(refusal["size"], max_size)

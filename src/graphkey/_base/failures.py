"""The three ways in which a start can fail to use the cache. Each has one policy."""

from graphkey._base.errors import (
    GraphkeyError,
    ModelError,
    StoreError,
    UncacheableError,
    UsageError,
    one_line,
)
from graphkey._base.units import format_size


class CacheFailure(StoreError):
    """`label` is what `cache stats` counts it under. With `warn`, somebody should hear of it."""

    def __init__(self, label: str, reason: str, *, warn: bool = False) -> None:
        super().__init__(reason)
        self.label = label
        self.warn = warn


class Corrupt(CacheFailure):
    """An entry is not what was stored, or computes something else. Remove it and build again."""

    def __init__(self, reason: str, label: str = "damaged") -> None:
        super().__init__(label, reason, warn=True)


class Transient(CacheFailure):
    """It may work next time. Bypass this start, and remove and remember nothing."""


class Unsupported(CacheFailure):
    """It would fail again. Bypass, and remember that for this key.

    With a `size`, the artifact was too large, and it holds only while the limit is below that.
    """

    def __init__(self, label: str, reason: str, size: int = 0) -> None:
        super().__init__(label, reason, warn=size > 0)
        self.size = size


class StoreUnusable(Transient):
    """The fault is the cache directory's, and another would do."""


class SourceChanged(Transient):
    def __init__(self) -> None:
        super().__init__("source changed", "the model changed during the compile")


class Unsavable(Unsupported):
    """No recipe gave an artifact that loads. `error` is the first one's."""

    LABEL = "unsavable"

    def __init__(self, cause: str, error: Exception | None) -> None:
        super().__init__(self.LABEL, f"the model cannot be saved and loaded again: {cause}")
        self.error = error


def as_failure(error: Exception) -> CacheFailure:
    """What a backend's refusal, or a fault of the store, means for a start."""
    if isinstance(error, Transient | Unsupported):
        return error
    if isinstance(error, UncacheableError):
        return Transient("options", str(error), warn=error.worth_a_warning)
    return storage_failure(error)


def as_hook_failure(error: Exception) -> Transient:
    """Inside a runtime's own call nothing of graphkey's is raised, so any error is a bypass."""
    if isinstance(error, Transient):
        return error
    if isinstance(error, ModelError):
        return Transient("unreadable", str(error))
    if isinstance(error, GraphkeyError):
        label = "settings" if isinstance(error, UsageError) else "options"
        return Transient(label, str(error), warn=getattr(error, "worth_a_warning", True))
    return Transient("error", f"{type(error).__name__}: {one_line(error)}", warn=True)


def storage_failure(error: Exception) -> StoreUnusable:
    cause = getattr(error, "strerror", None) or one_line(error)
    return StoreUnusable("storage", f"the cache folder cannot be written: {cause}", warn=True)


def check_size(size: int, max_size: int) -> None:
    if 0 < max_size < size:
        raise Unsupported(
            "too large",
            f"the artifact takes {format_size(size)}, more than the cache's limit of "
            f"{format_size(max_size)}. Raise GRAPHKEY_MAX_SIZE",
            size,
        )

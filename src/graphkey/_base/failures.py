"""The three ways in which a start can fail to use the cache. Each has one policy."""

import re

from graphkey._base import log
from graphkey._base.errors import (
    Cause,
    GraphkeyError,
    ModelError,
    StoreError,
    UncacheableError,
    UsageError,
    one_line,
)
from graphkey._base.units import format_size

# Runtimes pass on the system's shortages only as text, in errors of their own.
_NO_MEMORY = r"bad_alloc|bad allocation|out of memory|(cannot|failed to|unable to) allocate"
_NO_MEMORY += r"|not enough memory|paging file is too small"  # as Windows says it
_OTHER_SHORTAGE = (
    r"resource temporarily unavailable|pthread_create|can't start new thread|too many open files"
    r"|no space left|not enough space|quota exceeded|input/output error|timed out"
    r"|killed signal|sigkill|(code|status):? -9\b"
)

READ_ONLY = "read-only"  # the label of a miss that could not be stored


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


class Foreseen(Unsupported):
    """Known without a build, from an earlier start or an estimate. There is nothing to remember."""


class Unbuildable(Foreseen):
    """It was `Unsavable` a short while ago."""


class Pointless(Foreseen):
    LABEL = "no gain"

    def __init__(self, reason: str) -> None:
        super().__init__(self.LABEL, reason)


class StoreUnusable(Transient):
    """The fault is the cache directory's, and another would do."""


class Unreadable(Transient):
    def __init__(self, reason: str) -> None:
        super().__init__("unreadable", reason)


class SourceChanged(Transient):
    def __init__(self) -> None:
        super().__init__("source changed", "the model changed during the compile")


class Unsavable(Unsupported):
    """No recipe gave an artifact that loads. `error` is the first one's."""

    LABEL = "unsavable"

    def __init__(self, cause: str, error: Exception | None) -> None:
        super().__init__(self.LABEL, f"it cannot be saved and loaded again: {cause}")
        self.error = error


def shortage(error: BaseException) -> Transient | None:
    """The failure, if the machine lacked something at that moment and the model is not at fault."""
    text = f"{error} {error.__cause__ or ''}".lower()
    if isinstance(error, MemoryError) or re.search(_NO_MEMORY, text):
        return Transient("memory", "there was not enough memory to go through the cache")
    if isinstance(error, TimeoutError) or re.search(_OTHER_SHORTAGE, text):
        return Transient("shortage", f"the build was cut short: {one_line(error, 200)}")
    return None


def as_failure(error: Exception) -> CacheFailure:
    """What a backend's refusal, or a fault of the store, means for a start."""
    if isinstance(error, Transient | Unsupported):
        return error
    if isinstance(error, UncacheableError):
        return Transient(error.cause.value, str(error), warn=error.worth_a_warning)
    return (isinstance(error, MemoryError) and shortage(error)) or storage_failure(error)


def as_hook_failure(error: Exception) -> Transient:
    """Inside a runtime's own call nothing of graphkey's is raised, so any error is a bypass."""
    if isinstance(error, Transient):
        return error
    if isinstance(error, ModelError):
        return Unreadable(str(error))
    if isinstance(error, UncacheableError):
        return Transient(error.cause.value, str(error), warn=error.worth_a_warning)
    if isinstance(error, GraphkeyError):
        label = "settings" if isinstance(error, UsageError) else Cause.OTHER.value
        return Transient(label, str(error), warn=True)
    return Transient("error", internal_fault(error), warn=True)


def internal_fault(error: Exception) -> str:
    """The reason for an error that graphkey did not expect. The log has its traceback."""
    log.debug("a fault of graphkey's own", error)
    return "graphkey met a fault of its own, which its logger shows at the level DEBUG"


def storage_failure(error: Exception) -> StoreUnusable:
    cause = getattr(error, "strerror", None) or one_line(error)
    return StoreUnusable("storage", f"the cache folder cannot be written: {cause}", warn=True)


def check_size(size: int, max_size: int, kind: type[Unsupported] = Unsupported) -> None:
    if 0 < max_size < size:
        raise kind(
            "too large",
            f"the artifact takes about {format_size(size)}, more than the cache's limit of "
            f"{format_size(max_size)}. Raise GRAPHKEY_MAX_SIZE",
            size,
        )


class OwnError(BaseException):
    """Carries an error of the runtime's own call past graphkey's handlers, to the program."""

    def __init__(self, error: Exception) -> None:
        self.error = error
        self.why_missed = ""  # set if it comes from the compile of a miss

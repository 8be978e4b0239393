"""The errors graphkey raises, and the wording they share."""

import enum
from collections.abc import Iterable


class GraphkeyError(Exception):
    """Base of every error that graphkey raises."""


class ModelError(GraphkeyError):
    """A model cannot be read."""


class TensorError(ModelError):
    """A tensor cannot be read. A runtime may overlook that, if nothing uses the tensor."""


class UsageError(GraphkeyError, ValueError):
    """An argument or a setting is wrong."""


class MissingExtraError(GraphkeyError, ImportError):
    """A feature needs a package that is not installed."""


class StoreError(GraphkeyError):
    """A stored entry, a bundle or a remote is damaged, untrusted or out of reach."""


class Cause(enum.StrEnum):
    """The kind of a bypass, under which statistics count it."""

    OPTIONS = "options"  # an option or a setting rules the cache out
    CODE = "code"  # code of the program's cannot be followed
    STATE = "state"  # the result depends on this process, or on what it has done so far
    STEP = "step"  # a trace took a step that direct mode does not cover
    HARDWARE = "hardware"  # a device cannot be described, or is not supported
    TOOLCHAIN = "toolchain"  # a compiler is missing, or there is no telling what it reads
    VERSION = "version"  # this release of the runtime is not supported
    RANKS = "ranks"  # several processes have to compile together
    RUNTIME = "runtime"  # the runtime cannot save or load such a result
    OTHER = "other"


class UncacheableError(GraphkeyError):
    """Raised to bypass the cache. The message becomes the result's reason."""

    worth_a_warning = False
    cause = Cause.OTHER

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause or self.cause


def missing_extra(feature: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"{feature} needs a package that is not installed. "
        f"Install graphkey with its `{extra}` extra: graphkey[{extra}]."
    )


def changed_while_read(name: str) -> ModelError:
    return ModelError(f"{name} changed while it was being read. Try again.")


def unknown_name(what: str, name: str, known: Iterable[str]) -> UsageError:
    import difflib

    choices = sorted(known)
    other_case = [choice for choice in choices if choice.lower() == name.lower()]
    if close := other_case or difflib.get_close_matches(name, choices, n=1):
        return UsageError(f"unknown {what} {name!r}. Did you mean {close[0]!r}?")
    listed = ", ".join(map(repr, choices[:12])) or "none"
    return UsageError(f"unknown {what} {name!r}. Known: {listed}.")


def refuse_near_miss(what: str, name: str, known: Iterable[str]) -> None:
    """Where unknown names are passed on, one that is nearly a known one is still a mistake."""
    import difflib

    choices = sorted(known)
    if name not in choices and (close := difflib.get_close_matches(name.lower(), choices, 1, 0.82)):
        raise UsageError(f"unknown {what} {name!r}. Did you mean {close[0]!r}?")


def printable(text: str) -> str:
    """Escape control characters, so that a name from a model cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(error: BaseException, limit: int = 400) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return printable(text if len(text) <= limit else text[:limit] + "...")


class UnsupportedVersionError(UncacheableError):
    """A hook that raises it leaves its runtime as it is."""

    cause = Cause.VERSION

"""The warnings of a compile, which a hit repeats."""

import contextlib
import os
import sys
import threading
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphkey._runtimes.numba import history
from graphkey._runtimes.numba.embedding import module_in


class Warned(NamedTuple):
    category: type[Warning]
    text: str
    file: str
    line: int


@contextlib.contextmanager
def noted() -> Iterator[list[Warned]]:
    """Those that reach the program's filters, whatever the filters then do with them."""
    found: list[Warned] = []
    filters, compiler = warnings.filters, [threading.get_ident()]
    plain, plain_explicit = warnings.warn, warnings.warn_explicit

    def note(message: Any, category: Any, file: str, line: int) -> None:
        # Other filters are those of `catch_warnings`, where Numba collects some to give later.
        if threading.get_ident() in compiler and warnings.filters is filters:
            kind = type(message) if isinstance(message, Warning) else category or UserWarning
            found.append(Warned(kind, str(message), file, line))

    def warn(
        message: Any, category: Any = None, stacklevel: int = 1, *rest: Any, **named: Any
    ) -> None:
        level = max(stacklevel, 1)
        with contextlib.suppress(ValueError):  # the stack is not that deep
            frame = sys._getframe(level)
            note(message, category, frame.f_code.co_filename, frame.f_lineno)
        plain(message, category, level + 1, *rest, **named)

    def warn_explicit(
        message: Any, category: Any, filename: str, lineno: int, *rest: Any, **named: Any
    ) -> None:
        note(message, category, filename, lineno)
        plain_explicit(message, category, filename, lineno, *rest, **named)

    vars(warnings).update(warn=warn, warn_explicit=warn_explicit)
    try:
        yield found
    finally:
        compiler.clear()  # a module that was imported meanwhile may have kept `warn`
        vars(warnings).update(warn=plain, warn_explicit=plain_explicit)


def without_paths(found: list[Warned], objects: list[Any]) -> list[Warned]:
    """The files of the functions among the `objects`, and Numba's folder, become numbers."""
    marked = _replaced(found, _marks(objects) if found else [])
    return [w if "\0" in w.file else w._replace(file=os.path.basename(w.file)) for w in marked]


def with_paths(stored: list[Warned], objects: list[Any]) -> list[Warned]:
    marks = _marks(objects) if stored else []
    return _replaced(stored, [(mark, path) for path, mark in marks])


def _replaced(given: list[Warned], pairs: list[tuple[str, str]]) -> list[Warned]:
    changed = []
    for category, text, file, line in given:
        for old, new in pairs:
            text, file = text.replace(old, new), file.replace(old, new)
        changed.append(Warned(category, text, file, line))
    return changed


def repeat(found: list[Warned]) -> None:
    """Raises the first that the program's filters make an error of."""
    for category, text, file, line in found:
        message = Warning.__new__(category, text)  # its constructor would decorate the text again
        if file.startswith(history.FOLDER) and (module := module_in(file)):  # it was by `warn`
            shown = vars(sys.modules[module]).setdefault("__warningregistry__", {})
            warnings.warn_explicit(message, category, file, line, module, shown)
        else:
            warnings.warn_explicit(message, category, file, line)


def _marks(objects: list[Any]) -> list[tuple[str, str]]:
    """Numba's messages name a file by its whole path, or in quotes from the working folder."""
    files = {
        str(at): each.__code__.co_filename
        for at, each in enumerate(objects)
        if type(each) is types.FunctionType
    }
    marks = []
    for name, path in (files | {"numba": history.FOLDER.rstrip(os.sep)}).items():
        with contextlib.suppress(OSError, ValueError):
            marks.append((f'"{os.path.relpath(path)}', f'"\0{name} from here\0'))
        marks.append((path, f"\0{name}\0"))
    return marks

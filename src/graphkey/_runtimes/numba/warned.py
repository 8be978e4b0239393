"""The warnings of a compile, which a hit repeats."""

import contextlib
import os
import sys
import types
import warnings
from typing import Any

from graphkey._runtimes.numba import history
from graphkey._runtimes.numba.embedding import module_in
from graphkey.plugin.code import Warned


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

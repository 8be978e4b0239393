"""The source that has run in a library's compiles, as the conditions of an entry.

A library keeps what one compile has worked out for the next. So an entry depends on all that has
run in this process's compiles so far, and on the conditions of the entries that it has loaded.
"""

import contextlib
import functools
import gc
import os
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from graphkey._base.digest import hex_digest
from graphkey._base.errors import Cause, UncacheableError
from graphkey._identity import looking, ran
from graphkey._identity.code import code_digest, followed_code, is_pythons_file, with_inner
from graphkey._identity.installed import installed_module, is_installed
from graphkey._identity.sources import OWN_FOLDER, has_changed

if TYPE_CHECKING:
    from graphkey._identity.library import Library

T = TypeVar("T")
# Code whose file is no module's, as in a notebook, is known by its name and its bytecode.
_LOOSE = "code "
_CELL = "<ipython-input"


class Dependencies:
    def __init__(self, library: "Library") -> None:
        self._library = library
        self._conditions: dict[str, str] = {}  # by the name of a module, or of loose code
        self._new: dict[int, types.CodeType] = {}
        self._unfollowed: dict[types.CodeType, str] = {}
        self._refusal = ""

    def watch(self, call: Callable[[], T]) -> T:
        return ran.watched(call, self._note)

    def watch_a_bypass(self, call: Callable[[], T]) -> T:
        """It stores nothing, but may run what later compiles must not have a share in."""
        if not self._unfollowed or self._refusal or not ran.is_possible():
            return call()
        return self.watch(call)

    def forbid(self, codes: Iterable[types.CodeType], reason: str) -> None:
        """A key has this code but not what it reads, which is enough as long as it does not run."""
        for code in codes:
            if code not in self._unfollowed:
                self._unfollowed[code] = reason
                ran.forget()

    def inherit(self, conditions: Mapping[str, str]) -> None:
        self._conditions |= conditions

    def conditions(self) -> dict[str, str]:
        """Raises UncacheableError."""
        if self._refusal:
            raise UncacheableError(self._refusal, Cause.CODE)
        new, self._new = self._new, {}
        unkeyed = [code for code in new.values() if code not in followed_code]
        modules = _modules_by_file() if unkeyed else {}
        own = (*self._library.packages, *self._library.dependencies)
        for code in unkeyed:
            module = installed_module(code.co_filename) or modules.get(code.co_filename)
            if module and module.partition(".")[0] in own:
                continue
            if module and (digest := _source_digest(module)):
                self._conditions[module] = digest
            elif code.co_name != "<module>":
                self._conditions[f"{_LOOSE}{code.co_qualname} {code_digest(code)}"] = "there"
        return dict(sorted(self._conditions.items()))

    def _note(self, code: types.CodeType, is_an_aside: bool) -> bool:
        file = code.co_filename
        if self._unfollowed and not self._refusal:
            self._refusal = self._unfollowed.get(code, "")
        if _is_of_no_interest(self._library, file):
            return False
        if not (is_an_aside and is_installed(file)):
            self._new[id(code)] = code
        return True


def as_they_are_now(conditions: Mapping[str, str]) -> dict[str, str]:
    """It imports nothing."""
    loose = _loose_code() if any(name.startswith(_LOOSE) for name in conditions) else set()

    def now(name: str) -> str:
        if name.startswith(_LOOSE):
            return "there" if name in loose else "absent"
        return _source_digest(name) or "absent"

    return {name: now(name) for name in conditions}


def is_the_programs(name: str) -> bool:
    """Whether a condition is about code that is not installed."""
    return name.startswith(_LOOSE) or not is_installed(_file_of(name))


def spelled(name: str) -> str:
    if name.startswith(_LOOSE):
        return f"`{name.split()[1]}`"
    return "the program's script" if name == "__main__" else f"the module `{name}`"


@functools.lru_cache(maxsize=4096)
def _is_of_no_interest(library: "Library", file: str) -> bool:
    is_generated = file.startswith("<") and not file.startswith(_CELL)
    is_own = library.is_own_file(file) or file.startswith(OWN_FOLDER)
    return is_own or is_generated or is_pythons_file(file)


def _modules_by_file() -> dict[str, str]:
    named = sorted(sys.modules.copy().items(), key=lambda item: item[0] == "__main__")
    files = ((looking.attributes_of(module).get("__file__"), name) for name, module in named)
    return {file: name for file, name in files if type(file) is str}


def _source_digest(module: str) -> str | None:
    """None if there is no such file, or if it may not be what was imported."""
    return _file_digest(_file_of(module))


@functools.cache
def _file_digest(file: str) -> str | None:
    with contextlib.suppress(OSError), open(file, "rb", buffering=0) as opened:
        if is_installed(file) or not has_changed(os.stat(file)):
            return hex_digest(opened.read())[:32]
    return None


def _file_of(module: str) -> str:
    """Empty if there is none. A module that is not imported is looked for by its path."""
    if module in sys.modules:
        file = looking.attributes_of(sys.modules[module]).get("__file__")
        return file if type(file) is str else ""
    top, *inner = module.split(".")
    for folder in _folders_of(top):
        for ending in (f"{os.sep}__init__.py", ".py"):
            if os.path.isfile(path := os.path.join(folder, top, *inner) + ending):
                return path
    return ""


def _folders_of(package: str) -> list[str]:
    """Those in which the package may lie."""
    if paths := looking.attributes_of(sys.modules.get(package)).get("__path__"):
        return [os.path.dirname(each) for each in paths] if type(paths) is list else []
    return [os.path.abspath(each) for each in sys.path if type(each) is str]


def _loose_code() -> set[str]:
    functions = (each for each in gc.get_objects() if type(each) is types.FunctionType)
    outer = {id(each.__code__): each.__code__ for each in functions}
    found = set()
    for code in outer.values():
        if not (is_pythons_file(code.co_filename) or is_installed(code.co_filename)):
            found |= {
                f"{_LOOSE}{each.co_qualname} {code_digest(each)}" for each in with_inner(code)
            }
    return found

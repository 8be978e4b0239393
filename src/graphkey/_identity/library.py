"""Tells a library's own code from other code that has been put into it, however that is wrapped."""

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from graphkey._base.patches import unpatched
from graphkey._identity import looking
from graphkey._identity.code import cell_values, is_pythons_file, is_pythons_module, with_inner
from graphkey._identity.holders import Change, Holder
from graphkey._identity.reach import HOLDERS, NATIVE_FUNCTIONS

_MOST_OBJECTS = 10_000
_WRAPPERS = HOLDERS | {functools.partialmethod: ("func", "args", "keywords")}
_CONTAINERS = (tuple, list, dict)
# Python's other callable objects, such as a `Mock`, do whatever they have been set up to do.
_INERT_MODULES = frozenset(
    "builtins collections.abc enum operator _operator types typing weakref".split()
)


class Library:
    """A runtime derives from it, to say where its code is."""

    packages: tuple[str, ...]  # those in which a program's changes count, the main one first
    dependencies: tuple[str, ...] = ()  # those that serve it, and shape no code that it makes
    variables: tuple[str, ...] = ()  # how the names of its environment variables begin
    state: frozenset[str] = frozenset()  # the members of its classes that it fills as it goes
    # A number that changes when a dictionary does, if the library has a quick way to one.
    version_of: Callable[[dict[Any, Any]], int] | None = None

    def __init__(self) -> None:
        self._named_classes: dict[int, type] = {}  # its own and Python's, as far as they were met

    def is_own_file(self, file: str) -> bool:
        raise NotImplementedError

    def is_own_module(self, name: str) -> bool:
        raise NotImplementedError

    def skips(self, place: str) -> bool:
        """Whether a key covers a module or a table in another way, or no compile depends on it."""
        return False

    def opens(self, value: Any) -> bool:
        """Whether changes to the attributes of an object that it holds count."""
        home = looking.name_of(type(value))[0]
        return self.is_own_module(home) and not self.skips(home)

    def is_state(self, change: Change) -> bool:
        """Whether the library makes such a change itself, also when it is not compiling."""
        return False

    def is_all_state(self, holder: Holder) -> bool:
        """Whether every change to it is such a one, so that it need not be watched."""
        return False

    def code_in(self, value: Any) -> Iterable[Any]:
        """What one of its own callable objects wraps."""
        return ()

    def stands_for(self, value: Any) -> Any:
        """What is inside, if it is a wrapper that the library puts on its own code as it goes."""
        return value

    def is_data(self, value: Any) -> bool:
        """Whether it is an array, say, whose content counts where installed code reaches it."""
        return False

    def has_generated(self, function: types.FunctionType) -> bool:
        """Whether a function that `exec` made outside any module is known to be its own."""
        return False

    def is_foreign(self, value: Any) -> bool:
        return bool(self.foreign_in(value))

    def foreign_in(self, value: Any) -> list[Any]:
        """The functions, classes and callable objects in it that are not the library's or Python's.

        What is not known to be theirs counts as foreign, and so does a value that is too large.
        """
        if self._is_plainly_own(value):
            return []
        found, waiting, seen = [], [value], {id(value)}
        for each in waiting:
            if (parts := self.parts_if_own(each)) is None:
                found.append(each)
                continue
            new = {id(part): part for part in parts if not self._is_plainly_own(part)}
            new = {number: part for number, part in new.items() if number not in seen}
            seen.update(new)
            waiting += new.values()
            if len(seen) > _MOST_OBJECTS:
                return [value]
        return found

    def parts_if_own(self, value: Any) -> Iterable[Any] | None:
        """None if the value itself is foreign."""
        kind = type(value)
        if kind is types.FunctionType:
            return self._of_a_function(unpatched(value))
        if not looking.can_be_compared(kind) and not self.is_own_module(looking.name_of(kind)[0]):
            return None
        if kind in _CONTAINERS:
            return list(value.values() if kind is dict else value)
        if kind is types.MethodType:
            return self._of_a_method(value)
        if kind in _WRAPPERS:  # whose attributes are plain fields
            return [getattr(value, name) for name in _WRAPPERS[kind]]
        if looking.is_a_class(value):
            return self._of_a_class(value)
        if not callable(value):
            return ()
        home = looking.name_of(kind)[0]
        if self.is_own_module(home):
            return self.code_in(value)
        if kind in NATIVE_FUNCTIONS or _has_no_module(kind):  # as the classes of binding tools
            return self._of_a_native_function(value)
        if looking.name_of(kind) == ("unittest.mock", "_patch"):  # as a decorator has it
            return [looking.attributes_of(value).get("new")]
        if home == "contextlib":  # a context manager that serves as a decorator
            return looking.attributes_of(value).values()
        return () if home in _INERT_MODULES else None

    def _is_plainly_own(self, value: Any) -> bool:
        """The commonest cases, quickly."""
        if type(value) is types.FunctionType:
            return not value.__closure__ and self.is_own_file(value.__code__.co_filename)
        return id(value) in self._named_classes

    def is_known_module(self, module: str) -> bool:
        return self.is_own_module(module) or is_pythons_module(module)

    def _of_a_function(self, function: Any) -> Iterable[Any] | None:
        if type(function) is not types.FunctionType:  # graphkey has patched a class, say
            return [function]
        file, scope = function.__code__.co_filename, function.__globals__
        home = scope.get("__name__")
        if self.is_own_file(file) or (type(home) is str and self.is_own_module(home)):
            is_generated = file.startswith("<")
            if is_generated or self.is_own_file(file) or scope.get("__file__") == file:
                return filter(callable, cell_values(function))
        if is_pythons_file(file) or (type(home) is str and home.startswith("namedtuple_")):
            return cell_values(function)  # a decorator may keep its functions in a table
        if file.startswith("<") and self.has_generated(function):
            named = (name for code in with_inner(function.__code__) for name in code.co_names)
            wrapped = vars(function).get("__wrapped__")
            return filter(callable, [*map(scope.get, named), *cell_values(function), wrapped])
        return None

    def _of_a_method(self, method: Any) -> Iterable[Any]:
        owner = method.__self__
        return [method.__func__, owner if callable(owner) else type(owner)]

    def _of_a_class(self, kind: type) -> Iterable[Any] | None:
        home = looking.name_of(kind)[0]
        if not self.is_known_module(home):
            return () if looking.can_be_compared(kind) and _has_no_module(kind) else None
        if home == "builtins" or looking.is_in_its_module(kind):
            self._named_classes[id(kind)] = kind
            return ()
        members = (v for name, v in looking.members_of(kind).items() if name not in self.state)
        code = (each for each in members if callable(each) or type(each) in _WRAPPERS)
        return [*looking.bases_of(kind)[1:], *code]

    def _of_a_native_function(self, function: Any) -> Iterable[Any] | None:
        if type(function) not in NATIVE_FUNCTIONS:  # its class may have any hook
            return ()
        home = getattr(function, "__module__", None)
        if type(home) is str and home in sys.modules and not self.is_known_module(home):
            return None
        return [getattr(function, "__self__", None)]


def _has_no_module(kind: type) -> bool:
    """A native class need not name its package. It holds no code that a program could edit."""
    home = looking.name_of(kind)[0]
    if home == "__main__" or is_pythons_module(home):
        return False
    if "__file__" in looking.attributes_of(sys.modules.get(home)):
        return False
    members = (
        each for base in looking.bases_of(kind) for each in looking.members_of(base).values()
    )
    return not any(type(each) is types.FunctionType or type(each) in _WRAPPERS for each in members)

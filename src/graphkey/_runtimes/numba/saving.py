"""Numba's compiled code as a file, in which the program's objects stand by their numbers."""

import io
import pickle
import sys
from types import FunctionType
from typing import Any

from numba.core import types
from numba.core.environment import Environment, lookup_environment

from graphkey._runtimes.numba.embedding import ByName
from graphkey.plugin import Unsavable, one_line


def dumps(value: Any, objects: list[Any]) -> bytes:
    try:
        writer = _Writer(file := io.BytesIO(), objects)
        writer.dump(value)
        if writer.has_copied_a_class:
            raise TypeError("one of its types has a class that is not in a module")
    except Exception as error:
        raise Unsavable(f"it cannot be pickled: {one_line(error, 200)}", None) from error
    return file.getvalue()


def loads(data: bytes, objects: list[Any]) -> Any:
    return _Reader(io.BytesIO(data), objects).load()


class _Writer(ByName):
    def __init__(self, file: io.BytesIO, objects: list[Any]) -> None:
        super().__init__(file, protocol=4)
        self._numbers = {id(each): at for at, each in enumerate(objects)}
        functions = {at: each for at, each in enumerate(objects) if type(each) is FunctionType}
        self._scopes = {id(each.__globals__): at for at, each in functions.items()}

    def persistent_id(self, part: Any) -> Any:
        if id(part) in self._numbers:
            return "object", self._numbers[id(part)]
        if id(part) in self._scopes:
            return "globals", self._scopes[id(part)]
        return None

    def reducer_override(self, part: Any) -> Any:
        if type(part) is Environment:
            return environment, (part.env_name, part.globals.get("__name__"), part.consts)
        if isinstance(part, types.Generator) and id(part.gen_func) not in self._numbers:
            raise TypeError("it gives a generator that belongs to an overload")
        return super().reducer_override(part)


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, objects: list[Any]) -> None:
        super().__init__(file)
        self._objects = objects

    def persistent_load(self, written: Any) -> Any:
        kind, at = written
        return self._objects[at] if kind == "object" else self._objects[at].__globals__


def environment(name: str, module: str | None, constants: list[Any]) -> Any:
    """Stored entries name this function. Only object mode reads the globals."""
    if (made := lookup_environment(name)) is None:
        made = Environment._memo[name] = Environment(
            getattr(sys.modules.get(module or ""), "__dict__", {})
        )
        made.consts[:], made.env_name = constants, name
    return made

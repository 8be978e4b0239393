"""Numba's compiled code as a file, in which the program's objects stand by their numbers."""

import io
import pickle
import sys
from typing import Any

from numba.core import types
from numba.core.environment import Environment, lookup_environment

from graphkey._runtimes.numba.embedding import ByName
from graphkey._support import Unsavable, one_line


def dumps(value: Any, objects: list[Any]) -> bytes:
    numbers = {id(each): at for at, each in enumerate(objects)}
    scopes = {id(getattr(each, "__globals__", None)): at for at, each in enumerate(objects)}

    class Writer(ByName):
        def persistent_id(self, part: Any) -> Any:
            if id(part) in numbers:
                return "object", numbers[id(part)]
            if type(part) is dict and id(part) in scopes:
                return "globals", scopes[id(part)]
            return None

        def reducer_override(self, part: Any) -> Any:
            if type(part) is Environment:
                return environment, (part.env_name, part.globals.get("__name__"), part.consts)
            if isinstance(part, types.Generator) and id(part.gen_func) not in numbers:
                raise TypeError("it gives a generator that belongs to an overload")
            return super().reducer_override(part)

    try:
        Writer(file := io.BytesIO(), protocol=4).dump(value)
    except Exception as error:
        raise Unsavable(one_line(error, 200), None) from error
    return file.getvalue()


def loads(data: bytes, objects: list[Any]) -> Any:
    class Reader(pickle.Unpickler):
        def persistent_load(self, written: Any) -> Any:
            kind, at = written
            return objects[at] if kind == "object" else objects[at].__globals__

    return Reader(io.BytesIO(data)).load()


def environment(name: str, module: str | None, constants: list[Any]) -> Any:
    """Stored entries name this function. Only object mode reads the globals."""
    if (made := lookup_environment(name)) is None:
        made = Environment._memo[name] = Environment(
            getattr(sys.modules.get(module or ""), "__dict__", {})
        )
        made.consts[:], made.env_name = constants, name
    return made

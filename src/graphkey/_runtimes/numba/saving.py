"""Numba's compiled code as a file, in which the program's objects stand by their numbers."""

import io
import pickle
import sys
from typing import Any

import llvmlite.binding as llvm
from numba.core.environment import Environment, lookup_environment
from numba.core.runtime import rtsys
from numba.np.ufunc import parallel

from graphkey._runtimes.numba.embedding import ByName
from graphkey._support import Transient, Unsavable, one_line


def check_storable(library: Any) -> None:
    if library.has_dynamic_globals:
        raise Unsavable("its code holds an address, as of a ctypes function or a large array", None)
    if any(
        each.name.startswith(".numba.unresolved$")
        for each in library._final_module.global_variables
    ):
        raise Unsavable("it and another function call each other", None)


def needed_symbols(library: Any) -> list[str]:
    """Those that this process has been told of. LLVM aborts if code needs one that it lacks."""
    module = library._final_module
    declared = (
        each for each in (*module.functions, *module.global_variables) if each.is_declaration
    )
    return [each.name for each in declared if llvm.address_of_symbol(each.name)]


def provide_symbols(names: list[str], context: Any) -> None:
    rtsys.initialize(context)
    if any("thread" in name and not llvm.address_of_symbol(name) for name in names):
        parallel._launch_threads()
    for name in names:
        if not llvm.address_of_symbol(name):
            raise Transient("not loaded", f"its code needs `{name}`, which only a compile provides")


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

"""All that Numba can read while it compiles a function: code, globals, closures and overloads."""

import functools
import inspect
import re
import sys
import types
from typing import Any

import numba
import numpy as np
from llvmlite import ir as llvm
from numba.core import dispatcher, ir, registry, targetconfig
from numba.core import types as kinds
from numba.core.extending import _Intrinsic
from numba.core.typing import templates
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc
from numba.np.ufunc.ufuncbuilder import UFuncDispatcher
from numba.stencils.stencil import StencilFunc

from graphkey._runtimes.numba import classes, extensions, history
from graphkey._runtimes.numba.embedding import is_found_by_name, portable_name
from graphkey._runtimes.numba.library import LIBRARY, OWN_FOLDERS, RUNTIME, STATE
from graphkey._runtimes.numba.request import compiler_of, declared
from graphkey.plugin import Cause, UncacheableError, hex_digest
from graphkey.plugin.code import (
    Opened,
    Reach,
    cell_values,
    is_packaged,
    is_pythons_file,
    looking,
    with_inner,
)

_LARGEST_ARRAY_BYTES = 10**6  # of a larger one, Numba compiles in the address
# An overload's own code runs as Python, and may call these. They follow from their arguments.
_PURE_IN_NUMPY = frozenset(
    "can_cast issubdtype isscalar min_scalar_type promote_types result_type frombuffer".split()
)
_TEMPLATES = {templates.FunctionTemplate, templates.AttributeTemplate}


class Reading(Reach):
    """Each of the program's functions gets a digest of its own, in which the others are numbers."""

    needs_cached_callees = True

    def __init__(self) -> None:
        self.objects: list[Any] = []  # the functions, dispatchers and classes that were reached
        self.dispatchers: list[Any] = []
        self.own_dispatchers: list[Any] = []  # those that are reached without an extension
        self._numbers: dict[int, int] = {}
        self._unit: Any = None
        self._named: list[Any] = []

    def of(self, *roots: Any) -> str:
        """Raises UncacheableError, also if a function has changed since a compile first read it."""
        lines, waiting, seen = [], [roots], set[int]()
        for self._unit in waiting:
            own = self._digest_of_the_unit()
            lines.append((own, [self._number(each) for each in self._named]))
            if type(self._unit) is types.FunctionType:
                self.check_unchanged(self._unit, (own, [*map(id, self._named)]))
            waiting += [each for each in self._named if id(each) not in seen]
            seen.update(map(id, self._named))
        return hex_digest(ascii(lines).encode())

    def _digest_of_the_unit(self) -> str:
        """An installed function that Numba only calls as Python need not be understood."""
        unit, self._named = self._unit, []
        try:
            return self.digest(unit)
        except UncacheableError:
            is_compiled = any(each.py_func is unit for each in self.dispatchers)
            if type(unit) is not types.FunctionType or is_compiled or not is_packaged(unit):
                raise
        self._named = []
        given = unit.__defaults__, unit.__kwdefaults__, cell_values(unit)
        return self.digest((RUNTIME.by_files([unit]), given, extensions.of_function(unit)))

    def of_extensions(self, general: list[Any]) -> str:
        """Of those that any compile might use. Call it after `of`."""
        self.own_dispatchers = list(self.dispatchers)
        return self.of(general)

    def check_unchanged(self, function: Any, now: object) -> None:
        if history.first_seen.setdefault(function, now) != now:
            why = "reads something that changed after it was compiled"
            raise UncacheableError(f"`{function.__qualname__}` {why}", Cause.STATE)
        if function in history.uncached and self.needs_cached_callees:
            raise UncacheableError(
                f"`{function.__qualname__}` has code that is not cached", Cause.STATE
            )

    def is_own_module(self, name: str) -> bool:
        return LIBRARY.is_own_module(name)

    def is_own_file(self, file: str) -> bool:
        return file.startswith(OWN_FOLDERS)

    def at(self, module: str, path: tuple[str, ...]) -> Any:
        """What is there now, which may be a setting of Numba's."""
        value: Any = sys.modules.get(module)
        for name in path:
            if not looking.is_a(value, types.ModuleType):
                break
            value = looking.attributes_of(value).get(name)
        return ".".join((module, *path)), value

    def followed(self, value: Any, use: Any) -> Any:
        if looking.is_a(value, types.ModuleType) and looking.home_of(value) == "random":
            return iter([self.at("random", use.attributes)])
        return super().followed(value, use)

    def opened(self, value: Any) -> Opened | None:
        kind = type(value)
        if kind is types.FunctionType and not self._is_installed(value):
            return self._unit_of(value)
        if value is numba.set_num_threads:
            return f"set_num_threads, up to {numba.config.NUMBA_NUM_THREADS}", []
        if looking.is_a(value, dispatcher.Dispatcher):
            return self._dispatcher(value)
        if looking.is_a(value, kinds.Type):
            return self._type(value)
        if looking.is_a_class(value):
            return self._kind(value)
        if looking.is_a(value, np.ndarray):
            return _array(value)
        if looking.is_a(value, np.dtype):
            return f"dtype {value!r} {value.descr} {value.isalignedstruct}", []
        if looking.is_a(value, llvm.Type):  # these two keep their text once it is asked for
            return f"LLVM's type {value}", []
        if kind is llvm.Constant:
            return "LLVM's constant", [value.type, value.constant]
        if kind is UFuncDispatcher:
            return "elements", [value.py_func, value.targetoptions, declared(value.locals)]
        if kind is StencilFunc:
            return _stencil(value)
        if kind in (DUFunc, GUFunc):
            return _ufunc(value)
        if kind in _HOLDERS:
            return kind.__name__, [
                extensions.of_function(value),
                *(getattr(value, n) for n in _HOLDERS[kind]),
            ]
        if kind is inspect.Signature:
            listed = value.parameters.values()
            defaults = [each.default for each in listed if each.default is not each.empty]
            return f"parameters {[(each.name, each.kind.name) for each in listed]}", defaults
        if looking.is_a(value, targetconfig.TargetConfig):
            return f"flags {value.summary()}", []
        return self._token(value) if callable(value) else None

    def _number(self, value: Any) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        return self._numbers[id(value)]

    def _is_installed(self, function: Any) -> bool:
        file = function.__code__.co_filename
        return self.is_own_file(file) or is_pythons_file(file)

    def _unit_of(self, function: Any) -> Opened:
        if function is not self._unit:
            self._named.append(function)
            return f"function {len(self._named)}", []
        label, parts = self.function(function)
        # An exception that it raises has its name, its file and the line.
        code = function.__code__
        file = portable_name(code.co_filename)
        lines = [(each.co_firstlineno, each.co_linetable) for each in with_inner(code)]
        where = f"{function.__module__} {function.__qualname__} {file} {lines}"
        return f"{label} {where}", [*parts, extensions.of_function(function)]

    def _dispatcher(self, value: Any) -> Opened:
        if type(value) is not registry.CPUDispatcher:
            raise UncacheableError(f"it calls a `{type(value).__name__}`", Cause.CODE)
        if id(value) not in self._numbers:
            self._number(value)
            self.dispatchers.append(value)
        is_known = value.py_func in history.first_seen or self._is_installed(value.py_func)
        if value.overloads and not is_known:
            raise UncacheableError(
                f"`{value.__name__}` was compiled without the cache", Cause.STATE
            )
        how = [value.targetoptions, declared(value.locals), compiler_of(value).pipeline_class]
        return "dispatcher", [value.py_func, *how]

    def _type(self, value: Any) -> Opened:
        if looking.is_a(value, (kinds.ClassType, kinds.DeferredType)):
            return classes.opened(value)
        if looking.is_a(value, kinds.Dispatcher):
            return "type", [type(value), value.dispatcher]
        if looking.is_a(value, (kinds.Function, kinds.BoundFunction)):
            return "type", [type(value), value.typing_key]
        state = {
            name: part
            for name, part in vars(value).items()
            if name not in STATE
            and not looking.is_a(looking.member(type(value), name), functools.cached_property)
        }
        state.pop("name", None)
        name = re.sub(r"0x[0-9a-f]+", "", value.name)
        return f"type {name}", [
            type(value),
            *(part for pair in sorted(state.items()) for part in pair),
        ]

    def _kind(self, value: Any) -> Opened | None:
        if not _TEMPLATES.isdisjoint(value.__mro__) and not is_found_by_name(value):
            members = {name: part for name, part in vars(value).items() if name not in STATE}
            return "template", [*value.__bases__, members]
        if not (self.is_own_module(value.__module__) or value.__module__ == "builtins"):
            if "class_type" in vars(value):
                return self._type(value.class_type)
            self._number(value)
            if is_packaged(value) and is_found_by_name(value):
                return f"installed class {looking.name_of(value)}", RUNTIME.by_files([value])
        return None

    def _has_a_plain_name(self, value: Any) -> bool:
        """Whether it can be asked for one, and hashed, without running a hook of its class's."""
        hooks = ("__getattribute__", "__getattr__", "__hash__", "__eq__")
        found = (looking.member(type(value), name) for name in hooks)
        return not any(type(each) is types.FunctionType for each in found)

    def _token(self, value: Any) -> Opened | None:
        """Numba does not run such a function. It has an implementation of its own for it."""
        if not all(map(is_packaged, LIBRARY.foreign_in(value))):
            return None  # it is the program's, which an overload may well call
        if not self._has_a_plain_name(value):
            return None
        home, name = str(getattr(value, "__module__", "")), getattr(value, "__name__", None)
        is_typed = registry.cpu_target.typing_context._lookup_global(value) is not None
        is_numpys = home.partition(".")[0] == "numpy" or type(value) is np.ufunc
        if name and (is_typed or (is_numpys and name in _PURE_IN_NUMPY)):
            if "<locals>" not in getattr(value, "__qualname__", ""):
                return f"{type(value).__name__} {home} {getattr(value, '__qualname__', name)}", []
        elif is_numpys and name:
            raise UncacheableError(f"it calls `numpy.{name}`, which cannot be followed", Cause.CODE)
        return None


_HOLDERS = {
    _Intrinsic: ("_name", "_defn", "_prefer_literal", "_ctor_kwargs"),
    templates.Signature: ("return_type", "args", "recvr"),
}


def _stencil(value: Any) -> Opened:
    """It took its globals when it was defined."""
    steps = (step for block in value.kernel_ir.blocks.values() for step in block.body)
    taken = (getattr(step, "value", None) for step in steps)
    held = [each.value for each in taken if isinstance(each, ir.Global | ir.FreeVar)]
    return "stencil", [value.kernel_ir.func_id.func, value.mode, value.options, *held]


def _array(value: Any) -> Opened:
    if (
        value.nbytes > _LARGEST_ARRAY_BYTES
        or value.dtype.hasobject
        or type(value) not in (np.ndarray, np.recarray)
    ):
        raise UncacheableError("it reads a global array by its address", Cause.STATE)
    layout = f"{value.shape} {value.strides} {value.flags.aligned} {type(value).__name__}"
    return f"array {layout} {hex_digest(value.tobytes())}", [value.dtype]


def _ufunc(value: Any) -> Opened:
    """A call takes any loop that it already has, if the arguments can be cast to that."""
    if type(value) is DUFunc:
        return f"ufunc {value.types} {value._frozen} {value.identity}", [value._dispatcher]
    builder = value.gufunc_builder
    label = f"gufunc {value.ufunc and value.types} {value._frozen} {builder.signature}"
    return label, [builder.nb_func, builder.targetoptions, builder.writable_args]

"""A digest of a Python object and all that it can reach. It refuses what it cannot follow."""

import builtins
import collections
import enum
import functools
import gc
import importlib.util
import logging
import os
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from blake3 import blake3

from graphkey._base.errors import Cause, UncacheableError
from graphkey._base.patches import unpatched
from graphkey._identity import looking
from graphkey._identity.code import (
    Use,
    cell_values,
    code_digest,
    followed_code,
    is_pythons_file,
    is_pythons_module,
    uses_in,
    with_inner,
)

Opened = tuple[str, list[Any]]  # what an object is, and the objects that it holds

LITERALS = frozenset(
    {bool, int, float, complex, str, bytes, range, type(None), type(...), type(NotImplemented)}
)
HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8  # which no class statement makes
_FIELD = type(vars(Use)["name"])  # of a named tuple
_MOST_OBJECTS = 100_000
# What these give follows from their arguments.
_PURE_MODULES = frozenset(
    """__future__ _abc _bisect _collections _functools _heapq _operator _warnings abc bisect cmath
    collections contextlib copy dataclasses enum fractions functools heapq itertools logging math
    numbers operator re string textwrap types typing warnings""".split()
)
_PURE_BUILTINS = frozenset(
    """abs all any ascii bin callable chr delattr divmod format getattr hasattr hex isinstance
    issubclass iter len max min next oct ord pow print repr round setattr sorted sum vars
    __build_class__""".split()
)
# Each leads from an object to the whole process.
_WAYS_OUT = frozenset(
    "__builtins__ __globals__ __loader__ __subclasses__ f_back f_builtins f_globals".split()
)
# Python keeps these on a class for its own use, or they say where it is written.
_INCIDENTAL = frozenset(
    """__annotate__ __annotate_func__ __annotations__ __annotations_cache__ __classdictcell__
    __dataclass_fields__ __dataclass_params__ __dict__ __doc__
    __firstlineno__ __orig_bases__ __slotnames__ __weakref__ _abc_impl""".split()
)
HOLDERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
    functools.partial: ("func", "args", "keywords", "__dict__"),
    functools.cached_property: ("func",),
    functools._lru_cache_wrapper: ("__wrapped__",),
    types.SimpleNamespace: ("__dict__",),
    types.GenericAlias: ("__origin__", "__args__"),
    types.UnionType: ("__args__",),
}
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
NATIVE_FUNCTIONS = (
    types.BuiltinFunctionType, types.MethodWrapperType, types.WrapperDescriptorType,
    types.MethodDescriptorType, types.ClassMethodDescriptorType, types.MemberDescriptorType,
    types.GetSetDescriptorType,
)  # fmt: skip


class Reach:
    """A runtime derives from it, to say which code is its own and how its values are read."""

    literals: frozenset[object] = LITERALS

    def is_own_module(self, name: str) -> bool:
        """Whether the key says what is in it, and its functions read nothing that is not keyed."""
        return False

    def is_own_file(self, file: str) -> bool:
        return False

    def opened(self, value: Any) -> Opened | None:
        """For a value of the runtime's."""
        return None

    def may_pass_over(self, value: Any) -> bool:
        """Whether a value that cannot be followed, or a use of this function's, may be left out."""
        return False

    def at(self, module: str, path: tuple[str, ...]) -> Any:
        """What stands for something in a known module, which may not be imported yet."""
        value: Any = sys.modules.get(module)
        for name in path:
            if not is_a_module(value) or (value := looking.attributes_of(value).get(name)) is None:
                break
            home = looking.home_of(value)
            if home not in ("builtins", "None") and not self._is_known(home):
                spelled = ".".join((module, *path))
                raise UncacheableError(f"it uses `{spelled}`, which cannot be followed", Cause.CODE)
        return ".".join((module, *path))

    def digest(self, root: Any) -> str:
        """Raises UncacheableError, which names what was not understood."""
        hasher, numbers, queue = blake3(), {id(root): 0}, collections.deque([root])
        alive, literals = [root], _ids(self.literals)
        while queue:
            label, parts = self._opened_if_possible(queue.popleft())
            references: list[str | int] = []
            for part in parts:
                is_a_literal = id(type(part)) in literals
                if not is_a_literal and id(part) not in numbers:
                    numbers[id(part)] = len(numbers)
                    queue.append(part)
                    alive.append(part)
                references.append(ascii(part) if is_a_literal else numbers[id(part)])
            hasher.update(ascii((label, references)).encode())
            if len(numbers) > _MOST_OBJECTS:
                raise UncacheableError("it reaches too many objects to be keyed", Cause.CODE)
        return hasher.hexdigest()

    def check_reads(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        """Raises UncacheableError unless the code reads nothing but Python objects."""
        cells = tuple(types.CellType(None) for _ in code.co_freevars)
        function = types.FunctionType(code, scope, closure=cells)
        if not {"environ", "getenv"}.isdisjoint(code.co_names):
            raise UncacheableError("it reads `os.environ`", Cause.CODE)
        for use in uses_in(code):
            for value in self._used(use, function, {}):
                is_pythons = callable(value) and is_pythons_module(looking.home_of(value))
                if is_pythons or looking.is_a(value, (types.ModuleType, *NATIVE_FUNCTIONS)):
                    self._opened(value)

    def _opened_if_possible(self, value: Any) -> Opened:
        try:
            return self._opened(value)
        except UncacheableError as refusal:
            if not self.may_pass_over(value):
                raise
            return str(refusal), []

    def _opened(self, value: Any) -> Opened:
        kind = type(value := unpatched(value))
        self._check_can_be_compared(value if looking.is_a_class(value) else kind)
        if kind in self.literals:
            return ascii(value), []
        if own := self.opened(value):
            return own
        if kind is types.FunctionType:
            return self.function(value)
        if kind is types.CodeType:
            return code_digest(value), []
        if kind in HOLDERS:
            return kind.__name__, [getattr(value, name) for name in HOLDERS[kind]]
        if kind is _FIELD:
            return f"field {value.__reduce__()[1][0]}", []
        if kind is re.Pattern:
            return "pattern", [value.pattern, value.flags]
        if is_a_module(value):
            return self._module(value)
        if looking.is_a_class(value):
            return self._class(value)
        if kind in NATIVE_FUNCTIONS or looking.is_a(value, types.BuiltinFunctionType):
            return self._native(value)
        if looking.is_a(value, enum.Enum):
            held = looking.attributes_of(value)
            return "member", [kind, held["_name_"], held["_value_"]]
        if kind in (logging.Logger, logging.RootLogger):
            return f"logger {value.name} {value.getEffectiveLevel()}", []
        return self._object(value)

    def _check_can_be_compared(self, kind: type) -> None:
        module, name = looking.name_of(type(kind))
        if not (looking.can_be_compared(kind) or self.is_own_module(module)):
            raise UncacheableError(f"a look at a `{name}` would run its code", Cause.CODE)

    def _is_known(self, module: str) -> bool:
        top = module.partition(".")[0]
        return self.is_own_module(module) or (top in _PURE_MODULES and is_pythons_module(top))

    def _check_home(self, module: str, name: str) -> bool:
        """Whether it is known. Code of Python's or the runtime's that is not cannot be followed."""
        if not (known := self._is_known(module)) and is_pythons_module(module):
            raise UncacheableError(
                f"it uses `{module}.{name}`, which cannot be followed", Cause.CODE
            )
        return known

    def function(self, function: types.FunctionType) -> Opened:
        code, cells = function.__code__, cell_values(function)
        parts = [function.__defaults__, function.__kwdefaults__]
        if self.is_own_file(code.co_filename) or is_pythons_file(code.co_filename):
            home = function.__globals__.get("__name__", "")
            if not self._is_known(home):
                raise UncacheableError(
                    f"it uses `{home}.{code.co_name}`, which cannot be followed", Cause.CODE
                )
            made_here = "<locals>" in code.co_qualname
            return f"{home} {code_digest(code)}", [*parts, *cells] if made_here else []
        free = dict(zip(code.co_freevars, cells, strict=True))
        is_whole = True
        for use in uses_in(code):
            try:
                parts += self._used(use, function, free)
            except UncacheableError as error:
                if self.may_pass_over(function):
                    is_whole = False
                    continue
                place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
                raise UncacheableError(
                    f"`{code.co_qualname}` ({place}): {error}", Cause.CODE
                ) from None
        if is_whole:
            followed_code.update(with_inner(code))
        return code_digest(code), [*parts, *vars(function), *vars(function).values()]

    def _used(self, use: Use, function: types.FunctionType, free: dict[str, Any]) -> Iterator[Any]:
        if use.kind == "attribute" and use.name in _WAYS_OUT:
            raise UncacheableError(f"it reads `{use.name}`, which cannot be followed", Cause.CODE)
        if use.kind == "import":
            package = function.__globals__.get("__package__")
            name = importlib.util.resolve_name("." * use.level + use.name, package)
            if self._is_known(name):
                yield self.at(name, use.attributes)
            elif name in sys.modules:
                yield from self.followed(sys.modules[name], use)
            else:  # importing it now would run it before the program does
                raise UncacheableError(
                    f"it imports `{name}`, which the program has not imported", Cause.CODE
                )
        elif use.kind == "variable" and use.name in free:
            yield from self.followed(free[use.name], use)
        elif use.kind == "global":
            held = function.__globals__.get(use.name, vars(builtins).get(use.name))
            yield from self.followed(held, use)

    def followed(self, value: Any, use: Use) -> Iterator[Any]:
        """Of a module, code reads only what it names."""
        path = list(use.attributes)
        while path and is_a_module(value):
            module, held = looking.home_of(value), looking.attributes_of(value)
            if self._is_known(module):
                yield self.at(module, tuple(path))
                return
            is_lazy = "__getattr__" in held or type(value) is not types.ModuleType
            if path[0] not in held and is_lazy:
                raise UncacheableError(f"`{module}.{path[0]}` is made when it is read", Cause.CODE)
            if path[0] not in held:
                return
            yield path[0]
            value = held[path.pop(0)]
        if (value is os.environ and path in ([], ["get"])) or (value is os.getenv and not path):
            if use.constant is None:
                raise UncacheableError(
                    "it reads `os.environ` by a name that it works out", Cause.CODE
                )
            yield os.environ.get(use.constant)
        else:
            yield value

    def _module(self, module: types.ModuleType) -> Opened:
        """One that is passed around, as to `getattr`, may have any of its names read."""
        name, held = looking.home_of(module), looking.attributes_of(module)
        if self._check_home(name, "*"):
            return f"module {name}", []
        own = {n: v for n, v in held.items() if n == "__getattr__" or n[:2] != "__"}
        return "module", [*own, *own.values()]

    def _class(self, kind: type) -> Opened:
        module = looking.name_of(kind)[0]
        if module == "builtins" or self._check_home(module, kind.__qualname__):
            return f"class {module}.{kind.__qualname__}", []
        if not kind.__flags__ & HEAP_TYPE:
            raise UncacheableError(
                f"it uses `{module}.{kind.__qualname__}`, which is native code", Cause.CODE
            )
        own = {name: member for name, member in vars(kind).items() if name not in _INCIDENTAL}
        own.pop("__repr__" if "__dataclass_fields__" in vars(kind) else "", None)
        return f"class {kind.__name__}", [type(kind), *kind.__bases__, *own, *own.values()]

    def _native(self, value: Any) -> Opened:
        owner = getattr(value, "__self__" if hasattr(value, "__self__") else "__objclass__", None)
        if not (owner is None or is_a_module(owner) or looking.spelled(owner) == "PyCapsule"):
            return f"native {value.__name__}", [owner]
        label = f"native {value.__qualname__}"
        home = getattr(value, "__module__", None) or "?"
        if not (value.__name__ in _PURE_BUILTINS if home == "builtins" else self._is_known(home)):
            spelled = f"{home}.{value.__name__}".removeprefix("builtins.")
            raise UncacheableError(f"it calls `{spelled}`, which cannot be followed", Cause.CODE)
        return f"{label} {home}", []

    def _object(self, value: Any) -> Opened:
        kind = type(value)
        if kind.__module__ == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject:
            return f"array {value.dtype} {value.shape} {blake3(value.tobytes()).hexdigest()}", []
        native = native_base(kind)
        parts = [kind, looking.attributes_of(value) or None, *_slots(value)]
        if native is types.MappingProxyType:  # it would ask the mapping behind it
            return "view", gc.get_referents(value)
        if native in _MAPPINGS:
            items = [part for pair in native.items(value) for part in pair]
            return "mapping", [*parts, _field(value, native, "default_factory"), *items]
        if native in (list, tuple, collections.deque, bytearray):
            return "sequence", [*parts, _field(value, native, "maxlen"), *native.__iter__(value)]
        if native in (set, frozenset):
            return f"set {sorted(map(self.digest, native.__iter__(value)))}", parts
        if native in LITERALS:
            return vars(native)["__repr__"](value), parts
        if native is not object:
            raise UncacheableError(
                f"it holds a `{kind.__qualname__}`, which cannot be read", Cause.CODE
            )
        return "object", parts


def is_a_module(value: Any) -> bool:
    return looking.is_a(value, types.ModuleType)


@functools.cache
def _ids(kinds: frozenset[object]) -> frozenset[int]:
    """Hashing a class may run code of its own class."""
    return frozenset(map(id, kinds))


def _field(value: Any, kind: type, name: str) -> Any:
    """A slot or a native attribute, as this class has it. None if there is none."""
    try:
        return looking.member(kind, name).__get__(value)
    except AttributeError:
        return None


def native_base(kind: type) -> type:
    """The nearest of its classes whose objects have state that is not in attributes."""
    return next(each for each in kind.__mro__ if not is_written_in_python(each))


def is_written_in_python(kind: type) -> bool:
    members = vars(kind)
    native = any(
        looking.is_a(members.get(name), (types.BuiltinFunctionType, types.WrapperDescriptorType))
        and getattr(members[name], "__objclass__", getattr(members[name], "__self__", 0)) is kind
        for name in ("__new__", "__init__", "__getattribute__")
    )
    return kind.__flags__ & (HEAP_TYPE | _IMMUTABLE_TYPE) == HEAP_TYPE and not native


def _slots(value: Any) -> Iterator[Any]:
    for kind in filter(is_written_in_python, type(value).__mro__):
        for name, member in vars(kind).items():
            if type(member) is types.MemberDescriptorType:
                yield from (name, _field(value, kind, name))

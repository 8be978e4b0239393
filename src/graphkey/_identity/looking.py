"""Reads an object without running any code of its class's, as `getattr` and `isinstance` may."""

import gc
import sys
import types
from collections.abc import Mapping
from typing import Any

_OF_A_CLASS = vars(type)


def is_a(value: Any, kind: type | tuple[type, ...]) -> bool:
    if type(kind) is not tuple:
        return type.__subclasscheck__(kind, type(value))  # type: ignore[arg-type]
    for each in kind:  # noqa: SIM110  # a generator would take three times as long
        if is_a(value, each):
            return True
    return False


def is_a_class(value: Any) -> bool:
    return issubclass(type(value), type)


def bases_of(kind: type) -> tuple[type, ...]:
    """Itself, and then all that it derives from."""
    return _OF_A_CLASS["__mro__"].__get__(kind)  # type: ignore[no-any-return]


def members_of(kind: type) -> Mapping[str, Any]:
    return _OF_A_CLASS["__dict__"].__get__(kind)  # type: ignore[no-any-return]


def dictionary_of(kind: type) -> dict[str, Any]:
    """The one behind `members_of`, which is only a view of it."""
    return gc.get_referents(members_of(kind))[0]  # type: ignore[no-any-return]


def member(kind: type, name: str) -> Any:
    """As the class or one of its bases has it. None if none does."""
    for base in bases_of(kind):
        if name in (members := members_of(base)):
            return members[name]
    return None


def can_be_compared(kind: type) -> bool:
    """Whether the class can be hashed, compared and asked for its names without running code."""
    if type(kind) is type:
        return True
    hooks = (member(type(kind), name) for name in ("__eq__", "__hash__", "__getattribute__"))
    return all(type(each) is types.WrapperDescriptorType for each in hooks)


def name_of(kind: type) -> tuple[str, str]:
    """That of its module, and its own in there."""
    try:
        module = _OF_A_CLASS["__module__"].__get__(kind)
    except AttributeError:
        module = None
    return module if type(module) is str else "", _OF_A_CLASS["__qualname__"].__get__(kind)


def home_of(value: Any) -> str:
    """The name of the module in which a function, a class or an object's class is written."""
    if type(value) is types.FunctionType:
        return str(value.__globals__.get("__name__"))
    if type(value) is types.BuiltinFunctionType:
        return str(value.__module__)
    if is_a(value, types.ModuleType):
        return str(attributes_of(value).get("__name__"))
    return name_of(value if is_a_class(value) else type(value))[0]


def attributes_of(value: Any) -> Mapping[str, Any]:
    """What a module, a class or another object has in its dictionary."""
    if type(value) is types.ModuleType:
        return vars(value)
    if is_a_class(value):
        return members_of(value)
    for base in bases_of(type(value)):
        slot = members_of(base).get("__dict__")
        if type(slot) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            return slot.__get__(value)  # type: ignore[no-any-return, union-attr]
    return {}


def is_in_its_module(kind: type) -> bool:
    """Whether its names lead to it, as they do not for a class that a function has made."""
    module, name = name_of(kind)
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = attributes_of(found).get(part)
    return found is kind


def spelled(value: Any) -> str:
    """The name of a function or a class, or else that of the value's class."""
    if type(value) is types.FunctionType or type(value) is types.BuiltinFunctionType:
        return value.__qualname__
    return name_of(value if is_a_class(value) else type(value))[1]

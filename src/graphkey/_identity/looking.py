"""Reads an object without running any code of its class's, as `getattr` and `isinstance` may."""

import sys
import types
from collections.abc import Mapping
from typing import Any

_OF_A_CLASS = vars(type)


def is_a(value: Any, kind: type | tuple[type, ...]) -> bool:
    bases = bases_of(type(value))
    return any(
        base is each for each in (kind if type(kind) is tuple else (kind,)) for base in bases
    )


def is_a_class(value: Any) -> bool:
    return issubclass(type(value), type)


def bases_of(kind: type) -> tuple[type, ...]:
    """Itself, and then all that it derives from."""
    return _OF_A_CLASS["__mro__"].__get__(kind)  # type: ignore[no-any-return]


def members_of(kind: type) -> Mapping[str, Any]:
    return _OF_A_CLASS["__dict__"].__get__(kind)  # type: ignore[no-any-return]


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

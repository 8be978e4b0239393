"""Makes the type of a `jitclass` mean the same in every process.

Numba names it by its address, and compiles in the address of the class that Python sees of it. Here
it is named by its place among the classes of its name, and that address is a symbol.
"""

import collections
import weakref
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import types

from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import Opened

_BOX = "graphkey.box."
_made = collections.Counter[str]()
_by_label = weakref.WeakValueDictionary[str, Any]()


def make_class_type(plain: Any, kind: Any, /, *arguments: Any, **named: Any) -> None:
    plain(kind, *arguments, **named)
    _rename(kind, kind.class_name, f"{id(kind):x}")


def make_deferred_type(plain: Any, kind: Any) -> None:
    plain(kind)
    _rename(kind, "", str(id(kind)))


def _rename(kind: Any, name: str, address: str) -> None:
    _made[name] += 1
    kind.name = kind.name.replace(f"#{address}", f"#{_made[name]}", 1)
    kind._graphkey_label = f"{name.encode().hex()}.{_made[name]}"
    _by_label[kind._graphkey_label] = kind


def label_of(value: Any) -> str | None:
    """None unless it is such a type."""
    is_one = issubclass(type(value), (types.ClassType, types.DeferredType))
    return vars(value).get("_graphkey_label") if is_one else None


def labelled(label: str) -> Any:
    """Stored entries name this function."""
    return _by_label[label]


def opened(kind: Any) -> Opened:
    if label_of(kind) is None:
        raise UncacheableError("it uses a `jitclass` from before graphkey was on", Cause.STATE)
    if isinstance(kind, types.DeferredType):
        return kind.name, [type(kind), kind._define]
    members = kind.struct, kind.jit_methods, kind.jit_props, kind.jit_static_methods
    return kind.name, [type(kind), kind._ctor_template_class, *members]


def add_address(plain: Any, context: Any, builder: Any, address: int, info: str) -> Any:
    kind = _boxed_as(address) if info == "box_class_instance" else None
    if not (label := label_of(kind)):
        return plain(context, builder, address, info)
    llvm.add_symbol(symbol := _BOX + label, address)
    module = builder.module
    return module.globals.get(symbol) or ir.GlobalVariable(module, ir.IntType(8), symbol)


def provide(symbol: str) -> None:
    """If stored code needs Python's class for a type, make that as a compile would."""
    if symbol.startswith(_BOX):
        from numba.experimental.jitclass import boxing

        kind = labelled(symbol.removeprefix(_BOX))
        llvm.add_symbol(symbol, id(boxing._specialize_box(kind.instance_type)))


def _boxed_as(address: int) -> Any:
    from numba.experimental.jitclass import boxing

    boxes = boxing._cache_specialized_box.items()
    return next((kind.class_type for kind, box in boxes if id(box) == address), None)


def are_boxed_by(library: Any) -> bool:
    return any(each.name.startswith(_BOX) for each in library._final_module.global_variables)

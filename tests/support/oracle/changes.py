"""Finds every object that a program can reach, and the ways to change each. It knows no program."""

import abc
import collections
import collections.abc
import copy
import enum
import functools
import os
import re
import sys
import types

import torch
from torch import nn

# The names that an object may gain: the ones that programs ask for in vain, and the special ones.
NEW_NAMES = ("z", "scale", "a", "k")
NEW_METHODS = {
    "__len__": lambda self: 0,
    "__bool__": lambda self: False,
    "__call__": lambda self, *given: 8,
    "__eq__": lambda self, other: True,
    "__getattr__": lambda self, name: (
        8 if name in NEW_NAMES else object.__getattribute__(self, name)
    ),
    "__contains__": lambda self, item: False,
    "__missing__": lambda self, key: 8,
    "__iter__": lambda self: iter([8]),
    "__repr__": lambda self: "8",
    "get": lambda self, *given: 8,
    "z": lambda self: 8,
    "a": property(lambda self: 8),
}
OF_THE_PROCESS = {
    "set a variable": lambda _: os.environ.update(ORACLE_Z="3"),
    "change a variable": lambda _: os.environ.update(ORACLE_A="3"),
    "empty a variable": lambda _: os.environ.update(ORACLE_A=""),
    "add a module": lambda _: sys.modules.update(z=types.ModuleType("z")),
    "patch math": lambda _: setattr(sys.modules["math"], "tau", 8.0),
    "patch a builtin": lambda _: setattr(sys.modules["builtins"], "divmod", lambda *given: 8),
    "patch Linear": lambda _: setattr(nn.Linear, "forward", lambda self, x: x.t()),
    "patch UserDict": lambda _: setattr(collections.UserDict, "__len__", lambda self: 8),
    "add a global hook": lambda _: nn.modules.module.register_module_forward_hook(_doubled),
    "switch gradients off": lambda _: torch.set_grad_enabled(False),
    "change the default type": lambda _: torch.set_default_dtype(torch.float64),
    "set a backend's flag": lambda _: setattr(torch.backends.cudnn, "benchmark", True),
    "ask for determinism": lambda _: torch._C._set_deterministic_algorithms(True),
    **{
        f"hide {name}": lambda program, name=name: setattr(program, name, lambda *a, **k: 8)
        for name in ("len", "max", "abs", "bool", "hasattr", "z")
    },
}


def changes_to(program):
    """Pairs of a description and a function that makes the change, the same in any process."""
    # Those of the process come first.
    found = [(name, functools.partial(change, program)) for name, change in OF_THE_PROCESS.items()]
    own = {name: value for name, value in vars(program).items() if _is_a_root(name, value, program)}
    waiting, seen = collections.deque([("program", program)]), {}
    while waiting:
        way, value = waiting.popleft()
        if id(value) in seen or not _belongs(value, program):
            continue
        seen[id(value)] = value
        slots = _attributes(program, own) if value is program else _slots(value)
        for name, held, put, remove in slots:
            waiting.append((f"{way}{name}", held))
            found += [(f"remove {way}{name}", remove)] if remove else []
            for how, other in _others(held, seen.values()):
                found.append((f"replace {way}{name} by {how}", lambda p=put, o=other: p(o())))
        found += [(f"{how}: {way}", change) for how, change in _in_place(value, program, own)]
    return found


def _is_a_root(name, value, program):
    is_imported = isinstance(value, types.ModuleType) and not value.__name__.startswith("made_up")
    is_used = _words(program.__source__)[name] > 1
    return is_used and not (name.startswith("__") or is_imported)


@functools.cache
def _words(source):
    return collections.Counter(re.findall(r"\w+", source))


def _belongs(value, program):
    if isinstance(value, types.ModuleType):
        return value is program or value.__name__.startswith("made_up")
    if isinstance(value, type | types.FunctionType):
        return value.__module__ == program.__name__
    if type(value).__module__.startswith("torch._library"):  # torch holds on to it
        return False
    return value is not os.environ and not isinstance(value, int | float | str | None)


def _attributes(holder, names):
    put = setattr if isinstance(holder, type) else object.__setattr__
    remove = delattr if isinstance(holder, type) else object.__delattr__
    for name, held in list(names.items()):
        yield f".{name}", held, functools.partial(put, holder, name), functools.partial(remove, holder, name)  # fmt: skip


def _slots(value):
    """Each place in it that holds another: its name, what is there, and how to put and to remove."""
    if isinstance(value, dict | list | collections.deque):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            put, remove = (
                functools.partial(f, key) for f in (value.__setitem__, value.__delitem__)
            )
            yield f"[{key!r:.20}]", value[key], put, remove
    elif isinstance(value, tuple):
        yield from ((f"[{at}]", held, _cannot, None) for at, held in enumerate(value))
    elif isinstance(value, types.FunctionType):
        for at, cell in enumerate(value.__closure__ or ()):
            yield f"<cell {at}>", cell.cell_contents, functools.partial(setattr, cell, "cell_contents"), None  # fmt: skip
        for name in ("__defaults__", "__kwdefaults__"):
            if held := getattr(value, name):
                yield f".{name}", held, functools.partial(setattr, value, name), None
    for name in ("__func__", "fget", "func", "args", "keywords", "__wrapped__"):
        if isinstance(value, staticmethod | classmethod | property | functools.partial):
            yield f".{name}", getattr(value, name, None), _cannot, None
    held = {
        n: getattr(value, n) for n in getattr(type(value), "__slots__", ()) if hasattr(value, n)
    }
    held |= getattr(value, "__dict__", {})
    if isinstance(value, nn.Module):  # its many empty tables gain hooks in another way
        held = {name: each for name, each in held.items() if name[0] != "_" or each}
    is_own = lambda n: not n.startswith(("__", "_abc")) or callable(held[n])  # noqa: E731
    yield from _attributes(value, {name: each for name, each in held.items() if is_own(name)})


def _cannot(other):
    raise TypeError("it cannot be changed in place")


def _others(value, known):
    """What may take its place, each made when it is needed."""
    yield "None", lambda: None
    if isinstance(value, enum.Enum):
        yield "the last member", lambda: list(type(value))[-1]
    elif isinstance(value, bool):
        yield "its opposite", lambda: not value
    elif isinstance(value, int | float):
        yield "the next number", lambda: value + 1
        yield "another type of number", lambda: (float if isinstance(value, int) else int)(value)
    elif isinstance(value, str):
        yield "a longer text", lambda: "b" + value
    elif isinstance(value, tuple):
        make = getattr(type(value), "_make", tuple)
        yield "its reverse", lambda: make(value[::-1])
        yield "other items", lambda: make(each + 1 if type(each) is int else each for each in value)
        yield "a longer one", lambda: (*value, 8)
    elif isinstance(value, frozenset):
        yield "a larger one", lambda: value | {8}
    elif isinstance(value, range | slice):
        yield "a longer one", lambda: type(value)(value.start, value.stop + 4, value.step)
    elif isinstance(value, torch.Tensor):
        yield "its transpose", lambda: value.t()
        yield "another type", lambda: value.double()
        yield "a larger one", lambda: torch.ones(3, 3)
        yield "a parameter", lambda: nn.Parameter(value, requires_grad=False)
        yield "a view further on", lambda: torch.ones(3, *value.shape)[1]
        yield "a copy", lambda: value.clone()
    elif isinstance(value, types.FunctionType | staticmethod | classmethod | property):
        yield "another function", lambda: lambda *given, **named: 8
    elif isinstance(value, type):
        yield "a subclass", lambda: type(value)("Sub", (value,), {"a": 8})
    else:
        yield "a copy", lambda: copy.copy(value)
        if twin := [each for each in known if type(each) is type(value) and each is not value]:
            yield "one that is held elsewhere", lambda: twin[-1]


def _in_place(value, program, own):
    if isinstance(value, dict):
        for key in NEW_NAMES[:2]:
            yield f"add the key {key}", functools.partial(value.__setitem__, key, 8)
        yield "reorder", lambda: value.update({(key := next(iter(value))): value.pop(key)})
        yield "move to the end", lambda: value.move_to_end(next(iter(value)))
        yield "set the factory", lambda: setattr(value, "default_factory", lambda: 8)
    elif isinstance(value, list | collections.deque):
        yield "append", lambda: value.append(8)
        yield "reverse", value.reverse
    elif isinstance(value, set):
        for item in (9, "z"):
            yield f"add {item}", functools.partial(value.add, item)
        yield "discard", lambda: value.discard(min(value))
    if isinstance(value, types.FunctionType):
        yield "change a constant", lambda: setattr(value, "__code__", _shifted(value.__code__))
        yield "rename", lambda: setattr(value, "__name__", "other")
        yield "forbid to Dynamo", lambda: setattr(value, "_torchdynamo_disable", True)
    if isinstance(value, type):
        for name, method in NEW_METHODS.items():
            yield f"add the member {name}", functools.partial(setattr, value, name, method)
        yield "rename", lambda: setattr(value, "__name__", "Other")
        for name, other in own.items():
            if isinstance(other, type) and other is not value:
                yield (
                    f"derive from {name}",
                    functools.partial(setattr, value, "__bases__", (other,)),
                )
        abstract = [each for each in own.values() if isinstance(each, abc.ABCMeta)]
        for each in (*abstract, collections.abc.Sized, collections.abc.Mapping):
            yield f"register with {each.__name__}", functools.partial(each.register, value)
        if isinstance(value, abc.ABCMeta):
            yield "register int", lambda: value.register(int)
        yield "make a tree", lambda: torch.utils._pytree.register_pytree_node(value, lambda _: ([8], None), lambda *_: 8)  # fmt: skip
    elif hasattr(value, "__dict__") or hasattr(type(value), "__slots__"):
        for name in NEW_NAMES[:3] if value is not program else ():
            yield f"set the attribute {name}", functools.partial(object.__setattr__, value, name, 8)
        yield "reorder attributes", lambda: vars(value).update({(n := next(iter(vars(value)))): vars(value).pop(n)})  # fmt: skip
        yield "change the class", lambda: object.__setattr__(value, "__class__", type("Sub", (type(value),), {"a": 8, "z": 8}))  # fmt: skip
    if isinstance(value, nn.Module):
        yield "add a hook", lambda: value.register_forward_hook(_doubled)
        yield "add a hook first", lambda: value.register_forward_hook(_doubled, prepend=True)
        yield "add a hook before", lambda: value.register_forward_pre_hook(lambda m, i: (i[0] * 2, *i[1:]))  # fmt: skip
        yield "add a child", lambda: value.add_module("z", nn.Identity())
        yield "add a buffer", lambda: value.register_buffer("z", torch.ones(2))
        yield "patch forward", lambda: setattr(value, "forward", lambda *given: 8)
    if isinstance(value, torch.Tensor):
        yield "give a gradient", lambda: setattr(value, "grad", torch.ones_like(value))
        yield "fill", lambda: value.data.fill_(8)
        yield "transpose in place", lambda: value.t_()


def _doubled(module, inputs, output):
    return output * 2


def _shifted(code):
    def other(value):
        if isinstance(value, types.CodeType):
            return _shifted(value)
        return value + 1 if type(value) is int else value

    return code.replace(co_consts=tuple(map(other, code.co_consts)))

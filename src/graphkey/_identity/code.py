"""What a piece of bytecode is, and what it takes from outside of itself."""

import dis
import functools
import os
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphkey._base.digest import hex_digest
from graphkey._identity.looking import attributes_of

_PYTHON_FOLDER = os.path.dirname(os.__file__) + os.sep
_INSIDE_PYTHONS = tuple(f"{_PYTHON_FOLDER}{kind}-packages{os.sep}" for kind in ("site", "dist"))
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_NOTHING = ("PUSH_NULL", "EXTENDED_ARG", "NOP", "NOT_TAKEN")
# Each piece of code that a key has together with all that it reads.
followed_code = weakref.WeakSet[types.CodeType]()


class Use(NamedTuple):
    """One place where code takes a global, an import or a variable, with the attributes after it.

    `constant` is a text that comes straight after those or before them, as in `a.b("c")`.
    """

    kind: str  # global, import, variable or attribute
    name: str
    attributes: tuple[str, ...]
    constant: str | None = None
    level: int = 0  # of a relative import


@functools.cache
def is_pythons_file(file: str) -> bool:
    return file.startswith((_PYTHON_FOLDER, "<frozen")) and not file.startswith(_INSIDE_PYTHONS)


def is_pythons_module(name: str) -> bool:
    if (top := name.partition(".")[0]) not in sys.stdlib_module_names:
        return False
    file = attributes_of(sys.modules.get(top)).get("__file__")  # a program's may have its name
    return file is None or is_pythons_file(file) or "lib-dynload" in file


def code_digest(code: types.CodeType) -> str:
    """Of what it does, and not of its file or its lines."""
    return _code_digest(code, id(code))


@functools.lru_cache(maxsize=8192)
def _code_digest(code: types.CodeType, identity: int) -> str:
    def constant(value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return code_digest(value)
        if isinstance(value, tuple | frozenset):
            texts = [ascii(constant(each)) for each in value]
            return texts if isinstance(value, tuple) else ("set", sorted(texts))
        return value

    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    names = (code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    parts = (code.co_code, code.co_exceptiontable, counts, names, constant(code.co_consts))
    return hex_digest(ascii(parts).encode())


def with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from with_inner(each)


def cell_values(function: Any) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:
            values.append(None)
    return values


@functools.lru_cache(maxsize=1024)
def uses_in(code: types.CodeType) -> list[Use]:
    """Of it and its inner functions. What an import binds is followed to where that is loaded."""
    bodies = [
        [step for step in dis.get_instructions(each) if step.opname not in _NOTHING]
        for each in with_inner(code)
    ]
    uses, bound = [], dict[str, list[Use]]()
    for steps in bodies:
        for variable, use in _imports(steps):
            bound.setdefault(variable, []).append(use)
    for steps in bodies:
        for at, step in enumerate(steps):
            if step.opname in _ATTRIBUTES:
                uses.append(Use("attribute", step.argval, ()))
            elif step.opname.startswith(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")):
                names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                for name in names:
                    after = _following(steps, at) if name is names[-1] else ((), None)
                    kind = "global" if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") else "variable"
                    uses.append(Use(kind, name, *after))
                    uses += [
                        use._replace(attributes=use.attributes + after[0], constant=after[1])
                        for use in bound.get(name, ())
                    ]
    return list(dict.fromkeys(uses))


def _imports(steps: list[dis.Instruction]) -> Iterator[tuple[str, Use]]:
    """Each variable that an import binds, and what to."""
    current, path = None, tuple[str, ...]()
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, listed = steps[at - 2].argval, steps[at - 1].argval
            name = step.argval if listed else step.argval.partition(".")[0]
            current, path = (Use("import", name, (), None, level), bool(listed)), ()
        elif current and step.opname == "IMPORT_FROM":
            path = (step.argval,) if current[1] else (*path, step.argval)
        elif current and step.opname.startswith("STORE_"):
            variable = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            yield variable, current[0]._replace(attributes=path)
        elif step.opname not in ("SWAP", "POP_TOP"):
            current = None


def _following(steps: list[dis.Instruction], at: int) -> tuple[tuple[str, ...], str | None]:
    end = at + 1
    while steps[end].opname in _ATTRIBUTES and not steps[end].is_jump_target:
        end += 1
    attributes = tuple(step.argval for step in steps[at + 1 : end])
    if steps[end].opname == "CONTAINS_OP":
        given = [steps[at - 1]] if not steps[at].is_jump_target else []
    else:  # it is all of the first argument only if nothing but constants come before the call
        given = [*_constants_from(steps, end)]
        last = steps[end + len(given)].opname
        if not last.startswith(("CALL", "PRECALL", "BINARY_SUBSCR")) or len(given) > 2:
            given = []
    constant = given[0].argval if given and given[0].opname == "LOAD_CONST" else None
    return attributes, constant if isinstance(constant, str) else None


def _constants_from(steps: list[dis.Instruction], at: int) -> Iterator[dis.Instruction]:
    while steps[at].opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        yield steps[at]
        at += 1

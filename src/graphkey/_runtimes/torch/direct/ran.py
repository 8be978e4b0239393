"""The program's code that Dynamo has run for real. All that it could have read counts."""

import builtins
import dis
import sys
import types
from collections.abc import Iterable
from typing import Any

from graphkey._identity.code import uses_in
from graphkey._identity.opening import EVERY_ITEM
from graphkey._runtimes.torch import content
from graphkey._runtimes.torch.direct.describing import FrameFacts
from graphkey._runtimes.torch.direct.watching import Trace
from graphkey._runtimes.torch.naming import place_of
from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import with_inner

_ONE_NAME_AT_A_TIME = {
    *"getattr hasattr isinstance super type __name__ AttributeError KeyError".split()
}
_METHODS_TAKING_ALL = {*"copy format items keys popitem values".split()}
_TAKING_ALL = {*"COMPARE_OP DICT_MERGE DICT_UPDATE GET_ITER LIST_EXTEND UNPACK_SEQUENCE".split()}


def add_what_ran(facts: FrameFacts, trace: Trace) -> None:
    """One piece of code may read by its names what another has found by its own."""
    names = _names_read(trace)
    given: dict[int, Any] = {}
    for code, scope, values in trace.ran.values():
        try:
            content.check_reads(code, scope)
        except UncacheableError as error:
            reason = f"Dynamo runs {place_of(code)}, and {error}"
            raise UncacheableError(reason, Cause.STEP) from None
        given |= values
        if used := [name for name in globals_in(code) if name in scope]:
            module = facts.find(sys.modules.get(scope.get("__name__", "")))
            for name in used:
                facts.open(facts.add(module, "attribute", name), through=names)
    # What no fact leads to in the end was made by the trace.
    while found := [key for key in given if key in facts.reader.first]:
        for key in found:
            del given[key]
            facts.open(facts.reader.first[key], through=names)


def may_go_through_members(trace: Trace) -> bool:
    return _names_read(trace) is True


def texts_of(trace: Trace) -> set[str]:
    """Those by which it may have looked a name up."""
    names = _names_read(trace)
    return set() if isinstance(names, bool) else names


def _names_read(trace: Trace) -> set[str] | bool:
    every: set[str] = set()
    for code, _, given in trace.ran.values():
        if isinstance(names := _names_read_by(code, given.values()), bool):
            return True
        every |= names
    return every


def _names_read_by(code: types.CodeType, given: Iterable[Any]) -> set[str] | bool:
    """True for code that may go through all of an object's attributes."""
    parts = list(with_inner(code))
    names = {name for each in parts for name in each.co_names}
    steps = {step.opname for each in parts for step in dis.get_instructions(each)}
    builtins_used = names & vars(builtins).keys() - _ONE_NAME_AT_A_TIME
    if steps & _TAKING_ALL or names & _METHODS_TAKING_ALL or builtins_used:
        if names & {"vars", "dir"} or (_takes_a_namespace(parts) and "__mro__" not in names):
            return True
        names.add(EVERY_ITEM)
    return names | {value for value in (*given, *code.co_consts) if type(value) is str}


def _takes_a_namespace(parts: list[types.CodeType]) -> bool:
    """Whether it takes a `__dict__` for more than one item whose key it spells."""
    for steps in (list(dis.get_instructions(each)) for each in parts):
        for step, key, use in zip(steps, steps[1:], [*steps[2:], None], strict=False):
            is_for_one = key.opname == "LOAD_CONST" and use and use.opname == "BINARY_SUBSCR"
            if step.argval == "__dict__" and not is_for_one:
                return True
    return False


def globals_in(code: types.CodeType) -> list[str]:
    return sorted({use.name for use in uses_in(code) if use.kind == "global"})

"""Sees that every real object which a trace has touched is accounted for.

Each use of it was a step that a fact covers, or it is described whole, or the frame is traced.
"""

import types
from collections.abc import Mapping
from typing import Any

import torch

from graphkey._identity import looking
from graphkey._identity.code import followed_code
from graphkey._identity.facts import ROOT, Failed
from graphkey._runtimes.torch.content import is_foreign, is_tritons
from graphkey._runtimes.torch.custom import OPERATORS, is_custom
from graphkey._runtimes.torch.direct import sources
from graphkey._runtimes.torch.direct.describing import FrameFacts
from graphkey._runtimes.torch.direct.review import Review, objects_of
from graphkey._runtimes.torch.direct.watching import Trace
from graphkey._runtimes.torch.naming import place_of
from graphkey.plugin import Cause, UncacheableError

# Code has a description and members by name, a tensor its own fact and an operator its digest.
_DESCRIBED_APART = (
    type, types.FunctionType, types.ModuleType, types.CodeType, torch.Tensor,
    torch._library.custom_ops.CustomOpDef,
)  # fmt: skip
_PLAIN = (bool, int, float, str, type(None))


def account_for_real_objects(
    facts: FrameFacts, trace: Trace, review: Review, touched: Mapping[int, Any]
) -> None:
    _describe_whole(facts, [*review.whole, *(value for value, _ in trace.handed.values())])
    for value in [*review.whole, *(each.value for each in trace.wrapped)]:
        if is_tritons(value) and id(value) in facts.reader.first:
            _add_digest(facts, facts.reader.first[id(value)])
    real = {id(each.variable): each.value for each in trace.wrapped}
    for key, variable in review.used.items():
        for value in [real[key]] if key in real else objects_of(variable):
            if id(value) in facts.reader.first and not facts.is_told(value):
                name = looking.spelled(value)
                raise UncacheableError(f"it uses a `{name}`, which is native", Cause.STEP)
    _add_what_ran_on_fakes(facts, trace, touched)


def _describe_whole(facts: FrameFacts, values: list[Any]) -> None:
    """One that no fact leads to was made by the trace, or is found by describing another."""
    waiting = {id(each): each for each in values}
    while found := [key for key in waiting if key in facts.reader.first]:
        for key in found:
            value = waiting.pop(key)
            is_apart = looking.is_a(value, _DESCRIBED_APART) or is_tritons(value)
            if not (is_apart or facts.is_a_registry(value)):
                facts.open(facts.reader.first[key], through=True)


def _add_what_ran_on_fakes(facts: FrameFacts, trace: Trace, touched: Mapping[int, Any]) -> None:
    """A graph's key has that only for the operators and classes that stay in the graph."""
    if not trace.ran_on_fakes:
        return
    for value in list(touched.values()):
        at = facts.reader.first.get(id(value))
        if at is not None and looking.is_a(value, torch.Tensor) and is_foreign(type(value)):
            _add_digest(facts, facts.add(at, "type"))
        elif at is not None and _is_a_custom_operator(value):
            _add_digest(facts, at)
    for code in trace.ran_on_fakes.values():
        if code not in followed_code:
            reason = f"{place_of(code)} runs on fake tensors, and cannot be followed"
            raise UncacheableError(reason, Cause.CODE)


def _is_a_custom_operator(value: Any) -> bool:
    if looking.is_a(value, OPERATORS):
        return is_custom(value)
    return looking.is_a(value, torch._library.custom_ops.CustomOpDef)


def _add_digest(facts: FrameFacts, at: int) -> None:
    if type(facts.reader.values[facts.add(at, "digest")]) is Failed:
        facts.reader.steps["digest"](facts.reader.values[at], None)  # which says why


def check_nothing_changed(facts: FrameFacts, trace: Trace, places: Mapping[Any, int]) -> None:
    """Facts tell of the end of a trace. Real code may have changed what it had read by then."""
    if not (trace.imported or trace.assumed or trace.ran):
        return
    for source, then, size, _ in trace.wrapped:
        if (at := places.get(source, ROOT)) == ROOT or sources.is_an_alias(source):
            continue
        now = facts.reader.values[at]
        is_another = type(then) in _PLAIN and type(now) in _PLAIN and ascii(then) != ascii(now)
        if is_another or (now is then and size is not None and len(now) != size):
            raise UncacheableError("a value changed after its trace had read it", Cause.STATE)

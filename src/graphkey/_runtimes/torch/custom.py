"""Tells the program's operators from torch's, and finds what it has registered for one."""

from typing import Any

import torch

from graphkey._identity import looking
from graphkey._runtimes.torch.library import RUNTIME

OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
OWN_NAMESPACES = frozenset(
    """aten prims inductor higher_order profiler mkldnn mkl onednn quantized quantized_decomposed
    c10d c10d_functional _c10d_functional _c10d_functional_autograd _dtensor streams""".split()
)


def is_custom(operator: Any) -> bool:
    return _name_of(operator).partition("::")[0] not in OWN_NAMESPACES


def general_patches() -> list[tuple[str, Any]]:
    """All but those that matter only to a graph which has one of the program's operators."""
    return [each for each in RUNTIME.patches() if not _operator_in(each[1])]


def patches_for(operator: Any) -> list[tuple[str, Any]]:
    """Each with its table's name, and the operator's value in there if it has one."""
    found, name = [], _name_of(operator)
    for place, item in RUNTIME.patches():
        if _operator_in(item) == name:
            found.append((place, item[1] if looking.is_a(item[0], OPERATORS) else None))
    return found


def _operator_in(item: tuple[Any, Any]) -> str | None:
    custom = (each for each in item if looking.is_a(each, OPERATORS) and is_custom(each))
    return next(map(_name_of, custom), None)


def _name_of(operator: Any) -> str:
    """Without its overload's."""
    name = operator._name if isinstance(operator, OPERATORS[0]) else operator._qualified_op_name
    return str(name).partition(".")[0]

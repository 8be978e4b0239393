"""The program's own code that runs while AOTAutograd traces a graph: operators and subclasses."""

import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graphkey._runtimes.torch.content import deep_digest, is_foreign
from graphkey._runtimes.torch.custom import OPERATORS, is_custom, patches_for
from graphkey._runtimes.torch.extensions import has_foreign_decompositions
from graphkey._runtimes.torch.patched import has_patched_operators
from graphkey.plugin import Cause, UncacheableError


def check_torchs_own() -> None:
    """Raises UncacheableError if any graph's trace may run code that is not torch's."""
    if has_patched_operators() or has_foreign_decompositions():
        raise UncacheableError(
            "the program has changed what one of torch's operators does", Cause.CODE
        )
    if torch._inductor.config.pre_grad_custom_pass:
        raise UncacheableError(
            "a pass of the program's may add operators before they are traced", Cause.CODE
        )


def brought_by(nodes: Iterable[Any], inputs: Iterable[Any]) -> dict[str, Any]:
    """Custom operators and subclasses of tensors, by name. Raises UncacheableError for the rest.

    An operator brings its shapes and its gradient, and a subclass its dispatch.
    """
    brought = dict[str, Any]()
    for node in nodes:
        brought |= {f"operator {each.name()}": each for each in _custom_operators(node)}
        is_code = isinstance(node.target, types.FunctionType | type)
        if node.op == "call_module" or (is_code and is_foreign(node.target)):
            name = getattr(node.target, "__qualname__", node.target)
            raise UncacheableError(
                f"its graph calls `{name}`, which AOTAutograd traces each time", Cause.CODE
            )
    for kind in {type(x) for x in inputs if isinstance(x, torch.Tensor)}:
        brought |= (
            {f"class {kind.__module__} {kind.__qualname__}": kind} if is_foreign(kind) else {}
        )
    return brought


def digests_of(brought: dict[str, Any]) -> dict[str, str]:
    return {name: deep_digest(brought[name]) for name in sorted(brought)}


def described(graph: Any) -> list[str]:
    """Each call of a custom operator: its schema, its tags and what tracing found that it gives."""
    modules = (each for each in graph.modules() if isinstance(each, torch.fx.GraphModule))
    return [
        f"{operator._schema} {sorted(map(str, operator.tags))} {_results(node)}"
        f" {[place for place, _ in patches_for(operator)]}"
        for module in modules
        for node in module.graph.nodes
        for operator in _custom_operators(node)
    ]


def _custom_operators(node: Any) -> Iterator[Any]:
    for each in (node.target, *node.args[:2]):  # a wrapper takes its operator as an argument
        if isinstance(each, OPERATORS) and is_custom(each):
            names = each.overloads() if isinstance(each, torch._ops.OpOverloadPacket) else ()
            yield from [getattr(each, name) for name in names] or [each]


def _results(node: Any) -> list[Any]:
    leaves = pytree.tree_leaves(node.meta.get("val", node.meta.get("example_value")))
    return [
        (x.dtype, x.device, x.shape, x.layout is torch.strided and x.stride())
        for x in leaves
        if isinstance(x, torch.Tensor)
    ]

"""How the parts of a graph are called, where Dynamo has split it for `DistributedDataParallel`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphkey.plugin import UncacheableError

# Each step adds a value to the list that starts with the inputs, and takes its own by position.
Wiring = list[tuple[str, Any, list[int]]]


def wiring_of(split: Any) -> tuple[Wiring, list[Any]]:
    """With the compiled parts, in the order in which it calls them."""
    places = {node: at for at, node in enumerate(split.graph.nodes)}
    steps: Wiring = []
    parts = []

    def placed(arguments: Any) -> list[int]:
        if not all(isinstance(each, torch.fx.Node) for each in arguments):
            raise UncacheableError("a constant passes between the parts of its graph")
        return [places[each] for each in arguments]

    for node in places:
        if node.op == "call_module" and not node.kwargs:
            part = split.get_submodule(node.target)
            steps.append(("part", part.unwrap_singleton_tuple, placed(node.args)))
            parts.append(part.submod)
        elif node.op == "call_function" and node.target is operator.getitem:
            steps.append(("item", node.args[1], placed(node.args[:1])))
        elif node.op == "output":
            steps.append(("results", None, placed(node.args[0])))
        elif node.op != "placeholder" or steps:
            raise UncacheableError(f"its graph was split in a way that is not covered: {node.op}")
    return steps, parts


def wired(wiring: Wiring | None, parts: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    if not (steps := wiring):
        return parts[0]
    last_uses = {place: at for at, (_, _, places) in enumerate(steps) for place in places}

    def forward(*inputs: Any) -> Any:
        values, waiting = list(inputs), iter(parts)
        for at, (kind, detail, places) in enumerate(steps):
            value: Any = tuple(values[place] for place in places)
            for place in places:  # as FX does, so that their memory is free for the next part
                values[place] = None if last_uses[place] == at else values[place]
            if kind == "part":
                value = next(waiting)(*value)
                value = value[0] if detail else value
            values.append(value[0][detail] if kind == "item" else value)
        return values[-1]

    return forward

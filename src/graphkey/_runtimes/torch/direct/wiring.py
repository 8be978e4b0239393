"""What Dynamo puts between a frame's bytecode and its compiled graphs, as data.

It splits a graph for `DistributedDataParallel`, and shields it from a subclass that it has traced.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphkey.plugin import Cause, UncacheableError

# Each step adds a value to the list that starts with the inputs, and takes its own by position.
Steps = list[tuple[str, Any, list[int]]]
Wiring = dict[str, Any]
_SHIELDS = ("_tf_disabled_wrapper", "_tf_subclass_disabled_wrapper")


def taken_apart(functions: list[Any]) -> tuple[Wiring, list[Any]]:
    """With the compiled graphs, in the order of their calls. A frame has one function or none."""
    inner: Any = inspect.unwrap(functions[0]) if functions else None
    if shielded := getattr(inner, "__name__", "") in _SHIELDS:
        functions = [*inspect.getclosurevars(inner).nonlocals.values()]
        inner = inspect.unwrap(functions[0])
    split = getattr(inner, "_orig_mod", None) or getattr(inner, "__self__", inner)
    steps, parts = _steps_of(split) if isinstance(split, torch.fx.GraphModule) else ([], functions)
    return {"shielded": shielded, "steps": steps}, parts


def wired(wiring: Wiring, parts: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    whole = _joined(wiring["steps"], parts) if wiring["steps"] else parts[0]

    def shielded(*inputs: Any) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return whole(*inputs)

    return shielded if wiring["shielded"] else whole


def _steps_of(split: Any) -> tuple[Steps, list[Any]]:
    places = {node: at for at, node in enumerate(split.graph.nodes)}
    steps: Steps = []
    parts = []

    def placed(arguments: Any) -> list[int]:
        if not all(isinstance(each, torch.fx.Node) for each in arguments):
            raise UncacheableError("a constant passes between the parts of its graph", Cause.STEP)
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
            raise UncacheableError(
                f"its graph was split in a way that is not covered: {node.op}", Cause.STEP
            )
    return steps, parts


def _joined(steps: Steps, parts: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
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

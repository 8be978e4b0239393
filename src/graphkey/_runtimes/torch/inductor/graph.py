"""One of Dynamo's graphs as text, without the names that the program gave to anything."""

import types
from typing import Any

import torch

from graphkey._runtimes.torch.content import LITERALS, tensor_digest
from graphkey._runtimes.torch.custom import OPERATORS
from graphkey.plugin import hex_digest

# The notes on a node that AOTAutograd or Inductor act on. The rest say where it came from.
NOTES = "custom recompute tensor_dict partitioner_tag is_wrapped user_cache_hash".split()
HAD_A_VALUE = "graphkey_had_a_value"  # in a recorded graph, in place of an example value
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType, type)


class GraphText:
    """If it is not `exact`, the graph holds something that is written by its type alone."""

    def __init__(self, module: Any) -> None:
        self.exact = True
        self._weights = {
            id(x): at for at, x in enumerate([*module.parameters(), *module.buffers()])
        }
        self.digest = self._digest(module)

    def _digest(self, module: Any) -> str:
        numbers = {node: at for at, node in enumerate(module.graph.nodes)}
        lines = []
        for node in numbers:
            notes = {name: node.meta[name] for name in NOTES if node.meta.get(name)}
            parts = (self._target(module, node), node.args, dict(node.kwargs), notes)
            lines.append(f"{node.op} {self._text(parts, numbers)}")
        return hex_digest("\n".join(lines).encode())

    def _target(self, module: Any, node: Any) -> Any:
        if node.op in ("get_attr", "call_module"):
            return torch.fx.graph_module._get_attr(module, node.target)
        return node.target if node.op.startswith("call") else None

    def _text(self, value: Any, numbers: dict[Any, int]) -> str:
        if type(value) in LITERALS:
            return ascii(value)
        if isinstance(value, torch.fx.Node):
            return f"%{numbers[value]}"
        if isinstance(value, slice):
            return f"slice {self._text((value.start, value.stop, value.step), numbers)}"
        if isinstance(value, tuple | list | dict):
            items = value.items() if isinstance(value, dict) else value
            kind = "list" if isinstance(value, list) else type(value).__name__
            return f"{kind}({', '.join(self._text(item, numbers) for item in items)})"
        if isinstance(value, OPERATORS):
            return f"operator {value}"
        if isinstance(value, torch._ops.HigherOrderOperator):
            return f"operator {value.name()}"
        if isinstance(value, _FUNCTIONS):
            return f"{getattr(value, '__module__', '')} {value.__qualname__} {value.__name__}"
        if isinstance(value, torch.fx.GraphModule):
            return f"graph {self._digest(value)}"
        if isinstance(value, torch.Tensor) and id(value) not in self._weights:
            return tensor_digest(value)  # it is compiled in, and AOTAutograd keys only its shape
        if isinstance(value, torch.Tensor):
            return f"weight {self._weights[id(value)]}"
        self.exact = False
        return f"a {type(value).__qualname__}"

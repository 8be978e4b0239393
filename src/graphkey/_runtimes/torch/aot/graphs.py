"""The digest of an FX graph in memory, blind to the names of its nodes and symbols."""

import enum
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from blake3 import blake3

from graphkey._runtimes.torch.pt2.symbols import Symbols
from graphkey.plugin import Cause, UncacheableError

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...))
_TORCH_VALUES = (torch.dtype, torch.device, torch.layout, torch.memory_format)
# All that these do stands in their arguments. Others refer to tables of kernels or objects.
_TRANSPARENT_OPERATORS = frozenset(
    """associative_scan auto_functionalized auto_functionalized_v2 autograd_function_apply cond
    flex_attention hints_wrapper invoke_subgraph map_impl scan tag_activation_checkpoint while_loop
    with_effects wrap wrap_with_autocast wrap_with_set_grad_enabled""".split()
)
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def value_of(node: Any) -> Any:
    """What tracing found that a node gives."""
    return node.meta.get("val")


def formula(symbols: Symbols, expression: Any) -> str:
    return symbols.formula(sympy.srepr(expression))


class GraphDigest:
    """Raises UncacheableError for a graph that calls anything whose behaviour it cannot name."""

    def __init__(self, module: Any) -> None:
        self.symbols = Symbols()
        self.operators: set[Any] = set()
        self._names: dict[Any, str] = {}
        self._hasher = blake3()
        for line in self._lines(module):
            self.add(line)

    def add(self, line: str) -> None:
        self._hasher.update(ascii(line).encode() + b"\n")

    def hex(self) -> str:
        return self._hasher.hexdigest()

    def _lines(self, module: Any) -> Iterator[str]:
        numbers: dict[Any, int] = {}
        for node in module.graph.nodes:
            numbers[node] = len(numbers)
            if node.op == "get_attr":
                inner = getattr(module, node.target, None)
                if not isinstance(inner, torch.fx.GraphModule):
                    raise UncacheableError(
                        f"the graph holds {node.target}, which is no input", Cause.RUNTIME
                    )
                yield from ("graph", *self._lines(inner), "end")
                continue
            if node.op == "call_module":
                raise UncacheableError(
                    f"the graph calls the module {node.target} without tracing it", Cause.RUNTIME
                )
            target = node.target if node.op == "call_function" else None
            if node.op == "call_method":
                target = getattr(torch.Tensor, node.target, None) or getattr(
                    torch.SymInt, node.target, node.target
                )
            arguments = self._text((target, node.args, node.kwargs), numbers)
            method = node.target if node.op == "call_method" else ""
            yield f"{node.op} {method} {arguments} -> {self._result(value_of(node), node.op)}"

    def _result(self, value: Any, op: str) -> str:
        if isinstance(value, torch.Tensor):
            plain = (
                isinstance(value, torch._subclasses.FakeTensor) and value.layout == torch.strided
            )
            if op == "placeholder" and (
                not plain or value.is_conj() or value.is_neg() or value.is_nested
            ):
                raise UncacheableError("an input of the graph is no plain tensor", Cause.RUNTIME)
            strides = (
                (value.stride(), value.storage_offset() % 64 if value.is_cuda else 0)
                if op == "placeholder"
                else ()
            )
            return self._text(
                (value.dtype, value.device, () if value.is_nested else value.shape, strides), {}
            )
        if isinstance(value, list | tuple):
            return str([self._result(item, op) for item in value])
        if isinstance(value, SYMBOLIC + _PLAIN):
            return self._text(value, {})
        if op == "placeholder":
            raise UncacheableError(
                f"an input of the graph is a {type(value).__name__}", Cause.RUNTIME
            )
        return ""

    def _text(self, value: Any, numbers: dict[Any, int]) -> str:
        if isinstance(value, torch.fx.Node):
            return f"%{numbers[value]}"
        if type(value) in _PLAIN or isinstance(value, _TORCH_VALUES):
            return repr(value)
        if isinstance(value, SYMBOLIC):
            return formula(self.symbols, value.node.expr)
        if isinstance(value, slice):
            return "slice" + self._text((value.start, value.stop, value.step), numbers)
        if isinstance(value, list | tuple):  # as an index, a list is not a tuple
            items = ", ".join([self._text(item, numbers) for item in value])
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, dict):
            return "dict" + self._text(list(value.items()), numbers)
        is_member = isinstance(value, enum.Enum) or hasattr(type(value), "__members__")
        if is_member and type(value).__module__.startswith("torch."):
            return f"{type(value).__qualname__}.{value.name}"
        if not callable(value):
            raise UncacheableError(
                f"the graph holds a {type(value).__name__}, which cannot be keyed", Cause.RUNTIME
            )
        if value not in self._names:
            self._names[value] = self._function_name(value)
        return self._names[value]

    def _function_name(self, function: Any) -> str:
        if isinstance(function, torch._ops.OpOverloadPacket):
            self.operators.update(getattr(function, name) for name in function.overloads())
            return f"operator {function}"
        if isinstance(function, torch._ops.OpOverload):
            self.operators.add(function)
            return f"overload {function}"
        name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "")
        if isinstance(function, torch._ops.HigherOrderOperator):
            if function.name() in _TRANSPARENT_OPERATORS:
                return f"higher order {function.name()}"
        elif isinstance(function, types.FunctionType):
            # By its code's file and line, which a wrapper cannot borrow as it can a name.
            code, held = (
                function.__code__,
                (cell.cell_contents for cell in function.__closure__ or ()),
            )
            if code.co_filename.startswith(_TORCH_FOLDER):
                inner = [
                    self._text(each, {}) for each in held if callable(each) or type(each) in _PLAIN
                ]
                place = code.co_filename.removeprefix(_TORCH_FOLDER)
                return f"{place}:{code.co_firstlineno} {function.__name__} {inner}"
        else:
            owner = getattr(function, "__objclass__", function)
            home = getattr(owner, "__module__", None) or ""
            native = (
                not isinstance(function, type | types.MethodType)
                or home in sys.builtin_module_names
                or home == "torch"
            )
            if (
                native
                and name
                and home.partition(".")[0] in ("torch", "_operator", "math", "builtins")
            ):
                return f"{home}.{name}"
        raise UncacheableError(
            f"the graph calls {name or function}, whose behaviour cannot be keyed", Cause.CODE
        )

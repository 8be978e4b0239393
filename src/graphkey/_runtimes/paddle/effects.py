"""Makes a program's side effects part of its wiring.

An operator that writes into its input changes what later readers of that input see, whether or
not its own result is used. Where that can happen, every node is made to depend on the one before.
"""

from collections import Counter
from dataclasses import replace

from graphkey._models.formats.frontend import Traits
from graphkey._models.graph.model import (
    ABSENT,
    Attribute,
    Graph,
    Model,
    Node,
    Operator,
    Port,
    Value,
)

_PURE_DOMAINS = frozenset({"builtin", "pd_op"})
_STATEFUL = frozenset({"print", "assert", "share_data", "py_func", "pylayer"})
# It runs in place only to update its running mean and variance.
_WRITTEN_INPUTS = {"batch_norm_": slice(1, 3), "sync_batch_norm_": slice(1, 3)}


def examine(model: Model) -> Traits:
    nodes = [node for graph in model.graphs() for node in graph.nodes]
    loops = any(node.operator.name == "while" for node in nodes)
    hazard = "it has a loop with no fixed limit" if loops else ""
    if custom := next((n.operator for n in nodes if n.operator.domain == "custom_op"), None):
        hazard = f"{custom} is a custom operator, which may have side effects"
    return Traits(stateful=any(map(_outlasts_its_run, nodes)), hazard=hazard)


def _outlasts_its_run(node: Node) -> bool:
    name = node.operator.name
    testing = any(a.name == "is_test" and a.values == (1,) for a in node.operator.attributes)
    writes_a_parameter = name.endswith("_") and not testing and any(v.tensor for v in node.inputs)
    return writes_a_parameter or name in _STATEFUL


def thread_effects(main: Graph) -> None:
    graphs = list(main.walk())
    uses = Counter(value for graph in graphs for node in graph.nodes for value in node.inputs)
    uses.update(port.value for graph in graphs for port in graph.outputs)
    if not any(_has_effects(graph, uses, is_main=graph is main) for graph in graphs):
        return
    # Once a parameter can be written, it is no longer the same as an equal one.
    numbers: dict[Value, int] = {}
    for graph in graphs:
        previous = ABSENT
        for node in graph.nodes:
            which = tuple(numbers.setdefault(v, len(numbers)) for v in node.inputs if v.tensor)
            if which:
                listed = (*node.operator.attributes, Attribute("~parameters", "int", which, True))
                node.operator = replace(node.operator, attributes=listed)
            node.inputs, previous = [*node.inputs, previous], Value("effects", node)
            node.outputs = [*node.outputs, previous]
        first = graph.outputs[0] if graph.outputs else Port(ABSENT)
        last = Node(Operator("graphkey", "after", 1), [first.value, previous], ())
        last.outputs = [Value(first.value.name, last)]
        graph.nodes.append(last)
        graph.outputs[:1] = [replace(first, value=last.outputs[0])]


def _has_effects(graph: Graph, uses: Counter[Value], *, is_main: bool) -> bool:
    # Control flow, `combine` and its kin pass on the very tensors that they are given.
    makers = {
        node for node in graph.nodes if node.operator.domain == "pd_op" and not node.subgraphs
    }
    for node in graph.nodes:
        name = node.operator.name
        if node.operator.domain not in _PURE_DOMAINS or name in _STATEFUL:
            return True
        if name.endswith("_"):
            for value in node.inputs[_WRITTEN_INPUTS.get(name, slice(None))]:
                made_here = value.producer in makers or (value.tensor is not None and is_main)
                private = made_here and uses[value] == 1
                if value is not ABSENT and not private:
                    return True
    return False

"""Makes a program's side effects part of its wiring, as the order of nodes does not count."""

from collections import Counter
from dataclasses import replace

from graphkey._models.graph.model import ABSENT, Graph, Node, Operator, Port, Value

KNOWN_DOMAINS = frozenset(
    {"aten", "prims", "higher_order", "_operator", "math", "torch", "graphkey"}
)
# Each returns a new tensor, never a view. So a write to its only use harms nobody.
_FRESH = frozenset(
    """add addmm batch_norm bmm clone conv1d conv2d conv3d convolution div embedding empty full
    layer_norm lift_fresh_copy linear matmul mm mul ones sub zeros""".split()
)
_RANDOM_PARTS = ("rand", "bernoulli", "multinomial", "poisson", "normal", "uniform", "exponential",
    "geometric", "cauchy", "binomial", "_sample_", "standard_gamma")  # fmt: skip
_TRAINING_FLAGS = ("train", "training", "use_input_stats")
_ORDERED_PARTS = ("assert", "constrain", "check", "print", "with_effects", "require")


def draws(name: str, settings: dict[str, object]) -> bool:
    if "dropout" in name or "rrelu" in name or name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        return any(settings.get(flag) for flag in _TRAINING_FLAGS)
    return bool(settings.get("dropout_p")) or any(part in name for part in _RANDOM_PARTS)


def writes(operator: Operator) -> bool:
    """Whether it may write to an input. Of an operator from elsewhere, nothing is known."""
    name = operator.name
    if operator.domain not in KNOWN_DOMAINS or name in ("write", "setitem", "_set_grad_enabled"):
        return True
    if operator.domain == "higher_order":
        return "triton" in name or "torchbind" in name
    if "batch_norm" in name or "instance_norm" in name:
        return any(
            a.name in _TRAINING_FLAGS and a.values == (b"true",) for a in operator.attributes
        )
    in_place = name.startswith("__i") or (name.endswith("_") and not name.startswith("__"))
    return operator.domain in ("aten", "prims") and (in_place or "out" in operator.overload)


def thread_effects(main: Graph) -> bool:
    """Returns whether something may be written that others can see."""
    graphs = list(main.walk())
    uses = Counter(value for graph in graphs for node in graph.nodes for value in node.inputs)
    uses.update(port.value for graph in graphs for port in graph.outputs)
    private: set[Value] = set()
    visible = False
    for node in (node for graph in graphs for node in graph.nodes):
        operator = node.operator
        if writes(operator):
            simple = operator.domain == "aten" and operator.name.endswith("_") and node.inputs
            if simple and node.inputs[0] in private and uses[node.inputs[0]] == 1:
                private.update(node.outputs)
            else:
                visible = True
        elif operator.domain == "aten" and operator.name in _FRESH:
            private.update(node.outputs)
    for graph in graphs:
        _chain(graph, [node for node in graph.nodes if _is_ordered(node, visible)])
    return visible


def _is_ordered(node: Node, all_of_them: bool) -> bool:
    name = node.operator.name
    if name in ("weight", "input"):
        return False
    if all_of_them or node.operator.draws or any(part in name for part in _ORDERED_PARTS):
        return True
    return any(_is_ordered(inner, False) for graph in node.subgraphs for inner in graph.nodes)


def _chain(graph: Graph, nodes: list[Node]) -> None:
    """Each depends on the one before, and the first output on the last."""
    previous = ABSENT
    for node in nodes:
        node.inputs, previous = [*node.inputs, previous], Value("effects", node)
        node.outputs = [*node.outputs, previous]
    if nodes:
        first = graph.outputs[0] if graph.outputs else Port(ABSENT)
        last = Node(Operator("graphkey", "after", 1), [first.value, previous], ())
        last.outputs = [Value(first.value.name, last)]
        graph.nodes.append(last)
        graph.outputs[:1] = [replace(first, value=last.outputs[0])]

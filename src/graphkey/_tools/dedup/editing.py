"""Steps that every pass needs: redirect the readers of a value, and mend the names afterwards."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from graphkey._base.errors import ModelError
from graphkey._graph.layout import Layout
from graphkey._graph.model import Graph, Model, Value


def roots(model: Model) -> list[Graph]:
    return [model.graph, *(function.body for function in model.functions.values())]


def redirect(root: Graph, replaced: Mapping[Value, Value]) -> None:
    for graph in root.walk():
        for node in graph.nodes:
            node.inputs = [replaced.get(value, value) for value in node.inputs]
        graph.outputs = [
            replace(port, value=replaced[port.value]) if port.value in replaced else port
            for port in graph.outputs
        ]


def tidy(root: Graph, pinned: frozenset[str]) -> None:
    """Drop the annotations of what is gone, and rename what now hides or repeats a name."""
    graphs = list(root.walk())
    values = {value for graph in graphs for value in graph.defined()}
    for graph in graphs:
        graph.annotations = [port for port in graph.annotations if port.value in values]
    if len(graphs) > 1:
        _Renamer(graphs, {value.name for value in values}, pinned).visit(Layout(root), set())


class _Renamer:
    def __init__(self, graphs: list[Graph], taken: set[str], pinned: frozenset[str]) -> None:
        named = [graphs[0]]
        named += [
            s for g in graphs for n in g.nodes if n.operator.binds_by_name for s in n.subgraphs
        ]
        self._fixed = {port.value for graph in named for port in graph.inputs + graph.outputs}
        self._reserved = {value.name for value in self._fixed}
        self._pinned = pinned
        self._taken = taken | {node.name for graph in graphs for node in graph.nodes}
        self._numbers = count(1)

    def visit(self, layout: Layout, visible: set[str]) -> None:
        graph, added = layout.graph, set()
        captured = {value.name for value in layout.captures}
        for value in graph.defined():
            if value in self._fixed or value.name in self._pinned:
                if value.name in captured:
                    raise ModelError(f"merging would hide the value {value.name!r} in a subgraph.")
            elif value.name in visible or value.name in self._reserved:
                value.name = self._fresh(value.name)
            if value.name not in visible:
                visible.add(value.name)
                added.add(value.name)
        node_names: set[str] = set()
        for node in graph.nodes:
            if node.name and node.name in node_names:
                node.name = self._fresh(node.name)
            node_names.add(node.name)
        for inner in layout.inner.values():
            self.visit(inner, visible)
        visible -= added

    def _fresh(self, name: str) -> str:
        return next(new for n in self._numbers if (new := f"{name}_{n}") not in self._taken)

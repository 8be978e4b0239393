"""The graph that a front end reads a model into. docs/writing-a-front-end.md describes it."""

from graphkey._frontends.protocol import Traits
from graphkey._frontends.source import Source
from graphkey._graph.model import ABSENT, Attribute, Graph, Model, Node, Operator, Port, Value
from graphkey._graph.tensor import Tensor
from graphkey._graph.types import ValueType

__all__ = [
    "ABSENT",
    "Attribute",
    "Graph",
    "Model",
    "Node",
    "Operator",
    "Port",
    "Source",
    "Tensor",
    "Traits",
    "Value",
    "ValueType",
]

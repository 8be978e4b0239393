"""Graphs, their digests, and comparing what two models give."""

from graphkey._models.backends.probe import Differed, compare_outputs
from graphkey._models.formats.reading import read_model, summarize
from graphkey._models.graph.model import (
    ABSENT,
    MAX_NESTING,
    Attribute,
    Graph,
    Model,
    Node,
    Operator,
    Port,
    Value,
)
from graphkey._models.graph.names import make_names_unique
from graphkey._models.graph.tensor import Tensor, byte_size, dense_tensor, numpy_dtype
from graphkey._models.graph.types import ELEMENT_BITS, UNKNOWN, ValueType
from graphkey._models.identity.digests import Identity
from graphkey._models.identity.leaves import Outlines

__all__ = [
    "ABSENT",
    "ELEMENT_BITS",
    "MAX_NESTING",
    "UNKNOWN",
    "Attribute",
    "Differed",
    "Graph",
    "Identity",
    "Model",
    "Node",
    "Operator",
    "Outlines",
    "Port",
    "Tensor",
    "Value",
    "ValueType",
    "byte_size",
    "compare_outputs",
    "dense_tensor",
    "make_names_unique",
    "numpy_dtype",
    "read_model",
    "summarize",
]

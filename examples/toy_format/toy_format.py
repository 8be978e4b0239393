"""A toy format: a line `toy WIDTH`, then lines of `add FILE` or `mul FILE`, applied in turn."""

import numpy as np

import graphkey
from graphkey.graph import Graph, Model, Node, Operator, Port, Tensor, Value, ValueType


class Toy(graphkey.Frontend):
    version = "1"

    def accepts(self, source, head):
        return head.startswith(b"toy ")

    def read(self, source):
        (_, width), *steps = map(str.split, source.main.whole().decode().splitlines())
        shape = (int(width),)
        value = first = Value("x")
        graph = Graph([Port(first, ValueType("tensor", "float32", shape))], [], [])
        for name, file in steps:
            if name not in ("add", "mul"):
                raise graphkey.ModelError(f"there is no step called {name!r}")
            # Asking the source for a file is what makes a change to that file a miss.
            tensor = Tensor.of_bytes("float32", shape, source.beside(file).whole())
            graph.constants.append(Value(file, tensor=tensor))
            node = Node(Operator("toy", name, 1), [value, graph.constants[-1]], [])
            node.outputs = [value := Value("y", node)]
            graph.nodes.append(node)
        graph.outputs.append(Port(value, graph.inputs[0].type))
        return Model("toy", graph, ir_version=1, opsets={})


class ToyCompiler(graphkey.Backend):
    """Folds all the steps into one multiplication and one addition."""

    formats = ("toy",)

    def version(self):
        return "1"

    def build(self, request, folder):
        scale, shift = np.float32(1), np.float32(0)
        for node in request.read_model().graph.nodes:
            numbers = node.inputs[1].tensor.numpy()
            is_add = node.operator.name == "add"
            scale, shift = (
                (scale, shift + numbers) if is_add else (scale * numbers, shift * numbers)
            )
        np.savez(folder / "line.npz", scale=scale, shift=shift)

    def load(self, request, folder, details):
        with np.load(folder / "line.npz") as saved:
            return dict(saved)

    def run(self, request, loaded, inputs):
        return {request.outputs[0]: inputs["x"] * loaded["scale"] + loaded["shift"]}

"""Random models, and ways to store a model differently without changing what it is."""

import random

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from tests.support.models import copy_of, graphs_of, sparse

WIDTH = 4


def _vector(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [WIDTH])


def _random_graph(chance, prefix, visible, size, depth):
    nodes, initializers, values = [], [], list(visible)
    for index in range(size):
        name = f"{prefix}v{index}"
        first, second = (
            values[-1] if chance.random() < 0.6 else chance.choice(values),
            chance.choice(values),
        )
        kind = chance.choice(["weight", "weight", "binary", "unary", "attributes", "if"])
        if kind == "weight":
            array = np.array([chance.choice([0.0, 1.5, -2.0]) for _ in range(WIDTH)], np.float32)
            initializers.append(numpy_helper.from_array(array, f"{name}w"))
            nodes.append(helper.make_node("Sub", [first, f"{name}w"], [name]))
            if chance.random() < 0.5:
                nodes[-1].output[0] = f"{name}t"
                nodes.append(helper.make_node("Mul", [f"{name}t", f"{name}w"], [name]))
        elif kind == "binary":
            nodes.append(helper.make_node(chance.choice(["Sub", "Add"]), [first, second], [name]))
        elif kind == "attributes":
            nodes.append(helper.make_node("HardSigmoid", [first], [name], alpha=0.25, beta=0.75))
        elif kind == "if" and depth < 2:
            branches = {
                f"{branch}_branch": helper.make_graph(
                    inner, branch, [], [_vector(last)], inner_initializers
                )
                for branch in ("then", "else")
                for inner, inner_initializers, last in [
                    _random_graph(chance, name + branch, values, chance.randint(1, 3), depth + 1)
                ]
            }
            nodes.append(helper.make_node("If", ["flag"], [name], **branches))
        else:
            nodes.append(helper.make_node(chance.choice(["Relu", "Neg", "Tanh"]), [first], [name]))
        values.append(name)
    return nodes, initializers, values[-1]


def random_model(seed, size):
    """Has twins, dead nodes, nested branches with captures, and a live tail of known form."""
    nodes, initializers, last = _random_graph(random.Random(seed), "", ["a", "b"], size, 0)
    initializers.append(numpy_helper.from_array(np.arange(WIDTH, dtype=np.float32), "tail_w"))
    nodes += [
        helper.make_node("LeakyRelu", [last], ["tail_1"], alpha=0.5),
        helper.make_node("Sub", ["tail_1", "tail_w"], ["tail_2"]),
        helper.make_node("Sub", ["tail_2", "tail_1"], ["y"]),
    ]
    inputs = [
        _vector("a"),
        _vector("b"),
        helper.make_tensor_value_info("flag", TensorProto.BOOL, []),
    ]
    graph = helper.make_graph(nodes, "random", inputs, [_vector("y")], initializers)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


models = st.builds(random_model, st.integers(0, 2**32), st.integers(0, 12))


def feeds(flag):
    a, b = np.random.default_rng(1).normal(size=(2, WIDTH)).astype(np.float32)
    return {"a": a, "b": b, "flag": np.array(flag)}


def _shuffle(container, chance):
    items = [type(item).FromString(item.SerializeToString()) for item in container]
    chance.shuffle(items)
    del container[:]
    container.extend(items)


def rename(model, chance):
    public = {"", *(info.name for info in [*model.graph.input, *model.graph.output])}
    names = {}

    def new(name):
        return name if name in public else names.setdefault(name, f"n{chance.getrandbits(64):x}")

    for graph in graphs_of(model):
        sparse_values = [tensor.values for tensor in graph.sparse_initializer]
        for item in (
            *graph.input,
            *graph.output,
            *graph.value_info,
            *graph.initializer,
            *sparse_values,
        ):
            item.name = new(item.name)
        for node in graph.node:
            node.name = f"node{chance.getrandbits(64):x}"
            node.input[:], node.output[:] = list(map(new, node.input)), list(map(new, node.output))


def reorder(model, chance):
    _shuffle(model.opset_import, chance)
    for graph in reversed(list(graphs_of(model))):
        for node in graph.node:
            _shuffle(node.attribute, chance)
        _shuffle(graph.initializer, chance)
        _shuffle(graph.node, chance)


def typed_fields(model, chance):
    for graph in graphs_of(model):
        for tensor in graph.initializer:
            array = numpy_helper.to_array(tensor)
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, array.shape, array))


def sparse_storage(model, chance):
    for graph in graphs_of(model):
        for tensor in graph.initializer:
            graph.sparse_initializer.append(sparse(tensor.name, numpy_helper.to_array(tensor)))
        del graph.initializer[:]


def constant_nodes(model, chance):
    for graph in graphs_of(model):
        for tensor in graph.initializer:
            graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        del graph.initializer[:]


def equal_copies(model, chance):
    for graph in graphs_of(model):
        shared = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            for position, name in enumerate(node.input):
                if name in shared:
                    graph.initializer.append(shared[name])
                    node.input[position] = f"copy{chance.getrandbits(64):x}"
                    graph.initializer[-1].name = node.input[position]


def annotate(model, chance):
    model.doc_string, model.producer_name, model.model_version = "a doc", "somebody", 7
    onnx.helper.set_model_props(model, {"licence": str(chance.random())})
    for graph in graphs_of(model):
        graph.name, graph.doc_string = "renamed", "a graph"
        for item in (*graph.node, *graph.initializer, *graph.input):
            item.doc_string = "a part"


DISGUISES = [rename, reorder, typed_fields, sparse_storage, constant_nodes, equal_copies, annotate]


def disguised(model, *disguises, seed=0):
    model, chance = copy_of(model), random.Random(seed)
    for disguise in disguises or (typed_fields, equal_copies, rename, annotate, reorder):
        disguise(model, chance)
    return model

"""Small OpenVINO models, built with OpenVINO's own operations."""

import numpy as np
import openvino
import openvino.opset13 as op

X = np.array([[1.0, -2.0]], np.float32)


def _model(outputs, inputs, sinks=()):
    results = [op.result(each, name=f"result {at}") for at, each in enumerate(outputs)]
    return openvino.Model(results, list(sinks), inputs, "model")


def _input():
    x = op.parameter([-1, 2], np.float32, name="x")
    x.output(0).set_names({"x"})
    return x


def affine(factor=2.0, offset=1.0, inner="product"):
    x = _input()
    product = op.multiply(x, np.float32([factor, factor]), name=inner)
    y = op.add(product, np.float32([offset, offset]), name="y")
    y.output(0).set_names({"y"})
    return _model([y], [x])


def accumulator(step=1.0, variable="total"):
    """Gives x plus its state. `step` reaches the output only through the state."""
    x = _input()
    state = op.read_value(np.float32([[0, 0]]), variable, np.float32, [1, 2])
    assign = op.assign(op.add(state, np.float32([[step, step]])), variable)
    return _model([op.add(x, state, name="y")], [x], [assign])


def branching(factor=2.0):
    x = _input()
    node = op.if_op(op.greater(op.reduce_sum(x, np.int64([0, 1])), np.float32(-5)).output(0))
    bodies = affine(factor), affine(-1.0)
    node.set_then_body(bodies[0])
    node.set_else_body(bodies[1])
    node.set_input(x.output(0), *(body.get_parameters()[0] for body in bodies))
    node.set_friendly_name("y")
    return _model([node.set_output(*(body.get_results()[0] for body in bodies))], [x])


def save(model, path):
    openvino.save_model(model, path, compress_to_fp16=False)
    return path

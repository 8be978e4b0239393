"""Networks saved by the real paddle. Importing this skips the test if paddle is absent."""

import numpy as np
import pytest

paddle = pytest.importorskip("paddle")

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


class Stack(paddle.nn.Layer):
    def __init__(self, seed=0, slope=0.1, swapped=False):
        super().__init__()
        random = np.random.default_rng(seed)
        self.layers = paddle.nn.LayerList(paddle.nn.Linear(4, 4) for _ in range(4))
        self.norm = paddle.nn.BatchNorm1D(4)
        for parameter in self.layers.parameters():
            parameter.set_value(random.normal(size=parameter.shape).astype("f"))
        self.slope, self.swapped = slope, swapped

    def forward(self, x):
        a = paddle.nn.functional.leaky_relu(self.layers[0](x), self.slope)
        b = self.layers[2](self.norm(self.layers[1](a)))
        return self.layers[3](b - a if self.swapped else a - b)


class Branching(Stack):
    def forward(self, x):
        if x.sum() > 0:  # noqa: SIM108
            y = self.layers[0](x)
        else:
            y = self.layers[1](x) * self.slope
        step = paddle.zeros([1], "int64")
        while step < 3:
            y = self.layers[2](y)
            step = step + 1
        return y


def static(layer):
    layer.eval()
    spec = [paddle.static.InputSpec([None, 4], "float32", "x")]
    return paddle.jit.to_static(layer, input_spec=spec, full_graph=True)


def export(layer, prefix):
    paddle.jit.save(static(layer), str(prefix))
    return prefix

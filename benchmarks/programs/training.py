"""Twenty steps of a small transformer in Flax."""

import json
import time

import jax
import numpy as np
import optax
from flax import linen


class Model(linen.Module):
    @linen.compact
    def __call__(self, tokens):
        x = linen.Embed(100, 64)(tokens)
        for _ in range(2):
            x += linen.MultiHeadDotProductAttention(4)(linen.LayerNorm()(x))
            x += linen.Dense(64)(linen.gelu(linen.Dense(256)(linen.LayerNorm()(x))))
        return linen.Dense(100)(x)


@jax.jit
def step(weights, state, tokens):
    def loss(weights):
        logits = Model().apply(weights, tokens)
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean()

    value, gradients = jax.value_and_grad(loss)(weights)
    updates, state = optimizer.update(gradients, state, weights)
    return optax.apply_updates(weights, updates), state, value


began = time.perf_counter()
tokens, optimizer = np.arange(64).reshape(4, 16), optax.adamw(1e-3)
weights = Model().init(jax.random.key(0), tokens)
state = optimizer.init(weights)
for _ in range(20):
    weights, state, value = step(weights, state, tokens)
print(json.dumps({"answer": value.item(), "last": time.perf_counter() - began}))

"""Lowers JAX's whole surface, and holds each short key against the module that came of it.

    python -m tests.support.jax_surface PART PARTS

Each public function of `numpy`, `lax`, `random`, `scipy` and `nn` is called with each set of
arguments that it takes, and the programs below run under each setting. It prints JSON: the number
of lowerings, a module's digest for each short key, the keys that gave two, and the refusals.
"""

import collections
import contextlib
import inspect
import itertools
import json
import sys
import warnings
import zlib
from functools import partial

import jax
import jax.scipy.signal
import jax.scipy.stats
import numpy as np
from jax import lax
from jax import numpy as jnp
from jax._src.interpreters import mlir
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from graphkey._runtimes.jax import jaxprs, modules
from graphkey.plugin import UncacheableError

X = np.arange(16, dtype="f").reshape(4, 4)
INTEGERS, KEY = np.arange(4, dtype="i"), "a key for random numbers"
# The arrays are traced, and the rest are constants. Neighbours differ in one thing.
ARGUMENTS = [
    (X,), (X[0],), (INTEGERS,), (X.astype("e"),), (X, X), (X, 1), (X, 0), (X, 2.0), (X, 0.0), (X, -0.0),
    (X, INTEGERS), (INTEGERS, INTEGERS), (INTEGERS, 3), (X, X, X), (X, 1, 2), (X, 1, 3), (X, (1, 0)),
    (X, (0, 1)), (X, "int8"), (X, "uint8"), (KEY,), (KEY, (3,)), (KEY, 2), (KEY, 3), (KEY, X),
    (KEY, (3,), 0, 5), (KEY, (3,), 0, 6), (KEY, 1.0, 2.0), (KEY, 1.0, 3.0), (KEY, X[0], X), (X + 1j,),
    (X > 1, X, X), (X, 0, "int32"), (X, 1, "int32"), (X, (16,)), (X, (2, 8)), (X, (0, 0), (2, 2)),
    (X, (1, 0), (2, 2)), (X, (4, 4, 2), (0, 1)), (X, 0.0, ((1, 0, 0),) * 2), (X, 0.0, ((0, 1, 0),) * 2),
    (X, X, (((0,), (0,)), ((), ()))), (X, X, (((1,), (0,)), ((), ()))), (X, X, (0, 0)), ("int32", 4),
]  # fmt: skip
SETTINGS = [
    contextlib.nullcontext,
    partial(jax.enable_x64, True),
    partial(jax.default_matmul_precision, "highest"),
    partial(jax.threefry_partitionable, False),
    partial(jax.default_prng_impl, "rbg"),
    partial(jax.numpy_dtype_promotion, "strict"),
]
seen = {
    "lowerings": 0,
    "modules": {},
    "clashes": [],
    "never lowered": [],
    "refused": collections.Counter(),
}


def library_calls():
    scipy = jax.scipy
    distributions = [each for each in vars(scipy.stats).values() if inspect.ismodule(each)]
    parts = [scipy.special, scipy.linalg, scipy.signal, scipy.fft, scipy.stats, *distributions]
    for module in (jnp, jnp.fft, jnp.linalg, lax, lax.linalg, jax.random, jax.nn, *parts):
        for name, function in sorted(vars(module).items()):
            touches_more = name.startswith(("_", "save", "load", "from", "set_", "print"))
            if callable(function) and not inspect.isclass(function) and not touches_more:
                calls = [partial(lower_a_call, function, given) for given in ARGUMENTS]
                yield f"{module.__name__}.{name}", calls


def lower_a_call(function, given):
    def call(*arrays):
        arrays = iter(arrays)
        return function(*(next(arrays) if is_traced(each) else each for each in given))

    arrays = [jax.random.key(0) if each is KEY else each for each in filter(is_traced, given)]
    jax.jit(call).lower(*arrays)


def is_traced(value):
    return value is KEY or isinstance(value, np.ndarray)


def with_a_gradient(k):
    @jax.custom_vjp
    def scaled(x):
        return x * 2

    scaled.defvjp(lambda x: (x * 2, None), lambda _, g: (g * k,))
    return scaled


def with_a_tangent(k):
    scaled = jax.custom_jvp(lambda x: x * k)
    scaled.defjvp(lambda x, t: (scaled(x[0]), t[0] * (k + 1)))
    return scaled


def programs(k):
    """Each is a function of `X`, and what `jit` is given. `k` is 0 or 1."""
    devices = np.array(jax.devices()[:: (1, -1)[k]])
    flat = Mesh(np.array(jax.devices()), "d")
    square = Mesh(devices.reshape(2, 2), ("a", "b"))
    explicit = Mesh(devices, "d", axis_types=((AxisType.Auto, AxisType.Explicit)[k],))
    spec, policies = (P("d"), P(None, "d"))[k], jax.checkpoint_policies
    policy = (policies.nothing_saveable, policies.everything_saveable)[k]
    inner, table = (
        jax.jit(lambda x: jnp.sin(x) * 2),
        np.arange(4000.0) * (np.arange(4000) != 2500 + k),
    )
    shard = partial(jax.shard_map, mesh=flat, in_specs=P("d"))
    functions = [
        lambda x: lax.cond(x[0, 0] > 0, lambda: x + k, lambda: x),
        lambda x: lax.switch(x[0, 0].astype("i"), [jnp.sin, jnp.cos][:: (1, -1)[k]], x),
        lambda x: lax.while_loop(lambda x: x[0, 1] < 5 + k, lambda x: x * 2, x),
        lambda x: lax.scan(lambda c, y: (c + y, c), x[0], x, reverse=bool(k))[1],
        lambda x: lax.scan(lambda c, y: (c + y, c), x[0], x, unroll=k + 1)[1],
        lambda x: lax.fori_loop(0, 3 + k, lambda _, x: x * x, x),
        lambda x: lax.associative_scan((jnp.add, jnp.maximum)[k], x),
        lambda x: lax.reduce(x, 0.0, lambda a, b: a + b * k, (0,)),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, k + 1), "VALID"),
        lambda x: lax.conv(x[None, None], x[None, None], (1, 1), ("SAME", "VALID")[k]),
        lambda x: jnp.dot(x, x, precision=("default", "highest")[k]),
        lambda x: jnp.dot(x, x, preferred_element_type=("float32", "bfloat16")[k]),
        lambda x: x.at[INTEGERS].get(mode=("clip", "fill")[k]),
        lambda x: x.at[INTEGERS].add(1, unique_indices=bool(k)),
        lambda x: x.at[INTEGERS].apply((jnp.sin, jnp.cos)[k]),
        lambda x: jnp.sort(x, stable=bool(k)),
        lambda x: x + table.sum(dtype="f") + jnp.sum(table * x[0, 0]),
        lambda x: x + (np.ones((4, 4), "f"), np.broadcast_to(np.float32(1), (4, 4)))[k],
        lambda x: x + (X, X.T)[k],
        lambda x: x + jnp.asarray(X + k).astype("bfloat16"),
        lambda x: x * np.array([0x7FC00000 + k], "u4").view("f")[0],
        lambda x: inner(inner(x)) if k else inner(jax.jit(inner.__wrapped__)(x)),
        lambda x: x * jax.random.normal(jax.random.key(k, impl=("threefry2x32", "rbg")[k]), (4,)),
        lambda x: jax.checkpoint(jnp.tanh, policy=policy)(x),
        lambda x: jax.checkpoint(jnp.tanh, prevent_cse=bool(k))(x),
        lambda x: lax.with_sharding_constraint(x, NamedSharding(flat, spec)),
        lambda x: jax.device_put(x, NamedSharding(flat, spec)),
        shard(lambda x: (lax.psum, lax.pmax)[k](x, "d"), out_specs=P()),
        shard(lambda x: lax.ppermute(x, "d", [(0, 1 + k)]), out_specs=P("d")),
        shard(lambda x: lax.all_gather(x, "d", axis=k, tiled=True), out_specs=P("d")),
        with_a_gradient(k),
        with_a_tangent(k),
        jax.vmap(jnp.cumsum, in_axes=k),
    ]  # fmt: skip
    for function in functions:
        yield function, {}
        yield jax.grad(lambda x, function=function: function(x).sum()), {}
    memory = NamedSharding(flat, P(), memory_kind=("device", "pinned_host")[k])
    for sharding in (NamedSharding(flat, spec), NamedSharding(square, P("a", "b")), NamedSharding(explicit, P("d")), memory):  # fmt: skip
        yield jnp.sin, {"in_shardings": sharding}
        yield jnp.sin, {"out_shardings": sharding}
    from jax.experimental.layout import Format, Layout

    layout = Format(Layout(((0, 1), (1, 0))[k]), jax.sharding.SingleDeviceSharding(devices[0]))
    yield jnp.sin, {"in_shardings": layout}
    yield jnp.sin, {"out_shardings": layout}
    yield jnp.sin, {"donate_argnums": (0,) * k}
    yield (lambda _: 1.0), {"keep_unused": bool(k)}


def program_calls():
    for at, pair in enumerate(zip(programs(0), programs(1), strict=True)):
        cases = itertools.product(pair, SETTINGS)
        yield f"program {at}", [partial(lower_a_program, *each, setting) for each, setting in cases]


def lower_a_program(function, options, setting):
    with setting():
        jax.jit(lambda x: function(x), **options).lower(X)


def compare_each_lowering():
    plain = mlir.lower_jaxpr_to_module

    def lower(name, jaxpr, **named):
        result = plain(name, jaxpr, **named)
        seen["lowerings"] += 1
        try:
            key = jaxprs.short_key({"name": name, "jaxpr": jaxpr, **named})
        except (UncacheableError, AttributeError) as refusal:
            seen["refused"][str(refusal)] += 1
            return result
        digest = modules.summary_of(result.module).digest
        if seen["modules"].setdefault(key, digest) != digest:
            seen["clashes"].append(str(jaxpr)[:500])
        return result

    mlir.lower_jaxpr_to_module = lower


def main(part, parts):
    jax.config.update("jax_num_cpu_devices", 4)
    warnings.simplefilter("ignore")
    compare_each_lowering()
    for name, calls in (*library_calls(), *program_calls()):
        if zlib.crc32(name.encode()) % int(parts) != int(part):
            continue
        before = seen["lowerings"]
        for call in calls:
            with contextlib.suppress(Exception):  # most functions take few of the arguments
                call()
        seen["never lowered"] += [name] if seen["lowerings"] == before else []
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])

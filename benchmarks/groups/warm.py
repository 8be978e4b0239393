"""A hit on one machine, beside the runtime's own warm cache at its best settings."""

import os

from benchmarks.harness import Row, Script, race
from benchmarks.setting import PROGRAMS, RUN

# graphkey pauses Python's garbage collector while a runtime is imported. Any program could.
_PAUSED = """import importlib, runpy, sys
from graphkey._hooks.collector import importing
importing(lambda: importlib.import_module(sys.argv.pop(1)))
runpy.run_path(sys.argv.pop(1))"""


def warm_pytorch():
    for name, title, most in (
        ("small_mlp", "a small MLP", 0.5),
        ("small_bert", "a small BERT", 0.55),
    ):
        own = _folder("TORCHINDUCTOR_CACHE_DIR")
        eager = Script("eager", [PROGRAMS / f"{name}.py", "eager"])
        hit = yield from _beside(
            name, title, "torch._dynamo", own, most, eager, GRAPHKEY_DIRECT="1"
        )
        yield Row(title, hit, [eager], 1 if "BERT" in title else None)


def warm_jax():
    best = _folder("JAX_COMPILATION_CACHE_DIR") | {
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"
    }
    for name, title in (("training", "Flax training"), ("sampler", "NumPyro sampler")):
        usual = {"JAX_COMPILATION_CACHE_DIR": os.path.abspath("usual")}
        by_default = Script("its default settings", [PROGRAMS / f"{name}.py"], env=usual)
        hit = yield from _beside(name, title, "jax", best, 0.85, by_default)
        yield Row(title, hit, [by_default])


def warm_numba():
    yield from _beside("parallel", "one parallel function", "numba", _folder("NUMBA_CACHE_DIR"), 1)


def warm_triton():
    yield from _beside(
        "many_kernels", "100 Triton kernels", "triton", _folder("TRITON_CACHE_DIR"), 1
    )


def warm_extension():
    own = _folder("TORCH_EXTENSIONS_DIR") | {"TORCH_NO_COMPILER_WRAPPER": "1"}
    yield from _beside("inline", "`load_inline`", "torch", own, 1.05)


def _folder(variable):
    return {variable: os.path.abspath(variable.lower())}


def _beside(name, title, runtime, own, most, *others, **ours):
    path = PROGRAMS / f"{name}.py"
    apart = {} if runtime == "jax" else own  # JAX's cache is off unless a program asks for it
    hit = Script("graphkey", [*RUN, path], env=apart | ours)
    warm = Script("its own warm cache", [path], env=own)
    paused = Script("its own, with the collector paused", ["-c", _PAUSED, runtime, path], env=own)
    race(hit, warm, paused, *others, rounds=3, warm_up=2)
    assert hit.printed[-1]["answer"] == warm.printed[-1]["answer"]
    yield Row(title, hit, [warm], most)
    yield Row(title, hit, [paused])
    return hit

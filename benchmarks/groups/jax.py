"""JAX: unchanged programs of many small compiles, and a cache that holds very many."""

import importlib.util
import os

from benchmarks.harness import Call, Program, Row, Script, Start, in_child, race
from benchmarks.setting import PROGRAMS, RUN, delayed, emptying, s3_environment, signing

_SMALL = """
from graphkey import plugin
class Small(plugin.Job):
    numerous, subject = True, plugin.Subject("small", "test")
    def key(self): return plugin.Key({"n": "one"}, {})
    def build(self, draft): return (draft.folder / "code").write_bytes(bytes(4000))
    def load(self, entry): return open(entry.file("code"), "rb").read()
start = lambda: plugin.intercept(Small, None, None)
"""


def _own(folder):
    return {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def jax():
    with s3_environment() as aws, delayed(aws, 0.03) as slow:
        for name, title in (("sampler", "NumPyro sampler"), ("training", "Flax training")):
            yield from _program(PROGRAMS / f"{name}.py", title, aws, slow)


def _program(path, title, aws, slow):
    def script(name, *arguments, empty=(), **env):
        return Script(name, [*arguments, path], emptying(*empty), env=env)

    remote = signing() | {"GRAPHKEY_REMOTE": f"s3://models/{path.stem}"}
    miss, own_miss, plain = race(
        script("graphkey", *RUN, empty=["cache"]),
        script("JAX's own cache", empty=["own"], **_own("own")),
        script("no cache"),
        rounds=2,
        warm_up=0,
    )
    script("graphkey", *RUN, empty=["new"], GRAPHKEY_DIR="new", **remote, **aws).once()
    hits = [
        script("graphkey", *RUN),
        script("JAX's own cache", **_own("own")),
        script("graphkey", *RUN, empty=["new"], GRAPHKEY_DIR="new", **remote, **slow),
    ]
    hit, own_hit, fetched = race(*hits, rounds=3, warm_up=0)
    assert len({each.printed[0]["answer"] for each in (plain, miss, *hits)}) == 1
    yield Start(f"JAX: {title}", plain, own_hit, hit, fetched)
    yield Row(f"{title}, a hit", hit, [own_hit], 0.85)
    yield Row(f"{title}, a miss", miss, [own_miss], 1.3)
    hit.name = "a local hit"
    yield Row(
        f"{title}, a new machine, S3 at 30 ms, after the imports",
        fetched["last"],
        [hit["last"]],
        1.6,
    )
    if importlib.util.find_spec("s3fs"):
        own = _own(f"s3://models/own-{path.stem}")
        script("JAX's own cache", **own, **aws).once()
        [theirs] = race(script("JAX's own cache there", **own, **slow), rounds=1, warm_up=0)
        yield Row(f"{title}, a new machine, S3 at 30 ms", fetched, [theirs])


def small_entries():
    for count in (100, 100_000):
        code = "import sys, benchmarks.fixtures as f; f.many_entries(*sys.argv[1:])"
        in_child(code, count, f"small-{count}")
        in_child(f"import os; os.environ['GRAPHKEY_DIR'] = 'small-{count}'\n{_SMALL}start()")
    os.sync()
    many, few = race(
        Call("graphkey", _SMALL, "start()", env={"GRAPHKEY_DIR": "small-100000"}),
        Call("100 entries", _SMALL, "start()", env={"GRAPHKEY_DIR": "small-100"}),
        rounds=501,
    )
    yield Row("a hit among 100,000 small entries", many, [few], 1.1)
    listing = Program("graphkey", ["-m", "graphkey", "cache", "ls"], env=many.env)
    yield f"`cache ls` of 100,000 entries takes {race(listing, rounds=3)[0].median:.1f} s (target: 10)."

"""Starts on caches that are crowded, full or too small, and on other CPUs."""

import sys
from pathlib import Path

from benchmarks.harness import Amount, Contender, FirstCall, Program, Row, race
from benchmarks.setting import FEEDS, TITLES, ours, real

NEW_MODELS = """
import itertools
from tests.support.models import scaler
factors = itertools.count(1)
def fill(count):
    for _ in range(count):
        graphkey.InferenceSession(scaler(next(factors)).SerializeToString())
"""
# A compile of three seconds, whose artifact does not fit on the disk.
STARTER = """
import sys, time, graphkey
def build(folder):
    time.sleep(3)
    return bytes(2_000_000)
cache = graphkey.Cache("full")
cache.get_or_build(cache.key(sys.argv[1], "slow"), build)
"""


def crowded():
    def missing(name, entries, before="", **env):
        before += "; model = scaler(next(factors)).SerializeToString()"
        timed = (
            "kept = graphkey.InferenceSession(model); assert kept.cache_result.outcome == 'miss'"
        )
        return ours(
            timed,
            before.lstrip("; "),
            f"{NEW_MODELS}fill({entries})",
            name,
            GRAPHKEY_DIR=name,
            **env,
        )

    empty, many, full = race(
        missing("an empty cache", 1, "graphkey.Cache().clear()"),
        missing("many", 1500),
        missing("at its limit", 1500, GRAPHKEY_MAX_SIZE="8M"),
        rounds=301,
    )
    yield Row("a miss among 1,500 entries", many, [empty], 1.4)
    # Evictions come in batches, which a median would hide.
    for each in (
        full,
        empty := Contender(empty.name, seconds=empty.seconds, peak_bytes=empty.peak_bytes),
    ):
        each.seconds = [sum(each.seconds[at : at + 100]) / 100 for at in range(0, 300, 100)]
    yield Row("a miss on a cache at its limit, mean of 100", full, [empty], 2)

    path = real("minilm")
    us, plain = race(
        Program("graphkey", ["-c", f"import graphkey, logging; logging.disable(); graphkey.InferenceSession({path!r})"], env={"GRAPHKEY_MAX_SIZE": "10M", "GRAPHKEY_DIR": "small"}),
        Program("no cache", ["-c", f"import onnxruntime; onnxruntime.InferenceSession({path!r})"]),
        rounds=5,
    )  # fmt: skip
    yield Row(
        "peak memory, a model over the size limit",
        Amount("graphkey", us.peak_bytes),
        [Amount("no cache", plain.peak_bytes)],
        1.1,
    )

    Path("full").mkdir()
    Path("starter.py").write_text(STARTER)

    def starters(name, count):
        """On a disk of 1 MB, in a mount namespace of their own."""
        each = f"{sys.executable} starter.py {path} 2>/dev/null & "
        script = f"mount -t tmpfs -o size=1m,mode=700 none full && {{ {each * count} wait; }}"
        return Program(
            name,
            ["-c", f"import os; os.execvp('unshare', ['unshare', '-rm', 'sh', '-c', {script!r}])"],
        )

    eight, one = race(starters("graphkey", 8), starters("one starter", 1), rounds=3, warm_up=0)
    yield Row("eight starters on a full disk, until all are ready", eight, [one])


def portable():
    for name in ("minilm", "john", "resnet"):
        title, path = TITLES.get(name, "ResNet-50"), real(name)
        setup, start = (
            "import graphkey; graphkey.InferenceSession",
            f"kept = graphkey.InferenceSession({path!r})",
        )
        everywhere = {"GRAPHKEY_TARGET": "portable"}
        us, native, plain = race(
            FirstCall("graphkey", setup, start, env=everywhere),
            FirstCall("a native hit", setup, start),
            FirstCall("no cache", "import onnxruntime", start.replace("graphkey", "onnxruntime")),
            rounds=7,
            warm_up=1,
        )
        # The time at which it would keep 70% of a native hit's saving.
        most = (plain.median - 0.7 * (plain.median - native.median)) / native.median
        yield Row(f"session from a portable hit, {title}", us, [native], most)
        feeds = (
            FEEDS
            if name == "minilm"
            else f"import benchmarks.fixtures as f; feeds = f.inputs({name!r})\n"
        )
        pair = [
            ours(
                "for _ in range(3): session.run(None, feeds)",
                "time.sleep(0.1)",
                f"import time\n{feeds}{start}; session = kept",
                who,
                **env,
            )
            for who, env in (("graphkey", everywhere), ("a native hit", {}))
        ]
        race(*pair, rounds=15)
        yield Row(f"three runs of a portable session, {title}", pair[0], pair[1:], 1.05)

"""Native extensions. FlashInfer needs nvcc, `CUDA_HOME` and the stub of `libcuda`, and no GPU."""

import os
import shutil

from benchmarks.harness import Row, Script, Start, race
from benchmarks.setting import PROGRAMS, emptying, five_ways


def load_inline():
    ways = five_ways(
        "inline.py", "TORCH_EXTENSIONS_DIR", 7, {"PATH": ""}, TORCH_NO_COMPILER_WRAPPER="1"
    )
    cold, miss, warm, hit, fetched = ways
    yield Start("extension: `load_inline`", cold, warm, hit, fetched)
    yield Row("`load_inline` on a new machine", fetched, [warm], 1.15)
    yield Row("`load_inline`, a miss", miss, [cold], 1.15)
    if shutil.which("ccache"):
        folders = {"CCACHE_DIR": os.path.abspath("ccache"), "TORCH_EXTENSIONS_DIR": "new"}
        peer = Script("a warm ccache", [PROGRAMS / "inline.py"], emptying("new"), env=folders)
        yield Row("`load_inline` in a new container", fetched, race(peer, rounds=3), 1)


def flashinfer():
    variables = {"FLASHINFER_CUDA_ARCH_LIST": "9.0", "FLASHINFER_LOGGING_LEVEL": "error"}
    cold, miss, warm, hit, fetched = five_ways(
        "paging.py", "FLASHINFER_WORKSPACE_BASE", 3, **variables
    )
    yield Start("extension: FlashInfer's `page`", cold, warm, hit, fetched)
    yield Row(
        "a FlashInfer module on a new machine, after the imports",
        fetched["last"],
        [cold["last"]],
        1 / 50,
    )
    yield Row("a FlashInfer module, a miss", miss, [cold], 1.15)

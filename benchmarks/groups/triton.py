"""Triton. Its kernels are compiled for a named card, so only `on_a_gpu` needs one."""

from benchmarks.groups.pytorch import llama
from benchmarks.harness import Row, Start
from benchmarks.setting import five_ways


def triton():
    cold, miss, warm, hit, fetched = five_ways("many_kernels.py", "TRITON_CACHE_DIR", 7)
    assert fetched.printed[0]["programs"] == []
    yield Start("Triton: 100 kernels", cold, warm, hit, fetched)
    yield Row("100 Triton kernels on a new machine", fetched, [warm], 1.25)
    yield Row("100 Triton kernels, a miss", miss, [cold], 1.15)


def on_a_gpu():
    *_, warm, hit, _ = five_ways("tuned.py", "TRITON_CACHE_DIR", 3)
    yield Row("an autotuned kernel's first launch", hit["last"], [warm["last"]], 1 / 10)
    yield from (row for row in llama("cuda", 1 / 5) if isinstance(row, Row))

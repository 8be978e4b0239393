"""Numba: two libraries, used as their manuals begin."""

from benchmarks.harness import Row, Start
from benchmarks.setting import five_ways


def umap():
    yield from _program("umap_fit.py", "umap-learn fits")


def librosa():
    yield from _program("beats.py", "librosa tracks beats")


def _program(file, title):
    cold, miss, warm, hit, fetched = five_ways(file, "NUMBA_CACHE_DIR", 3, PYTHONWARNINGS="ignore")
    yield Start(f"Numba: {title}", cold, warm, hit, fetched)
    yield Row(f"{title}, on a new machine", fetched, [warm], 1.1)
    yield Row(f"{title}, a miss", miss, [cold], 1.15)

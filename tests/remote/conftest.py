import itertools
import threading

import pytest

import graphkey
from graphkey._remote.signatures import generate_keys
from tests.support.models import factor_of


@pytest.fixture
def machine(tmp_path):
    """Makes caches that have nothing in common but the remote."""
    numbers = itertools.count()
    return lambda **settings: graphkey.Cache(tmp_path / f"machine-{next(numbers)}", **settings)


@pytest.fixture
def started():
    """Compiles, waits for any upload, and says how it went."""

    def start(cache, model):
        before = set(threading.enumerate())
        result = cache.compile(model)
        for thread in set(threading.enumerate()) - before:
            if not thread.daemon:
                thread.join()
        return result.outcome, result.tier, factor_of(result)

    return start


@pytest.fixture
def keys(tmp_path):
    """Makes a pair, as the settings of a writer and of a reader."""

    def make(name="ours"):
        public_path, _ = generate_keys(tmp_path / f"{name}.key")
        return {"signing_key": tmp_path / f"{name}.key"}, {"trusted_keys": public_path}

    return make

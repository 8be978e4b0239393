import os

# Before any runtime is imported; child processes inherit them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["DO_NOT_TRACK"] = "1"
os.environ["CI"] = "true"  # the only switch that openvino-telemetry reads from the environment
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each test process starts a pool
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # or each tries the CPU with test builds
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # spinning threads would take the other workers' cores
os.environ["AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL"] = "O0"

import getpass
import importlib.util
import logging
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import graphkey
from graphkey._base import blob

RUNTIMES = "torch jax triton numba tvm_ffi onnxruntime openvino iree paddle".split()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_unconfigure(config):
    absent = [name for name in RUNTIMES if not importlib.util.find_spec(name)]
    if absent and not hasattr(config, "workerinput"):
        print(f"Skipped these runtimes, which are not installed: {', '.join(absent)}")


def pytest_runtest_setup(item):
    if "posix" in item.keywords and os.name == "nt":
        pytest.skip("needs a POSIX system")


@pytest.fixture(scope="session")
def inductor_folder(tmp_path_factory):
    """One for all tests and workers, as Inductor takes long to fill it with its headers."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "inductor"
    shared.mkdir(exist_ok=True)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(shared)
    return shared


@pytest.fixture(autouse=True)
def own_environment(inductor_folder):
    """Importing onnxruntime_extensions would give every later child protobuf's slow parser."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def cache_dir(own_environment, inductor_folder, tmp_path_factory, monkeypatch):
    """Every test has a cache of its own, and none sees the user's settings."""
    for name in [name for name in os.environ if name.startswith("GRAPHKEY_")]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    (home / "config.toml").touch()
    (home / "tmp").mkdir()
    if os.name == "posix":  # precompiled headers go here, whichever folder Inductor is given
        (home / "tmp" / f"torchinductor_{getpass.getuser()}").symlink_to(inductor_folder)
    monkeypatch.setenv("GRAPHKEY_CONFIG", str(home / "config.toml"))
    monkeypatch.setenv("GRAPHKEY_DIR", str(home / "cache"))
    monkeypatch.setenv("TMPDIR", str(home / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", str(home / "tmp"))
    return home / "cache"


@pytest.fixture
def cache():
    return graphkey.Cache()


@pytest.fixture
def warnings_logged(caplog):
    """A function that lists graphkey's warnings so far."""
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name == "graphkey" and record.levelno >= logging.WARNING
    ]


@pytest.fixture
def quick_settling(monkeypatch):
    """Files count as old after 30 ms, which is still longer than a tick of the kernel's clock."""
    import time

    monkeypatch.setattr(blob, "SETTLE_NS", 30_000_000)
    return lambda: time.sleep(0.05)


@pytest.fixture
def none_is_small(monkeypatch):
    """A small entry is hashed on every hit, and its hits leave no note and tidy nothing."""
    monkeypatch.setattr("graphkey._store.entries.SMALL_BYTES", 0)

"""The path of a start, and the one policy for each kind of failure."""

import sys

import numpy as np
import pytest

import graphkey
from graphkey._models.backends.registry import find_backend
from graphkey._store.entries import Store
from tests.models.pieces.test_incremental import checked, network
from tests.support import plugins
from tests.support.models import ONE, factor_of, save_scaler, scaler


class Doubler(graphkey.Backend):
    """Its artifact is a factor. `faults` says which of its methods raise what."""

    faults = {}  # noqa: RUF012
    calls = []  # noqa: RUF012

    def __getattribute__(self, name):
        if name in Doubler.faults:

            def fail(*arguments, **named):
                Doubler.calls.append(name)
                raise Doubler.faults[name]

            return fail
        return super().__getattribute__(name)

    def version(self):
        return "1"

    def build(self, request, folder):
        (folder / "factor").write_text("2")
        request.prove_against(2.0)

    def load(self, request, folder, details):
        return float((folder / "factor").read_text())

    def load_plain(self, request):
        return np.float32(2)

    def run(self, request, loaded, inputs):
        return {request.outputs[0]: inputs[request.inputs[0]] * np.float32(loaded)}


@pytest.fixture
def faults(tmp_path_factory, monkeypatch):
    monkeypatch.setitem(sys.modules, "doubler", sys.modules[__name__])
    points = {"graphkey.backends": {"doubler": "doubler:Doubler"}}
    plugins.install(tmp_path_factory.mktemp("site"), monkeypatch, points)
    monkeypatch.setattr(Doubler, "faults", {})
    monkeypatch.setattr(Doubler, "calls", [])
    return Doubler.faults


def started(cache, **arguments):
    result = cache.compile(scaler(), "doubler", **arguments)
    assert factor_of(result) == 2
    return result.outcome


@pytest.mark.parametrize(
    "method",
    "parse_options version keyed_options target needs_names key_revision cost why_pointless recipes build load describe_ports supports piece_options".split(),
)
def test_a_refusal_from_any_step_of_a_start_is_a_bypass_with_its_reason(method, faults, cache):
    faults[method] = graphkey.UncacheableError("not today")
    arguments = {"incremental": method in ("supports", "piece_options")}
    result = cache.compile(scaler(), "doubler", **arguments)
    assert (result.outcome, result.reason, factor_of(result)) == ("bypass", "not today", 2)
    assert cache.entries() == []
    faults.clear()
    assert started(cache, **arguments) == "miss"


def test_a_refusal_to_load_a_hit_gives_the_plain_model_and_removes_nothing(faults, cache):
    started(cache)
    faults["load"] = graphkey.UncacheableError("not today")
    assert isinstance(cache.compile(scaler(), "doubler").load(), np.float32)
    assert len(cache.entries()) == 1


def test_a_refusal_from_the_other_methods_does_what_the_manual_says(
    faults, cache, tmp_path, monkeypatch
):
    faults.update(dict.fromkeys(["load_plain", "how_to_load"], graphkey.UncacheableError("no")))
    assert started(graphkey.Cache(disable=True)) == "bypass"
    cache.compile(scaler(), "doubler").save(tmp_path / "out")
    assert (tmp_path / "out" / "factor").exists()
    faults.clear()
    run = Doubler.run

    def only_plain(self, request, loaded, inputs):
        if not isinstance(loaded, np.float32):
            raise graphkey.UncacheableError("no")
        return run(self, request, loaded, inputs)

    monkeypatch.setattr(Doubler, "run", only_plain)
    assert started(cache) == "bypass"  # it had an entry, but could not run it
    backend = type(find_backend("onnxruntime"))
    monkeypatch.setattr(backend, "keep", lambda *_: only_plain(None, None, None, None))
    monkeypatch.setattr(backend, "run_piece", backend.keep)
    assert checked(cache, network(["Tanh"] * 2), weights="separate") == ("miss", 1, 1)


def test_a_backend_with_no_way_at_all_is_a_bypass_whose_load_says_why(faults, cache):
    faults.update(dict.fromkeys(["load_plain", "build"], graphkey.UncacheableError("never")))
    result = cache.compile(scaler(), "doubler")
    assert (result.outcome, result.reason) == ("bypass", "never")
    with pytest.raises(graphkey.UncacheableError, match="never"):
        result.run({"x": ONE})


def test_what_is_unsupported_is_remembered_for_an_hour_and_then_for_a_week_by_the_stores_clock(
    faults, cache, monkeypatch
):
    faults["build"] = RuntimeError("cannot save")
    for day, builds in ((0, 1), (0.04, 1), (0.05, 2), (7, 2), (8, 3), (9, 3)):
        monkeypatch.setattr(Store, "clock", staticmethod(lambda day=day: 1e9 + day * 86400))
        assert (started(cache), len(Doubler.calls)) == ("bypass", builds)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("Exception during initialization: std::bad_alloc"),
        RuntimeError("pthread_create failed, error code: 11"),
        OSError(24, "Too many open files"),
        RuntimeError("g++: fatal error: Killed signal terminated program cc1plus"),
    ],
    ids=repr,
)
def test_what_is_transient_is_not_remembered(error, faults, cache):
    faults["build"] = error
    assert started(cache) == "bypass"
    faults.clear()
    assert started(cache) == "miss"


def test_a_callers_bad_option_gets_its_error_and_costs_no_entry(cache, tmp_path):
    path, options = save_scaler(tmp_path), graphkey.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op_thread_affinities", "1;2;3")
    for expected in ("miss", "hit"):
        with pytest.raises(Exception, match="affinit"):
            graphkey.InferenceSession(path, options)
        assert graphkey.InferenceSession(path).cache_result.outcome == expected


def test_ages_are_measured_by_the_stores_clock(cache, monkeypatch):
    monkeypatch.setattr(Store, "clock", staticmethod(lambda: 1e9))
    cache.compile(scaler())
    assert (cache.entries()[0].last_used, cache.prune(max_age="1d").entries) == (1e9, [])
    monkeypatch.setattr(Store, "clock", staticmethod(lambda: 1e9 + 2 * 86400))
    assert len(cache.prune(max_age="1d").entries) == 1

"""Events, OpenTelemetry, Prometheus, and the time saved."""

import json
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

import graphkey
from graphkey._core import report
from tests.support.models import factor_of, layers, save, save_scaler, scaler
from tests.support.processes import cli, cli_json, python


def test_a_subscriber_hears_of_each_start_until_it_ends_that(cache, tmp_path, warnings_logged):
    path, events = save_scaler(tmp_path), []
    ends = [graphkey.subscribe(lambda event: 1 / 0), graphkey.subscribe(events.append)]
    try:
        session = graphkey.InferenceSession(path)
        hit = cache.compile(path)
        graphkey.Cache(disable=True).compile(path)
    finally:
        for end in ends * 2:
            end()
    cache.compile(path)
    assert factor_of(session) == 2
    assert [event.outcome for event in events] == ["miss", "hit", "bypass"]
    assert (events[1].direct, bool(events[1].program)) == (False, True)
    assert events[1][:8] == (
        str(path),
        "onnxruntime",
        "hit",
        hit.reason,
        hit.key,
        "local",
        hit.seconds,
        hit.seconds_saved,
    )
    assert (
        warnings_logged()
        == ["graphkey: a subscriber failed: ZeroDivisionError: division by zero"] * 3
    )


OPENTELEMETRY = """
import json, sys, graphkey
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

graphkey.InferenceSession(sys.argv[1])  # before the providers are set
spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
with trace.get_tracer("app").start_as_current_span("boot"):
    result = graphkey.InferenceSession(sys.argv[1]).cache_result
start, boot = spans.get_finished_spans()
assert start.parent.span_id == boot.context.span_id
assert abs((start.end_time - start.start_time) / 1e9 - result.seconds) < 1e-6
[scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
points = {metric.name: json.loads(metric.data.data_points[0].to_json()) for metric in scope.metrics}
print(json.dumps([start.name, dict(start.attributes), result.key, points]))
"""


def test_each_start_is_a_span_with_metrics(tmp_path):
    done = python(OPENTELEMETRY, save_scaler(tmp_path))
    name, attributes, key, points = json.loads(done.stdout)
    assert (name, attributes["graphkey.outcome"], attributes["graphkey.key"]) == (
        "graphkey.start",
        "hit",
        key,
    )
    assert set(points) == {"graphkey.starts", "graphkey.start.duration", "graphkey.time_saved"}
    assert (
        points["graphkey.starts"]["value"],
        points["graphkey.starts"]["attributes"]["graphkey.cause"],
    ) == (1, "local")
    assert sum(bound < 1 for bound in points["graphkey.start.duration"]["explicit_bounds"]) > 4
    assert done.stderr == ""


def test_a_program_without_opentelemetry_never_imports_it(tmp_path):
    code = "import sys, graphkey; graphkey.InferenceSession(sys.argv[1]); print([m for m in sys.modules if 'telemetry' in m])"
    assert python(code, save_scaler(tmp_path)).stdout == "[]\n"


def test_statistics_are_kept_for_each_model_and_read_by_prometheus(cache, tmp_path):
    odd = save_scaler(tmp_path, 3, name="a{b},c.onnx")
    for path in (save_scaler(tmp_path), odd, odd, odd):
        cache.compile(path)
    key = cache.key(scaler(), 'x"y\\z\n')
    cache.get_or_build(key, lambda folder: b"code")
    found = {(m.model, m.backend): (m.hits, m.miss_reasons) for m in cache.stats().models}
    assert found[str(odd), "onnxruntime"] == (2, {"weights": 1})
    families = text_string_to_metric_families(cli("cache", "stats", "--prometheus").stdout)
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert samples["graphkey_hits_total",] == 2
    assert samples["graphkey_misses_total", "weights"] == 1
    assert samples["graphkey_model_starts_total", "onnxruntime", str(odd), "hit"] == 2
    assert samples["graphkey_model_starts_total", 'x"y\\z\\n', "the model in memory", "miss"] == 1
    assert "  other weights  " in cli("cache", "stats").stdout
    cache.clear()
    assert cli_json("cache", "stats")["models"] == []


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test says so."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(report.import_cost, "unpaid_seconds", 0.0)
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_the_time_saved_is_a_plain_start_less_the_hit_its_load_and_the_import(
    cache, clock, monkeypatch
):
    pytest.importorskip("openvino")
    from graphkey._runtimes.openvino import backend

    def taking(seconds, function):
        return lambda *arguments: (clock(seconds), function(*arguments))[1]

    monkeypatch.setattr(backend, "compile_natively", taking(10, backend.compile_natively))
    monkeypatch.setattr(backend, "import_mapped", taking(2, backend.import_mapped))
    assert cache.compile(scaler(), "openvino").seconds_saved == 0
    report.import_cost.unpaid_seconds += 9
    assert [cache.compile(scaler(), "openvino").seconds_saved for _ in "123"] == [0, 7, 8]
    assert (cache.stats().seconds_saved, cache.stats().seconds_lost) == (15, 2)


def test_saving_the_artifact_is_no_part_of_a_plain_start(cache, tmp_path, monkeypatch):
    from graphkey._runtimes.onnxruntime import splitting
    from graphkey._store.entries import Store

    split = splitting.split_weights
    monkeypatch.setattr(splitting, "split_weights", lambda *a: (time.sleep(1), split(*a)))
    key = cache.compile(save(layers(), tmp_path / "m.onnx")).key
    manifest = Store.open(cache._settings).read(key).manifest
    assert 0 < manifest.plain_seconds < manifest.compile_seconds + manifest.load_seconds - 1


def test_models_from_temporary_names_do_not_grow_the_counts_without_end(
    cache, tmp_path, monkeypatch
):
    monkeypatch.setattr("graphkey._core.report.MOST_MODELS", 10)
    for number in range(40):
        cache.compile(save_scaler(tmp_path, name=f"{number}.onnx"))
    assert (len(cache.stats().models) <= 11, cache.stats().hits) == (True, 39)

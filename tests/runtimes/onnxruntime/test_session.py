import gc
import json
import shutil
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkey
from tests.support.disguises import annotate, disguised, rename
from tests.support.models import (
    ONE,
    assert_same_outputs,
    factor_of,
    inputs_for,
    parse,
    real_inputs,
    real_model,
    save,
    save_scaler,
    scaler,
    shared_models,
)  # fmt: skip
from tests.support.processes import python


def outcome(*arguments, **named):
    return graphkey.InferenceSession(*arguments, **named).cache_result.outcome


def observed(session):
    metadata = session.get_modelmeta()
    lists = (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
    return (
        [[(item.name, item.type, item.shape) for item in items] for items in lists],
        {name: getattr(metadata, name) for name in dir(metadata) if not name.startswith("_")},
        session.get_providers(),
        session.get_provider_options(),
        session.get_session_options().graph_optimization_level,
        (session._model_path, session._model_bytes, session._enable_fallback),
    )


def options_with(**config):
    options = graphkey.SessionOptions()
    for name, value in config.items():
        options.add_session_config_entry(name, value)
    return options


def test_a_model_hits_after_a_rename_as_bytes_and_with_other_internal_names(tmp_path):
    path = save_scaler(tmp_path)
    assert outcome(path) == "miss"
    moved = path.rename(tmp_path / "moved.bin")
    for source in (
        str(moved),
        moved.read_bytes(),
        scaler(),
        disguised(scaler()).SerializeToString(),
    ):
        session = graphkey.InferenceSession(source)
        assert (session.cache_result.outcome, factor_of(session)) == ("hit", 2.0)
        assert isinstance(session, onnxruntime.InferenceSession)


def test_a_hit_reports_the_metadata_and_path_of_the_callers_file(tmp_path):
    twin = save(disguised(scaler(), rename, annotate), tmp_path / "twin.onnx")
    assert outcome(twin) == "miss"
    for source in (twin, save_scaler(tmp_path), twin.read_bytes()):
        cached = graphkey.InferenceSession(source)
        assert cached.cache_result.outcome == "hit"
        assert observed(cached) == observed(onnxruntime.InferenceSession(source))


@pytest.mark.parametrize("path", shared_models() + shared_models("*.ort"))
def test_a_shared_model_behaves_as_it_does_without_the_cache(path, warnings_logged):
    onnxruntime.set_seed(1)
    try:
        plain = onnxruntime.InferenceSession(path)
    except Exception as error:
        with pytest.raises(type(error)):
            graphkey.InferenceSession(path)
        return
    assert outcome(path) == "miss"
    onnxruntime.set_seed(1)
    cached = graphkey.InferenceSession(path)
    assert cached.cache_result.outcome == "hit"
    assert observed(cached) == observed(plain)
    assert warnings_logged() == []
    if (feeds := inputs_for(plain)) is None or "dmmha" in path.name or "packed_att" in path.name:
        return  # made-up lengths send those attention kernels past the ends of their buffers
    try:
        expected = plain.run(None, feeds)
    except Exception as error:
        with pytest.raises(type(error)):
            cached.run(None, feeds)
    else:
        assert_same_outputs(cached.run(None, feeds), expected)


@pytest.mark.real_models
@pytest.mark.parametrize("name", ["minilm", "minilm_quantized", "john", "ljspeech"])
def test_a_real_model_misses_hits_and_hits_under_another_name(name, tmp_path):
    path = real_model(name)
    expected = onnxruntime.InferenceSession(path).run(None, real_inputs(name))
    copy = shutil.copyfile(path, tmp_path / "other.onnx")
    for source, wanted in ((path, "miss"), (path, "hit"), (copy, "hit")):
        session = graphkey.InferenceSession(source)
        assert session.cache_result.outcome == wanted
        assert_same_outputs(session.run(None, real_inputs(name)), expected)


@pytest.mark.real_models
def test_two_voices_share_their_structure_and_nothing_else():
    john, ljspeech = (graphkey.fingerprint(real_model(name)) for name in ("john", "ljspeech"))
    assert john.structure == ljspeech.structure
    assert john.computation != ljspeech.computation
    assert john.model != ljspeech.model


def test_set_providers_and_io_binding_work_on_a_hit(tmp_path):
    path = save_scaler(tmp_path)
    outcome(path)
    session = graphkey.InferenceSession(path)
    session.set_providers(["CPUExecutionProvider"])
    assert session.cache_result.outcome == "hit"
    binding = session.io_binding()
    binding.bind_cpu_input("x", ONE)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert (binding.copy_outputs_to_cpu()[0] == 2).all()


@pytest.mark.parametrize("disabled", "01")
def test_a_deleted_session_is_freed_at_once_and_its_outputs_outlive_it(disabled, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_DISABLE", disabled)
    model = parse("g () => (float[4096] y) {}", initializers={"y": np.full(4096, 3, "f")})
    outcome(model)
    gc.disable()
    try:
        session = graphkey.InferenceSession(model)
        [y], native = session.run(None, {}), weakref.ref(session._sess)
        del session
        assert native() is None
    finally:
        gc.enable()
    assert (y == 3).all()


def test_the_callers_options_are_left_as_they_were(tmp_path):
    options = options_with()
    for _ in range(2):
        session = graphkey.InferenceSession(save_scaler(tmp_path), options)
    for seen in (options, session.get_session_options()):
        assert seen.optimized_model_filepath == ""
        assert seen.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        with pytest.raises(RuntimeError):
            seen.get_session_config_entry("session.load_model_format")


def test_threads_and_logging_take_effect_without_being_keyed(tmp_path):
    path = save_scaler(tmp_path)
    outcome(path)
    options = options_with(**{"session.intra_op.allow_spinning": "0"})
    options.intra_op_num_threads, options.log_severity_level, options.logid = 3, 3, "mine"
    session = graphkey.InferenceSession(path, options)
    native = session._sess.session_options
    assert session.cache_result.outcome == "hit"
    assert (native.intra_op_num_threads, native.log_severity_level, native.logid) == (3, 3, "mine")
    assert native.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_options_that_change_the_artifact_are_keyed(tmp_path):
    path = save_scaler(tmp_path)
    basic = options_with()
    basic.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    variants = [
        {},
        {"sess_options": basic},
        {"sess_options": options_with(**{"optimization.enable_gelu_approximation": "1"})},
        {"sess_options": options_with(**{"of.a.later.release": "1"})},
        {"disabled_optimizers": ["ConstantFolding"]},
    ]
    assert [outcome(path, **variant) for variant in variants] == ["miss"] * len(variants)
    assert [outcome(path, **variant) for variant in variants] == ["hit"] * len(variants)
    assert outcome(path, providers=["CPUExecutionProvider"]) == "hit"


def test_a_file_that_an_option_names_counts_by_content(tmp_path):
    path, named = save_scaler(tmp_path), tmp_path / "table.txt"
    outcomes = []
    for content in "aab":
        named.write_text(content)
        outcomes.append(outcome(path, options_with(**{"my.table": str(named)})))
    assert outcomes == ["miss", "hit", "miss"]


def test_dimension_overrides_never_share_an_entry(tmp_path):
    path = save_scaler(tmp_path)
    for size, expected in ((1, "miss"), (5, "miss"), (1, "hit")):
        options = options_with()
        options.add_free_dimension_override_by_name("batch", size)
        session = graphkey.InferenceSession(path, options)
        assert (session.cache_result.outcome, session.get_inputs()[0].shape) == (
            expected,
            [size, 512],
        )


def test_an_added_initializer_applies_on_a_hit_and_ties_the_key_to_names(tmp_path):
    def session_with(source, value):
        options = options_with()
        options.add_initializer("w", onnxruntime.OrtValue.ortvalue_from_numpy(value * ONE[0]))
        session = graphkey.InferenceSession(source, options)
        return session.cache_result.outcome, factor_of(session)

    path = save_scaler(tmp_path)
    assert [session_with(path, v) for v in (7, 7, 8)] == [("miss", 7), ("hit", 7), ("miss", 8)]
    assert session_with(disguised(scaler(), rename), 7) == ("miss", 2)


def test_a_profile_has_the_callers_node_names(tmp_path):
    for model in (scaler(), disguised(scaler(), rename)):
        options = options_with()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        session = graphkey.InferenceSession(model, options)
        factor_of(session)
        with open(session.end_profiling()) as profile:
            names = {event["name"] for event in json.load(profile)}
    assert f"{model.graph.node[0].name}_kernel_time" in names


def test_options_of_unknown_history_bypass_with_one_warning_that_names_the_fix(
    tmp_path, warnings_logged
):
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 5)
    for _ in range(2):
        session = graphkey.InferenceSession(save_scaler(tmp_path), options)
    assert (session.cache_result.outcome, session.get_inputs()[0].shape) == ("bypass", [5, 512])
    [warning] = warnings_logged()
    assert "graphkey.SessionOptions" in warning


def test_a_caller_who_asks_for_the_optimized_model_gets_it(tmp_path):
    options = options_with()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    assert outcome(save_scaler(tmp_path), options) == "bypass"
    assert onnx.load(tmp_path / "optimized.onnx").graph.node


def test_external_initializers_from_the_caller_bypass(tmp_path):
    path = save_scaler(tmp_path, external=True)
    outcome(path)
    options, value = options_with(), onnxruntime.OrtValue.ortvalue_from_numpy(9 * ONE[0])
    options.add_external_initializers(["w"], [value])
    session = graphkey.InferenceSession(path, options)
    assert (session.cache_result.outcome, factor_of(session)) == ("bypass", 9)


def test_bytes_find_their_external_data_where_onnxruntime_does(tmp_path, monkeypatch):
    data = save_scaler(tmp_path / "a", 3, external=True).read_bytes()
    save_scaler(tmp_path / "b", 4, external=True)
    monkeypatch.chdir(tmp_path / "a")
    folder = {"session.model_external_initializers_file_folder_path": str(tmp_path / "b")}
    for expected in ("miss", "hit"):
        here, there = (graphkey.InferenceSession(data, o) for o in (None, options_with(**folder)))
        assert [(s.cache_result.outcome, factor_of(s)) for s in (here, there)] == [
            (expected, 3),
            (expected, 4),
        ]


def test_a_data_folder_given_for_a_file_is_left_to_onnxruntime(tmp_path, cache):
    path = save_scaler(tmp_path / "a", 3, external=True)
    save_scaler(tmp_path / "b", 4, external=True)
    folder = {"session.model_external_initializers_file_folder_path": str(tmp_path / "b")}
    expected = factor_of(onnxruntime.InferenceSession(path, options_with(**folder)))
    cache.compile(path)
    session, result = (
        graphkey.InferenceSession(path, options_with(**folder)),
        cache.compile(path, options=folder),
    )
    assert (session.cache_result.outcome, factor_of(session)) == ("bypass", expected)
    assert (result.outcome, factor_of(result)) == ("bypass", expected)


def test_unseeded_draws_follow_set_seed_on_a_hit():
    model = parse(
        """g (float[4] x) => (float[4] a, float[4] b) {
            t = Identity(x) b = RandomNormalLike(t) a = RandomUniformLike(x) }"""
    ).SerializeToString()
    drawn = []
    for session_class in (onnxruntime.InferenceSession, *[graphkey.InferenceSession] * 2):
        onnxruntime.set_seed(7)
        session = session_class(model)
        drawn.append(session.run(None, {"x": ONE[0, :4]}))
    assert session.cache_result.outcome == "hit"
    assert_same_outputs(drawn[2], drawn[0])


def test_ir3_initializers_that_are_folded_away_do_not_become_inputs():
    path = onnx.__path__[0] + "/backend/test/data/light/light_squeezenet.onnx"
    assert outcome(path) == "miss"
    session = graphkey.InferenceSession(path)
    assert session.cache_result.outcome == "hit"
    assert observed(session) == observed(onnxruntime.InferenceSession(path))


def test_a_model_that_cannot_be_saved_is_not_tried_at_each_start(monkeypatch):
    # `.ort` has no optional type, and ONNX would change the draws.
    model = parse(
        """g (optional(float[2]) x) => (float[2] y) {
            t = OptionalGetElement(x) y = RandomNormalLike(t) }"""
    )
    first = graphkey.InferenceSession(model).cache_result
    assert (first.outcome, first.reason[:18]) == ("bypass", "it cannot be saved")
    monkeypatch.setattr("graphkey._runtimes.onnxruntime.optimized._save", pytest.fail)
    second = graphkey.InferenceSession(model)
    assert second.cache_result.reason == first.reason
    assert second.run(None, {"x": ONE[0, :2]})[0].shape == (2,)


def test_what_onnxruntime_refuses_gets_its_own_error_even_if_a_twin_is_cached(tmp_path):
    outcome(scaler())
    clash = scaler()
    clash.graph.node[0].name = clash.graph.node[1].name = "same"
    (tmp_path / "page.onnx").write_text("<html>")
    for source in (clash.SerializeToString(), tmp_path / "absent.onnx", tmp_path / "page.onnx", 3):
        with pytest.raises(Exception) as plain:
            onnxruntime.InferenceSession(source)
        with pytest.raises(plain.type) as cached:
            graphkey.InferenceSession(source)
        assert str(cached.value) == str(plain.value)


def test_a_bug_in_the_cache_still_gives_a_session(tmp_path, monkeypatch, warnings_logged):
    monkeypatch.setattr("graphkey._models.caching.job.key_for", lambda *_: 1 / 0)
    assert factor_of(graphkey.InferenceSession(save_scaler(tmp_path))) == 2
    assert len(warnings_logged()) == 1


def test_a_library_of_custom_operators_counts_by_its_content(tmp_path):
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    rebuilt = shutil.copy(library, tmp_path / "rebuilt.so")
    with open(rebuilt, "ab") as file:
        file.write(b"another build")
    model = parse(
        "g (string[1] x) => (string[1] y) { y = ai.onnx.contrib.StringUpper(x) }",
        imports=', "ai.onnx.contrib" : 1',
    )
    code = """
        import sys, graphkey
        options = graphkey.SessionOptions()
        options.register_custom_ops_library(sys.argv[2])
        session = graphkey.InferenceSession(sys.argv[1], options)
        print(session.cache_result.outcome, *session.run(None, {"x": ["ab"]})[0])"""
    path, libraries = save(model, tmp_path / "m.onnx"), (library, library, rebuilt)
    printed = [python(code, path, each).stdout.strip() for each in libraries]
    assert printed == ["miss AB", "hit AB", "miss AB"]


@pytest.mark.parametrize("external", [False, True])
def test_a_hit_is_silent_and_imports_nothing_heavy(external, tmp_path, quick_settling):
    path = save_scaler(tmp_path, external=external)
    quick_settling()
    assert [outcome(path) for _ in "12"] == ["miss", "hit"]
    code = """
        import sys, onnxruntime
        before = set(sys.modules)
        import graphkey
        assert graphkey.InferenceSession(sys.argv[1]).cache_result.outcome == "hit"
        heavy = {"onnx", "onnx_ir", "click", "rich", "filelock", "google.protobuf"}
        print(*(heavy | {"dataclasses", "logging", "pathlib", "shutil"} - before) & set(sys.modules))"""
    done = python(code, path)
    assert (done.stdout.strip(), done.stderr) == ("", "")

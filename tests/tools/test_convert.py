import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import graphkey
from tests.support import cases, disguises
from tests.support.models import (
    SHARED,
    factor_of,
    needs_shared,
    parse,
    save_scaler,
    scaler,
    shared_models,
    sparse,
)
from tests.support.processes import cli, cli_json, error_line


def forms(name):
    """The shared .onnx and .ort of a model, each also converted there and back."""
    for suffix in ("", ".ort"):
        data = (SHARED / (name + suffix)).read_bytes()
        for _ in range(3):
            yield data
            data = graphkey.convert(data, verify=True).data


@needs_shared
def test_the_loop_with_outer_initializers_loads_in_every_form():
    for data in forms("ort_github_issue_4031.onnx"):
        session = onnxruntime.InferenceSession(data)
        assert session.run(None, {"state_var_in": np.float32([123])})[0].tolist() == [125.0]


@needs_shared
def test_ml_operators_survive():
    for data in forms("sklearn_bin_voting_classifier_soft.onnx"):
        session = onnxruntime.InferenceSession(data)
        labels, chances = session.run(None, {"input": np.float32([[0, 1], [1, 1], [2, 0]])})
        assert list(labels) == ["A"] * 3
        assert [row["A"] for row in chances] == pytest.approx(
            [0.572734, 0.596016, 0.656315], abs=1e-6
        )


@needs_shared
def test_an_overridable_sparse_initializer_survives():
    for data in forms("ort_minimal_test_models/sparse_initializer_handling.onnx"):
        assert [
            i.name for i in onnxruntime.InferenceSession(data).get_overridable_initializers()
        ] == ["x"]
        if data[4:8] != b"ORTM":
            assert [
                s.values.name for s in onnx.load_from_string(data).graph.sparse_initializer
            ] == ["x"]


def test_sparse_initializers_and_metadata_come_back():
    model = disguises.disguised(
        parse("g (float[9] x) => (float[9] y) { y = Add(x, w) }"), disguises.annotate
    )
    model.graph.sparse_initializer.append(sparse("w", np.eye(9, dtype="f")[4]))
    back = onnx.load_from_string(graphkey.convert(graphkey.convert(model).data).data)
    assert back.graph.sparse_initializer[0].indices.data_type == onnx.TensorProto.INT64
    assert graphkey.fingerprint(back).computation == graphkey.fingerprint(model).computation
    for field in ("metadata_props", "doc_string", "producer_name", "model_version"):
        assert getattr(back, field) == getattr(model, field)


def test_duplicate_initializers_warn_and_do_not_abort(warnings_logged):
    model = parse("g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    model.graph.initializer.extend(numpy_helper.from_array(np.float32([n]), "w") for n in (1, 2))
    session = onnxruntime.InferenceSession(graphkey.convert(model, verify=True).data)
    assert session.run(None, {"x": np.float32([0])})[0] == 2
    assert len(warnings_logged()) == 1


# Even at level none, onnxruntime inlines functions, moves casts and copies DequantizeLinear nodes.
REWRITTEN_ON_LOAD = {
    "function_with_variadics.onnx",
    "attention_mask1d_fp16.onnx",
    "attention_no_mask_fp16.onnx",
    "test_cast_back_to_back_non_const_mixed_types_origin.onnx",
    "nhwc_resize_sizes_opset18.quant.onnx",
    "qdq_with_multi_consumer_dq_nodes.onnx",
    "qdq_with_multi_consumer_q_dq_axis.onnx",
}


@pytest.mark.parametrize("path", shared_models())
def test_an_unoptimized_ort_has_its_sources_computation_and_converts_back(path):
    try:
        data = graphkey.convert(path, level="none").data
    except graphkey.GraphkeyError:
        pytest.skip("onnxruntime cannot save it")
    back = graphkey.convert(data).data
    onnxruntime.InferenceSession(back)
    assert graphkey.fingerprint(back).computation == graphkey.fingerprint(data).computation
    assert path.name in REWRITTEN_ON_LOAD or graphkey.diff(path, data).findings == []


@pytest.mark.parametrize("path", shared_models("*.ort"))
def test_we_read_what_onnxruntimes_own_schema_reader_reads(path):
    pytest.importorskip("onnxruntime.tools.ort_format_model")
    from ort_flatbuffers_py.fbs.InferenceSession import InferenceSession

    theirs = InferenceSession.GetRootAs(path.read_bytes(), 0).Model().Graph()
    ours = onnx.load_from_string(graphkey.convert(path).data).graph
    nodes = [theirs.Nodes(index) for index in range(theirs.NodesLength())]
    assert sorted((n.op_type, len(n.attribute)) for n in ours.node) == sorted(
        (n.OpType().decode(), n.AttributesLength()) for n in nodes
    )
    tensors = [theirs.Initializers(index) for index in range(theirs.InitializersLength())]
    assert {t.name: t.raw_data for t in ours.initializer} == {
        t.Name().decode(): t.RawDataAsNumpy().tobytes() if t.RawDataLength() else b""
        for t in tensors
    }


def test_a_failed_verification_writes_nothing(tmp_path, monkeypatch):
    wrong = graphkey.convert(scaler(3)).data
    monkeypatch.setattr(
        "graphkey._tools.convert._save_ort", lambda _, __, path, ___: path.write_bytes(wrong)
    )
    with pytest.raises(graphkey.GraphkeyError, match="verification failed: outputs differ"):
        graphkey.convert(scaler(2), tmp_path / "out.ort", verify=True)
    assert list(tmp_path.iterdir()) == []


def test_the_commands_and_sessions_take_ort_files(tmp_path, cache):
    path, ort = save_scaler(tmp_path, external=True), tmp_path / "model.ort"
    report = cli_json("convert", path, "-o", ort, "--verify")
    assert (report["agreement"], report["max_difference"]) == ("computation", 0)
    assert cli("diff", path, ort).returncode == 0
    for source, outcome in ((ort, "miss"), (ort.read_bytes(), "hit")):
        session = graphkey.InferenceSession(source)
        assert (session.cache_result.outcome, factor_of(session)) == (outcome, 2)
    assert cache.compile(ort, shapes={"x": [1, 512]}).load().get_inputs()[0].shape == [1, 512]
    assert "between .onnx and .ort" in error_line(
        cli("convert", path, "-o", tmp_path / "again.onnx")
    )
    ort.write_bytes(ort.read_bytes()[:300])
    assert "truncated" in error_line(cli("hash", ort))


def test_a_function_inlined_inside_and_outside_a_branch_comes_back_with_unique_names():
    model = parse(
        """g (float[2] x, bool c) => (float[2] y) {
            k = local.F(x, c)
            y = If(c) <then_branch = t () => (float[2] a) { a = local.F(k, c) }, else_branch = e () => (float[2] b) { b = Neg(x) }> }
        <domain: "local", opset_import: ["" : 18]> F(x, c) => (y) {
            u = If(c) <then_branch = t () => (float[2] p) { p = Exp(x) }, else_branch = e () => (float[2] q) { q = Abs(x) }>
            y = Neg(u) }""",
        imports=', "local" : 1',
    )
    onnx.checker.check_model(graphkey.convert(graphkey.convert(model).data, verify=True).data)


def test_a_quantized_model_stays_fused_unless_a_lower_level_is_asked_for(warnings_logged):
    _, model, feeds = cases.qdq_chain()
    sources = (model.SerializeToString(), graphkey.convert(model, verify=True).data)
    np.testing.assert_array_equal(
        *(onnxruntime.InferenceSession(s).run(None, feeds)[0] for s in sources)
    )
    assert warnings_logged() == []
    graphkey.convert(model, level="basic")
    assert "will run unfused" in warnings_logged()[0]

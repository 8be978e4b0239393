import io
import shutil
from collections import Counter

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import graphkey
from graphkey._base.blob import FileBlob, MemoryBlob
from graphkey._models.graph.tensor import Tensor
from graphkey._tools.dedup import equals
from graphkey._tools.dedup.dedup import PASSES
from tests.support import cases, disguises
from tests.support.models import (
    assert_same_outputs,
    factor_of,
    graphs_of,
    inputs_for,
    parse,
    real_inputs,
    real_model,
    save,
    scaler,
    shared_models,
    sparse,
)  # fmt: skip
from tests.support.processes import cli, cli_json, error_line

X = "g (float[2] x) => (float[2] y) "
FLAG = "g (bool c, float[2] x) => (float[2] y) "
PAIR = "g (float[] x) => (float[] y) { s = Mul(x, a) t = Div(x, b) y = Add(s, t) }"


def deduped(model, **options):
    """The result, which a second run must leave alone."""
    data = graphkey.dedup(model, **options).to_bytes()
    again = graphkey.dedup(data, **options)
    assert (again.changed, again.to_bytes()) == (False, data)
    return onnx.load_from_string(data)


def operators(model):
    nodes = [node for graph in graphs_of(model) for node in graph.node]
    return Counter(node.op_type for node in nodes + [n for f in model.functions for n in f.node])


def run(model, feeds):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, feeds)


def assert_equivalent(result, model):
    onnx.checker.check_model(result, full_check=True)
    names = [info.name for info in model.graph.input]
    for flag in (True, False):
        feeds = {"x": np.float32([1, -2]), "c": np.array(flag)}
        feeds = {name: feeds[name] for name in names}
        assert_same_outputs(run(result, feeds), run(model, feeds))
    assert [o.name for o in result.graph.output] == [o.name for o in model.graph.output]


def initializers_left(a, b, **options):
    model = parse(PAIR)
    for name, (array, typed) in {"a": a, "b": b}.items():
        number = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = (
            helper.make_tensor(name, number, array.shape, array)
            if typed
            else numpy_helper.from_array(array, name)
        )
        model.graph.initializer.append(tensor)
    return len(deduped(model, **options).graph.initializer)


@pytest.mark.parametrize("dtype", ["float32", "int32", "float16"])
@pytest.mark.parametrize("forms", [(False, False), (True, True), (False, True)])
def test_large_tensors_merge_only_if_every_byte_is_equal(forms, dtype):
    a = (np.arange(100_000) % 100).astype(dtype)
    b, byte = a.copy(), equals.window_offsets(a.nbytes)[7] + equals.WINDOW_BYTES + 8
    assert not any(at <= byte < at + equals.WINDOW_BYTES for at in equals.window_offsets(a.nbytes))
    assert initializers_left((a, forms[0]), (b, forms[1])) == 1
    b.view(np.uint8)[byte] ^= 1
    assert initializers_left((a, forms[0]), (b, forms[1])) == 2


@pytest.mark.parametrize("count", [1, 50_000])
def test_equal_means_equal_bits(count):
    def left(a, b, **options):
        return initializers_left(
            (np.resize(a, count), False), (np.resize(b, count), False), **options
        )

    nan, other_nan = np.uint32([0x7FC00000, 0x7FC00001]).view(np.float32)
    zero = np.float32(0)
    assert (left(nan, nan), left(nan, other_nan)) == (1, 2)
    assert (left(zero, -zero), left(zero, -zero, merge_signed_zeros=True)) == (2, 1)
    assert left(zero, np.int32(0)) == 2
    assert left(np.int32(0), np.int32(-(2**31)), merge_signed_zeros=True) == 2


def test_the_same_bytes_under_another_shape_stay_apart():
    assert initializers_left((np.ones((2, 1), "f"), False), (np.ones((1, 2), "f"), False)) == 2


def test_a_crowded_bucket_costs_a_constant_for_each_tensor(monkeypatch):
    comparisons, original = [], equals.EqualTensors._equal
    monkeypatch.setattr(
        equals.EqualTensors, "_equal", lambda *a: (comparisons.append(1), original(*a))[1]
    )
    finder, classes = equals.EqualTensors(merge_signed_zeros=False), set()
    for index in range(3000):
        data = bytes(100) + (index // 2).to_bytes(4, "little") + bytes(39_896)
        classes.add(finder.first_equal(Tensor("uint8", (40_000,), MemoryBlob(data))))
    assert (len(classes), len(comparisons)) == (1500, 1501)


def test_a_large_tensor_without_a_candidate_twin_is_never_loaded(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    weights = {name: random.random(2**20, np.float32) for name in "ab"}
    path = save(parse(PAIR, initializers=weights), tmp_path / "m.onnx")
    lengths = []

    class Counting(io.FileIO):
        def read(self, length):
            lengths.append(length)
            return super().read(length)

        def readinto(self, buffer):
            lengths.append(len(buffer))
            return super().readinto(buffer)

    monkeypatch.setattr(FileBlob, "_open", lambda blob: Counting(blob.path))
    assert not graphkey.dedup(path).changed
    assert 2 * 256 * 64 <= sum(lengths) < 100_000


def branches(then, otherwise, before="", after="y = Identity(z)"):
    return (
        f"{FLAG}{{ {before} z = If(c) <then_branch = t () => (float[2] r) {{ {then} }},"
        f" else_branch = e () => (float[2] r) {{ {otherwise} }}> {after} }}"
    )


IF = "If(c) <then_branch = t () => (float[2] r) { r = Relu(x) }, else_branch = e () => (float[2] r) { r = Neg(x) }>"
FUNCTION = '<domain: "my", opset_import: ["" : 18]> F (p) => (q) '
MERGES = {
    "chains": (
        X + "{ a = Neg(x) b = Neg(x) p = Abs(a) q = Abs(b) y = Add(p, q) }",
        {"Neg": 1, "Abs": 1},
    ),
    "through equal constants": (
        X
        + "{ i = Constant<value_float=2.0>() j = Constant<value = float {2.0}>() a = Mul(x, i) b = Mul(x, j) y = Add(a, b) }",
        {"Mul": 1, "Constant": 0},
    ),
    "other attributes": (
        X + "{ a = Elu<alpha=2.0>(x) b = Elu<alpha=3.0>(x) y = Add(a, b) }",
        {"Elu": 2},
    ),
    "a spelled-out default": (X + "{ a = Elu<alpha=1.0>(x) b = Elu(x) y = Add(a, b) }", {"Elu": 1}),
    "both outputs": (
        "g (float[2] x) => (float[2] y, float[2] z, float[2] w) { y = Neg(x) z = Neg(x) w = Neg(x) }",
        {"Neg": 1, "Identity": 2},
    ),
    "one output": (
        "g (float[2] x) => (float[2] y, float[2] z) { a = Neg(x) y = Abs(a) z = Neg(x) }",
        {"Neg": 1, "Identity": 0},
    ),
    "inside a branch": (branches("a = Neg(x) b = Neg(x) r = Add(a, b)", "r = Abs(x)"), {"Neg": 1}),
    "across branches": (
        branches("a = Neg(x) b = Exp(a) r = Abs(b)", "b = Neg(x) a = Exp(b) r = Relu(a)"),
        {"Neg": 1, "Exp": 1},
    ),
    "across branches, with their own constants": (
        branches(
            "k = Constant<value_float=2.0>() a = Mul(x, k) r = Abs(a)",
            "k = Constant<value_float=2.0>() r = Mul(x, k)",
        ),
        {"Mul": 1},
    ),
    "with a later outer node of the same name": (
        branches("r = Neg(x)", "a = Abs(x) r = Exp(a)", after="a = Neg(x) y = Add(a, z)"),
        {"Neg": 1},
    ),
    "whole Ifs": (FLAG + f"{{ a = {IF} b = {IF} y = Add(a, b) }}", {"If": 1}),
    "under a shadowing input": (
        X
        + """{ a = Neg(x) b = Neg(x) n = Constant<value_int=2>() y = Loop(n, , a) <body = l (int64 i, bool k, float[2] a)
            => (bool go, float[2] r) { go = Identity(k) r = Mul(a, b) }> }""",
        {"Neg": 1},
    ),
    "calls and bodies of functions": (
        X
        + "{ a = my.F(x) b = my.F(x) y = Add(a, b) }"
        + FUNCTION
        + "{ s = Neg(p) t = Neg(p) q = Mul(s, t) }",
        {"F": 1, "Neg": 1},
    ),
    "Dropout in inference": (X + "{ a = Dropout(x) b = Dropout(x) y = Add(a, b) }", {"Dropout": 1}),
}


@pytest.mark.parametrize(("text", "expected"), MERGES.values(), ids=MERGES)
def test_twin_nodes_merge(text, expected):
    model = parse(text, imports=', "my" : 1')
    result = deduped(model)
    assert {name: operators(result)[name] for name in expected} == expected
    assert_equivalent(result, model)


RANDOM_IF = IF.replace("Relu", "Bernoulli")
TWICE = "{{ a = {0} b = {0} y = Add(a, b) }}"
IMPURE = {
    "Bernoulli": X + TWICE.format("Bernoulli(x)"),
    "RandomNormalLike": X + TWICE.format("RandomNormalLike<seed=1.0>(x)"),
    "Dropout": FLAG + TWICE.format("Dropout(x, , c)"),
    "Unknown": X + TWICE.format("my.Unknown(x)"),
    "Relu2030": X + TWICE.format("Relu2030(x)"),
    "If": FLAG + TWICE.format(RANDOM_IF),
    "F": X + TWICE.format("my.F(x)") + FUNCTION + "{ q = Bernoulli(p) }",
    "ZipMap": "g (float[1, 1] x) => (seq(map(int64, float)) y, seq(map(int64, float)) z) "
    "{ y = ai.onnx.ml.ZipMap<classlabels_int64s=[1]>(x) z = ai.onnx.ml.ZipMap<classlabels_int64s=[1]>(x) }",
}


@pytest.mark.parametrize("name", IMPURE)
def test_what_may_not_merge_stays(name):
    assert (
        operators(deduped(parse(IMPURE[name], imports=', "my" : 1, "ai.onnx.ml" : 3')))[name] == 2
    )


def test_overridable_initializers_stay_apart_sparse_ones_sparse_and_metadata_kept():
    model = parse(
        """g (float[2] x, float[2] a = {0, 1}, float[2] b = {0, 1}) => (float[2] y) <float[2] d = {0, 1}> {
            y = Sum(x, a, b, d, s, t) }"""
    )
    model.graph.sparse_initializer.extend(sparse(name, np.float32([0, 1])) for name in "st")
    disguises.annotate(model, np.random.default_rng(0))
    model.graph.node[0].metadata_props.add(key="origin", value="line 3")
    result = deduped(model)
    assert list(result.graph.node[0].input) == ["x", "a", "b", "d", "s", "s"]
    assert [tensor.values.name for tensor in result.graph.sparse_initializer] == ["s"]
    assert result.graph.node[0].metadata_props == model.graph.node[0].metadata_props
    assert {
        t.doc_string for t in (*result.graph.initializer, *result.graph.node, *result.graph.input)
    } == {"a part"}
    for part in (result, model):
        part.ClearField("graph")
    assert result == model


def test_passes_can_be_chosen():
    model = parse(MERGES["through equal constants"][0])

    def after(*passes):
        result = deduped(model, passes=passes)
        return (
            operators(result)["Constant"],
            len(result.graph.initializer),
            operators(result)["Mul"],
        )

    assert [after("lift"), after("lift", "initializers"), after("cse")] == [
        (0, 2, 2),
        (0, 1, 2),
        (1, 0, 1),
    ]
    with pytest.raises(graphkey.GraphkeyError, match="Did you mean 'cse'"):
        after("cs")


@given(
    model=disguises.models,
    passes=st.just(PASSES) | st.sets(st.sampled_from(PASSES)),
    as_nodes=st.booleans(),
)
def test_any_model_keeps_its_outputs(model, passes, as_nodes):
    model = disguises.disguised(
        model, disguises.constant_nodes if as_nodes else disguises.equal_copies
    )
    result = deduped(model, passes=passes)
    onnx.checker.check_model(result)
    assert operators(result).total() <= operators(model).total()
    for feeds in map(disguises.feeds, (True, False)):
        np.testing.assert_allclose(run(result, feeds), run(model, feeds), rtol=1e-6)


@pytest.mark.parametrize("path", shared_models())
def test_a_shared_model_keeps_its_outputs_and_a_second_run_changes_nothing(path, tmp_path):
    try:
        plain = onnxruntime.InferenceSession(path)
    except Exception:
        pytest.skip("onnxruntime does not load it")
    graphkey.dedup(path, tmp_path / "out.onnx")
    assert not graphkey.dedup(tmp_path / "out.onnx").changed
    rewritten = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    for part in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert [a.name for a in getattr(rewritten, part)()] == [
            a.name for a in getattr(plain, part)()
        ]
    feeds = inputs_for(plain)
    if feeds is None or any(word in path.name for word in ("random", "dmmha", "packed_att")):
        return
    try:
        expected = plain.run(None, feeds)
    except Exception:
        return
    assert_same_outputs(rewritten.run(None, feeds), expected)


@pytest.mark.real_models
@pytest.mark.parametrize(("name", "peer_nodes"), [("minilm", 481), ("john", 3175)])
def test_a_real_model_ends_with_no_more_nodes_than_onnx_irs(name, peer_nodes, tmp_path):
    assert graphkey.dedup(real_model(name), tmp_path / "out.onnx").nodes_after <= peer_nodes
    actual, expected = (
        run(path, real_inputs(name)) for path in (tmp_path / "out.onnx", real_model(name))
    )
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)


def twin_weights():
    return parse(PAIR, initializers={name: np.full(1000, 2, "f") for name in "ab"})


@pytest.mark.parametrize("external", [False, True])
def test_the_input_is_replaced_whole_or_not_at_all(external, tmp_path, monkeypatch):
    path = save(twin_weights(), tmp_path / "m.onnx", external=external)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(
            "graphkey._models.onnx.encoder.Encoder.write_to", lambda *_: tmp_path.write_text("")
        )
        with pytest.raises(graphkey.GraphkeyError, match="cannot write"):
            graphkey.dedup(path, path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert graphkey.dedup(path, path).bytes_saved == 4000
    assert (run(path, {"x": np.float32([2])})[0] == 5).all()


def test_writing_one_output_again_and_again_piles_up_no_data_files(tmp_path):
    path = save(twin_weights(), tmp_path / "in" / "m.onnx", external=True)
    for _ in range(4):
        graphkey.dedup(path, tmp_path / "out.onnx")
    assert len(list(tmp_path.glob("*.data"))) == 1
    assert (run(tmp_path / "out.onnx", {"x": np.float32([2])})[0] == 5).all()


@pytest.mark.slow
def test_a_model_over_2_gb(tmp_path):
    size, model = 1_100_000_000, parse("g () => (uint8[] y) { y = Max(a, b, c) }")
    with open(tmp_path / "big.bin", "wb") as file:
        file.seek(2 * size + 12345)
        file.write(b"\1")
        file.truncate(3 * size)
    for index, name in enumerate("abc"):
        tensor = model.graph.initializer.add(
            name=name, data_type=2, dims=[size], data_location=TensorProto.EXTERNAL
        )
        tensor.external_data.add(key="location", value="big.bin")
        tensor.external_data.add(key="offset", value=str(index * size))
    (tmp_path / "big.onnx").write_bytes(model.SerializeToString())
    try:
        assert graphkey.dedup(tmp_path / "big.onnx", tmp_path / "out.onnx").bytes_after == 2 * size
        assert graphkey.fingerprint(tmp_path / "out.onnx") == graphkey.fingerprint(
            tmp_path / "big.onnx"
        )
    finally:
        (tmp_path / "out.onnx.data").unlink(missing_ok=True)


@pytest.mark.parametrize("external", [False, True])
def test_it_is_an_onnx_ir_pass(external, tmp_path):
    model = onnx_ir.load(save(twin_weights(), tmp_path / "m.onnx", external=external))
    result = onnx_ir.passes.PassManager([graphkey.DedupPass()])(model)
    [kept] = result.model.graph.initializers.values()
    assert result.modified
    assert isinstance(kept.const_value, onnx_ir.ExternalTensor) == external
    assert (kept.const_value.numpy() == 2).all()
    assert not graphkey.DedupPass()(result.model).modified


def test_the_command_reports_and_a_dry_run_writes_nothing(tmp_path):
    path = save(twin_weights(), tmp_path / "m.onnx")
    assert cli_json("dedup", path, "-o", tmp_path / "out.onnx", "--dry-run")["bytes_saved"] == 4000
    assert list(tmp_path.iterdir()) == [path]
    assert "4.0 kB saved" in cli("dedup", path, "-o", tmp_path / "out.onnx").stdout
    assert "-o OUTPUT" in error_line(cli("dedup", path))


def test_a_copy_of_an_output_keeps_its_data_when_the_output_is_written_again(tmp_path):
    first, second = (
        save(scaler(f), tmp_path / f"in-{f}" / "m.onnx", external=True) for f in (2, 3)
    )
    output, copies = tmp_path / "out.onnx", []
    for number, source in enumerate([first, first, second, first, second]):
        graphkey.dedup(source, output)
        copies.append(shutil.copy(output, tmp_path / f"copy-{number}.onnx"))
    assert [factor_of(onnxruntime.InferenceSession(copy)) for copy in copies] == [2, 2, 3, 2, 3]
    assert len(list(tmp_path.glob("*.data"))) == 2


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_weights_and_scales_stay_apart_so_that_they_are_still_fused(bits):
    _, model, feeds = cases.dequantized_pair(bits, shared="")
    result = deduped(model)
    assert len(result.graph.initializer) == 4
    assert_same_outputs(run(result, feeds), run(model, feeds))


def test_a_list_of_sizes_stays_in_the_model_however_long(tmp_path):
    model = cases.wide_split()
    onnx.external_data_helper.set_external_data(model.graph.initializer[1], "w.bin")
    onnx.save(model, tmp_path / "in.onnx")
    graphkey.dedup(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert run(tmp_path / "out.onnx", {"x": np.arange(128, dtype="f")})[0].tolist() == [127]

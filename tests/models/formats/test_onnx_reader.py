import os
import pickle
import struct
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from graphkey import GraphkeyError, fingerprint
from graphkey._models.formats.reading import read_model
from graphkey._models.formats.registry import open_source
from graphkey._models.onnx import proto
from graphkey._models.onnx.wire import field_header
from graphkey._models.onnx.writer import to_bytes
from tests.support.models import parse, save, save_scaler, scaler, shared_models, sparse
from tests.support.processes import python


def holding(*tensors, sparse_tensors=()):
    model = parse("g () => (float[] y) { y = Identity(w) }")
    model.graph.initializer.extend(tensors)
    model.graph.sparse_initializer.extend(sparse_tensors)
    return model


def field(number, body):
    return field_header(number, len(body)) + body


NUMERIC_TYPES = [
    name for name, _ in TensorProto.DataType.items() if name not in ("UNDEFINED", "STRING")
]


@pytest.mark.parametrize("count", [5, 3001])
@pytest.mark.parametrize("type_name", NUMERIC_TYPES)
def test_raw_and_typed_fields_agree_for_every_data_type(type_name, count):
    number = TensorProto.DataType.Value(type_name)
    pattern = (
        [1, 2] if type_name == "FLOAT8E8M0" else [1, -1] if type_name.startswith("INT") else [1, 0]
    )
    array = np.resize(pattern, count).astype(helper.tensor_dtype_to_np_dtype(number))
    raw, typed = (
        numpy_helper.from_array(array, "w"),
        helper.make_tensor("w", number, [count], array),
    )
    assert raw.raw_data
    assert not typed.raw_data
    assert fingerprint(holding(raw)) == fingerprint(holding(typed))
    array[-1] = array[-2]
    assert fingerprint(holding(raw)) != fingerprint(holding(numpy_helper.from_array(array, "w")))


def test_strings_keep_their_boundaries():
    a, b = (helper.make_tensor("w", TensorProto.STRING, [2], v) for v in (["ab", "c"], ["a", "bc"]))
    assert fingerprint(holding(a)).structure != fingerprint(holding(b)).structure


@pytest.mark.parametrize("count", [1, 1000])
def test_a_signalling_nan_in_float_data_keeps_its_bits(count):
    def with_bits(bits, number):
        tensor = TensorProto(name="w", data_type=1, dims=[count]).SerializeToString()
        tensor += field(number, struct.pack("<I", bits) * count)
        return fingerprint(holding().SerializeToString() + field(7, field(5, tensor)))

    assert with_bits(0x7F800001, 4) == with_bits(0x7F800001, 9)
    assert with_bits(0x7F800001, 4) != with_bits(0x7FC00001, 4)


def test_repeated_fields_merge_as_protobuf_merges_them():
    values = np.arange(1001, dtype=np.float32).tobytes()
    tensor = TensorProto(name="w", data_type=1, dims=[1001]).SerializeToString()
    tensor += field(4, values[:2000]) + b"\x25" + values[2000:2004] + field(4, values[2004:])
    data = holding().SerializeToString() + field(7, field(5, tensor))
    assert fingerprint(data) == fingerprint(onnx.ModelProto.FromString(data))


def with_nodes(*encoded):
    model = parse("g (float x) => (float y) { y = Neg(x) }")
    del model.graph.node[:]
    return model.SerializeToString() + field(7, b"".join(field(1, node) for node in encoded))


FIRST = helper.make_node("Elu", ["x"], ["t"], "first", alpha=2.0).SerializeToString()
SECOND = helper.make_node("Neg", ["t"], ["y"]).SerializeToString()


def test_a_node_that_is_cut_short_takes_nothing_from_the_next():
    for length in range(len(FIRST)):
        data = with_nodes(FIRST[:length], SECOND)
        try:
            onnx.ModelProto.FromString(data)
        except DecodeError:
            with pytest.raises(GraphkeyError, match="invalid protobuf"):
                fingerprint(data)
    for swallowed in range(1, 100):
        with pytest.raises(GraphkeyError, match="invalid protobuf"):
            fingerprint(with_nodes(FIRST + field_header(6, swallowed), SECOND))


def test_a_nodes_fields_come_in_any_order_and_the_last_of_two_counts():
    shuffled = (
        field(4, b"Abs") + field(3, b"old") + field(2, b"y") + field(4, b"Neg") + field(1, b"t")
    )
    data = with_nodes(FIRST, shuffled + field(3, b"new"))
    assert fingerprint(data) == fingerprint(with_nodes(FIRST, SECOND))
    assert [node.name for node in read_model(open_source(data)).graph.nodes] == ["first", "new"]


@pytest.mark.parametrize("unknown", [field(15, b"?"), field(99, b"?"), field(9, field(7, b"?"))])
def test_an_unknown_field_of_a_node_counts(unknown):
    plain, extended = (fingerprint(with_nodes(FIRST + more, SECOND)) for more in (b"", unknown))
    assert plain.computation != extended.computation


def test_sparse_indices_may_be_flat_or_coordinates():
    dense = np.zeros((700, 900), np.float32)
    dense[3, 5], dense[650, 899] = 1, -0.0
    flat, coordinates = sparse("w", dense), sparse("w", dense)
    coordinates.indices.CopyFrom(numpy_helper.from_array(np.array([[3, 5], [650, 899]])))
    expected = fingerprint(holding(numpy_helper.from_array(dense, "w")))
    assert fingerprint(holding(sparse_tensors=[flat])) == expected
    assert fingerprint(holding(sparse_tensors=[coordinates])) == expected


@pytest.mark.skipif(onnxruntime.__version__ < "1.32", reason="older releases choose otherwise")
@pytest.mark.parametrize("count", [1, 31, 32, 2000])
@pytest.mark.parametrize("copies", [2, 3])
def test_of_duplicate_initializers_the_one_that_onnxruntime_takes_counts(
    count, copies, warnings_logged
):
    model = holding(*(numpy_helper.from_array(np.full(count, n, "f"), "w") for n in range(copies)))
    [taken] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    assert fingerprint(model) == fingerprint(holding(numpy_helper.from_array(taken, "w")))
    [warning] = warnings_logged()
    assert "duplicate initializers ('w')" in warning


def test_hugging_faces_links_into_a_blob_folder_are_an_ordinary_layout(tmp_path, cache):
    save_scaler(tmp_path / "blobs", external=True)
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in (("model.onnx", "aaa"), ("weights.bin", "bbb")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert fingerprint(snapshot / "model.onnx") == fingerprint(scaler())
    if onnxruntime.__version__ >= "1.25":
        assert [cache.compile(snapshot / "model.onnx").outcome for _ in "12"] == ["miss", "hit"]


@pytest.mark.slow
def test_a_model_over_2_gb_takes_little_memory(tmp_path):
    size = 2_200_000_000
    with open(tmp_path / "big.bin", "wb") as file:
        file.truncate(size)
    tensor = TensorProto(name="w", data_type=2, dims=[size], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="big.bin")
    (tmp_path / "big.onnx").write_bytes(holding(tensor).SerializeToString())
    code = """
        import sys, tracemalloc, graphkey
        tracemalloc.start()
        print(graphkey.fingerprint(sys.argv[1]), tracemalloc.get_traced_memory()[1])"""
    before, peak = python(code, tmp_path / "big.onnx", env={"GRAPHKEY_MEMO": "0"}).stdout.split()
    assert int(peak) < 50_000_000
    with open(tmp_path / "big.bin", "r+b") as file:
        file.seek(size - 1)
        file.write(b"\1")
    assert str(fingerprint(tmp_path / "big.onnx")) != before


def test_a_proto_too_large_for_protobuf_is_serialized_field_by_field():
    assert fingerprint(b"".join(proto._field_by_field(scaler()))) == fingerprint(scaler())


@pytest.mark.parametrize("path", shared_models())
def test_a_shared_model_has_a_fingerprint_that_survives_rewriting(path):
    if "come_from_user" in path.name:
        with pytest.raises(GraphkeyError, match=r"Pads_not_on_disk\.bin' is missing"):
            fingerprint(path)
    else:
        assert fingerprint(to_bytes(read_model(open_source(path)))) == fingerprint(path)


def nested(depth):
    graph = helper.make_graph(
        [helper.make_node("Neg", ["x"], ["y"])], "g", [], []
    ).SerializeToString()
    for _ in range(depth):
        attribute = field(1, b"body") + b"\xa0\x01\x05" + field(6, graph)
        graph = field(1, field(4, b"Op") + field(5, attribute))
    return parse("g (float x) => () {}").SerializeToString() + field(7, graph)


def huge_sparse():
    stored = sparse("w", np.float32([0, 1]))
    stored.dims[:] = [2**20, 2**20]
    return holding(sparse_tensors=[stored]).SerializeToString()


def text(graph, **options):
    return parse("g (float x) => (float y) " + graph, **options).SerializeToString()


RECURSIVE = '{ y = my.F(x) } <domain: "my", opset_import: ["my" : 1]> F (a) => (b) { b = my.F(a) }'
BAD_FILES = {
    "is empty": b"",
    "truncated": scaler().SerializeToString()[:-900],
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n",
    "HTML": b"\xef\xbb\xbf\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "pickle, such as a PyTorch": pickle.dumps({"weight": [1.0]}, protocol=2),
    "safetensors": struct.pack("<Q", 12) + b'{"weight":1}',
    "not an ONNX model": np.random.default_rng(0).bytes(5000),
    "cycle through Neg node": text("{ a = Neg(b) b = Neg(a) y = Relu(a) }"),
    "cycle through Abs node": text("{ a = Abs(a) y = Relu(x) }"),
    "'F' calls itself": text(RECURSIVE, imports=', "my" : 1'),
    "'ghost' is used but never defined": text("{ y = Neg(ghost) }"),
    "'y' is defined twice": text("{ y = Neg(x) y = Abs(x) }"),
    "holds 4 bytes, but float32.2. needs 8": text("<float[2] w = {1.0}> { y = Neg(w) }"),
    "limit of 32 levels": nested(33),
    "nested past the limit": nested(3000),
    "limit of 4 GiB": huge_sparse(),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line_that_names_the_cause(cause, cache, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(BAD_FILES[cause])
    for read in (fingerprint, cache.compile):
        with pytest.raises(GraphkeyError, match=f"bad.onnx.*{cause}") as raised:
            read(tmp_path / "bad.onnx")
        assert "\n" not in str(raised.value)


def test_nesting_up_to_the_limit_is_fine():
    assert fingerprint(nested(32)) != fingerprint(nested(31))


@pytest.mark.posix
def test_what_is_no_model_file_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as checkpoint:
        checkpoint.writestr("archive/data.pkl", pickle.dumps({}))
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "model.pt": "PyTorch checkpoint",
        "absent": "does not exist",
        ".": "a folder",
        "pipe": "a pipe",
    }
    for name, cause in causes.items():
        with pytest.raises(GraphkeyError, match=cause):
            fingerprint(tmp_path / name)
    with pytest.raises(GraphkeyError, match=r"a path, bytes, an onnx\.ModelProto, .*, not int"):
        fingerprint(3)


def test_missing_or_short_external_data_is_named(tmp_path):
    path = save_scaler(tmp_path, external=True)
    fingerprint(path)
    os.truncate(tmp_path / "weights.bin", 100)
    with pytest.raises(GraphkeyError, match="too short: it has 100 bytes and needs 2048"):
        fingerprint(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(GraphkeyError, match=r"'weights\.bin' is missing"):
        fingerprint(path)


@pytest.mark.parametrize(
    "location", ["../weights.bin", "{outside}", pytest.param("link.bin", marks=pytest.mark.posix)]
)
def test_external_data_may_not_leave_the_models_folder(location, tmp_path):
    model = onnx.load(save(scaler(), tmp_path / "m.onnx", external=True), load_external_data=False)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link.bin").symlink_to(tmp_path / "weights.bin")
    model.graph.initializer[0].external_data[0].value = location.format(
        outside=tmp_path / "weights.bin"
    )
    (tmp_path / "inner" / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(GraphkeyError, match="leaves the model's folder"):
        fingerprint(tmp_path / "inner" / "m.onnx")

"""What a diff says of two models as wholes, what running them shows, and the page in a browser."""

import shutil
import warnings

import ml_dtypes
import numpy as np
import pytest

import graphkey
from tests.support.models import layers, parse, real_model, save, scaler
from tests.support.processes import cli, cli_json, error_line

RANDOM = np.random.default_rng(0)
W, OTHER = RANDOM.standard_normal((2, 32, 96), np.float32)


def holding(*weights):
    """A model with these weights, in a graph that depends on their number and shapes."""
    names = [f"w{i}" for i in range(len(weights))]
    graph = f"g (float x) => (float y) {{ y = my.Op(x, {', '.join(names)}) }}"
    return parse(
        graph,
        imports=', "my" : 1',
        initializers=dict(zip(names, map(np.ascontiguousarray, weights), strict=True)),
    )


def one_changed(array):
    array = array.copy()
    array[0, 0], array[0, 1] = array[0, 1], array[0, 0]
    return array


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([W, OTHER], [OTHER + 1, W], {"same": 0.5}),
        ([W], [W.reshape(32, 3, 32)], {"same": 1}),
        ([W], [W.T], {"transposed": 1}),
        ([W.reshape(4, 8, 96)], [W.reshape(4, 8, 96).transpose(2, 0, 1)], {"transposed": 1}),
        ([W], np.split(W, 3, 1), {"split": 1}),
        ([W], [part.T for part in np.split(W, [5], 0)], {"split": 1}),
        ([W.T, OTHER.T], [np.concatenate([OTHER, W], 1)], {"joined": 1}),
        ([W], np.split(W, 3, 1)[:2], {}),
        ([W], [one_changed(W).T], {}),
        ([W], [W.view(np.int32).T], {}),
    ],
    ids="half reshaped transposed permuted split uneven joined incomplete shuffled retyped".split(),
)
def test_the_share_of_weights_that_reappear(first, second, expected):
    found = graphkey.diff(holding(*first), holding(*second))
    assert (found.weights, found.weights_shared, found.form) == (
        expected,
        sum(expected.values()),
        None,
    )


def four_bits(weight):
    """In blocks of 32, with a signed scale, two to a byte, as MatMulNBits has them."""
    blocks = weight.T.reshape(96, -1, 32)
    peak = np.take_along_axis(blocks, np.abs(blocks).argmax(2, keepdims=True), 2)
    numbers = np.clip(np.round(blocks / (peak / -8)) + 8, 0, 15).astype(np.uint8)
    return numbers[..., ::2] | numbers[..., 1::2] << 4


@pytest.mark.parametrize(
    ("narrow", "words"),
    [
        (lambda w: w.astype(np.float16), "half-precision form of the {} (float16)"),
        (lambda w: w.T.astype(ml_dtypes.bfloat16), "half-precision form of the {} (bfloat16)"),
        (
            lambda w: np.round(w / np.abs(w).max(0) * 127).astype(np.int8),
            "quantized form of the {} (int8)",
        ),
        (four_bits, "quantized form of the {} (uint4)"),
    ],
)
def test_a_narrower_form_is_told_from_other_weights(narrow, words):
    assert (
        graphkey.diff(holding(W), holding(narrow(W))).verdict
        == f"the second looks like a {words.format('first')}"
    )
    assert (
        graphkey.diff(holding(narrow(W)), holding(W)).verdict
        == f"the first looks like a {words.format('second')}"
    )
    assert graphkey.diff(holding(W), holding(narrow(OTHER))).verdict == "different architectures"


@pytest.mark.real_models
def test_quantized_minilm_is_one():
    assert (
        "quantized form of the first"
        in graphkey.diff(real_model("minilm"), real_model("minilm_quantized")).verdict
    )


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """One module through both of PyTorch's exporters, and a fine-tune of its second block."""
    pytest.importorskip("onnxscript")
    from tests.support.torch_modules import torch

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = torch.nn.Linear(16, 32), torch.nn.Linear(32, 16)

        def forward(self, x):
            batch, length, _ = x.shape
            return x + self.down(self.up(x).relu().view(batch * length, 32)).view(batch, length, 16)

    torch.manual_seed(0)
    module, folder = torch.nn.Sequential(), tmp_path_factory.mktemp("exports")
    module.blocks = torch.nn.Sequential(Block(), Block())
    named = {
        "args": (torch.ones(2, 3, 16),),
        "input_names": ["x"],
        "output_names": ["y"],
        "verbose": False,
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            f=folder / "old.onnx",
            dynamo=False,
            dynamic_axes={"x": {0: "b", 1: "n"}},
            **named,
        )
        torch.onnx.export(module, f=folder / "new.onnx", dynamo=True, **named)
        module.blocks[1].up.weight.data *= 1.1
        module.blocks[1].down.bias.data *= 1.01
        torch.onnx.export(module, f=folder / "tuned.onnx", dynamo=True, **named)
    return {name: folder / f"{name}.onnx" for name in ("old", "new", "tuned")}


def test_two_exporters_give_the_same_weights_and_outputs(exports):
    report = cli_json("diff", exports["old"], exports["new"], "--run", status=1)
    assert (report["weights_shared"], report["outputs_agree"], report["max_difference"] < 1e-5) == (
        1,
        True,
        True,
    )
    lines = cli("diff", exports["old"], exports["new"], "--run").stdout.splitlines()
    assert lines[0].startswith("the same weights in different graphs")
    assert "evidence, not proof" in lines[1]
    assert "input x float32[b,n,16] -> x float32[2,3,16]" in lines[3]
    assert sum(line.startswith("  shape plumbing: ") for line in lines) == 1
    assert not [line for line in lines[5:] if "Shape node" in line or "Gather node" in line]


@pytest.mark.parametrize("base", ["old", "new"])
def test_a_run_names_the_first_values_that_differ_by_their_layer(base, exports):
    found = graphkey.diff(exports[base], exports["tuned"], run=True)
    assert (found.outputs_agree, found.max_difference > 1e-3) == (False, True)
    assert "from MatMul in blocks.1.up, by " in found.first_difference


def test_findings_come_by_the_size_of_their_change(exports):
    found = graphkey.diff(exports["new"], exports["tuned"])
    assert [finding.layer for finding in found.findings] == ["blocks.1.up", "blocks.1.down"]
    assert [f.where[:4] for f in graphkey.diff(layers(3), layers(3, changed=[2])).findings] == [
        "'w2'"
    ]


def test_given_inputs_find_what_made_up_ones_miss(tmp_path):
    clipped = "g (float[n] x) => (float[n] y) <float top = {%d}> { y = Clip(x, , top) }"
    paths = [save(parse(clipped % top), tmp_path / f"{top}.onnx") for top in (6, 8)]
    np.save(tmp_path / "x.npy", np.float32([9]))
    np.savez(tmp_path / "all.npz", x=np.float32([7]))
    assert cli_json("diff", *paths, "--run", "--dim", "n=5", status=1)["outputs_agree"] is True
    for given, gap in ((f"x={tmp_path / 'x.npy'}", 2), (tmp_path / "all.npz", 1)):
        report = cli_json("diff", *paths, "--level", "structure", "--inputs", given, status=1)
        assert (report["same"], report["outputs_agree"], report["max_difference"]) == (
            True,
            False,
            gap,
        )
    assert "outputs_agree" not in cli_json("diff", *paths, status=1)
    assert "NAME=FILE.npy" in error_line(cli("diff", *paths, "--inputs", tmp_path / "x.npy"))
    assert "unknown input 'z'" in error_line(
        cli("diff", *paths, "--inputs", f"z={tmp_path / 'x.npy'}")
    )


def test_models_that_cannot_be_run_say_why():
    endless = parse(
        "g (bool c) => (bool y) { y = Loop(, c, c) <body = b (int64 i, bool k, bool v) => (bool m, bool w) { m = Identity(k) w = Identity(v) }> }"
    )
    for first, second, message in (
        (endless, endless, "not safe.*Give inputs"),
        (holding(W), holding(W), "does not load"),
        (scaler(), layers(1), "do not both run"),
    ):
        with pytest.raises(graphkey.GraphkeyError, match=message):
            graphkey.diff(first, second, run=True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    old, new = layers(4, 16), layers(4, 16, changed=[1, 3])
    for index, node in enumerate(new.graph.node):
        node.name = f"/stack/stack.{index // 2}/{node.op_type}"
    new.graph.node[2].name += '"><img src=x onerror=alert(1)>'
    done = cli(
        "diff",
        save(old, tmp_path / "a.onnx"),
        save(new, tmp_path / "b.onnx"),
        "--html",
        tmp_path / "d.html",
    )
    assert done.stdout.startswith("same architecture") and "values changed" not in done.stdout
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, noise = browser.new_page(offline=True), []
        for event in ("request", "console", "pageerror", "dialog"):
            page.on(event, lambda happened: noise.append(happened))
        page.goto((tmp_path / "d.html").as_uri())
        assert page.inner_text("h1") == "Same architecture, other weights"
        assert "50% of the first model's" in page.inner_text(".summary")
        assert "only in the second model" in page.inner_text(".legend")
        assert page.locator(".layers th").all_inner_texts() == ["stack.1", "stack.3"]
        assert page.locator(".layers .bar span").first.bounding_box()["width"] > 100
        rows = page.locator("tr[id]:visible")
        assert rows.count() == 2
        page.fill("input", "MATMUL stack.3")
        assert (rows.count(), "'w3'" in rows.inner_text(), page.inner_text("output")) == (
            1,
            True,
            "1 of 2",
        )
        assert len(noise) == 1  # the request for the page itself

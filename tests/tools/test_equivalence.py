"""`--level equivalence`: what it proves, and that it never proves too much."""

import random

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings

import graphkey
from tests.models.identity import test_properties as mutations
from tests.models.identity.test_levels import CUSTOM, PAIRS, X, branch, function, loop
from tests.support import disguises
from tests.support.models import copy_of, parse, real_model, save, shared_models
from tests.support.processes import cli, cli_json

TWO = "g (float[2] a, float[2] b) => (float[2] y) "
GRID = "g (float[2, 3] x) => (float[] y) "
FREE = "g (float[n, 3] x) => (float[] y) "
FLAT = "{ s = Constant<value_ints=[6]>() y = Reshape(x, s) }"
COUNTED = "{ s = Shape(x) z = Constant<value_ints=[0]>() o = Constant<value_ints=[1]>() a = Gather(s, z) b = Gather(s, o) n = Mul(a, b) y = Reshape(x, n) }"
WIDTH = "{ s = Shape(x) i = Constant<value_int=%d>() n = Gather(s, i) y = Cast<to=1>(n) }"
THREE = "{ n = Constant<value_int=3>() y = Cast<to=1>(n) }"
SAME = {
    "duplicates": (
        X + "{ a = Neg(x) b = Neg(x) y = Sub(a, b) }",
        X + "{ a = Neg(x) y = Sub(a, a) }",
    ),
    "Identity": (X + "{ a = Identity(x) b = Neg(a) y = Identity(b) }", X + "{ y = Neg(x) }"),
    "operands": (TWO + "{ n = Neg(a) y = Mul(n, b) }", TWO + "{ n = Neg(a) y = Mul(b, n) }"),
    "in a branch": (branch("r = Add(a, b)"), branch("s = Add(b, a) r = Identity(s)")),
    "in a function": (function("a = Neg(p) q = Add(a, p)"), function("a = Neg(p) q = Add(p, a)")),
    "a fixed shape": (GRID + COUNTED, GRID + FLAT),
    "another spelling of a shape": (GRID + FLAT, GRID + FLAT.replace("6", "-1")),
    "there and back": (
        GRID + "{ a = Flatten<axis=0>(x) s = Shape(x) b = Reshape(a, s) y = Neg(b) }",
        GRID + "{ y = Neg(x) }",
    ),
    "a fixed dimension": (FREE + WIDTH % 1, FREE + THREE),
}
DIFFERENT = {
    "Sub": (TWO + "{ y = Sub(a, b) }", TWO + "{ y = Sub(b, a) }"),
    "Max, by signed zeros": (TWO + "{ y = Max(a, b) }", TWO + "{ y = Max(b, a) }"),
    "grouping": (TWO + "{ s = Add(a, b) y = Add(s, b) }", TWO + "{ s = Add(b, b) y = Add(s, a) }"),
    "an unknown operator twice": (
        X + "{ a = my.Op(x) b = my.Op(x) y = Sub(a, b) }",
        X + "{ a = my.Op(x) y = Sub(a, a) }",
    ),
    "its own Add": (TWO + "{ y = my.Add(a, b) }", TWO + "{ y = my.Add(b, a) }"),
    "a draw in or before a loop": (
        loop("v", "d = RandomUniformLike(a) r = Add(v, d)"),
        loop("v", "r = Add(v, d)").replace("{ y =", "{ d = RandomUniformLike(a) y ="),
    ),
    "a free shape": (FREE + COUNTED, FREE + FLAT),
    "a free dimension": (FREE + WIDTH % 0, FREE + THREE),
    "a wrong annotation": (
        FREE + "<float[3, 3] t> " + (WIDTH % 0).replace("s = Shape(x)", "t = Neg(x) s = Shape(t)"),
        FREE + THREE,
    ),
    "a shape that can be overridden": (
        "g (float[6] x, int64[2] k = {3, 2}) => (float[] y) "
        + (WIDTH % 0).replace("s = Shape(x)", "t = Reshape(x, k) s = Shape(t)"),
        "g (float[6] x, int64[2] k = {3, 2}) => (float[] y) " + THREE,
    ),
    "another shape": (GRID + FLAT, GRID + FLAT.replace("6", "3, 2")),
    "a transposition": (GRID + "{ y = Transpose(x) }", GRID + FLAT.replace("6", "3, 2")),
    **{
        name: pair[:2]
        for name, pair in PAIRS.items()
        if pair[2] in (None, "structure") and name != "int64 constant"
    },
}


def proved(first, second):
    found = graphkey.diff(first, second, "equivalence")
    assert found.same == found.equivalent == (not found.findings)
    return found.same


@pytest.mark.parametrize(("first", "second"), SAME.values(), ids=SAME)
def test_these_are_proved_the_same_and_other_levels_say_so(first, second):
    first, second = parse(first, **CUSTOM), parse(second, **CUSTOM)
    assert proved(first, second) and proved(second, first)
    found = graphkey.diff(first, second)
    assert (found.same, found.verdict) == (False, "the same function, written differently")


@pytest.mark.parametrize(("first", "second"), DIFFERENT.values(), ids=DIFFERENT)
def test_these_are_not(first, second):
    assert not proved(parse(first, **CUSTOM), parse(second, **CUSTOM))


def test_before_opset_7_only_the_second_operand_is_broadcast():
    assert not proved(
        *(parse(TWO + f"{{ y = Add<broadcast=1>({o}) }}", opset=6) for o in ("a, b", "b, a"))
    )


@given(model=disguises.models)
def test_a_model_is_equivalent_to_its_own_dedup(model):
    assert proved(disguises.disguised(model), graphkey.dedup(model).to_bytes())


@pytest.mark.parametrize("path", shared_models())
def test_and_so_are_onnxruntimes_test_models(path):
    try:
        smaller = graphkey.dedup(path).to_bytes()
    except graphkey.ModelError:
        pytest.skip("dedup refuses it")
    assert proved(path, smaller)


@pytest.mark.real_models
@pytest.mark.parametrize("name", ["john", "minilm_quantized"])
def test_and_real_ones(name):
    assert proved(real_model(name), graphkey.dedup(real_model(name)).to_bytes())


@pytest.mark.parametrize(
    "change", "an_attribute swapped_operands other_wiring a_dimension an_opset an_operator".split()
)
@settings(max_examples=15)
@given(model=disguises.models)
def test_no_mutation_is_equivalent(change, model):
    changed = copy_of(model)
    getattr(mutations, change)(changed)
    assert not proved(model, graphkey.dedup(changed).to_bytes())


@pytest.mark.slow
def test_whatever_is_proved_after_a_random_rewiring_gives_the_same_bits():
    verdicts = []
    for seed in range(300):
        model, chance = disguises.random_model(seed, 12), random.Random(seed)
        changed = copy_of(model)
        at = chance.choice([i for i, node in enumerate(model.graph.node) if node.op_type != "If"])
        node, earlier = changed.graph.node[at], [n.output[0] for n in model.graph.node[:at]]
        if chance.random() < 0.5 or not earlier:
            node.input.reverse()
        else:
            node.input[0] = chance.choice(earlier)
        verdicts.append(graphkey.diff(model, changed).equivalent)
        if verdicts[-1]:
            sessions = [
                onnxruntime.InferenceSession(m.SerializeToString()) for m in (model, changed)
            ]
            for flag in (False, True):
                np.testing.assert_array_equal(
                    *(s.run(None, disguises.feeds(flag)) for s in sessions)
                )
    assert 20 < sum(verdicts) < 280


def test_the_command(tmp_path):
    paths = [save(parse(text), tmp_path / f"{n}.onnx") for n, text in enumerate(SAME["operands"])]
    assert cli_json("diff", *paths, "--level", "equivalence")["same"] is True
    done = cli("diff", *paths)
    assert (done.returncode, "equivalence  holds" in done.stdout) == (1, True)
    assert done.stdout.endswith("changed Mul node 'y': its operands are in the other order\n")

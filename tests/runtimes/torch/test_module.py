"""`graphkey.torch.compile`."""

import inspect
import threading

import pytest
from hypothesis import assume, given, settings
from hypothesis import example as example_of
from hypothesis.strategies import booleans, sampled_from

import graphkey
from tests.support.processes import python
from tests.support.torch_modules import Function, Tiny, X, assert_as_eager, torch

pytest.importorskip("graphkey.torch")
Dim = torch.export.Dim


def counts(cache):
    stats = cache.stats()
    return stats.hits, stats.misses, stats.bypasses


def test_a_module_misses_and_a_fine_tune_hits_bound_to_its_own_tensors():
    def compiled(module):
        return graphkey.torch.compile(
            module, (X, 2), dynamic_shapes=({0: Dim("rows", max=9)}, None)
        )

    assert compiled(Tiny(0)).cache_result.outcome == "miss"
    fast = compiled(module := Tiny(1))
    assert fast.cache_result.outcome == "hit"
    assert inspect.signature(fast) == inspect.signature(module.forward)
    for x in (X, X[:1], X[:0], torch.rand(4, 9).t(), torch.rand(5, 8)[:, ::2]):
        assert_as_eager(fast(x), module, x)
    assert_as_eager(fast(scale=2, x=X), module, X)
    assert not fast(X)["y"].requires_grad  # which shows that it is the compiled code
    assert fast(X.clone().requires_grad_())["y"].requires_grad
    with torch.autocast("cpu", torch.bfloat16):
        assert_as_eager(fast(X), module, X)

    module.load_state_dict(Tiny(2).state_dict())
    module.layer.bias.data = torch.ones(3)
    assert_as_eager(fast(X), module, X)
    for arguments, message in (
        ((torch.ones(10, 4),), "'x' was compiled as s0x4, so it cannot be 10x4: dimension 0 must be from 0 to 9"),
        ((torch.ones(3, 5),), "'x' .* dimension 1 must be 4"),
        ((torch.ones(4),), "'x' .* another number of dimensions"),
        ((X.double(),), "'x' was compiled as torch.float32 on cpu"),
        ((X.numpy(),), "'x' must be a plain tensor"),
        ((X, 3), "'scale' was compiled as 2, not 3"),
        ((), "missing a required argument: 'x'"),
    ):  # fmt: skip
        with pytest.raises(graphkey.GraphkeyError, match=message):
            fast(*arguments)
    module.layer.double()
    with pytest.raises(RuntimeError, match="must have the same dtype"):  # as the module itself says
        fast(X)


@pytest.mark.slow
def test_writes_branches_guards_and_one_tensor_given_twice():
    class Busy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(4)

        def forward(self, x, pair):
            x.mul_(2)
            y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.norm(x),))
            return y + pair["b"] if x.shape[0] % 3 == 0 else y

    ours, theirs, x = Busy(), Busy(), X.clone()
    fast = graphkey.torch.compile(
        ours, (x, {"b": x}), dynamic_shapes=({0: Dim.AUTO}, {"b": {0: Dim.AUTO}})
    )
    assert (fast.cache_result.outcome, torch.equal(x, X)) == ("miss", True)
    for make in (
        lambda: (X + 1, {"b": X}),
        lambda: ((X.t() * 1).contiguous().t(), {"b": X}),
        lambda: (x := -X, {"b": x}),
    ):
        given, reference = make(), make()
        assert_as_eager(fast(*given), theirs, *reference)
        torch.testing.assert_close((given, ours.state_dict()), (reference, theirs.state_dict()))
    with pytest.raises(graphkey.GraphkeyError, match=r"only for inputs with .*size\(\)\[0\] % 3"):
        fast(torch.ones(4, 4), {"b": torch.ones(4, 4)})
    with pytest.raises(graphkey.GraphkeyError, match="'pair' is not nested as it was"):
        fast(X, {"c": X})


def test_a_module_that_does_not_export_still_works(warnings_logged):
    module = Function(lambda m, x: x + 1 if x.sum() > 0 else x - 1)
    fast = graphkey.torch.compile(module, (X,))
    assert (fast.cache_result.outcome, "does not export" in fast.cache_result.reason) == (
        "bypass",
        True,
    )
    assert_as_eager(fast(X + 1), module, X + 1)
    assert len(warnings_logged()) == 1


@pytest.mark.slow
def test_without_a_compiler_the_module_works_and_says_why(tmp_path, cache):
    code = """
        import torch, graphkey.torch
        module, x = torch.nn.Tanh(), torch.ones(2)
        fast = graphkey.torch.compile(module, (x,))
        assert torch.equal(fast(x), module(x))
        print(fast.cache_result.outcome, fast.cache_result.reason)"""
    done = python(code, env={"CXX": "absent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)})
    assert done.stdout.startswith("bypass there is no working C++ compiler")
    assert counts(cache) == (0, 0, 1)


@pytest.mark.slow
def test_code_that_differs_from_eager_is_not_stored_or_used(cache):
    def miscompile(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    module, options = Function(lambda m, x: x.sin()), {"post_grad_custom_post_pass": miscompile}
    fast = graphkey.torch.compile(module, (X,), options=options)
    assert (fast.cache_result.outcome, cache.entries()) == ("bypass", [])
    assert "output" in fast.cache_result.reason
    assert_as_eager(fast(X), module, X)


@pytest.mark.slow
def test_a_custom_operator_is_not_run_to_prove_it_and_a_corrected_schema_is_right():
    calls = []

    def scribble(x):
        calls.append(x.add_(1))
        return x * 2

    def function(m, x):
        y = x * 3
        return y.sin() + torch.ops.proved.f(y) + y.sin()

    for schema in ("f(Tensor x) -> Tensor", "f(Tensor(a!) x) -> Tensor"):
        with torch.library._scoped_library("proved", "FRAGMENT") as library:
            library.define(schema)
            library.impl("f", scribble, "CPU")
            library.impl("f", torch.empty_like, "Meta")
            fast = graphkey.torch.compile(module := Function(function), (X,))
            assert (fast.cache_result.outcome, calls) == ("miss", [])
            if "a!" in schema:
                assert_as_eager(fast(X), module, X)


@pytest.mark.slow
def test_with_the_cache_off_the_module_is_still_compiled(monkeypatch, cache_dir):
    monkeypatch.setenv("GRAPHKEY_DISABLE", "1")
    fast = graphkey.torch.compile(module := Tiny(), (X,))
    assert_as_eager(fast(X), module, X)
    assert (fast.cache_result.outcome, fast(X)["y"].requires_grad, cache_dir.exists()) == (
        "bypass",
        False,
        False,
    )


@pytest.mark.slow
def test_the_compiled_module_follows_its_weights_the_threads_and_the_default_type():
    code = """
        import os, tempfile, threading, time, torch, graphkey.torch
        class Summed(torch.nn.Module):
            def __init__(self, w):
                super().__init__()
                self.w = torch.nn.Parameter(torch.tensor(w))
            def forward(self, x, n):
                return (x * 2).sum() * self.w, n / 2
        torch.set_num_threads(2)
        x, n, module = torch.ones(1 << 20), torch.ones(2, dtype=torch.int64), Summed(1.0)
        fast = graphkey.torch.compile(module, (x, n))
        say = lambda: print(fast(x, n)[0].item() / (1 << 20), fast(x, n)[1].dtype)
        module.load_state_dict(Summed(3.0).state_dict(), assign=True)
        torch.set_num_threads(16)
        say()
        (thread := threading.Thread(target=say)).start()
        thread.join()
        torch.set_default_dtype(torch.float64)
        say()
        print(fast.cache_result.outcome, [n for n in os.listdir(tempfile.gettempdir()) if "aotind" in n])"""
    assert python(code).stdout.splitlines() == [
        "6.0 torch.float32", "6.0 torch.float32", "6.0 torch.float64", "miss []",
    ]  # fmt: skip


@pytest.mark.slow
def test_an_error_is_the_one_that_eager_raises():
    fast = graphkey.torch.compile(Function(lambda m, x: torch.linalg.cholesky(x)), (torch.eye(2),))
    assert fast.cache_result.outcome == "miss"
    with pytest.raises(torch.linalg.LinAlgError):
        fast(-torch.eye(2))


@pytest.mark.slow
def test_a_call_lets_other_threads_run():
    eye, ticks, done = torch.eye(1500), [], threading.Event()
    fast = graphkey.torch.compile(Function(lambda m, x: x @ x @ x @ x), (eye,))
    assert fast.cache_result.outcome == "miss"

    def tick():
        while not done.wait(0.001):
            ticks.append(1)

    (thread := threading.Thread(target=tick)).start()
    fast(eye)
    during = len(ticks)
    done.set()
    thread.join()
    assert during > 10


class Marked(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result.add_(1) if function.__name__ == "mul" else result


# Each gives a 2x2 tensor. `other` is one that it may share memory with.
STATES = {
    "plain": lambda t, other: t,
    "negated lazily": lambda t, other: torch._neg_view(t),
    "part of a lazy conjugate": lambda t, other: torch.complex(t, t).conj().imag,
    "at an offset": lambda t, other: torch.cat([t[0, :1], t.flatten()])[1:].view(2, 2),
    "misaligned": lambda t, other: torch.frombuffer(bytearray(b"0" + t.numpy().tobytes()), dtype=t.dtype, offset=1).view(2, 2),
    "transposed": lambda t, other: t.t(),
    "with gaps": lambda t, other: t.repeat(1, 2)[:, ::2],
    "overlapping itself": lambda t, other: t.flatten()[:3].unfold(0, 2, 1),
    "expanded": lambda t, other: t[0].expand(2, 2),
    "another tensor": lambda t, other: other,
    "a view of another": lambda t, other: other.t(),
    "a subclass": lambda t, other: t.as_subclass(Marked),
    "a parameter": lambda t, other: torch.nn.Parameter(t, requires_grad=False),
}  # fmt: skip


@pytest.fixture(scope="module")
def one_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("states") / "cache")


@pytest.mark.slow
@settings(max_examples=6)
@given(example=sampled_from([*STATES]), weight=sampled_from([*STATES]), as_file=booleans())
@example_of(example="overlapping itself", weight="plain", as_file=False)
@example_of(example="expanded", weight="negated lazily", as_file=False)
@example_of(example="overlapping itself", weight="at an offset", as_file=True)
def test_any_state_of_example_input_and_weight_gives_what_eager_gives(
    example, weight, as_file, one_cache, monkeypatch
):
    monkeypatch.setenv("GRAPHKEY_DIR", one_cache)
    numbers = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    w = STATES[weight](numbers * 10, numbers * 100)
    module, x = Function(lambda m, x: x * 2 + m.w, w=w), STATES[example](numbers + 0, w)
    if as_file:
        assume("a subclass" not in (example, weight) and "another" not in example)
        fast = graphkey.Cache().compile(torch.export.export(module, (x,)), "inductor").load()
    else:
        fast = graphkey.torch.compile(module, (x,))
    for name, state in STATES.items():
        if not (as_file and name == "a subclass"):
            assert_as_eager(fast(x := state(numbers + 5, w)), module, x)
        if not as_file:
            module.w = state(numbers + 7, x)
            assert_as_eager(fast(x), module, x)


@pytest.mark.real_models
@pytest.mark.parametrize("name", ["MiniLM", "ResNet-50", "distilgpt2"])
def test_a_real_model_misses_hits_and_hits_after_a_fine_tune(name):
    pytest.importorskip("transformers")
    from tests.support.torch_models import fine_tune, real_module

    module, inputs = real_module(name)
    for step, outcome in enumerate(("miss", "hit", "hit")):
        fast = graphkey.torch.compile(fine_tune(module) if step == 2 else module, (), inputs)
        assert fast.cache_result.outcome == outcome
        actual = fast(**inputs)
        assert type(actual) is type(module(**inputs))
        assert_as_eager(actual, module, **inputs)

"""Exported programs through `Cache.compile`, and what is in their key."""

import contextlib
import json
import shutil

import numpy as np
import pytest

import graphkey
from tests.support.processes import cli_json, python
from tests.support.torch_modules import Tiny, X, assert_as_eager, exported, saved, torch


def key_of(program, **arguments):
    return graphkey.Cache().key(program, "inductor", **arguments)


@pytest.mark.slow
def test_a_file_misses_and_then_any_fine_tune_hits_with_no_compiler_and_no_inductor(
    cache, tmp_path, monkeypatch
):
    # Threads are keyed, and importing Paddle sets this variable for every child.
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    first, tuned = (
        saved(torch.export.export(Tiny(n), (X,)), tmp_path / f"{n}.pt2") for n in (0, 1)
    )
    (tmp_path / "warm.toml").write_text('[[model]]\npath = "0.pt2"\nbackends = "inductor"')
    assert cli_json("warm", tmp_path / "warm.toml")["results"][0]["status"] == "built"
    assert cache.explain(first, "inductor")[:2] == ("hit", "found in the local cache")
    result = cache.compile(tuned, "inductor")
    assert (result.outcome, cache.entries()[0].proof) == ("hit", "proved")
    assert_as_eager(result.load()(X), Tiny(1), X)
    outputs = result.run({"x": X.numpy()})
    assert list(outputs) == ["y", "more_0", "more_1"]
    np.testing.assert_allclose(outputs["y"], Tiny(1)(X)["y"].detach(), rtol=1e-5)

    assert [path.name for path in result.path.iterdir()] == ["model.so"]
    assert json.loads((result.path.parent / "record").read_text().split("\n")[1])["details"][
        "compiler"
    ]
    code = """
        import os, sys, torch, graphkey
        sys.addaudithook(lambda event, _: event in ("pickle.find_class", "subprocess.Popen") and sys.exit(event))
        result = graphkey.Cache().compile(sys.argv[1], "inductor")
        y = result.load()(torch.linspace(-1, 1, 12).reshape(3, 4))["y"]
        print(result.outcome, "torch._inductor" in sys.modules, os.path.exists(sys.argv[2]), y.sum().item())"""
    bare = {"CXX": "absent", "PATH": "", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "none")}
    *seen, total = python(code, tuned, tmp_path / "none", env=bare).stdout.split()
    assert (seen, float(total)) == (["hit", "False", "False"], pytest.approx(outputs["y"].sum()))
    assert graphkey.Cache(verify=True).compile(tuned, "inductor").verified is True
    assert len(cache.export_bundle(tmp_path / "b.tar", [tuned])) == 1


@pytest.mark.slow
def test_what_is_written_out_loads_with_pytorchs_own_loader(tmp_path):
    path = saved(torch.export.export(Tiny(3), (X,)), tmp_path / "a.pt2")
    cli_json("compile", path, "--backend", "inductor", "-o", tmp_path / "out")
    path.unlink()
    assert_as_eager(
        torch._inductor.aoti_load_package(tmp_path / "out" / "model.pt2")(X), Tiny(3), X
    )


@pytest.mark.slow
def test_a_functional_program_writes_its_buffers_and_takes_fixed_shapes(cache):
    def count(m, x):
        m.calls.add_(1)
        return x * m.calls, x.shape[0]

    rows, calls = ({0: 2 * torch.export.Dim("n", max=9)},), torch.zeros(1)
    program = exported(count, torch.ones(4, 2), rows, calls=calls).run_decompositions()
    result = cache.compile(program, "inductor", {"x": [6, 2]})
    outputs = [result.run({"x": np.ones((6, 2), "f")}) for _ in "12"]
    assert [(each["output_0"].max(), each["output_1"]) for each in outputs] == [(1, 6), (2, 6)]
    assert (result.outcome, result.load().code is not None) == ("miss", True)
    with pytest.raises(graphkey.GraphkeyError, match="dimension 0 must be 6"):
        result.run({"x": np.ones((4, 2), "f")})
    with pytest.raises(graphkey.GraphkeyError, match="cannot be 5x2"):
        cache.compile(program, "inductor", {"x": [5, 2]})


@contextlib.contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


MODES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "matmul precision": lambda: changed(lambda: torch.backends.mkldnn.matmul.fp32_precision, lambda v: setattr(torch.backends.mkldnn.matmul, "fp32_precision", v), "bf16"),
    "determinism": lambda: changed(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True),
    "default type": lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "threads": lambda: changed(torch.get_num_threads, torch.set_num_threads, torch.get_num_threads() + 1),
    "attention": lambda: torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    "a setting": lambda: torch._inductor.config.patch({"cpp.enable_unsafe_math_opt_flag": True}),
}  # fmt: skip


@pytest.mark.parametrize("mode", MODES)
def test_each_global_mode_is_keyed(mode):
    program = exported(lambda m, x: -x)
    before = key_of(program)
    with MODES[mode]():
        assert key_of(program) != before
    assert key_of(program) == before


def test_settings_and_variables_and_the_compiler_are_keyed(monkeypatch, tmp_path):
    program = exported(lambda m, x: -x)
    base = key_of(program)
    assert {
        "target c library",
        "target c++ library",
        "target cpu features",
    } <= base.components.keys()
    assert torch.version.git_version[:12] in base.components["version"]
    tuned = key_of(program, options={"max-autotune": "1"})
    assert base != tuned == key_of(program, options={"max_autotune": True})
    with torch._inductor.config.patch(
        {"cpp.cxx": (None, shutil.which("g++")), "compile_threads": 7}
    ):
        assert key_of(program) == base
    (wrapper := tmp_path / "wrapper").write_text('#!/bin/sh\nexec g++ -ffast-math "$@"\n')
    wrapper.chmod(0o755)
    with torch._inductor.config.patch({"cpp.cxx": (None, str(wrapper))}):
        assert key_of(program) != base
    monkeypatch.setenv("TORCHINDUCTOR_OF_A_LATER_RELEASE", "1")
    assert key_of(program) != base
    with pytest.raises(graphkey.GraphkeyError, match="Did you mean 'max_autotune'"):
        key_of(program, options={"max_autotun": True})
    frozen = graphkey.Cache().explain(program, "inductor", options={"freezing": True})
    assert frozen.outcome == "bypass"
    passes = (lambda graph: None, lambda graph: graph.lint())
    assert len({key_of(program, options={"post_grad_custom_post_pass": p}) for p in passes}) == 2


@pytest.mark.slow
def test_the_key_is_the_same_whether_or_not_inductor_was_imported(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_MAX_AUTOTUNE", "1")
    path = saved(exported(lambda m, x: -x), tmp_path / "a.pt2")
    code = """
        import os, sys, graphkey
        key = lambda: graphkey.Cache().key(sys.argv[1], "inductor")
        before = key()
        import torch._inductor.compile_fx
        after = key()
        del os.environ["TORCHINDUCTOR_MAX_AUTOTUNE"]  # which Inductor has read by now
        print(before == after, key().components["option max_autotune"])"""
    assert python(code, path).stdout == "True True\n"


@pytest.mark.slow
def test_running_a_branch_between_two_keys_changes_nothing():
    """`torch.cond` remembers its kernels, and had some before graphkey first saw it."""
    code = """
        import torch, graphkey
        class Branch(torch.nn.Module):
            def forward(self, x): return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        program = torch.export.export(Branch(), (torch.ones(2),))
        key = lambda: graphkey.Cache().key(program, "inductor")
        before = key()
        program.module()(torch.ones(2))
        print(before == key())
        torch.ops.higher_order.cond.py_impl(torch._C.DispatchKey.CPU)(lambda *given: 0)
        print(graphkey.Cache().explain(program, "inductor").outcome)"""
    assert python(code).stdout.split() == ["True", "bypass"]


def test_a_copy_in_place_of_a_view_or_a_lost_write_is_a_difference():
    from graphkey._runtimes.torch.aot.comparison import compare_with_eager

    def differences(eager, compiled):
        return compare_with_eager(eager, compiled, [X], (), coarse=False)

    assert differences(lambda x: [x[0]], lambda x: [x[0]]) == ""
    assert "views" in differences(lambda x: [x[0]], lambda x: [x[0].clone()])
    assert "input 0" in differences(lambda x: [x.add_(1) * 1], lambda x: [x + 1])
    assert differences(lambda x: [torch.rand_like(x)], pytest.fail) is None


def test_tying_is_keyed_and_equal_weights_are_not():
    ones = torch.ones(4, 4)
    keys = [
        key_of(exported(lambda m, x: x @ m.a + x @ m.b, a=ones, b=b))
        for b in (ones.clone(), 2 * ones, ones)
    ]
    assert keys[0] == keys[1] != keys[2]


def test_a_custom_operators_schema_decomposition_and_shapes_are_keyed():
    def key_with(schema, composite=None, shape=(3, 4)):
        with torch.library._scoped_library("keyed", "FRAGMENT") as library:
            library.define(schema)
            if composite:
                library.impl("f", composite, "CompositeImplicitAutograd")
            else:
                library.impl("f", lambda x: x.new_empty(shape), "Meta")
            return key_of(exported(lambda m, x: torch.ops.keyed.f(x + 1).sum()))

    pure, factor = "f(Tensor x) -> Tensor", [2]
    keys = [key_with(pure), key_with("f(Tensor(a!) x) -> Tensor"), key_with(pure, shape=(4, 3))]
    for factor[0] in (2, 3):  # the function's source and code are the same
        keys.append(key_with(pure, lambda x: x * factor[0]))
    assert len(set(keys)) == 5
    assert key_with(pure) == keys[0]


def test_a_card_that_is_not_here_cannot_be_keyed():
    from graphkey._runtimes.torch import machine

    with pytest.raises(graphkey.UncacheableError, match="cannot describe"):
        machine.gpus(["cuda:0", "cuda:1"])

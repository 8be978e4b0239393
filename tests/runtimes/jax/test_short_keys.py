"""A hit that finds its executable from the jaxpr, with no lowering."""

import json

import pytest

from tests.support.processes import ROOT, cli, finish, python, spawn

pytest.importorskip("jax")
ON = {"GRAPHKEY_ENABLE": "1"}
# It prints how many modules JAX lowered, and then its answer.
HEAD = """
import sys, jax, jax.numpy as jnp, numpy as np
from jax._src.interpreters import mlir
from jax.extend import core
x, lowered = np.arange(4, dtype="f"), []
def count(frame, event, _):
    if event == "call" and frame.f_code.co_name == "lower_jaxpr_to_module" and "mlir" in frame.f_code.co_filename:
        lowered.append(1)
def show(function):
    sys.setprofile(count)
    answer = function()
    sys.setprofile(None)
    print(len(lowered), np.asarray(answer).tolist())
"""
SIGMOID = "show(lambda: jax.jit(jax.nn.sigmoid)(x))"
DOUBLED = "mlir.lower_fun(lambda x, **_: x * 2, multiple_results=False)"


def start(code, **env):
    count, answer = python(HEAD + code, env=ON | env).stdout.split(" ", 1)
    return int(count), answer


def test_a_second_start_lowers_nothing_unless_it_is_to_verify_or_has_lost_its_entries():
    first = start(SIGMOID)
    assert first[0] == 1
    assert start(SIGMOID) == (0, first[1])
    assert start(SIGMOID, GRAPHKEY_VERIFY="1") == start(SIGMOID, GRAPHKEY_MEMO="0") == first
    assert cli("cache", "rm", "sigmoid").returncode == 0
    assert start(SIGMOID) == first


@pytest.mark.parametrize(
    "patch",
    [
        f"mlir.register_lowering(jax.lax.exp_p, {DOUBLED})",  # which the jaxpr does not name
        pytest.param(f"mlir.register_lowering(jax.lax.exp_p, {DOUBLED}, 'cpu')", marks=pytest.mark.slow),
        pytest.param("mlir._lowerings[jax.lax.exp_p] = mlir._lowerings[jax.lax.sin_p]", marks=pytest.mark.slow),
        pytest.param("jax._src.lax.lax.exp = jax.lax.sin", marks=pytest.mark.slow),
    ],
)  # fmt: skip
def test_a_changed_rule_is_lowered_with_also_after_the_first_compile(patch):
    unchanged = start(SIGMOID)[1]
    code = f"jnp.cos(x)\n{patch}\n{SIGMOID}"
    plain = python(HEAD + code).stdout.split(" ", 1)[1]
    assert start(code)[1] == plain != unchanged
    assert start(SIGMOID) == (0, unchanged)


@pytest.mark.slow
def test_a_primitive_of_the_programs_is_lowered_and_spoils_nothing_else():
    code = """
own = core.Primitive("exp")
own.def_abstract_eval(lambda x: x)
mlir.register_lowering(own, mlir.lower_fun(lambda x: x * {}, multiple_results=False))
show(lambda: jnp.cos(x)[0].item() * jax.jit(own.bind)(x)[1].item())
"""
    assert start(code.format(2))[1] == "2.0\n"
    assert start(code.format(3)) == (1, "3.0\n")


@pytest.mark.slow
def test_a_program_sees_the_same_modules_warnings_and_logs_and_its_jaxprs_are_freed():
    code = """
import gc, warnings, weakref
step = jax.jit(lambda x: jnp.tanh(x) * 3)
step(x)
print(step.lower(x).as_text(), *(sorted(each.cost_analysis().items()) for each in (step.lower(x), step.lower(x).compile())))
with warnings.catch_warnings(record=True) as warned:
    jax.jit(lambda x: x[:2], donate_argnums=0)(jnp.asarray(x))
print([str(each.message) for each in warned], jnp.linalg.cholesky(jnp.eye(2)))
def use():
    table = np.ones(5000, "f")
    jax.jit(lambda x: x[0] * table)(x)
    return weakref.ref(table)
alive = use()
gc.collect()
print(alive() is None)
"""
    plain, miss, hit = (python(HEAD + code, env=env).stdout for env in ({}, ON, ON))
    assert plain == miss == hit
    assert "donated buffers" in hit


@pytest.mark.slow
def test_two_programs_with_one_short_key_lower_to_one_module(request):
    parts = 1 if request.config.getoption("--whole-suites") else 6
    runs = [spawn("-m", "tests.support.jax_surface", 0, parts, cwd=ROOT) for _ in "12"]
    first, second = (json.loads(finish(each).stdout) for each in runs)
    assert first["clashes"] == []
    assert first["modules"] == second["modules"]  # whose texts have other hashes and addresses
    assert len(first["modules"]) > 0.8 * first["lowerings"] > 500


@pytest.mark.slow
def test_lowered_modules_and_stand_ins_mix_in_jaxs_caches():
    code = "show(lambda: sum(jnp.cos(np.ones(n))[0].item() for n in range(1, 300, {})))"
    start(code.format(2))
    assert start(code.format(1))[1] == python(HEAD + code.format(1)).stdout.split(" ", 1)[1]

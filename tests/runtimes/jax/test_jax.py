"""JAX under `graphkey run`, beside plain JAX."""

import os
import shutil
import sys

import pytest

from tests.support.processes import cli, cli_json, outcomes, python, run_events

pytest.importorskip("jax")

HEAD = "import sys, jax, jax.numpy as jnp, numpy as np\nx = np.arange(8, dtype='f')\n"
BROAD = (
    HEAD
    + """
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
K = int(sys.argv[1])
table, heard = np.full(4000, K, "f"), []
mesh = Mesh(jax.devices(), ("d",))
sharded = jax.device_put(x, NamedSharding(mesh, P("d")))
def noisy(x):
    jax.debug.callback(lambda v: heard.append(float(v) * K), x[1])
    return jax.pure_callback(lambda v: v * K, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
results = [
    jnp.sin(x) + K,
    jax.jit(jax.grad(lambda x: (jnp.tanh(x) * table[:8]).sum() + jnp.sum(table * x[0])))(x),
    jax.pmap(lambda x: jax.lax.psum(x, "i") * K, "i")(x.reshape(4, 2)),
    jax.jit(lambda x: x.cumsum() * K)(sharded),
    jax.jit(jax.shard_map(lambda x: jax.lax.psum(x, "d"), mesh=mesh, in_specs=P("d"), out_specs=P()))(sharded),
    jax.jit(lambda x: x * K, donate_argnums=0).lower(x).compile()(jnp.asarray(x)),
    *(jax.jit(lambda x: -x)(jax.device_put(x, device)) for device in jax.devices()[1:3]),
    jnp.linalg.cholesky(jnp.eye(3) * K),
    jax.random.normal(jax.random.key(K), (3,)),
    jax.jit(noisy)(x),
]
jax.effects_barrier()
print([(np.asarray(each).tobytes().hex(), str(each.sharding)) for each in results], heard)
"""
)
FOUR = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}


def test_every_kind_of_compile_gives_plain_bits_as_a_miss_and_on_a_new_machine(tmp_path):
    env = FOUR | {"GRAPHKEY_REMOTE": (tmp_path / "r").as_uri(), "GRAPHKEY_TRUST_UNSIGNED": "1"}
    (tmp_path / "broad.py").write_text(BROAD)
    plain = {factor: python(BROAD, factor, env=FOUR).stdout for factor in (2, 3)}
    printed, events = run_events(tmp_path, "broad.py", 2, flags=["--wait"], env=env)
    assert (printed, set(outcomes(events)) - {"hit"}) == (plain[2], {"miss"})
    printed, events = run_events(
        tmp_path, "broad.py", 2, env=env | {"GRAPHKEY_DIR": str(tmp_path / "new")}
    )
    assert (printed, {(each["outcome"], each["tier"]) for each in events} - {("hit", "local")}) == (
        plain[2],
        {("hit", "remote")},
    )
    printed, events = run_events(tmp_path, "broad.py", 3, env=FOUR | {"GRAPHKEY_VERIFY": "1"})
    assert (printed, set(outcomes(events))) == (plain[3], {"hit", "miss"})
    assert not any("otherwise" in event["reason"] for event in events)


def test_a_miss_names_the_function_and_the_change_and_a_bypass_its_reason(tmp_path):
    code = (
        HEAD
        + """
def step(x): return x * 2
mesh = jax.sharding.Mesh(jax.devices(), ("d",))
sharded = jax.device_put(x, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("d")))
jax.jit(step)(x), jax.jit(step)(x.astype("i"))
jax.jit(lambda x: jax.debug.inspect_array_sharding(x, callback=id) or x + 1)(sharded)
try: jax.jit(lambda x: jax.ffi.ffi_call("absent", jax.ShapeDtypeStruct((8,), "f"))(x))(x)
except Exception as error: print(type(error).__name__, error.__context__)
"""
    )
    printed, events = run_events(tmp_path, "-c", code, env=FOUR)
    assert (printed, outcomes(events)) == (
        python(code, env=FOUR).stdout,
        ["miss", "miss", "bypass"],
    )
    assert "input 0 of step changed from float32[8] to int32[8]" in events[1]["reason"]
    assert "inspect_array_sharding" in events[2]["reason"]
    flags = {"XLA_FLAGS": FOUR["XLA_FLAGS"] + " --xla_cpu_enable_fast_math=true"}
    assert outcomes(run_events(tmp_path, "-c", code, env=flags)[1])[0] == "miss"


def test_jaxs_own_cache_is_still_filled_and_never_believed(tmp_path):
    own = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "own"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    code = HEAD + "print(jax.jit(lambda x: x * int(sys.argv[1]))(x)[1].item())"
    entries = []
    for factor in (2, 3):
        assert run_events(tmp_path, "-c", code, factor, env=own)[0] == f"{factor}.0\n"
        entries += set((tmp_path / "own").glob("*lambda*cache")) - set(entries)
    shutil.copy(*entries)
    assert python(code, 3, env=own).stdout == "2.0\n"
    assert run_events(tmp_path, "-c", code, 3, env=own | {"GRAPHKEY_REFRESH": "1"})[0] == "3.0\n"


def test_a_jax_that_is_not_supported_runs_as_if_graphkey_were_absent(cache_dir):
    code = (
        HEAD + "jax.__version__ = '0.4.1'\nimport graphkey; graphkey.install(); print(jnp.sum(x))"
    )
    done = python(code)
    assert (done.stdout, cache_dir.exists()) == ("28.0\n", False)
    [said] = done.stderr.splitlines()
    assert said.endswith("graphkey supports jax 0.9 to 0.12, and this is 0.4.1")


def test_many_compiles_are_summed_up_on_one_screen_recorded_and_warmed(tmp_path):
    many = HEAD + "for n in range(1, 30): jnp.cos(np.ones(n))"
    summary = cli("run", "--summary", "--", sys.executable, "-c", many).stderr.splitlines()
    assert (len(summary), "cos (jax): 29 misses" in summary[0]) == (2, True)
    few = HEAD + "jnp.cos(x)"
    run_events(tmp_path, "-c", few, flags=["--record", "warm.toml"])
    other = {"GRAPHKEY_DIR": str(tmp_path / "other")}
    assert [
        r["status"] for r in cli_json("warm", tmp_path / "warm.toml", env=other)["results"]
    ] == ["built"]
    assert outcomes(run_events(tmp_path, "-c", few, env=other)[1]) == ["hit"]


def test_a_hit_can_be_saved_and_loaded_and_no_name_or_folder_is_in_its_key(tmp_path):
    code = (
        HEAD
        + """
from jax.experimental import serialize_executable as saving
def step(x): return jax.jit(lambda y: jnp.sin(y) * 2)(x).sum()
step.__name__ = sys.argv[1]
print(saving.deserialize_and_load(*saving.serialize(jax.jit(step).lower(x).compile()))(x))
"""
    )
    seen = [
        run_events(tmp_path, "-c", code, n, env={"JAX_COMPILATION_CACHE_DIR": str(tmp_path / n)})
        for n in ("one", "other")
    ]
    assert [(printed, outcomes(events)) for printed, events in seen] == [
        (python(code, "plain").stdout, [outcome]) for outcome in ("miss", "hit")
    ]


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", str)(0)) < 2, reason="needs two cores")
def test_code_for_one_core_is_not_served_to_two_and_no_flag_is_uploaded(tmp_path):
    code = "import os, sys\nos.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:int(sys.argv[1])])\n"
    env = {"GRAPHKEY_REMOTE": (tmp_path / "r").as_uri(), "GRAPHKEY_TRUST_UNSIGNED": "1"}
    env["XLA_FLAGS"] = "--xla_gpu_cuda_data_dir=/customers/hunter2"
    one, two = (
        run_events(tmp_path, "-c", code + HEAD + "jnp.cos(x)", n, flags=["--wait"], env=env)[1]
        for n in (1, 2)
    )
    assert (outcomes(one + two), "cores" in two[0]["reason"]) == (["miss", "miss"], True)
    sent = [path.read_bytes() for path in (tmp_path / "r").rglob("*") if path.is_file()]
    assert (len(sent) > 3, any(b"hunter2" in data for data in sent)) == (True, False)


def test_a_program_that_expects_code_made_by_a_profile_bypasses_the_cache(tmp_path):
    env = {"JAX_COMPILATION_CACHE_EXPECT_PGLE": "1"}
    assert outcomes(run_events(tmp_path, "-c", HEAD + "jnp.cos(x)", env=env)[1]) == ["bypass"]


def test_xla_gets_back_the_very_bytes_that_it_saved(tmp_path):
    code = """
from graphkey._runtimes.jax import saving
blank = saving.without
saving.without = lambda texts, data: (open("saved", "wb").write(data), blank(texts, data))[1]
saving.remember = lambda made, data: print(b"hunter2" in data, data == open("saved", "rb").read())
jnp.cos(x)"""
    env = {"XLA_FLAGS": "--xla_gpu_cuda_data_dir=/customers/hunter2"}
    assert [run_events(tmp_path, "-c", HEAD + code, env=env)[0] for _ in "12"] == [
        "",
        "True True\n",
    ]

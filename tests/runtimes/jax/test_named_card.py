"""XLA's real compiler for an H100, on a machine that has none."""

import pytest

from tests.support.processes import outcomes, python, run_events

pytest.importorskip("jax_cuda13_plugin")

NO_CARD = {"JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "JAX_PLATFORMS": "cpu"}
COMPILING = """
import jax, jax.numpy as jnp
from jax.experimental import topologies
H100 = '''platform_name: "CUDA" device_description_str: "H100" dnn_version_info { major: 9 minor: 10 }
gpu_device_info { threads_per_block_limit: 1024 threads_per_warp: 32 shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472 threads_per_core_limit: 2048
  core_count: 132 fpus_per_core: 128 block_dim_limit_x: 2147483647 block_dim_limit_y: 65535
  block_dim_limit_z: 65535 memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 85000000000 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 } }'''
[card] = topologies.get_topology_desc("card", "cuda", target_config=H100, topology="1x1x1").devices
x = jax.ShapeDtypeStruct((8, 8), "float32", sharding=jax.sharding.SingleDeviceSharding(card))
lowered = jax.jit(lambda x: jnp.sin(x).sum()).lower(x)
"""


def test_a_compile_ahead_of_time_is_left_to_jax_which_could_not_load_it(tmp_path):
    code = COMPILING + "print(lowered.compile().memory_analysis())"
    printed, events = run_events(tmp_path, "-c", code, env=NO_CARD)
    assert (printed, outcomes(events)) == (python(code, env=NO_CARD).stdout, ["bypass"])


def test_an_executable_for_a_card_comes_back_byte_for_byte():
    code = """
from graphkey._runtimes.jax import saving
compiled = lowered.compile().runtime_executable()
texts = [b"site-packages/nvidia"]  # in the folder that JAX gives as xla_gpu_cuda_data_dir
saved = compiled.serialize()
stored, places = saving.without(texts, saved)
print(stored != saved, saving.restored(texts, stored, places) == saved)"""
    assert python(COMPILING + code, env=NO_CARD).stdout == "True True\n"

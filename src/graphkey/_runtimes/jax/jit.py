"""JAX for `warm` and `selftest`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from graphkey._runtimes.jax import hook
from graphkey.plugin import Act, Cause, Jit, Outcome, UncacheableError, check_version

_TRAINING = """
import json, sys, jax, jax.numpy as jnp
def loss(w, x): return jnp.square(jnp.tanh(jnp.matmul(x, w, precision="highest"))).mean()
with jax.default_device(jax.devices(sys.argv[1])[0]):
    w, x = jax.random.normal(jax.random.key(0), (2, 64, 64)) / 8
    for _ in range(3):
        w -= jax.jit(jax.grad(loss))(w, x)
    print(json.dumps(w[0].tolist()))
"""


class Jax(Jit):
    def replay(self, path: Path, act: Act) -> Outcome[Any]:
        check_version("jax", jax.__version__, hook.OLDEST, hook.NEWEST, checked_by="jax")
        from jax._src import xla_bridge
        from jax._src.interpreters import mlir
        from jax._src.lib import xla_client
        from jax._src.lib.mlir import ir

        from graphkey._runtimes.jax.job import XlaJob

        line, _, code = path.read_bytes().partition(b"\n")
        head = json.loads(line)
        if head["platform"] == "cpu" and not xla_bridge.backends_are_initialized():
            jax.config.update("jax_num_cpu_devices", head["device count"])
        by_id = {device.id: device for device in jax.devices(head["platform"])}
        if not by_id.keys() >= set(head["devices"]):
            raise UncacheableError(
                f"it is for more {head['platform']} devices than are here", Cause.HARDWARE
            )
        devices = [by_id[each] for each in head["devices"]]
        with mlir.make_ir_context():
            given = {
                "backend": devices[0].client,
                "computation": ir.Module.parse(code),
                "compile_options": xla_client.CompileOptions.ParseFromString(
                    bytes.fromhex(head["options"])
                ),
                "host_callbacks": [],
                "executable_devices": xla_client.DeviceList(tuple(devices)),
            }
            if head["shape"] is not None:
                given["devices"] = np.array(devices, object).reshape(head["shape"])
            return act(XlaJob(given))

    def devices(self) -> Sequence[str]:
        check_version("jax", jax.__version__, hook.OLDEST, hook.NEWEST, checked_by="jax")
        return sorted({"cpu", jax.default_backend()})

    def programs(self, device: str) -> Mapping[str, Sequence[str]]:
        return {"training": ["-c", _TRAINING, device]}

    def run_sample(self, device: str, sample: Mapping[str, Any], *, hooked: bool) -> Any:
        if hooked:
            hook.install()

        def sample_function(x: Any) -> Any:
            product = jax.numpy.matmul(x, sample["w"], precision="highest")
            return jax.nn.relu(product) * sample["factor"]

        jax.clear_caches()
        options = {"xla_cpu_enable_fast_min_max": False} if sample["other_option"] else None
        x = jax.device_put(sample["x"], jax.devices(device)[0])
        return np.asarray(jax.jit(sample_function, compiler_options=options)(x))

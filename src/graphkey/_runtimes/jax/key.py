"""The key of one compile: JAX's own, and what that leaves out."""

import copy
import functools
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import jax
import jaxlib.version
import numpy as np
from jax._src import cache_key, config

from graphkey._runtimes.jax import saving
from graphkey._runtimes.jax.modules import Summary, empty_module
from graphkey.plugin import (
    Cause,
    Key,
    Reason,
    UncacheableError,
    cpu,
    differences,
    float_mode,
    hex_digest,
    option_text,
)

_MOST_INPUTS_NAMED = 16
_settings: dict[object, str] = {}
_TYPES = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint"}


def key_for(given: Mapping[str, Any], summary: Summary, name: str) -> Key:
    backend, devices, inputs = given["backend"], devices_in(given), summary.inputs
    listed = list(given["executable_devices"])
    _check_cacheable(given, summary)
    options, flags = given["compile_options"], _flags()
    host = _host(backend, summary)
    components = {
        "computation": summary.digest,
        "computation's setting": _setting(backend, devices, options, flags),
        "inputs": hex_digest(" ".join(inputs).encode())[:16],
        **{f"input {at}": text for at, text in enumerate(inputs[:_MOST_INPUTS_NAMED])},
        "version": _version(),
        **{f"option {name}": text for name, text in flags.items()},
        "flags' texts": hex_digest(b"\0".join(saving.free_texts(options))),  # an entry lacks them
        "target devices": f"{len(listed)} {listed[0].device_kind}",
        **{f"target {name}": text for name, text in (host | float_mode()).items()},
        **({"target cores": _cores()} if backend.platform == "cpu" else {}),
    }
    return Key(components, {"name": name})


def devices_in(given: Mapping[str, Any]) -> Any:
    """As JAX's own key takes them. Older releases have them as an array too."""
    return given.get("devices", given["executable_devices"])


def explained(old: Mapping[str, str], new: Mapping[str, str], name: str) -> list[Reason]:
    inputs = [n for n in new if n.startswith("input ") and old.get(n, new[n]) != new[n]]
    found = [
        Reason("shapes", f"{n} of {name} changed from {_spelled(old[n])} to {_spelled(new[n])}")
        for n in inputs[:3]
    ]
    if not found and old.get("inputs") != new["inputs"]:
        found.append(Reason("shapes", f"{name} has other inputs"))
    rest = (
        {n: t for n, t in key.items() if not n.startswith(("input", "computation", "flags"))}
        for key in (old, new)
    )
    return found + differences(*rest) or [
        Reason("architecture", f"the code of {name}, a constant in it or an option changed")
    ]


def optimized_text(executable: Any) -> str:
    """Without where in the source each operation came from."""
    text = "\n".join(module.to_string() for module in executable.hlo_modules())
    operations = (line for line in text.splitlines() if " = " in line)
    return re.sub(r", metadata=\{[^}]*\}|%[\w.\-]+", "", "\n".join(operations))


def _check_cacheable(given: Mapping[str, Any], summary: Summary) -> None:
    backend = given["backend"]
    if "CompileOnly" in type(backend).__name__ or not getattr(
        backend, "supports_executable_serialization", True
    ):
        raise UncacheableError(
            f"the {backend.platform} backend cannot load what it has compiled", Cause.RUNTIME
        )
    if len({device.process_index for device in given["executable_devices"]}) > 1:
        raise UncacheableError(
            "it spans several processes, which may have to compile together", Cause.RANKS
        )
    if config.enable_pgle.value or config.compilation_cache_expect_pgle.value:
        raise UncacheableError("it is compiled by a profile of its own runs", Cause.OPTIONS)
    if "--xla_dump_to" in os.environ.get("XLA_FLAGS", "") or _dumps(given["compile_options"]):
        raise UncacheableError("a dump of the compile is asked for", Cause.OPTIONS)
    if given["host_callbacks"] and "host_callbacks" not in (
        backend.deserialize_executable.__doc__ or ""
    ):
        raise UncacheableError(
            "this JAX cannot load an executable that has callbacks", Cause.VERSION
        )
    if feature := summary.runs_while_compiling:
        raise UncacheableError(f"{feature} runs the program's code while XLA compiles", Cause.CODE)


def _host(backend: Any, summary: Summary) -> dict[str, str]:
    """Code for an accelerator suits any host, unless a part of it is to be computed there."""
    if backend.platform == "cpu" or summary.computes_on_the_host:
        return cpu()
    return {"system": cpu()["system"]}


def _setting(backend: Any, devices: Any, options: Any, flags: dict[str, str]) -> str:
    """JAX's own key for no code. It holds the options, the devices and jaxlib's version."""
    given = backend, np.shape(devices), *np.ravel(devices), options.SerializeAsString()
    read = str(flags), *sys.argv, cache_key.custom_hook(), *cache_key.get_flag_prefixes()
    if (given, read) not in _settings:
        keyed = _without_folders(options)
        _settings[given, read] = cache_key.get(empty_module(), devices, keyed, backend)[-64:]
    return _settings[given, read]


def _without_folders(options: Any) -> Any:
    """JAX points XLA's own caches into its cache's folder, and keys on their paths."""
    keyed = copy.deepcopy(options)
    debug = keyed.executable_build_options.debug_options
    debug.xla_gpu_per_fusion_autotune_cache_dir = debug.xla_gpu_kernel_cache_file = ""
    return keyed


@functools.cache
def _cores() -> str:
    """XLA splits its loops among as many threads as it counted when it started."""
    usable = getattr(os, "sched_getaffinity", None)
    asked = (os.environ.get(name) for name in ("PJRT_NPROC", "NPROC"))
    return " ".join(filter(None, [str(len(usable(0)) if usable else os.cpu_count()), *asked]))


def _dumps(options: Any) -> bool:
    asked = any(name == "xla_dump_to" for name, _ in options.env_option_overrides)
    return asked or bool(config.jax_dump_ir_to.value)


@functools.cache
def _version() -> str:
    """Builds from source share a version number. A plug-in for a GPU has its own."""
    plugins = (
        m for n, m in list(sys.modules.items()) if re.fullmatch(r"jax_\w+_plugin\.version", n)
    )
    versions = [jaxlib.version.__version__, (jaxlib.version._git_hash or "")[:12]]
    return (
        f"{jax.__version__} (jaxlib {' '.join(versions + sorted(m.__version__ for m in plugins))})"
    )


def _flags() -> dict[str, str]:
    """JAX sorts them, though the last of two wins, and does not read the files that they name."""
    return {
        f"${name}": " ".join(map(option_text, flags))
        for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE")
        if (flags := os.environ.get(name, "").split())
    }


def _spelled(tensor: str) -> str:
    if not (parts := re.fullmatch(r"tensor<((?:\d+x)*)([a-z]+)(\d+)>", tensor)):
        return tensor
    kind = "bool" if parts[2] + parts[3] == "i1" else _TYPES.get(parts[2], parts[2]) + parts[3]
    return f"{kind}[{parts[1].rstrip('x').replace('x', ',')}]"

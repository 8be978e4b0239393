"""Inductor's settings in a key, without importing Inductor, which takes longer than a hit.

A setting follows from torch's build and some variables, unless the program has changed it. And a
program that has changed one has imported it.
"""

import contextlib
import functools
import importlib
import os
import re
import sys
import types
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

import torch

from graphkey._base.errors import UsageError, unknown_name
from graphkey._base.hardware import BASELINE, check_baseline
from graphkey._base.units import parse_flag
from graphkey._runtimes.torch.content import is_foreign
from graphkey._runtimes.torch.extensions import extension_digest
from graphkey.plugin import Cause, UncacheableError, environment, option_text, replaced

ON_BASELINE = {
    "cpp.march": BASELINE,
    "cpp.simdlen": 256,
    "cpp.dynamic_threads": True,
    # The code asks for their number when it runs, and this only shapes its loops. With the
    # builder's own number, which may be 1, Inductor would leave out what keeps threads apart.
    "cpp.threads": 8,
}
_FIRST_TORCH_WITH_A_BASELINE = "2.13"
_READS_MARKS = "get_assignments_with_compile_ignored_comments"
_MODULES = {
    "": "torch._inductor.config",
    "comms.": "torch._inductor.config_comms",
    "functorch.": "torch._functorch.config",
    "distributed.": "torch.distributed.config",
}
EVERY_MODULE = _MODULES | {
    "dynamo.": "torch._dynamo.config",
    "compiler.": "torch.compiler.config",
    "shapes.": "torch.fx.experimental._config",
}
# The starts of the names of the settings that are in no key, by the reason for that.
_IGNORED_SETTINGS = {
    "it says what to log": "trace. debug_dir_root log_file_name verbose",
    "it says how many processes compile": "compile_threads worker_ quiesce_async_compile",
    "the compiler is a condition of an entry, by its content": "cpp.cxx",
    "it only speeds up the C++ compiler": "aot_inductor.precompile_headers cpp_cache_precompile_",
    "it says where a file is": """aot_inductor.output_path cuda.cutlass_dir cutlass.cutlass_dir
        xpu.cutlass_dir cuda.cuda_cxx base_dir""",
    "it says when Dynamo stops compiling": """recompile_limit accumulated_recompile_limit
        fail_on_recompile_limit_hit suppress_errors""",
    "it says when a backward graph is compiled": "force_non_lazy_backward_lowering",
    "a compile writes into it": "aot_inductor.metadata",
    "it steers PyTorch's own caches, for which an entry stands in": """fx_graph_ bundle
        autotune_local_cache autotune_remote_cache enable_autograd_cache
        enable_remote_autograd_cache""",
    "it makes a bypass": "force_disable_caches",
}
_IGNORED = tuple(" ".join(_IGNORED_SETTINGS.values()).split())
# Torch's native code reads variables too, so every one of these counts unless it is listed below.
_PREFIXES = ("TORCH_", "PYTORCH_", "TORCHINDUCTOR_", "AOT_INDUCTOR_", "AOTINDUCTOR_", "ATEN_")
_IGNORED_VARIABLES = {
    "it says what to log": """TORCH_LOGS TORCH_TRACE TORCH_COMPILE_DEBUG TORCH_SHOW_ TORCH_CPP_LOG
        TORCH_DISTRIBUTED_DEBUG TORCH_FR_ TORCH_DISABLE_ADDR2LINE TORCHDYNAMO_VERBOSE""",
    "it says how many processes compile": """TORCHINDUCTOR_COMPILE_THREADS TORCH_WARM_POOL
        TORCHINDUCTOR_WORKER_""",
    "it says where a file is": "TORCHINDUCTOR_CACHE_DIR TORCH_HOME TORCH_EXTENSIONS_DIR",
    "it steers PyTorch's own caches": """TORCHINDUCTOR_FX_GRAPH_ TORCHINDUCTOR_AUTOGRAD_
        TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE TORCHINDUCTOR_REDIS_""",
    "it makes a bypass": "TORCHINDUCTOR_FORCE_DISABLE_CACHES",
    "it names the job or the image": """MAST_HPC_JOB_NAME ROLE_RANK PYTORCH_VERSION PYTORCH_BUILD_
        PYTORCH_HOME""",
    "only running code reads it": """TORCH_NCCL_ TORCH_GLOO_ PYTORCH_ALLOC_CONF TORCH_FORCE_
        PYTORCH_CUDA_ALLOC_CONF PYTORCH_HIP_ALLOC_CONF PYTORCH_NVML_BASED_CUDA_CHECK""",
    "an extension's key has that compiler": "PYTORCH_NVCC",
    "it is keyed for a graph on a GPU": "TORCH_CUDA_ARCH_LIST",
}
_UNREAD = tuple(" ".join(_IGNORED_VARIABLES.values()).split())


def is_ignored(setting: str) -> bool:
    # What a profiler is to show of a kernel's origin is compiled into the code.
    return setting.startswith(_IGNORED) and not setting.startswith("trace.provenance")


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Inductor's settings by name, or a `mode` as `torch.compile` takes it. Values may be text."""
    if not given:
        return {}
    named, settings, config = dict(given), {}, importlib.import_module(_MODULES[""])
    if (mode := named.pop("mode", None)) not in (None, "default"):
        modes = torch._inductor.list_mode_options()
        if mode not in modes:
            raise unknown_name("mode", str(mode), modes)
        # AOTInductor's code is one call already, and records no CUDA graphs.
        settings = {name: v for name, v in modes[mode].items() if name != "triton.cudagraphs"}
    for written, value in named.items():
        name = str(written).replace("-", "_")
        if name not in config._config:
            raise unknown_name("Inductor setting", name, config._config)
        current = getattr(config, name)
        if isinstance(value, str) and isinstance(current, bool | int | float):
            try:
                value = parse_flag(value) if isinstance(current, bool) else type(current)(value)
            except ValueError:
                raise UsageError(f"the setting {name} cannot be {value!r}.") from None
        settings[name] = value
    return settings


def keyed_settings(chosen: Mapping[str, Any]) -> dict[str, str]:
    """For code that is stored without its weights."""
    keyed = changed_settings(chosen)
    if keyed.get("freezing", keyed.get("$TORCHINDUCTOR_FREEZING")) in ("True", "1"):
        raise UncacheableError(
            "Inductor's freezing would compile the weights into the code", Cause.OPTIONS
        )
    return keyed


def changed_settings(
    chosen: Mapping[str, Any] = {}, modules: Mapping[str, str] = _MODULES, *, whole: bool = True
) -> dict[str, str]:
    """The variables, and the settings that are not what those alone would make them.

    Unless it is to be `whole`, Dynamo's lists are left out, as a graph shows what came of them.
    """
    read, given = _variables_read(*modules.values()), set(os.environ)
    wanted = {
        n for n in given if (n in read or n.startswith(_PREFIXES)) and not n.startswith(_UNREAD)
    }
    keyed = environment(*wanted, except_for=given - wanted, harmless=["ATEN_CPU_CAPABILITY"])
    variables = tuple(sorted(keyed.items()))
    for prefix, name_of_module in modules.items():
        if (module := sys.modules.get(name_of_module)) is None:
            continue
        fresh = _as_first_imported(module, variables)
        asked = [name for name in chosen if not prefix and name in fresh]
        for name in {
            *asked,
            *_overridden(module),
            *_set_by_variables(module, variables),
        } & fresh.keys():
            value = chosen[name] if prefix + name in chosen else getattr(module, name)
            is_a_list = prefix == "dynamo." and isinstance(value, list | set | dict)
            if (whole or not is_a_list) and _differs(value, fresh.get(name, value)):
                keyed[prefix + name] = _setting_text(name, value)
    return keyed


def _overridden(module: Any) -> list[str]:
    """Reading every setting would take as long as a small graph's load."""
    unset = torch.utils._config_module._UNSET_SENTINEL
    held = ((name, entry.user_override) for name, entry in module._config.items())
    return [
        n for n, each in held if (each.get() if type(each) is ContextVar else each) is not unset
    ]


@functools.lru_cache(maxsize=16)
def _set_by_variables(module: Any, variables: object) -> list[str]:
    """Those that differ from the start, as the variables were others when it was imported."""
    fresh = _as_first_imported(module, variables)
    return [name for name in _names_in(module) if _differs(getattr(module, name), fresh.get(name))]


@functools.cache
def _variables_read(*modules: str) -> frozenset[str]:
    """Every name in the settings' source that could be a variable's."""
    names: set[str] = set()
    for module in modules:
        path = os.path.join(os.path.dirname(torch.__file__), *module.split(".")[1:]) + ".py"
        with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8") as file:
            names.update(re.findall(r'"([A-Z][A-Z0-9]*_[A-Z0-9_]+)"', file.read()))
    return frozenset(names)


@functools.lru_cache(maxsize=16)
def _as_first_imported(module: Any, variables: object) -> dict[str, Any]:
    """Runs its source again, as the variables may have changed since it read them."""
    name = f"{module.__name__}_as_graphkey_found_it"
    copy = sys.modules[name] = types.ModuleType(name)
    vars(copy).update(__file__=module.__file__, __package__=module.__package__)
    try:
        # That would read the source word by word, for marks which a copy does not need.
        with replaced(torch.utils._config_module, _READS_MARKS, lambda _: set()):
            exec(module.__spec__.loader.get_code(module.__name__), vars(copy))
        return {setting: getattr(copy, setting) for setting in _names_in(copy)}
    finally:
        del sys.modules[name]


def _names_in(module: Any) -> list[str]:
    """Reading a deprecated setting would warn the program."""
    return [
        name
        for name, entry in module._config.items()
        if not (is_ignored(name) or entry.alias or getattr(entry, "deprecated", False))
    ]


def _differs(value: Any, default: Any) -> bool:
    # Running the source again makes new functions and objects, which have the old ones' names.
    if type(value).__qualname__ != type(default).__qualname__:
        return True
    if isinstance(value, types.FunctionType):
        return bool(value.__code__ != default.__code__)
    return bool(value != default)


def _setting_text(name: str, value: Any) -> str:
    if value is None or isinstance(value, bool | int | float | torch.dtype):
        return str(value)
    if isinstance(value, list | tuple):
        return option_text([_setting_text(name, item) for item in value])
    if isinstance(value, dict):
        return option_text({key: _setting_text(name, item) for key, item in value.items()})
    if isinstance(value, str | bytes | os.PathLike):
        return option_text(value)
    return extension_digest(f"Inductor's setting {name}", value)


def check_portable(devices: Collection[str], chosen: Iterable[str]) -> None:
    """Raises UncacheableError unless `ON_BASELINE` makes code for any CPU, with these settings."""
    if set(devices) - {"cpu"}:
        raise UncacheableError("Inductor compiles for the very GPU that it finds", Cause.HARDWARE)
    if torch.__version__ < _FIRST_TORCH_WITH_A_BASELINE:
        raise UncacheableError(
            f"it takes torch {_FIRST_TORCH_WITH_A_BASELINE} to name a CPU", Cause.VERSION
        )
    check_baseline()
    for name in chosen:
        if any(
            tuned in name for tuned in ("max_autotune", "MAX_AUTOTUNE", "cpu_backend", *ON_BASELINE)
        ):
            raise UncacheableError(
                f"the setting {name} chooses code for a particular CPU", Cause.HARDWARE
            )


def changed_values() -> dict[str, dict[str, Any]]:
    """The settings that `changed_settings` names, by their modules, and Dynamo's."""
    changed, modules = {}, EVERY_MODULE
    named = changed_settings(modules=modules)
    for prefix, name_of_module in modules.items():
        if module := sys.modules.get(name_of_module):
            changed[name_of_module] = {
                n: getattr(module, n) for n in module._config if prefix + n in named
            }
    if any(
        is_foreign(type(v)) or is_foreign(v) for each in changed.values() for v in each.values()
    ):
        raise UncacheableError("a setting holds the program's own code", Cause.CODE)
    return changed

"""All that AOTInductor's code depends on besides the program: torch, settings, modes, hardware."""

import functools
import os
import platform
import sys
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch._inductor import config as inductor_config

from graphkey._backends.keying import environment, option_text
from graphkey._base.digest import encode, file_digest, hex_digest
from graphkey._base.errors import UncacheableError, UsageError, unknown_name
from graphkey._base.units import parse_flag

# They say where and with what to compile, or what to log and cache, and the code is the same.
_IGNORED_SETTINGS = (
    "trace.", "compile_threads", "worker_", "quiesce_async_compile", "cpp.cxx", "fx_graph_",
    "autotune_local_cache", "autotune_remote_cache", "bundle", "force_disable_caches",
    "aot_inductor.metadata", "aot_inductor.output_path", "aot_inductor.precompile_headers",
    "cpp_cache_precompile_headers", "cuda.cutlass_dir", "cutlass.cutlass_dir", "xpu.cutlass_dir",
    "cuda.cuda_cxx", "enable_autograd_cache", "enable_remote_autograd_cache", "_save_config_ignore",
    "_cache_config_",
)  # fmt: skip
_VARIABLES = ("TORCHINDUCTOR_", "AOT_INDUCTOR_", "AOTINDUCTOR_", "ATEN_CPU_CAPABILITY")
_GPU_VARIABLES = ("TRITON_", "TORCH_CUDA_ARCH_LIST", "NVIDIA_TF32_OVERRIDE")
_IGNORED_VARIABLES = frozenset(
    [
        f"TORCHINDUCTOR_{name}"
        for name in """CACHE_DIR COMPILE_THREADS WORKER_START FX_GRAPH_CACHE FX_GRAPH_REMOTE_CACHE
        AUTOGRAD_CACHE AUTOGRAD_REMOTE_CACHE AUTOTUNE_REMOTE_CACHE FORCE_DISABLE_CACHES""".split()
    ]
    + [f"TRITON_{name}" for name in "CACHE_DIR HOME PTXAS_PATH LIBDEVICE_PATH".split()]
)


def torch_build() -> str:
    built = torch.version
    gpu = f", cuda {built.cuda}" if built.cuda else f", hip {built.hip}" if built.hip else ""
    return f"{torch.__version__} ({built.git_version[:12]}{gpu}{', debug' * built.debug})"


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Inductor's settings by name, or a `mode` as `torch.compile` takes it. Values may be text."""
    named, settings = dict(given), {}
    if (mode := named.pop("mode", None)) not in (None, "default"):
        modes = torch._inductor.list_mode_options()
        if mode not in modes:
            raise unknown_name("mode", str(mode), modes)
        # AOTInductor's code is one call already, and records no CUDA graphs.
        settings = {name: v for name, v in modes[mode].items() if name != "triton.cudagraphs"}
    for written, value in named.items():
        name = str(written).replace("-", "_")
        if name not in inductor_config._config:
            raise unknown_name("Inductor setting", name, inductor_config._config)
        current = getattr(inductor_config, name)
        if isinstance(value, str) and isinstance(current, bool | int | float):
            try:
                value = parse_flag(value) if isinstance(current, bool) else type(current)(value)
            except ValueError:
                raise UsageError(f"the setting {name} cannot be {value!r}.") from None
        settings[name] = value
    return settings


def keyed_settings(chosen: Mapping[str, Any]) -> dict[str, str]:
    """Those that differ from their default by name, and a digest of all.

    A default can come from a variable that was set when torch was imported, hence the digest.
    """
    keyed, everything = {}, []
    for prefix, module in (("", inductor_config), ("functorch.", functorch_config)):
        for name, entry in module._config.items():
            if name.startswith(_IGNORED_SETTINGS) or entry.alias:
                continue
            value = chosen[name] if prefix + name in chosen else getattr(module, name)
            everything.append(f"{prefix}{name} {(text := _setting_text(name, value))}")
            if value != entry.default:
                keyed[prefix + name] = text
    if chosen.get("freezing", inductor_config.freezing):
        raise UncacheableError("Inductor's freezing would compile the weights into the code")
    return keyed | {"settings": hex_digest(encode("\n".join(sorted(everything))))}


def _setting_text(name: str, value: Any) -> str:
    if value is None or isinstance(value, bool | int | float | torch.dtype):
        return str(value)
    if isinstance(value, list | tuple):
        return option_text([_setting_text(name, item) for item in value])
    if isinstance(value, dict):
        return option_text({key: _setting_text(name, item) for key, item in value.items()})
    # A custom pass names its own version, as Inductor asks of it.
    if callable(getattr(value, "uuid", None)) and not isinstance(value, type) and value.uuid():
        return option_text(value.uuid())
    if callable(value):
        raise UncacheableError(f"Inductor's setting {name} holds a function, which cannot be keyed")
    return option_text(value)


def global_modes(devices: Collection[str]) -> dict[str, str]:
    """What steers how operators are traced, decomposed and scheduled."""
    backends, kinds = torch.backends, sorted({device.partition(":")[0] for device in devices})
    modes = {
        "default dtype": torch.get_default_dtype(),
        "default device": torch.get_default_device(),
        "matmul precision": (backends.fp32_precision, backends.mkldnn.matmul.fp32_precision),
        "deterministic": torch.are_deterministic_algorithms_enabled()
        and ("fills" if torch.utils.deterministic.fill_uninitialized_memory else True),
        "mkldnn": (backends.mkldnn.enabled, backends.mkldnn.conv.fp32_precision),
        "attention kernels": (backends.cuda.flash_sdp_enabled(), backends.cuda.math_sdp_enabled()),
        "attention reduction": backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        "einsum": backends.opt_einsum.is_available()
        and backends.opt_einsum.enabled
        and backends.opt_einsum.strategy,
        **{f"autocast {kind}": autocast_dtype(kind) for kind in kinds},
    }
    if "cpu" in kinds:
        modes["threads"] = torch.get_num_threads()
    if "cuda" in kinds:
        matmul = backends.cuda.matmul
        modes |= {
            "cuda matmul": (
                matmul.fp32_precision,
                matmul.allow_fp16_reduced_precision_reduction,
                matmul.allow_bf16_reduced_precision_reduction,
            ),
            "cudnn": (
                backends.cudnn.enabled,
                backends.cudnn.version(),
                backends.cudnn.conv.fp32_precision,
            ),
            "cuda attention kernels": (
                backends.cuda.mem_efficient_sdp_enabled(),
                backends.cuda.cudnn_sdp_enabled(),
            ),
        }
    prefixes = _VARIABLES + _GPU_VARIABLES * ("cuda" in kinds)
    variables = environment(
        *prefixes, except_for=_IGNORED_VARIABLES, harmless=["ATEN_CPU_CAPABILITY"]
    )
    return variables | {
        name: option_text([*map(str, mode)]) if isinstance(mode, tuple) else str(mode)
        for name, mode in modes.items()
    }


def autocast_dtype(kind: str) -> Any:
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def gpus(devices: Collection[str]) -> dict[str, str]:
    """Raises UncacheableError for a device that AOTInductor's code cannot be keyed for."""
    others = sorted(set(devices) - {"cpu"})
    if not others:
        return {}
    if len(others) > 1 or not others[0].startswith("cuda") or not torch.cuda.is_available():
        raise UncacheableError(f"graphkey cannot describe the devices {', '.join(others)}")
    try:
        import triton
    except ImportError as error:
        raise UncacheableError("Triton is not installed, so its version is unknown") from error
    card = torch.cuda.get_device_properties(torch.device(others[0]))
    return {
        "gpu": card.name,
        "compute capability": card.gcnArchName
        if torch.version.hip
        else f"{card.major}.{card.minor}",
        "multiprocessors": str(card.multi_processor_count),
        "triton": str(triton.__version__),
    }


@functools.cache
def linked_libraries() -> dict[str, str]:
    """The C and C++ libraries that the code links to, which torch has loaded too."""
    if sys.platform != "linux":
        return {"c libraries": platform.platform()}
    with open("/proc/self/maps", "rb") as file:
        paths = {
            os.fsdecode(line.split(maxsplit=5)[-1].strip()) for line in file if b"libstdc++" in line
        }
    # Distributions name it by its version. A copy under another name counts by its content.
    names = sorted(
        name
        if (name := os.path.basename(path)).startswith("libstdc++.so.6.")
        else file_digest(path)
        for path in paths
        if os.path.basename(path).startswith("libstdc++.so") and os.path.isfile(path)
    )
    glibc = "CS_GNU_LIBC_VERSION" in os.confstr_names and os.confstr("CS_GNU_LIBC_VERSION")
    return {"c library": glibc or " ".join(platform.libc_ver()), "c++ library": " ".join(names)}

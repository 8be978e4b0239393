"""The keys of a kernel, of a tuning and of a helper module."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.compiler import ASTSource
from triton.runtime import driver

from graphkey._runtimes.triton import installation
from graphkey._runtimes.triton.library import FOLDER
from graphkey._runtimes.triton.reading import kernel_digest
from graphkey.plugin import (
    Cause,
    Key,
    Reason,
    UncacheableError,
    differences,
    file_digest,
    hex_digest,
    option_text,
)
from graphkey.plugin.code import NO_TOOLCHAIN, c_library, code_digest, python_abi, toolchain

# These include only Triton's headers, Python's and the system's.
_HELPERS = ("cuda_utils", "__triton_launcher")
_PLAIN_FLAGS = ("-D", "-O", "-W", "-std=")


def of_a_kernel(source: Any, target: Any, options: Any, variables: Any) -> Key:
    chosen = dict(vars(options))
    if chosen.get("ir_override") or chosen.get("instrumentation_mode"):
        raise UncacheableError("its code is replaced or instrumented", Cause.OPTIONS)
    libraries = {name: installation.file_text(path) for name, path in chosen.pop("extern_libs")}
    variables = get_cache_invalidating_env_vars() if variables is None else variables
    components = {
        "code": code_of(source),
        "inputs": _digest(list(source.signature.items()), sorted(source.attrs.items())),
        **{f"option {name}": option_text(value) for name, value in chosen.items()},
        "option libraries": _digest(sorted(libraries.items())),
        "option variables": _digest(sorted(variables.items())),
        **_triton(target),
    }
    if (active := active_target()) not in (None, target):  # parts of the language ask the card
        components["target present"] = str(active.arch)
    return Key(components, {"name": source.name})


def code_of(source: Any) -> str:
    """Empty for a file of intermediate code, which reads nothing else."""
    if not isinstance(source, ASTSource):
        return ""
    return kernel_digest((type(source), source.fn, source.constants))


def of_a_tuning(tuner: Any, kernel: Any, tuning_key: Any, configs: Any, given: Any) -> Key:
    """Triton tunes at a key's first call, so the constants of that call count too."""
    constants = {each.name: given.get(each.name) for each in kernel.params if each.is_constexpr}
    card = driver.active.utils.get_device_properties(driver.active.get_current_device())
    timer = getattr(tuner._do_bench, "__code__", None)
    components = {
        "code": kernel_digest(kernel),
        "inputs": kernel_digest((tuning_key, constants)),
        "option configs": kernel_digest([each.all_kwargs() for each in configs]),
        "option reset_to_zero": option_text(tuner.reset_to_zero),
        "option restore_value": option_text(tuner.restore_value),
        "option timer": _digest(timer and code_digest(timer), tuner.num_warmups, tuner.num_reps),
        "target card": " ".join(f"{name} {value}" for name, value in sorted(card.items())),
        **_triton(driver.active.get_current_target()),
    }
    return Key(components, {"name": f"the tuning of {kernel.__name__}"})


def check_is_tritons(given: Mapping[str, Any]) -> None:
    """Raises UncacheableError unless a helper module is made of Triton's files alone."""
    is_own = (os.path.realpath(each).startswith(_own()) for each in given["include_dirs"])
    if knobs.build.impl or knobs.build.backend_dirs or not all(is_own):
        raise UncacheableError(
            "it is built by the program's function, or with its headers", Cause.CODE
        )
    if not all(flag.startswith(_PLAIN_FLAGS) and "," not in flag for flag in given["ccflags"]):
        raise UncacheableError("it is built with flags that may name files", Cause.TOOLCHAIN)
    if given["name"] not in _HELPERS:
        raise UncacheableError("it is not one of Triton's own", Cause.TOOLCHAIN)


def of_a_helper(given: Mapping[str, Any]) -> Key:
    check_is_tritons(given)
    flags, language = given["ccflags"], given.get("language", "c")
    asked = os.environ.get("CC" if language == "c" else "CXX")
    usual = ("gcc", "clang") if language == "c" else ("g++", "clang++")
    components = {
        "helper": f"{given['name']} {file_digest(given['src'])}",
        "option flags": _digest(flags, given["libraries"], language),
        "toolchain": toolchain(*([asked] if asked else usual), language=language) or NO_TOOLCHAIN,
        **installation.build(),
        **{f"target {name}": text for name, text in (python_abi() | c_library()).items()},
        "target system": sysconfig.get_platform(),
    }
    return Key(components, {"name": given["name"]})


def active_target() -> Any:
    """None until the program has used its card, as asking would start the driver."""
    cuda = sys.modules.get("torch.cuda")
    asks_torch = cuda and getattr(driver._active, "get_current_device", None) is cuda.current_device
    if cuda and asks_torch and not cuda.is_initialized():  # as in Inductor's workers
        return None
    return driver._active and driver._active.get_current_target()


def explained(old: Mapping[str, str], new: Mapping[str, str]) -> list[Reason]:
    found = differences(*({n: t for n, t in key.items() if n not in _VAGUE} for key in (old, new)))
    return found + [reason for name, reason in _VAGUE.items() if old.get(name) != new.get(name)]


_VAGUE = {
    "code": Reason("architecture", "its code, a constant or a global that it reads changed"),
    "inputs": Reason("shapes", "it is called with other arguments"),
}


def _triton(target: Any) -> dict[str, str]:
    if target.backend != "cuda":
        raise UncacheableError(
            f"only kernels for CUDA are cached, and this is for {target.backend}", Cause.HARDWARE
        )
    return {
        **installation.build(),
        **{f"option {name}": text for name, text in installation.settings().items()},
        "target architecture": f"sm_{target.arch}, warps of {target.warp_size}",
    }


def _own() -> str:
    return f"{os.path.realpath(FOLDER)}{os.sep}"


def _digest(*parts: Any) -> str:
    return hex_digest(ascii(parts).encode())

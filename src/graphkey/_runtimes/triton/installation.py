"""Which Triton this is, and how it is set up. Nothing here runs `ptxas`."""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import triton
from triton import knobs

from graphkey._runtimes.triton.library import FOLDER
from graphkey.plugin import Cause, Stamp, UncacheableError, environment, option_text
from graphkey.plugin.code import package_digest, program_file_digest

_SUFFIXES = (".py", ".c", ".h", ".bc", ".ll", "libtriton.so", "libtriton.pyd")
_NOT_FOR_NVIDIA = ("amd", "cupti", "cupti-blackwell", "profiler", "tools")
# Every other knob is keyed, also one that a later release adds.
_UNKEYED_KNOBS = {
    "it says where files are kept": "cache. redis. nvidia.libcuda_path",
    "a helper module's key has it": "build.",
    "it is for another program": "proton. amd. nvidia.cuobjdump nvidia.nvdisasm",
    "it is told of what happens": """autotuning. compilation.listener runtime.launch_ runtime.jit_
        runtime.kernel_ compilation.front_end_debugging""",
}
_UNKEYED = tuple(" ".join(_UNKEYED_KNOBS.values()).split())
_PREFIXES = ("TRITON_", "MLIR_", "LLVM_", "NVPTX_", "PTXAS_", "DISABLE_LLVM", "DISABLE_MMA")
_UNREAD = ("TRITON_SERVER_VERSION",)  # NVIDIA's images name their inference server's by it
_WANTS_A_REAL_COMPILE = re.compile(
    "dump(?!_dir)|override$|always_compile|use_ir_loc|timing|reproducer|debug_only|llvm_debug"
    "|diagnostics|interpret",
    re.IGNORECASE,
)


def build() -> dict[str, str]:
    source = package_digest(FOLDER, _SUFFIXES, _NOT_FOR_NVIDIA)
    return {"triton": str(triton.__version__), "triton's files": source}


def settings() -> dict[str, str]:
    """Knobs by their values, and the variables that only native code reads."""
    keyed, read = {}, set(_UNREAD)
    for name, group, attribute, knob in _knobs():
        read.add(getattr(knob, "key", ""))
        if name.startswith(_UNKEYED):
            continue
        if hasattr(knob, "default_path"):  # asking for its value would run it
            asked = vars(group).get(attribute) or os.environ.get(knob.key)
            keyed[name] = _program(getattr(asked, "path", asked), knob.default_path)
        elif callable(value := getattr(group, attribute)):
            raise UncacheableError(f"Triton's knob {name} holds a function", Cause.OPTIONS)
        elif value not in (None, False, ""):
            keyed[name] = option_text(value)
    keyed |= environment(*_PREFIXES, except_for=read)
    for name in filter(_WANTS_A_REAL_COMPILE.search, keyed):
        if keyed[name].lower() not in ("", "0", "false", "off"):
            raise UncacheableError(f"{name} asks for a real compile", Cause.OPTIONS)
    return keyed


@functools.cache
def _knobs() -> list[tuple[str, Any, str, Any]]:
    def of(kind: type) -> Iterator[tuple[str, Any]]:
        for name, knob in vars(kind).items():
            if name[0] != "_" and not isinstance(knob, property | type(of)):
                yield name, knob

    groups = [(n, g) for n, g in vars(knobs).items() if isinstance(g, knobs.base_knobs)]
    return [(f"{n}.{name}", g, name, knob) for n, g in groups for name, knob in of(type(g))]


def _program(asked: str | None, default: str) -> str:
    if asked and not os.path.isfile(asked):
        raise UncacheableError(
            "one of Triton's programs is not named by its file's path", Cause.OPTIONS
        )
    return file_text(path) if os.path.isfile(path := asked or default) else "absent"


def file_text(path: str) -> str:
    return _file_text(path, Stamp.of(os.stat(path)))


@functools.lru_cache(maxsize=16)
def _file_text(path: str, stamp: Stamp) -> str:
    return f"file {program_file_digest(path)}"

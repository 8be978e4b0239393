"""The key of one compile of Numba's."""

import functools
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

import llvmlite
import numba
import numpy
from numba.core import sigutils, targetconfig
from numba.core.registry import cpu_target

from graphkey._runtimes.numba import extensions, history
from graphkey._runtimes.numba.reading import Reading
from graphkey._support import differences, float_mode, hex_digest
from graphkey._support.code import c_library, python_abi
from graphkey.plugin import Reason, UncacheableError
from graphkey.plugin.code import package_digest

# Every other setting is keyed, also one that a later release adds.
_UNKEYED = re.compile(
    "CUDA.*|.*_CUDA.*|(NUMBA_)?(DEFAULT_)?NUM_THREADS|THREADING_LAYER.*|CACHE_.*|COLOR_SCHEME"
    "|SHOW_HELP|FULL_TRACEBACKS|GDB_BINARY|DEBUG_CACHE|FUNCTION_CACHE_SIZE|PYVERSION"
)
_SHOWS_THE_COMPILE = re.compile(
    "DUMP_.*|DEBUG.*|TRACE|CHROME_TRACE|ANNOTATE|HTML|DIFF_IR|PARALLEL_DIAGNOSTICS|LLVM_PASS_TIMINGS"
)
_HARMLESS = (0, None, "", "none")


def code_of(reading: Reading, *parts: Any) -> dict[str, str]:
    cpu_target.target_context.refresh()  # which imports Numba's implementations, and others'
    cpu_target.typing_context.refresh()
    general = extensions.general()
    return {"code": reading.of(*parts), "extensions": Reading().of(general)}


def callees_of(reading: Reading, owner: Any) -> dict[str, str]:
    """Numba keeps the code that it has made of a callee, with the flags of its first caller."""
    described = []
    inherits = any(each.targetoptions.get("fastmath") for each in reading.dispatchers)
    for each in reading.dispatchers:
        had = history.overloads.get(each.py_func, [])
        takes_flags = "fastmath" not in each.targetoptions and each is not owner
        described.append([
            (re.sub("0x[0-9a-f]+", "", str(sig)), inherited if takes_flags else None)
            for sig, inherited in had
            if sigutils.normalize_signature(sig)[1] or (takes_flags and (inherits or inherited))
            or not each._can_compile
        ] + [each._can_compile])  # fmt: skip
    return {"callees": hex_digest(ascii((described, inherited_flags())).encode())}


def inherited_flags() -> dict[str, Any]:
    """Those that a function takes from the one for which it is compiled, unless it sets them."""
    if (caller := targetconfig.ConfigStack.top_or_none()) is None:
        return {}
    flags = {"fastmath": sorted(caller.fastmath.flags), "forceinline": caller.forceinline}
    return {name: value for name, value in (flags | {"no nrt": not caller.nrt}).items() if value}


def surroundings() -> dict[str, str]:
    settings = {n: v for n, v in vars(numba.config).items() if n.isupper() and n[0] != "_"}
    keyed = {n: repr(v) for n, v in settings.items() if not _UNKEYED.fullmatch(n)}
    for name in filter(_SHOWS_THE_COMPILE.fullmatch, keyed):
        if settings[name] not in _HARMLESS and name != "DEBUG_NRT_STACK_LIMIT":
            raise UncacheableError(f"Numba's setting {name} asks for a real compile")
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    target = {"system": triple, "cpu": name, "instructions": hex_digest(features.encode())}
    return {
        **_installation(),
        "option settings": hex_digest(ascii(sorted(keyed.items())).encode()),
        **{
            f"target {n}": text
            for n, text in (target | float_mode() | python_abi() | c_library()).items()
        },
    }


@functools.cache
def _installation() -> dict[str, str]:
    scipy = "with" if importlib.util.find_spec("scipy") else "without"  # it has the BLAS
    others = f"llvmlite {llvmlite.__version__}, numpy {numpy.__version__}, {scipy} scipy"
    source = package_digest(history.FOLDER, (".py",), ("tests", "cuda"))
    return {"version": f"{numba.__version__}, {others}", "numba's source": source}


def explained(old: Mapping[str, str], new: Mapping[str, str]) -> list[Reason]:
    found = differences(*({n: t for n, t in key.items() if n not in _VAGUE} for key in (old, new)))
    return found or [reason for n, reason in _VAGUE.items() if old.get(n) != new.get(n)][:1]


_VAGUE = {
    "inputs": Reason("shapes", "it is called with other types"),
    "code": Reason("architecture", "its code or options, a callee or a global changed"),
    "extensions": Reason("options", "an overload or another extension of Numba changed"),
    "callees": Reason("options", "a callee is compiled for other types, or with other flags"),
}

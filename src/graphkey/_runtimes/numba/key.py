"""The key of one compile of Numba's."""

import functools
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

import llvmlite
import numba
import numpy
from numba.core import event, sigutils
from numba.core.registry import cpu_target

from graphkey._runtimes.numba import extensions, history
from graphkey._runtimes.numba.reading import Reading
from graphkey._runtimes.numba.request import Request
from graphkey.plugin import Cause, Reason, UncacheableError, differences, float_mode, hex_digest
from graphkey.plugin.code import c_library, collector_paused, package_digest, python_abi

# Every other setting is keyed, also one that a later release adds.
_UNKEYED = re.compile(
    "CUDA.*|.*_CUDA.*|(NUMBA_)?(DEFAULT_)?NUM_THREADS|THREADING_LAYER.*|CACHE_.*|COLOR_SCHEME"
    "|SHOW_HELP|FULL_TRACEBACKS|GDB_BINARY|DEBUG_CACHE|FUNCTION_CACHE_SIZE|PYVERSION"
)
_SHOWS_THE_COMPILE = re.compile(
    "DUMP_.*|DEBUG(?!_NRT_STACK_LIMIT).*|TRACE|CHROME_TRACE|ANNOTATE|HTML|DIFF_IR"
    "|PARALLEL_DIAGNOSTICS|LLVM_PASS_TIMINGS|JIT_COVERAGE"
)
_HARMLESS = (0, None, "", "none")


@collector_paused()  # the first call imports much of Numba
def code_of(reading: Reading, request: Request) -> dict[str, str]:
    """The components that say what is compiled. The `reading` gets all that they reach."""
    cpu_target.target_context.refresh()  # which imports Numba's implementations, and others'
    cpu_target.typing_context.refresh()
    general = extensions.general(lambda value: type(reading)().of(value))
    return {
        "code": reading.of(request.how, request.types),
        "extensions": reading.of_extensions(general),
    }


def context_of(reading: Reading, request: Request) -> dict[str, str]:
    """The other components."""
    settings = settings_digest()
    passes_flags = any(each.targetoptions.get("fastmath") for each in reading.dispatchers)
    states = [
        _state_of(each, request.owner, settings, passes_flags=passes_flags)
        for each in reading.dispatchers
    ]
    return {
        "inputs": type(reading)().of(request.types),
        "callees": hex_digest(ascii((states, history.inherited_flags())).encode()),
        **_surroundings(),
    }


def _state_of(dispatcher: Any, owner: Any, settings: str, *, passes_flags: bool) -> list[Any]:
    """Numba links in the code that a callee has. This lists what a compile now would not make."""
    takes_flags = "fastmath" not in dispatcher.targetoptions and dispatcher is not owner
    state = [dispatcher._can_compile]
    for overload in history.overloads.get(dispatcher, []):
        _, sig, inherited = overload.call
        has_given_result = sigutils.normalize_signature(sig)[1] is not None
        has_callers_flags = takes_flags and (passes_flags or inherited)
        other_settings = overload.settings if overload.settings != settings else None
        if has_given_result or has_callers_flags or other_settings or not dispatcher._can_compile:
            text = re.sub("0x[0-9a-f]+", "", str(sig))
            state.append((text, inherited if takes_flags else None, other_settings))
    return state


def settings_digest() -> str:
    return _digest_of_settings(tuple(map(repr, _settings().items())))


def _settings() -> dict[str, Any]:
    return {name: value for name, value in vars(numba.config).items() if _is_keyed(name)}


@functools.cache
def _is_keyed(name: str) -> bool:
    return name.isupper() and name[0] != "_" and not _UNKEYED.fullmatch(name)


@functools.lru_cache(maxsize=8)
def _digest_of_settings(texts: tuple[str, ...]) -> str:
    return hex_digest(ascii(sorted(texts)).encode())


def _surroundings() -> dict[str, str]:
    for name, value in _settings().items():
        if value not in _HARMLESS and _SHOWS_THE_COMPILE.fullmatch(name):
            raise UncacheableError(f"Numba's setting {name} asks for a real compile", Cause.OPTIONS)
    if event._registered["numba:run_pass"]:
        raise UncacheableError("the program listens to the compiler's passes", Cause.OPTIONS)
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    target = {"system": triple, "cpu": name, "instructions": hex_digest(features.encode())}
    target |= float_mode() | python_abi() | c_library()
    return {
        **_installation(),
        "option settings": settings_digest(),
        **{f"target {name}": text for name, text in target.items()},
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

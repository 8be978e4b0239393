"""What a key takes from a lowered module, and a stand-in for one that has not been lowered yet."""

import functools
import io
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from jax._src import config
from jax._src.lib.mlir import ir, passmanager

from graphkey.plugin import hex_digest

# XLA calls back into Python while it compiles these, and no key can say what comes of that.
_RUN_WHILE_COMPILING = {
    b"CustomSPMDPartitioning": "custom_partitioning",
    b"InspectSharding": "inspect_array_sharding",
}


class Summary(NamedTuple):
    name: str
    digest: str  # of its code and constants, without names or places in the source
    inputs: list[str]
    computes_on_the_host: bool
    runs_while_compiling: str  # the feature by which XLA would call the program, if any


class Deferred:
    """A module that is made only if somebody needs more than its summary."""

    def __init__(self, summary: Summary, operations: int, lower: Callable[[], Any]) -> None:
        self.summary, self.operations = summary, operations
        self._lower, self._lock = lower, threading.RLock()
        self.module: Any = None

    def lowered(self) -> Any:
        with self._lock:
            if self.module is None:
                self.module = self._lower()
        return self.module

    def stand_in(self) -> Any:
        """JAX's caches compare it with other modules, so it has to be one, with no code."""
        with _lock:
            module = empty_module()
            _deferred[module] = self
        return module


_lock = threading.RLock()  # for the context that all empty modules share
_deferred = weakref.WeakKeyDictionary[Any, Deferred]()
_context = functools.cache(ir.Context)


def empty_module() -> Any:
    with _lock:
        return ir.Module.parse("module @empty {}", _context())


def deferred_by(value: Any) -> Deferred | None:
    return _deferred.get(value) if isinstance(value, ir.Module) else None


def lowered(value: Any) -> Any:
    return deferred.lowered() if (deferred := deferred_by(value)) else value


def summary_of(module: Any) -> Summary:
    if deferred := deferred_by(module):
        # The program may have edited a module that it was given.
        return deferred.summary if deferred.module is None else summary_of(deferred.module)
    code = _code_of(module)
    functions = module.body.operations
    main = next(each for each in functions if each.attributes["sym_name"].value == "main")
    features = (feature for target, feature in _RUN_WHILE_COMPILING.items() if target in code)
    return Summary(
        name=ir.StringAttr(module.operation.attributes["sym_name"]).value,
        digest=hex_digest(code),
        inputs=[str(each) for each in main.type.inputs],
        computes_on_the_host=b"_xla_compute_type" in code,
        runs_while_compiling=next(features, ""),
    )


def _code_of(module: Any) -> bytes:
    written = io.BytesIO()
    with module.context:
        copy = module.operation.clone()
        if not config.compilation_cache_include_metadata_in_key.value:
            _number_functions(copy)
            passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(copy)
        copy.write_bytecode(file=written)
    return written.getvalue()


def _number_functions(module: Any) -> None:
    module.attributes["sym_name"] = ir.StringAttr.get("module")
    for at, each in enumerate(module.regions[0].blocks[0].operations):
        if each.operation.name != "func.func":
            continue
        if (name := each.attributes["sym_name"].value) != "main":
            ir.SymbolTable.replace_all_symbol_uses(name, f"#{at}", module)
            ir.SymbolTable.set_symbol_name(each, f"#{at}")

"""Stored code lacks what Numba's inspection shows, so a program that asks gets a real compile."""

import functools
from collections.abc import Callable
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from graphkey._runtimes.numba import history
from graphkey._runtimes.numba.request import compiler_of

METHODS = """inspect_llvm inspect_asm inspect_types inspect_cfg inspect_disasm_cfg get_metadata
    get_annotation_info parallel_diagnostics""".split()


def inspectable(made: Any, owner: Any) -> Any:
    """The result of a load, in which whatever only inspection reads comes from a compile."""
    if (compiler := compiler_of(owner)) is None:
        return made
    signature = made.signature

    @functools.cache
    def real() -> Any:
        return _compiled(compiler, signature)

    in_use = made.fndesc.mangled_name

    def text(method: str) -> Any:
        return _renamed(getattr(real().library, method)(), real().fndesc.mangled_name, in_use)

    for method in ("get_llvm_str", "get_asm_str"):
        setattr(made.library, method, functools.partial(text, method))
    return made._replace(metadata=_Metadata(real), type_annotation=_Annotation(real))


class _Metadata(dict[str, Any]):
    def __init__(self, real: Callable[[], Any]) -> None:
        self._real = real

    def __missing__(self, name: str) -> Any:
        return self._real().metadata[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._real().metadata

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class _Annotation:
    def __init__(self, real: Callable[[], Any]) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._real().type_annotation, name)

    def __str__(self) -> str:
        return str(self._real().type_annotation)


def of_a_dispatcher(plain: Any, dispatcher: Any, /, *arguments: Any, **named: Any) -> Any:
    with global_compiler_lock:
        had = dispatcher.overloads.items()
        loaded = {types: made for types, made in had if made.library in history.loaded}
        compiler = compiler_of(dispatcher)
        real = {types: _compiled(compiler, made.signature) for types, made in loaded.items()}
        for types, made in loaded.items():
            real[types].metadata.update(made.metadata or {})  # which has the timers
        try:
            dispatcher.overloads.update(real)
            shown = plain(dispatcher, *arguments, **named)
        finally:
            dispatcher.overloads.update(loaded)
    for types, made in loaded.items():
        shown = _renamed(shown, real[types].fndesc.mangled_name, made.fndesc.mangled_name)
    return shown


def _compiled(compiler: Any, signature: Any) -> Any:
    with global_compiler_lock:
        return compiler.compile(signature.args, signature.return_type)


def _renamed(shown: Any, symbol: str, in_use: str) -> Any:
    """Its wrappers' symbols have a namespace after the first three letters."""
    if type(shown) is dict:
        return {name: _renamed(text, symbol, in_use) for name, text in shown.items()}
    return shown.replace(symbol[3:], in_use[3:]) if isinstance(shown, str) else shown

"""Lets loaded code run without Inductor's compiler, which takes a second to import."""

import builtins
import importlib
import importlib.util
import sys
from types import FunctionType, SimpleNamespace
from typing import Any

import torch

from graphkey._runtimes.torch.inductor.artifact import thread


def put_off() -> None:
    vars(torch._inductor).setdefault("__getattr__", _submodule)


def after_a_hit(original: Any, *arguments: Any, **named: Any) -> Any:
    """It imports the compiler to look for a listener, which nobody can have set before."""
    if thread.artifact is None or "torch._inductor.graph" in sys.modules:
        return original(*arguments, **named)

    def import_lightly(name: str, *rest: Any) -> Any:
        light = SimpleNamespace(GraphLowering=SimpleNamespace(save_output_code=None))
        return light if name == "graph" else __import__(name, *rest)

    names = original.__globals__ | {"__builtins__": vars(builtins) | {"__import__": import_lightly}}
    return FunctionType(original.__code__, names)(*arguments, **named)


def _submodule(name: str) -> Any:
    """Inductor names modules of its own that it takes to be imported, as they are after a trace."""
    caller = sys._getframe(1).f_code
    if name == "debug" and caller.co_qualname == "CompiledFxGraph.__call__":
        return SimpleNamespace(RECORD_GRAPH_EXECUTION=False)
    if name.startswith("__") or not importlib.util.find_spec(f"torch._inductor.{name}"):
        raise AttributeError(f"module 'torch._inductor' has no attribute {name!r}")
    return importlib.import_module(f"torch._inductor.{name}")

"""`graphkey.torch.compile`: export a module, and bind cached code to its weights."""

import inspect
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graphkey._backends.inductor.backend import Inductor
from graphkey._backends.inductor.program import Program
from graphkey._backends.request import Request
from graphkey._base.errors import UsageError, one_line
from graphkey._base.failures import Transient, as_hook_failure
from graphkey._base.settings import Settings
from graphkey._cache.outcomes import Start
from graphkey._cache.report import report_bypass
from graphkey._cache.result import Result
from graphkey._cache.served import Served
from graphkey._cache.snapshot import Snapshot
from graphkey._cache.start import start
from graphkey._frontends.pt2.memory import serialize
from graphkey._frontends.reading import read_model, summarize
from graphkey._frontends.source import Source
from graphkey._graph.model import collector_paused
from graphkey._identity.digests import Identity
from graphkey._identity.leaves import Outlines


class CompiledModule:
    """Call it as the module. `cache_result` says how it started."""

    def __init__(
        self, module: Any, program: Program | None, result: Result, example: tuple[Any, Any]
    ) -> None:
        self.cache_result = result
        self.__signature__ = inspect.signature(module.forward)
        self._module, self._program = module, program
        self._positional, self._keywords = len(example[0]), list(example[1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._program is None or (torch.is_grad_enabled() and _needs_gradients(args, kwargs)):
            return self._module(*args, **kwargs)
        if len(args) != self._positional or list(kwargs) != self._keywords:
            args, kwargs = self._as_exported(args, kwargs)
        return self._program(*args, **kwargs)

    def _as_exported(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Gives by name what can be, fills in defaults, and leaves out those that were spelled."""
        parameters = self.__signature__.parameters
        if any(
            each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in parameters.values()
        ):
            return args, kwargs
        try:
            self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"the module cannot be called so: {error}.") from None
        given = dict(zip(parameters, args, strict=False)) | kwargs
        exported = [*list(parameters)[: self._positional], *self._keywords]
        defaults = {
            name: each.default
            for name, each in parameters.items()
            if each.default is not each.empty
        }
        given = {name: defaults[name] for name in exported if name in defaults} | given
        return (), {
            name: value
            for name, value in given.items()
            if name in exported or name not in defaults or value is not defaults[name]
        }


def compile(
    module: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    options: Mapping[str, Any] | None = None,
) -> CompiledModule:
    """Compile a module for inference, or find its code in the cache, whatever its weights.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`, and `options` are
    Inductor's settings. If the module cannot be compiled, the result runs it as it is.
    """
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"compile takes a torch.nn.Module, not a {type(module).__name__}.")
    if not isinstance(args, tuple | list):
        raise UsageError("args is a tuple of the module's arguments, as in (x,).")
    began, backend, settings = time.perf_counter(), Inductor(), Settings(disable=True)
    example, name = (tuple(args), dict(kwargs or {})), type(module).__name__
    request = Request(Source(name, b""), backend.parse_options(options or {}))
    ended: Start
    try:
        settings = Settings.load()
        snapshot = _exported(module, *example, dynamic_shapes, name)
        request = request._replace(source=snapshot.source)
        ended = start(request, backend, settings, load=True, snapshot=snapshot)
        program = (served := Served(ended, backend, settings)).load()
    except Exception as error:
        # Even a bug of ours must not stand between the caller and a working module.
        ended = report_bypass(request, "inductor", as_hook_failure(error), module, settings, began)
        program, served = None, Served(ended, backend, settings)
    result = served.result()
    result.seconds = time.perf_counter() - began
    return CompiledModule(module, program if program and program.code else None, result, example)


def _exported(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, name: str) -> Snapshot:
    """Its digests take the weights by outline, so that none is read."""
    with collector_paused():
        try:
            with torch.no_grad():
                exported = torch.export.export(
                    module, *_distinct(args, kwargs), dynamic_shapes=dynamic_shapes
                )
        except Exception as error:
            reason = f"the module does not export: {type(error).__name__}: {one_line(error, 300)}"
            raise Transient("not exported", reason, warn=True) from error
        source = serialize(exported)
        source.name = name
        snapshot = Snapshot(source, summarize(Identity(read_model(source), Outlines())))
    snapshot.label = name
    return snapshot


def _distinct(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Given one tensor twice, export reads both arguments from one, and ignores the other."""
    seen: set[int] = set()

    def once(tensor: Any) -> Any:
        storage = tensor.untyped_storage().data_ptr()
        repeated = storage in seen
        seen.add(storage)
        return tensor.clone() if repeated else tensor

    return pytree.tree_map_only(torch.Tensor, once, (args, kwargs))  # type: ignore[no-any-return]


def _needs_gradients(args: Any, kwargs: Any) -> bool:
    return any(getattr(leaf, "requires_grad", False) for leaf in pytree.tree_leaves((args, kwargs)))

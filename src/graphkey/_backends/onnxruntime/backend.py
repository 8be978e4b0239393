"""The backend protocol for onnxruntime."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import onnxruntime

from graphkey._backends.hardware import cpu
from graphkey._backends.onnxruntime import optimized, providers
from graphkey._backends.onnxruntime.options import DATA_FOLDER, Setup
from graphkey._backends.onnxruntime.sessions import (
    interface,
    open_session,
    quiet_options,
    run_session,
)
from graphkey._backends.protocol import Backend, Details, Recipe, Runner
from graphkey._backends.request import Request
from graphkey._base.digest import encode
from graphkey._base.errors import UncacheableError
from graphkey._base.paths import as_path
from graphkey._frontends.source import Source

if TYPE_CHECKING:
    from pathlib import Path

_HOW_TO_LOAD = {
    "ort": "Open model.ort with graph optimizations off. For the fastest start, set the session "
    "config entries session.use_memory_mapped_ort_model and "
    "session.use_ort_model_bytes_for_initializers to 1. An .ort file has no graph name.",
    "onnx": "Open model.onnx with graph optimizations off, and keep its data file beside it.",
    "context": "Open model.onnx with the same providers and options, and keep its files together.",
    "engines": "Open model.onnx under that name, with the same providers and options, and point "
    "the provider's engine cache at a writable copy of the engines folder.",
}


class OnnxRuntime(Backend):
    formats = ("onnx", "ort")

    def version(self) -> str:
        return str(onnxruntime.__version__)

    def parse_options(self, options: Mapping[str, Any]) -> Setup:
        from graphkey._backends.onnxruntime.parsing import parse_setup

        return parse_setup(options)

    def keyed_options(self, options: Setup) -> Mapping[str, str]:
        return options.keyed()

    def target(self, options: Setup) -> Mapping[str, str]:
        target = {**cpu(), "runtime build": _build()}
        for name, provider in providers.accelerators(options.providers).items():
            target |= provider.target(name, options.providers[name])
        return target

    def needs_names(self, request: Request) -> bool:
        setup: Setup = request.options
        if "com.microsoft.EPContext" in request._summary.operators:
            raise UncacheableError("the model is compiled already: it holds EPContext nodes")
        # onnxruntime's releases differ on whether that option also moves a file's data.
        source, folder = request._source, setup.config.get(DATA_FOLDER)
        if folder and source.companions and (source.path or folder != source.data_folder):
            raise UncacheableError(f"{DATA_FOLDER} is understood only for a session from bytes")
        profiled = providers.profiled_values(setup.providers)
        return setup.refers_to_names() or not profiled <= request._summary.input_shapes.keys()

    def supports(self, domain: str, operator: str) -> bool:
        return domain in ("", "ai.onnx.ml", "com.microsoft")

    def recipes(self, request: Request) -> Iterable[Recipe]:
        accelerators = providers.accelerators(request.options.providers)
        compiling = [name for name, provider in accelerators.items() if provider.compiles]
        if not compiling:
            return optimized.recipes(request, on_cpu=not accelerators)
        from graphkey._backends.onnxruntime import compiled

        return compiled.recipes(request, compiling[0])

    def how_to_load(self, details: Details) -> str:
        return _HOW_TO_LOAD[details["form"]]

    def build(self, request: Request, folder: Path) -> Details | None:
        return next(iter(self.recipes(request)))(request, folder)

    def load(self, request: Request, folder: Path, details: Details) -> Any:
        return self._load_at(request, str(folder), details)

    def _load_at(self, request: Request, folder: str, details: Details) -> Any:
        if details["form"] in ("ort", "onnx"):
            session = optimized.load(request, folder, details)
        else:
            from graphkey._backends.onnxruntime import compiled

            session = compiled.load(request, as_path(folder), details)
        if "interface" in details:
            found = interface(session)
            for part, expected in details["interface"].items():
                if found[part] != expected:
                    raise UncacheableError(f"saving the model changes its {part}")
        return _as_the_callers(session, request)

    def load_plain(self, request: Request) -> Any:
        setup: Setup = request.options
        with optimized.model_input(request) as model:
            session = open_session(model, setup, setup.callers_options())
        return _as_the_callers(session, request)

    def _load_unreadable(self, source: Source, options: Setup) -> tuple[Any, Runner] | None:
        model = source.path or source.main.whole()
        try:
            open_session(model, options, quiet_options(options))  # a refusal would be logged
        except Exception:
            return None
        return open_session(model, options, options.callers_options()), run_session

    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return run_session(loaded, inputs)


@functools.cache
def _build() -> str:
    """Nightly, GPU and home-made builds can share a version number."""
    built = onnxruntime.get_build_info().removeprefix("ORT Build Info: ")
    return f"{getattr(onnxruntime, 'package_name', '')} {built}".strip()


def _as_the_callers(session: Any, request: Request) -> Any:
    """The artifact may come from a twin with another name and other metadata."""
    source, setup = request._source, request.options
    metadata = session.get_modelmeta()
    for name, value in request._summary.metadata.items():
        if isinstance(value, dict):
            value = {encode(key): encode(text) for key, text in value.items()}
        setattr(metadata, name, encode(value) if isinstance(value, str) else value)
    session._model_path = source.name if source.path else None
    session._model_bytes = source.held
    session._sess_options = session._sess_options_initial = setup.callers_options()
    if source.path or source.held:  # falling back starts again from the model
        session.enable_fallback()
    return session

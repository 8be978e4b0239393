"""The backend protocol for onnxruntime."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from graphkey._backends.hardware import cpu
from graphkey._backends.onnxruntime import optimized
from graphkey._backends.onnxruntime.sessions import interface, open_session
from graphkey._backends.onnxruntime.setup import CPU, Setup
from graphkey._backends.protocol import Backend, Details, Recipe
from graphkey._backends.request import Request
from graphkey._digest import encode
from graphkey._errors import UncacheableError


class OnnxRuntime(Backend):
    formats = ("onnx", "ort")

    def version(self) -> str:
        return str(onnxruntime.__version__)

    def parse_options(self, options: Mapping[str, Any]) -> Setup:
        return Setup.of_mapping(options)

    def keyed_options(self, options: Setup) -> Mapping[str, str]:
        return options.keyed()

    def target(self, options: Setup) -> Mapping[str, str]:
        for name in options.providers:
            if (
                name not in (CPU, "AzureExecutionProvider")
                and name in onnxruntime.get_available_providers()
            ):
                raise UncacheableError(f"graphkey cannot describe the device of {name}")
        return {**cpu(), "runtime build": _build()}

    def needs_names(self, request: Request) -> bool:
        if "com.microsoft.EPContext" in request._summary.operators:
            raise UncacheableError("the model is compiled already: it holds EPContext nodes")
        return bool(request.options.refers_to_names())

    def recipes(self, request: Request) -> Iterable[Recipe]:
        return optimized.recipes(request, on_cpu=True)

    def build(self, request: Request, folder: Path) -> Details | None:
        return next(iter(self.recipes(request)))(request, folder)

    def load(self, request: Request, folder: Path, details: Details) -> Any:
        session = optimized.load(request, folder, details)
        if "interface" in details:
            found = interface(session)
            for part, expected in details["interface"].items():
                if found[part] != expected:
                    raise UncacheableError(f"saving the model changes its {part}")
        return _as_the_callers(session, request)

    def load_plain(self, request: Request) -> Any:
        setup: Setup = request.options
        with optimized.model_input(request) as model:
            session = open_session(model, setup, setup.opaque or setup.session_options())
        return _as_the_callers(session, request)

    def run(self, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        names = [output.name for output in loaded.get_outputs()]
        return dict(zip(names, loaded.run(names, dict(inputs)), strict=True))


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
    session._model_bytes = None if source.path else source.main.whole()
    session._sess_options = session._sess_options_initial = setup.opaque or setup.session_options()
    session.enable_fallback()
    return session

"""The backend protocol for onnxruntime."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import onnxruntime

from graphkey._base.hardware import on_baseline
from graphkey._models.backends.optional import Recipe
from graphkey._models.backends.required import Details
from graphkey._runtimes.onnxruntime import forms, optimized, providers
from graphkey._runtimes.onnxruntime.options import CONFIG, DATA_FOLDER, Setup
from graphkey._runtimes.onnxruntime.sessions import (
    FLUSH_DENORMALS,
    as_the_callers,
    interface,
    open_session,
    quiet_options,
    run_session,
    settle_float_mode,
)
from graphkey.plugin import Backend, Cause, Cost, Request, UncacheableError, cpu, float_mode

if TYPE_CHECKING:
    from pathlib import Path

_HOW_TO_LOAD = {
    "ort": "Open model.ort with graph optimizations off. For the fastest start, set the session "
    "config entries session.use_memory_mapped_ort_model and "
    "session.use_ort_model_bytes_for_initializers to 1. An .ort file has no graph name.",
    "onnx": "Open model.onnx with graph optimizations off, and keep its data file beside it.",
    "unfinished": "Open model.onnx with all graph optimizations on, which lays it out for the CPU, "
    "and keep its data file beside it.",
    "context": "Open model.onnx with the same providers and options, and keep its files together.",
    "engines": "Open model.onnx under that name, with the same providers and options, and point "
    "the provider's engine cache at a writable copy of the engines folder.",
}


class _ProviderMissingError(UncacheableError):
    cause = Cause.HARDWARE
    worth_a_warning = True


class OnnxRuntime(Backend):
    formats = ("onnx", "ort", "unread")
    registered_name = "onnxruntime"

    def version(self) -> str:
        return str(onnxruntime.__version__)

    def parse_options(self, options: Mapping[str, Any]) -> Setup:
        from graphkey._runtimes.onnxruntime.parsing import parse_setup

        return parse_setup(options)

    def packed_options(self, options: Setup, *, packed: bool) -> Setup:
        return options if options.for_export else options._replace(packed=packed)

    def portable_options(self, request: Request) -> Setup:
        from graphkey._runtimes.onnxruntime.portable import portable_setup

        return portable_setup(request)

    def written_options(self, options: Setup) -> Mapping[str, Any]:
        from graphkey._runtimes.onnxruntime.parsing import written_setup

        return written_setup(options)

    def export_options(self, options: Setup) -> Setup:
        return options._replace(for_export=True, packed=None)

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        summary, setup = request.summary, request.options
        keyed = {"model": summary.model} | ({"sharing": summary.sharing} if summary.sharing else {})
        # Only where these choose another artifact than the default one.
        if setup.for_export and (
            forms.is_shareable(summary) or summary.facts.get("may fold larger")
        ):
            keyed["option layout"] = "for export"
        elif setup.packed is False and not setup.portable and forms.packs_by_default(summary):
            keyed["option share_packed"] = "False"
        return keyed

    def keyed_options(self, options: Setup) -> Mapping[str, str]:
        return options.keyed()

    def target(self, options: Setup) -> Mapping[str, str]:
        mode, flush = float_mode(), options.config.get(FLUSH_DENORMALS, "0")
        if mode or flush != "0":
            settle_float_mode(flush)
            mode = float_mode()
        target = {
            **(on_baseline("any") if options.portable else cpu()),
            **mode,
            "runtime build": _build(),
        }
        for name, provider in providers.accelerators(options.providers).items():
            target |= provider.target(name, options.providers[name])
        return target

    def needs_names(self, request: Request) -> bool:
        setup: Setup = request.options
        if "com.microsoft.EPContext" in request.summary.operators:
            raise UncacheableError(
                "the model is compiled already: it holds EPContext nodes", Cause.RUNTIME
            )
        # onnxruntime's releases differ on whether that option also moves a file's data.
        source, folder = request.source, setup.config.get(DATA_FOLDER)
        if folder and source.companions and (source.path or folder != source.data_folder):
            raise UncacheableError(
                f"{DATA_FOLDER} is understood only for a session from bytes", Cause.OPTIONS
            )
        profiled = (
            providers.profiled_values(setup.providers)
            if providers.TENSORRT in setup.providers
            else set()
        )
        return setup.refers_to_names() or not profiled <= request.summary.input_shapes.keys()

    def key_revision(self, request: Request) -> int:
        # Revision 1 did not key the float mode, nor check that an accelerator had loaded.
        folds = request.summary.facts.get("may fold to denormals")
        accelerators = providers.accelerators(request.options.providers)
        if "OpenVINOExecutionProvider" in accelerators:
            return 3  # the engines of revision 2 may be ones that it cannot read
        return 2 if folds or accelerators else 1

    def supports(self, domain: str, operator: str) -> bool:
        return domain in ("", "ai.onnx.ml", "com.microsoft")

    def cost(self, request: Request) -> Cost:
        return forms.cost(request)

    def why_pointless(self, request: Request) -> str:
        return forms.why_pointless(request)

    def recipes(self, request: Request) -> Iterable[Recipe]:
        accelerators = providers.accelerators(request.options.providers, request.options.plugin)
        compiling = [name for name, provider in accelerators.items() if provider.compiles]
        if not compiling:
            return optimized.recipes(request, on_cpu=not accelerators)
        from graphkey._runtimes.onnxruntime import compiled

        return compiled.recipes(request, compiling[0])

    def how_to_load(self, details: Details) -> str:
        return _HOW_TO_LOAD["unfinished" if details.get("unfinished") else details["form"]]

    def load_settings(self, details: Details) -> Mapping[str, Any]:
        finished = details["form"] in ("ort", "onnx") and not details.get("unfinished")
        return {
            "file": "model.ort" if details["form"] == "ort" else "model.onnx",
            "graph_optimization_level": "disabled" if finished else "all",
        }

    def plain_seconds(
        self, request: Request, details: Details, built: float, loaded: float
    ) -> float:
        if details.get("as_given"):
            return loaded
        if "seconds_optimizing" not in details:
            return built
        # The session that saved packed no weights. A load does, and also reads the nodes again.
        summary = request.summary
        packing = summary.weight_bytes / (1 + summary.weight_bytes + 25_000 * summary.node_count)
        return float(details["seconds_optimizing"]) + packing * loaded * (not forms.packs(request))

    def build(self, request: Request, folder: Path) -> Details | None:
        return next(iter(self.recipes(request)))(request, folder)

    def load(self, request: Request, folder: Path | str, details: Details) -> Any:
        if details["form"] in optimized.FORMS:
            session = optimized.load(request, str(folder), details)
        else:
            from graphkey._runtimes.onnxruntime import compiled

            session = compiled.load(request, str(folder), details)
        # onnxruntime goes on with the CPU when a provider fails to load, and only logs that.
        for name in providers.accelerators(request.options.providers, request.options.plugin):
            if name not in session.get_providers():
                raise _ProviderMissingError(f"{name} did not load, so onnxruntime runs without it")
        found = interface(session)
        for part, expected in details.get("interface", {}).items():
            # The entry may come from a session with or without Azure's provider.
            idle = {providers.AZURE} if part == "providers" else None
            if found[part] != expected and (not idle or {*found[part]} ^ {*expected} != idle):
                raise RuntimeError(f"saving the model changes its {part}")
        return as_the_callers(session, request)

    def load_plain(self, request: Request) -> Any:
        setup: Setup = request.options
        with optimized.model_input(request) as model:
            if request.summary.format == "unread":  # it is likely to be refused, and that is logged
                open_session(model, setup, quiet_options(setup))
            session = open_session(model, setup, setup.opaque or setup.session_options())
        return as_the_callers(session, request)

    def describe_ports(self, loaded: Any) -> object:
        return interface(loaded)

    def piece_options(self, options: Setup, *, own_threads: bool) -> Setup:
        # An idle piece's threads would otherwise spin while the next piece runs.
        calls = [*options.calls, (CONFIG, ("session.force_spinning_stop", "1"))]
        threads = options.properties["intra_op_num_threads"] or int(not own_threads)
        properties = options.properties | {"intra_op_num_threads": threads}
        return options._replace(calls=calls, properties=properties)

    def sample_options(self) -> Mapping[str, Mapping[str, Any]]:
        names = set(onnxruntime.get_available_providers()) - {providers.AZURE}
        return {
            name.removesuffix("ExecutionProvider"): {"providers": name} for name in sorted(names)
        }

    def other_option(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"graph_optimization_level": "basic"}

    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return run_session(loaded, inputs)


@functools.cache
def _build() -> str:
    """Nightly, GPU and home-made builds can share a version number."""
    built = onnxruntime.get_build_info().removeprefix("ORT Build Info: ")
    return f"{getattr(onnxruntime, 'package_name', '')} {built}".strip()

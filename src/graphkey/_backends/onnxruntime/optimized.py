"""Artifacts that are onnxruntime's optimized graph, as a mapped `.ort` file or as ONNX."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import onnxruntime

from graphkey._backends.onnxruntime.options import DATA_FOLDER, Setup
from graphkey._backends.onnxruntime.sessions import interface, open_session, quiet_options
from graphkey._backends.protocol import Details, Recipe
from graphkey._backends.request import Request
from graphkey._base.blob import MemoryBlob

if TYPE_CHECKING:
    from pathlib import Path

# Flatbuffers address 2 GB, and optimizing can add to a model.
_ORT_MAX_BYTES = 1_800_000_000
# No source is likely to have a data file of this name, so a leftover reference fails to load.
_DATA_NAME = "graphkey-weights.bin"
_FIRST_VERSION_THAT_MAPS = (1, 26)
# An `.ort` loads its nodes sooner. Where weights outweigh those, ONNX loads as soon, in less
# memory, and is written in two thirds of the time.
_HEAVY_BYTES, _HEAVY_BYTES_A_NODE = 32_000_000, 100_000


def recipes(request: Request, *, on_cpu: bool) -> list[Recipe]:
    summary = request.summary
    # Fixing its shapes, or asking for ONNX, makes an `.ort` file ONNX again.
    if summary.format == "ort" and not request.shapes and request.options.form != "onnx":
        return [_copy]
    # Saving an IR 3 model can turn the initializers that were folded away into required inputs.
    upgrades = (False, True) if summary.ir_version < 4 else (False,)
    plain: Details = {}
    return [
        functools.partial(_save, form, upgrade, plain)
        for form in _forms(request, on_cpu=on_cpu)
        for upgrade in upgrades
    ]


def _forms(request: Request, *, on_cpu: bool) -> list[str]:
    """The forms that would behave as the model does, best first."""
    summary, asked = request.summary, request.options.form
    possible = ["ort", "onnx"] if on_cpu and request.source.size < _ORT_MAX_BYTES else ["onnx"]
    if asked:
        return [form for form in possible if form == asked]
    # Unseeded random operators take their seed from their node's index, which only `.ort` keeps.
    if summary.draws:
        return [form for form in possible if form == "ort"]
    # An `.ort` that is not mapped loads more slowly than no artifact at all.
    maps = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= _FIRST_VERSION_THAT_MAPS
    heavy = summary.weight_bytes > max(_HEAVY_BYTES, _HEAVY_BYTES_A_NODE * summary.node_count)
    return possible if maps and not heavy else possible[::-1]


@contextlib.contextmanager
def model_input(request: Request) -> Iterator[Path | bytes]:
    source = request.source
    if isinstance(source.main, MemoryBlob) and not request.shapes and source.size < 2**31:
        yield source.main.whole()
    else:
        with request.model_file() as path:
            yield path


def _save(form: str, upgrade: bool, plain: Details, request: Request, folder: Path) -> Details:
    setup: Setup = request.options
    # onnxruntime would move a list of sizes out to the data file, and then refuse to read it there.
    least_bytes = max(1024, int(request.summary.facts["largest shape constant"]) + 1)
    config: dict[str, str | None] = {
        "session.save_model_format": form.upper(),
        "session.optimized_model_external_initializers_file_name": _DATA_NAME,
        "session.optimized_model_external_initializers_min_size_in_bytes": str(least_bytes),
    }
    if "session.save_external_prepacked_constant_initializers" not in setup.config:
        # This session never runs, so packing weights for its kernels would be wasted.
        config["session.disable_prepacking"] = "1"
    if upgrade or request.shapes:
        config[DATA_FOLDER] = None
    options = quiet_options(setup, config, optimized_model_filepath=str(folder / f"model.{form}"))
    if upgrade:
        model = request.read_model()
        model.ir_version = 4
        if not plain:
            with model_input(request) as original:
                plain |= interface(open_session(original, setup, quiet_options(setup)))
    with request.model_file(model) if upgrade else model_input(request) as given:
        session = open_session(given, setup, options)
    if not upgrade:
        plain |= interface(session)
    return {"form": form, "interface": plain}


def _copy(request: Request, folder: Path) -> Details:
    """An `.ort` file is compiled already, but only a copy that never changes is safe to map."""
    request.source.main.copy_to(folder / "model.ort")
    return {"form": "ort", "as_given": True}


def load(request: Request, folder: str, details: Details) -> Any:
    setup: Setup = request.options
    form = details["form"]
    config: dict[str, str | None] = {"session.load_model_format": form.upper(), DATA_FOLDER: None}
    if form == "ort":
        config["session.use_memory_mapped_ort_model"] = "1"
        config["session.use_ort_model_bytes_for_initializers"] = "1"
        config["session.use_ort_model_bytes_directly"] = None
    properties = {}
    if not details.get("as_given"):
        config["session.graph_optimization_level"] = None
        properties["graph_optimization_level"] = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return open_session(
        os.path.join(folder, f"model.{form}"), setup, setup.session_options(config, **properties)
    )

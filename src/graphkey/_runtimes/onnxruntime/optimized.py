"""Artifacts that are onnxruntime's optimized graph, as a mapped `.ort` file or as ONNX."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import onnxruntime

from graphkey._base.blob import MemoryBlob
from graphkey._models.backends.optional import Recipe
from graphkey._models.backends.required import Details
from graphkey._runtimes.onnxruntime import forms
from graphkey._runtimes.onnxruntime.options import DATA_FOLDER, SAVE_PACKED, Setup
from graphkey._runtimes.onnxruntime.sessions import interface, open_session, quiet_options
from graphkey.plugin import Request

if TYPE_CHECKING:
    from pathlib import Path

FORMS = ("ort", "onnx")
# No source is likely to have a data file of this name, so a leftover reference fails to load.
_DATA_NAME = "graphkey-weights.bin"
_COPIES_FOR_AN_ORT = 2  # each tensor is unpacked, and then put into the FlatBuffer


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
        for form in forms.ranked(request, on_cpu=on_cpu)
        for upgrade in upgrades
    ]


@contextlib.contextmanager
def model_input(request: Request) -> Iterator[Path | bytes]:
    source = request.source
    # onnxruntime looks for the data of bytes in the folder of its option, or else the working one.
    found = not source.companions or source.data_folder == request.options.config.get(
        DATA_FOLDER, os.getcwd()
    )
    if isinstance(source.main, MemoryBlob) and found and not request.shapes and source.size < 2**31:
        yield source.main.whole()
    else:
        with request.model_file() as path:
            yield path


def _save(form: str, upgrade: bool, plain: Details, request: Request, folder: Path) -> Details:
    from graphkey._base.timing import UntilSaving
    from graphkey._runtimes.onnxruntime.portable import finishes_on_load, level_to_save

    setup: Setup = request.options
    # onnxruntime would move a list of sizes out to the data file, and then refuse to read it there.
    least_bytes = max(1024, int(request.summary.facts["largest shape constant"]) + 1)
    config: dict[str, str | None] = {
        "session.save_model_format": form.upper(),
        "session.optimized_model_external_initializers_file_name": _DATA_NAME,
        "session.optimized_model_external_initializers_min_size_in_bytes": str(least_bytes),
    }
    if form == "onnx" and forms.packs(request):
        config[SAVE_PACKED] = "1"
    elif SAVE_PACKED not in setup.config:
        # This session never runs, so packing weights for its kernels would be wasted.
        config["session.disable_prepacking"] = "1"
    if upgrade or request.shapes:
        config[DATA_FOLDER] = None
    options = quiet_options(setup, config, optimized_model_filepath=str(folder / f"model.{form}"))
    options.graph_optimization_level = level_to_save(setup)
    if upgrade:
        model = request.read_model()
        model.ir_version = 4
        if not plain:
            with model_input(request) as original:
                plain |= interface(open_session(original, setup, quiet_options(setup)))
    with request.model_file(model) if upgrade else model_input(request) as given:
        optimizing = UntilSaving(folder)
        session = open_session(given, setup, options)
        seconds = optimizing.seconds(_COPIES_FOR_AN_ORT if form == "ort" else 0)
        details = {"form": form, "interface": plain, "seconds_optimizing": seconds}
    if not upgrade:
        plain |= interface(session)
    del session
    if form == "onnx" and forms.splits(request):
        from graphkey._runtimes.onnxruntime.splitting import split_weights

        split_weights(folder / "model.onnx", _DATA_NAME)
    return details | ({"unfinished": True} if setup.portable and finishes_on_load(request) else {})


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
    if not (details.get("as_given") or details.get("unfinished")):
        config["session.graph_optimization_level"] = None
        properties["graph_optimization_level"] = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return open_session(
        os.path.join(folder, f"model.{form}"), setup, setup.session_options(config, **properties)
    )

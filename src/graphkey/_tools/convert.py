"""`.onnx` to `.ort`, which onnxruntime writes, and back, which graphkey does."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphkey._backends.registry import find_backend
from graphkey._backends.request import ShapesLike, checked_shapes
from graphkey._base.atomic import output_file
from graphkey._base.blob import FileBlob
from graphkey._base.errors import GraphkeyError, UsageError, one_line, unknown_name
from graphkey._frontends.onnx import writer
from graphkey._frontends.onnx.reader import PROTOBUF_MAX_BYTES
from graphkey._frontends.read import identify, read_model
from graphkey._frontends.source import ModelLike, Source
from graphkey._graph.model import Model
from graphkey._identity.summary import Summary
from graphkey._tools.diff.compare import agreement

OPTIMIZATION_LEVELS = ("none", "basic", "extended", "all")


@dataclass(frozen=True)
class Conversion:
    """`data` is the converted model, if it was not written to a file.

    After `verify`, `agreement` is the widest digest that the two graphs share and `max_difference`
    the largest between their outputs, or None if those are random.
    """

    format: str
    size: int
    verified: bool = False
    agreement: str | None = None
    max_difference: float | None = None
    data: bytes | None = field(default=None, repr=False)


def convert(
    source: ModelLike,
    output: str | os.PathLike[str] | None = None,
    *,
    level: str = "basic",
    verify: bool = False,
    shapes: ShapesLike | None = None,
) -> Conversion:
    """Convert ONNX to `.ort`, or `.ort` to ONNX. `shapes` sizes the inputs that `verify` makes up.

    `level` is how far onnxruntime optimizes an `.ort`. Above "basic" it is tied to the hardware.
    """
    if level not in OPTIMIZATION_LEVELS:
        raise unknown_name("level", level, OPTIMIZATION_LEVELS)
    opened = Source(source)
    model = read_model(opened)
    target = {"onnx": "ort", "ort": "onnx"}.get(model.format)
    if target is None or (output and Path(output).suffix.lower() == f".{model.format}"):
        raise UsageError(
            f"{opened.name} is in the {model.format} format; convert goes between .onnx and .ort."
        )
    with tempfile.TemporaryDirectory(prefix="graphkey-", ignore_cleanup_errors=True) as folder:
        converted = Path(folder, f"converted.{target}")
        if target == "onnx":
            writer.save(model, converted, durable=False)
        else:
            _save_ort(opened, model, converted, level)
        checks = _verify(opened, model, converted, shapes) if verify else (False, None, None)
        blob = FileBlob.at(converted)
        if output is None:
            return Conversion(target, blob.size, *checks, data=blob.whole())
        with output_file(output) as file:
            blob.write_to(file)
        return Conversion(target, blob.size, *checks)


def _session(model: Source | Path, **options: Any) -> Any:
    backend = find_backend("onnxruntime")
    from graphkey._backends.onnxruntime.sessions import FATAL_ONLY, open_session

    setup = backend.parse_options({"log_severity_level": FATAL_ONLY, **options})
    given = model if isinstance(model, Path) else model.path or model.main.whole()
    return open_session(given, setup, setup.session_options())


def _save_ort(source: Source, model: Model, path: Path, level: str) -> None:
    if source.size > PROTOBUF_MAX_BYTES:
        raise UsageError(f"{source.name} is over 2 GB, which the .ort format cannot hold.")
    given: Source | Path = source
    # onnxruntime would save duplicate initializers twice, and IR 3's folded ones as inputs.
    if (model.irregular or model.ir_version < 4) and not model.unread:
        given, ir_version = path.with_name("regular.onnx"), model.ir_version
        model.ir_version = max(4, ir_version)
        writer.save(model, given, durable=False)
        model.ir_version = ir_version
    saving = {"optimized_model_filepath": str(path), "session.disable_prepacking": "1"}
    try:
        _session(given, graph_optimization_level=level, **saving)
        _session(path, graph_optimization_level="none")
    except GraphkeyError:
        raise
    except Exception as error:
        raise GraphkeyError(
            f"onnxruntime cannot make a working .ort file of {source.name}: {one_line(error)}"
        ) from error


def _verify(
    source: Source, model: Model, converted: Path, shapes: ShapesLike | None
) -> tuple[bool, str | None, float | None]:
    from graphkey._backends.onnxruntime.trial import compare_sessions

    before, after = identify(source, model), identify(Source(converted))
    fixed = checked_shapes(shapes, Summary.of(before))
    try:
        sessions = [_session(each, graph_optimization_level="none") for each in (source, converted)]
    except GraphkeyError:
        raise
    except Exception as error:
        raise GraphkeyError(f"verification failed: {one_line(error)}") from error
    difference = compare_sessions(*sessions, shapes=fixed, random=before.draws)
    return True, agreement(before.fingerprint, after.fingerprint), difference

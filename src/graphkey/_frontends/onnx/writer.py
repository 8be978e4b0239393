"""Writes a graph as an ONNX file, with a data file beside it if it needs one."""

import os
import re
from pathlib import Path

from graphkey._base.atomic import output_file
from graphkey._base.blob import FileBlob
from graphkey._base.errors import ModelError
from graphkey._frontends.onnx.encoder import Encoder
from graphkey._frontends.onnx.reader import read_onnx
from graphkey._frontends.source import Source
from graphkey._graph.model import Model


def to_bytes(model: Model, data_name: str | None = None, *, keep_external: bool = False) -> bytes:
    """With `data_name`, large tensors are left out and said to lie in a file of that name.

    With `keep_external`, tensors that were external go on pointing to where they were.
    """
    return Encoder(model, data_name, keep_external=keep_external).to_bytes()


def save(model: Model, path: Path, *, external: bool = False, durable: bool = True) -> None:
    """Write one file, or with `external` or past 2 GB, a model and a data file beside it."""
    encoder = None if external else Encoder(model, None)
    if encoder and encoder.fits_one_file():
        with output_file(path, sync=durable) as file:
            encoder.write_to(file)
        return
    # A data file is never replaced: until the model is, the old one may be all that it has.
    data_path = path.with_name(path.name + ".data")
    if os.path.lexists(data_path):
        data_path = path.with_name(f"{path.name}.graphkey-{os.urandom(4).hex()}.data")
    superseded = _own_data_files(path)
    encoder = Encoder(model, data_path.name)
    try:
        if encoder.external:
            with output_file(data_path, sync=durable) as file:
                for offset, blob in encoder.external:
                    file.write(bytes(offset - file.tell()))
                    blob.write_to(file)
        with output_file(path, sync=durable) as file:
            encoder.write_to(file)
    except BaseException:
        data_path.unlink(missing_ok=True)
        raise
    for stale in superseded:
        stale.unlink(missing_ok=True)


def _own_data_files(path: Path) -> list[Path]:
    """The files that `save` made for the model now at `path`, known by their random names."""
    pattern = re.compile(re.escape(path.name) + r"\.graphkey-[0-9a-f]{8}\.data")
    try:
        old = Source(path)
        read_onnx(old)
    except ModelError:
        return []
    files = [Path(blob.path) for blob in old.companions.values() if isinstance(blob, FileBlob)]
    return [file for file in files if pattern.fullmatch(file.name)]

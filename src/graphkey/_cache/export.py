"""Writes an artifact out, for a deployment that does not use graphkey."""

import contextlib
import functools
import json
import os
import shutil

from graphkey._backends.protocol import Backend
from graphkey._backends.request import Request
from graphkey._base.atomic import output_folder
from graphkey._base.errors import GraphkeyError, UncacheableError
from graphkey._base.paths import temporary_folder
from graphkey._base.settings import Settings
from graphkey._cache.outcomes import NOT_LOADED, Bypass, Start
from graphkey._cache.start import start

NOTE_NAME = "graphkey.json"


def export(
    request: Request, backend: Backend, settings: Settings, directory: str | os.PathLike[str]
) -> None:
    with output_folder(directory) as folder, temporary_folder() as spare:
        ended = _with_own_metadata(request, backend, settings)
        if isinstance(ended.outcome, Bypass):
            ended = _with_own_metadata(request, backend, Settings(dir=str(spare), max_size=0))
        if isinstance(ended.outcome, Bypass):
            raise GraphkeyError(f"there is no artifact to write: {ended.reason}.")
        entry = ended.outcome.entry
        manifest, how_to_load = entry.manifest, ""
        for name in manifest.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(entry.file(name), folder / name)
        if not entry.in_place():
            raise GraphkeyError("the entry was removed while it was being copied. Try again.")
        with contextlib.suppress(UncacheableError):
            how_to_load = backend.how_to_load(manifest.details)
        note = {
            "how_to_load": how_to_load,
            "needs": manifest.key,
            "inputs": ended.request.inputs,
            "outputs": ended.request.outputs,
            "metadata": ended.request.summary.metadata,
            "files": manifest.files,
        }
        (folder / NOTE_NAME).write_text(json.dumps(note, indent=2) + "\n", encoding="ascii")


def _with_own_metadata(request: Request, backend: Backend, settings: Settings) -> Start:
    """An entry has the metadata of the model that filled it, which may be an equivalent one."""
    request = request._replace(
        source=request.source.again(), options=backend.export_options(request.options)
    )
    settings = settings._replace(verify=False)
    obtain = functools.partial(
        start, request, backend, settings, plain=lambda: NOT_LOADED, counted=False
    )
    ended = obtain()
    if isinstance(ended.outcome, Bypass) or ended.key is None:
        return ended
    metadata = ended.key.source["metadata"]
    if ended.outcome.entry.manifest.source.get("metadata") == metadata:
        return ended
    return obtain(snapshot=ended.snapshot, key=ended.key.extended({"metadata": metadata}))

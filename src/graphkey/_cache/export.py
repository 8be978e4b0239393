"""Writes an artifact out, for a deployment that does not use graphkey."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphkey._backends.hardware import BASELINE, BASELINE_FEATURES
from graphkey._backends.protocol import Backend
from graphkey._backends.request import Request
from graphkey._base.atomic import output_folder
from graphkey._base.errors import GraphkeyError, UncacheableError
from graphkey._base.paths import temporary_folder
from graphkey._base.settings import Settings
from graphkey._cache.outcomes import NOT_LOADED, Bypass, Start
from graphkey._cache.start import start

NOTE_NAME = "graphkey.json"
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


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
            "load": dict(backend.load_settings(manifest.details)),
            "requires": _requirements(manifest.key),
            "needs": manifest.key,
            "inputs": ended.request.inputs,
            "outputs": ended.request.outputs,
            "metadata": ended.request.summary.metadata,
            "files": {
                name: file | {"sha256": _sha256(folder / name)}
                for name, file in manifest.files.items()
            },
        }
        (folder / NOTE_NAME).write_text(json.dumps(note, indent=2) + "\n", encoding="ascii")


def _requirements(key: Mapping[str, str]) -> dict[str, Any]:
    """The parts of the key that a program in any language can check. None stands for unknown."""
    system, _, architecture = key.get("target system", "").partition(" ")
    baseline, features = key.get("target baseline"), key.get("target cpu features")
    if baseline:
        features = " ".join(BASELINE_FEATURES) if baseline == BASELINE else ""
    return {
        "runtime": key["backend"],
        "version": key["version"],
        "system": system or None,
        "architecture": _ARCHITECTURES.get(architecture.lower(), architecture) or None,
        "baseline": baseline,
        "cpu": key.get("target cpu"),
        "cpu_features": None if features is None else sorted(features.split()),
    }


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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

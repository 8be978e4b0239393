"""Writes an artifact out, for a deployment that does not use graphkey."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphkey._base.atomic import output_folder
from graphkey._base.errors import GraphkeyError, UncacheableError
from graphkey._base.hardware import BASELINE, BASELINE_FEATURES
from graphkey._base.paths import temporary_folder
from graphkey._base.settings import Settings
from graphkey._core.key import Key
from graphkey._core.outcome import Outcome
from graphkey._core.process import ProcessCache
from graphkey._core.start import obtain
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.caching.job import UnloadedJob

NOTE_NAME = "graphkey.json"
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


def export(
    request: Request, backend: Backend, settings: Settings, directory: str | os.PathLike[str]
) -> None:
    with output_folder(directory) as folder, temporary_folder() as spare:
        job, outcome = _with_own_metadata(request, backend, settings)
        if outcome.entry is None:
            private = Settings(dir=str(spare), max_size=0)
            job, outcome = _with_own_metadata(request, backend, private)
        if (entry := outcome.entry) is None:
            raise GraphkeyError(f"there is no artifact to write: {outcome.reason.text}.")
        exporting = backend
        manifest, how_to_load = entry.manifest, ""
        for name in manifest.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(entry.file(name), folder / name)
        if not entry.in_place():
            raise GraphkeyError("the entry was removed while it was being copied. Try again.")
        with contextlib.suppress(UncacheableError):
            how_to_load = exporting.how_to_load(manifest.details)
        note = {
            "how_to_load": how_to_load,
            "load": dict(exporting.load_settings(manifest.details)),
            "requires": _requirements(manifest.key),
            "needs": manifest.key,
            "inputs": job.request.inputs,
            "outputs": job.request.outputs,
            "metadata": job.request.summary.metadata,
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


class _WithMetadata(UnloadedJob):
    def key(self) -> Key:
        key = super().key()
        return key.extended({"metadata": key.source["metadata"]})


def _with_own_metadata(
    request: Request, backend: Backend, settings: Settings
) -> tuple[UnloadedJob, Outcome[Any]]:
    """An entry has the metadata of the model that filled it, which may be an equivalent one."""
    options = backend.export_options(request.options)
    request = request._replace(source=request.source.again(), options=options)
    cache = ProcessCache.of(settings._replace(verify=False, refresh=False, build="now"))
    outcome = obtain(job := UnloadedJob(request, backend), lambda _: None, cache)
    entry, key = outcome.entry, outcome.key
    if entry and key and entry.manifest.source.get("metadata") != key.source["metadata"]:
        job = _WithMetadata(request, backend, job.snapshot)
        outcome = obtain(job, lambda _: None, cache)
    return job, outcome

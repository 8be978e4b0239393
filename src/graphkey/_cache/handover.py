"""Writes an artifact out, for a deployment that does not use graphkey."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable

from graphkey._backends.protocol import Backend
from graphkey._backends.request import Request
from graphkey._base.atomic import output_folder
from graphkey._base.errors import GraphkeyError
from graphkey._base.settings import Settings
from graphkey._cache.bypass import Bypass
from graphkey._cache.job import Job
from graphkey._cache.shelf import Shelf
from graphkey._keys.key import Key
from graphkey._store.local import Entry

NOTE_NAME = "graphkey.json"


def hand_over(
    prepare: Callable[[Settings], tuple[Shelf, Job]],
    settings: Settings,
    request: Request,
    backend: Backend,
    directory: str | os.PathLike[str],
) -> None:
    with (
        output_folder(directory) as folder,
        tempfile.TemporaryDirectory(prefix="graphkey-") as spare,
    ):
        try:
            entry = _with_own_metadata(*prepare(settings))
        except Bypass:
            try:
                entry = _with_own_metadata(*prepare(Settings(dir=spare, max_size=0)))
            except Bypass as bypass:
                raise GraphkeyError(f"there is no artifact to write: {bypass}.") from bypass
        record = entry.record
        for name in record.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(entry.file(name), folder / name)
        if not entry.in_place():
            raise GraphkeyError("the entry was removed while it was being copied. Try again.")
        note = {
            "how_to_load": backend.how_to_load(record.details),
            "needs": record.key,
            "inputs": request.inputs,
            "outputs": request.outputs,
            "metadata": request._summary.metadata,
            "files": record.files,
        }
        (folder / NOTE_NAME).write_text(json.dumps(note, indent=2) + "\n", encoding="ascii")


def _with_own_metadata(shelf: Shelf, job: Job) -> Entry:
    """An entry that a twin filled has the twin's metadata inside, so this model gets its own."""
    entry, key = shelf.obtain(job, load=False).entry, job.key
    if entry.record.source.get("metadata") == key.source["metadata"]:
        return entry
    own = Key(key.components | {"metadata": key.source["metadata"]}, key.source)
    return shelf.obtain(job._replace(key=own), load=False).entry

"""Writes down a start for `graphkey run --record`, so that `graphkey warm` can repeat it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from graphkey._base import log
from graphkey._base.atomic import whole_file
from graphkey._base.errors import Cause, UncacheableError, one_line
from graphkey._base.paths import as_path
from graphkey._base.settings import KEYED_SETTINGS, RUN_RECORD, Settings
from graphkey._core.job import AnyJob, Subject
from graphkey._core.key import Key
from graphkey._core.outcome import Outcome

if TYPE_CHECKING:
    from pathlib import Path

_VARIABLE = "option $"
RUN_IT_ONCE = "To cache it ahead of time, run the program once where the cache is filled"


def record(outcome: Outcome[Any], subject: Subject, job: AnyJob[Any] | None) -> None:
    """Adds a line with the job's table for a warm-up list, or with why there is none."""
    for path in log.listed_in(RUN_RECORD):
        line: dict[str, Any] = {"model": subject.name, "backend": subject.backend}
        try:
            if job is None or outcome.key is None:
                raise UncacheableError(
                    f"it bypassed the cache: {outcome.reason.text}", Cause.RUNTIME
                )
            if (table := job.write_down(as_path(f"{path}.files"), outcome.key)) is None:
                return
            if "compiler" in table:
                table.setdefault("name", subject.name)
            line["table"] = table | surroundings(outcome.key, job.cache.settings, job.cache.program)
            line["secret"] = [name for name, secret in variables(outcome.key).items() if secret]
        except Exception as error:  # the program must start all the same
            line["left_out"] = one_line(error)
        log.append_json(path, line)


def variables(key: Key) -> dict[str, bool]:
    """The environment variables in a key, and whether each may hold a secret."""
    return {
        name.removeprefix(_VARIABLE): text.startswith("digest ")
        for name, text in key.components.items()
        if name.startswith(_VARIABLE)
    }


def surroundings(key: Key, settings: Settings, program: str) -> dict[str, Any]:
    """The part of a table that is the same for every kind of job."""
    parts = {
        "settings": {
            name: getattr(settings, name)
            for name in KEYED_SETTINGS
            if getattr(settings, name) != getattr(Settings(), name)
        }
        | {"program": program},
        "environment": {n: os.environ[n] for n, secret in variables(key).items() if not secret},
    }
    return {name: part for name, part in parts.items() if part}


def carry(job: AnyJob[Any], folder: Path, key: Key) -> dict[str, Any]:
    """A `write_down` for a compile that only its program can repeat. It copies the entry.

    The job's backend must also be the name of a `Jit`.
    """
    import zipfile

    if (entry := job.cache.entry(key)) is None:
        raise UncacheableError("it was not stored", Cause.RUNTIME)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{key[:16]}.zip"
    with whole_file(path, sync=False) as file, zipfile.ZipFile(file, "w") as archive:
        whole = entry.manifest._replace(key=key.components, sealed="")
        archive.writestr("manifest", whole.encode())
        for name in entry.manifest.files:
            archive.write(entry.file(name), f"files/{name}")
    return {"compiler": job.subject.backend, "path": str(path)}

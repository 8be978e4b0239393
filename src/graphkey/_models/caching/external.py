"""Keys and entries for an external compiler: one that is not a backend."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from graphkey._base.errors import Cause, UncacheableError, UsageError
from graphkey._base.failures import CacheFailure, OwnError
from graphkey._base.paths import private_folder
from graphkey._core.draft import Draft
from graphkey._core.job import Job, Subject
from graphkey._core.key import Key
from graphkey._core.outcome import Reason
from graphkey._core.process import ProcessCache
from graphkey._core.recording import RUN_IT_ONCE
from graphkey._core.start import start
from graphkey._models.backends.backend import Backend
from graphkey._models.caching.explain import differences
from graphkey._models.caching.result import Result
from graphkey._models.formats.source import IN_MEMORY
from graphkey._store.entries import Entry
from graphkey._store.manifest import Manifest

Build = Callable[[Path], object]


def _cannot_run(*arguments: Any, **named: Any) -> NoReturn:
    raise UsageError("graphkey cannot run what another compiler built. Use the result's `path`.")


class ExternalCompiler(Backend):
    """It only makes keys. Its version and hardware are whatever the caller says."""

    build = load = run = _cannot_run

    def __init__(self, name: str) -> None:
        self.registered_name = name

    def version(self) -> str:
        return ""

    def target(self, options: Any) -> Mapping[str, str]:
        return {}


class _ExternalJob(Job[Path | None]):
    """Its value is the folder, where that is not the entry's."""

    def __init__(self, key: Key, build: Build) -> None:
        self.subject = Subject(key.source.get("name") or IN_MEMORY, key.components["backend"])
        self._key, self._build = key, build

    def key(self) -> Key:
        # A backend's key must never lead to what somebody else made under it.
        theirs = self._key.components.get("version")
        return self._key.extended({"built by": "the caller"}) if theirs else self._key

    def build(self, draft: Draft) -> None:
        try:
            self._fill(draft.folder)
        except Exception as error:
            draft.start_again()  # which raises if the disk is full
            raise OwnError(error) from None

    def load(self, entry: Entry) -> None:
        return None

    def differences(self, old: Manifest, key: Key) -> list[Reason]:
        return differences(old, key)

    def write_down(self, folder: Path, key: Key) -> NoReturn:
        raise UncacheableError(f"the program builds it by itself. {RUN_IT_ONCE}", Cause.RUNTIME)

    def plain(self, failure: CacheFailure) -> Path:
        return self._fill(private_folder())

    def _fill(self, folder: Path) -> Path:
        if isinstance(made := self._build(folder), bytes):
            (folder / "artifact").write_bytes(made)
        if not os.listdir(folder):
            raise UsageError("the build function neither wrote into its folder nor returned bytes.")
        return folder


def get_or_build(cache: ProcessCache, key: Key, build: Build) -> Result:
    if not isinstance(key, Key):
        raise UsageError("get_or_build takes a key from Cache.key, not its hex digits alone.")
    job = _ExternalJob(key, build)
    try:
        outcome = start(job, job.plain, cache)
    except OwnError as carried:
        raise carried.error from None
    folder = outcome.value or Path(outcome.entry.artifact if outcome.entry else "")
    return Result.of(outcome._replace(key=key), lambda: folder, _cannot_run, folder=str(folder))

"""Builds an entry: compile, load once, make sure of the source, publish."""

import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphkey._base.errors import GraphkeyError, StoreError, one_line
from graphkey._cache.bypass import NOT_LOADED, Bypass, check_size, refuse, storage_failure
from graphkey._cache.job import Builder, Job
from graphkey._keys.key import Key
from graphkey._store.local import Entry, Store
from graphkey._store.record import Record
from graphkey._store.staging import Staging


def build(store: Store, job: Job, max_size: int) -> tuple[Entry, Any]:
    """The entry of the first builder whose artifact loads, and what it loaded."""
    errors: list[Exception] = []
    try:
        for builder in job.builders():
            if built := _attempt(store, job, builder, max_size, errors):
                errors.clear()  # their tracebacks would keep what was loaded alive
                return built
    except (OSError, StoreError) as error:
        raise storage_failure(error) from error
    cause = one_line(errors[0]) if errors else "no saved form would behave the same"
    bypass = Bypass("unsavable", f"the model cannot be saved and loaded again: {cause}")
    bypass.build_error = errors[0] if errors else None
    raise bypass


def amend(store: Store, key: Key, change: Callable[[Path], None], max_size: int) -> bool:
    """Replace an entry by a changed copy. Returns whether it did."""
    with Staging(store) as staging:
        if (entry := store.find(key)) is None:
            return False
        shutil.copytree(entry.artifact, staging.artifact, dirs_exist_ok=True)
        change(staging.artifact)
        staging.finish_files()
        record = entry.record._replace(files=staging.files(), created=time.time())
        check_size(record.size, max_size)
        if record.files == entry.record.files or not (entry.in_place() and store.remove(key, None)):
            return False
        staging.publish(record)
        return True


def _attempt(
    store: Store, job: Job, builder: Builder, max_size: int, errors: list[Exception]
) -> tuple[Entry, Any] | None:
    changed = Bypass("source changed", "the model changed during the compile")
    with Staging(store) as staging:
        started = time.perf_counter()
        try:
            details = json.loads(json.dumps(builder(staging.artifact, staging.scratch) or {}))
            seconds = time.perf_counter() - started
            staging.start_hashing()
            loaded = job.load(str(staging.artifact), details)
        except Exception as error:
            staging.check_room()
            if not job.unchanged():
                raise changed from error
            errors.append(error)
            return None
        if not job.unchanged():
            raise changed
        if os.name == "nt":  # a folder with a mapped file in it cannot be renamed
            loaded = NOT_LOADED
        try:
            files, key = staging.files(), job.key
            record = Record(key.components, files, details, key.source, time.time(), seconds)
            check_size(record.size, max_size)
            return staging.publish(record), loaded
        except Bypass as too_large:
            refuse(store, job.key, too_large, record.size)
            too_large.loaded = loaded
            raise
        except (OSError, GraphkeyError) as error:
            failure = storage_failure(error)
            failure.loaded = loaded
            raise failure from error

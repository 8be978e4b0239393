"""Compiles a model into a staging folder, and publishes that as an entry."""

import json
import os
import time
from typing import Any, NamedTuple

from graphkey._backends.protocol import Backend, Details
from graphkey._base.errors import GraphkeyError, UncacheableError, UsageError, one_line
from graphkey._base.failures import SourceChanged, Transient, Unsavable, check_size, storage_failure
from graphkey._cache.lookup import Lookup
from graphkey._cache.outcomes import NOT_LOADED, Built, Reason
from graphkey._cache.snapshot import Snapshot
from graphkey._store.manifest import Manifest
from graphkey._store.staging import Staging


class Draft(NamedTuple):
    """An artifact that loads and is not stored yet."""

    details: Details
    reloaded: Any
    fresh: Any  # the compiled model that was saved, if the backend gave it; else NOT_LOADED
    seconds: float

    def best(self, backend: Backend) -> Any:
        """What the caller gets, once the proof has passed."""
        fresh = self.fresh is not NOT_LOADED and not backend.plain_is_reference
        return self.fresh if fresh else self.reloaded


def build(lookup: Lookup, snapshot: Snapshot, staging: Staging) -> Draft:
    """The draft of the first recipe whose artifact loads."""
    request = lookup.request._replace(scratch=staging.scratch)
    errors: list[Exception] = []
    for recipe in lookup.backend.recipes(request):
        began = time.perf_counter()
        try:
            made = recipe(request, staging.artifact)
            details, fresh = made if isinstance(made, tuple) else (made, NOT_LOADED)
            details, seconds = json.loads(json.dumps(details or {})), time.perf_counter() - began
            staging.start_hashing()
            reloaded = lookup.load(str(staging.artifact), details)
        except Exception as error:
            staging.check_room()
            if not snapshot.unchanged():
                raise SourceChanged from error
            errors.append(error)
            staging.empty()
            continue
        errors.clear()  # their tracebacks would keep what was loaded alive
        if not snapshot.unchanged():
            raise SourceChanged
        return Draft(details, reloaded, fresh, seconds)
    raise _why_none_loaded(errors)


def publish(lookup: Lookup, staging: Staging, draft: Draft, proof: str, why: Reason) -> Built:
    key, loaded = lookup.key, draft.best(lookup.backend)
    if os.name == "nt" and loaded is draft.reloaded:
        loaded = NOT_LOADED  # a folder with a mapped file in it cannot be renamed
    try:
        files, now = staging.files(), lookup.store.clock()
    except GraphkeyError as error:
        raise storage_failure(error) from error
    manifest = Manifest(key.components, files, draft.details, key.source, now, draft.seconds, proof)
    check_size(manifest.size, lookup.settings.max_size)
    return Built(staging.publish(manifest), loaded, why)


def _why_none_loaded(errors: list[Exception]) -> Exception:
    for error in errors:
        if isinstance(error, UncacheableError | UsageError | ImportError):
            return error
        if isinstance(error, MemoryError):
            return Transient("memory", "there was not enough memory to save the model")
    cause = one_line(errors[0]) if errors else "no saved form would behave the same"
    return Unsavable(cause, errors[0] if errors else None)

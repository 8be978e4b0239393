"""Compiles a model into a staging folder, and publishes that as an entry."""

import gc
import json
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from graphkey._backends.protocol import Backend, Details
from graphkey._base import paths
from graphkey._base.errors import GraphkeyError, UncacheableError, UsageError, one_line
from graphkey._base.failures import SourceChanged, Unsavable, check_size, shortage, storage_failure
from graphkey._base.paths import utf8_path
from graphkey._base.places import place_of
from graphkey._base.resources import memory_room, release_freed_memory
from graphkey._cache.lookup import Lookup
from graphkey._cache.outcomes import NOT_LOADED, Built, Reason
from graphkey._cache.snapshot import Snapshot
from graphkey._store.manifest import Manifest
from graphkey._store.staging import Staging

_WORTH_RELEASING = 8_000_000


class Draft(NamedTuple):
    """An artifact that loads and is not stored yet."""

    details: Details
    reloaded: Any
    fresh: Any  # the compiled model that was saved, if the backend gave it; else NOT_LOADED
    seconds: float
    load_seconds: float

    def best(self, backend: Backend) -> Any:
        """What the caller gets, once the proof has passed."""
        fresh = self.fresh is not NOT_LOADED and not backend.plain_is_reference
        return self.fresh if fresh else self.reloaded

    def for_publishing(self) -> "Draft":
        """Without its hold on the artifact's files, where that would keep them from moving."""
        return self if paths.RENAMES_FOLDERS_IN_USE else self._replace(reloaded=NOT_LOADED)


def build(lookup: Lookup, snapshot: Snapshot, staging: Staging) -> Draft:
    """The draft of the first recipe whose artifact loads."""
    scratch, artifact = (Path(utf8_path(str(each))) for each in (staging.scratch, staging.artifact))
    request = lookup.request._replace(scratch=scratch, memory_room=memory_room())
    errors: list[Exception] = []
    for recipe in lookup.backend.recipes(request):
        began = time.perf_counter()
        try:
            made = recipe(request, artifact)
            details, fresh = made if isinstance(made, tuple) else (made, NOT_LOADED)
            details, seconds = json.loads(json.dumps(details or {})), time.perf_counter() - began
            staging.share_files()
            began = time.perf_counter()
            reloaded = lookup.load(str(staging.artifact), details)
            load_seconds = time.perf_counter() - began
        except Exception as error:
            staging.check_room()
            if not snapshot.unchanged():
                raise SourceChanged from error
            traceback.clear_frames(error.__traceback__)  # they hold what was half made
            errors.append(error)
            staging.empty()
            continue
        if not snapshot.unchanged():
            raise SourceChanged
        if request.summary.weight_bytes > _WORTH_RELEASING:
            release_freed_memory()
        errors.clear()  # their tracebacks hold this frame, and so would keep the model alive
        return Draft(details, reloaded, fresh, seconds, load_seconds)
    raise _why_none_loaded(errors)


def publish(lookup: Lookup, staging: Staging, draft: Draft, proof: str, why: Reason) -> Built:
    key, loaded = lookup.key, draft.best(lookup.backend)
    if not paths.RENAMES_FOLDERS_IN_USE:
        gc.collect()  # which also unmaps what OpenVINO no longer needs
    try:
        files, now = staging.files(), lookup.store.clock()
    except GraphkeyError as error:
        raise storage_failure(error) from error
    request, details = lookup.request, draft.details
    plain = lookup.backend.plain_seconds(request, details, draft.seconds, draft.load_seconds)
    source = key.source | ({"place": place_of(request.source.path)} if request.source.path else {})
    manifest = Manifest(
        key.components, files, details, source, now, draft.seconds, proof, plain, draft.load_seconds
    )
    check_size(manifest.size, lookup.settings.max_size)
    return Built(staging.publish(manifest), loaded, why)


def _why_none_loaded(errors: list[Exception]) -> Exception:
    for error in errors:
        if isinstance(error, UncacheableError | UsageError | ImportError):
            return error
        if passing := shortage(error):
            return passing
    cause = one_line(errors[0]) if errors else "no saved form would behave the same"
    return Unsavable(cause, errors[0] if errors else None)

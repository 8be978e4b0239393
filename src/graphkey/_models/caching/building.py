"""Compiles a model into a draft, loads that once, and proves it."""

from __future__ import annotations

import json
import time
import traceback
from collections.abc import Callable
from typing import Any

from graphkey._base.errors import UncacheableError, UsageError, one_line
from graphkey._base.failures import SourceChanged, Unsavable, shortage
from graphkey._base.resources import memory_room, release_freed_memory
from graphkey._core.draft import Draft
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.backends.required import Details
from graphkey._models.caching.proof import prove
from graphkey._models.caching.snapshot import Snapshot

_WORTH_RELEASING = 8_000_000
Load = Callable[[str, Details], Any]


def build(request: Request, backend: Backend, snapshot: Snapshot, draft: Draft, load: Load) -> Any:
    fresh, reloaded = _first_that_loads(request, backend, snapshot, draft, load)
    if request.summary.weight_bytes > _WORTH_RELEASING:
        release_freed_memory()
    draft.plain_seconds = backend.plain_seconds(
        request, draft.details, draft.seconds or 0.0, draft.load_seconds
    )
    draft.value = fresh
    wanted = backend.reference(request) if fresh is None else fresh
    draft.proof = "" if wanted is None else prove(request, backend, reloaded, wanted)
    return reloaded if fresh is None else fresh


def _first_that_loads(
    request: Request, backend: Backend, snapshot: Snapshot, draft: Draft, load: Load
) -> tuple[Any, Any]:
    """The model that the recipe handed over, if any, and the one that its artifact gives."""
    errors: list[Exception] = []
    handed: list[Any] = []
    request = request._replace(memory_room=memory_room(), prove_against=handed.append)
    for recipe in backend.recipes(request):
        try:
            details = recipe(request._replace(scratch=draft.scratch), draft.folder) or {}
            if not isinstance(details, dict):
                raise TypeError("a build returns its details alone; see request.prove_against")
            draft.details = json.loads(json.dumps(details))
            draft.finish()
            began = time.perf_counter()
            reloaded = load(str(draft.folder), draft.details)
            draft.load_seconds = time.perf_counter() - began
        except Exception as error:
            draft.start_again()
            if not snapshot.unchanged():
                raise SourceChanged from error
            traceback.clear_frames(error.__traceback__)  # they hold what was half made
            errors.append(error)
            handed.clear()
            continue
        if not snapshot.unchanged():
            raise SourceChanged
        errors.clear()  # their tracebacks hold this frame, and so would keep the model alive
        return handed.pop() if handed else None, reloaded
    raise _why_none_loaded(errors)


def _why_none_loaded(errors: list[Exception]) -> Exception:
    for error in errors:
        if isinstance(error, UncacheableError | UsageError | ImportError):
            return error
        if passing := shortage(error):
            return passing
    cause = one_line(errors[0]) if errors else "no saved form would behave the same"
    return Unsavable(cause, errors[0] if errors else None)

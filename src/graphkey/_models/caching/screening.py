"""Goes around the cache before a model is identified, where that alone would cost too much."""

import os

from graphkey._base.failures import Pointless, Transient
from graphkey._base.resources import address_room
from graphkey._base.settings import Settings
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.caching.key import tuned
from graphkey._models.identity.summary import Summary
from graphkey._store.entries import Store

# With less than this, nothing could be built, and the plain runtime may need every megabyte.
_COPIES_OF_THE_MODEL, _SPARE_BYTES = 2.25, 64_000_000


def screen(
    request: Request, backend: Backend, settings: Settings, store: Store, outline: Summary | None
) -> None:
    """Asked with no outline before the graph is read, and with one before large weights are."""
    failure: Exception | None = None
    size = outline.weight_bytes if outline else request.source.size
    if outline is not None:
        request, _ = tuned(request._replace(summary=outline), backend, settings)
        if why := backend.why_pointless(request):
            failure = Pointless(why)
    elif not settings.remote and (address_room() < _COPIES_OF_THE_MODEL * size + _SPARE_BYTES):
        failure = Transient(
            "memory", "the process's memory limit leaves no room to store the model"
        )
    # An entry that exists all the same, as from an earlier release, is still a hit.
    if failure and not any(
        each.key.get("backend") == backend.registered_name and each.size >= size / 2
        for each in store.related({"name": os.path.basename(request.source.path or "")})
    ):
        raise failure

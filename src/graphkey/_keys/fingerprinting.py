"""`graphkey.fingerprint`."""

import contextlib

from graphkey._base.errors import StoreError
from graphkey._base.settings import Settings
from graphkey._frontends.source import ModelLike, Source
from graphkey._identity.fingerprint import Fingerprint
from graphkey._keys.memo import Sighting
from graphkey._store.home import Home
from graphkey._store.local import Store


def fingerprint(source: ModelLike) -> Fingerprint:
    """The three digests of a model, given as a path, as bytes or as an `onnx.ModelProto`."""
    settings, store = Settings.load(), None
    if settings.memo and not settings.disable:
        with contextlib.suppress(OSError, StoreError):
            store = Store(Home.open(settings))
    summary = Sighting(Source(source), store.notes if store else None).summary
    if store and store.notes.written:
        store.tidy(settings.max_size)
    return Fingerprint(summary.structure, summary.computation, summary.model)

"""`graphkey.fingerprint`."""

from graphkey._base.settings import Settings
from graphkey._models.caching.snapshot import identify
from graphkey._models.formats.registry import open_source
from graphkey._models.formats.source import ModelLike
from graphkey._models.identity.fingerprint import Fingerprint
from graphkey._store.entries import Store


def fingerprint(source: ModelLike) -> Fingerprint:
    """The three digests of a model, given as a path, as bytes or as an object in memory."""
    settings = Settings.load()
    store = Store.if_usable(settings) if settings.memo else None
    summary = identify(open_source(source), store.hints if store else None).summary
    if store and store.hints.written:
        from graphkey._store.tidying import tidy

        tidy(store, settings.max_size)
    return Fingerprint(summary.structure, summary.computation, summary.model)

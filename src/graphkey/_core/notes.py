"""What a hook has worked out in an earlier process on this machine, to spare itself a step."""

from __future__ import annotations

from graphkey._base.errors import GraphkeyError
from graphkey._base.settings import Settings
from graphkey._core.process import ProcessCache, StoredMemory


class Notes(StoredMemory):
    """A note may be lost at any time. Its subject must say all that it follows from."""

    def __init__(self, cache: ProcessCache) -> None:
        super().__init__(cache.store)
        self.are_doubted = cache.settings.verify or cache.settings.refresh

    @staticmethod
    def if_usable() -> Notes | None:
        try:
            cache = ProcessCache.of(Settings.load())
            return Notes(cache) if cache.settings.memo and not cache.settings.disable else None
        except (GraphkeyError, OSError):  # the start will say what is wrong
            return None

"""What a hook has worked out in an earlier process on this machine, to spare itself a step."""

from __future__ import annotations

from typing import Any

from graphkey._base.errors import GraphkeyError
from graphkey._base.settings import Settings
from graphkey._core.process import ProcessCache
from graphkey._store.hints import WORKED_OUT


class Notes:
    """A note may be lost at any time. Its subject must say all that it follows from."""

    def __init__(self, cache: ProcessCache) -> None:
        self._hints = cache.store.hints
        self.are_doubted = cache.settings.verify or cache.settings.refresh

    @staticmethod
    def if_usable() -> Notes | None:
        try:
            cache = ProcessCache.of(Settings.load())
            return Notes(cache) if cache.settings.memo and not cache.settings.disable else None
        except (GraphkeyError, OSError):  # the start will say what is wrong
            return None

    def get(self, subject: str) -> Any:
        return self._hints.get(WORKED_OUT, subject)

    def put(self, subject: str, value: Any) -> None:
        self._hints.put(WORKED_OUT, subject, value)

"""What graphkey remembers in a build's folder. Losing it costs only time."""

import contextlib
import json
from pathlib import Path
from typing import Any

from graphkey.plugin import whole_file


class Notes:
    def __init__(self, folder: str) -> None:
        self._path = Path(folder, ".graphkey-notes")
        self._held: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._held = dict(json.loads(self._path.read_bytes()))

    @property
    def confirmed(self) -> object:
        """The state of the searched folders in which the preprocessor last agreed with an entry."""
        return self._held.get("confirmed")

    def confirm(self, state: str) -> None:
        self._save({"confirmed": state})

    def of_object(self, path: str) -> object:
        return self._held.get(path)

    def note_objects(self, described: dict[str, list[Any]]) -> None:
        """Each with what it was compiled from, and its own digest."""
        self._save(described)

    def _save(self, news: dict[str, Any]) -> None:
        self._held |= news
        with contextlib.suppress(OSError), whole_file(self._path, sync=False) as file:
            file.write(json.dumps(self._held).encode())

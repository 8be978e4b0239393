"""What a compile through the cache gives back."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from graphkey._base.errors import UsageError
from graphkey._keys.key import Key

Outcome = Literal["hit", "miss", "bypass"]
Saver = Callable[[str | os.PathLike[str]], None]


@dataclass(frozen=True)
class Result:
    """`path` is the artifact's folder. It and `key` can be None on a bypass.

    `tier` says where a hit came from, and `seconds` how long the call took. A model that was
    compiled in pieces has no one `path`, and counts its pieces.
    """

    outcome: Outcome
    reason: str
    key: Key | None
    path: Path | None
    tier: str | None
    seconds: float
    seconds_saved: float
    _load: Callable[[], Any] = field(repr=False, compare=False)
    _run: Callable[[Any, Mapping[str, Any]], dict[str, Any]] = field(repr=False, compare=False)
    _save: Saver | None = field(default=None, repr=False, compare=False)
    pieces_reused: int | None = None
    pieces_built: int | None = None

    def load(self) -> Any:
        """The backend's own object. Every call returns the same one."""
        return self._load()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run the model on arrays by input name, and return arrays by output name."""
        return self._run(self._load(), inputs)

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write the artifact to a new folder, for a deployment that does not use graphkey."""
        if self._save is None:
            raise UsageError("this result is not one artifact of a backend, so it cannot be saved.")
        self._save(directory)

"""What a compile through the cache gives back."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import UsageError
from graphkey._base.paths import as_path
from graphkey._core.key import Key
from graphkey._core.outcome import Outcome, OutcomeName

if TYPE_CHECKING:
    from pathlib import Path

Runner = Callable[[Any, Mapping[str, Any]], dict[str, Any]]
Saver = Callable[[str | os.PathLike[str]], None]


class Result:
    """`path` is the artifact's folder. It and `key` can be None on a bypass.

    `tier` says where a hit came from, and `seconds` how long the call took. A model that was
    compiled in pieces has no one `path`, and counts its pieces.

    With the `verify` setting, `verified` is True if the entry agreed with a fresh compile, False if
    it differed and was dropped, and None if there was no entry or no way to run it.
    """

    def __init__(
        self,
        outcome: OutcomeName,
        reason: str,
        key: Key | None,
        *,
        seconds: float,
        load: Callable[[], Any],
        run: Runner,
        save: Saver | None = None,
        folder: str | None = None,
        tier: str | None = None,
        seconds_saved: float = 0.0,
        pieces_reused: int | None = None,
        pieces_built: int | None = None,
        verified: bool | None = None,
    ) -> None:
        self.outcome = outcome
        self.reason = reason
        self.key = key
        self.tier = tier
        self.seconds = seconds
        self.seconds_saved = seconds_saved
        self.pieces_reused = pieces_reused
        self.pieces_built = pieces_built
        self.verified = verified
        self._folder = folder
        self._load = load
        self._run = run
        self._save = save

    @classmethod
    def of(
        cls,
        outcome: Outcome[Any],
        load: Callable[[], Any],
        run: Runner,
        save: Saver | None = None,
        folder: str | None = None,
    ) -> Result:
        return cls(
            outcome.name,
            outcome.reason.text,
            outcome.key,
            folder=folder or (outcome.entry and outcome.entry.artifact),
            tier=outcome.tier,
            seconds=outcome.seconds,
            seconds_saved=outcome.seconds_saved,
            verified=outcome.verified,
            load=load,
            run=run,
            save=save,
        )

    def _ended_as(self, later: Outcome[Any]) -> None:
        self.outcome, self.reason, self.tier = later.name, later.reason.text, later.tier
        self.seconds, self.seconds_saved = self.seconds + later.seconds, later.seconds_saved
        self._folder = later.entry and later.entry.artifact

    def __repr__(self) -> str:
        return f"Result(outcome={self.outcome!r}, reason={self.reason!r}, key={self.key!r})"

    @property
    def path(self) -> Path | None:
        return as_path(self._folder) if self._folder else None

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

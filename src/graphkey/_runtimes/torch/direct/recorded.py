"""A candidate that a recording carries. It is only stored: its graphs are compiled beside it."""

from typing import Any

from graphkey.plugin import Conditions, Draft, Entry, IndexedJob, Key, Reason, Subject

FRAME = "frame.pickle"


class RecordedFrame(IndexedJob[None]):
    def __init__(self, recorded: dict[str, Any]) -> None:
        self._recorded = recorded
        self.subject = Subject(recorded["source"]["name"], "inductor")

    def cheap_key(self) -> Key:
        return Key(self._recorded["components"], self._recorded["source"])

    def why_not(self, conditions: Conditions) -> Reason | None:
        is_the_same = conditions == self._recorded["conditions"]
        return None if is_the_same else Reason("trace", "this trace of it has not been stored")

    def build(self, draft: Draft) -> tuple[None, Conditions]:
        (draft.folder / FRAME).write_bytes(self._recorded["frame"])
        draft.plain_seconds = self._recorded["seconds"]
        return None, self._recorded["conditions"]

    def load(self, entry: Entry) -> None:
        return None

"""The three ways to a model's digests, quickest first: by stamp, by raw bytes, by walking it."""

from __future__ import annotations

import os
from typing import Any

from graphkey._base.digest import content_digests, record
from graphkey._base.errors import GraphkeyError, ModelError, changed_while_read
from graphkey._frontends.source import Source
from graphkey._identity.summary import Summary
from graphkey._store.notes import Notes


class Sighting:
    """A model as it was at one moment."""

    def __init__(self, source: Source, notes: Notes | None) -> None:
        self.source = source
        self._notes = notes
        self._main_digest: bytes | None = None
        self._content: str | None = None
        summary = self._from_memo()
        if summary is None:
            self._settled = self._stamps_settled()
            summary = self._from_alias() or self._from_walk()
            self._write_memo(summary)
        self.summary: Summary = summary

    @property
    def label(self) -> str:
        """What people call the model, or nothing if it is in memory."""
        return os.path.basename(self.source.path or "")

    def content(self) -> str:
        """The digest of the raw bytes of the model and its companions."""
        if self._content is None:
            self._main_digest = self._main_digest or content_digests([self.source.main])[0]
            self._content = _content(self.source, self._main_digest)
        return self._content

    def unchanged(self) -> bool:
        if not self.source.same_stamps_now():
            return False
        if self._settled:
            return True
        # A write in the same clock tick leaves the stamps alone, so young files are read again.
        try:
            if self._content is None:
                return Sighting(self.source.again(), None).summary == self.summary
            return _content(self.source, content_digests([self.source.main])[0]) == self._content
        except GraphkeyError:
            return False

    def _stamps_settled(self) -> bool:
        return all(stamp.settled() for stamp in self.source.stamps())

    def _touch(self, references: list[str]) -> bool:
        """Look at the companions that a note lists. It is no use if one cannot be had."""
        try:
            for reference in references:
                self.source.companion(reference)
        except ModelError:
            self.source.companions.clear()
            return False
        return True

    def _memo_subject(self) -> str | None:
        if self.source.path is None:
            return None
        stamp = self.source.stamps()[0]
        # Some network and FUSE mounts have no inodes to tell files apart by.
        return f"{stamp.device} {stamp.inode}" if stamp.inode else None

    def _from_memo(self) -> Summary | None:
        subject = self._memo_subject()
        memo = self._notes.get("memos", subject) if self._notes and subject else None
        if not memo or memo["stamps"][0] != list(self.source.stamps()[0]):
            return None
        if not self._touch(memo["companions"]) or memo["stamps"] != self._stamp_lists():
            return None
        self._settled = True
        self._content = memo["content"]
        return Summary(**memo["summary"])

    def _from_alias(self) -> Summary | None:
        if self._notes is None:
            return None
        self._main_digest = content_digests([self.source.main])[0]
        alias = self._notes.get("aliases", self._main_digest.hex())
        if alias and alias["companions"]:
            if not self._touch(alias["companions"]):
                return None
            self._settled &= self._stamps_settled()
            alias = self._notes.get("aliases", self.content())
        elif alias:
            self.content()
        return Summary(**alias["summary"]) if alias else None

    def _from_walk(self) -> Summary:
        from graphkey._graph.model import collector_paused

        with collector_paused():
            summary = self.summary = self._walk()
        if self._notes is not None and self._main_digest is not None:
            if not self.unchanged():
                raise changed_while_read(self.source.name)
            alias: dict[str, Any] = {"companions": list(self.source.companions)}
            if self.source.companions:
                self._notes.put("aliases", self.content(), {"summary": summary._asdict()})
            else:
                alias["summary"] = summary._asdict()
            self._notes.put("aliases", self._main_digest.hex(), alias)
        return summary

    def _walk(self) -> Summary:
        from graphkey._frontends.read import identify, read_model

        model = read_model(self.source)
        self._settled &= self._stamps_settled()
        if self._notes is not None:
            self.content()  # before the weights are read, so that `unchanged` brackets them
        summary = Summary.of(identify(self.source, model))
        model.release()
        return summary

    def _stamp_lists(self) -> list[list[int]]:
        return [list(stamp) for stamp in self.source.stamps()]

    def _write_memo(self, summary: Summary) -> None:
        subject = self._memo_subject()
        if self._notes and subject and self._settled and self.source.same_stamps_now():
            memo = {
                "stamps": self._stamp_lists(),
                "companions": list(self.source.companions),
                "content": self.content(),
                "summary": summary._asdict(),
            }
            self._notes.put("memos", subject, memo)


class Derived(Sighting):
    """A model made from part of another. Its summary is known, and holds while the other does."""

    def __init__(self, source: Source, summary: Summary, whole: Sighting) -> None:
        self.source = source
        self.summary = summary
        self._whole = whole
        self._main_digest = self._content = None

    @property
    def label(self) -> str:
        return f"piece of {self._whole.label}" if self._whole.label else ""

    def unchanged(self) -> bool:
        return self._whole.unchanged()


def _content(source: Source, main_digest: bytes) -> str:
    companions = [blob for _, blob in sorted(source.companions.items())]
    digests = b"".join(content_digests(companions)) if companions else b""
    return record("content", main=main_digest, companions=digests).hex()

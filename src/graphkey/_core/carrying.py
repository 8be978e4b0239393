"""Stores an entry that a recording carries."""

import zipfile
from pathlib import Path

from graphkey._core.draft import Draft
from graphkey._core.job import AnyJob, Conditions, IndexedJob, Job, Subject
from graphkey._core.key import CONDITIONS, Key
from graphkey._core.outcome import Reason
from graphkey._store.entries import Entry
from graphkey._store.manifest import Manifest


def carried(path: Path) -> AnyJob[None]:
    """The job that stores it again."""
    with zipfile.ZipFile(path) as archive:
        manifest = Manifest.decode(archive.read("manifest"))
    return (_Candidate if CONDITIONS in manifest.key else _Plain)(path, manifest)


class _Carried(AnyJob[None]):
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self._path, self._manifest = path, manifest
        self.subject = Subject(manifest.source.get("name", path.name), manifest.key["backend"])

    def key(self) -> Key:
        whole = self._manifest.key.items()
        kept = {name: text for name, text in whole if name not in (CONDITIONS, "namespace")}
        return Key(kept, self._manifest.source)

    def load(self, entry: Entry) -> None:
        return None

    def _unpack(self, draft: Draft) -> None:
        draft.details |= self._manifest.details
        draft.plain_seconds = self._manifest.plain_seconds
        with zipfile.ZipFile(self._path) as archive:
            for name in self._manifest.files:
                (draft.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (draft.folder / name).write_bytes(archive.read(f"files/{name}"))


class _Plain(_Carried, Job[None]):
    def build(self, draft: Draft) -> None:
        self._unpack(draft)


class _Candidate(_Carried, IndexedJob[None]):
    def cheap_key(self) -> Key:
        return self.key()

    def why_not(self, conditions: Conditions) -> Reason | None:
        is_the_same = conditions == self._manifest.details[CONDITIONS]
        return None if is_the_same else Reason("new", "this build of it has not been stored")

    def build(self, draft: Draft) -> tuple[None, Conditions]:
        self._unpack(draft)
        return None, self._manifest.details[CONDITIONS]

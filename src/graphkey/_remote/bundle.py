"""Entries in one file: a tar of an index, then each entry's manifest and files.

In format 2 a file is left out if an earlier one has its digest.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from graphkey._base.atomic import output_file
from graphkey._base.errors import StoreError, one_line
from graphkey._base.units import format_size
from graphkey._remote.receiving import complete_files
from graphkey._remote.signatures import Envelope, Trust
from graphkey._store.checksums import MAX_BYTES
from graphkey._store.entries import Store
from graphkey._store.index import merge_index
from graphkey._store.manifest import DIGEST_PATTERN, INDEX
from graphkey._store.staging import Staging

_INDEX = "graphkey-bundle.json"
_CHUNK_BYTES = 1024 * 1024


def export_bundle(
    store: Store, keys: list[str], trust: Trust, path: str | os.PathLike[str]
) -> None:
    try:
        entries = {key: entry for key in keys if (entry := store.find(key))}
    except StoreError as error:
        raise StoreError(f"an entry is damaged: {error}. Run `graphkey cache verify`.") from error
    with output_file(path) as file, tarfile.open(fileobj=file, mode="w") as archive:

        def add(name: str, content: IO[bytes], size: int) -> None:
            member = tarfile.TarInfo(name)
            member.size = size
            archive.addfile(member, content)

        digests = [f["digest"] for each in entries.values() for f in each.manifest.files.values()]
        unwritten = set(digests)
        index = json.dumps({"format": 2, "entries": list(entries)}).encode()
        add(_INDEX, io.BytesIO(index), len(index))
        for key, entry in entries.items():
            signed = trust.sign(entry, store)
            add(f"{key}/record", io.BytesIO(signed), len(signed))
            for name, described in entry.manifest.files.items():
                if described["digest"] in unwritten:
                    unwritten.remove(described["digest"])
                    with open(entry.file(name), "rb") as content:
                        add(f"{key}/artifact/{name}", content, described["size"])
            if not entry.in_place():
                raise StoreError("an entry changed during the export. Try again.")


def import_bundle(
    store: Store, trust: Trust, path: str | os.PathLike[str], max_size: int
) -> list[str]:
    """All of it is checked before any of it is published."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "rb"))
            archive = stack.enter_context(tarfile.open(fileobj=cast(Any, _Modest(file))))
            staged = _stage(archive, store, trust, max_size, stack)
        except StoreError as error:
            raise StoreError(f"{os.fspath(path)} is refused: {error}.") from error
        except (tarfile.TarError, EOFError, ValueError, RecursionError, zlib.error) as error:
            raise StoreError(f"{os.fspath(path)} is not a bundle, or is cut short.") from error
        except OSError as error:
            raise StoreError(
                f"{os.fspath(path)} cannot be imported: {error.strerror or one_line(error)}."
            ) from error
        for key, (staging, envelope) in staged.items():
            try:
                present = store.find(key)
            except StoreError:
                present = None
                store.remove(key, None)
            if present is None:
                staging.publish(envelope.manifest, envelope.encoded, envelope.signature)
            elif INDEX in envelope.manifest.key:
                merge_index(store, envelope.manifest)
        return list(staged)


def _stage(
    archive: tarfile.TarFile, store: Store, trust: Trust, max_size: int, stack: contextlib.ExitStack
) -> dict[str, tuple[Staging, Envelope]]:
    staged: dict[str, tuple[Staging, Envelope]] = {}
    expected: set[str] | None = None
    received: dict[str, list[str]] = {}
    sizes: dict[str, int] = {}  # by digest
    for member in archive:
        if not member.isreg() or member.issparse():
            raise StoreError(f"{member.name!r} is a link, or another thing that is no plain file")
        if expected is None:
            expected = {f"{key}/record" for key in _keys(archive, member)}
            continue
        # Only names that the index or a checked manifest gave get past here, and each only once.
        if member.name not in expected:
            raise StoreError(f"it holds {member.name!r}, a path that none of its manifests names")
        expected.remove(member.name)
        key, _, name = member.name.partition("/")
        if name == "record":
            try:
                envelope = trust.open(_small(archive, member), key)
            except StoreError as error:
                raise StoreError(f"entry {key[:12]}: {error}") from error
            sizes |= {file["digest"]: file["size"] for file in envelope.manifest.files.values()}
            if 0 < max_size < max(sum(sizes.values()), envelope.manifest.size):
                raise StoreError(f"it is larger than the cache's limit of {format_size(max_size)}")
            expected |= {f"{key}/artifact/{file}" for file in envelope.manifest.files}
            staged[key] = (stack.enter_context(Staging(store)), envelope)
        else:
            staging, envelope = staged[key]
            name = name.removeprefix("artifact/")
            if member.size > envelope.manifest.files[name]["size"]:
                raise StoreError(f"its file {name} has more bytes than it declares")
            (staging.artifact / name).parent.mkdir(parents=True, exist_ok=True)
            with open(staging.artifact / name, "xb") as file:
                file.writelines(_chunks(archive, member))
            received.setdefault(key, []).append(name)
    if expected is None or any(name.partition("/")[2] == "record" for name in expected):
        raise StoreError("it is cut short")
    known: dict[str, Path] = {}
    for key, (staging, envelope) in staged.items():
        files = envelope.manifest.files
        arrived = known.keys() | {files[name]["digest"] for name in received.get(key, ())}
        if any(file["digest"] not in arrived for file in files.values()):
            raise StoreError("it is cut short")
        complete_files(staging, envelope.manifest, received.get(key, ()), known)
        known |= {file["digest"]: staging.artifact / name for name, file in files.items()}
    return staged


def _keys(archive: tarfile.TarFile, member: tarfile.TarInfo) -> list[str]:
    index = json.loads(_small(archive, member)) if member.name == _INDEX else None
    if not isinstance(index, dict) or index.get("format") not in (1, 2):
        raise StoreError("it is not a graphkey bundle of format 1 or 2")
    keys = index.get("entries")
    if not isinstance(keys, list) or not all(
        re.fullmatch(DIGEST_PATTERN, str(key)) for key in keys
    ):
        raise StoreError("its index is damaged")
    return keys


def _small(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    if member.size > MAX_BYTES:
        raise StoreError(f"{member.name!r} is too large to be a manifest")
    return b"".join(_chunks(archive, member))


def _chunks(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    content = archive.extractfile(member)
    assert content is not None
    return iter(lambda: content.read(_CHUNK_BYTES), b"")


class _Modest:
    """tarfile reads an extended header in one piece, of whatever size the header claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK_BYTES:
            raise StoreError("a header in it is too large")
        return self._file.read(size)

"""BLAKE3 over tagged fields, and over large content on all cores."""

import contextlib
import functools
import os
import struct
from collections.abc import Iterable, Sequence

from blake3 import blake3

from graphkey._base.blob import Blob, FileBlob, Spool

ESCAPED = "surrogateescape"
CHUNK_BYTES = 1024 * 1024
_CHUNK_LIST_CONTEXT = "graphkey 1 chunks"
_MAX_THREADS = 16
_length = struct.Struct("<Q").pack


def tagged(kind: str, /, **fields: bytes) -> bytes:
    """Hash tagged fields. Every tag and value has its length in front, so none can run on."""
    parts = [_framed_tag(kind)]
    for tag, value in fields.items():
        parts += (_framed_tag(tag), _length(len(value)), value)
    return blake3(b"".join(parts)).digest()


@functools.cache
def _framed_tag(tag: str) -> bytes:
    return framed([tag.encode()])


def framed(items: Iterable[bytes]) -> bytes:
    return b"".join([_length(len(item)) + item for item in items])


def integers(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def encode(text: str) -> bytes:
    """Names in models need not be UTF-8; this and `decode` carry any bytes through a `str`."""
    return text.encode("utf-8", ESCAPED)


def decode(data: bytes) -> str:
    return data.decode("utf-8", ESCAPED)


def texts(items: Iterable[str]) -> bytes:
    return framed(map(encode, items))


def hex_digest(data: bytes) -> str:
    return blake3(data).hexdigest()


def file_digest(path: str | os.PathLike[str]) -> str:
    return content_digests([FileBlob.at(path)])[0].hex()


def content_digests(blobs: Sequence[Blob]) -> list[bytes]:
    """Hash each blob as a list of chunks, so that threads can share one large tensor."""
    chunks = [
        (blob, start, min(start + CHUNK_BYTES, blob.size))
        for blob in blobs
        for start in range(0, blob.size or 1, CHUNK_BYTES)
    ]
    digests = iter(_hash_chunks(chunks, sum(blob.size for blob in blobs)))
    return [
        _of_chunks([next(digests) for _ in range(0, blob.size or 1, CHUNK_BYTES)]) for blob in blobs
    ]


def streamed_digest(pieces: Iterable[bytes | memoryview]) -> bytes:
    """What `content_digests` gives for the pieces joined."""
    digests, hasher, room = [], blake3(), CHUNK_BYTES
    for piece in (memoryview(piece) for piece in pieces):
        while len(piece) > room:
            digests.append(hasher.update(piece[:room]).digest())
            hasher, piece, room = blake3(), piece[room:], CHUNK_BYTES
        hasher.update(piece)
        room -= len(piece)
    return _of_chunks([*digests, hasher.digest()])


def _of_chunks(digests: list[bytes]) -> bytes:
    if len(digests) == 1:
        return digests[0]
    return blake3(b"".join(digests), derive_key_context=_CHUNK_LIST_CONTEXT).digest()


def _hash_chunks(chunks: list[tuple[Blob, int, int]], total_bytes: int) -> list[bytes]:
    digests = [b""] * len(chunks)
    pending = iter(list(enumerate(chunks)))  # shared, so each thread takes the next one
    failures: list[BaseException] = []

    def work() -> None:
        try:
            with contextlib.closing(Spool(total_bytes)) as spool:
                for index, (blob, start, stop) in pending:
                    hasher = blake3()
                    for piece in blob.pieces(start, stop, spool):
                        hasher.update(piece)
                    digests[index] = hasher.digest()
                    if failures:
                        return
        except BaseException as error:
            failures.append(error)

    # Threads live for one call: a pool would be left without workers in a forked child.
    helpers = []
    if (useful := min(_MAX_THREADS, total_bytes // (2 * CHUNK_BYTES))) > 1:
        from graphkey._base.resources import usable_cores  # here, as a hit hashes nothing large
        from graphkey._base.threads import spare

        helpers = [spare(work, "graphkey-hash") for _ in range(min(usable_cores(), useful) - 1)]
    work()
    for helper in filter(None, helpers):
        helper.join()
    if failures:
        raise failures[0]
    return digests

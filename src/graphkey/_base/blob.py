"""Bytes that stay where they are until somebody reads them."""

import contextlib
import io
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from graphkey._base.errors import ModelError, changed_while_read

# Small enough that a piece is still in the core's own cache when it is hashed.
PIECE_BYTES = 256 * 1024

# FAT, the coarsest file system in use, keeps times in steps of two seconds.
SETTLE_NS = 2_000_000_000
# On Windows ctime is the time of creation, so a write that restores mtime leaves no trace.
HAS_CTIME = os.name != "nt"

Reader = Callable[[int, int], bytes]


class Stamp(NamedTuple):
    """What `stat` says of a file. A write changes it, unless it falls in the same clock tick."""

    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(
            status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )

    def settled(self) -> bool:
        """Whether any write from now on is certain to give another stamp."""
        changed = max(self.mtime_ns, self.ctime_ns)
        return HAS_CTIME and time.time_ns() - changed > SETTLE_NS


class Blob(ABC):
    __slots__ = ("size",)
    size: int

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes: ...

    def whole(self) -> bytes:
        return self.read(0, self.size)

    def pieces(self, start: int, stop: int, spool: "Spool") -> Iterator[bytes | memoryview]:
        """Yield a range in order. A piece may live in `spool`, valid only until the next."""
        for offset in range(start, stop, PIECE_BYTES):
            yield self.read(offset, min(PIECE_BYTES, stop - offset))

    def reader(self) -> contextlib.AbstractContextManager[Reader]:
        """A `read` for many small reads in a row."""
        return contextlib.nullcontext(self.read)

    def write_to(self, file: io.BufferedIOBase) -> None:
        with contextlib.closing(Spool(self.size)) as spool:
            file.writelines(self.pieces(0, self.size, spool))

    def read_into(self, buffer: memoryview) -> None:
        at = 0
        with contextlib.closing(Spool(self.size)) as spool:
            for piece in self.pieces(0, self.size, spool):
                buffer[at : at + len(piece)] = piece
                at += len(piece)

    def copy_to(self, path: os.PathLike[str]) -> None:
        with open(path, "wb") as file:
            self.write_to(file)


class MemoryBlob(Blob):
    __slots__ = ("data",)

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data
        self.size = len(data)

    def read(self, offset: int, length: int) -> bytes:
        return bytes(self.data[offset : offset + length])

    def pieces(self, start: int, stop: int, spool: "Spool") -> Iterator[bytes | memoryview]:
        yield memoryview(self.data)[start:stop]

    def slice(self, offset: int, length: int) -> "MemoryBlob":
        return MemoryBlob(memoryview(self.data)[offset : offset + length])


class FileBlob(Blob):
    """A range of a file, as it was when first seen.

    It holds no descriptor, so threads share no position and a model can have thousands of data
    files. Nothing is mapped: a mapped file that shrinks is a SIGBUS.
    """

    __slots__ = ("path", "stamp", "start")

    def __init__(self, path: str, stamp: Stamp, start: int, size: int) -> None:
        self.path = path
        self.stamp = stamp
        self.start = start
        self.size = size

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise ModelError(f"{os.fspath(path)} is {kind}, not a file.")
        return cls(os.fspath(path), Stamp.of(status), 0, status.st_size)

    def slice(self, offset: int, length: int) -> "FileBlob":
        return FileBlob(self.path, self.stamp, self.start + offset, length)

    def read(self, offset: int, length: int) -> bytes:
        with self.reader() as read:
            return read(offset, length)

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        with contextlib.closing(Spool(0)) as spool:
            file = spool.file_of(self)

            def read(offset: int, length: int) -> bytes:
                file.seek(self.start + offset)
                data = file.read(length)
                while len(data) < length:
                    if not (more := file.read(length - len(data))):
                        raise changed_while_read(self.path)
                    data += more
                return data

            yield read

    def pieces(self, start: int, stop: int, spool: "Spool") -> Iterator[bytes | memoryview]:
        file, buffer = spool.file_of(self), spool.buffer
        file.seek(self.start + start)
        while start < stop:
            count = file.readinto(buffer[: stop - start])
            if not count:
                raise changed_while_read(self.path)
            start += count
            yield buffer[:count]

    def _open(self) -> io.FileIO:
        try:
            return io.FileIO(self.path)
        except OSError as error:
            raise ModelError(f"{self.path} cannot be read: {error.strerror}.") from error

    def _close(self, file: io.FileIO) -> None:
        with file:
            status = os.fstat(file.fileno())
        # Inode and ctime are left out: Windows and some FUSE mounts report them differently
        # for a path and for a descriptor. Whoever keeps a result compares whole stamps.
        if (status.st_size, status.st_mtime_ns) != (self.stamp.size, self.stamp.mtime_ns):
            raise changed_while_read(self.path)


class Spool:
    """One thread's buffer, and the file that it read last. Closing fails if that has changed."""

    def __init__(self, most_bytes: int) -> None:
        self.buffer = memoryview(bytearray(min(most_bytes, PIECE_BYTES)))
        self._current: tuple[FileBlob, io.FileIO] | None = None

    def file_of(self, blob: FileBlob) -> io.FileIO:
        # The slices of one look at a file share its stamp.
        if self._current is None or self._current[0].stamp is not blob.stamp:
            self.close()
            self._current = (blob, blob._open())
        return self._current[1]

    def close(self) -> None:
        current, self._current = self._current, None
        if current:
            current[0]._close(current[1])


Stored = MemoryBlob | FileBlob

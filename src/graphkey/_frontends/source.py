"""What a caller passed as a model, and the files that belong to it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any

from graphkey._base.blob import FileBlob, MemoryBlob, Stamp, Stored
from graphkey._base.errors import ModelError, UsageError
from graphkey._base.paths import absolute

ModelLike = Any
"""A path, `bytes`, an `onnx.ModelProto` or a Paddle program. Naming those would import them."""

LFS_POINTER = b"version https://git-lfs"
_DATA = "data:"
PADDLE_PARAMETERS = "parameters"


def is_paddle_program(head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b'"base_code"' in head


class Source:
    """One look at a model: each file is stamped when it is first touched.

    A companion is a file that the model needs. It goes by a reference that still holds after the
    model is renamed or moved, so that references can be remembered.
    """

    def __init__(self, model: ModelLike, data_folder: str | None = None) -> None:
        self.path: str | None = None
        self.companions: dict[str, Stored] = {}
        self._main: Stored | Callable[[], bytes]
        self._parameters: Stored | None = None
        if isinstance(model, str | os.PathLike):
            self.name = os.fsdecode(model)
            self.path = _completed(absolute(self.name))
            self._main = _open(self.path, self.name)
            data_folder = data_folder or os.path.dirname(self.path)
        else:
            self.name = "the model in memory"
            if any(kind.__module__.partition(".")[0] == "paddle" for kind in type(model).__mro__):
                from graphkey._frontends.paddle.memory import serialize

                self._main, self._parameters = map(MemoryBlob, serialize(model))
            else:
                self._main = MemoryBlob(as_bytes(model))
        # onnxruntime looks for the data of a model in memory in the working directory.
        self._data_folder = data_folder
        self._link = self._link_stamp()

    @classmethod
    def deferred(cls, encode: Callable[[], bytes]) -> Source:
        """A model that is encoded only if its bytes are needed."""
        source = cls(b"")
        source._main = encode
        return source

    @property
    def main(self) -> Stored:
        if callable(self._main):
            self._main = MemoryBlob(self._main())
        return self._main

    @property
    def held(self) -> bytes | None:
        """The model's bytes, if they are in memory."""
        return self._main.whole() if isinstance(self._main, MemoryBlob) else None

    def again(self) -> Source:
        """A new look at the same place."""
        source = Source(self.path or self.main.whole(), self._data_folder)
        source.name, source._parameters = self.name, self._parameters
        return source

    @property
    def data_folder(self) -> str:
        return self._data_folder or os.getcwd()

    @property
    def size(self) -> int:
        return self.main.size + sum(blob.size for blob in self.companions.values())

    def external_data(self, location: str) -> Stored:
        return self.companion(_DATA + location)

    def companion(self, reference: str) -> Stored:
        if reference not in self.companions:
            self.companions[reference] = (
                self._paddle_parameters()
                if reference == PADDLE_PARAMETERS
                else self._external_data(reference.removeprefix(_DATA))
            )
        return self.companions[reference]

    def stamps(self) -> list[Stamp]:
        blobs = (self.main, *self.companions.values())
        return [blob.stamp for blob in blobs if isinstance(blob, FileBlob)]

    def same_stamps_now(self) -> bool:
        try:
            now = self.again()
            for reference in self.companions:
                now.companion(reference)
        except ModelError:
            return False
        return (now.stamps(), now._link) == (self.stamps(), self._link)

    def _link_stamp(self) -> Stamp | None:
        # A link that is pointed elsewhere and back again leaves no mark on the file itself.
        try:
            return Stamp.of(os.lstat(self.path)) if self.path else None
        except OSError:
            return None

    def _paddle_parameters(self) -> Stored:
        if self._parameters is not None:
            return self._parameters
        path = self.path and os.path.splitext(self.path)[0] + ".pdiparams"
        if path is None or not os.path.exists(path):
            place = f"{path} does not exist" if path else "bytes cannot hold them; pass its path"
            raise ModelError(f"its parameters are missing: {place}")
        return _open(path, path)

    def _external_data(self, location: str) -> FileBlob:
        if not location or "\0" in location:
            raise ModelError(f"its external data has no usable location ({location!r})")
        path = os.path.join(self.data_folder, location)
        # Hugging Face links both the model and its data into one blob folder, so the folder that
        # the model really is in counts as the model's too.
        homes = [os.path.realpath(self.data_folder)]
        if self.path:
            homes.append(os.path.dirname(os.path.realpath(self.path)))
        real = os.path.realpath(path)
        anchored = location.startswith((os.sep, "/")) or os.path.splitdrive(location)[0]
        if anchored or not any(_lies_in(real, home) for home in homes):
            raise ModelError(f"its external data path {location!r} leaves the model's folder")
        if not os.path.exists(real):
            raise ModelError(f"its external data file {location!r} is missing from {homes[0]}")
        return _open(real, f"its external data file {location!r}")


def _lies_in(path: str, folder: str) -> bool:
    return os.path.normcase(os.path.join(path, "")).startswith(
        os.path.normcase(os.path.join(folder, ""))
    )


def _completed(path: str) -> str:
    """Paddle names a model by the prefix that its files share."""
    if not os.path.isfile(path):
        with contextlib.suppress(OSError, ValueError, ModelError):
            program = FileBlob.at(f"{path}.json")
            if is_paddle_program(program.read(0, min(program.size, 512))):
                return program.path
        if os.path.isfile(f"{path}.pdmodel"):
            return f"{path}.pdmodel"
    return path


def _open(path: str, name: str) -> FileBlob:
    try:
        return FileBlob.at(path)
    except FileNotFoundError as error:
        raise ModelError(f"{name} does not exist.") from error
    except (OSError, ValueError) as error:
        raise ModelError(f"{name} cannot be read: {getattr(error, 'strerror', error)}.") from error


def as_bytes(model: ModelLike) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if getattr(getattr(model, "DESCRIPTOR", None), "name", None) == "ModelProto":
        from graphkey._frontends.onnx.proto import serialize

        return serialize(model)
    raise UsageError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}.")

"""What a caller passed as a model, and the files that belong to it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from graphkey._base.blob import FileBlob, MemoryBlob, Stamp, Stored
from graphkey._base.errors import ModelError

if TYPE_CHECKING:
    from pathlib import Path

ModelLike = Any
"""A path, `bytes`, or an object that a front end knows. Naming those would import them."""

IN_MEMORY = "the model in memory"
MODEL_SUFFIXES = (".onnx", ".ort", ".pt2", ".xml")
LFS_POINTER = b"version https://git-lfs"
_BESIDE, _SIBLING = "data:", "suffix:"


class Source:
    """One look at a model: each file is stamped when it is first touched.

    `name` is for messages, and `path` is None for a model in memory. A companion is a file that
    the model needs, which a front end asks for with `beside` or `sibling`. It goes by a reference
    that still holds after the model is renamed or moved, so that references can be remembered.
    """

    def __init__(
        self,
        name: str,
        content: str | bytes | Callable[[], bytes],
        data_folder: str | None = None,
        siblings: Mapping[str, Stored] = {},
        original: Any = None,
        fetch: Callable[[str], None] | None = None,
    ) -> None:
        """`content` is an absolute path, the bytes, or what makes them if they are needed.

        `fetch` is asked to download a companion that is not at its path yet.
        """
        self._fetch = fetch
        self.name = name
        self.original = original  # the object that was encoded, for a backend that binds to it
        self.path = content if isinstance(content, str) else None
        self.companions: dict[str, Stored] = {}
        self._main: Stored | Callable[[], bytes]
        self.siblings = siblings
        self._link: Stamp | None = None
        if isinstance(content, str):
            self._main = _open(content, name)
            data_folder = data_folder or os.path.dirname(content)
            # A link that is pointed elsewhere and back again leaves no mark on the file itself.
            try:
                self._link = Stamp.of(os.lstat(content))
            except OSError as error:
                raise ModelError(f"{name} does not exist.") from error
        else:
            self._main = content if callable(content) else MemoryBlob(content)
        self._data_folder = data_folder

    @property
    def main(self) -> Stored:
        """The model's own file: `size`, `whole()`, `read(offset, length)`, `slice(...)`."""
        if callable(self._main):
            self._main = MemoryBlob(self._main())
        return self._main

    @property
    def held(self) -> bytes | None:
        """The model's bytes, if they are in memory."""
        return bytes(self._main.data) if isinstance(self._main, MemoryBlob) else None

    @property
    def data_folder(self) -> str:
        # onnxruntime looks for the data of a model in memory in the working directory.
        return self._data_folder or os.getcwd()

    @property
    def size(self) -> int:
        return self.main.size + sum(blob.size for blob in self.companions.values())

    def beside(self, location: str) -> Stored:
        """A file that the model names by a relative path, which may not leave its folder."""
        return self.companion(_BESIDE + location)

    def sibling(self, suffix: str, what: str = "data") -> Stored:
        """The file that has the model's name with another suffix. `what` it holds is for errors."""
        path = self.path and os.path.splitext(self.path)[0] + suffix
        if suffix not in self.siblings and not (path and self._exists(path)):
            place = f"{path} does not exist" if path else "bytes cannot hold them; pass its path"
            raise ModelError(f"its {what} are missing: {place}")
        return self.companion(_SIBLING + suffix)

    def holds(self, suffix: str) -> bool:
        """Whether a model in memory came with this sibling."""
        return suffix in self.siblings

    def companion(self, reference: str) -> Stored:
        if reference not in self.companions:
            self.companions[reference] = (
                self._beside(reference.removeprefix(_BESIDE))
                if reference.startswith(_BESIDE)
                else self._sibling(reference.removeprefix(_SIBLING))
            )
        return self.companions[reference]

    def again(self) -> Source:
        """A new look at the same place."""
        content = self.path or self.main.whole()
        return Source(
            self.name, content, self._data_folder, self.siblings, self.original, self._fetch
        )

    def copy_to(self, path: Path) -> None:
        """The model's own file, with its companions around it as they were."""
        self.main.copy_to(path)
        for reference, blob in self.companions.items():
            if reference.startswith(_SIBLING):
                place = path.with_name(path.stem + reference.removeprefix(_SIBLING))
            else:
                place = path.parent / reference.removeprefix(_BESIDE)
                if not _lies_in(os.path.normpath(place), str(path.parent)):
                    raise ModelError(f"its external data path {place.name!r} leaves its folder")
                place.parent.mkdir(parents=True, exist_ok=True)
            blob.copy_to(place)

    def files(self) -> list[FileBlob]:
        blobs = (self._main, *self.companions.values())
        return [blob for blob in blobs if isinstance(blob, FileBlob)]

    def stamps(self) -> list[Stamp]:
        return [file.stamp for file in self.files()]

    def same_stamps_now(self) -> bool:
        try:
            now = self.again()
            for reference in self.companions:
                now.companion(reference)
        except ModelError:
            return False
        return (now.stamps(), now._link) == (self.stamps(), self._link)

    def _exists(self, path: str) -> bool:
        if self._fetch and not os.path.exists(path):
            self._fetch(path)
        return os.path.exists(path)

    def _sibling(self, suffix: str) -> Stored:
        if suffix in self.siblings:
            return self.siblings[suffix]
        if self.path is None:
            raise ModelError(f"a model in memory has no {suffix} file")
        path = os.path.splitext(self.path)[0] + suffix
        return _open(path, path)

    def _beside(self, location: str) -> FileBlob:
        if not location or "\0" in location:
            raise ModelError(f"its external data has no usable location ({location!r})")
        path = os.path.join(self.data_folder, location)
        # Hugging Face links both the model and its data into one blob folder, so the folder that
        # the model really is in counts as the model's too.
        homes = [os.path.realpath(self.data_folder)]
        if self.path:
            homes.append(os.path.dirname(os.path.realpath(self.path)))
        if self._fetch:
            self._exists(path)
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


def _open(path: str, name: str) -> FileBlob:
    try:
        return FileBlob.at(path)
    except FileNotFoundError as error:
        raise ModelError(f"{name} does not exist.") from error
    except (OSError, ValueError) as error:
        raise ModelError(f"{name} cannot be read: {getattr(error, 'strerror', error)}.") from error

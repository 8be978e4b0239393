"""An object store by its URL. Operations on several objects run in parallel."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from graphkey._base.errors import GraphkeyError, StoreError, UsageError, missing_extra
from graphkey._base.failures import Corrupt
from graphkey._base.processes import interpreter
from graphkey._remote.client import Client
from graphkey._remote.courier import Courier
from graphkey._remote.errors import ClientError
from graphkey._store.checksums import MAX_BYTES

_SCHEMES = ("file", "s3", "gs", "az", "https", "http")


class UnreachableError(StoreError):
    """The remote is down, slow or refusing."""


class RefusedError(UnreachableError):
    """It answered with an error, which may hold for this object alone."""


class AbsentError(UnreachableError):
    """There is no such object."""


class Listed(NamedTuple):
    name: str  # within the folder that was listed
    size: int
    written: float


_ERRORS: dict[str, Any] = {
    "absent": AbsentError,
    "oversized": Corrupt,
    "refused": RefusedError,
    "unreachable": UnreachableError,
    "local": GraphkeyError,
}


class Objects:
    def __init__(self, url: str, timeout: float, *, token: str = "", own: bool = False) -> None:
        """In a process that is graphkey's `own`, the client needs no other. Close it after use."""
        if find_spec("obstore") is None:
            raise missing_extra("a remote cache", "remote")
        if url.lower().startswith("file://"):  # in which these two can only belong to a name
            url = url.replace("#", "%23").replace("?", "%3F")
        try:
            parts = urlsplit(url if "://" in url else Path(url).expanduser().absolute().as_uri())
        except ValueError:
            raise UsageError("the remote is not a valid URL.") from None
        if parts.scheme not in _SCHEMES:
            raise UsageError(f"a remote's URL starts with one of {', '.join(_SCHEMES[:5])}.")
        # A frozen program has no other way either.
        kind = Client if own or interpreter() is None else Courier
        self._client = kind(parts.geturl(), timeout, token)
        self._timeout, host = timeout, parts.netloc.rpartition("@")[2]
        # A slash in a password makes the rest of it look like a path.
        self.name = f"{parts.scheme}://" + ("..." if "@" in parts.path else host + parts.path)
        self.can_list = not parts.scheme.startswith("http")
        self.writable = self.can_list or bool(token)

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        """Small objects, with None for each that is absent."""
        found = self._call("read", names, MAX_BYTES)
        return [None if text is None else text.encode("latin-1") for text in found]

    def read_versions(self, names: Sequence[str]) -> dict[str, tuple[bytes, str | None]]:
        """Each with what `replace` needs. One that is absent is empty, and has no version."""
        found = zip(names, self._call("read_versions", names, MAX_BYTES), strict=True)
        return {name: (text.encode("latin-1"), version) for name, (text, version) in found}

    def replace(self, contents: Mapping[str, tuple[bytes, str | None]]) -> list[str]:
        """Writes each over the version that was read. Returns those that have changed since."""
        items = [(name, data.decode("latin-1"), old) for name, (data, old) in contents.items()]
        return list(self._call("replace", items))

    def download(self, items: Sequence[tuple[str, str, int]], seconds: float) -> None:
        """Each item is an object's name, the file to write, and the most bytes to take."""
        self._call("download", items, seconds)

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return list(self._call("sizes", names))

    def write(self, contents: Mapping[str, bytes]) -> None:
        self._call("write", {name: data.decode("latin-1") for name, data in contents.items()})

    def upload(self, items: Sequence[tuple[str, str]]) -> None:
        self._call("upload", items)

    def listing(self, folder: str, patience: float | None = None) -> list[Listed]:
        found = self._call("listing", folder, patience)
        return [Listed(name.removeprefix(f"{folder}/"), *rest) for name, *rest in found]

    def first_names(self, folder: str, most: int, seconds: float) -> list[str] | None:
        """All names in the folder, or None if there are more."""
        found = self._call("listing", folder, self._timeout, most, seconds)
        return [name.rpartition("/")[2] for name, *_ in found] if len(found) <= most else None

    def close(self) -> None:
        if isinstance(self._client, Courier):
            self._client.close()
        else:
            self._client.abort_uploads()

    def delete(self, names: Sequence[str]) -> None:
        self._call("delete", names)

    def _call(self, *request: Any) -> Any:
        try:
            return self._client.call(*request)
        except ClientError as error:
            raise _ERRORS[error.kind](str(error)) from None

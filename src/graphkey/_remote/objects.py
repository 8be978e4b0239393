"""An object store, with a bound on every wait and no credential in any error."""

from __future__ import annotations

import base64
import functools
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from graphkey._base.errors import StoreError, UsageError, missing_extra
from graphkey._store.directory import ROOT_NAME

T = TypeVar("T")

_SCHEMES = ("file", "s3", "gs", "az", "https", "http")
_CHUNK_BYTES = 1024 * 1024
_PART_BYTES, _PARTS_AT_ONCE = 8 * 1024 * 1024, 4
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 500_000
# A client's own message can quote the URL or the server's reply, and either can hold a secret.
_CAUSES = re.compile(
    r"\b[45]\d\d [A-Z][a-zA-Z]+(?: [A-Z][a-zA-Z]+)*|[Cc]onnection refused|timed out|dns error"
    r"|[Cc]ertificate|Permission denied|No space left|Read-only file system|Not a directory"
)


class UnreachableError(StoreError):
    """The remote is down, slow or refusing."""


class AbsentError(UnreachableError):
    """There is no such object."""


class Objects:
    def __init__(self, url: str, timeout: float) -> None:
        try:
            import obstore  # noqa: F401
        except ImportError as error:
            raise missing_extra("a remote cache", "remote") from error
        try:
            parts = urlsplit(url if "://" in url else Path(url).expanduser().absolute().as_uri())
        except ValueError:
            raise UsageError("the remote is not a valid URL.") from None
        if parts.scheme not in _SCHEMES:
            raise UsageError(f"a remote's URL starts with one of {', '.join(_SCHEMES[:5])}.")
        self._parts = parts
        self._timeout = timeout
        host = parts.netloc.rpartition("@")[2]
        # A slash in a password makes the rest of it look like a path.
        self.name = f"{parts.scheme}://" + ("..." if "@" in parts.path else host + parts.path)
        self.writable = not parts.scheme.startswith("http")

    def read(self, name: str, seconds: float) -> Iterator[bytes]:
        """The first byte and each later chunk must come in time, and all of it in `seconds`."""

        def chunks() -> Iterator[bytes]:
            response = self._store(self._timeout).get(f"{ROOT_NAME}/{name}")
            yield b""
            yield from response.stream(min_chunk_size=_CHUNK_BYTES)

        return self._bounded(chunks, self._timeout, self._timeout + seconds)

    def write(self, name: str, content: bytes | Path) -> None:
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        in_flight = min(size, _PART_BYTES * _PARTS_AT_ONCE)
        patience = self._timeout + in_flight // _SLOWEST_UPLOAD_BYTES_PER_SECOND

        def put() -> Iterable[Any]:
            if self._parts.scheme == "file":
                os.makedirs(self._folder(), exist_ok=True)
            options = {"chunk_size": _PART_BYTES, "max_concurrency": _PARTS_AT_ONCE}
            return [self._store(patience).put(f"{ROOT_NAME}/{name}", content, **options)]

        seconds = 3 * self._timeout + size / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        list(self._bounded(put, seconds, seconds))

    def listing(self, folder: str) -> Iterator[tuple[str, int, float]]:
        """Each object's name, size and time, through all the pages."""
        patience = max(self._timeout, 60)
        pages = self._bounded(lambda: self._store(patience).list(f"{ROOT_NAME}/{folder}"), patience)
        try:
            for item in (item for page in pages for item in page):
                name = item["path"].removeprefix(f"{ROOT_NAME}/")
                yield name, item["size"], item["last_modified"].timestamp()
        except AbsentError:
            if self._parts.scheme != "file":
                raise

    def delete(self, names: list[str]) -> None:
        patience = max(self._timeout, 60)

        def batches() -> Iterator[None]:
            for start in range(0, len(names), 256):
                batch = [f"{ROOT_NAME}/{name}" for name in names[start : start + 256]]
                yield self._store(patience).delete(batch)

        list(self._bounded(batches, patience))

    def _folder(self) -> str:
        from urllib.request import url2pathname

        host = "" if self._parts.netloc in ("", "localhost") else f"//{self._parts.netloc}"
        return url2pathname(host + self._parts.path)

    def _store(self, patience: float) -> Any:
        if self._parts.scheme != "file":
            surroundings = (os.getpid(), *os.environ.items())
            return _connect(self._parts, self._timeout, patience, surroundings)
        from obstore.store import LocalStore

        os.stat(self._folder())
        return LocalStore(self._folder(), automatic_cleanup=True)

    def _bounded(
        self, produce: Callable[[], Iterable[T]], patience: float, seconds: float = float("inf")
    ) -> Iterator[T]:
        """The work runs on a thread that can be left behind: a hung mount has no timeout."""
        items: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(maxsize=8)
        abandoned = threading.Event()

        def work() -> None:
            try:
                for item in produce():
                    if abandoned.is_set():
                        return
                    items.put((item,))
                items.put(None)
            except BaseException as error:  # a panic in the client is no Exception
                items.put(error)

        threading.Thread(target=work, name="graphkey-remote", daemon=True).start()
        deadline = time.monotonic() + seconds
        try:
            while (left := deadline - time.monotonic()) > 0:
                found = items.get(timeout=min(patience, left))
                if found is None:
                    return
                if isinstance(found, BaseException):
                    raise _described(found)
                yield found[0]
            raise queue.Empty
        except queue.Empty:
            raise UnreachableError("it is too slow to answer") from None
        finally:
            abandoned.set()
            while not items.empty():
                items.get_nowait()


@functools.lru_cache(maxsize=8)
def _connect(parts: SplitResult, timeout: float, patience: float, surroundings: object) -> Any:
    """A client takes 10 ms to make, so one serves all calls until its credentials may differ."""
    from obstore import store

    client: Any = {
        "connect_timeout": timedelta(seconds=timeout),
        "read_timeout": timedelta(seconds=patience),
        "timeout": timedelta(days=1),  # the default would cut off any download after 30 s
        "allow_http": True,  # only for a URL or an endpoint that the user spelled so
    }
    # The default is ten retries over three minutes.
    retry: Any = {"max_retries": 1, "retry_timeout": timedelta(seconds=timeout / 2)}
    if parts.scheme.startswith("http") and parts.username:
        secret = unquote(f"{parts.username}:{parts.password or ''}").encode()
        client["default_headers"] = {"Authorization": b"Basic " + base64.b64encode(secret)}
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    if parts.scheme.startswith("http"):
        return store.HTTPStore.from_url(parts.geturl(), client_options=client, retry_config=retry)
    return store.from_url(parts.geturl(), client_options=client, retry_config=retry)


def _described(error: BaseException) -> UnreachableError:
    if isinstance(error, FileNotFoundError):
        return AbsentError("it has no such bucket or object")
    causes = _CAUSES.findall(str(error))
    return UnreachableError(f"it failed with {causes[0] if causes else type(error).__name__}")

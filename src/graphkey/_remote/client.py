"""obstore, with a bound on every wait and no credential in any error. A courier runs this."""

import base64
import contextlib
import json
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from graphkey._remote import credentials
from graphkey._remote.errors import ClientError

T = TypeVar("T")

_AT_ONCE, _LARGE_AT_ONCE = 32, 8
_CHUNK_BYTES = 1024 * 1024
_PART_BYTES, _PARTS_AT_ONCE = 8 * 1024 * 1024, 4
# One request leaves nothing behind if it is cut off, but has all its bytes in memory.
_ONE_REQUEST_BYTES = 32 * 1024 * 1024
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 500_000
_LISTING_SECONDS, ABORT_SECONDS = 60.0, 5.0
_WRITE_TIMEOUTS = 4
# A store resumes a download as it repeats a request, and counts this time from the first one.
_RETRIES, _RETRY_SECONDS = 4, 280.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.2
# A client's own message can quote the URL or the server's reply, and either can hold a secret.
_STATUS = r"\b[45]\d\d [A-Z][a-zA-Z]+(?: [A-Z][a-zA-Z]+)*"
_DENIED = "Permission denied|Access ?(?:is )?[Dd]enied"
_CAUSES = re.compile(
    _STATUS + f"|[Cc]onnection refused|timed out|dns error|[Cc]ertificate|{_DENIED}"
    r"|No space left|Read-only file system|Not a directory|Is a directory"
)
_NOT_IMPLEMENTED = "501 Not Implemented"
_WRONG_REGION = re.compile("redirect without LOCATION|AuthorizationHeaderMalformed")
_NO_LENGTH = (
    "its server sends no Content-Length, as with a chunked or compressed reply. "
    "Have it send these files as they are"
)


class Client:
    """Arguments and results are what JSON can hold, and bytes travel as Latin-1 text."""

    def __init__(self, url: str, timeout: float, token: str = "") -> None:
        self._parts, self._timeout, self._token = urlsplit(url), timeout, token
        self._login: dict[str, Any] | None = None
        self._stores: dict[float, Any] = {}
        self._region: dict[str, str] = {}
        self._progressed = 0.0
        self._in_parts: dict[threading.Event, threading.Thread] = {}

    def call(self, operation: str, *arguments: Any) -> Any:
        try:
            try:
                return getattr(self, operation)(*arguments)
            except Exception as error:
                if not self._follow_region(error):
                    raise
            return getattr(self, operation)(*arguments)
        except (ClientError, KeyboardInterrupt):
            raise
        except BaseException as error:  # a panic in obstore is no Exception
            raise self._described(error) from None

    def read(self, names: list[str], most_bytes: int) -> list[str | None]:
        def one(name: str) -> str | None:
            try:
                return b"".join(self._chunks(name, most_bytes)).decode("latin-1")
            except FileNotFoundError:
                return None

        rounds = -(-len(names) // _AT_ONCE)
        return self._each(one, names, self._timeout, (1 + rounds) * self._timeout)

    def read_versions(self, names: list[str], most_bytes: int) -> list[tuple[str, str | None]]:
        def one(name: str) -> tuple[str, str | None]:
            try:
                response = self._store(self._timeout).get(name)
            except FileNotFoundError:
                return "", None
            meta = response.meta
            version = json.dumps({part: meta[part] for part in ("e_tag", "version") if meta[part]})
            return b"".join(self._stream(response, most_bytes)).decode("latin-1"), version

        return self._each(one, names, _WRITE_TIMEOUTS * self._timeout)

    def replace(self, items: list[tuple[str, str, str | None]]) -> list[str]:
        from obstore import exceptions

        patience = _WRITE_TIMEOUTS * self._timeout

        def one(item: tuple[str, str, str | None]) -> str:
            name, content, version = item[0], item[1].encode("latin-1"), item[2]
            store = self._writable_store(patience)
            try:
                store.put(name, content, mode=_condition(version))
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError, FileNotFoundError):
                return name
            except (NotImplementedError, exceptions.BaseError) as error:
                is_lacking = isinstance(error, NotImplementedError | exceptions.NotSupportedError)
                if not (is_lacking or _NOT_IMPLEMENTED in str(error)):
                    raise  # a put without the condition would undo another writer's
                store.put(name, content, use_multipart=False)
            return ""

        return [name for name in self._each(one, items, patience) if name]

    def download(self, items: list[tuple[str, str, int]], seconds: float) -> None:
        def one(item: tuple[str, str, int]) -> None:
            name, path, size = item
            with open(path, "wb") as file:
                file.writelines(self._chunks(name, size))

        self._each(one, items, self._timeout, self._timeout + seconds)

    def sizes(self, names: list[str]) -> list[int | None]:
        def one(name: str) -> int | None:
            try:
                return int(self._store(self._timeout).head(name)["size"])
            except FileNotFoundError:
                return None

        return self._each(one, names, 2 * self._timeout)

    def write(self, contents: dict[str, str]) -> None:
        items = [(name, text.encode("latin-1")) for name, text in contents.items()]
        self._put(items, sum(map(len, contents.values())))

    def upload(self, items: list[tuple[str, str]]) -> None:
        self._put([(n, Path(path)) for n, path in items], sum(os.path.getsize(p) for _, p in items))

    def listing(
        self, folder: str, patience: float | None, most: float = math.inf, seconds: float = math.inf
    ) -> list[tuple[str, int, float]]:
        """Each object's name, size and time, through all pages or until it has over `most`."""
        patience = patience or max(self._timeout, _LISTING_SECONDS)

        def pages(_: None) -> list[tuple[str, int, float]]:
            found = []
            try:
                for page in self._store(patience).list(folder, chunk_size=1000):
                    self._progressed = time.monotonic()
                    found += [(i["path"], i["size"], i["last_modified"].timestamp()) for i in page]
                    if len(found) > most:
                        break
            except FileNotFoundError:
                if self._parts.scheme != "file":
                    raise
            return found

        return self._each(pages, [None], patience, seconds)[0]

    def delete(self, names: list[str]) -> None:
        patience = max(self._timeout, _LISTING_SECONDS)
        # Only S3 takes a missing object for deleted. Elsewhere one would end its batch.
        step = 256 if self._parts.scheme == "s3" else 1

        def batch(start: int) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._store(patience).delete(names[start : start + step])

        self._each(batch, range(0, len(names), step), patience)

    def _chunks(self, name: str, most_bytes: int) -> Iterator[bytes]:
        return self._stream(self._store(self._timeout).get(name), most_bytes)

    def _stream(self, response: Any, most_bytes: int) -> Iterator[bytes]:
        self._progressed = time.monotonic()
        for chunk in response.stream(min_chunk_size=_CHUNK_BYTES):
            self._progressed = time.monotonic()
            if (most_bytes := most_bytes - len(chunk)) < 0:
                raise ClientError("oversized", "one of its files has more bytes than it may")
            yield chunk

    def _put(self, items: Sequence[tuple[str, bytes | Path]], size: int) -> None:
        in_flight = min(size, _LARGE_AT_ONCE * _PARTS_AT_ONCE * _PART_BYTES)
        # No start waits for a write, and a server may take seconds to make room for its first.
        answer = _WRITE_TIMEOUTS * self._timeout
        patience = answer + in_flight // _SLOWEST_UPLOAD_BYTES_PER_SECOND

        # A web server takes no parts.
        most_in_one = math.inf if self._parts.scheme.startswith("http") else _ONE_REQUEST_BYTES

        def one(item: tuple[str, bytes | Path]) -> None:
            (name, content), store = item, self._writable_store(patience)
            if isinstance(content, bytes) or content.stat().st_size <= most_in_one:
                store.put(name, content, use_multipart=False)
            else:
                self._put_in_parts(store, name, content)

        seconds = answer + size / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        try:
            self._each(
                one, items, seconds, at_once=_LARGE_AT_ONCE if size > _PART_BYTES else _AT_ONCE
            )
        finally:
            self.abort_uploads()

    def _put_in_parts(self, store: Any, name: str, path: Path) -> None:
        """A bucket keeps the parts of an upload until it is aborted, as when its input fails."""

        def parts() -> Iterator[bytes]:
            with open(path, "rb") as file:
                while part := file.read(_PART_BYTES):
                    if given_up.is_set():
                        raise InterruptedError
                    yield part

        self._in_parts[given_up := threading.Event()] = threading.current_thread()
        try:
            store.put(name, parts(), chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
        finally:
            del self._in_parts[given_up]

    def abort_uploads(self) -> None:
        running, deadline = dict(self._in_parts), time.monotonic() + ABORT_SECONDS
        for given_up in running:
            given_up.set()
        for thread in running.values():
            thread.join(max(0, deadline - time.monotonic()))

    def _each(
        self,
        work: Callable[[Any], T],
        items: Sequence[Any],
        patience: float,
        seconds: float = math.inf,
        at_once: int = _AT_ONCE,
    ) -> list[T]:
        """Some progress must come within `patience`, and the end within `seconds`.

        The work runs on threads that can be left behind, as a hung mount has no timeout.
        """
        import obstore.store  # noqa: F401  # before the clock starts

        credentials.library_for(self._parts.scheme)
        results: dict[int, T] = {}
        failures: list[BaseException] = []
        pending, ended = iter(list(enumerate(items))), threading.Event()

        def drain() -> None:
            for index, item in pending:
                try:
                    results[index] = work(item)
                except BaseException as error:
                    failures.append(error)
                self._progressed = time.monotonic()
                if failures or len(results) == len(items):
                    ended.set()
                    return

        self._progressed = began = time.monotonic()
        for _ in range(min(at_once, len(items))):
            threading.Thread(target=drain, daemon=True).start()
        while items and not ended.is_set():
            left = min(self._progressed + patience, began + seconds) - time.monotonic()
            if left <= 0:
                failures.append(ClientError("unreachable", "it is too slow to answer"))
                break
            ended.wait(left)
        if failures:
            raise failures[0]
        return [results[index] for index in range(len(items))]

    def _folder(self) -> str:
        host = "" if self._parts.netloc in ("", "localhost") else f"//{self._parts.netloc}"
        if os.name != "nt":
            return unquote(host + self._parts.path)
        from urllib.request import url2pathname

        return url2pathname(host + self._parts.path)

    def _writable_store(self, patience: float) -> Any:
        if self._parts.scheme == "file":
            os.makedirs(self._folder(), exist_ok=True)
        return self._store(patience)

    def _store(self, patience: float) -> Any:
        from obstore import store

        if self._parts.scheme == "file":
            os.stat(self._folder())
            return store.LocalStore(self._folder())
        with _connecting:  # a client takes 10 ms to make
            if patience not in self._stores:
                self._stores[patience] = self._connect(store, patience)
        return self._stores[patience]

    def _connect(self, store: Any, patience: float) -> Any:
        parts = self._parts
        client: dict[str, Any] = {
            "connect_timeout": timedelta(seconds=self._timeout),
            "read_timeout": timedelta(seconds=patience),
            "timeout": timedelta(days=1),  # the default would cut off any download after 30 s
            "allow_http": True,  # only for a URL or an endpoint that the user spelled so
        }
        # `_each` bounds the wait. The default is ten retries, with pauses of up to 15 seconds.
        retry = {
            "max_retries": _RETRIES,
            "retry_timeout": timedelta(seconds=_RETRY_SECONDS),
            "backoff": {
                "init_backoff": timedelta(seconds=_FIRST_PAUSE_SECONDS),
                "max_backoff": timedelta(seconds=_LONGEST_PAUSE_SECONDS),
                "base": 2,
            },
        }
        options = {"client_options": client, "retry_config": retry}
        if not parts.scheme.startswith("http"):
            if self._login is None:
                self._login = credentials.options_for(parts.scheme)
            return store.from_url(parts.geturl(), **options, **(self._login | self._region))
        if self._token:
            client["default_headers"] = {"Authorization": f"Bearer {self._token}"}
        elif parts.username:
            secret = unquote(f"{parts.username}:{parts.password or ''}").encode()
            client["default_headers"] = {"Authorization": b"Basic " + base64.b64encode(secret)}
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        return store.HTTPStore.from_url(parts.geturl(), **options)

    def _follow_region(self, error: Exception) -> bool:
        """obstore takes us-east-1 for granted. S3 tells anybody where a bucket is, in a header."""
        if self._parts.scheme != "s3" or self._region or not _WRONG_REGION.search(str(error)):
            return False
        from urllib import request
        from urllib.error import HTTPError

        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        url = f"{(endpoint or 'https://s3.amazonaws.com').rstrip('/')}/{self._parts.netloc}"
        try:
            with request.urlopen(request.Request(url, method="HEAD"), None, self._timeout) as reply:
                headers = reply.headers
        except HTTPError as refusal:
            headers = refusal.headers
        except OSError:
            return False
        if not re.fullmatch("[a-z0-9-]{1,40}", region := headers.get("x-amz-bucket-region", "")):
            return False
        self._region, self._stores = {"region": region}, {}
        return True

    def _described(self, error: BaseException) -> ClientError:
        text = str(error)
        if isinstance(error, FileNotFoundError):
            return ClientError("absent", "it has no such bucket or object")
        if self._parts.scheme == "s3" and re.search("latest/(api/token|meta-data)", text):
            return ClientError("unreachable", credentials.NO_AWS_KEYS)
        if self._parts.scheme == "s3" and _WRONG_REGION.search(text):
            return ClientError("unreachable", "its bucket is in another region. Set AWS_REGION")
        if "MissingContentLength" in text:
            return ClientError("unreachable", _NO_LENGTH)
        if "TimedOut" in text:
            return ClientError("unreachable", "it is too slow to answer")
        cause = next(iter(_CAUSES.findall(text)), type(error).__name__)
        of_one_object = re.fullmatch(f"{_STATUS}|{_DENIED}|Is a directory", cause)
        return ClientError("refused" if of_one_object else "unreachable", f"it failed with {cause}")


def _condition(version: str | None) -> Any:
    """obstore's `mode` of a put. An object that came with no version can only be overwritten."""
    return "create" if version is None else json.loads(version) or "overwrite"


_connecting = threading.Lock()

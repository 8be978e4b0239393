"""Settings: an argument, else the environment, else the config file, else the default."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from graphkey._base.errors import UsageError, unknown_name
from graphkey._base.paths import absolute
from graphkey._base.units import parse_flag, parse_seconds, parse_size

# How `graphkey run` passes its flags on to the program's processes.
RUN_LOG, RUN_REPORT, RUN_VERBOSE = "GRAPHKEY_RUN_LOG", "GRAPHKEY_RUN_REPORT", "GRAPHKEY_RUN_VERBOSE"
RUN_RECORD, RUN_PROGRESS = "GRAPHKEY_RUN_RECORD", "GRAPHKEY_RUN_PROGRESS"
RUN_TALLY, OF_A_RUN = "GRAPHKEY_RUN_TALLY", "GRAPHKEY_RUN_"
ENABLE = "GRAPHKEY_ENABLE"  # with which each Python hooks itself as it starts
# The settings that are part of keys.
KEYED_SETTINGS = ("namespace", "target", "share_packed")
_PREFIX = "GRAPHKEY_"
_RELATIVE_URL = re.compile(r"file://((?:\.\.?|~)(?:/.*)?)", re.I)
_OTHER_VARIABLES = ("GRAPHKEY_CONFIG", ENABLE, OF_A_RUN)


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{value!r} is not a path.")
    return absolute(os.path.expanduser(os.fsdecode(value)))


def _listed(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else re.split(f"[,\n{os.pathsep}]", str(value))
    return tuple(filter(None, (str(item).strip() for item in items)))


def _one_of(what: str, *choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if (name := str(value).strip().lower()) not in choices:
            raise unknown_name(what, str(value), choices)
        return name

    return parse


def _remote(value: Any) -> str:
    """The rest of it may hold a password, so no error shows that."""
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value).strip()
    typo = re.match(r"(s3a?|gc?s|az|abfss?|https?|file)(:(?!//)[/\\]*|;//|//)", text, re.I)
    if typo:
        raise UsageError(f"a remote's URL starts with {typo[1].lower()}://, not with {typo[0]}")
    if relative := _RELATIVE_URL.fullmatch(text):
        from urllib.parse import unquote

        return _path(unquote(relative[1]))
    if os.name != "nt" and re.match("file://(?!/|localhost/)", text, re.I):
        raise UsageError("a folder's URL is file:///whole/path, or file://./path from here.")
    return text


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "dir": _path,
    "max_size": parse_size,
    "namespace": str,
    "disable": parse_flag,
    "memo": parse_flag,
    "verify": parse_flag,
    "target": _one_of("target", "native", "portable"),
    "direct": parse_flag,
    "build": _one_of("way to build", "now", "background"),
    "program": str,
    "refresh": parse_flag,
    "share_packed": parse_flag,
    "shared": parse_flag,
    "lock_timeout": parse_seconds,
    "remote": _remote,
    "remote_token": lambda value: str(value).strip(),
    "remote_read_only": parse_flag,
    "remote_timeout": parse_seconds,
    "remote_retry": parse_seconds,
    "upload_wait": parse_seconds,
    "signing_key": str,
    "trusted_keys": _listed,
    "trust_unsigned": parse_flag,
}
_VARIABLES = {_PREFIX + name.upper(): name for name in _PARSERS}


class Settings(NamedTuple):
    dir: str | None = None
    max_size: int = 10 * 1000**3  # 0 is no limit
    namespace: str = ""
    disable: bool = False
    memo: bool = True
    verify: bool = False
    target: str = "native"
    direct: bool = False
    build: str = "now"
    program: str = ""  # empty stands for the script's or module's name
    refresh: bool = False
    share_packed: bool | None = None  # None leaves it to the backend
    shared: bool = False
    lock_timeout: float = 3600.0
    remote: str = ""
    remote_token: str = ""
    remote_read_only: bool = False
    remote_timeout: float = 2.0
    remote_retry: float = 300.0
    upload_wait: float | None = None  # None goes by the upload's size
    signing_key: str = ""
    trusted_keys: tuple[str, ...] = ()
    trust_unsigned: bool = False

    def __repr__(self) -> str:
        return "Settings(...)"  # a remote's URL can hold a password, and signing_key a key

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        """In a process of graphkey's own, which is handed its parent's."""
        settings = cls(*fields)
        return settings._replace(trusted_keys=tuple(settings.trusted_keys))

    @classmethod
    def load(cls, **arguments: Any) -> Self:
        given = _from_file() | _from_environment()
        given |= {name: (value, name) for name, value in arguments.items() if value is not None}
        values = {}
        for name, (value, where) in given.items():
            if name not in _PARSERS:
                raise unknown_name("setting", name, _PARSERS)
            try:
                values[name] = _PARSERS[name](value)
            except UsageError as error:
                raise UsageError(f"{where}: {error}") from None
        return cls(**values)


def home_folder(kind: str) -> str | None:
    """The user's "cache" or "config" folder for graphkey, or None for a user without a home."""
    if sys.platform == "linux":  # importing platformdirs would add 4% to a whole process's start
        base = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
        folder = f"{base if os.path.isabs(base) else os.path.expanduser(f'~/.{kind}')}/graphkey"
    else:
        import platformdirs

        try:
            folder = getattr(platformdirs, f"user_{kind}_dir")("graphkey", appauthor=False)
        except (RuntimeError, KeyError, OSError):
            return None
    return folder if os.path.isabs(folder) else None


def _from_environment() -> dict[str, tuple[Any, str]]:
    given = {}
    for variable in os.environ:
        if variable in _VARIABLES:
            if value := os.environ[variable]:
                given[_VARIABLES[variable]] = (value, variable)
        elif variable.startswith(_PREFIX) and not variable.startswith(_OTHER_VARIABLES):
            _refuse_misspelling(variable)
    return given


def _refuse_misspelling(variable: str) -> None:
    # Only near misses: Kubernetes sets GRAPHKEY_PORT and the like for a service of that name.
    import difflib

    name = variable.removeprefix(_PREFIX).lower()
    close = difflib.get_close_matches(name, _PARSERS, n=1, cutoff=0.75)
    if close := close or (["dir"] if name in ("cache_dir", "directory", "cache") else []):
        raise unknown_name("variable", variable, [_PREFIX + close[0].upper()])


def _from_file() -> dict[str, tuple[Any, str]]:
    if named := os.environ.get("GRAPHKEY_CONFIG"):
        path = _path(named)
    else:
        folder = home_folder("config")
        if folder is None or not os.path.isfile(path := os.path.join(folder, "config.toml")):
            return {}
    given = {}
    for written, value in read_toml(path).items():
        name = written.replace("-", "_")
        if name not in _PARSERS:
            raise UsageError(f"{path}: {unknown_name('setting', written, _PARSERS)}")
        if name == "trusted_keys":
            value = [_beside(path, key) for key in _listed(value)]
        elif name in ("dir", "signing_key", "remote") and isinstance(value, str):
            value = _beside(path, value)
        given[name] = (value, f"{path}: {written}")
    return given


def _beside(config: str, value: str) -> str:
    """A relative path in the config file starts from that file. A URL or a key is no path."""
    if (relative := _RELATIVE_URL.fullmatch(value)) and relative[1][0] == ".":
        from urllib.parse import unquote

        return os.path.join(os.path.dirname(config), unquote(relative[1]))
    if not value or re.search(
        r"^\w{2,5}[:;]|^(s3|gs|az|https?)//|://|-----BEGIN|^[0-9a-fA-F]{64}$", value
    ):
        return value
    return os.path.join(os.path.dirname(config), os.path.expanduser(value))


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs quotes, as in '10G' or 'C:\\cache'."
        ) from error

"""An entry's record: its whole key, its files' digests, and where it came from."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from graphkey._base.digest import encode, record, texts
from graphkey._base.errors import StoreError
from graphkey._store.home import FORMAT_VERSION
from graphkey._store.sealed import seal, unseal

DIGEST_PATTERN = "[0-9a-f]{64}"


def key_digest(components: Mapping[str, str]) -> str:
    pairs = sorted(components.items())
    return record("key", components=texts(text for pair in pairs for text in pair)).hex()


class Record(NamedTuple):
    key: dict[str, str]
    files: dict[str, dict[str, Any]]  # by path within the artifact: its "size" and "digest"
    details: dict[str, Any]  # the backend's own
    source: dict[str, str]  # the model's "name", and digests that explain a miss
    created: float
    compile_seconds: float

    @property
    def size(self) -> int:
        return sum(file["size"] for file in self.files.values())

    def encode(self) -> bytes:
        return seal({"format": FORMAT_VERSION} | self._asdict())

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Records also arrive from other machines, so nothing in one is taken on trust."""
        fields = unseal(data)
        if not isinstance(fields, dict) or fields.get("format") != FORMAT_VERSION:
            raise StoreError(f"its record is not of format {FORMAT_VERSION}")
        try:
            decoded = cls(**{name: fields[name] for name in cls._fields})
            well_formed = (
                isinstance(decoded.details, dict)
                and all(type(v) is str for v in (*decoded.key.values(), *decoded.source.values()))
                and all(0 <= time < 1e11 for time in (decoded.created, decoded.compile_seconds))
                and all(type(f["size"]) is int and f["size"] >= 0 for f in decoded.files.values())
                and all(_is_digest(file["digest"]) for file in decoded.files.values())
            )
            encode("".join([*decoded.key, *decoded.key.values()]))
        except (KeyError, TypeError, AttributeError, ValueError):
            well_formed = False
        if not well_formed:
            raise StoreError("its record is malformed")
        for name in decoded.files:
            check_file_name(name)
        return decoded


def _is_digest(text: str) -> bool:
    return len(text) == 64 and not text.strip("0123456789abcdef")


def check_file_name(name: str) -> None:
    parts = name.split("/")
    if (
        any(not part.strip(". ") for part in parts)
        or any(char in name for char in "\\:")
        or not name.isprintable()
    ):
        raise StoreError(f"the file name {name!r} is not a plain relative path")

"""An entry's manifest: its whole key, its files' digests, and where it came from."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from graphkey._base.digest import ESCAPED, encode, framed, hex_digest, tagged
from graphkey._base.failures import Corrupt
from graphkey._store.checksums import checksummed, read_checksummed
from graphkey._store.directory import FORMAT_VERSION

DIGEST_PATTERN = "[0-9a-f]{64}"
# The component that marks an index. It says what is listed, and ends with how many at most.
INDEX = "index of"
# What an option's text may consist of and still leave the machine as it is: numbers, switches,
# digests, and onnxruntime's names for its levels and providers.
_PLAIN_WORD = (
    rf"(file |digest )?{DIGEST_PATTERN}|-?\d{{1,12}}(\.\d+)?|(?i:true|false|none|on|off|yes|no)"
    r"|ORT_[A-Z_]+|[A-Za-z]+ExecutionProvider"
)


def key_digest(components: Mapping[str, str]) -> str:
    parts = [text.encode("utf-8", ESCAPED) for pair in sorted(components.items()) for text in pair]
    return tagged("key", components=framed(parts)).hex()


def without_free_text(components: Mapping[str, str]) -> dict[str, str]:
    """An option may hold a secret or a path, so other machines get only its digest."""
    return {
        name: f"digest {hex_digest(encode(text))}"
        if name.startswith("option ") and not re.fullmatch(f"(({_PLAIN_WORD})(, |$))*", text)
        else text
        for name, text in components.items()
    }


class Manifest(NamedTuple):
    key: dict[str, str]
    files: dict[str, dict[str, Any]]  # by path within the artifact: its "size" and "digest"
    details: dict[str, Any]  # the backend's own
    source: dict[str, str]  # the model's "name", and digests that explain a miss
    created: float
    compile_seconds: float
    proof: str = ""  # "proved", or "unproved: " and why; empty if the backend offers no proof
    plain_seconds: float | None = None  # of a start with no cache; an estimate
    load_seconds: float = 0.0
    sealed: str = ""  # the key's digest, if `key` has lost its free text and so no longer gives it

    @property
    def key_digest(self) -> str:
        return self.sealed or key_digest(self.key)

    def seal(self) -> Self:
        """As it may leave this machine."""
        plain = without_free_text(self.key)
        return self if plain == self.key else self._replace(key=plain, sealed=self.key_digest)

    @property
    def size(self) -> int:
        return sum(file["size"] for file in self.files.values())

    def encode(self) -> bytes:
        fields = {name: v for name, v in self._asdict().items() if name != "sealed" or v}
        return checksummed({"format": FORMAT_VERSION} | fields)

    def digest(self) -> str:
        return self.encode()[:64].decode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Manifests also arrive from other machines, so nothing in one is taken on trust."""
        fields = read_checksummed(data)
        if not isinstance(fields, dict) or fields.get("format") != FORMAT_VERSION:
            raise Corrupt(f"its manifest is not of format {FORMAT_VERSION}")
        try:
            decoded = cls(**{name: fields[name] for name in cls._fields if name in fields})
            texts = (*decoded.key.values(), *decoded.source.values(), decoded.proof, decoded.sealed)
            files = decoded.files.values()
            times = [decoded.created, decoded.compile_seconds, decoded.load_seconds]
            times.append(decoded.plain_seconds or 0)
            well_formed = (
                isinstance(decoded.details, dict)
                and all(type(text) is str for text in texts)
                and all(0 <= time < 1e11 for time in times)
                and all(type(file["size"]) is int and file["size"] >= 0 for file in files)
                and all(len(file["digest"]) == 64 for file in files)
                and not any(file["digest"].strip("0123456789abcdef") for file in files)
            )
            "".join([*decoded.key, *decoded.key.values()]).encode("utf-8", ESCAPED)
        except (KeyError, TypeError, AttributeError, ValueError):
            well_formed = False
        if not well_formed:
            raise Corrupt("its manifest is malformed")
        check_file_names(decoded.files)
        return decoded


def check_file_names(files: Mapping[str, object]) -> None:
    for name in files:
        if (
            any(not part.strip(". ") for part in name.split("/"))
            or any(char in name for char in "\\:")
            or not name.isprintable()
        ):
            raise Corrupt(f"the file name {name!r} is not a plain relative path")

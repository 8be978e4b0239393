"""Takes an artifact in from outside, believing no byte that its record does not vouch for."""

from collections.abc import Iterable

from graphkey._base.errors import StoreError
from graphkey._store.record import Record
from graphkey._store.staging import Staging


def receive_file(staging: Staging, record: Record, name: str, chunks: Iterable[bytes]) -> None:
    path, left = staging.artifact / name, record.files[name]["size"]
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        for chunk in chunks:
            left -= len(chunk)
            if left < 0:
                raise StoreError(f"its file {name} has more bytes than it declares")
            file.write(chunk)


def check_received(staging: Staging, record: Record) -> None:
    staging.finish_files()
    found = staging.files()
    for name, expected in record.files.items():
        if name not in found:
            raise StoreError(f"its file {name} is missing")
        if any(found[name][part] != expected[part] for part in ("size", "digest")):
            raise StoreError(f"its file {name} does not match its digest")

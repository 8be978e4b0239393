"""Takes an artifact in from outside, believing no byte that its manifest does not vouch for."""

from collections.abc import Iterable, Iterator

from graphkey._base.digest import streamed_digest
from graphkey._base.failures import Corrupt
from graphkey._store.manifest import Manifest
from graphkey._store.staging import Staging


def receive_file(staging: Staging, manifest: Manifest, name: str, chunks: Iterable[bytes]) -> None:
    path, declared = staging.artifact / name, manifest.files[name]
    path.parent.mkdir(parents=True, exist_ok=True)

    def written() -> Iterator[bytes]:
        with open(path, "xb") as file:
            for chunk in chunks:
                if file.tell() + len(chunk) > declared["size"]:
                    raise Corrupt(f"its file {name} has more bytes than it declares")
                file.write(chunk)
                yield chunk

    if streamed_digest(written()).hex() != declared["digest"] or (
        path.stat().st_size != declared["size"]
    ):
        raise Corrupt(f"its file {name} does not match its digest")

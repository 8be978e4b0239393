"""Takes an artifact in from outside, believing no byte that its manifest does not vouch for."""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from graphkey._base.blob import FileBlob
from graphkey._base.digest import content_digests
from graphkey._base.failures import Corrupt
from graphkey._store.manifest import Manifest
from graphkey._store.staging import Staging


def missing_files(staging: Staging, manifest: Manifest) -> list[str]:
    """Takes what it can from local entries, and names one file for each digest that is left."""
    missing: dict[str, str] = {}
    for name, file in manifest.files.items():
        (path := staging.artifact / name).parent.mkdir(parents=True, exist_ok=True)
        if file["digest"] not in missing and not staging.shared.take(path, file, or_copy=True):
            missing[file["digest"]] = name
    return list(missing.values())


def complete_files(
    staging: Staging, manifest: Manifest, received: Collection[str], known: Mapping[str, Path] = {}
) -> None:
    """Checks the files that were received, and makes those that equal one of them or a `known`."""
    sound = dict(known)
    blobs = [FileBlob.at(staging.artifact / name) for name in received]
    for name, blob, digest in zip(received, blobs, content_digests(blobs), strict=True):
        declared = manifest.files[name]
        if (blob.size, digest.hex()) != (declared["size"], declared["digest"]):
            raise Corrupt(f"its file {name} does not match its digest")
        sound[digest.hex()] = Path(blob.path)
    for name, declared in manifest.files.items():
        if not (path := staging.artifact / name).exists():
            source = sound.get(declared["digest"])
            if source is None or source.stat().st_size != declared["size"]:
                raise Corrupt(f"its file {name} is missing")
            path.parent.mkdir(parents=True, exist_ok=True)
            if not staging.shared.link(source, path):
                shutil.copyfile(source, path)
    staging.finish_files()
    staging.shared.merge(staging.artifact, manifest.files)

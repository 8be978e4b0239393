"""The folder that graphkey owns, and who may write to it."""

import contextlib
import io
import os
import stat
from typing import TYPE_CHECKING, NamedTuple, Self

from graphkey._base.digest import hex_digest
from graphkey._base.errors import StoreError
from graphkey._base.failures import StoreUnusable
from graphkey._base.paths import as_path
from graphkey._base.settings import Settings, home_folder

if TYPE_CHECKING:
    from pathlib import Path

FORMAT_VERSION = 1
# All that graphkey writes or deletes lies in this subfolder, whatever folder it was given.
ROOT_NAME = f"graphkey-v{FORMAT_VERSION}"
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
BLOCK_BYTES = 4096
BACKUP_TAG = "CACHEDIR.TAG"
_BACKUP_TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# A cache made by graphkey.\n"


class CacheDirectory(NamedTuple):
    named: str  # the one that the user named
    shared: bool = False

    @classmethod
    def named_by(cls, settings: Settings) -> Self:
        directory = settings.dir or home_folder("cache")
        if directory is None or not (settings.dir or _exists_or_can(cls(directory).path())):
            return cls.temporary()
        opened = cls(directory, settings.shared)
        if not opened.shared:
            opened._check_private()
        return opened

    @classmethod
    def temporary(cls) -> Self:
        """For a user with no home, and for the hints on a read-only cache."""
        import tempfile

        user = os.geteuid() if hasattr(os, "geteuid") else "user"
        opened = cls(os.path.join(tempfile.gettempdir(), f"graphkey-{user}"))
        # Made before it is checked, as anybody could take the name in between.
        os.makedirs(opened.named, mode=0o700, exist_ok=True)
        if os.path.islink(opened.named):
            raise StoreError(f"{opened.named} is a link, which somebody else may have made")
        opened._check_private()
        return opened

    def path(self, *names: str) -> str:
        """A place in the store; with no names, its root."""
        return os.path.join(self.named, ROOT_NAME, *names)

    def writable(self) -> bool:
        return os.access(self.path(), os.W_OK) or not os.path.exists(self.path())

    def check_access(self) -> None:
        """A new cache is private, so an image's other users cannot read it until it is opened."""
        for folder in (entries := as_path(self.path("entries")), *entries.parents):
            if os.path.isdir(folder) and not os.access(folder, os.X_OK):
                reason = f"this user cannot read {folder}. Run `chmod -R a+rX {folder}`"
                raise StoreUnusable("no access", reason, warn=True)

    def aside_for(self, other: "CacheDirectory") -> "CacheDirectory":
        """A place in this one for the counts of a cache that cannot hold them."""
        return CacheDirectory(os.path.join(self.named, hex_digest(os.fsencode(other.named))[:16]))

    def folder(self, name: str) -> "Path":
        """A folder to write in. It is made on demand, as the cache may be deleted at any time."""
        folder = as_path(self.path(name))
        if not folder.parent.is_dir():
            self._create_root(folder.parent)
        if not folder.is_dir():
            self._create(folder, self.folder_mode())
        return folder

    def open(self, folder: str, name: str, flags: int = 0) -> io.FileIO:
        """A small file to lock or to add to, which is made if need be."""
        path, flags = self.path(folder, name), flags | os.O_RDWR | getattr(os, "O_BINARY", 0)
        try:
            descriptor = os.open(path, flags)
        except FileNotFoundError:
            if not os.path.isdir(self.path(folder)):  # or a program's first hit imports pathlib
                self.folder(folder)
            descriptor = os.open(path, flags | os.O_CREAT, self.file_mode())
            if self.shared:
                set_mode(path, self.file_mode())
        return io.FileIO(descriptor, "r+")

    def write(self, folder: str, name: str, data: bytes) -> None:
        """A small file, whole. It is not written through to the disk."""
        from graphkey._base.atomic import whole_file

        with whole_file(self.folder(folder) / name, mode=self.file_mode(), sync=False) as file:
            if self.shared:
                set_mode(file.name, self.file_mode())
            file.write(data)

    def keep_newest(self, folder: str, most: int) -> None:
        """Bounds a folder of files that have digests for names. It makes room for many at once."""
        with contextlib.suppress(OSError):
            names = [name for name in os.listdir(self.path(folder)) if len(name) == 64]
            if len(names) >= most:
                paths = sorted((self.path(folder, name) for name in names), key=os.path.getmtime)
                for path in paths[: -most * 3 // 4]:
                    os.unlink(path)

    def folder_mode(self) -> int:
        # A private cache is closed at its root alone, so one chmod there opens it to readers.
        return stat.S_IMODE(os.stat(self.path()).st_mode) & 0o2777 if self.shared else 0o755

    def file_mode(self) -> int:
        return self.folder_mode() & 0o666

    def _create_root(self, root: "Path") -> None:
        directory = root.parent
        directory.mkdir(mode=0o770 if self.shared else 0o700, parents=True, exist_ok=True)
        inherited = stat.S_IMODE(os.stat(directory).st_mode) & 0o2777
        created = self._create(root, inherited if self.shared else 0o700)
        try:
            if not self.shared:
                self._check_private()
        except StoreError:
            if created:
                root.rmdir()  # or the next write would take it for a sound one
            raise
        if created:
            tag = root / BACKUP_TAG
            tag.touch(mode=0o644)
            tag.write_bytes(_BACKUP_TAG_TEXT)

    def _create(self, folder: "Path", mode: int) -> bool:
        try:
            folder.mkdir(mode=mode)
        except FileExistsError:
            if folder.is_dir():
                return False
            # A stray file where a folder of ours belongs is not ours to delete.
            raise
        if self.shared:
            set_mode(folder, mode)
        return True

    def _check_private(self) -> None:
        """Artifacts are code, so whoever can write here can run code as this user."""
        for folder in (self.named, self.path(), self.path("entries")):
            try:
                status = os.stat(folder)
            except (FileNotFoundError, NotADirectoryError):
                return
            except PermissionError:
                self.check_access()
                raise
            if _is_open_to_others(folder, status):
                how = "icacls /inheritance:r" if os.name == "nt" else "chmod go-w"
                raise StoreError(
                    f"other users can write to {folder}. Make it yours alone ({how}), "
                    "or set GRAPHKEY_SHARED=1 if you trust them or the disk has no modes"
                )


def _is_open_to_others(folder: str, status: os.stat_result) -> bool:
    if hasattr(os, "geteuid"):
        return bool(status.st_mode & _OTHERS_WRITE) or status.st_uid not in (0, os.geteuid())
    from graphkey._base.acl import is_open_to_others

    return is_open_to_others(folder)


def on_disk(size: int) -> int:
    """The room that a file of this size takes, as most disks give it whole blocks."""
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def set_mode(path: "str | Path", mode: int) -> None:
    with contextlib.suppress(OSError):  # FAT and some network disks have no modes
        os.chmod(path, mode)


def _exists_or_can(folder: str) -> bool:
    if os.path.exists(folder):
        return True
    nearest = next(parent for parent in as_path(folder).parents if os.path.exists(parent))
    return nearest.is_dir() and os.access(nearest, os.W_OK)

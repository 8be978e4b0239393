"""The folder that graphkey owns, and who may write to it."""

import os
import stat
from pathlib import Path
from typing import NamedTuple, Self

from graphkey._base.errors import StoreError
from graphkey._base.settings import Settings, home_folder

FORMAT_VERSION = 1
# All that graphkey writes or deletes lies in this subfolder, whatever folder it was given.
ROOT_NAME = f"graphkey-v{FORMAT_VERSION}"
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_BACKUP_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n# A cache made by graphkey.\n"


class Home(NamedTuple):
    root: Path
    shared: bool = False

    @classmethod
    def open(cls, settings: Settings) -> Self:
        directory = settings.dir or home_folder("cache")
        if directory is None or not (settings.dir or _exists_or_can(directory / ROOT_NAME)):
            return cls.temporary()
        home = cls(directory / ROOT_NAME, settings.shared)
        if not home.shared:
            home._check_private()
        return home

    @classmethod
    def temporary(cls) -> Self:
        """For a user with no home, and for the notes on a read-only cache."""
        import tempfile

        user = os.geteuid() if hasattr(os, "geteuid") else "user"
        directory = Path(tempfile.gettempdir(), f"graphkey-{user}")
        # Made before it is checked, as anybody could take the name in between.
        directory.mkdir(mode=0o700, exist_ok=True)
        if directory.is_symlink():
            raise StoreError(f"{directory} is a link, which somebody else may have made")
        home = cls(directory / ROOT_NAME)
        home._check_private()
        return home

    def writable(self) -> bool:
        return os.access(self.root, os.W_OK) or not os.path.exists(self.root)

    def folder(self, name: str) -> Path:
        """A folder of the store. It is made on demand, as the cache may be deleted at any time."""
        if not self.root.is_dir():
            self._create_root()
        folder = self.root / name
        if not folder.is_dir():
            self._create(folder, self.folder_mode())
        return folder

    def folder_mode(self) -> int:
        # A private cache is closed at its root alone, so one chmod there opens it to readers.
        return stat.S_IMODE(os.stat(self.root).st_mode) & 0o2777 if self.shared else 0o755

    def file_mode(self) -> int:
        return self.folder_mode() & 0o666

    def _create_root(self) -> None:
        directory = self.root.parent
        directory.mkdir(mode=0o770 if self.shared else 0o700, parents=True, exist_ok=True)
        inherited = stat.S_IMODE(os.stat(directory).st_mode) & 0o2777
        if self._create(self.root, inherited if self.shared else 0o700):
            tag = self.root / "CACHEDIR.TAG"
            tag.touch(mode=0o644)
            tag.write_bytes(_BACKUP_TAG)
        if not self.shared:
            self._check_private()

    def _create(self, folder: Path, mode: int) -> bool:
        try:
            folder.mkdir(mode=mode)
        except FileExistsError:
            if folder.is_dir():
                return False
            # A stray file where a folder of ours belongs is not ours to delete.
            raise
        if self.shared:
            os.chmod(folder, mode)
        return True

    def _check_private(self) -> None:
        """Artifacts are code, so whoever can write here can run code as this user."""
        if not hasattr(os, "geteuid"):  # Windows, where the mode bits say nothing
            return
        for folder in (self.root.parent, self.root, self.root / "entries"):
            try:
                status = os.stat(folder)
            except (FileNotFoundError, NotADirectoryError):
                return
            if status.st_mode & _OTHERS_WRITE or status.st_uid not in (0, os.geteuid()):
                raise StoreError(
                    f"other users can write to {folder}. Make it yours alone (chmod go-w), "
                    "or set GRAPHKEY_SHARED=1 if you trust them"
                )


def _exists_or_can(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return nearest == folder or (nearest.is_dir() and os.access(nearest, os.W_OK))

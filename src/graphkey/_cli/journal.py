"""The files in which a program's processes tell `graphkey run` of their starts."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from graphkey._base.errors import GraphkeyError
from graphkey._base.log import json_lines
from graphkey._base.settings import Settings
from graphkey._core.tally import Line
from graphkey._store.entries import Store
from graphkey._store.scratch import new_path


class Journal:
    """It stays open, so that what was written can be read after its folder has been cleaned."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        # A server's workers may run as another user. Only they know the name, so only they write.
        self.path = folder / secrets.token_hex()
        self._file = stack.enter_context(open(self.path, "x+b"))  # noqa: SIM115
        self.path.chmod(0o622)

    @property
    def is_empty(self) -> bool:
        return not os.fstat(self._file.fileno()).st_size

    @property
    def is_whole(self) -> bool:
        return self.path.exists()

    def lines(self) -> list[Line]:
        self._file.seek(0)
        return json_lines(self._file.read())


@contextlib.contextmanager
def journals() -> Iterator[tuple[Journal, Journal] | None]:
    """One for events and one for a recording. None if no folder can be written."""
    with contextlib.ExitStack() as stack:
        both = None
        with contextlib.suppress(OSError, GraphkeyError):
            folder = _new_folder()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            events, recorded = Journal(folder, stack), Journal(folder, stack)
            Path(f"{recorded.path}.files").mkdir()
            Path(f"{recorded.path}.files").chmod(0o733)
            folder.chmod(0o711)
            both = events, recorded
        yield both


def _new_folder() -> Path:
    with contextlib.suppress(OSError):
        return Path(tempfile.mkdtemp(prefix="graphkey-"))
    (folder := new_path(Store.open(Settings.load()).directory)).mkdir()
    return folder

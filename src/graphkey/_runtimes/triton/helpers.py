"""The build of a launcher, or of the module that talks to the driver. Its value is a path."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphkey._runtimes.triton import key
from graphkey._runtimes.triton.library import FOLDER
from graphkey.plugin import Draft, Entry, Job, Key, OwnError, Subject, carry
from graphkey.plugin.code import without_folders

_MODULE = "module.so"


class HelperJob(Job[str]):
    numerous = True
    write_down = carry

    def __init__(self, call: Callable[[], str], given: dict[str, Any]) -> None:
        """`given` holds the arguments of Triton's `_build`, by name."""
        self._call, self._given = call, given
        self.subject = Subject(f"the helper module {given['name'].strip('_')}", "triton")

    def key(self) -> Key:
        return key.of_a_helper(self._given)

    def build(self, draft: Draft) -> str:
        try:
            path = draft.value = self._call()
        except Exception as error:
            raise OwnError(error) from None
        folders = (FOLDER, sysconfig.get_path("include"), os.path.dirname(self._given["src"]))
        (draft.folder / _MODULE).write_bytes(without_folders(Path(path).read_bytes(), folders))
        return path

    def load(self, entry: Entry) -> str:
        return str(shutil.copyfile(entry.file(_MODULE), Path(self._given["srcdir"], _MODULE)))

"""The state of all the source that this process has loaded, for a cache that stays on this disk."""

import os
import sys
import types

from graphkey._base.digest import hex_digest
from graphkey._base.errors import Cause, UncacheableError
from graphkey._base.program import began_ns
from graphkey._identity.code import is_pythons_file
from graphkey._identity.installed import is_installed

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# A module's code is what its file held when it was imported, so a file is looked at only once.
_states: dict[str, object] = {}


def loaded_source(except_in: tuple[str, ...] = ()) -> str:
    """A digest. Raises UncacheableError if a file may have changed since it was imported."""
    modules = [each for each in list(sys.modules.values()) if type(each) is types.ModuleType]
    named = (vars(module).get("__file__") for module in modules)
    files = {file for file in named if isinstance(file, str)}
    skipped = (OWN_FOLDER, *except_in)
    wanted = [file for file in files if not (is_pythons_file(file) or file.startswith(skipped))]
    for file in wanted:
        if file not in _states:
            _states[file] = _state(file)
    return hex_digest(ascii([(file, _states[file]) for file in sorted(wanted)]).encode())


def has_changed(status: os.stat_result) -> bool:
    """Whether a file has, since the program began."""
    # An installer that links a file into one more environment changes its ctime.
    is_linked = status.st_nlink > 1
    return (status.st_mtime_ns if is_linked else status.st_ctime_ns) > began_ns()


def _state(file: str) -> object:
    try:
        status = os.stat(file)
        if has_changed(status):
            raise UncacheableError(
                f"{os.path.basename(file)} changed while the program ran", Cause.STATE
            )
        if is_installed(file) and status.st_nlink == 1:
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        with open(file, "rb") as opened:
            return hex_digest(opened.read())
    except NotADirectoryError:  # it is in an archive
        return _state(os.path.dirname(file))
    except OSError:
        return None

"""Starts a program whose every Python installs the hooks. It imports little, to be quick."""

import os
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import NoReturn


def hooked_environment() -> dict[str, str]:
    boot = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
    paths = filter(None, [boot, os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "GRAPHKEY_ENABLE": "1"}


def on_a_terminal(*, with_results: bool) -> dict[str, str]:
    """The variables by which the program's own Pythons show progress, and results at their end."""
    if not os.isatty(2):
        return {}
    results = {"GRAPHKEY_RUN_TALLY": os.environ.get("GRAPHKEY_RUN_TALLY", "wanted")}
    return {"GRAPHKEY_RUN_PROGRESS": "1"} | (results if with_results else {})


def become(command: "Sequence[str]", environment: "Mapping[str, str]") -> "NoReturn":
    """Replace this process, which Windows cannot do."""
    # Python ignores these two, and an ignored signal would stay so in the program.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environment)

"""`%load_ext graphkey`: switches it on, and shows progress and results in each cell."""

import sys
from typing import Any

from graphkey._base.errors import printable
from graphkey._core import progress, tally
from graphkey._hooks.finder import install


def load_ipython_extension(shell: Any) -> None:
    install()
    lines: list[tally.Line] = []
    tally.listeners.append(lines.append)
    progress.shown_by[:] = [_show]

    def after_a_cell(*_: object) -> None:
        if lines:
            _show(tally.result(lines))
            lines.clear()

    shell.events.register("post_run_cell", after_a_cell)


def _show(message: str) -> None:
    print(f"graphkey: {printable(message)}", file=sys.stdout, flush=True)

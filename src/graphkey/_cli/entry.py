"""Where the `graphkey` command starts. A `run` with no option does not import click."""

import os
import sys


def main() -> None:
    words = sys.argv[1:]
    command = words[2:] if words[1:2] == ["--"] else words[1:]
    is_plain = words[:1] == ["run"] and command and not command[0].startswith("-")
    if is_plain and os.name != "nt":
        from graphkey._hooks.launching import become, hooked_environment, on_a_terminal

        try:  # noqa: SIM105
            become(command, hooked_environment() | on_a_terminal(with_results=True))
        except (OSError, ValueError):
            pass  # the full command says why

    if "graphkey._hooks.finder" in sys.modules:
        sys.modules["graphkey._hooks.finder"].disable()

    from graphkey._cli.main import main as full_command

    full_command()

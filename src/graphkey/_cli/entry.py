"""Where the `graphkey` command starts. A `run` with nothing to show does not import click."""

import os
import sys


def main() -> None:
    words = sys.argv[1:]
    command = words[2:] if words[1:2] == ["--"] else words[1:]
    is_plain = words[:1] == ["run"] and command and not command[0].startswith("-")
    if is_plain and os.name != "nt" and not os.isatty(2):
        from graphkey._hooks.launching import become, hooked_environment

        try:  # noqa: SIM105
            become(command, hooked_environment())
        except (OSError, ValueError):
            pass  # the full command says why

    from graphkey._cli.main import main as full_command

    full_command()

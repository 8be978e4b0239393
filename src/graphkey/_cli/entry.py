"""Where the `graphkey` command starts. A plain `run` does not wait for click to be imported."""

import os
import sys


def main() -> None:
    words = sys.argv[1:]
    command = words[2:] if words[1:2] == ["--"] else words[1:]
    if words[:1] == ["run"] and command and not command[0].startswith("-") and os.name != "nt":
        from graphkey._hooks.launching import become, hooked_environment

        try:  # noqa: SIM105
            become(command, hooked_environment())
        except (OSError, ValueError):
            pass  # the full command says why

    from graphkey._cli.main import main as full_command

    full_command()

"""Messages for the `graphkey` logger. A hit logs nothing, so it never pays to import `logging`."""

from graphkey._base.errors import printable


def info(message: str) -> None:
    import logging

    logging.getLogger("graphkey").info("graphkey: %s", printable(message))


def warn(message: str) -> None:
    import logging

    logging.getLogger("graphkey").warning("graphkey: %s", printable(message))

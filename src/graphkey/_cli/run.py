"""`graphkey run`."""

import logging
import os
import shutil
from pathlib import Path

import click

from graphkey._base.errors import UsageError
from graphkey._base.settings import RUN_LOG, RUN_RECORD, RUN_REPORT, RUN_VERBOSE
from graphkey._cli.output import say
from graphkey._hooks.launching import become, hooked_environment, on_a_terminal

_NO_FOLDER = "neither a temporary folder nor the cache's can be written"


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--summary", is_flag=True, help="At the end, list each model and its outcome.")
@click.option("--report", metavar="FILE", help="Write a line of JSON for each model as it starts.")
@click.option(
    "--record", metavar="FILE", help="At the end, write a warm-up list of its models for `warm`."
)
@click.option(
    "--strict",
    is_flag=True,
    help="Exit 1 unless every start was a hit, and with --direct untraced.",
)
@click.option("--direct", is_flag=True, help="Start PyTorch's compiled code without tracing.")
@click.option("--wait", is_flag=True, help="At the end, wait for builds and uploads.")
@click.option("--quiet", is_flag=True, help="Show no progress and no result on a terminal.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    command: tuple[str, ...],
    summary: bool,
    report: str | None,
    record: str | None,
    strict: bool,
    direct: bool,
    wait: bool,
    quiet: bool,
) -> int:
    """Cache the compiles of an unchanged program.

    For example: graphkey run -- python app.py
    """
    program = shutil.which(command[0])
    if program is None:
        raise UsageError(f"{command[0]} is not a program that can be run.")
    environment = hooked_environment() | ({"GRAPHKEY_DIRECT": "1"} if direct else {})
    if logging.getLogger("graphkey").level == logging.INFO:
        environment[RUN_VERBOSE] = "1"
    if report is not None:
        try:
            Path(report).write_bytes(b"")
        except OSError as error:
            raise UsageError(f"{report} cannot be written: {error.strerror}.") from error
        _add(environment, RUN_REPORT, os.path.abspath(report))
    # Any of these has work to do after the program's end, and Windows cannot replace a process.
    has_parent = summary or strict or record is not None or wait or os.name == "nt"
    shown = {} if quiet else on_a_terminal(with_results=not has_parent)
    environment |= shown
    if not has_parent:
        become(command, environment)

    from graphkey._cli.journal import journals
    from graphkey._cli.recorded import check_list_place, write_list
    from graphkey._cli.summary import all_hit, say_each_model, say_result
    from graphkey._cli.supervising import end_as, supervise
    from graphkey._cli.waiting import wait_for_all

    if record is not None:
        check_list_place(record)
    with journals() as both:
        if both is None and (strict or record):
            raise UsageError(f"the program's starts cannot be followed: {_NO_FOLDER}. Set TMPDIR.")
        log, recorded = both or (None, None)
        if log:
            _add(environment, RUN_LOG, str(log.path))
        if recorded and record:
            _add(environment, RUN_RECORD, str(recorded.path))
        status = supervise(command, program, environment)

        if log and summary:
            say_each_model(log)
        if log and (summary or shown):
            say_result(log)
        elif summary:
            say(f"graphkey: there is no summary, as {_NO_FOLDER}", err=True)
        if log and recorded and record:
            write_list(recorded, log, record)
        if wait:
            failed = wait_for_all(as_json=False)
            status = status or failed
        if log and strict and not all_hit(log):
            status = status or 1
    return end_as(status)


def _add(environment: dict[str, str], variable: str, path: str) -> None:
    """A `graphkey run` around this one must still hear of every start."""
    environment[variable] = "\n".join([*environment.get(variable, "").splitlines(), path])

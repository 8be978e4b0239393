"""Reads the part of ninja's language that the three tools write, and refuses the rest."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

from graphkey.plugin import Cause, UncacheableError

_ESCAPE = re.compile(r"\$(?:\{([\w.-]+)\}|([\w-]+)|([$ :]))")
_PATH = re.compile(r"(?:\$.|[^$ ])+")
_BUILD = re.compile(r"build ((?:\$.|[^$:])+): *(\S+)(.*)")
_OF_A_RULE = {"command", "depfile", "deps", "description"}
_MOST_DEPTH = 4


class Step(NamedTuple):
    """One command, which runs in the build's folder. Its paths are as they were written."""

    words: list[str]
    output: str
    inputs: list[str]


def read_steps(folder: str, file: str) -> list[Step]:
    return list(_steps(folder, file, {}, _MOST_DEPTH))


def _steps(folder: str, file: str, inherited: dict[str, str], depth: int) -> Iterator[Step]:
    with open(os.path.join(folder, file), "rb") as opened:
        text = re.sub(r"(\$\$)|\$\n *", r"\1", os.fsdecode(opened.read()))
    variables, rules = dict(inherited), dict[str, dict[str, str]]()
    for block in re.findall(r"(?m)^[^\s#].*(?:\n +\S.*)*", text):
        head, *lines = block.split("\n")
        word, _, rest = head.partition(" ")
        if word == "rule" and (rule := dict(map(_binding, lines))).keys() <= _OF_A_RULE:
            rules[rest.strip()] = rule
        elif (build := _BUILD.fullmatch(head)) and build[2] in rules:
            own = {name: _expanded(v, variables.get) for name, v in map(_binding, lines)}
            yield _step(build, rules[build[2]], variables | own)
        elif word == "subninja" and depth:
            yield from _steps(folder, _expanded(rest, variables.get), variables, depth - 1)
        elif re.match(r"(?!builddir\b)[\w.-]+ *=", head) and not lines:  # that moves its log
            name, value = _binding(head)
            variables[name] = _expanded(value, variables.get)
        elif word != "default":
            raise UncacheableError(
                f"its ninja file has a line that is not understood: {head[:60]}", Cause.TOOLCHAIN
            )


def _step(build: re.Match[str], rule: dict[str, str], variables: dict[str, str]) -> Step:
    outputs, inputs = (
        [_expanded(path, variables.get) for path in _PATH.findall(build[at])] for at in (1, 3)
    )
    if len(outputs) != 1 or any(path.startswith("|") for path in inputs):
        raise UncacheableError(
            f"the step `{build[2]}` has more files than its command shows", Cause.TOOLCHAIN
        )
    known = variables | {"in": shlex.join(inputs), "out": shlex.join(outputs)}
    command = _expanded(rule["command"], known.get)
    bare = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""", "", command)
    if found := re.search(r"""[$`;|&<>*?(){}[\]"]|\s[~#]""", bare):
        raise UncacheableError(
            f"a command has `{found[0].strip()}`, which the shell works out", Cause.TOOLCHAIN
        )
    return Step(shlex.split(command), outputs[0], inputs)


def _binding(line: str) -> tuple[str, str]:
    name, _, value = line.partition("=")
    return name.strip(), value.lstrip()


def _expanded(text: str, value_of: Callable[[str], str | None]) -> str:
    return _ESCAPE.sub(lambda m: m[3] or value_of(m[1] or m[2]) or "", text)

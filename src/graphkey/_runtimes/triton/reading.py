"""A digest of a Triton function, and of all that its source reads from outside of itself."""

import ast
import builtins
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import triton.language as tl
from triton import knobs
from triton.runtime.autotuner import Autotuner, Config, Heuristics
from triton.runtime.jit import JITCallable, JITFunction

from graphkey._runtimes.triton.library import FOLDER, RUNTIME
from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import Opened, Reach, Use, looking

_OF_INDUCTOR = "torch._inductor.runtime.compile_tasks."
_TUNER = """fn configs keys reset_to_zero restore_value early_config_prune perf_model
    configs_top_k""".split()


def kernel_digest(value: Any) -> str:
    """Of kernels, or of anything that holds some. Raises UncacheableError."""
    digest = _TritonReach().digest
    patches = [RUNTIME.followable(each, digest) for each in RUNTIME.patches()]
    return digest((value, patches))


def is_inductors(kernel: Any) -> bool:
    return str(kernel.__module__).startswith(_OF_INDUCTOR)


def portable_file(kernel: Any) -> str:
    """Its file's name in the compiled code, which has no folder of this machine."""
    name = kernel.__name__ if is_inductors(kernel) else str(kernel.__module__)
    return f"{name.replace('.', '/')}.py"


class _TritonReach(Reach):
    def is_own_module(self, name: str) -> bool:
        return name.partition(".")[0] == "triton"

    def is_own_file(self, file: str) -> bool:
        return file.startswith(FOLDER)

    def at(self, module: str, path: tuple[str, ...]) -> Any:
        """What is there now, as programs do put their own functions into `triton.language`."""
        value: Any = sys.modules.get(module)
        for name in path:
            if not looking.is_a(value, types.ModuleType):
                break
            value = getattr(value, name, None)
        return ".".join((module, *path)), value

    def opened(self, value: Any) -> Opened | None:
        if looking.is_a(value, JITCallable):
            return self._kernel(value)
        if looking.is_a(value, tl.dtype) and self.is_own_module(type(value).__module__):
            return f"type {value!r}", [getattr(value, "const", None)]
        if looking.is_a(value, tl.constexpr):
            return "constexpr", [value.value]
        if looking.is_a(value, Autotuner):
            hooks = (n for n in ("pre_hook", "post_hook") if getattr(value, f"user_defined_{n}"))
            return "tuner", [type(value), *(getattr(value, n) for n in (*_TUNER, *hooks))]
        if looking.is_a(value, (Heuristics, Config)):
            return "wrapper", [type(value), vars(value)]
        if looking.is_a_class(value) and looking.member(value, "__triton_aggregate__"):
            return f"aggregate {value.__name__}", [value.__annotations__, value.hash_attrs]
        if looking.is_a(value, knobs.base_knobs):
            return f"knobs {type(value).__name__}", []
        if looking.name_of(type(value)) == ("torch", "dtype"):
            return str(value), []
        return None

    def _kernel(self, kernel: Any) -> Opened:
        if "__func__" in looking.attributes_of(kernel):
            return "method", [kernel.__self__, kernel.__func__]
        if kernel.fn.__code__.co_filename.startswith(FOLDER):
            name = f"{kernel.__module__}.{kernel.__qualname__}"
            asks = "target_info" in name
            return name, [kernel.src, repr(tl.target_info.current_target()) if asks else None]
        # Its file and its lines are compiled in, for messages and for profilers.
        label = f"{portable_file(kernel)} {kernel.starting_line_number} {kernel.raw_src}"
        if is_inductors(kernel):  # its decorators name the card's index
            label = f"{portable_file(kernel)} {kernel.starting_line_number + len(kernel.raw_src)}"
        if not isinstance(kernel, JITFunction):  # Python itself runs a constexpr function
            return label, [type(kernel), kernel.fn]
        how = [kernel.src, kernel.__qualname__, kernel.noinline, kernel.debug]
        how += [kernel.do_not_specialize, kernel.do_not_specialize_on_alignment]
        how += [kernel._repr]  # which gives the name in the compiled code
        try:
            return label, [type(kernel), *how, kernel.fn.__defaults__, *self._read_by(kernel)]
        except UncacheableError as error:
            raise UncacheableError(f"`{kernel.__name__}`: {error}", Cause.CODE) from None

    def _read_by(self, kernel: Any) -> Iterator[Any]:
        scope = kernel.get_capture_scope()
        for use in _names_in(kernel.src):
            value = scope.get(use.name, vars(builtins).get(use.name))
            # Triton reads a global until its name is assigned, but refuses most kinds of global.
            if use.kind == "global" or _may_be_read(value):
                yield use.name
                yield from self.followed(value, use)


def _may_be_read(value: Any) -> bool:
    kind = value if looking.is_a_class(value) else type(value)
    marks = ("_fields", "__triton_builtin__", "__triton_aggregate__")
    held = looking.attributes_of(value)
    return bool(
        knobs.compilation.allow_non_constexpr_globals
        or looking.is_a(value, (types.ModuleType, JITCallable))
        or looking.home_of(value).startswith("triton.")
        or any(mark in held or looking.member(kind, mark) is not None for mark in marks)
    )


@functools.lru_cache(maxsize=1024)
def _names_in(source: str) -> list[Use]:
    """Triton compiles a function's text, with its defaults, and not its bytecode."""
    function = ast.parse(source).body[0]
    assert isinstance(function, ast.FunctionDef)
    inside = [node for statement in function.body for node in ast.walk(statement)]
    given = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    stored = {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    uses = list(_chains(function.args))
    for statement in function.body:
        named = (use for use in _chains(statement) if use.name not in given)
        uses += (use._replace(kind="variable") if use.name in stored else use for use in named)
    return list(dict.fromkeys(uses))


def _chains(node: ast.AST) -> Iterator[Use]:
    """Each name, with the attributes that are taken of it."""
    attributes = list[str]()
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield Use("global", node.id, tuple(attributes))
    for child in ast.iter_child_nodes(node):
        yield from _chains(child)

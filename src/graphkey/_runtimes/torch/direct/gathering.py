"""Writes down as facts all that a trace has read, as the review of its steps asks."""

import contextlib
import re
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from graphkey._identity import looking
from graphkey._identity.facts import ROOT, Fact, Failed, Text, name_mark
from graphkey._runtimes.torch.content import (
    LITERALS,
    is_foreign,
    is_trusted_file,
    is_trusted_module,
)
from graphkey._runtimes.torch.direct import accounting, coverage, optimizers, ran, sources
from graphkey._runtimes.torch.direct.describing import FrameFacts
from graphkey._runtimes.torch.direct.guarding import BY_VALUE, kind_of_guard
from graphkey._runtimes.torch.direct.reading import STATIC, Frame, Reader
from graphkey._runtimes.torch.direct.review import (
    Review,
    constant_of,
    is_lazy,
    is_variable,
    objects_of,
    realized,
)
from graphkey._runtimes.torch.direct.texts import Texts
from graphkey._runtimes.torch.direct.watching import Trace
from graphkey._runtimes.torch.naming import place_of
from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import with_inner

# Dynamo reads these from an object, or from its class, without an operation.
_ALWAYS_LOOKED_UP = """forward backward apply setup_context jvp vjp generate_vmap_rule training
    _call_impl _compiled_call_impl _wrapped_call_impl _modules _parameters _buffers _forward_hooks
    _forward_pre_hooks _backward_hooks _backward_pre_hooks _fields _field_defaults _is_param
    _initialize_hook _infer_parameters cls_to_become _is_fsdp_managed_module _ddp_ignored _value_
    __wrapped__ __signature__ __self__ __func__ keys values items get""".split()
_DYNAMOS_OWN = ("torch._dynamo", "torch.fx", "torch._guards", "torch._subclasses", "sympy")


class Gathering:
    """Making it raises UncacheableError, which names what cannot be found again or compared."""

    def __init__(self, frame: Frame, trace: Trace, output: Any) -> None:
        self._frame, self._trace, self._output = frame, trace, output
        self.review = Review(trace)
        run = [code for code, _, _ in trace.ran.values()]
        self._code = {id(c): c for c in (frame.code, *output.tracing_context.traced_code, *run)}
        self._variables = [each for each in trace.variables if not is_lazy(each)]
        self._touched = {id(x): x for x in self._touched_objects()}
        # A trace that began again uses the globals that its first try has named after an `id`.
        added = frame.scope.keys() - trace.globals_before
        installed = output.installed_globals | {n for n in added if re.search(r"_\d+_c\d", n)}
        texts = Texts(self._code.values())
        texts.add(self._written_names())
        self._moments: dict[int, float] = {}  # of the facts that are no variable's
        names = self._names()
        self.methods_in_use = self._methods_in_use(names)
        reader = Reader(frame, self.methods_in_use)
        self.facts = FrameFacts(reader, names, self._touched, texts, output)
        self.facts.installed = installed
        self.facts.code_run = self._code.keys()
        self._places = sources.Places(self.facts, self._passed_on().__contains__)
        self.facts.unread = self._unread_containers()
        with _as_before_the_trace(trace.marked):
            self._gather()

    def imports(self) -> list[str]:
        """Torch's and Python's own, to be imported before any fact is read."""
        found = (each for each in self.facts.reader.values if type(each) is types.ModuleType)
        listed = dict.fromkeys([*self._trace.imported, *(each.__name__ for each in found)])
        return [name for name in listed if is_trusted_module(name) and name in sys.modules]

    def order(self) -> list[int]:
        """The facts whose steps may run code, as the trace came to them."""
        moments = dict(self._moments)
        for moment, variable in enumerate(self._trace.variables):
            at = self._places.known.get(variable.source, ROOT)
            if at != ROOT and self.facts.facts[at].step in (
                "attribute",
                "stored attribute",
                "call",
            ):
                moments.setdefault(at, moment + 0.5)
        return sorted(moments, key=moments.__getitem__)

    def _gather(self) -> None:
        facts, output = self.facts, self._output
        read = {each.source for each in self._trace.variables}
        read |= {guard.originating_source for guard in output.guards}
        placed = sorted(filter(sources.is_a_place, read), key=sources.shortest_first)
        added = [each for each in placed if self._is_installed(each)]
        self._note_dictionaries()
        for name, moment in self._trace.imported.items():
            if not is_trusted_module(name):
                self._add_import(name, moment)
        for variable in self.review.optimizers.values():
            optimizers.check_step(self._frame, variable.value)
            facts.add(self._places.of(variable.source), "with its state")
        facts.note_globals(facts.add(ROOT, "root", "globals"), self._frame.code)
        self._add_places([each for each in placed if not self._is_installed(each)])
        self._add_functions_globals()
        self._add_places(
            [s for s in added if sources.root_of(s).global_name in output.global_scope]
        )
        self._add_steps()
        ran.add_what_ran(facts, self._trace)
        self._add_functions_globals()
        self._check_all_was_found()
        accounting.account_for_real_objects(facts, self._trace, self.review, self._touched)
        accounting.check_nothing_changed(facts, self._trace, self._places.known)

    def _add_import(self, name: str, moment: int) -> None:
        """It has run, and must not run again."""
        module = sys.modules.get(name)
        result = Text(type(module).__name__) if module else Failed("ModuleNotFoundError")
        self._moments[self.facts.add_known(Fact(ROOT, "import", name, ""), result)] = moment

    def _methods_in_use(self, names: set[str]) -> str | None:
        """None if code may have gone through a class's members."""
        goes_through = "__dir__" in names or any(
            looking.is_a_class(constant_of(step.variable))
            and constant_of(step.given[0]) == "__dict__"
            for step in self._trace.steps
            if step.given and coverage.OPERATIONS.get(step.method) == "attribute"
        )
        if goes_through or self.review.lists_names or ran.may_go_through_members(self._trace):
            return None
        return " ".join(sorted({*map(name_mark, names | ran.texts_of(self._trace))}))

    def _is_installed(self, source: Any) -> bool:
        """Whether it starts at an object that Dynamo has put among the globals."""
        name = getattr(sources.root_of(source), "global_name", "")
        is_gone = name.startswith("__") and name not in self._output.global_scope
        return (name in self.facts.installed or is_gone) and "__builtins" not in name

    def _note_dictionaries(self) -> None:
        scope = {"L": self._output.local_scope, "G": self._output.global_scope}
        for variable in self._variables:
            is_read_whole = id(variable) in self.review.gone_through
            if is_read_whole and isinstance(vars(variable).get("items"), dict) and variable.source:
                with contextlib.suppress(Exception):  # its fact says why
                    held = variable.source.get_value(scope, {}, weakref.WeakKeyDictionary())
                    self.facts.gone_through.add(id(held))

    def _add_places(self, placed: list[Any]) -> None:
        facts, layouts = self.facts, self._output.input_source_to_sizes_strides
        guarded = {guard.originating_source for guard in self._output.guards}
        looked_at = guarded | {each.source for each in self._variables}
        placed = [s for s in placed if s in guarded or self._counts(s, s in looked_at)]
        places = [self._places.of(source) for source in placed]
        for source, at in zip(placed, places, strict=True):
            if source in layouts and (free := _free_dimensions(layouts[source])) is not None:
                facts.free[facts.first(at)] = free
        for source, at in zip(placed, places, strict=True):
            if source in looked_at and type(facts.reader.values[at]) is not Failed:
                self._touched[id(facts.reader.values[at])] = facts.reader.values[at]
        for source, at in zip(placed, places, strict=True):
            if source in looked_at:
                facts.open(at)

    def _counts(self, source: Any, looked_at: bool) -> bool:
        """Dynamo has a source for each key and value of a registry, whichever it has looked up."""
        if not type(source).__name__.startswith(("Dict", "ConstDictKey")):
            return True
        is_a_value = looked_at and type(source).__name__.startswith("Dict")
        holder = self.facts.reader.values[self._places.of(source.base)]
        return is_a_value or not self.facts.is_a_registry(holder)

    def _add_functions_globals(self) -> None:
        facts = self.facts
        for at in sorted(
            {at for code in self._code.values() for at, _ in facts.code.get(code, ())}
        ):
            if type(function := facts.reader.values[at]) is types.FunctionType:
                facts.open(at)
                facts.note_globals(
                    scope := facts.add(at, "attribute", "__globals__"), function.__code__
                )
                # Dynamo's sources go by the name of the module, whose globals these may not be.
                home = sys.modules.get(function.__globals__.get("__name__") or "")
                if getattr(home, "__dict__", None) is not function.__globals__:
                    for name in ran.globals_in(function.__code__):
                        facts.open(facts.add(scope, "get", name))

    def _add_steps(self) -> None:
        facts, review = self.facts, self.review
        for module, name in review.of_modules:
            at = facts.of_a_module(facts.find(module), name)
            if id(facts.reader.values[at]) in self._touched:
                facts.open(at)
        for at, value in enumerate(list(facts.reader.values)):
            lazy = vars(value).get("__getattr__") if type(value) is types.ModuleType else None
            if id(getattr(lazy, "__code__", None)) in self._code:
                facts.open(facts.add(at, "attribute", "__getattr__"))
        for variable in self._variables:
            if (at := self._places.known.get(variable.source, ROOT)) == ROOT:
                continue
            if facts.is_a_registry(facts.reader.values[at]):
                for key in review.keys.get(id(variable), ()):
                    facts.open(facts.look_up(at, _key_of(key)))
            if id(variable) in review.ordered:
                facts.add(at, "order")
        if review.needs_hash_seed:
            facts.add(ROOT, "hash seed")
        for function, arguments, named in review.calls:
            facts.open(self._call(function, arguments, named))
        for function, arguments, named, result, moment in self._trace.assumed:
            # It is not called a second time here, so what it gave takes the place of that.
            call = Fact(facts.find(function), "call", self._as_data(function, arguments, named), "")
            self._moments[at := facts.add_known(call, result)] = moment
            facts.open(at, through=True)
            if any(isinstance(x, torch.Tensor) for x in torch.utils._pytree.tree_leaves(result)):
                raise UncacheableError(f"`{function.__name__}` gives a constant tensor", Cause.STEP)
        for kind, abstract in self._trace.subclass_checks:
            if not any(str(each.__module__).startswith(_DYNAMOS_OWN) for each in (kind, abstract)):
                pair = [
                    facts.find(x) if is_foreign(x) else facts.found(x) for x in (kind, abstract)
                ]
                if pair[0] is not None and pair[1] is not None:
                    facts.add(pair[0], "subclass", pair[1])

    def _call(self, function: Any, arguments: Any, named: Any) -> int:
        return self.facts.add(
            self._function(function), "call", self._as_data(function, arguments, named)
        )

    def _function(self, function: Any) -> int:
        found = (at for at, value in enumerate(self.facts.reader.values) if value is function)
        return next(found, None) or self.facts.find(function)

    def _as_data(self, function: Any, arguments: Any, named: dict[str, Any]) -> list[Any]:
        if str(getattr(function, "__module__", "")).startswith("torch"):  # it takes a device's name
            arguments = [self._named(each) for each in arguments]
        for value in (*arguments, *named.values()):
            if type(value) is str:
                self.facts.texts.checked(value)
            elif type(value) not in (bool, int, type(None)):
                raise UncacheableError(
                    f"its call of `{function.__name__}` cannot be made again", Cause.STEP
                )
        return [list(arguments), dict(named)]

    def _named(self, value: Any) -> Any:
        if type(value) is not torch.device:
            return value
        self.facts.texts.add([str(value)])
        return str(value)

    def _check_all_was_found(self) -> None:
        facts = self.facts
        made = {id(x) for each in self._variables if _is_new(each) for x in objects_of(each)}
        for key, value in list(self._touched.items()):
            is_code = isinstance(value, type | types.FunctionType)
            if (
                not facts.is_open(value)
                and key not in made
                and is_foreign(value if is_code else type(value), inside=False)
            ):
                facts.open(facts.find(value))
        # Dynamo keeps one of several pieces of code that are equal.
        known = {*with_inner(self._frame.code), *facts.code}
        for key, code in self._code.items():
            is_known = code in known or key in self._trace.resumptions
            if not (is_known or is_trusted_file(code.co_filename) or _is_generated(code)):
                raise UncacheableError(
                    f"{place_of(code)} was traced, but cannot be found again", Cause.STEP
                )
        for variable in self._variables:
            if type(text := vars(variable).get("value")) is str and " at 0x" in text:
                raise UncacheableError("it makes text of an object's address", Cause.STEP)

    def _touched_objects(self) -> Iterator[Any]:
        for variable in self._variables:
            yield from objects_of(variable)
        yield from (
            x for x in self._trace.unsourced if type(x) not in LITERALS and not is_variable(x)
        )

    def _passed_on(self) -> set[Any]:
        """The sources of numbers and texts whose values the trace has not read."""
        symbolic = {each.source for each in self._output.shape_env.tracked_fakes or ()}
        symbolic |= {each.base for each in symbolic if sources.is_an_alias(each)}
        lazy = [each for each in self._trace.variables if is_lazy(each)]
        unread = {each.source for each in lazy if not each.is_realized()}
        unread -= {each.source for each in self._variables}
        unread -= {each.source for each in lazy if id(each) in self.review.peeked}
        guards = self._output.guards
        by_value = {each.originating_source for each in guards if kind_of_guard(each) == BY_VALUE}
        return set(map(_unaliased, symbolic | unread)) - set(map(_unaliased, by_value))

    def _unread_containers(self) -> set[int]:
        """One that is made from a set, or keyed by addresses, differs in every process."""
        lazy = [each for each in self._trace.variables if is_lazy(each)]
        held = [(each, constant_of(each)) for each in lazy if not each.is_realized()]
        unread = {id(value) for _, value in held if type(value) in (list, dict)}
        peeked = {id(value) for each, value in held if id(each) in self.review.peeked}
        return unread - peeked - self._touched.keys()

    def _names(self) -> set[str]:
        names = {*_ALWAYS_LOOKED_UP, *self.review.names}
        for code in self._code.values():
            names.update(name for each in with_inner(code) for name in each.co_names)
        for value in self._touched.values():  # the marks that a program puts on things for Dynamo
            if isinstance(value, types.FunctionType | torch.nn.Module):
                names.update(name for name in vars(value) if "dynamo" in name)
        for value in self._output.tracing_context.tensor_to_context.keys():  # noqa: SIM118
            names.update(name for name in vars(value) if name.startswith("_"))
        return names | ({"__annotations__"} if "annotation" in names else set())

    def _written_names(self) -> Iterator[str]:
        yield from (*_ALWAYS_LOOKED_UP, *self._output.import_sources.values())
        for value in self._touched.values():
            kind = value if issubclass(type(value), type) else type(value)
            for each in kind.__mro__:
                yield from (*map(str, vars(each)), each.__qualname__, str(each.__module__))
            if type(value) is types.FunctionType:
                yield from (value.__qualname__, str(value.__module__), *value.__code__.co_varnames)


@contextlib.contextmanager
def _as_before_the_trace(marked: list[tuple[Any, str | None]]) -> Iterator[None]:
    def put(marks: Iterable[tuple[Any, str | None]]) -> None:
        for tensor, mark in marks:
            vars(tensor).pop(STATIC, None) if mark is None else setattr(tensor, STATIC, mark)

    after = [(tensor, vars(tensor).get(STATIC)) for tensor, _ in marked]
    put(reversed(marked))
    try:
        yield
    finally:
        put(after)


def _unaliased(source: Any) -> Any:
    while sources.is_an_alias(source):
        source = source.base
    return source


def _key_of(variable: Any) -> Any:
    if is_lazy(key := realized(variable)):
        return constant_of(key)
    if not key.is_python_constant():
        raise UncacheableError(
            "it looks up an object in one of the process's registries", Cause.STEP
        )
    return key.as_python_constant()


def _free_dimensions(layout: Any) -> Any:
    fixed = all(type(n) is int for n in (*layout["size"], *layout["stride"]))
    return None if fixed else [at for at, n in enumerate(layout["size"]) if type(n) is not int]


def _is_new(variable: Any) -> bool:
    return "New" in type(variable.mutation_type).__name__


def _is_generated(code: types.CodeType) -> bool:
    """A named tuple's constructor follows from its fields."""
    return code.co_filename == "<string>" and code.co_name == "<lambda>"

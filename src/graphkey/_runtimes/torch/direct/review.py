"""Holds each step of a trace against the table of what is covered, and lists what that takes."""

import os
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.variables import torch as torch_variables

from graphkey._identity import looking
from graphkey._runtimes.torch.content import LITERALS, is_foreign, is_trusted_file
from graphkey._runtimes.torch.custom import OPERATORS
from graphkey._runtimes.torch.direct import coverage
from graphkey._runtimes.torch.direct.coverage import Cover
from graphkey._runtimes.torch.direct.watching import Step, Trace
from graphkey.plugin import Cause, UncacheableError

_FIELDS = ("value", "fn", "fn_cls", "wrapper_obj", "descriptor", "cm_obj")
_READS_AN_ATTRIBUTE = re.compile(r"\{[^{}:!]*\.")  # as the template "{0.name}" does
_SETS = ("Set", "Frozenset", "DictKeySet")


class Review:
    """Making it raises UncacheableError, which names the first step that is not covered."""

    def __init__(self, trace: Trace) -> None:
        if not trace.is_whole:
            raise UncacheableError("its trace could not be watched to the end", Cause.STEP)
        self.names: set[str] = set()  # of the attributes that were looked up, on anything
        self.of_modules: dict[tuple[types.ModuleType, str], None] = {}
        self.whole: list[Any] = []  # the objects that native code has had
        self.used: dict[int, Any] = {}  # the variables of objects that were more than looked at
        self.lists_names = False  # whether it has asked what members a class has
        self.peeked: set[int] = set()
        self.keys: dict[
            int, list[Any]
        ] = {}  # those looked up, by the id of a dictionary's variable
        self.gone_through: set[int] = set()  # the ids of the variables that were used otherwise
        self.ordered: dict[int, Any] = {}  # the variables of the sets whose order counts
        self.calls: list[tuple[Any, list[Any], dict[str, Any]]] = []  # to be made again
        self.addresses: set[int] = set()
        self.optimizers: dict[int, Any] = {}  # the variables of those that Dynamo has changed
        self._trace, self._has_sets = trace, False
        for variable in trace.variables:
            if (kind := kind_of(variable)) not in coverage.KINDS:
                raise UncacheableError(
                    f"it uses {_spelled(variable)}, which is not covered", Cause.STEP
                )
            self._has_sets |= kind in _SETS and len(variable.items) > 1
        for step in trace.steps:
            self._review(step)
        for each in trace.wrapped:
            covers: Any = coverage.KINDS.get(kind_of(each.variable), {})
            if covers.get("making") is Cover.WHOLE:
                self.whole.append(each.value)
        self._check_addresses([*self.ordered.values()], "a set whose order counts")
        self.needs_hash_seed = any(map(_depends_on_the_seed, self.ordered.values()))

    def _review(self, step: Step) -> None:
        variable, operation = step.variable, coverage.OPERATIONS.get(step.method)
        covers: Any = coverage.KINDS.get(kind_of(variable), {})
        if (cover := covers.get(operation)) is None:
            raise UncacheableError(
                f"`{step.method}` of {_spelled(variable)} is not covered", Cause.STEP
            )
        if operation == "peek":
            self.peeked.add(id(variable))
        is_a_call = step.method in ("call_function", "call_method")
        is_left_to_python = is_a_call and id(step) not in self._trace.results
        is_by_identity = step.method == "get_id"
        if operation not in ("attribute", "constant") and not (is_left_to_python or is_by_identity):
            self.used[id(variable)] = variable
        if operation in ("comparison", "arithmetic", "look-up"):
            self.used |= {id(each): each for each in _inside(step.given)}
        name = constant_of(step.given[0]) if operation in ("attribute", "method") else None
        if isinstance(name, str):
            self._looked_up(variable, name)
        if cover is Cover.FUNCTION and step.method == "call_function":
            self._review_call(step)
        elif cover is Cover.WHOLE and (operation == "text" or _may_be_a_constant(variable)):
            self.whole += objects_of(variable)
        elif cover is Cover.TORCHS and operation == "call":
            self._check_is_torchs(step.given[0][0])
        elif cover is Cover.ORDER and name not in coverage.ORDER_BLIND and not _is_blind(step):
            self.ordered[id(variable)] = variable
        if cover is Cover.KEY and (operation == "look-up" or name in coverage.LOOK_UPS):
            key = step.given[0] if operation == "look-up" else step.given[1][0]
            self.keys.setdefault(id(variable), []).append(key)
        elif operation not in ("attribute", "constant"):
            self.gone_through.add(id(variable))
        if operation == "method" and not is_left_to_python:
            self._handed(str(name), [variable, *step.given[1], *step.given[2].values()])
        elif operation in ("arithmetic", "text"):
            self._check_addresses([variable, *step.given], step.method)

    def _check_is_torchs(self, function: Any) -> None:
        code = realized(function).get_code()
        if not is_trusted_file(code.co_filename):
            raise UncacheableError(f"`{code.co_name}` takes part in Dynamo's work", Cause.STEP)

    def _looked_up(self, variable: Any, name: str) -> None:
        self.names.add(name)
        if kind_of(variable) == "Optimizer" and name == "_init_group":
            self.optimizers[id(variable)] = variable
        if isinstance(module := vars(variable).get("value"), types.ModuleType):
            self.of_modules[module, name] = None

    def _review_call(self, step: Step) -> None:
        if id(step) not in self._trace.results:
            return
        function, (arguments, named) = function_of(step.variable), step.given
        name, result = getattr(function, "__name__", ""), self._trace.results[id(step)]
        cover = _cover_of(function, kind_of(step.variable))
        given = [*map(realized, (*arguments, *named.values()))]
        if cover is None and name == "hash":
            cover = _cover_of_a_hash(given[0])
        if cover is None and name == "dir" and kind_of(given[0]) != "PythonModule":
            cover = Cover.OBJECT
        if cover is None:
            raise UncacheableError(
                f"it calls `{_full_name(function)}`, which is not covered", Cause.STEP
            )
        if cover is Cover.ATTRIBUTE and isinstance(text := constant_of(given[1]), str):
            self._looked_up(given[0], text)
        elif cover is Cover.ADDRESS and result is not None:
            self.addresses.add(result.value)
        elif cover is Cover.AGAIN:
            if not all(each.is_python_constant() for each in given):
                raise UncacheableError(f"its call of `{name}` cannot be made again", Cause.STEP)
            keywords = {key: each.as_python_constant() for key, each in named.items()}
            self.calls.append(
                (function, [each.as_python_constant() for each in arguments], keywords)
            )
        if name in coverage.LOOK_UPS and len(given) == 2:
            self.keys.setdefault(id(given[0]), []).append(given[1])
        self._handed("sorted with a key" if name == "sorted" and named else name, given)

    def _handed(self, name: str, given: list[Any]) -> None:
        """A call may look into its arguments without any operation on them."""
        given = [*map(realized, given)]
        if name not in ("isinstance", "type", "is_", "is_not", "getattr", "hasattr"):
            self.gone_through.update(map(id, given[name in coverage.LOOK_UPS :]))
        if name not in coverage.NOT_LOOKING:
            self.used |= {id(each): each for each in _inside(given)}
        if name in coverage.MAKING_TEXT:
            self.whole += (value for each in _inside(given) for value in objects_of(each))
        if name in ("format", "format_map") and given and _reads_an_attribute(given[0]):
            raise UncacheableError("the template of a `format` reads an attribute", Cause.STEP)
        takes_a_class = any(looking.is_a_class(constant_of(each)) for each in given)
        self.lists_names |= name == "dir" or (name == "vars" and takes_a_class)
        if name not in coverage.ADDRESS_BLIND:
            self._check_addresses(given, name)
        if self._has_sets and name not in coverage.ORDER_BLIND and name not in coverage.ONLY_MOVING:
            # Only text is made of all that lies inside an argument. Other calls take one level.
            inside = _inside(given) if name in ("str", "repr", "format", "ascii", "mod") else given
            self.ordered |= {id(each): each for each in inside if kind_of(each) in _SETS}

    def _check_addresses(self, given: list[Any], name: str) -> None:
        for each in _inside(given) if self.addresses else ():
            if type(number := vars(each).get("value")) is int and number in self.addresses:
                raise UncacheableError(f"it gives an object's `id` to `{name}`", Cause.STEP)


def kind_of(variable: Any) -> str:
    kind = type(variable)
    name = kind.__name__.removesuffix("Variable")
    return name if kind.__module__.startswith("torch._dynamo.") else f"{kind.__module__}.{name}"


def realized(variable: Any) -> Any:
    """Dynamo wraps a value only when it is first used. This does not make it do so."""
    return variable.unwrap() if is_lazy(variable) else variable


def is_lazy(variable: Any) -> bool:
    return issubclass(type(variable), torch._dynamo.variables.LazyVariableTracker)


def constant_of(variable: Any) -> Any:
    if not is_variable(variable := realized(variable)):
        return variable
    return vars(variable._cache if is_lazy(variable) else variable).get("value")


def function_of(variable: Any) -> Any:
    return variable.value if "value" in vars(variable) else variable.as_python_constant()


def objects_of(variable: Any) -> Iterator[Any]:
    """The real ones that it stands for."""
    held = vars(variable)
    for name in _FIELDS:
        if name in held and type(held[name]) not in LITERALS and not is_variable(held[name]):
            yield held[name]


def is_variable(value: Any) -> bool:
    return issubclass(type(value), torch._dynamo.variables.VariableTracker)


def _cover_of(function: Any, kind: str) -> object:
    if kind == "TorchInGraphFunction" and getattr(function, "__module__", "") != "math":
        if is_foreign(function):
            raise UncacheableError(
                f"`{_full_name(function)}` is put into its graph untraced", Cause.STEP
            )
        is_special = function in torch_variables.TorchInGraphFunctionVariable._get_handlers()
        if is_special or function in torch_variables.constant_fold_functions:
            return coverage.TORCH_FUNCTIONS.get(torchs_name_of(function))
        return Cover.GRAPH
    owner = getattr(function, "__objclass__", getattr(function, "__self__", None))
    is_an_error = isinstance(function, type) and issubclass(function, BaseException)
    if is_an_error or (isinstance(owner, type) and owner.__module__ == "builtins"):
        return Cover.OBJECT
    name = _full_name(function)
    return coverage.BUILTINS.get(name) or coverage.BUILTINS.get(f"{name.rpartition('.')[0]}.*")


def torchs_name_of(function: Any) -> str:
    """As `coverage.TORCH_FUNCTIONS` has it."""
    is_made_by_ntuple = "_ntuple" in getattr(function, "__qualname__", "")
    return "_ntuple" if is_made_by_ntuple else str(getattr(function, "__name__", ""))


def _cover_of_a_hash(variable: Any) -> Cover | None:
    """That of a text differs between processes, as an address does. An enum's is its name's."""
    if not (unsteady := _unsteady_types(variable)):
        return Cover.NOTHING
    return Cover.ADDRESS if unsteady == {str} else None


def _full_name(function: Any) -> str:
    if isinstance(function, OPERATORS):
        return str(function)
    name = getattr(function, "__name__", type(function).__name__)
    return f"{getattr(function, '__module__', '')}.{name}".removeprefix("builtins.")


def _may_be_a_constant(variable: Any) -> bool:
    try:
        return bool(variable.is_python_constant())
    except AttributeError:  # a frozen dataclass can tell only while Dynamo traces
        return True


def _reads_an_attribute(template: Any) -> bool:
    text = constant_of(template)
    return isinstance(text, str) and bool(_READS_AN_ATTRIBUTE.search(text))


def _is_blind(step: Step) -> bool:
    """Whether a set is gone through only for a call to which its order is nothing."""
    call = step.within
    while call and call.variable is step.variable:
        if call.method == "call_method" and call.given[0] in coverage.ORDER_BLIND:
            return True
        call = call.within
    if call is None or len(call.given) < 2:
        return False
    is_a_method = call.method == "call_method"
    held = vars(call.variable)
    name = (
        call.given[0]
        if is_a_method
        else getattr(held.get("fn") or held.get("value"), "__name__", "")
    )
    is_given = any(realized(each) is step.variable for each in call.given[is_a_method])
    return is_given and name in coverage.ORDER_BLIND and not call.given[-1]


def _inside(given: Any) -> Iterator[Any]:
    waiting, seen = list(given), set()
    while waiting:
        held = waiting.pop()
        each = realized(held if is_variable(held) else getattr(held, "vt", None))  # as of a key
        if is_variable(each) and id(each) not in seen:
            seen.add(id(each))
            yield each
            waiting += vars(each).get("args") or () if kind_of(each) == "Exception" else ()
            if isinstance(items := vars(each).get("items"), list | dict):
                has_values = isinstance(items, dict) and kind_of(each) not in _SETS
                waiting += [*items, *(vars(each)["items"].values() if has_values else ())]


def _unsteady_types(variable: Any) -> set[type]:
    """Those of the values in it whose hashes differ between processes."""
    items = [each for each in _inside([variable]) if kind_of(each) not in (*_SETS, "Tuple")]
    return {type(constant_of(each)) for each in items} - {int, bool, float}


def _depends_on_the_seed(variable: Any) -> bool:
    """Raises UncacheableError unless the set's order is the same whenever the seed is."""
    if len(variable.items) < 2:
        return False
    kinds = _unsteady_types(variable)
    if kinds - {str, bytes}:
        raise UncacheableError(
            "it goes through a set of objects, whose order depends on addresses", Cause.STEP
        )
    if (
        kinds
        and sys.flags.hash_randomization
        and not os.environ.get("PYTHONHASHSEED", "").isdigit()
    ):
        raise UncacheableError(
            "it goes through a set of strings, whose order differs between processes "
            "unless PYTHONHASHSEED is set",
            Cause.STEP,
        )
    return bool(kinds)


def _spelled(variable: Any) -> str:
    held = next(objects_of(variable), None)
    name = getattr(held, "__qualname__", None) if callable(held) else None
    what = f"`{name}`" if name else "a value" if held is None else f"a `{type(held).__name__}`"
    return f"{what} (Dynamo's {type(variable).__name__})"

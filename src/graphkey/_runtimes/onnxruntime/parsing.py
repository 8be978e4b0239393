"""Between a session's setup and the options of `compile`, which may all be text."""

import os
from collections.abc import Mapping
from typing import Any

from graphkey._base.errors import UsageError, refuse_near_miss, unknown_name
from graphkey._base.units import parse_flag
from graphkey._runtimes.onnxruntime.calls import PROPERTIES, SessionOptions
from graphkey._runtimes.onnxruntime.options import CONFIG, Setup, is_run_time
from graphkey._runtimes.onnxruntime.providers import CPU, RUN_TIME_OPTIONS, takes_no_node
from graphkey.plugin import one_line

_LEVELS = {"disable": 0, "none": 0, "basic": 1, "extended": 2, "layout": 3, "all": 99}
_OVERRIDES = {
    "dimension": "add_free_dimension_override_by_name",
    "denotation": "add_free_dimension_override_by_denotation",
}
_LIBRARY, _REGISTER = "custom_ops_library", "register_custom_ops_library"
_OWN = ("providers", "provider_options", "disabled_optimizers", "artifact_format", _LIBRARY)


def parse_setup(given: Mapping[str, Any]) -> Setup:
    """A name is that of a property, `Provider.option`, or else a config entry."""
    rest = dict(given)
    providers = rest.pop("providers", None)
    disabled = rest.pop("disabled_optimizers", None)
    try:
        setup = Setup.of_session(
            rest.pop("sess_options", None),
            _listed(providers),
            rest.pop("provider_options", None),
            _listed(disabled),
        )
    except (ValueError, AttributeError) as error:
        raise UsageError(f"bad onnxruntime options: {one_line(error)}") from error
    if form := str(rest.pop("artifact_format", "")):
        if form not in ("ort", "onnx"):
            raise unknown_name("artifact_format", form, ("ort", "onnx"))
        setup = setup._replace(form=form)
    libraries = rest.pop(_LIBRARY, [])
    for path in libraries if isinstance(libraries, list | tuple) else [libraries]:
        setup.calls.append((_REGISTER, (os.fspath(path),)))
    for name, value in rest.items():
        provider, _, option = name.partition(".")
        if name in PROPERTIES:
            setup.properties[name] = _property_value(name, value, setup.properties[name])
        elif option and provider.endswith("ExecutionProvider"):
            if provider not in setup.providers:
                raise unknown_name("provider", provider, setup.providers)
            setup.providers[provider][option] = str(value)
        elif option and provider in _OVERRIDES:
            setup.calls.append((_OVERRIDES[provider], (option, _property_value(name, value, 0))))
        else:
            if not option:  # config entries have a dot
                refuse_near_miss("option", name, (*PROPERTIES, *_OWN))
            text = str(int(value)) if isinstance(value, bool) else str(value)
            setup.calls.append((CONFIG, (name, text)))
    return setup


def written_setup(setup: Setup) -> dict[str, Any]:
    """Without what only shapes how a session runs, such as its threads."""
    defaults = SessionOptions()
    written: dict[str, Any] = {
        name: getattr(value, "name", value)
        for name, value in setup.properties.items()
        if value != getattr(defaults, name)
        and (name == "enable_profiling" or not is_run_time(name))
    }
    written |= {name: text for name, text in setup.config.items() if not is_run_time(name)}
    if working := [name for name in setup.providers if name == CPU or not takes_no_node(name)]:
        written["providers"] = working
    for provider in working:
        given = setup.providers[provider].items()
        written |= {f"{provider}.{name}": v for name, v in given if name not in RUN_TIME_OPTIONS}
    prefixes = {method: prefix for prefix, method in _OVERRIDES.items()}
    for method, arguments in setup.calls:
        if method in prefixes:
            written[f"{prefixes[method]}.{arguments[0]}"] = int(arguments[1])
        elif method == _REGISTER:
            written.setdefault(_LIBRARY, []).append(os.path.abspath(arguments[0]))
    if setup.disabled_optimizers:
        written["disabled_optimizers"] = sorted(setup.disabled_optimizers)
    return written | ({"artifact_format": setup.form} if setup.form else {})


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _property_value(name: str, value: Any, default: Any) -> Any:
    kind = type(default)
    members = getattr(kind, "__members__", None)
    if isinstance(value, kind):
        return value
    if members is None:
        try:
            return parse_flag(value) if kind is bool else kind(value)
        except (ValueError, TypeError):
            wanted = "1 or 0" if kind is bool else "a whole number"
            raise UsageError(f"the option {name} takes {wanted}, not {value!r}.") from None
    choices = {member.lower(): choice for member, choice in members.items()}
    choices |= {member.removeprefix("ort_"): choice for member, choice in choices.items()}
    by_number = {str(choice.value): choice for choice in members.values()}
    if name == "graph_optimization_level":
        choices |= {word: by_number[str(n)] for word, n in _LEVELS.items() if str(n) in by_number}
    if (choice := (choices | by_number).get(str(value).lower())) is None:
        raise unknown_name(name, str(value), [c for c in choices if not c.startswith("ort_")])
    return choice

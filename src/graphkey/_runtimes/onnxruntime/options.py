"""How a session is to be made: which of its options are keyed, and how to repeat them."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import onnxruntime
from onnxruntime.capi import onnxruntime_inference_collection as wrapper

from graphkey._runtimes.onnxruntime.calls import (
    PROPERTIES,
    MethodCall,
    SessionOptions,
    history,
)
from graphkey._runtimes.onnxruntime.providers import (
    CPU,
    HARMLESS_VARIABLES,
    RUN_TIME_OPTIONS,
    TENSORRT,
    effective_options,
    takes_no_node,
    without_missing_tensorrt,
)
from graphkey.plugin import (
    Cause,
    UncacheableError,
    environment,
    file_digest,
    hex_digest,
    option_text,
)

CONFIG = "add_session_config_entry"
DEVICES = "add_provider_for_devices"
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
SAVE_PACKED = "session.save_external_prepacked_constant_initializers"

# These shape how a session runs, not what it is made of. They are applied on every load.
_RUN_TIME = frozenset(
    """dynamic_block_base enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse enable_profiling
    execution_mode force_spinning_stop log_id log_severity_level log_verbosity_level logid
    profile_file_prefix use_env_allocators use_per_session_threads""".split()
)
_RUN_TIME_PREFIXES = ("intra_op_", "intra_op.", "inter_op_", "inter_op.")
# Keyed entries that are known to refer to no node or value. Any other may, so names join the key.
_NAMELESS = (
    r"(optimization|mlas)\..*|session\.((disable|enable|qdq|use|function_expansion)_.*"
    r"|set_denormal_as_zero|qdqisint8allowed|x64quantprecision|strict_shape_type_inference"
    r"|allow_released_opsets_only|graph_optimization.*|load_model_format)"
)
# These ask for something that only a real compile gives.
_NEEDS_COMPILE = (
    "ep.context_enable",
    "session.collect_node_memory_stats_to_file",
    "session.compile_only",
    "session.debug_layout_transformation",
    "session.optimized_model_filepath",
    "session.record_ep_graph_assignment_info",
)
_RUN_TIME_VARIABLES = (
    "ORT_DISABLE_TELEMETRY",
    "ORT_INTRA_OP_NUM_THREADS",
    "ORT_INTER_OP_NUM_THREADS",
)


class OpaqueOptionsError(UncacheableError):
    cause = Cause.OPTIONS
    worth_a_warning = True  # one word fixes it

    def __init__(self) -> None:
        super().__init__(
            "an onnxruntime.SessionOptions hides what was set on it. "
            "Use graphkey.SessionOptions instead"
        )


class Setup(NamedTuple):
    properties: dict[str, Any]
    calls: list[MethodCall]
    providers: dict[str, dict[str, str]]
    disabled_optimizers: frozenset[str] = frozenset()
    opaque: Any = None  # the caller's SessionOptions, if its history is unknown
    form: str = ""  # "ort" or "onnx", for a caller who needs the artifact to be one of them
    plugin: str = ""  # the provider whose devices were added to the options
    packed: bool | None = None  # the `share_packed` setting
    portable: bool = False  # with the layout of convolutions left for load time
    for_export: bool = False  # with one data file at most, and no packed weights

    @classmethod
    def of_session(
        cls, options: Any, providers: Any, provider_options: Any, disabled_optimizers: Any
    ) -> Self:
        options = SessionOptions() if options is None else options
        calls = history(options)
        names, settings = wrapper.check_and_normalize_provider_args(
            providers, provider_options, onnxruntime.get_available_providers()
        )
        providers = dict(zip(names, settings, strict=True))
        added = [arguments[0] for name, arguments in calls or () if name == DEVICES]
        return cls(
            properties={name: getattr(options, name) for name in PROPERTIES},
            calls=list(calls or ()),
            providers=without_missing_tensorrt(providers) if TENSORRT in providers else providers,
            disabled_optimizers=frozenset(disabled_optimizers or ()),
            opaque=options if calls is None else None,
            # Providers that are named take the place of those in the options.
            plugin=added[0][0].ep_name if len(added) == 1 and not providers else "",
        )

    @property
    def config(self) -> dict[str, str]:
        return dict(arguments for name, arguments in self.calls if name == CONFIG)

    def keyed(self) -> dict[str, str]:
        if self.opaque is not None:
            raise OpaqueOptionsError
        config = self.config
        asked = [name for name in _NEEDS_COMPILE if config.get(name, "0") not in ("", "0")]
        if asked or self.properties["optimized_model_filepath"]:
            name = asked[0] if asked else "optimized_model_filepath"
            raise UncacheableError(f"the option {name} asks for a real compile", Cause.OPTIONS)
        keyed = {
            name: getattr(value, "name", None) or option_text(value)
            for name, value in self.properties.items()
            if not is_run_time(name) and name != "optimized_model_filepath"
        }
        keyed |= {
            f"config {name}": option_text(value)
            for name, value in config.items()
            if not is_run_time(name) and name != DATA_FOLDER
        }
        for name, arguments in self.calls:
            if name == DEVICES and self.plugin:
                from graphkey._runtimes.onnxruntime.plugins import keyed_plugin

                keyed |= keyed_plugin(*arguments)
            elif name != CONFIG:
                label, value = _keyed_call(name, arguments)
                keyed[label] = f"{keyed[label]}, {value}" if label in keyed else value
        working = [name for name in self.providers if name == CPU or not takes_no_node(name)]
        keyed["providers"] = ", ".join(dict.fromkeys([*filter(None, [self.plugin]), *working, CPU]))
        for provider in working:
            options = self.providers[provider]
            keyed |= {
                f"{provider}.{name}": option_text(value)
                for name, value in effective_options(provider, options).items()
                if name not in RUN_TIME_OPTIONS
            }
        if self.packed and not self.portable:
            keyed["share_packed"] = "True"
        if self.form:
            keyed["artifact_format"] = self.form
        if self.disabled_optimizers:
            keyed["disabled_optimizers"] = option_text(self.disabled_optimizers)
        return keyed | environment(
            "ORT_", except_for=_RUN_TIME_VARIABLES, harmless=HARMLESS_VARIABLES
        )

    def refers_to_names(self) -> bool:
        config = self.config
        return (
            # A profile lists nodes by name, and they should be the caller's names.
            self.properties["enable_profiling"]
            or config.get("session.enable_profiling", "0") != "0"
            # A custom operator can read the name of its node.
            or any(
                name in ("add_initializer", "register_custom_ops_library") for name, _ in self.calls
            )
            or any(
                not (is_run_time(name) or re.fullmatch(_NAMELESS, name) or name == DATA_FOLDER)
                for name in config
            )
        )

    def session_options(self, config: Mapping[str, str | None] = {}, **properties: Any) -> Any:
        """A new SessionOptions like the caller's, with overrides. None drops a config entry."""
        options = SessionOptions()
        for name, value in (self.properties | properties).items():
            if getattr(options, name) != value:
                setattr(options, name, value)
        for name, arguments in self.calls:
            if name != CONFIG:
                getattr(options, name)(*arguments)
        for name, text in {**self.config, **config}.items():
            if text is not None:
                options.add_session_config_entry(name, text)
        return options


def is_run_time(name: str) -> bool:
    bare = name.removeprefix("session.")
    return bare in _RUN_TIME or bare.startswith(_RUN_TIME_PREFIXES)


def _keyed_call(name: str, arguments: tuple[Any, ...]) -> tuple[str, str]:
    if name.startswith("add_free_dimension_override_by_") and arguments:
        return f"dimension {name.rpartition('_')[2]} {arguments[0]}", str(arguments[1])
    if name == "register_custom_ops_library" and os.path.isfile(arguments[0]):
        return "custom operators", f"file {file_digest(arguments[0])}"
    if name == "add_initializer":
        try:
            array = arguments[1].numpy()
        except Exception as error:
            raise UncacheableError(
                f"the added initializer {arguments[0]!r} is unreadable", Cause.OPTIONS
            ) from error
        if array.dtype.hasobject:  # its bytes are addresses
            raise UncacheableError(
                f"the added initializer {arguments[0]!r} holds strings", Cause.OPTIONS
            )
        shape = "(" + ", ".join(map(str, array.shape)) + ",)"[array.ndim != 1 :]
        described = f"{arguments[1].data_type()} {shape} {hex_digest(array.tobytes())}"
        return f"initializer {arguments[0]}", described
    raise UncacheableError(
        f"SessionOptions.{name} was called, and its effect cannot be keyed", Cause.OPTIONS
    )

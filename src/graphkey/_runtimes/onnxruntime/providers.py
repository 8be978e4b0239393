"""What graphkey knows of each execution provider. One that is not listed is a bypass."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import onnxruntime

from graphkey.plugin import Cause, UncacheableError, environment, option_text

CPU = "CPUExecutionProvider"
AZURE = "AzureExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
Options = Mapping[str, str]

# No artifact depends on these. A device counts by what it is, not by its number.
RUN_TIME_OPTIONS = frozenset(
    """device_id has_user_compute_stream user_compute_stream gpu_mem_limit num_of_threads cache_dir
    trt_engine_cache_enable trt_engine_cache_path trt_timing_cache_path
    trt_detailed_build_log gpu_external_alloc gpu_external_free gpu_external_empty_cache
    migraphx_external_alloc migraphx_external_free migraphx_external_empty_cache
    migraphx_model_cache_dir ModelCacheDirectory""".split()
)
# Each writes files of its own, or makes an engine that needs more than its folder.
_TENSORRT_UNCACHEABLE = """trt_dump_ep_context_model trt_dump_subgraphs trt_onnx_bytestream
    trt_weight_stripped_engine_enable trt_engine_decryption_enable""".split()
# With no options, TensorRT's provider reads these, after ORT_TENSORRT_. It ignores them once it
# has any option, and graphkey adds some, so each is passed as the option of the same meaning.
_TENSORRT_SWITCHES = {
    "FP16_ENABLE": "trt_fp16_enable",
    "INT8_ENABLE": "trt_int8_enable",
    "INT8_USE_NATIVE_CALIBRATION_TABLE": "trt_int8_use_native_calibration_table",
    "DLA_ENABLE": "trt_dla_enable",
    "ENGINE_CACHE_ENABLE": "trt_engine_cache_enable",
    "LAYER_NORM_FP32_FALLBACK": "trt_layer_norm_fp32_fallback",
}
_TENSORRT_NUMBERS = {
    "DLA_CORE": "trt_dla_core",
    "MAX_PARTITION_ITERATIONS": "trt_max_partition_iterations",
    "MAX_WORKSPACE_SIZE": "trt_max_workspace_size",
    "MIN_SUBGRAPH_SIZE": "trt_min_subgraph_size",
}
_TENSORRT_PATHS = {
    "CACHE_PATH": "trt_engine_cache_path",
    "INT8_CALIBRATION_TABLE_NAME": "trt_int8_calibration_table_name",
}
_TENSORRT_PREFIX = "ORT_TENSORRT_"
HARMLESS_VARIABLES = [_TENSORRT_PREFIX + name for name in _TENSORRT_NUMBERS]


class Provider(NamedTuple):
    target: Callable[[str, Options], Mapping[str, str]]
    makes_contexts: bool = False
    folder_option: str = ""
    folder_switch: str = ""
    names_files_by_path: bool = False  # unless the model comes as bytes

    @property
    def compiles(self) -> bool:
        return self.makes_contexts or bool(self.folder_option)


def _cuda(name: str, options: Options) -> Mapping[str, str]:
    from graphkey._runtimes.onnxruntime.nvidia import gpu

    # NVIDIA's libraries read it while they choose their kernels.
    return {**gpu(int(options.get("device_id", 0))), **environment("NVIDIA_TF32_OVERRIDE")}


def _tensorrt(name: str, options: Options) -> Mapping[str, str]:
    from graphkey._runtimes.onnxruntime.nvidia import tensorrt_versions

    for option in _TENSORRT_UNCACHEABLE:
        if options.get(option, "0").lower() not in ("", "0", "false"):
            raise UncacheableError(f"the option {option} asks for a real compile", Cause.OPTIONS)
    return {**_cuda(name, options), "tensorrt": tensorrt_versions()}


def _tensorrt_rtx(name: str, options: Options) -> Mapping[str, str]:
    from graphkey._runtimes.onnxruntime.nvidia import tensorrt_rtx_versions

    library = {"tensorrt rtx": tensorrt_rtx_versions()}
    return {**_cuda(name, options), **_listed_devices(name, options), **library}


def _coreml(name: str, options: Options) -> Mapping[str, str]:
    import platform

    return {"coreml": f"{platform.platform()} {platform.version()}"}  # it is part of the system


def _migraphx(name: str, options: Options) -> Mapping[str, str]:
    """The provider puts its own version and the GPU's architecture into its files' names."""
    if os.environ.get("ORT_MIGRAPHX_MODEL_CACHE_PATH"):
        raise UncacheableError(
            "ORT_MIGRAPHX_MODEL_CACHE_PATH overrides graphkey's folder", Cause.OPTIONS
        )
    asked = options.get("migraphx_int8_enable"), os.environ.get("ORT_MIGRAPHX_INT8_ENABLE")
    if any((value or "0").lower() not in ("0", "false") for value in asked):
        raise UncacheableError(
            "MIGraphX reads its int8 calibration from a folder of its own", Cause.OPTIONS
        )
    return {**_listed_devices(name, options), **environment("MIGRAPHX_")}


def _listed_devices(name: str, options: Options) -> Mapping[str, str]:
    devices = [
        # A plug-in's metadata names its library, which then counts by content.
        f"{each.device.vendor_id:x}:{each.device.device_id:x} {option_text(each.ep_metadata)}"
        for each in onnxruntime.get_ep_devices()
        if each.ep_name == name
    ]
    return {f"{name} devices": "; ".join(sorted(devices))}


def _openvino(name: str, options: Options) -> Mapping[str, str]:
    from importlib import metadata

    # The Linux wheels bring their own OpenVINO, and the others use the installed package.
    folder = os.path.join(os.path.dirname(onnxruntime.__file__), "capi")
    bundled = sorted(file for file in os.listdir(folder) if file.startswith("libopenvino.so."))
    installed = (package.version for package in metadata.distributions(name="openvino"))
    return {
        **_listed_devices(name, options),
        "openvino": " ".join(bundled or installed),
        "openvino device": options.get("device_id", ""),
        **_intel_devices(folder, options.get("device_type", "")),
    }


def _intel_devices(folder: str, device_type: str) -> dict[str, str]:
    """The device that is named. If the choice is left to OpenVINO, all that it could choose."""
    from graphkey._base import intel

    if device_type.startswith("CPU"):
        return {}
    bundled = os.path.join(folder, "libopenvino_c.so")
    core = intel.native_core(bundled if os.path.exists(bundled) else "openvino_c.dll")
    named = re.fullmatch(r"((?:GPU|NPU)(?:\.\d+)?)(?:_FP\d+)?", device_type)
    devices = [named[1]] if named else [device for device in core.devices() if device != "CPU"]
    return {
        f"{device} {name}": text
        for device in devices
        for name, text in intel.describe_device(device, core.ask).items()
    }


_KNOWN = {
    CUDA: Provider(_cuda),
    # TensorRT's context models hold one engine, which no new shape can rebuild.
    TENSORRT: Provider(_tensorrt, False, "trt_engine_cache_path", "trt_engine_cache_enable"),
    "NvTensorRTRTXExecutionProvider": Provider(_tensorrt_rtx, makes_contexts=True),
    "CoreMLExecutionProvider": Provider(_coreml, False, "ModelCacheDirectory", "", True),
    "MIGraphXExecutionProvider": Provider(_migraphx, False, "migraphx_model_cache_dir"),
    "OpenVINOExecutionProvider": Provider(_openvino, True, "cache_dir"),
    "QNNExecutionProvider": Provider(_listed_devices, makes_contexts=True),
}


# The provider of a session that is given its devices, and no provider by name.
PLUGIN = Provider(lambda name, options: {}, makes_contexts=True)


def accelerators(requested: Mapping[str, Options], plugin: str = "") -> dict[str, Provider]:
    """The providers that will take part of the graph from the CPU."""
    if plugin:
        return {plugin: PLUGIN}
    names = [name for name in requested if name not in (CPU, AZURE)]
    if names:
        names = [name for name in names if name in onnxruntime.get_available_providers()]
    for name in names:
        if name not in _KNOWN:
            raise UncacheableError(f"graphkey cannot describe the device of {name}", Cause.HARDWARE)
    if sum(_KNOWN[name].compiles for name in names) > 1:
        raise UncacheableError("more than one of the providers compiles", Cause.OPTIONS)
    return {name: _KNOWN[name] for name in names}


def takes_no_node(name: str) -> bool:
    """Azure's has no kernels, and onnxruntime passes over one that was not built in."""
    return name == AZURE or (name in _KNOWN and name not in onnxruntime.get_available_providers())


def without_missing_tensorrt(requested: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """GPU builds list TensorRT whether or not it is installed.

    Where it is not, onnxruntime starts again with CUDA and no options. So it is dropped here only
    where that comes to the same.
    """
    if requested.get(CUDA) == {} and TENSORRT in onnxruntime.get_available_providers():
        native = onnxruntime.capi._pybind_state
        try:
            native.register_tensorrt_plugins_as_custom_ops(onnxruntime.SessionOptions(), {})
        except RuntimeError:
            return {name: options for name, options in requested.items() if name != TENSORRT}
    return requested


def effective_options(name: str, options: Options) -> dict[str, str]:
    """TensorRT looks for its calibration table in the engine folder, which graphkey replaces."""
    if name == TENSORRT and not options:
        options = _tensorrt_variables()
    effective = dict(options)
    if name == TENSORRT and (table := options.get("trt_int8_calibration_table_name")):
        folder = options.get("trt_engine_cache_path", "")
        effective["trt_int8_calibration_table_name"] = os.path.abspath(os.path.join(folder, table))
    return effective


def _tensorrt_variables() -> dict[str, str]:
    options = {}
    for variable, value in os.environ.items():
        if variable.startswith(_TENSORRT_PREFIX) and value:
            name = variable.removeprefix(_TENSORRT_PREFIX)
            if name in _TENSORRT_SWITCHES and value.isdigit():
                options[_TENSORRT_SWITCHES[name]] = str(int(value) != 0)
            elif name in _TENSORRT_PATHS or (name in _TENSORRT_NUMBERS and value.isdigit()):
                options[(_TENSORRT_NUMBERS | _TENSORRT_PATHS)[name]] = value
            else:
                raise UncacheableError(
                    f"the provider would ignore {variable} once graphkey adds options to it. "
                    "Pass that setting as a provider option",
                    Cause.OPTIONS,
                )
    return options


def profiled_values(requested: Mapping[str, Options]) -> set[str]:
    """The names in TensorRT's shape profiles, which may be those of inner values."""
    options = requested.get(TENSORRT, {})
    profiles = (text for name, text in options.items() if name.startswith("trt_profile_") and text)
    return {item.rpartition(":")[0] for text in profiles for item in text.split(",")}

"""The process that starts one compiler's samples, through the cache and plainly."""

import importlib.metadata
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from graphkey._api import Cache
from graphkey._base import releases
from graphkey._base.errors import one_line
from graphkey._core.events import Event, subscribe
from graphkey._core.jit import JITS, Jit, find_jit
from graphkey._hooks.finder import hook_now
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.registry import find_backend
from graphkey._models.caching.uncached import load_uncached

_X = np.linspace(-1, 1, 128, dtype=np.float32).reshape(2, 64)
_W = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
_TOLERANCE = 0.05  # an accelerator may compute in 16 bits, and a wrong hit is off by half
Run = Callable[[], Any]


def _sample(step: str) -> dict[str, Any]:
    changed = step == "weight"  # both, as some compilers keep the weights out of their code
    return {
        "x": _X,
        "w": _W[::-1].copy() if changed else _W,
        "factor": 3.0 if changed else 2.0,
        "other_option": step == "option",
    }


def _of_a_jit(name: str, device: str, step: str) -> tuple[Run, Run | None]:
    jit, sample = find_jit(name), _sample(step)
    plainly = (
        (lambda: jit.run_sample(device, sample, hooked=False))
        if step in ("miss", "hit", "damage")
        else None
    )
    return lambda: jit.run_sample(device, sample, hooked=True), plainly


def _of_a_backend(name: str, device: str, step: str, folder: Path) -> tuple[Run, Run | None]:
    backend, sample = find_backend(name), _sample(step)
    sampling = backend
    options = dict(sampling.sample_options()[device])
    options |= sampling.other_option(options) if sample["other_option"] else {}
    # A changed model takes the place of the first, which is what fools a cache that goes by paths.
    (place := folder / ("renamed" if step == "rename" else "model")).mkdir(exist_ok=True)
    path = sampling.save_sample(place, sample["w"], sample["factor"]) or _save_onnx(place, sample)
    cache = Cache()

    def plainly() -> Any:
        job = cache._job(path, name, None, options)
        reference = backend.reference(job.request)
        loaded = load_uncached(job.request, backend) if reference is None else reference
        return next(iter(backend.run(job.request, loaded, {"x": _X}).values()))

    return lambda: next(
        iter(cache.compile(path, name, options=options).run({"x": _X}).values())
    ), plainly


def _save_onnx(folder: Path, sample: dict[str, Any]) -> Path:
    from onnx import numpy_helper, parser, save

    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> sample (float[2, 64] x) => (float[2, 64] y) '
        f"{{ {folder.name} = MatMul(x, w) "
        f"positive = Relu({folder.name}) y = Mul(positive, factor) }}"
    )
    for name in ("w", "factor"):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(sample[name], "f"), name))
    save(model, path := folder / f"{folder.name}.onnx")
    return path


def _damage(folder: Path) -> None:
    for artifact in folder.glob("cache/*/entries/*/artifact"):
        for path in (each for each in artifact.rglob("*") if each.is_file()):
            data = bytearray(path.read_bytes() or b"\0")
            data[len(data) // 2] ^= 1
            path.unlink()
            path.write_bytes(data)


def _step(name: str, device: str, step: str, folder: Path) -> dict[str, Any]:
    if step == "damage":
        _damage(folder)
    cached, plainly = (
        _of_a_jit(name, device, step) if name in JITS else _of_a_backend(name, device, step, folder)
    )
    sample, events = _sample(step), list[Event]()
    wanted = {"the formula": np.maximum(_X @ sample["w"], 0) * sample["factor"]}
    wanted |= {"the plain runtime": plainly()} if plainly else {}
    unsubscribe = subscribe(events.append)
    got = cached()
    unsubscribe()
    wrong = [
        f"its answer differs from that of {whose}"
        for whose, answer in wanted.items()
        if np.shape(got) != np.shape(answer)
        or not np.abs(got - answer).max() <= _TOLERANCE * answer.max()
    ]
    return {"outcome": events[-1].outcome, "reason": events[-1].reason, "wrong": "; ".join(wrong)}


def _describe(name: str) -> dict[str, Any]:
    if name in JITS:
        jit = find_jit(name)
        devices, known = jit.devices(), importlib.metadata.packages_distributions().get(name)
        return {
            "devices": list(devices) if type(jit).run_sample is not Jit.run_sample else [],
            "programs": [[each, *pair] for each in devices for pair in jit.programs(each).items()],
            "version": importlib.metadata.version(known[0]) if known else "",
        }
    backend = find_backend(name)
    hook_now(name)
    if "onnx" not in backend.formats and type(backend).save_sample is Backend.save_sample:
        return {"error": "it has no sample in a format that it takes"}
    return {
        "devices": list(backend.sample_options()),
        "version": backend.version(),
    }


def _guarded(action: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    try:
        return action(*arguments)
    except Exception as error:
        return {"error": one_line(error)}


if __name__ == "__main__":
    home, asked = Path(sys.argv[1]), json.loads(sys.argv[2])
    answers = {
        step: _guarded(_step, asked["backend"], asked["device"], step, home)
        for step in asked.get("steps", ())
    }
    answers = answers or _guarded(_describe, asked["backend"])
    trial = {"unlisted": releases.tried.get(asked["backend"])}
    (home / "answer").write_text(json.dumps(answers | trial), "ascii")

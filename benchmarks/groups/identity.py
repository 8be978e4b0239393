"""Fingerprints and keys."""

import os

from benchmarks.harness import Call, Program, Row, race
from benchmarks.setting import TITLES, WALK, fixture, ours, real


def blake3_peers(path):
    reading = f"""
        hasher = blake3.blake3()
        with open({path!r}, "rb", 0) as file:
            while count := file.readinto(buffer):
                hasher.update(buffer[:count])"""
    setup = "import blake3; buffer = memoryview(bytearray(1 << 18))"
    mapping = f"blake3.blake3().update_mmap({path!r}).digest()"
    return [Call("BLAKE3, read", setup, reading), Call("BLAKE3, mapped", setup, mapping)]


def fingerprints():
    for name in ("minilm", "john"):
        path = real(name)
        hashing = f"hashlib.sha256(onnx.load({path!r}).SerializeToString()).digest()"
        us, naive, *raw = race(
            ours(f"graphkey.fingerprint({path!r})", **WALK),
            Call("onnx.load, serialize, SHA-256", "import hashlib, onnx", hashing),
            *blake3_peers(path),
            rounds=61,
        )
        title = f"full fingerprint, {TITLES[name]}"
        yield Row(title, us, [naive], 1 / 4 if name == "john" else 1 / 3)
        if name == "minilm":
            yield Row(title, us, raw, 1.2)
    path = real("minilm")
    us, *raw = race(ours(f"graphkey.Cache().key({path!r})"), *blake3_peers(path), rounds=61)
    yield Row("key of an unchanged file", us, raw, 1 / 30)
    copy = ours(
        "graphkey.fingerprint('copy')", "os.utime('copy')", f"shutil.copy({path!r}, 'copy')"
    )
    us, *raw = race(copy, *blake3_peers(path), rounds=61)
    yield Row("fingerprint of a copy seen before", us, raw, 1.1)
    [us] = race(
        Program("graphkey", ["-m", "graphkey", "hash", fixture("huge")], env=WALK), rounds=1
    )
    yield f"`graphkey hash` of a 2.2 GB model peaks at {us.peak_bytes / 1e6:.0f} MB (target: 150)."
    os.remove("huge.onnx.data")


def paddle():
    building = """
import hashlib, paddle
paddle.enable_static()
program = paddle.static.Program()
with paddle.static.program_guard(program):
    x = paddle.static.data("x", [-1, 8])
    for _ in range(1250):
        x = paddle.tanh(x * 1.5) + x
def serialized():
    paddle.base.core.serialize_pir_program(program, "program.json")
    return hashlib.sha256(open("program.json", "rb").read()).digest()"""
    keying = "graphkey.Cache().key(program, 'cinn', architecture='sm_80')"
    first, again, peer = race(
        ours(keying, setup=building, **WALK),
        ours(keying, setup=building),
        Call("serialize, SHA-256", building, "serialized()"),
        rounds=9,
    )
    yield Row("key of a Paddle program of 5,000 operators, first time", first, [peer])
    yield Row("key of a Paddle program of 5,000 operators, seen before", again, [peer])

import os
from pathlib import Path

import pytest

import graphkey
from graphkey import GraphkeyError
from graphkey._base.settings import Settings
from graphkey._base.units import parse_seconds, parse_shape, parse_size
from tests.support.models import factor_of, scaler


@pytest.fixture
def config():
    return Path(os.environ["GRAPHKEY_CONFIG"])


def test_an_argument_beats_the_environment_which_beats_the_file(config, monkeypatch):
    config.write_text('max_size = "1G"\nnamespace = "file"\nlock-timeout = "2m"')
    monkeypatch.setenv("GRAPHKEY_MAX_SIZE", "2G")
    monkeypatch.setenv("GRAPHKEY_NAMESPACE", "environment")
    settings = Settings.load(namespace="argument")
    assert (settings.namespace, settings.max_size, settings.lock_timeout) == (
        "argument",
        2 * 10**9,
        120,
    )


def test_a_config_file_as_notepad_saves_it(config, monkeypatch):
    monkeypatch.delenv("GRAPHKEY_DIR")
    config.write_bytes("\ufeff# mine\r\ndir = 'caché'\r\nmemo = false\r\n".encode())
    settings = Settings.load()
    assert (settings.dir, settings.memo) == (str(config.parent / "caché"), False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"max_sise = 1", "config.toml: unknown setting 'max_sise'. Did you mean 'max_size'"),
        (b"max_size = 10G", "not valid TOML.*line 1.*quotes"),
        (b'max_size = "lots"', "max_size: 'lots' is not a size"),
        (b"dir = 3", "3 is not a path"),
        ("memo = 0".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_config_file_is_named(config, content, message, monkeypatch):
    monkeypatch.delenv("GRAPHKEY_DIR")
    config.write_bytes(content)
    with pytest.raises(GraphkeyError, match=message):
        graphkey.Cache()


def test_a_misspelled_variable_is_an_error_but_never_stops_a_session(monkeypatch, warnings_logged):
    monkeypatch.setenv("GRAPHKEY_SERVICE_HOST", "what Kubernetes sets")
    graphkey.Cache()
    monkeypatch.setenv("GRAPHKEY_MAXSIZE", "1G")
    with pytest.raises(GraphkeyError, match="Did you mean 'GRAPHKEY_MAX_SIZE'"):
        graphkey.Cache()
    assert factor_of(graphkey.InferenceSession(scaler())) == 2
    [warning] = warnings_logged()
    assert "GRAPHKEY_MAX_SIZE" in warning


def test_sizes_shapes_and_durations_as_people_type_them():
    sizes = {
        "10G": 10**10,
        "10 GB": 10**10,
        "500MiB": 500 * 2**20,
        " 1.5 kb": 1500,
        "2Gi": 2**31,
        12: 12,
    }
    assert {text: parse_size(text) for text in sizes} == sizes
    shapes = ["1x3x8", "1,3,8", "[1, 3, 8]", "(1, 3, 8,)", "1 X 3 X 8", "1\u00d73\u00d78", "1 3 8"]
    assert {parse_shape(text) for text in shapes} == {(1, 3, 8)}
    assert parse_shape("[]") == ()
    assert [parse_seconds(text) for text in ("30d", "2 hours", 5, "250ms")] == [
        2592000,
        7200,
        5,
        0.25,
    ]


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_size, "1,5G"), (parse_size, "-1"), (parse_size, "G"), (parse_seconds, "3 moons"),
     (parse_shape, "1xNx8"), (parse_shape, "1,,3"), (parse_shape, ""), (parse_shape, [1.5])],
)  # fmt: skip
def test_what_is_ambiguous_is_refused(parse, text):
    with pytest.raises(GraphkeyError, match="Write"):
        parse(text)

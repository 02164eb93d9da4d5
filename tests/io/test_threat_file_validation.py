"""Threat files: invalid settings, the encoding, and failed writes."""

import errno
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesguard as bg


def test_write_error_names_the_destination(tmp_path, monkeypatch):
    def fail_write(path, content):
        raise OSError(errno.EFBIG, "File too large")

    monkeypatch.setattr(Path, "write_bytes", fail_write)
    with pytest.raises(OSError, match="File too large") as caught:
        bg.write_threat(bg.Threat(budget=1), tmp_path / "threat.toml")
    assert caught.value.filename == str(tmp_path / "threat.toml")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("budget = 2", "budget"),
        ("mutable = { a = { cost = 1, cost = 2 } }", "cost"),
        ("[mutable]\namount = {}\namount = {}", "amount"),
        ("one_hot = 3", "one_hot"),
        ("one_hot = { colour = [[1]] }", "one_hot.colour"),
        ("malicious = { a = 1 }", "malicious"),
        ("malicious = [[1]]", "malicious"),
        ("mutable = true", "mutable"),
        ("mutable = [{ a = 1 }]", "mutable"),
        ("frozen = [true]", "frozen"),
        ("relations = 3", "relations"),
        ("norm = 2", "norm"),
        ("bounds = [false, true]", "bounds"),
        ('mutable.a.missing = "false"', "missing"),
        ("mutable.a.cost = true", "cost"),
        ('mutable.a.step = "1"', "step"),
        ("mutable.a.values = { x = 1 }", "values"),
    ],
)
def test_invalid_setting_error_names_file_and_key(line, key, tmp_path):
    path = tmp_path / "threat.toml"
    path.write_text(f"budget = 1\n{line}\n")
    with pytest.raises(ValueError, match=rf"threat\.toml: .*{key}"):
        bg.read_threat(path)


@settings(max_examples=40)
@given(st.text('aë€中 ."\\#', min_size=1, max_size=5), st.booleans(), st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_threat_file_round_trips_as_utf8(tmp_path_factory, name, missing, prefix):
    path = tmp_path_factory.getbasetemp() / "threat.toml"
    threat = bg.Threat(budget=1, malicious=[name], mutable={name: bg.Change(values=[name], missing=missing)})
    bg.write_threat(threat, path)
    path.write_bytes(prefix + path.read_bytes())
    assert bg.read_threat(path) == threat


def test_invalid_constructor_argument_error_names_parameter():
    with pytest.raises(ValueError, match="missing"):
        bg.Change(missing="false")
    with pytest.raises(ValueError, match="one_hot"):
        bg.Threat(budget=1, one_hot=["a", "b"])

"""`read_threat` and `write_threat`."""

import pytest

import bayesguard as bg


def test_threat_round_trips(tmp_path):
    mutable = {"a b": bg.Change(cost=2, bounds=(None, 5), direction="up"), "c": bg.Change(values=["x", "y"])}
    threat = bg.Threat(
        malicious=["spam"], budget=3, mutable=mutable, relations=["d <= e"], one_hot={"f": ["g", "h"]}
    )
    bg.write_threat(threat, tmp_path / "threat.toml")
    assert bg.read_threat(tmp_path / "threat.toml") == threat


def test_unknown_key_error_names_file_column_and_key(write_file):
    path = write_file("budget = 1\n[mutable]\na = {kost = 1}", "bad.toml")
    with pytest.raises(ValueError, match=r"bad\.toml: Column 'a': A setting must be one of .* not 'kost'"):
        bg.read_threat(path)

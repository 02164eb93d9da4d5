"""`load_dataset`, with a mock in place of the network."""

import hashlib
from pathlib import Path

import pooch
import pytest

import bayesguard as bg
from bayesguard.io.datasets import SOURCES

CONTENT = b"a,b,label\n1,0,1\n0,1,0\n"


@pytest.fixture(autouse=True)
def mock_download(tmp_path, monkeypatch):
    def write_content(url, path, _):
        Path(path).write_bytes(CONTENT)

    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path)
    monkeypatch.setattr(pooch.core, "choose_downloader", lambda *_, **__: write_content)


def test_download_with_wrong_checksum_is_rejected():
    with pytest.raises(ValueError, match="SHA256"):
        bg.load_dataset("reviews")


def test_download_with_correct_checksum_is_loaded(monkeypatch):
    source = SOURCES["reviews"]._replace(sha256=hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.setitem(SOURCES, "reviews", source)
    X, y = bg.load_dataset("reviews")
    assert X.columns.tolist() == ["a", "b"]
    assert y.tolist() == [1, 0]

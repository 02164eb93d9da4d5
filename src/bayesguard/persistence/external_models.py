"""Loading of the model files that users bring to the command line."""

from __future__ import annotations

import zipfile
from pathlib import Path

import joblib

from bayesguard.models.adapters.registry import load_native_model
from bayesguard.persistence.store import load, load_skops

HEADER_BYTE_COUNT = 8
ZIP_SIGNATURE = b"PK"


def load_external_model(path: Path, *, allow_pickle: bool = False) -> object:
    """Load a file of bayesguard, of skops, or in the native format of a library that has an adapter.

    Parameters
    ----------
    path : Path
        The format is detected from the content.
    allow_pickle : bool, default False
        Whether to unpickle a file of no other format, which runs code from the file.

    Raises
    ------
    ValueError
        If the format is unknown or the file is damaged.
    """
    with path.open("rb") as file:
        header = file.read(HEADER_BYTE_COUNT)
    if header.startswith(ZIP_SIGNATURE) and path.suffix == ".bg":
        return load(path)
    try:
        if header.startswith(ZIP_SIGNATURE):
            return _load_archive(path)
        if (model := load_native_model(path, header)) is not None:
            return model
        if allow_pickle:
            return joblib.load(path)
    except Exception as error:  # each library has its own exception types
        raise ValueError(f"Cannot open the model {path.name}: {str(error).splitlines()[0]}") from None
    raise ValueError(
        f"{path.name} is not a bayesguard, skops, LightGBM or XGBoost file. If it is a pickle, opening it "
        "runs code from the file: pass --run-pickle-code only if you trust it."
    )


def _load_archive(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        has_manifest = "manifest.json" in archive.namelist()
    return load(path) if has_manifest else load_skops(path.read_bytes())

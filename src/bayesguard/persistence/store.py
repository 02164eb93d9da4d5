"""Model files: a zip of `manifest.json` and `model.skops`. See docs/files.md."""

from __future__ import annotations

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Callable
from copy import copy
from inspect import ismethod
from pathlib import Path
from typing import Any

from bayesguard.models.adapters.torch import is_torch_module
from bayesguard.persistence.format1 import read_format1_archive
from bayesguard.persistence.packed_calls import pack_calls, unpack_call
from bayesguard.persistence.packed_types import PackedCall, PackedModule
from bayesguard.persistence.records import decode_record, encode_record
from bayesguard.persistence.skops_archive import dump_archive, list_untrusted_types, load_archive
from bayesguard.persistence.traversal import get_attributes, replace_components
from bayesguard.persistence.validation import validate_model
from bayesguard.persistence.versions import (
    collect_library_versions,
    describe_version_differences,
    migrate_sklearn_estimators,
)
from bayesguard.utils.files import write_atomically
from bayesguard.utils.typing import PathLike

FORMAT_VERSION = 2
# For each format, the function that reads `model.skops` as an object graph with current records.
READERS: dict[int, Callable[[bytes], object]] = {1: read_format1_archive, 2: load_archive}
MANIFEST_NAME = "manifest.json"
PAYLOAD_NAME = "model.skops"
MAX_UNCOMPRESSED_BYTES = 2**31


def save(model: object, path: PathLike) -> None:
    """Write a fitted model to one file, atomically.

    Parameters
    ----------
    model : object
        An estimator of this package, a `Deployed` model, a scikit-learn estimator or pipeline, a LightGBM or
        XGBoost model, or a PyTorch module. It is not modified.
    path : str or path-like
        The destination, usually with the suffix `.bg`. Missing directories are created.

    Raises
    ------
    ValueError
        If `model` holds anything that `load` would reject, such as a user-defined function, or if `path` is
        not a path.
    OSError
        If the file cannot be written. After either error, an existing file is unchanged.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(
            f"path must be a file path, not a {type(path).__name__}. The order is save(model, path)."
        )
    path = Path(path)
    write_atomically(path.parent, {path.name: serialise_model(model)})


def load(path: PathLike) -> Any:
    """Read a model that `save` or `bayesguard protect` wrote, in this or any earlier release.

    No code from the file is run. A user-defined PyTorch layer class must be imported or defined beforehand.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    object
        The model, of the type that was saved. Networks are on the CPU.

    Raises
    ------
    ValueError
        If the file is damaged, holds a type that is not on the allow-list, or needs another version of a
        library. The message names the saved and the installed versions where they differ.
    OSError
        If the file cannot be read.
    """
    path = Path(path)
    content = path.read_bytes()
    saved_versions: dict[str, str] = {}
    try:
        manifest, payload = _read_members(content)
        saved_versions = dict(manifest.get("versions", {}))
        model = _restore_model(READERS[manifest["format"]](payload))
        migrate_sklearn_estimators(model, saved_versions)
    except Exception as error:  # damage can surface as any error of zipfile, zlib, json or skops
        message = f"{path.name} is not a bayesguard model that can be loaded: {error}"
        if differences := describe_version_differences(saved_versions):
            message = f"{message.rstrip('.')}. It was saved with {', '.join(differences)}."
        raise ValueError(message) from None
    return model


def serialise_model(model: object) -> bytes:
    """Return the content of the file that `save` writes."""
    validate_model(model)
    payload = _dump_model(model)
    if untrusted_types := list_untrusted_types(payload):
        advice = " Save its best_estimator_ instead." if hasattr(model, "best_estimator_") else ""
        raise ValueError(
            f"Cannot save this model: it holds {untrusted_types[0]}, and loading that could run code.{advice}"
        )
    manifest = {
        "format": FORMAT_VERSION,
        "type": type(model).__name__,
        "sha256": hashlib.sha256(payload).hexdigest(),
        "versions": collect_library_versions(model),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(MANIFEST_NAME, json.dumps(manifest))
        archive.writestr(PAYLOAD_NAME, payload)
    return buffer.getvalue()


def load_skops(payload: bytes) -> object:
    """Read the content of a file that skops itself wrote, with the allow-list and the checks of `load`."""
    return _restore_model(read_format1_archive(payload))  # like format 1, such a file names classes by path


def _read_members(content: bytes) -> tuple[dict[str, Any], bytes]:
    """Return the manifest and the payload, after checking the size, the format and the checksum."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise ValueError("it unpacks to over 2 GB")
        manifest = json.loads(archive.read(MANIFEST_NAME))
        if manifest["format"] not in READERS:
            raise ValueError(f"it has format {manifest['format']}, so it needs a newer bayesguard")
        payload = archive.read(PAYLOAD_NAME)
    if hashlib.sha256(payload).hexdigest() != manifest["sha256"]:
        raise ValueError("its checksum is wrong")
    return manifest, payload


def _dump_model(model: object) -> bytes:
    calls = pack_calls(model)

    def encode_component(component: object) -> object:
        return encode_record(calls.get(id(component)) or _pack_component(component))

    try:
        return dump_archive(replace_components(model, encode_component))
    except (TypeError, RecursionError) as error:  # skops raises these for objects that it cannot represent
        raise ValueError(f"Cannot save this {type(model).__name__}: {error}") from None


def _restore_model(root: object) -> object:
    """Decode the records in `root`, validate the result, and only then pass any of it to a constructor."""
    model = replace_components(root, decode_record)
    validate_model(model)
    return replace_components(model, _unpack_component)


def _pack_component(component: Any) -> object:
    """Return a replacement for a component that skops cannot represent, otherwise `component`."""
    if is_torch_module(component):
        from bayesguard.persistence.torch_modules import pack_module

        return pack_module(component)
    if isinstance(component, os.PathLike):  # the path of a checkpoint
        return str(component)
    # Early stopping by a scorer leaves gradient boosting with its own bound method, which is a reference cycle.
    method = get_attributes(component).get("_raw_predict")
    if ismethod(method) and method.__func__ is getattr(type(component), "_raw_predict", None):
        component = copy(component)
        del component._raw_predict
    return component


def _unpack_component(component: object) -> object:
    if isinstance(component, PackedModule):
        from bayesguard.persistence.torch_modules import unpack_module

        return unpack_module(component)
    return unpack_call(component) if isinstance(component, PackedCall) else component

"""Reading and writing skops archives under the allow-list."""

from __future__ import annotations

import io
import json
import sys
import threading
import zipfile
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.abc import MetaPathFinder
from types import ModuleType

from bayesguard.models.adapters.registry import validate_serialized_text
from bayesguard.persistence.allowlist import TRUSTED_TYPES

SCHEMA_NAME = "schema.json"
ARRAY_ADAPTER_MODULES = (
    "sklearn.externals.array_api_compat.dask",
    "sklearn.externals.array_api_compat.torch",
)

# A JSON object in the archive's schema. Most describe one saved object.
SchemaNode = dict[str, object]


def dump_archive(root: object) -> bytes:
    """Serialise `root`, whatever types it holds."""
    return _import_skops().dumps(root)


def load_archive(archive: bytes, extra_trusted_types: Sequence[str] = ()) -> object:
    """Deserialise `archive`, or raise ValueError if it holds a type that is not trusted.

    Parameters
    ----------
    archive : bytes
        The content of a skops file.
    extra_trusted_types : sequence of str, default=()
        Class paths to accept in addition to `TRUSTED_TYPES`.
    """
    for class_path in list_untrusted_types(archive):
        if class_path not in extra_trusted_types:
            raise ValueError(f"it holds {class_path}, which could run code")
    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        json.loads(members.read(SCHEMA_NAME), object_hook=_validate_text_node)
    return _import_skops().loads(archive, trusted=[*TRUSTED_TYPES, *extra_trusted_types])


def list_untrusted_types(archive: bytes) -> list[str]:
    """Return the sorted paths of the classes and functions in `archive` that are not on the allow-list."""
    return sorted(set(_import_skops().get_untrusted_types(data=archive)) - set(TRUSTED_TYPES))


def rewrite_schema(archive: bytes, convert_node: Callable[[SchemaNode], SchemaNode]) -> bytes:
    """Return a copy of `archive` with `convert_node` applied to each node of the schema, children first."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(buffer, "w") as target:
        schema = json.loads(source.read(SCHEMA_NAME), object_hook=convert_node)
        target.writestr(SCHEMA_NAME, json.dumps(schema))
        for name in set(source.namelist()) - {SCHEMA_NAME}:
            target.writestr(name, source.read(name))
    return buffer.getvalue()


def _validate_text_node(node: SchemaNode) -> None:
    """Validate a booster that is stored as text, since its library parses the text during loading."""
    content = node.get("content")
    if isinstance(content, str):
        validate_serialized_text(content)


class _ArrayAdapterBlocker(MetaPathFinder):
    """Makes the import of `ARRAY_ADAPTER_MODULES` fail, only in the thread that created this finder."""

    def __init__(self) -> None:
        self.thread_id = threading.get_ident()

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if fullname in ARRAY_ADAPTER_MODULES and threading.get_ident() == self.thread_id:
            raise ModuleNotFoundError(f"{fullname} is skipped while skops is imported", name=fullname)


@cache
def _import_skops() -> ModuleType:
    """Import `skops.io` without importing PyTorch or Dask.

    skops imports every package of scikit-learn to list the estimators, including the array adapters for
    those two libraries, and skips a package whose import fails.
    """
    blocker = _ArrayAdapterBlocker()
    # The list is replaced, not modified, since an import in another thread may be iterating over it.
    sys.meta_path = [blocker, *sys.meta_path]
    try:
        return import_module("skops.io")
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not blocker]

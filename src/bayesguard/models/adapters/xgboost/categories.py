"""The category names that XGBoost stores.

XGBoost concatenates a column's names as UTF-8, but splits them at offsets that it counted in characters. Its
lookup keys are therefore misaligned for non-ASCII names, and it loses one trailing byte for each extra byte.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from bayesguard.models.adapters.xgboost.serialization import (
    export_document,
    get_ensemble,
    has_categorical_features,
)
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.utils.typing import IndexArray

if TYPE_CHECKING:
    from xgboost import Booster

CategoryKey: TypeAlias = int | bytes


class TruncatedName(NamedTuple):
    """The stored start of a category name, and the number of characters in the whole name."""

    prefix: str
    length: int


def read_category_keys(booster: Booster) -> dict[int, list[CategoryKey]]:
    """Return, by feature index, the keys by which XGBoost looks up the codes of each categorical feature."""
    if not has_categorical_features(booster):
        return {}
    encodings = get_ensemble(export_document(booster)).get("cats", {}).get("enc", [])
    keys: dict[int, list[CategoryKey]] = {}
    for feature_index, encoding in enumerate(encodings):
        if encoding.get("offsets"):
            content = np.array(encoding["values"]).astype(np.uint8).tobytes()
            keys[feature_index] = [content[start:end] for start, end in pairwise(encoding["offsets"])]
        elif encoding["values"]:
            keys[feature_index] = encoding["values"]
    return keys


def decode_category_keys(keys: list[CategoryKey]) -> list[Hashable]:
    """Return the category of each key, with a `TruncatedName` for each name whose end was lost."""
    byte_keys = [key for key in keys if isinstance(key, bytes)]
    if not byte_keys:
        return list(keys)
    text = b"".join(byte_keys).decode(errors="ignore")
    offsets = accumulate(map(len, byte_keys), initial=0)
    return [
        TruncatedName(text[start:end], end - start) if end > len(text) else text[start:end]
        for start, end in pairwise(offsets)
    ]


def complete_names(categories: list[Hashable], column: pd.Series) -> list[Hashable]:
    """Return `categories` with each `TruncatedName` replaced by the only value of `column` that matches it.

    Parameters
    ----------
    categories : list
        The result of `decode_category_keys`.
    column : Series
        The data of that column. `ValueError` is raised unless exactly one of its values matches each name.
    """
    if not has_truncated_name(categories):
        return categories
    unassigned_values = set(column.dropna().astype(str)) - set(categories)

    def complete_name(name: TruncatedName) -> str:
        matches = [
            value
            for value in unassigned_values
            if len(value) == name.length and value.startswith(name.prefix)
        ]
        if len(matches) != 1:
            raise ValueError(
                f"XGBoost truncated the non-ASCII category names of column {column.name!r}, and the data does not "
                f"identify the one that starts with {name.prefix!r}: audit this model in Python, on a frame "
                "with the categorical dtype of training."
            )
        return matches[0]

    return [complete_name(name) if isinstance(name, TruncatedName) else name for name in categories]


def has_truncated_name(categories: Sequence[Hashable]) -> bool:
    return any(isinstance(category, TruncatedName) for category in categories)


def look_up_codes(categories: pd.Index, stored_keys: list[CategoryKey], column: Hashable) -> IndexArray:
    """Return the code that XGBoost finds for each dtype category of a frame column.

    Parameters
    ----------
    categories : Index
        The dtype categories, in their order, on which the keys of non-ASCII names depend.
    stored_keys : list
        The column's entry in `read_category_keys`. Of equal keys, the first is found.
    column : hashable
        The name of the column, for the error.
    """
    code_by_key = {key: code for code, key in reversed(list(enumerate(stored_keys)))}
    values = categories.tolist()
    keys = _split_at_character_offsets(values) if isinstance(values[0], str) else values
    if not code_by_key.keys() >= set(keys):
        raise UnsupportedModelError(
            f"The categories of column {column!r} differ from those XGBoost stored.", column=column
        )
    return np.array([code_by_key[key] for key in keys])


def _split_at_character_offsets(names: Sequence[str]) -> list[bytes]:
    content = "".join(names).encode()
    return [content[start:end] for start, end in pairwise(accumulate(map(len, names), initial=0))]

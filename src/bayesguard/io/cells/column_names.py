"""Matching of the column names that a user or a model specifies with the columns of a file."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from bayesguard.data.layout import create_unknown_column_error


def normalise_name(name: object) -> str:
    """Return `name` in lower case, with each run of spaces, hyphens and underscores as one underscore."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def match_columns(names: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """Map each name to the column of that name, or else to the only column with the same normalised name.

    Parameters
    ----------
    names : iterable of str
        Names from an option or a model. A name without a unique match is omitted from the result.
    columns : iterable of str
        The column names of the file.
    """
    exact_names = set(columns)
    columns_by_normalised_name: dict[str, list[str]] = {}
    for column in exact_names:
        columns_by_normalised_name.setdefault(normalise_name(column), []).append(column)
    matches = {}
    for name in names:
        candidates = (
            [name] if name in exact_names else columns_by_normalised_name.get(normalise_name(name), [])
        )
        if len(candidates) == 1:
            matches[name] = candidates[0]
    return matches


def find_columns(names: Sequence[str], columns: Iterable[str]) -> list[str]:
    """Return the column that matches each name. Raise `ValueError` if a name has no unique match."""
    columns = list(columns)
    matches = match_columns(names, columns)
    for name in names:
        if name not in matches:
            raise create_unknown_column_error(name, columns)
    return [matches[name] for name in names]


def find_column(name: str, columns: Iterable[str]) -> str:
    """Return the column that matches `name`. Raise `ValueError` if there is no unique match."""
    return find_columns([name], columns)[0]

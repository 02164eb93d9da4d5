"""Resolution of a `Threat` against the user's data."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from os import PathLike

from bayesguard.data.rows import count_rows, is_text
from bayesguard.data.schema import Schema
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.mixed.resolve import create_mixed_space, find_text_columns
from bayesguard.threat.spec import Threat
from bayesguard.threat.tabular.categories import KnownCategories
from bayesguard.threat.tabular.resolve import create_schema, resolve_table
from bayesguard.threat.tabular.statistics import ColumnStatistics, SavedStatistics
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import Rows


def resolve_threat(
    threat: Threat,
    X: Rows,
    reference: Rows | None = None,
    *,
    known_categories: KnownCategories | None = None,
    text_columns: Collection[Hashable] = (),
) -> ThreatSpace:
    """Return a `TextSpace` if `X` holds texts, a `MixedSpace` if some columns do, else a `TabularSpace`.

    Parameters
    ----------
    threat : Threat
        The threat as the user stated it.
    X : table or texts
        Rows that `convert_to_rows` has converted. They supply the columns and dtypes, but no ranges.
    reference : table, default=None
        Clean rows that supply each column's kind, range and categories.
    known_categories : mapping, default=None
        The categories that the model knows, by column name or index.
    text_columns : collection, default=()
        The columns that the model reads as text, by name or index.
    """
    _check_threat_type(threat)
    if is_text(X):
        return TextSpace(threat)
    space, _ = _resolve_columns(threat, X, reference, known_categories or {}, text_columns)
    return space


def resolve_training_threat(
    threat: Threat, X: Rows, text_columns: Collection[Hashable] = ()
) -> tuple[ThreatSpace, SavedStatistics | None]:
    """Resolve `threat` with the training rows `X` as the reference.

    Returns
    -------
    space : ThreatSpace
        The result of `resolve_threat(threat, X, X, text_columns=text_columns)`.
    statistics : dict of str to ndarray, or None for texts
        The column statistics that a defence saves, so that an audit under another threat can use the
        training ranges.
    """
    _check_threat_type(threat)
    if is_text(X):
        return TextSpace(threat), None
    space, statistics = _resolve_columns(threat, X, X, {}, text_columns)
    return space, statistics.to_dict()


def _resolve_columns(
    threat: Threat,
    X: Rows,
    reference: Rows | None,
    known_categories: KnownCategories,
    text_columns: Collection[Hashable],
) -> tuple[ThreatSpace, ColumnStatistics]:
    schema = create_schema(threat, X)
    if reference is not None:
        reference = _align_reference(schema, reference)
    text_indices = find_text_columns(threat, schema, reference, known_categories, text_columns)
    table, statistics = resolve_table(threat, schema, X, reference, known_categories, text_indices)
    return create_mixed_space(table, text_indices) if text_indices else table, statistics


def _align_reference(schema: Schema, reference: Rows) -> Rows:
    try:
        reference = schema.align_rows(reference)
    except ValueError as error:
        raise ValueError(f"reference must have the columns of X. {error}") from None
    if count_rows(reference) == 0:
        raise ValueError("The reference data has no rows.")
    return reference


def _check_threat_type(threat: object) -> None:
    if isinstance(threat, str | PathLike):
        raise ValueError(
            f"threat must be a Threat; for a file, pass bayesguard.read_threat({str(threat)!r})."
        )
    if not isinstance(threat, Threat):
        raise ValueError(f"threat must be a Threat, such as Threat(malicious=[1], budget=2), not {threat!r}.")

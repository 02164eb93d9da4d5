"""Construction of the `Threat` from the options, with labels and categories spelled as in the data."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from bayesguard.cli.inputs import treat_errors_as_bad_input
from bayesguard.cli.options import DEFAULT_BUDGET, CommonOptions
from bayesguard.data.rows import is_text
from bayesguard.data.schema import Schema
from bayesguard.io.cells.categories import unify_category_spellings
from bayesguard.io.preparation.labels import find_class
from bayesguard.io.threat_file import read_threat
from bayesguard.threat.spec import Threat
from bayesguard.utils.typing import Rows


def load_threat(options: CommonOptions, saved_threat: Threat | None = None) -> Threat:
    """Return the threat from --threat, or else `saved_threat`, or else the default one.

    Parameters
    ----------
    options : CommonOptions
        Its --budget overrides only the budget. The labels are validated here, and applied by
        `apply_label_options`.
    saved_threat : Threat or None, default=None
        The threat that is saved in the model.
    """
    threat = saved_threat or Threat(budget=DEFAULT_BUDGET)
    if options.threat is not None:
        with treat_errors_as_bad_input(f"Cannot read {options.threat.name}"):
            threat = read_threat(options.threat)
    if options.malicious and options.benign:
        raise ValueError("Give --malicious or --benign, not both.")
    if not (options.malicious or options.benign or options.threat or saved_threat):
        raise ValueError("Name the attacker's label with --malicious, or give a --threat file.")
    return threat if options.budget is None else replace(threat, budget=options.budget)


def apply_label_options(threat: Threat, options: CommonOptions, classes: Sequence[Hashable]) -> Threat:
    """Return `threat` with --malicious or --benign applied, and its labels spelled as in `classes`.

    Parameters
    ----------
    threat : Threat
        Its `malicious` labels apply if neither option is given.
    options : CommonOptions
        Supplies --malicious and --benign, whose values are strings even if the classes are numbers.
    classes : sequence
        The classes of the data or of the model.
    """
    benign_classes = [find_class(label, classes) for label in options.benign]
    malicious_labels: Sequence[Hashable] | None = options.malicious or threat.malicious
    if benign_classes:
        malicious_labels = [label for label in classes if label not in benign_classes]
    if malicious_labels is None:
        return threat
    return replace(threat, malicious=[find_class(label, classes) for label in malicious_labels])


def match_category_spellings(
    threat: Threat, X: Rows, categories: Mapping[Hashable, Iterable[Hashable]]
) -> Threat:
    """Return `threat` with the `values` of each column spelled as in `categories`.

    Parameters
    ----------
    threat : Threat
        The threat as the user wrote it.
    X : array-like, DataFrame or list of str
        Rows that supply the column names.
    categories : mapping
        The known categories of each column, by name or by position.
    """
    changes = threat.changes
    if not any(change.values for change in changes.values()) or is_text(X):
        return threat
    schema = Schema.from_rows(X)
    categories_by_index = {schema.get_column_index(name): list(values) for name, values in categories.items()}
    for column, change in changes.items():
        if not change.values:
            continue
        spellings = categories_by_index.get(schema.get_column_index(column), [])
        if any(isinstance(spelling, str) for spelling in spellings):
            values = unify_category_spellings(pd.Series(change.values, dtype=object), spellings)
            changes[column] = replace(change, values=values.drop_duplicates().tolist())
    return replace(threat, mutable=changes)


def collect_categories(X: Rows | None) -> dict[Hashable, list[Hashable]]:
    """Return the distinct values of each non-numeric column of a table."""
    if X is None or is_text(X):
        return {}
    columns = pd.DataFrame(X).select_dtypes(exclude="number")
    return {name: column.dropna().unique().tolist() for name, column in columns.items()}

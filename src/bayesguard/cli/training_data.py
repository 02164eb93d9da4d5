"""The inputs of `protect`: the threat, the training set and the test set."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from bayesguard.cli.inputs import read_labelled_rows, treat_errors_as_bad_input
from bayesguard.cli.options import CommonOptions, TrainingOptions
from bayesguard.cli.text_threat import add_default_text_edits, covers_text_columns, declare_text_columns
from bayesguard.cli.threat_options import (
    apply_label_options,
    collect_categories,
    load_threat,
    match_category_spellings,
)
from bayesguard.io.model_inputs import ModelInputs, find_text_columns, has_vectoriser
from bayesguard.io.preparation.labelled_table import LabelledTable
from bayesguard.io.preparation.labels import match_labels
from bayesguard.io.preparation.screening import ExclusionReason
from bayesguard.io.preparation.splitting import Split, find_leaked_rows, split_by_time, split_randomly
from bayesguard.io.tables import read_table
from bayesguard.threat.mixed.resolve import is_text_column
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Threat
from bayesguard.threat.tabular.relations import Relation
from bayesguard.threat.tabular.space import TabularSpace


class TrainingData(NamedTuple):
    """The result of `load_training_data`. `notes` are sentences for the report."""

    threat: Threat
    train: LabelledTable
    test: LabelledTable
    notes: list[str]


def load_training_data(
    data_path: Path,
    options: CommonOptions,
    training_options: TrainingOptions,
    estimator: BaseEstimator | None,
) -> TrainingData:
    """Read the threat and the table, screen the columns, and split the rows.

    Parameters
    ----------
    data_path : Path
        The labelled table.
    options : CommonOptions
        The label, the threat and the ignored columns.
    training_options : TrainingOptions
        The kept columns and the choice of the test set.
    estimator : estimator or None
        The model in the file that --model names.
    """
    if training_options.time is not None and training_options.random_split:
        raise ValueError("Give --time or --random-split, not both.")
    threat = load_threat(options)
    table = _read_table(data_path, options, options.text)
    constrained_columns = _collect_constrained_columns(threat)
    data = LabelledTable.from_table(
        table,
        options.label,
        text_columns=options.text,
        ignored_columns=options.ignore,
        kept_columns=[
            *training_options.keep,
            *(name for name in table.columns if name in constrained_columns),
        ],
        model_columns=getattr(estimator, "feature_names_in_", None),
        time_column=training_options.time,
        select_text_columns=partial(_select_text_columns, threat=threat, estimator=estimator),
    )
    if data.text_columns and not options.text:  # they were stripped and normalised, like any string column
        data.replace_texts(_read_table(data_path, options, data.text_columns))
    if data.text_columns and options.threat is None:
        threat = add_default_text_edits(threat)
    if data.excluded_columns:
        data.notes.append("Pass --keep COLUMN to use a column that was excluded.")
    if data.text_column is None and ExclusionReason.FREE_TEXT in data.excluded_columns.values():
        data.notes.append(
            "Free text is used beside other columns only if the threat has text edits for it and the model reads "
            "text. Pass --text COLUMN to learn from a column of free text instead."
        )
    if training_options.random_split:
        data.times = None

    threat = apply_label_options(threat, options, np.unique(data.y).tolist())
    if data.text_column is None:
        threat = _drop_columns(threat, set(table.columns) - set(data.X.columns))
        threat = match_category_spellings(threat, data.X, collect_categories(data.X))
    if training_options.test is None:
        train, test = _split_rows(
            data, threat, options.seed, requires_time_split=training_options.time is not None
        )
        threat = _declare_undetected_columns(threat, train)
    else:
        train = data
        threat = _declare_undetected_columns(threat, train)
        test = _read_test_set(training_options.test, train, threat, options)
    return TrainingData(threat, train, test, data.notes)


def _read_table(path: Path, options: CommonOptions, text_columns: list[str]) -> pd.DataFrame:
    with treat_errors_as_bad_input(f"Cannot read {path.name}"):
        return read_table(
            path, text_columns=text_columns, expected_columns=[options.label], encoding=options.encoding
        )


def _select_text_columns(
    free_text_columns: list[str], threat: Threat, estimator: BaseEstimator | None
) -> list[str]:
    """Return the columns to read as text, in a table that has other features too."""
    if estimator is not None and hasattr(estimator, "feature_names_in_"):
        return find_text_columns(estimator, list(estimator.feature_names_in_))
    reads_text = estimator is None or has_vectoriser(estimator)
    return free_text_columns if reads_text and covers_text_columns(threat, free_text_columns) else []


def _declare_undetected_columns(threat: Threat, train: LabelledTable) -> Threat:
    """State the kind of the text columns in which `resolve_threat` would not find free text."""
    if train.text_column is not None:
        return threat
    undetected_columns = [
        name
        for name in train.text_columns
        if not is_text_column(train.X[name].to_numpy(object), is_lenient=threat.text_edits is not None)
    ]
    return declare_text_columns(threat, train.X, undetected_columns)


def _collect_constrained_columns(threat: Threat) -> set[Hashable]:
    """Return the columns in the relations and one-hot groups of `threat`, which must not be excluded."""
    columns: set[Hashable] = {name for text in threat.relations for name in Relation(text).column_names}
    return columns.union(*(threat.one_hot or {}).values())


def _drop_columns(threat: Threat, unused_columns: Collection[Hashable]) -> Threat:
    """Remove columns that the model does not read. A threat may name them, since editing has no effect."""
    frozen = [name for name in threat.frozen if name not in unused_columns]
    changes = {name: change for name, change in threat.changes.items() if name not in unused_columns}
    if threat.mutable is None:
        return replace(threat, frozen=frozen)
    if isinstance(threat.mutable, Mapping):
        return replace(threat, frozen=frozen, mutable=changes)
    return replace(threat, frozen=frozen, mutable=[name for name in threat.mutable if name in changes])


def _split_rows(data: LabelledTable, threat: Threat, seed: int, *, requires_time_split: bool) -> Split:
    """Split by time if possible, and otherwise at random. The choice is appended to `data.notes`."""
    if data.times is None:
        return split_randomly(data, seed)
    is_malicious = np.ones(len(data.y), bool)
    if threat.malicious:
        is_malicious = np.isin(data.y, np.array(threat.malicious))
    split = split_by_time(data, is_malicious)
    if split is not None:
        data.notes.append(
            f"The rows are split by time, on column {data.time_column!r}: the latest {len(split.test.y):,} are "
            "the test set. --time names another column, and --random-split turns this off."
        )
        if data.text_columns:
            return Split(
                split.train, _drop_leaked_rows(split.test, split.train, "the latest rows", data.notes)
            )
        return split
    cause = f"Ordered by column {data.time_column!r}, the earlier or the later rows have too few of a class"
    if requires_time_split:
        raise ValueError(f"{cause}: give a --test file, or --random-split instead of --time.")
    data.notes.append(f"{cause}, so the rows are split at random.")
    data.times = None
    return split_randomly(data, seed)


def _read_test_set(path: Path, train: LabelledTable, threat: Threat, options: CommonOptions) -> LabelledTable:
    """Read the --test file with the columns of `train`, without the rows that are copies of training rows."""
    if train.text_column:
        inputs = ModelInputs(takes_text=True, text_column=train.text_column)
    else:
        space = resolve_threat(threat, train.X, train.X)
        assert isinstance(space, TabularSpace | MixedSpace)
        inputs = ModelInputs.from_space(space)
    rows, y = read_labelled_rows(path, inputs, options)
    X = pd.DataFrame({train.text_column: rows}, dtype=object) if train.text_column else rows
    test = LabelledTable(
        X, match_labels(y, np.unique(train.y).tolist()), train.text_column, train.text_columns
    )
    return _drop_leaked_rows(test, train, path.name, train.notes)


def _drop_leaked_rows(
    test: LabelledTable, train: LabelledTable, source: str, notes: list[str]
) -> LabelledTable:
    """Return `test`, which an error calls `source`, without copies of `train` rows. They are counted in `notes`."""
    is_leaked = find_leaked_rows(test, train)
    if is_leaked.all():
        raise ValueError(f"Every row of {source} repeats a training row, so no row remains for the test set.")
    if is_leaked.any():
        notes.append(f"{is_leaked.sum():,} test rows repeat a training row, and are not counted.")
    return test.take_rows(np.flatnonzero(~is_leaked))

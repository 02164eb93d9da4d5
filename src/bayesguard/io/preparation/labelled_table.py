"""Separation of a table into features and labels, without the columns that would inflate test metrics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesguard.io.cells.categories import unify_category_spellings
from bayesguard.io.cells.column_names import find_column, find_columns
from bayesguard.io.preparation.labels import parse_labels
from bayesguard.io.preparation.screening import ExclusionReason, get_exclusion_reason
from bayesguard.io.preparation.text_detection import is_natural_language
from bayesguard.io.preparation.timestamps import parse_times, select_time_column
from bayesguard.utils.typing import Array, FloatArray, IndexArray


@dataclass
class LabelledTable:
    """Features and labels that are ready for training.

    Attributes
    ----------
    X : DataFrame
        The feature columns.
    y : ndarray of shape (row_count,)
        The labels.
    text_column : str or None
        The only column of `X`, if each row is one text.
    text_columns : list of str
        All columns of `X` that hold texts. A missing text is the empty string.
    time_column : str or None
        The column that orders the rows in time. It need not be in `X`.
    times : ndarray of shape (row_count,) or None
        The time of each row. A missing time is -inf, so that a split by time trains on that row.
    excluded_columns : dict of str to ExclusionReason
        The columns that screening removed.
    notes : list of str
        Sentences for the report that describe the preparation.
    """

    X: pd.DataFrame
    y: Array
    text_column: str | None
    text_columns: list[str] = field(default_factory=list)
    time_column: str | None = None
    times: FloatArray | None = None
    excluded_columns: dict[str, ExclusionReason] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_table(
        cls,
        table: pd.DataFrame,
        label_column: str,
        *,
        text_columns: Sequence[str] = (),
        ignored_columns: Sequence[str] = (),
        kept_columns: Sequence[str] = (),
        model_columns: Sequence[str] | None = None,
        time_column: str | None = None,
        select_text_columns: Callable[[list[str]], list[str]] = list,
    ) -> LabelledTable:
        """Extract the labels, and exclude identifiers, times and copies of the label.

        Parameters
        ----------
        table : DataFrame
            The result of `read_table`.
        label_column : str
            The column of labels.
        text_columns : sequence of str, default=()
            Columns of texts to use as the only features. If empty, columns of free text are detected. A single
            one becomes `text_column` if all other remaining columns are constant.
        ignored_columns : sequence of str, default=()
            Columns to drop without a note.
        kept_columns : sequence of str, default=()
            Columns that screening never excludes.
        model_columns : sequence of str or None, default=None
            The input columns of the user's model. They replace the result of screening.
        time_column : str or None, default=None
            The column that orders the rows in time. None detects it.
        select_text_columns : callable, default=list
            Given the columns of free text of a table that has other features too, it returns those to use.

        Raises
        ------
        ValueError
            If a column is unknown, the labels or the times are invalid, or no feature remains.
        """
        label_column = find_column(label_column, table.columns)
        y = parse_labels(table[label_column])
        X = table.drop(
            columns=[label_column, *(find_column(name, table.columns) for name in ignored_columns)]
        )
        kept_columns = [find_column(name, X.columns) for name in kept_columns]
        reasons = _screen_columns(X, y, kept_columns)

        if time_column is None:
            time_column, times = _detect_times(X, reasons)
        else:
            time_column = find_column(time_column, table.columns)
            times = _parse_specified_times(table[time_column])
            if time_column in X.columns and time_column not in kept_columns:
                reasons.setdefault(time_column, ExclusionReason.SPECIFIED_TIME)
        if times is not None:
            times = np.where(np.isnan(times), -np.inf, times)

        free_text_columns = _list_columns_with_reason(reasons, ExclusionReason.FREE_TEXT)
        free_text_columns += [name for name in kept_columns if is_natural_language(X[name].dropna())]
        if model_columns is not None:
            X = X[find_columns(model_columns, X.columns)].set_axis(list(model_columns), axis=1)
            reasons = {}
        if text_columns:
            text_columns = list(dict.fromkeys(find_columns(text_columns, X.columns)))
            X = X[text_columns]
            reasons = {}
            text_column = text_columns[0] if len(text_columns) == 1 else None
        elif text_column := _detect_text_column(X, reasons):
            text_columns = [text_column]
            X = X[text_columns]
        else:
            text_columns = select_text_columns([name for name in X.columns if name in free_text_columns])
        reasons = {name: reason for name, reason in reasons.items() if name not in text_columns}

        notes = [f"Column {name!r} was excluded: it contains {reason}." for name, reason in reasons.items()]
        if text_column is not None:
            notes.append(f"The rows are the texts in column {text_column!r}; no other column is used.")
        elif text_columns:
            notes.append(f"Columns that are read as text: {', '.join(map(repr, text_columns))}.")
        X = _select_features(X, reasons, text_columns)
        return cls(X, y, text_column, text_columns, time_column, times, reasons, notes)

    @property
    def rows(self) -> pd.DataFrame | list[str]:
        """The features in the form that a model accepts."""
        if self.text_column is None:
            return self.X
        return self.X[self.text_column].tolist()

    def take_rows(self, row_indices: IndexArray) -> LabelledTable:
        """Return the rows at `row_indices`, without the notes and the excluded columns."""
        X = self.X.iloc[row_indices].reset_index(drop=True)
        times = None if self.times is None else self.times[row_indices]
        return LabelledTable(
            X, self.y[row_indices], self.text_column, self.text_columns, self.time_column, times
        )

    def replace_texts(self, table: pd.DataFrame) -> None:
        """Replace the texts by those in `table`, which has the same rows."""
        for name in self.text_columns:
            self.X[name] = table[find_column(name, table.columns)].fillna("")


def _screen_columns(X: pd.DataFrame, y: Array, kept_columns: Sequence[str]) -> dict[str, ExclusionReason]:
    class_indices = np.unique(y, return_inverse=True)[1]  # faster to compare than string labels
    return {
        name: reason
        for name, column in X.items()
        if name not in kept_columns and (reason := get_exclusion_reason(column, class_indices))
    }


def _list_columns_with_reason(reasons: dict[str, ExclusionReason], reason: ExclusionReason) -> list[str]:
    return [name for name in reasons if reasons[name] is reason]


def _detect_times(
    X: pd.DataFrame, reasons: dict[str, ExclusionReason]
) -> tuple[str, FloatArray] | tuple[None, None]:
    """Return the name and the values of the time column, which is one of the excluded columns."""
    dates = X[_list_columns_with_reason(reasons, ExclusionReason.DATES)]
    counters = X[_list_columns_with_reason(reasons, ExclusionReason.TIME_COUNTER)]
    return select_time_column(dates, counters) or (None, None)


def _parse_specified_times(column: pd.Series) -> FloatArray:
    times = parse_times(column)
    if np.isnan(times).mean() > 0.5:
        raise ValueError(f"--time names column {column.name!r}, which contains neither dates nor numbers.")
    return times


def _detect_text_column(X: pd.DataFrame, reasons: dict[str, ExclusionReason]) -> str | None:
    """Return the only column of free text, if every column that is not excluded is constant."""
    text_columns = _list_columns_with_reason(reasons, ExclusionReason.FREE_TEXT)
    remaining_columns = (X[name] for name in X.columns if name not in reasons)
    if len(text_columns) == 1 and all(column.nunique(dropna=False) == 1 for column in remaining_columns):
        return text_columns[0]
    return None


def _select_features(
    X: pd.DataFrame, reasons: dict[str, ExclusionReason], text_columns: Sequence[str]
) -> pd.DataFrame:
    """Drop the excluded columns, fill the missing texts, and unify the spellings of the categories."""
    X = X.loc[:, ~X.columns.isin(list(reasons))]
    if not X.shape[1]:
        descriptions = {name: reason.value for name, reason in reasons.items()}
        raise ValueError(
            "No feature column remains; name a column of texts with --text, or keep a column with --keep. "
            f"Excluded: {descriptions}."
        )
    string_columns = {
        name: column.fillna("") if name in text_columns else unify_category_spellings(column)
        for name, column in X.items()
        if column.dtype == object or name in text_columns
    }
    return X.assign(**string_columns)

"""Detection and parsing of dates, Unix times and time counters, and selection of the column that orders rows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.typing import FloatArray, IndexArray

DATE_PATTERN = (
    r"([a-z]{3,9},? )?"  # weekday
    r"(\d{1,4}[-/. 年] ?(\d{1,2}|[a-z]{3,9})[-/. 月] ?\d{1,4}日?|[a-z]{3,9}\.? \d{1,2},? \d{4})"
    r"(,?[ t:]\d.*)?"  # time of day
)
TIMESTAMP_TOKENS = {"timestamp", "datetime", "epoch", "unixtime", "unix", "ts"}
TIME_UNIT_TOKENS = {"seconds", "day", "week", "month", "step", "tick"}
TIME_TOKENS = TIMESTAMP_TOKENS | TIME_UNIT_TOKENS | {"time", "date", "dt", "at", "elapsed", "clock"}
COUNTER_NAME = re.compile(r"((event|transaction|txn|tx) )?(time|dt|step|tick)")
QUANTITY_TOKENS = {"age", "amount", "amt", "balance", "length", "price", "score", "size", "value"}
# Dates of the customer or the card, which are unrelated to the time of the row.
ATTRIBUTE_DATE_NAME = re.compile(r"birth|\bdob\b|expir|sign ?up|regist|joined|open|since|issued")

SECONDS_PER_DAY = 86_400
MIN_UNIX_TIME = 9.4e8  # about the year 2000
MAX_UNIX_TIME = 2.2e9  # the year 2039
UNIX_TICK_RATES = (1, 1e3, 1e6, 1e9)  # ticks per second
MAX_SPAN_SECONDS = 30 * 365 * SECONDS_PER_DAY
MIN_COUNTER_ROW_COUNT = 50
MIN_VALID_FRACTION = 0.9  # of the cells of a time column
FORMAT_SAMPLE_SIZE = 300


class _DateFormat(NamedTuple):
    """The `format` and `dayfirst` arguments of `pandas.to_datetime`."""

    pattern: str
    is_day_first: bool


def tokenise_name(name: Hashable) -> list[str]:
    """Return the lowercase tokens of a column name in snake case, camel case or with any other separator."""
    return [token.lower() for token in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", str(name))]


def has_time_name(name: Hashable) -> bool:
    return not TIME_TOKENS.isdisjoint(tokenise_name(name))


def compute_uniformity(values: FloatArray) -> float:
    """Return the correlation of the sorted `values` with their ranks, which is 1 for a uniform spacing."""
    return float(np.corrcoef(np.sort(values), np.arange(len(values)))[0, 1])


def is_date_column(column: pd.Series) -> bool:
    """Return whether `column` contains datetimes, date strings, Unix times or integers such as 20240131."""
    if column.dtype.kind == "M":
        return True
    values = column.dropna()
    if column.dtype.kind not in "iuf":
        return bool(values.iloc[:1000].astype(str).str.fullmatch(DATE_PATTERN, case=False).mean() > 0.9)
    return _detect_unix_tick_rate(values) is not None or _is_compact_date(values)


def is_time_counter(column: pd.Series, class_indices: IndexArray) -> bool:
    """Return whether `column` measures elapsed time, such as the seconds since the first row.

    Parameters
    ----------
    column : Series
        Any column. Its name is evidence too.
    class_indices : ndarray of shape (row_count,)
        The class of each row. Files are often concatenated by class, and are then sorted only within each.
    """
    if column.dtype.kind not in "iuf" or column.count() < MIN_COUNTER_ROW_COUNT or column.nunique() < 5:
        return False
    tokens = tokenise_name(column.name)
    values = column.dropna()
    is_uniform = values.nunique() >= 20 and compute_uniformity(values.to_numpy()) > 0.97
    if has_time_name(column.name):
        if tokens[-1] in TIMESTAMP_TOKENS and values.nunique() >= MIN_COUNTER_ROW_COUNT:
            return True
        is_time_of_day = tokens[-1] == "time" and values.max() <= SECONDS_PER_DAY
        if is_uniform and COUNTER_NAME.fullmatch(" ".join(tokens)) and not is_time_of_day:
            return True  # even in a shuffled file
        values_by_class = values.groupby(class_indices[column.notna()])
        return all(_is_sorted(class_values) for _, class_values in values_by_class)
    if not (is_uniform and _is_sorted(values) and QUANTITY_TOKENS.isdisjoint(tokens)):
        return False
    # Events arrive at a constant rate, but at irregular intervals. A sorted feature or a grid does not.
    intervals = np.abs(np.diff(values.to_numpy(float)))
    return compute_uniformity(values.to_numpy()) > 0.99 and intervals.std() > 0.1 * intervals.mean()


def parse_times(column: pd.Series) -> FloatArray:
    """Return numbers that order the rows in time: seconds for dates, and NaN for a missing or invalid cell."""
    if column.dtype.kind in "iuf":
        values = column.dropna()
        if not _is_compact_date(values):
            return column.to_numpy(float) / (_detect_unix_tick_rate(values) or 1)
        column = column.astype("Int64")
    codes, distinct_values = pd.factorize(column)
    dates = (
        pd.Series(distinct_values.astype(str)).str.replace("[年月]", "-", regex=True).str.replace("日", "")
    )
    if not len(dates):
        return np.full(len(column), np.nan)
    with warnings.catch_warnings(action="ignore"):
        seconds = _convert_to_seconds(dates, _detect_date_format(dates))
    return np.append(seconds, np.nan)[codes]  # the code -1 selects the NaN


def select_time_column(dates: pd.DataFrame, counters: pd.DataFrame) -> tuple[str, FloatArray] | None:
    """Select the column that most likely records when each row occurred.

    Parameters
    ----------
    dates : DataFrame
        The columns that satisfy `is_date_column`.
    counters : DataFrame
        The columns that satisfy `is_time_counter`.

    Returns
    -------
    tuple of (str, ndarray) or None
        The name of the column and the result of `parse_times`, or None if no column qualifies.
    """
    times_by_name = {}
    priorities = {}
    for is_date, table in ((True, dates), (False, counters)):
        for name, column in table.items():
            if ATTRIBUTE_DATE_NAME.search(" ".join(tokenise_name(name))):
                continue
            times = parse_times(column)
            valid_times = pd.Series(times).dropna()
            if len(valid_times) < MIN_VALID_FRACTION * len(times) or valid_times.nunique() < 2:
                continue
            if not is_date or valid_times.max() - valid_times.min() < MAX_SPAN_SECONDS:
                times_by_name[name] = times
                # An event is later than the dates of its account, such as the first purchase.
                priorities[name] = (_is_sorted(valid_times), is_date, valid_times.mean())
    if not priorities:
        return None
    best_name = max(priorities, key=priorities.__getitem__)
    return str(best_name), times_by_name[best_name]


def _detect_date_format(dates: pd.Series) -> _DateFormat:
    """Return ISO 8601 if it parses enough of `dates`, and otherwise the best of pandas' guesses."""
    sample = dates.iloc[select_spaced_indices(len(dates), FORMAT_SAMPLE_SIZE)]

    def measure_misfit(date_format: _DateFormat) -> tuple[int, float]:
        """Return the failure count and the time span. Swapping day and month increases one of them."""
        seconds = _convert_to_seconds(sample, date_format)
        return int(np.isnan(seconds).sum()), float(np.nanmax(seconds) - np.nanmin(seconds))

    iso_format = _DateFormat("ISO8601", is_day_first=False)
    failure_count, _ = measure_misfit(iso_format)
    if failure_count <= (1 - MIN_VALID_FRACTION) * len(sample):
        return iso_format
    candidates = [
        _DateFormat(pattern, is_day_first)
        for is_day_first in (True, False)
        if (pattern := guess_datetime_format(dates[0], dayfirst=is_day_first)) is not None
    ]
    candidates += [_DateFormat("mixed", is_day_first) for is_day_first in (True, False)]
    return min(candidates, key=measure_misfit)


def _convert_to_seconds(dates: pd.Series, date_format: _DateFormat) -> FloatArray:
    timestamps = pd.to_datetime(
        dates, format=date_format.pattern, dayfirst=date_format.is_day_first, errors="coerce", utc=True
    )
    return (timestamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _is_sorted(values: pd.Series) -> bool:
    return bool(values.is_monotonic_increasing or values.is_monotonic_decreasing)


def _detect_unix_tick_rate(values: pd.Series) -> float | None:
    """Return the ticks per second if `values` are Unix times, and None otherwise."""
    distinct_count = values.nunique()
    is_mostly_distinct = len(values) >= MIN_COUNTER_ROW_COUNT and distinct_count > len(values) / 2
    if distinct_count < 2 or not (has_time_name(values.name) or is_mostly_distinct):
        return None
    for tick_rate in UNIX_TICK_RATES:
        if MIN_UNIX_TIME * tick_rate <= values.min() <= values.max() <= MAX_UNIX_TIME * tick_rate:
            return tick_rate
    return None


def _is_compact_date(values: pd.Series) -> bool:
    """Return whether `values` are integers of the form YYYYMMDD."""
    if values.nunique() < 2 or not 1900_00_00 < values.min() <= values.max() < 2100_00_00:
        return False
    if (values % 1).any():
        return False
    months = values // 100 % 100
    days = values % 100
    return bool(months.between(1, 12).all() and days.between(1, 31).all())

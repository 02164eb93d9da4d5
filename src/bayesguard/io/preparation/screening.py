"""Detection of the columns that a model must not learn from, since their meaning changes in new rows."""

from __future__ import annotations

import re
from enum import StrEnum

import numpy as np
import pandas as pd

from bayesguard.io.preparation.text_detection import is_natural_language
from bayesguard.io.preparation.timestamps import (
    compute_uniformity,
    has_time_name,
    is_date_column,
    is_time_counter,
    tokenise_name,
)
from bayesguard.threat.mixed.resolve import is_text_column
from bayesguard.utils.typing import IndexArray

ENTITIES = (
    "account|acct|acc|card|cc|client|cust|customer|device|invoice|member|merchant|order|payee|payer|phone"
    "|policy|receiver|recipient|seller|sender|serial|session|shop|store|terminal|transaction|txn|tx|user|vendor"
)
KEY_SUFFIXES = "id|no|nr|nbr|num|number|key|ref|code|idx|hash"
# Both patterns are matched against the tokens of a name, joined by spaces.
KEY_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid|iban|msisdn|({ENTITIES}) ?({KEY_SUFFIXES}))|id [a-z]+|({ENTITIES}) (id|no|key) \d+"
)
ENTITY_NAME = re.compile(rf"({ENTITIES})|(.* )?index|unnamed.*")
CATEGORY_TOKENS = {"type", "category", "status", "country", "group", "class", "level", "mcc", "currency"}

MIN_UNNAMED_FILL_FRACTION = 0.05
MIN_NAMED_KEY_COUNT = 11  # a column with fewer distinct values is categorical
MIN_UNNAMED_KEY_COUNT = 30
MIN_STRING_KEY_ROW_COUNT = 20
MIN_ROW_NUMBER_COUNT = 50
KEY_UNIFORMITY = 0.98  # of the distinct values of a key
MIN_ROWS_PER_CLASS = 5  # fewer rows can agree with a column by chance
LABEL_COPY_TOLERANCE = 0.002  # allowed mismatches, as a fraction of the rows outside the majority class
MAX_LABEL_COPY_VALUE_COUNT = 1000
MAX_NUMERIC_LABEL_COPY_VALUE_COUNT = 30


class ExclusionReason(StrEnum):
    """The content that excludes a column. Each value completes the phrase "it contains"."""

    EMPTY = "almost no values"
    DATES = "dates"
    TIME_COUNTER = "a running time counter"
    SPECIFIED_TIME = "the time"
    FREE_TEXT = "free text"
    IDENTIFIERS = "identifiers"
    LABEL_COPY = "a copy of the label"


def get_exclusion_reason(column: pd.Series, class_indices: IndexArray) -> ExclusionReason | None:
    """Return the reason to exclude `column` from the features, or None to keep it.

    `ExclusionReason.FREE_TEXT` applies only if the model or the threat cannot take text.

    Parameters
    ----------
    column : Series
        A column from `read_table`. Its name is evidence too.
    class_indices : ndarray of shape (row_count,)
        The class of each row.
    """
    values = column.dropna()
    is_unnamed = str(column.name).startswith("unnamed ")
    if not len(values) or (is_unnamed and len(values) < MIN_UNNAMED_FILL_FRACTION * len(column)):
        return ExclusionReason.EMPTY
    is_numeric = _is_numeric(column)
    is_named_key = _is_named_key(values)
    # Keys of ten digits lie in the range of Unix times.
    if is_date_column(column) and not (is_numeric and is_named_key and not has_time_name(column.name)):
        return ExclusionReason.DATES
    is_free_text = is_natural_language(values)
    if _is_label_copy(column, class_indices, is_free_text=is_free_text):
        return ExclusionReason.LABEL_COPY
    if is_free_text:
        return ExclusionReason.FREE_TEXT
    if is_named_key or (not is_numeric and is_text_column(values.to_numpy(object), is_lenient=True)):
        return ExclusionReason.IDENTIFIERS
    if not is_numeric:
        is_key = len(values) >= MIN_STRING_KEY_ROW_COUNT and values.nunique() > len(values) / 2
        return ExclusionReason.IDENTIFIERS if is_key else None
    if is_time_counter(column, class_indices):
        return ExclusionReason.TIME_COUNTER
    if (values % 1).any():
        return None
    is_row_number = (
        len(values) >= MIN_ROW_NUMBER_COUNT and values.is_unique and values.is_monotonic_increasing
    )
    if is_row_number or _is_repeated_key(values, class_indices[column.notna()]):
        return ExclusionReason.IDENTIFIERS
    return None


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def _is_named_key(values: pd.Series) -> bool:
    """Return whether the column has the name of a key or an entity, and enough distinct values to be one."""
    if _is_numeric(values) and (values % 1).any():
        return False
    tokens = tokenise_name(values.name)
    distinct_count = values.nunique()
    is_mostly_distinct = distinct_count > len(values) / 2
    if KEY_NAME.fullmatch(" ".join(tokens)):
        is_categorical = distinct_count < MIN_NAMED_KEY_COUNT or not CATEGORY_TOKENS.isdisjoint(tokens)
        return is_mostly_distinct or not is_categorical
    if _is_numeric(values) and ENTITY_NAME.fullmatch(" ".join(tokens)):
        is_uniform = (
            distinct_count >= MIN_UNNAMED_KEY_COUNT and compute_uniformity(values.unique()) > KEY_UNIFORMITY
        )
        return is_mostly_distinct or (is_uniform and "index" not in tokens)
    return False


def _is_repeated_key(values: pd.Series, class_indices: IndexArray) -> bool:
    """Return whether the integer `values` repeat, and identify entities instead of measuring a quantity.

    The labels of rows with the same key are correlated, whereas those of adjacent keys are not.
    """
    keys, key_indices, key_counts = np.unique(values.to_numpy(), return_inverse=True, return_counts=True)
    if not MIN_UNNAMED_KEY_COUNT <= len(keys) <= len(values) * 2 / 3 or keys[0] < 0:
        return False
    if compute_uniformity(values.to_numpy()) < 0.95 or compute_uniformity(keys) < KEY_UNIFORMITY:
        return False
    is_minority = class_indices != pd.Series(class_indices).mode()[0]
    if not is_minority.any():
        return False

    residuals = (is_minority - is_minority.mean()) / is_minority.std()
    residual_sums = np.bincount(key_indices, residuals)
    same_key_pair_count = (key_counts * (key_counts - 1)).sum()
    same_key_correlation = ((residual_sums**2).sum() - (residuals**2).sum()) / same_key_pair_count
    adjacent_pair_count = (key_counts[1:] * key_counts[:-1]).sum()
    adjacent_correlation = (residual_sums[1:] * residual_sums[:-1]).sum() / adjacent_pair_count
    min_correlation = max(0.05, 3 * adjacent_correlation, 7 / np.sqrt(same_key_pair_count))
    repeated_minority_key_count = (np.bincount(key_indices, is_minority) > 1).sum()
    if same_key_correlation > min_correlation and repeated_minority_key_count >= 3:
        return True

    # Long numbers of a fixed width that repeat although they are sparse, such as card numbers.
    is_fixed_width = keys[0] >= 1e5 and len(str(int(keys[0]))) == len(str(int(keys[-1])))
    is_sparse = keys[-1] - keys[0] > 20 * len(keys) and np.mean(keys % 10 == 0) < 0.5
    return bool(is_fixed_width and is_sparse and adjacent_correlation < 0.05)


def _is_label_copy(column: pd.Series, class_indices: IndexArray, *, is_free_text: bool) -> bool:
    """Return whether `column` recodes, refines or coarsens the label. A missing cell counts as a value.

    Free text normally determines the class, so it is a copy only if one value marks the majority class.
    """
    _, class_codes, class_counts = np.unique(class_indices, return_inverse=True, return_counts=True)
    value_codes, distinct_values = pd.factorize(column, use_na_sentinel=False)
    row_count = len(class_indices)
    value_count = len(distinct_values)
    minority_count = row_count - class_counts.max()
    if minority_count < MIN_ROWS_PER_CLASS or row_count < 4 * MIN_ROWS_PER_CLASS or value_count < 2:
        return False
    max_mismatch_count = int(LABEL_COPY_TOLERANCE * minority_count)

    # One value marks the majority class, as 0 does in a column of fraud scenarios or of losses.
    is_majority = class_codes == class_counts.argmax()
    majority_value_code = np.bincount(value_codes[is_majority]).argmax()
    if ((value_codes == majority_value_code) != is_majority).sum() <= max_mismatch_count:
        return True
    if (
        is_free_text
        or value_count * MIN_ROWS_PER_CLASS > row_count
        or value_count > MAX_LABEL_COPY_VALUE_COUNT
    ):
        return False

    contingency = np.zeros((value_count, len(class_counts)), int)
    np.add.at(contingency, (value_codes, class_codes), 1)
    mismatches_per_class = class_counts - contingency.max(axis=0)
    class_determines_value = mismatches_per_class.sum() <= max_mismatch_count
    if class_determines_value and len(set(contingency.argmax(axis=0))) > 1:
        non_modal_count = row_count - contingency.sum(axis=1).max()
        return non_modal_count >= max(MIN_ROWS_PER_CLASS, 0.05 * minority_count)
    value_determines_class = row_count - contingency.max(axis=1).sum() <= max_mismatch_count
    if not value_determines_class:
        return False
    # A number that separates the classes with several values on each side is a strong feature, not a copy.
    has_constant_class = bool((mismatches_per_class == 0).any())
    return not _is_numeric(column) or (
        has_constant_class and value_count <= MAX_NUMERIC_LABEL_COPY_VALUE_COUNT
    )

"""Exclusion of identifiers, times and copies of the label from the features."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesguard.io.preparation.screening import ExclusionReason, get_exclusion_reason
from bayesguard.io.preparation.timestamps import parse_times

ROW_COUNT = 3000


@pytest.fixture(scope="module")
def sample():
    """Return independent columns: 300 repeated keys, rare labels, normal noise and sorted seconds."""
    rng = np.random.default_rng(0)
    keys = rng.integers(300, size=ROW_COUNT)
    y = (rng.random(ROW_COUNT) < 0.05).astype(int)
    noise = rng.normal(size=ROW_COUNT)
    seconds = np.sort(rng.integers(200_000, size=ROW_COUNT))
    return SimpleNamespace(
        keys=keys, y=y, noise=noise, seconds=seconds, shuffled_seconds=rng.permutation(seconds)
    )


def screen_column(name, values, y):
    return get_exclusion_reason(pd.Series(values, name=name), y)


@pytest.mark.parametrize(
    "name",
    ["CUSTOMER_ID", "terminalId", "account_no", "Card Number", "cc_num", "userid", "id_client", "merchant"],
)
def test_repeated_key_is_excluded_by_name(name, sample):
    assert screen_column(name, sample.keys, sample.y) == ExclusionReason.IDENTIFIERS


@pytest.mark.parametrize(
    "name",
    ["paid", "fluid", "PAID", "is_valid", "number_of_accounts", "CUSTOMER_ID_NB_TX", "merchant_category_id"],
)
def test_feature_with_a_key_like_name_is_kept(name, sample):
    assert screen_column(name, sample.keys, sample.y) is None


@settings(max_examples=15)
@given(seed=st.integers(0, 10_000))
def test_unnamed_key_is_distinguished_from_a_quantity(sample, seed):
    rng = np.random.default_rng(seed)
    y_by_key = np.isin(sample.keys, rng.choice(300, 15)).astype(int)
    card_numbers = rng.integers(10**9, 10**10, 300)[sample.keys]
    y_by_magnitude = (sample.keys + 20 * rng.normal(size=ROW_COUNT) > 280).astype(int)
    assert screen_column("c1", sample.keys, y_by_key) == ExclusionReason.IDENTIFIERS
    assert screen_column("c2", card_numbers, sample.y) == ExclusionReason.IDENTIFIERS
    assert screen_column("c3", sample.keys, y_by_magnitude) is None
    assert screen_column("c4", sample.keys, rng.permutation(sample.y)) is None
    assert screen_column("c5", 100_000 + 1000 * sample.keys, sample.y) is None


LABEL_COPIES = {
    "identical": lambda sample: sample.y,
    "inverted": lambda sample: 1 - sample.y,
    "renamed": lambda sample: np.where(sample.y, "chargeback", "settled"),
    "scenario": lambda sample: sample.y * (1 + sample.keys % 3),
    "loss": lambda sample: sample.y * np.exp(sample.noise),
    "missing_if_benign": lambda sample: np.where(sample.y, 1 + sample.keys % 3, np.nan),
    "refined": lambda sample: np.array(["home", "work", "phishing", "scam"])[2 * sample.y + sample.keys % 2],
}
STRONG_OR_SORTED_FEATURES = {
    "false_positives": lambda sample: sample.y ^ (sample.keys < 2),
    "false_negatives": lambda sample: sample.y * (sample.keys > 15),
    "separating_real": lambda sample: sample.noise + 20 * sample.y,
    "separating_integer": lambda sample: (sample.noise + 20 * sample.y).round(),
    "sorted": lambda sample: np.sort(np.exp(sample.noise)),
}


@pytest.mark.parametrize("case", LABEL_COPIES)
def test_label_copy_is_excluded(case, sample):
    assert screen_column("c", LABEL_COPIES[case](sample), sample.y) == ExclusionReason.LABEL_COPY


def test_coarser_label_is_excluded(sample):
    y = sample.keys % 4
    assert screen_column("c", y > 1, y) == ExclusionReason.LABEL_COPY


@pytest.mark.parametrize("case", STRONG_OR_SORTED_FEATURES)
def test_strong_or_sorted_feature_is_kept(case, sample):
    assert screen_column("c", STRONG_OR_SORTED_FEATURES[case](sample), sample.y) is None


@pytest.mark.parametrize(
    ("name", "make_values", "expected"),
    [
        ("Time", lambda sample: sample.seconds, ExclusionReason.TIME_COUNTER),
        ("step", lambda sample: sample.seconds // 20_000, ExclusionReason.TIME_COUNTER),
        ("c", lambda sample: sample.seconds[::-1] / 7, ExclusionReason.TIME_COUNTER),
        ("c", lambda sample: 1_700_000_000 + sample.shuffled_seconds, ExclusionReason.DATES),
        ("created", lambda sample: (1_700_000_000 + sample.seconds) * 1000, ExclusionReason.DATES),
        ("c", lambda sample: 20240101 + sample.keys % 28, ExclusionReason.DATES),
        ("c", lambda sample: np.arange(ROW_COUNT), ExclusionReason.IDENTIFIERS),
        ("response_time", lambda sample: sample.shuffled_seconds, None),
        ("Time", lambda sample: sample.shuffled_seconds, ExclusionReason.TIME_COUNTER),
        ("time", lambda sample: sample.shuffled_seconds % 86_400, None),
        ("amount", lambda sample: sample.seconds / 100, None),
        ("c", lambda sample: np.arange(ROW_COUNT) / 100, None),
        ("order_id", lambda sample: 1_000_000_000 + sample.seconds, ExclusionReason.IDENTIFIERS),
        ("day", lambda sample: sample.keys % 7, None),
    ],
)
def test_numeric_time_is_distinguished_from_keys_and_features(name, make_values, expected, sample):
    assert screen_column(name, make_values(sample), sample.y) == expected


@pytest.mark.parametrize("day_count", [10, 400])
@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%y",
        "%b %d, %Y",
        "%d-%b-%Y",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%Y年%m月%d日",
    ],
)
def test_dates_are_detected_and_parsed_in_any_format(date_format, day_count):
    days = np.random.default_rng(0).permutation(day_count)
    dates = pd.Timestamp("2023-03-01") + pd.to_timedelta(days, "D")
    column = pd.Series(dates.strftime(date_format), dtype=object)
    assert get_exclusion_reason(column, days % 2) == ExclusionReason.DATES
    times = parse_times(column)
    assert np.array_equal((times - times.min()) / 86_400, days)

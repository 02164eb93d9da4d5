"""Random tables with unusual dtypes, scales, categories and missing values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from fuzzing.sampling import choose_option

CATEGORY_NAMES = ["web", "Zürich", "phone", "東京", "shop", "007", "é", "a b", "Ωmega"]
GROUP_NAME = "colour"
GROUP_COLUMNS = ["is_red", "is_green", "is_blue"]
DERIVED_NAME = "total"  # the sum of x0 and x1
FRAME_CONTAINERS = ("pandas", "polars")
MISSING_PROBABILITY = 0.15  # per cell, in a column that has missing values
MAX_FEW_CATEGORIES = 9


@dataclass
class Table:
    """Labelled rows. In `frame` the one-hot group is the single column `GROUP_NAME`."""

    frame: pd.DataFrame
    y: np.ndarray
    kinds: dict[str, str]  # "binary", "code", "real", "text", "group" or "derived"
    container: str  # what the model takes: "pandas", "polars", "array", "sparse" or "list" (of texts)
    dtype: type | None  # of an array or a sparse matrix

    @property
    def class_count(self):
        return self.y.max() + 1

    @property
    def has_column_names(self):
        return self.container in FRAME_CONTAINERS

    @property
    def input_names(self):
        """The columns that the model takes, with the one-hot group expanded."""
        return [column for name in self.kinds for column in (GROUP_COLUMNS if name == GROUP_NAME else [name])]

    def get_column_key(self, name):
        """Return the name or index by which a threat or a transformer refers to an input column."""
        return name if self.has_column_names else self.input_names.index(name)

    def convert_frame(self, frame):
        """Return rows in the form of `self.frame` as the model takes them."""
        if GROUP_NAME in frame:
            indicators = {name: (frame[GROUP_NAME] == name) * 1 for name in GROUP_COLUMNS}
            frame = frame.assign(**indicators)[self.input_names]
        if self.container == "pandas":
            return frame
        if self.container == "polars":
            return pl.from_pandas(frame)
        values = frame.to_numpy(dtype=float)
        if np.dtype(self.dtype).kind == "f" or np.array_equal(values, values.astype(self.dtype)):
            values = values.astype(self.dtype)
        return sparse.csr_matrix(values) if self.container == "sparse" else values

    def restore_frame(self, X):
        """Invert `convert_frame`, except for the dtypes."""
        if self.container == "polars":
            X = X.to_pandas()
        elif self.container != "pandas":
            X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=self.input_names)
        if GROUP_NAME in self.kinds:
            indicators = X[GROUP_COLUMNS]
            X = X.assign(
                **{GROUP_NAME: indicators.idxmax(axis=1).where(indicators.sum(axis=1) == 1, "invalid")}
            )
        return X


def generate_table(rng):
    """Return a table of two to five random columns, sometimes with a one-hot group and a derived column."""
    container = choose_option(rng, ["pandas"] * 6 + ["array"] * 3 + ["sparse", "polars"])
    kind_options = ["binary", "code", "code", "real", "real", "real"]
    if container in FRAME_CONTAINERS:
        kind_options += ["text"] * 3
    row_count = choose_option(rng, [80, 150, 400])
    kinds = {f"x{index}": choose_option(rng, kind_options) for index in range(rng.integers(2, 6))}
    frame = pd.DataFrame({name: COLUMN_GENERATORS[kind](rng, row_count) for name, kind in kinds.items()})
    dtype = None
    if container not in FRAME_CONTAINERS:
        dtypes = [np.float64, np.float64, np.float32]
        if container == "array" and (frame.astype(float) % 1 == 0).all(axis=None):
            dtypes += [np.int64] * 3
        dtype = choose_option(rng, dtypes)
        frame = frame.astype(dtype)
    elif container == "polars":
        frame = frame.astype({name: "str" for name, kind in kinds.items() if kind == "text"})
    if rng.random() < 0.1:
        kinds[GROUP_NAME] = "group"
        frame[GROUP_NAME] = rng.choice(GROUP_COLUMNS, row_count)
    is_summable = all(frame[name].dtype == float and frame[name].notna().all() for name in ("x0", "x1"))
    if is_summable and "text" not in (kinds["x0"], kinds["x1"]) and rng.random() < 0.3:
        kinds[DERIVED_NAME] = "derived"
        frame[DERIVED_NAME] = frame["x0"] + frame["x1"]
    return Table(frame, generate_labels(rng, frame, kinds), kinds, container, dtype)


def generate_labels(rng, frame, kinds, dominance_probability=0.5):
    """Return labels to which each column contributes a trend, or an effect per category.

    With `dominance_probability`, one category of a column, or its missing value, decides the label.
    """
    class_count = choose_option(rng, [2, 2, 2, 3])
    scores = rng.normal(size=(len(frame), class_count)) * choose_option(rng, [0.05, 0.5])
    for name, kind in kinds.items():
        codes, categories = pd.factorize(frame[name])
        has_many_categories = len(categories) > MAX_FEW_CATEGORIES
        if kind in ("text", "group") or (kind == "code" and rng.random() < 0.5):
            effects = rng.normal(size=(len(categories) + 1, class_count))
            scores += effects[codes] * (0.1 if has_many_categories else 1)
        else:
            ranks = frame[name].astype(float).rank(pct=True).fillna(0.5)
            scores += np.outer(ranks * 4 - 2, rng.normal(size=class_count))
        if (codes < 0).any():
            dominant_code = -1
        else:
            counts = np.bincount(codes)
            dominant_code = counts.argmax() if has_many_categories else counts.argmin()
        if rng.random() < dominance_probability:
            scores[codes == dominant_code, rng.integers(class_count)] += 8
    y = (scores - np.median(scores, axis=0)).argmax(axis=1)
    y[: 3 * class_count] = np.tile(np.arange(class_count), 3)  # every class has rows
    return y


def draw_category_indices(rng, category_count, row_count):
    """Draw a category per row. Among few categories one is rare; among many, the first is common enough to learn."""
    weights = np.ones(category_count)
    if category_count > MAX_FEW_CATEGORIES:
        weights[0] = category_count / 5
    else:
        weights[rng.integers(category_count)] = 0.15
    return rng.choice(category_count, row_count, p=weights / weights.sum())


def _draw_missing_mask(rng, row_count):
    return rng.random(row_count) < MISSING_PROBABILITY


def _generate_binary_column(rng, row_count):
    column = pd.Series(rng.random(row_count) < rng.uniform(0.2, 0.8))
    return column.astype(choose_option(rng, [bool, np.int8, int, float]))


def _generate_code_column(rng, row_count):
    code_sets = [[0, 1, 2], [1, 2, 3, 4], [1, 5, 9], [-1, 0, 1, 2], [-3, 0, 40], range(100), range(-1, 120)]
    code_sets.append(range(2**24, 2**24 + 6))  # float32 cannot represent every one
    codes = np.array(choose_option(rng, code_sets))
    dtypes = [np.int64, np.int64, float]
    if codes.max() < 128:
        dtypes += [np.int8, np.int16, np.float32, "Int64"]
    values = codes[draw_category_indices(rng, len(codes), row_count)]
    column = pd.Series(values).astype(choose_option(rng, dtypes))
    if column.dtype.kind == "f" and rng.random() < 0.4:
        return column.mask(_draw_missing_mask(rng, row_count))
    return column


def _generate_real_column(rng, row_count):
    distribution = choose_option(rng, ["normal", "skewed", "skewed", "zero_inflated", "rounded"])
    values = (
        rng.normal(size=row_count) if distribution == "normal" else np.expm1(rng.uniform(0, 4, row_count))
    )
    if distribution == "zero_inflated":
        values *= rng.random(row_count) < 0.6
    if distribution == "rounded":
        values = rng.integers(1, 8, row_count) / 10
    scale = choose_option(rng, [1, 1, 1, 1, 1e-6, 1e3, 1e4, 1e9])
    offset = choose_option(rng, [0] * 6 + [100.5])
    column = pd.Series(values * scale + offset).astype(choose_option(rng, [float, float, float, np.float32]))
    return column.mask(_draw_missing_mask(rng, row_count)) if rng.random() < 0.3 else column


def _generate_text_column(rng, row_count):
    categories = rng.permutation(CATEGORY_NAMES)[: rng.integers(2, 6)].tolist()
    if rng.random() < 0.35:
        first_category = choose_option(rng, CATEGORY_NAMES)
        city_count = choose_option(rng, [20, 60, 150])
        categories = [first_category, *(f"City{index:03}" for index in range(city_count))]
    dtype = choose_option(rng, [object, object, "str", "category", "category"])
    if dtype == "category" and rng.random() < 0.25:
        categories = (rng.permutation(len(categories)) * 3 - 2).tolist()
    values = np.array(categories, dtype=object)[draw_category_indices(rng, len(categories), row_count)]
    if rng.random() < 0.3:
        missing_marker = choose_option(rng, [None, np.nan])
        values[_draw_missing_mask(rng, row_count)] = missing_marker
    if dtype == "category":
        dtype_categories = choose_option(rng, [sorted(categories), categories[::-1]])
        return pd.Series(pd.Categorical(values, categories=dtype_categories))
    return pd.Series(values, dtype=object if dtype is object else None)


COLUMN_GENERATORS = {
    "binary": _generate_binary_column,
    "code": _generate_code_column,
    "real": _generate_real_column,
    "text": _generate_text_column,
}

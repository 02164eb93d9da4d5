"""Reading of a table file into the rows that a fitted model accepts, with columns matched by name."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import pandas as pd
from sklearn.compose import ColumnTransformer

from bayesguard.io.cells.categories import unify_category_spellings
from bayesguard.io.cells.column_names import find_column, find_columns
from bayesguard.io.cells.conversion import convert_to_texts
from bayesguard.io.tables import read_chunks
from bayesguard.models.adapters.registry import get_adapter, get_feature_names
from bayesguard.models.categories import cast_native_categories, get_known_categories, get_text_columns
from bayesguard.models.target_model import TargetModel
from bayesguard.persistence.traversal import iterate_components
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import Rows

ColumnKey = TypeVar("ColumnKey", bound=Hashable)  # a name or a position


@dataclass(kw_only=True)
class ModelInputs:
    """The input columns of a fitted model, as far as the model records them.

    Attributes
    ----------
    takes_text : bool
        Whether each row is one text.
    text_column : str or None
        The column of those texts, if it is known.
    column_names : list of str or None
        The input columns in order. None means that the model reads all columns by position.
    column_count : int or None
        The number of input columns of a model without column names, if it is known.
    numeric_columns : list of str
        The columns that are known to be numeric.
    string_categories : dict
        The categories of each non-numeric column, by name or by position.
    dtype_categories : dict
        The categories of each column that has a categorical dtype, in the order of that dtype.
    text_columns : list of str
        The columns of a table that the model reads as text.
    target_model : TargetModel or None
        The model, if it may have native categorical features.
    """

    takes_text: bool = False
    text_column: str | None = None
    column_names: list[str] | None = None
    column_count: int | None = None
    numeric_columns: list[str] = field(default_factory=list)
    string_categories: dict[Hashable, list[Hashable]] = field(default_factory=dict)
    dtype_categories: dict[str, list[Hashable]] = field(default_factory=dict)
    text_columns: list[str] = field(default_factory=list)
    target_model: TargetModel | None = None

    @classmethod
    def from_model(cls, model: object, text_columns: Sequence[str] = ()) -> ModelInputs:
        """Inspect a fitted model.

        Parameters
        ----------
        model : object
            Any model that `TargetModel` accepts.
        text_columns : sequence of str, default=()
            For a model with column names, those of them that hold text. For any other model, the one column
            of its texts, which overrides the column that is saved in the model.
        """
        space = getattr(model, "space_", None)
        target_model = TargetModel(model)
        takes_text = isinstance(space, TextSpace) or _starts_with_vectoriser(target_model)
        inputs = cls() if takes_text else cls._from_table_model(model, target_model)
        if inputs.column_names is not None:
            named_columns = find_columns(text_columns, inputs.column_names)
            return replace(inputs, text_columns=list(dict.fromkeys([*inputs.text_columns, *named_columns])))
        if len(text_columns) > 1:
            raise ValueError(f"The model takes one text for each row, but --text names {list(text_columns)}.")
        if takes_text or text_columns:
            text_column = text_columns[0] if text_columns else getattr(model, "text_column_", None)
            return cls(takes_text=True, text_column=text_column)
        return inputs

    @classmethod
    def _from_table_model(cls, model: object, target_model: TargetModel) -> ModelInputs:
        if (space := getattr(model, "space_", None)) is not None:
            return cls.from_space(space)
        while hasattr(model, "model"):
            model = model.model
        column_names = get_feature_names(model)
        categories = get_known_categories(target_model)
        if column_names is None:
            column_count = get_adapter(model).get_feature_count(model)
            string_categories = _select_string_categories(categories, range(column_count or 0))
            return cls(column_count=column_count, string_categories=string_categories)
        return cls(
            column_names=column_names,
            string_categories=_select_string_categories(categories, column_names),
            text_columns=find_text_columns(model, column_names),
            target_model=target_model,
        )

    @classmethod
    def from_space(cls, space: TabularSpace | MixedSpace) -> ModelInputs:
        """Return the inputs of a model that was trained on the rows of `space`."""
        schema = space.schema
        names = [name for name in schema.column_names if isinstance(name, str)]
        if not schema.has_column_names or len(names) < len(schema.column_names):
            return cls(string_categories=_select_string_categories(schema.categories, schema.categories))
        categories = {names[index]: values for index, values in schema.categories.items()}
        string_categories = _select_string_categories(categories, names)
        text_columns = [names[index] for index in space.text_indices] if isinstance(space, MixedSpace) else []
        return cls(
            column_names=names,
            numeric_columns=[name for name in names if name not in (*string_categories, *text_columns)],
            text_columns=text_columns,
            string_categories=string_categories,
            dtype_categories={
                names[index]: values
                for index, values in schema.dtype_categories.items()
                if names[index] not in text_columns
            },
        )

    def read_chunks(
        self,
        path: Path,
        cell_count: int | None = None,
        label_column: str | None = None,
        encoding: str | None = None,
    ) -> Iterator[pd.DataFrame]:
        """Yield the chunks of a file. A known column has the same type in every chunk.

        Parameters
        ----------
        path : Path
            The table file.
        cell_count : int or None, default=None
            Approximate number of cells in a chunk. None yields one chunk.
        label_column : str or None, default=None
            The column of labels. If None, empty rows are kept, so that predictions align with the rows.
        encoding : str or None, default=None
            Encoding of a text file. None detects it.
        """
        expected_columns = list(self.column_names or ())
        if label_column is not None:
            expected_columns.append(label_column)
        return read_chunks(
            path,
            cell_count,
            string_columns=list(map(str, self.string_categories)) if self.column_names else (),
            text_columns=[self.text_column] if self.text_column else self.text_columns,
            numeric_columns=self.numeric_columns if self.column_names or self.takes_text else None,
            expected_columns=expected_columns,
            keep_all_rows=label_column is None,
            encoding=encoding,
        )

    def extract_rows(self, table: pd.DataFrame) -> Rows:
        """Convert a chunk to the input of the model.

        Parameters
        ----------
        table : DataFrame
            A chunk from `read_chunks`. Extra columns are ignored unless the model reads by position.

        Returns
        -------
        list of str, DataFrame or ndarray
            Texts, a frame with `column_names`, or an array if the model has no column names.
        """
        if self.takes_text:
            return self._extract_texts(table)
        X = self._select_columns(table)
        for name in self.string_categories.keys() & set(X.columns):
            X[name] = unify_category_spellings(X[name], self.string_categories[name])
        for name in self.text_columns:
            X[name] = X[name].fillna("")
        for name, categories in self.dtype_categories.items():
            X[name] = pd.Categorical.from_codes(pd.Index(categories).get_indexer(X[name]), categories)
        if self.column_names is None:
            return X.to_numpy()
        return X if self.target_model is None else cast_native_categories(self.target_model, X)

    def _extract_texts(self, table: pd.DataFrame) -> list[str]:
        if table.shape[1] == 1:
            column = table.iloc[:, 0]
        elif self.text_column is None:
            raise ValueError("The model takes texts: name their column with --text.")
        else:
            column = table[find_column(self.text_column, table.columns)]
        return convert_to_texts(column).fillna("").tolist()

    def _select_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the input columns, labelled by the model's names or by position."""
        if self.column_names is not None:
            return table[find_columns(self.column_names, table.columns)].set_axis(self.column_names, axis=1)
        if self.column_count not in (None, table.shape[1]):
            raise ValueError(
                f"The model reads {self.column_count} columns by position, but the table has {table.shape[1]}, "
                f"starting with {list(table.columns[:12])}: remove the others, or name them with --ignore in audit."
            )
        return table.set_axis(range(table.shape[1]), axis=1)


def has_vectoriser(step: object) -> bool:
    """Return whether `step` is or contains a text vectoriser, fitted or not."""
    return any(hasattr(component, "build_analyzer") for component, _ in iterate_components(step))


def _starts_with_vectoriser(target_model: TargetModel) -> bool:
    """Return whether the first step vectorises texts. A step that reads a table has `n_features_in_`."""
    first_step = [*target_model.steps, target_model.core][0]
    return has_vectoriser(first_step) and not hasattr(first_step, "n_features_in_")


def find_text_columns(model: object, column_names: Sequence[str]) -> list[str]:
    """Return those of a fitted model's `column_names` that it reads as text."""
    columns = {
        column_names[column] if isinstance(column, int) else column for column in get_text_columns(model)
    }
    for component, _ in iterate_components(
        model
    ):  # also inside wrappers that `get_text_columns` does not open
        if isinstance(component, ColumnTransformer):
            for _, step, column in getattr(component, "transformers_", ()):
                if isinstance(column, str) and has_vectoriser(step):
                    columns.add(column)
    return [name for name in column_names if name in columns]


def _select_string_categories(
    categories: Mapping[ColumnKey, list[Hashable]], columns: Iterable[ColumnKey]
) -> dict[Hashable, list[Hashable]]:
    """Return the categories, without None, of each of `columns` that has a string or boolean category."""
    selected: dict[Hashable, list[Hashable]] = {}
    for column in columns:
        values = [value for value in categories.get(column, []) if value is not None]
        if any(isinstance(value, str | bool) for value in values):
            selected[column] = values
    return selected

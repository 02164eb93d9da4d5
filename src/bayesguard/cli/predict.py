"""`bayesguard predict`: stream the predictions of a saved model as CSV."""

from __future__ import annotations

import csv
import io
import sys
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyarrow import compute

from bayesguard.io.model_inputs import ModelInputs
from bayesguard.models.target_model import TargetModel
from bayesguard.persistence.store import load
from bayesguard.utils.files import annotate_write_errors
from bayesguard.utils.typing import Rows

CHUNK_CELL_COUNT = 1_000_000
PROBABILITY_DECIMALS = 6
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def run_predict(model_path: Path, data_path: Path, *, text_columns: list[str], encoding: str | None) -> None:
    """Print a header, and the predicted class and the probabilities of every row, including empty rows.

    Parameters
    ----------
    model_path : Path
        A file that `save` wrote.
    data_path : Path
        The table, which is read in chunks.
    text_columns : list of str
        The columns of texts. If empty, those that are saved in the model.
    encoding : str or None
        Encoding of the table. None detects it.
    """
    model = load(model_path)
    target_model = TargetModel(model)
    inputs = ModelInputs.from_model(model, text_columns)
    class_cells = pa.array(
        [_format_csv_line([_escape_formula(label)]) for label in target_model.classes.tolist()]
    )
    header = _format_csv_line(["prediction", *(f"probability_{label}" for label in target_model.classes)])
    empty_row_count = 0
    for chunk_index, table in enumerate(inputs.read_chunks(data_path, CHUNK_CELL_COUNT, encoding=encoding)):
        empty_row_count += int(table.isna().to_numpy().all(axis=1).sum())
        lines = _format_predictions(target_model, inputs.extract_rows(table), class_cells)
        with annotate_write_errors("standard output"):
            # The header is printed only now, so that an invalid first chunk produces no output.
            if chunk_index == 0:
                print(header)
            print("\n".join(lines), flush=True)
    if empty_row_count:
        print(
            f"{data_path.name} has {empty_row_count:,} row(s) with no values; each has an output line.",
            file=sys.stderr,
        )


def _format_predictions(target_model: TargetModel, X: Rows, class_cells: pa.Array) -> list[str]:
    """Return one CSV line for each row of `X`. `class_cells` has the CSV form of each class."""
    class_indices = target_model.predict_class_indices(X)
    probabilities = target_model.compute_probabilities(X).round(PROBABILITY_DECIMALS)
    probability_cells = (pa.array(column).cast(pa.string()) for column in probabilities.T)
    return compute.binary_join_element_wise(
        class_cells.take(class_indices), *probability_cells, ","
    ).to_pylist()


def _format_csv_line(cells: Iterable[object]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(cells)
    return buffer.getvalue().removesuffix("\r\n")


def _escape_formula(label: object) -> object:
    """Prefix an apostrophe to a label that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(label, str) and label.startswith(FORMULA_PREFIXES)
    return f"'{label}" if is_formula else label

"""Reading of the labelled rows that a fitted model is tested on, and attribution of errors to input files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesguard.cli.options import CommonOptions
from bayesguard.io.cells.column_names import find_column, find_columns
from bayesguard.io.model_inputs import ModelInputs
from bayesguard.io.preparation.labels import parse_labels
from bayesguard.utils.typing import Array, Rows


@contextmanager
def treat_errors_as_bad_input(description: str) -> Iterator[None]:
    """Convert an unexpected exception in the `with` block to a `ValueError` that starts with `description`.

    On corrupt data, libraries raise exceptions of any type, which `main` would report as internal errors.
    """
    try:
        yield
    except (ValueError, OSError, ImportError, MemoryError):
        raise
    except Exception as error:
        message = str(error) or type(error).__name__
        raise ValueError(f"{description}: {message.splitlines()[0]}") from error


def read_labelled_rows(path: Path, inputs: ModelInputs, options: CommonOptions) -> tuple[Rows, Array]:
    """Return X and y from a table file.

    Parameters
    ----------
    path : Path
        The table. It may contain only one class.
    inputs : ModelInputs
        The form in which X is returned.
    options : CommonOptions
        Supplies --label, --encoding, and --ignore, which applies only to a model without column names.
    """
    with treat_errors_as_bad_input(f"Cannot read {path.name}"):
        (table,) = inputs.read_chunks(path, label_column=options.label, encoding=options.encoding)
    label_column = find_column(options.label, table.columns)
    ignored_columns = find_columns(options.ignore, table.columns) if inputs.column_names is None else []
    X = inputs.extract_rows(table.drop(columns=[label_column, *ignored_columns]))
    return X, parse_labels(table[label_column], allow_single_class=True)

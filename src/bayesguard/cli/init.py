"""`bayesguard init`: draft a threat file from a table."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from bayesguard.cli.options import DEFAULT_BUDGET
from bayesguard.cli.text_threat import add_default_text_edits
from bayesguard.evaluation.text_edits import describe_attacker
from bayesguard.io.preparation.labelled_table import LabelledTable
from bayesguard.io.preparation.labels import find_class
from bayesguard.io.tables import read_table
from bayesguard.io.threat_draft import format_threat_draft
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Threat
from bayesguard.utils.files import write_atomically

MAX_DETECTED_CLASS_COUNT = 30


def run_init(
    data_path: Path,
    *,
    label_column: str | None,
    malicious_labels: list[str],
    text_columns: list[str],
    output_path: Path | None,
    encoding: str | None,
) -> None:
    """Write a draft threat file for a table.

    Parameters
    ----------
    data_path : Path
        The table.
    label_column : str or None
        None detects it. That is safe here, since the draft states the result.
    malicious_labels : list of str
        The labels whose rows the attacker edits. If empty, the draft has a commented example.
    text_columns : list of str
        Columns of texts to use as the only features. If empty, texts are detected.
    output_path : Path or None
        A file that does not exist yet. None prints the draft.
    encoding : str or None
        Encoding of the table. None detects it.
    """
    if output_path is not None and output_path.exists():
        raise ValueError(f"{output_path} already exists; choose another --out.")
    table = read_table(
        data_path,
        text_columns=text_columns,
        expected_columns=[label_column] if label_column else (),
        encoding=encoding,
    )
    if label_column is None:
        label_column = _detect_label_column(table)
    data = LabelledTable.from_table(table, label_column, text_columns=text_columns)
    classes = np.unique(data.y).tolist()
    malicious_classes = [find_class(label, classes) for label in malicious_labels]
    threat = Threat(malicious=malicious_classes or None, budget=DEFAULT_BUDGET)
    if data.text_columns:
        threat = add_default_text_edits(threat)
    space = resolve_threat(threat, data.rows, data.rows, text_columns=data.text_columns)
    notes = [
        f"Drafted for --label {label_column!r}, whose classes are {classes}.",
        *data.notes,
        describe_attacker(space),
    ]
    content = "".join(f"# {note}\n" for note in notes) + format_threat_draft(space)
    if output_path is None:
        print(content, end="")
    else:
        write_atomically(output_path.parent, {output_path.name: content.encode()})


def _detect_label_column(table: pd.DataFrame) -> str:
    """Return the last column that has few distinct values and no missing one."""
    candidates = [
        name
        for name, column in table.items()
        if 2 <= column.nunique() <= MAX_DETECTED_CLASS_COUNT and column.notna().all()
    ]
    if not candidates:
        raise ValueError("No column of class labels was detected; name one with --label.")
    return str(candidates[-1])

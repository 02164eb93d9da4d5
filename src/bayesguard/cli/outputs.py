"""The output directory of a command, and the report that it prints and writes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from bayesguard.evaluation.report import Report
from bayesguard.utils.files import write_atomically

HTML_REPORT_FILE_NAME = "report.html"
JSON_REPORT_FILE_NAME = "report.json"
REPORT_FILE_NAMES = (HTML_REPORT_FILE_NAME, JSON_REPORT_FILE_NAME)
MODEL_FILE_NAME = "model.bg"


def check_output_directory(output_directory: Path, file_names: Iterable[str], *, overwrite: bool) -> None:
    """Raise `ValueError` if the files cannot be written. A command calls this before it computes anything.

    Parameters
    ----------
    output_directory : Path
        It need not exist yet.
    file_names : iterable of str
        The files that the command will write.
    overwrite : bool
        Whether those files may already exist.
    """
    for file_name in file_names:
        path = output_directory / file_name
        if path.exists() and not overwrite:
            raise ValueError(f"{path} already exists; choose another --out, or pass --overwrite.")
    ancestors = (output_directory, *output_directory.absolute().parents)
    existing_path = next(path for path in ancestors if path.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise ValueError(f"Cannot write to {output_directory}: {existing_path} is not a writable directory.")


def write_and_print_report(
    report: Report,
    notes: list[str],
    output_directory: Path | None,
    extra_files: Mapping[str, bytes] | None = None,
) -> None:
    """Write the report files atomically, and then print the report.

    Parameters
    ----------
    report : Report
        The result of `evaluate`. `notes` are appended to its summary.
    notes : list of str
        Sentences about the inputs of the command.
    output_directory : Path or None
        None writes no files.
    extra_files : mapping of str to bytes or None, default=None
        The names and contents of further files to write.
    """
    report.summary["notes"] += notes
    if output_directory is None:
        print(report.to_text(notes))
        return
    files = {
        HTML_REPORT_FILE_NAME: report.to_html().encode(),
        JSON_REPORT_FILE_NAME: report.to_json().encode(),
        **(extra_files or {}),
    }
    write_atomically(output_directory, files)
    print(report.to_text(notes))
    print(f"\nWrote {', '.join(str(output_directory / file_name) for file_name in files)}")

"""Detection of the character encoding of a text file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import chardet

# A few accented letters fit many legacy code pages equally well, so only the Western one is a candidate.
CANDIDATE_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "latin-1",
)
HEAD_BYTE_COUNT = 2**12
SAMPLE_LINE_COUNT = 1_000
BYTE_ORDER_MARK = "\ufeff"


@contextmanager
def open_text_file(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a text file, positioned after any byte order mark.

    Parameters
    ----------
    path : Path
        The file to read.
    encoding : str or None, default=None
        Name of a codec. None detects it.

    Raises
    ------
    ValueError
        If the codec is unknown, or if decoding fails inside the `with` block.
    """
    encoding = encoding or _detect_encoding(path)
    try:
        stream = path.open(encoding=encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a text encoding.") from None
    try:
        with stream:
            if stream.read(1) != BYTE_ORDER_MARK:
                stream.seek(0)
            yield stream
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise ValueError(
            f"The file is not {encoding} text ({reason}); specify its encoding with --encoding."
        ) from None


def _detect_encoding(path: Path) -> str:
    """Return the most likely of `CANDIDATE_ENCODINGS`, from a sample of bounded size."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTE_COUNT) + file.readline()
        # ASCII lines fit every candidate, so they carry no evidence.
        non_ascii_lines = (line for line in file if not line.isascii())
        sample = head + b"".join(islice(non_ascii_lines, SAMPLE_LINE_COUNT))
    detection = chardet.detect(
        sample, max_bytes=len(sample) + 1, include_encodings=CANDIDATE_ENCODINGS, prefer_superset=True
    )
    return detection["encoding"] or "utf-8"

"""Detection of the string columns that hold natural language, as opposed to categories and identifiers."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from bayesguard.io.preparation.timestamps import tokenise_name
from bayesguard.threat.mixed.resolve import is_text_column
from bayesguard.utils.indices import select_spaced_indices

# Both sets are compared with the last token of a column name.
TEXT_NAME_TOKENS = {"subject", "body", "message", "text", "comment"}
IDENTIFIER_NAME_TOKENS = {
    *("id", "uuid", "guid", "key", "hash", "iban", "phone", "name", "username", "address", "street"),
    *("url", "uri", "link", "path", "domain", "agent", "from", "to", "cc", "sender", "recipient"),
}
# A URL, a file path, or an e-mail address with an optional display name.
LOCATOR = re.compile(r"(\w+://|www\.|/|[A-Za-z]:\\)\S+|[^\s@]+@[^\s@]+|[^<>]*<[^\s@]+@[^\s@]+>")

MAX_NAMED_CATEGORY_COUNT = 30  # a column with a name in TEXT_NAME_TOKENS and more distinct values is text
SAMPLE_SIZE = 500
SAMPLE_PREFIX_LENGTH = 300  # characters
MIN_LETTER_FRACTION = 0.6  # of the letters and digits
MAX_PROPER_NAME_WORD_COUNT = 3
MAX_CASELESS_NAME_LENGTH = 4  # characters, as in a Chinese personal name


def is_natural_language(values: pd.Series) -> bool:
    """Return whether a column holds free text. `values` has no missing cell, and its name is evidence."""
    if values.dtype.kind in "biuf":
        return False
    last_token = "".join(tokenise_name(values.name)[-1:])
    has_text_name = last_token in TEXT_NAME_TOKENS and values.nunique() > MAX_NAMED_CATEGORY_COUNT
    if last_token in IDENTIFIER_NAME_TOKENS:
        return False
    if not (has_text_name or is_text_column(values.to_numpy(object), is_lenient=True)):
        return False
    sample = values.iloc[select_spaced_indices(len(values), SAMPLE_SIZE)]
    prefixes = [str(value)[:SAMPLE_PREFIX_LENGTH].strip() for value in sample]
    is_identifier = [
        _is_code(prefix) or (not has_text_name and _is_proper_name(prefix)) for prefix in prefixes
    ]
    return bool(np.mean(is_identifier) <= 0.5)


def _is_code(value: str) -> bool:
    """Return whether `value` is a locator, or is rich in digits."""
    letter_count = sum(map(str.isalpha, value))
    return bool(LOCATOR.fullmatch(value)) or letter_count < MIN_LETTER_FRACTION * sum(map(str.isalnum, value))


def _is_proper_name(value: str) -> bool:
    words = value.split()
    is_capitalised = all(word[0].isupper() or word[0].isdigit() for word in words)
    return len(value) <= MAX_CASELESS_NAME_LENGTH or (
        is_capitalised and 1 < len(words) <= MAX_PROPER_NAME_WORD_COUNT
    )

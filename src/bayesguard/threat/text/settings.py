"""Validation of `Threat.text_edits` and `Threat.synonyms`, and the costs that they state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from bayesguard.threat.text.operators import DELETION, INSERTION, OPERATORS
from bayesguard.threat.text.operators.synonym import SynonymReplacement
from bayesguard.threat.text.words import EDIT_WORD_PATTERN
from bayesguard.utils.settings import check_choice, check_number, convert_to_builtin, convert_to_tuple

TextEdits = str | Sequence[str] | Mapping[str, float]
Synonyms = Mapping[str, Sequence[str]]

ALL_OPERATORS = "all"


def normalise_text_edits(text_edits: TextEdits | None) -> TextEdits | None:
    """Return `text_edits` as None, "all", a tuple of names or a dict of costs, or raise `ValueError`."""
    if text_edits is None or (isinstance(text_edits, str) and text_edits == ALL_OPERATORS):
        return text_edits
    names = convert_to_tuple(text_edits)
    for name in names:
        check_choice('text_edits must be "all" or name operators: each name', name, tuple(OPERATORS))
    if not isinstance(text_edits, Mapping):
        return tuple(dict.fromkeys(names))
    costs = dict(zip(names, convert_to_tuple(text_edits.values()), strict=True))
    for name, cost in costs.items():
        if isinstance(cost, bool):
            raise ValueError(f"text_edits.{name} must be a cost, not the boolean {cost!r}.")
        check_number(f"text_edits.{name}", cost)
    return costs


def normalise_synonyms(synonyms: Synonyms | None, text_edits: TextEdits | None) -> Synonyms | None:
    """Return `synonyms` as a dict of tuples. Raise `ValueError` if it is invalid, or does not suit `text_edits`."""
    if synonyms is None:
        if text_edits not in (None, ALL_OPERATORS) and SynonymReplacement.name in convert_to_tuple(
            text_edits
        ):
            raise ValueError('text_edits has "synonym", which needs synonyms, such as {"cash": ["money"]}.')
        return None
    if not isinstance(synonyms, Mapping):
        raise ValueError(f"synonyms must map each word to a list of its synonyms, not {synonyms!r}.")
    if text_edits is None:
        raise ValueError('synonyms has no effect without text_edits: set it to "all", or list "synonym".')
    normalised = {}
    for word, values in synonyms.items():
        if not isinstance(word, str) or not EDIT_WORD_PATTERN.fullmatch(word):
            raise ValueError(
                f"Each key of synonyms must be a single word, not {convert_to_builtin(word)!r}. "
                "In a script without spaces, a word is one character."
            )
        replacements = convert_to_tuple(values)
        if isinstance(values, Mapping) or not all(
            isinstance(item, str) and item.strip() for item in replacements
        ):
            raise ValueError(f"synonyms.{word} must be a list of words, not {values!r}.")
        normalised[str(word)] = replacements
    return normalised


def resolve_edit_costs(text_edits: TextEdits | None, synonyms: Synonyms | None) -> dict[str, float]:
    """Return the cost of each operator that the normalised settings allow, in the order of the registry."""
    if isinstance(text_edits, Mapping):
        return {name: float(text_edits[name]) for name in OPERATORS if name in text_edits}
    if text_edits is None:
        text_edits = (DELETION.name, INSERTION.name)
    elif text_edits == ALL_OPERATORS:
        text_edits = [name for name in OPERATORS if synonyms or name != SynonymReplacement.name]
    return {name: operator.default_cost for name, operator in OPERATORS.items() if name in text_edits}

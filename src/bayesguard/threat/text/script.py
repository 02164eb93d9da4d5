"""Edit scripts: their replay, and the strings that carry one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bayesguard.threat.text.draft import Draft, ParsedText
from bayesguard.threat.text.operators.base import Permission, TextEdit, TextEditOperator
from bayesguard.utils.settings import check_choice


class EditedText(str):
    """The result of an edit script. The feasibility check replays `edits`, and does not trust `cost`.

    Attributes
    ----------
    edits : tuple of TextEdit
    cost : float
        The cost of the script, which may exceed the budget; inf if the threat forbids one of its edits.
    """

    edits: tuple[TextEdit, ...]
    cost: float


class Replay(NamedTuple):
    """The result of a script.

    Parameters
    ----------
    text : str
    charge_counts : dict of str to int
        How many times the cost of each operator in the script is charged.
    is_valid : bool
        Whether each edit is one that its operator can make, to a word that the threat permits.
    replacements : set of str
        The words, in lower case, into which other words were turned.
    """

    text: str
    charge_counts: dict[str, int]
    is_valid: bool
    replacements: set[str]


def replay_script(
    source: ParsedText,
    edits: Iterable[TextEdit],
    operators: Mapping[str, TextEditOperator],
    is_permitted: Permission,
) -> Replay:
    """Apply `edits` to `source`, in the order of `operators`, in time linear in the text and the script."""
    edits_by_operator = defaultdict(list)
    for edit in edits:
        edits_by_operator[edit.operator_name].append(edit)
    for name in edits_by_operator:
        check_choice("operator_name", name, tuple(operators))

    draft = Draft(source)
    outcomes = {
        name: operator.apply_edits(draft, edits_by_operator[name], is_permitted)
        for name, operator in operators.items()
        if name in edits_by_operator
    }
    replaced_spellings = " ".join({draft.get_spelling(index) for index in draft.replaced_indices})
    return Replay(
        draft.render_text(),
        {name: outcome.charge_count for name, outcome in outcomes.items()},
        all(outcome.is_valid for outcome in outcomes.values()),
        {word.lower() for word in source.word_pattern.findall(replaced_spellings)},
    )

"""Threats in which the attacker has a single text edit operator, derived from the stated threat."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from bayesguard.evaluation.text_edits import get_usable_costs
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Change, Direction, Threat
from bayesguard.threat.text.operators import OPERATORS
from bayesguard.threat.text.space import MAX_EDIT_COUNT, TextSpace
from bayesguard.threat.text.words import EDIT_WORD_PATTERN
from bayesguard.utils.typing import Rows

SYNONYM_OPERATOR_NAME = "synonym"


class OperatorThreat(NamedTuple):
    """The space of one operator. If `in_threat`, it is a subset of the stated space."""

    space: ThreatSpace
    cost: float
    in_threat: bool


def build_operator_threats(space: TextSpace | MixedSpace, X: Rows) -> dict[str, OperatorThreat]:
    """Return the threat of each operator on the rows `X`, by name.

    An operator that `space` allows keeps its restrictions. Any other may edit every word that is not frozen,
    with a budget for at least one edit. No column that is not text can change.
    """
    stated = space.threat
    usable_costs = get_usable_costs(space)
    operator_threats = {}
    for name, operator in OPERATORS.items():
        if name == SYNONYM_OPERATOR_NAME and not stated.synonyms:
            continue
        in_threat = name in usable_costs
        cost = stated.text_edit_costs.get(name, operator.default_cost)
        budget = min(max(stated.budget, cost), MAX_EDIT_COUNT * cost)
        threat = Threat(budget=budget, malicious=stated.malicious)
        # Without `text_edits`, words are defined differently, and only the direction selects an operator.
        if stated.text_edits is not None or not in_threat:
            synonyms = stated.synonyms if name == SYNONYM_OPERATOR_NAME else None
            threat = replace(threat, text_edits={name: cost}, synonyms=synonyms)
        direction = operator.direction if in_threat else None
        if isinstance(space, TextSpace):
            operator_space: ThreatSpace = TextSpace(_restrict_words(threat, space, direction))
        else:
            threat = _restrict_columns(threat, space, direction)
            operator_space = resolve_threat(threat, X, text_columns=space.text_indices)
        operator_threats[name] = OperatorThreat(operator_space, cost, in_threat)
    return operator_threats


def _restrict_words(threat: Threat, space: TextSpace, direction: Direction | None) -> Threat:
    """Limit `threat` to the words that `space` lets change in `direction`; for None, to those not frozen."""
    stated = space.threat
    if direction is None:
        return replace(
            threat, frozen=[word for word in stated.frozen if EDIT_WORD_PATTERN.fullmatch(str(word))]
        )
    if stated.text_edits is not None:
        return replace(threat, mutable=stated.mutable, frozen=stated.frozen, direction=stated.direction)
    mutable = stated.mutable and [
        word for word in stated.changes if space.word_directions[str(word).lower()] in ("both", direction)
    ]
    return replace(threat, mutable=mutable, frozen=stated.frozen, direction=direction)


def _restrict_columns(threat: Threat, space: MixedSpace, direction: Direction | None) -> Threat:
    """Limit `threat` to the texts that `space` lets change in `direction`; for None, to the mutable ones, if any."""
    indices = list(space.text_spaces or space.text_indices)
    if direction is not None:
        indices = [j for j in indices if space.text_spaces[j].threat.direction in (None, "both", direction)]
    change = Change(kind="text", direction=direction if threat.text_edits is None else None)
    return replace(threat, mutable={space.schema.column_names[j]: change for j in indices})

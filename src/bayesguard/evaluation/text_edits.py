"""The text edits that a threat on texts or on a mixed frame allows, and their names in a report."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesguard.threat.base import ThreatSpace, compute_common_divisor
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.space import TextSpace

OPERATOR_TITLES = {
    "homoglyph": "look-alike characters",
    "invisible": "invisible characters",
    "case": "changed letter case",
    "spacing": "spaced letters",
    "digits": "digits for letters",
    "padding": "any amount of added text",
    "misspelling": "misspellings",
    "synonym": "synonyms",
    "insertion": "inserted words",
    "deletion": "deleted words",
}


def get_operator_title(operator_name: str) -> str:
    """Return a noun phrase for the edits of an operator."""
    return OPERATOR_TITLES.get(operator_name, f"{operator_name} edits")


def get_usable_costs(space: ThreatSpace) -> dict[str, float]:
    """Return the cost of each operator that the budget and the directions allow on some word, by name."""
    text_spaces = [space] if isinstance(space, TextSpace) else []
    if isinstance(space, MixedSpace):
        text_spaces = list(space.text_spaces.values())
    costs = {}
    for text_space in text_spaces:
        words = (column for column in text_space.describe_columns() if column["kind"] == "word")
        directions = {word["direction"] for word in words}
        for operator in text_space.affordable_operators:
            if directions & {"both", operator.direction}:
                costs[operator.name] = text_space.costs[operator.name]
    return costs


def has_free_text_edits(space: ThreatSpace) -> bool:
    """Return whether the attacker can edit a text at cost 0."""
    return 0 in get_usable_costs(space).values()


def compute_budget_step(space: ThreatSpace) -> float:
    """Return a number that divides every positive cost, or 0 if costs are continuous.

    Unlike `space.cost_quantum`, it is not 0 merely because a text edit is free.
    """
    if not has_free_text_edits(space):
        return space.cost_quantum
    costs = [cost for cost in get_usable_costs(space).values() if cost]
    if isinstance(space, MixedSpace) and space.table.is_mutable.any():
        costs.append(space.table.cost_quantum)
    if not costs:
        return space.budget
    return compute_common_divisor(np.array(costs)) if all(costs) else 0.0


def join_phrases(phrases: Sequence[str]) -> str:
    """Return a non-empty list as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def describe_attacker(space: ThreatSpace) -> str:
    """Return one sentence that states what the attacker may do to a row."""
    costs = get_usable_costs(space)
    free_edits = [get_operator_title(name) for name, cost in costs.items() if not cost]
    paid_edits = [
        get_operator_title(name) + ("" if cost == 1 else f" (cost {cost:g})")
        for name, cost in costs.items()
        if cost
    ]
    table = space.table if isinstance(space, MixedSpace) else space
    if isinstance(table, TabularSpace) and space.budget and (column_count := int(table.is_mutable.sum())):
        noun = f"{'other ' if costs else ''}column{'' if column_count == 1 else 's'}"
        paid_edits.append(f"changes to {column_count:,} {noun}")
    clauses = []
    if free_edits:
        clauses.append(f"use {join_phrases(free_edits)} at no cost")
    if paid_edits:
        unit = "" if space.norm.counts_edits else f" ({space.threat.norm} distance)"
        clauses.append(f"spend a budget of {space.budget:g}{unit} on {join_phrases(paid_edits)}")
    if not clauses:
        return "The attacker may change nothing."
    return f"The attacker may {', and '.join(clauses)}{_describe_scope(space)}."


def _describe_scope(space: ThreatSpace) -> str:
    """Return a clause that limits the text edits to columns or to words, or an empty string."""
    if isinstance(space, MixedSpace) and space.text_spaces:
        names = [repr(space.schema.column_names[index]) for index in space.text_spaces]
        return f"; the text edits apply to {join_phrases(names)}"
    if isinstance(space, TextSpace) and (space.threat.mutable is not None or space.threat.frozen):
        return ", on the words that the threat allows"
    return ""

"""The commented threat file that `bayesguard init` writes."""

from __future__ import annotations

import tomlkit

from bayesguard.evaluation.text_edits import get_operator_title
from bayesguard.io.threat_file import encode_toml_value
from bayesguard.threat.base import ColumnDescription, ThreatSpace
from bayesguard.threat.text.space import TextSpace

DRAFT_HEADER = """\
# What the attacker can do to one row. This is a draft: delete every column that the attacker cannot change.

{malicious_line}  # the labels whose rows the attacker edits
budget = {budget}  # the maximum total cost of the changes to one row
"""
TABULAR_DRAFT_HELP = """\
norm = "edits"  # sums the costs of the changed columns; or "l1", "l2", "linf"
# scale = "range"  # measure distances in each column's "range" or "std"
# relations = ["a <= b", "c = a / b"]  # constraints that every row satisfies; c is recomputed at no cost
# one_hot = { colour = ["is_red", "is_blue"] }  # 0/1 columns that encode one category

# A column may also have: direction = "up" or "down"; step = the maximum change;
# unit_cost = the cost per unit of change; missing = true if the attacker can delete the value.
[mutable]
"""
WORD_DRAFT_HELP = """\
# direction = "up"  # "up" only adds text, "down" only removes or rewrites words
# frozen = ["http", "call"]  # words that the attacker can neither add, remove nor rewrite
"""
TEXT_EDITS_DRAFT_HELP = """
# The cost of each edit of a text. An edit of cost 0 applies any number of times, whatever the budget.
# Delete an edit only if the attacker cannot use it.
[text_edits]
"""
SYNONYM_DRAFT_HELP = """\
# synonym = 1  # synonyms, from the table below

# [synonyms]
# free = ["complimentary", "gratis"]
"""


def format_threat_draft(space: ThreatSpace) -> str:
    """Return a commented threat file with the text edits of `space`, and each column mutable within its range."""
    threat = space.threat
    malicious_line = '# malicious = ["spam"]'
    if threat.malicious:
        malicious_line = f"malicious = {_format_value(threat.malicious)}"
    lines = [DRAFT_HEADER.format(malicious_line=malicious_line, budget=_format_value(threat.budget))]
    if isinstance(space, TextSpace):
        lines.append(WORD_DRAFT_HELP)
    else:
        columns = (column for column in space.describe_columns() if column["kind"] != "text edit")
        lines += [TABULAR_DRAFT_HELP, *map(_format_column_entry, columns)]
    if threat.text_edits is not None:
        lines.append(TEXT_EDITS_DRAFT_HELP)
        lines += [
            f"{name} = {cost:g}  # {get_operator_title(name)}\n"
            for name, cost in threat.text_edit_costs.items()
        ]
        lines.append(SYNONYM_DRAFT_HELP)
    return "".join(lines)


def _format_column_entry(column: ColumnDescription) -> str:
    """Return the line of the `[mutable]` table for one column."""
    key = tomlkit.key(str(column["column"])).as_string()
    if column["kind"] == "text":
        return f'{key} = {{ kind = "text" }}  # [text_edits] sets its costs\n'
    if "values" in column:
        domain = f"values = {_format_value(column['values'])}"
    else:
        domain = f"bounds = {_format_value(column['bounds'])}"
    return f'{key} = {{ cost = 1, kind = "{column["kind"]}", {domain} }}\n'


def _format_value(value: object) -> str:
    return tomlkit.item(encode_toml_value(value)).as_string()

"""The default threat on text, and the text columns of a table to which a threat applies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bayesguard.threat.norms import NORMS
from bayesguard.threat.spec import Threat
from bayesguard.threat.tabular.resolve import create_schema, resolve_changes
from bayesguard.utils.typing import Rows


def add_default_text_edits(threat: Threat) -> Threat:
    """Return `threat`, which must come from neither a file nor a saved model, with every text edit allowed."""
    return replace(threat, text_edits="all")


def covers_text_columns(threat: Threat, text_columns: Sequence[str]) -> bool:
    """Return whether `threat` states what the attacker can do to these columns of a table.

    Otherwise a model must not learn from them, since its proofs would assume that no text changes.
    """
    if not NORMS[threat.norm].counts_edits:
        return False
    return threat.text_edits is not None or any(
        name not in threat.frozen if threat.mutable is None else name in threat.changes
        for name in text_columns
    )


def declare_text_columns(threat: Threat, X: Rows, text_columns: Sequence[str]) -> Threat:
    """Return `threat` with the kind "text" for each mutable one of `text_columns` whose kind it does not state.

    Parameters
    ----------
    threat : Threat
        A threat on the table `X`.
    X : table
        Rows that supply the column names.
    text_columns : sequence of str
        Text columns that `resolve_threat` would not detect.
    """
    if not text_columns or not covers_text_columns(threat, text_columns):
        return threat
    schema = create_schema(threat, X)
    changes = {schema.display_names[j]: change for j, change in resolve_changes(threat, schema).items()}
    for name, change in changes.items():
        if name in text_columns and change.kind is None and change.values is None:
            changes[name] = replace(change, kind="text")
    return replace(threat, mutable=changes)

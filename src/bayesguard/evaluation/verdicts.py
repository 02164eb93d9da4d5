"""The report's conclusions, as sentences for a reader who approves a model."""

from __future__ import annotations

import math
from collections.abc import Mapping

from bayesguard.evaluation.summary import (
    AdaptiveMetrics,
    GateAudit,
    OperatorMetrics,
    ReportSummary,
    get_display_name,
)
from bayesguard.evaluation.text_edits import get_operator_title, join_phrases

MIN_REPORTED_RECALL_LOSS = 0.1  # as a fraction of the recall without attack


def format_verdict(summary: ReportSummary, model_name: str) -> str:
    """Return one model's recall without and under attack, its caveats, false-positive rate and gate result."""
    clean = summary["models"][model_name]["no_attack"]
    adaptive = summary["models"][model_name]["adaptive"]
    false_positive_rate = clean["false_positive_rate"]
    subject = f"The model {get_display_name(summary, model_name)!r}"
    clean_recall = clean["recall"]["value"]
    if false_positive_rate:
        sentences = [f"{subject} catches {_format_recall(clean_recall)} of malicious rows."]
    else:
        sentences = [f"{subject} classifies {_format_recall(clean_recall)} of rows correctly."]
    sentences.append(f"Against an attacker who knows it, that is {_format_adaptive_recall(adaptive)}.")
    if obstacle := adaptive.get("proof_obstacle"):
        sentences.append(f"{obstacle.removesuffix('.')}.")
    if adaptive["hidden_gradients"]:
        sentences.append("Its gradients mislead the attack, so a stronger attack may exist.")
    if false_positive_rate:
        sentences.append(f"It flags {false_positive_rate['value']:.1%} of benign rows.")
    if operator_sentence := _format_unstated_operators(summary["models"][model_name].get("operators", {})):
        sentences.append(operator_sentence)
    if gate_sentence := _format_gate_result(summary["gates"], model_name):
        sentences.append(gate_sentence)
    return " ".join(sentences)


def format_fixed_rate_comparison(summary: ReportSummary) -> str | None:
    """Return a sentence that compares recall under attack at one false-positive rate, if two models have it."""
    metrics_by_name = {
        get_display_name(summary, name): metrics
        for name, model_summary in summary["models"].items()
        if (metrics := model_summary["at_false_positive_rate"])
    }
    if len(metrics_by_name) < 2:
        return None
    recalls = ", ".join(
        f"{'' if metrics['proved'] else 'at most '}{_format_recall(metrics['adaptive']['value'])} for {name!r}"
        for name, metrics in metrics_by_name.items()
    )
    target_rate = next(iter(metrics_by_name.values()))["target"]
    return f"With each threshold set to flag {100 * target_rate:g}% of benign rows, recall under attack is {recalls}."


def _format_recall(recall: float) -> str:
    """Return a whole percentage, or one decimal rounded down where that would claim 100% despite a miss."""
    text = f"{recall:.0%}"
    return f"{math.floor(1000 * recall) / 10}%" if text == "100%" and recall < 1 else text


def _format_adaptive_recall(adaptive: AdaptiveMetrics) -> str:
    """Return the recall as an exact value, a range or an upper bound, depending on what is proved."""
    recall = adaptive["recall"]["value"]
    undecided_count = adaptive["statuses"]["not_found"]
    if not undecided_count:
        return f"{_format_recall(recall)} (proved)"
    if not adaptive["proved_recall"]:
        return f"at most {recall:.1%} (the worst that was found; nothing is proved)"
    return f"{adaptive['proved_recall']:.1%} to {recall:.1%} (undecided rows: {undecided_count})"


def _format_unstated_operators(operators: Mapping[str, OperatorMetrics]) -> str | None:
    """Return a sentence on the cost-free operators outside the threat that lower the recall, if there are any."""
    phrases = [
        f"to {metrics['recall']['value']:.0%} with {get_operator_title(name)}"
        for name, metrics in sorted(operators.items(), key=lambda item: item[1]["recall"]["value"])
        if not metrics["in_threat"]
        and not metrics["cost"]
        and metrics["recall"]["value"] < (1 - MIN_REPORTED_RECALL_LOSS) * metrics["no_attack"]["value"]
    ]
    if not phrases:
        return None
    return f"Tricks that cost nothing and are outside this threat lower its recall {join_phrases(phrases)}."


def _format_gate_result(audit: GateAudit | None, model_name: str) -> str | None:
    if audit is None or model_name not in audit["models"]:
        return None
    pass_rate = audit["models"][model_name]["passed"]
    if pass_rate is None:
        return None
    return (
        f"With a gate that rejects the most uncertain {audit['rejection_rate']:.0%} of clean rows, the attacker "
        f"still evades both the model and the gate on {pass_rate['value']:.0%} of the rows that the model "
        "classified correctly."
    )

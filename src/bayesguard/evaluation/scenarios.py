"""Attack models on one set of test rows, and summarise each model's scenarios."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesguard.attacks.engine import solve_problem
from bayesguard.attacks.problem import Goal, build_problem
from bayesguard.attacks.result import AttackResult
from bayesguard.data.dataset import Dataset
from bayesguard.data.rows import take_rows
from bayesguard.defences.base import BaseDefence
from bayesguard.evaluation.evidence import collect_evidence
from bayesguard.evaluation.metrics import MetricCalculator, compute_rate, compute_security_curve
from bayesguard.evaluation.summary import AdaptiveMetrics, FixedRateMetrics, ModelSummary
from bayesguard.evaluation.text_edits import compute_budget_step, has_free_text_edits
from bayesguard.models.target_model import OffsetClassifier, TargetModel
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.utility import compute_flagged_margins, compute_score_offset
from bayesguard.utils.progress import track_progress
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray, RandomStateLike, Rows


class ScenarioResults(NamedTuple):
    """The summary of each model and the adaptive attack on it, by model name."""

    summaries: dict[str, ModelSummary]
    attacks: dict[str, AttackResult]


@dataclass(frozen=True)
class ScenarioRunner:
    """The test rows, the threat and the attack settings that all models of a report share.

    Parameters
    ----------
    dataset : Dataset
        The test rows, their labels and the reference rows.
    space : ThreatSpace
    calculator : MetricCalculator
        Holds the class indices of `dataset`.
    false_positive_rate, time_limit, max_queries, n_jobs, random_state
        As in `evaluate`.
    """

    dataset: Dataset
    space: ThreatSpace
    calculator: MetricCalculator
    false_positive_rate: float | None
    time_limit: float
    max_queries: int | None
    n_jobs: int | None
    random_state: RandomStateLike

    def run_scenarios(self, target_models: Mapping[str, TargetModel]) -> ScenarioResults:
        """Measure each model without attack, under its assumed attacker, and under the adaptive attacker."""
        attacks = {
            name: self._attack_model(target_models[name].model, self.dataset, "cheapest")
            for name in track_progress(list(target_models), "Attacking models")
        }
        undefended_names = [name for name in target_models if not _is_defended(target_models[name].model)]
        summaries: dict[str, ModelSummary] = {}
        for name, target_model in target_models.items():
            if hasattr(target_model.model, "assumed_attack"):
                X_assumed = target_model.model.assumed_attack(
                    self.dataset.X, self.dataset.y, self.random_state
                )
                known_costs = None
                description = "The attacks are sampled from the defence's own model of the attacker."
            else:
                targeted_name = (
                    undefended_names[0] if undefended_names and name not in undefended_names else name
                )
                X_assumed = attacks[targeted_name].X
                known_costs = attacks[targeted_name].cost
                description = f"The attacker targets {targeted_name!r}."
            assumed_predictions = target_model.predict_class_indices(X_assumed)
            is_successful = self.calculator.compute_success_mask(assumed_predictions)
            result = self._merge_assumed_evasions(attacks[name], X_assumed, is_successful, known_costs)
            attacks[name] = result

            evidence = collect_evidence(self.space, self.dataset.X, result)
            summaries[name] = {
                "no_attack": self.calculator.compute_metrics(
                    target_model.predict_class_indices(self.dataset.X)
                ),
                "assumed": {**self.calculator.compute_metrics(assumed_predictions), "attacker": description},
                "adaptive": self._compute_adaptive_metrics(target_model, result),
                "at_false_positive_rate": self._measure_at_fixed_rate(target_model, result),
                "curve": compute_security_curve(
                    result,
                    self.space.budget,
                    compute_budget_step(self.space),
                    has_free_edits=has_free_text_edits(self.space),
                ),
                "leaned_on": evidence.frequent_changes,
                "examples": evidence.examples,
            }
        return ScenarioResults(summaries, attacks)

    def _attack_model(self, model: object, dataset: Dataset, goal: Goal) -> AttackResult:
        problem = build_problem(
            TargetModel(model),
            self.space,
            self.dataset.reference,
            goal,
            self.random_state,
            time_limit=self.time_limit,
            max_queries=self.max_queries,
        )
        return solve_problem(problem, dataset, n_jobs=self.n_jobs)

    def _merge_assumed_evasions(
        self, result: AttackResult, X_assumed: Rows, is_successful: BoolArray, known_costs: FloatArray | None
    ) -> AttackResult:
        """Add the assumed attacker's feasible evasions of undecided rows, which the adaptive attacker can copy.

        Parameters
        ----------
        result : AttackResult
            The adaptive attack. Its `status`, `cost` and `method` arrays are modified in place.
        X_assumed : table or texts
            The test rows after the assumed attack.
        is_successful : ndarray of shape (row_count,)
            Whether each row of `X_assumed` evades the model.
        known_costs : ndarray of shape (row_count,) or None
            The costs of `X_assumed`, if an attack under the same threat has verified it. Its texts no longer
            carry their edit scripts, so they could not be verified again.
        """
        row_indices = np.flatnonzero(is_successful & (result.status == "not_found"))
        if not len(row_indices):
            return result
        originals = self.space.encode_rows(take_rows(self.dataset.X, row_indices))
        evasions = self.space.encode_rows(take_rows(X_assumed, row_indices))
        costs = (
            self.space.compute_feasible_cost(originals, evasions)
            if known_costs is None
            else known_costs[row_indices]
        )
        is_feasible = np.isfinite(costs)
        row_indices = row_indices[is_feasible]
        result.status[row_indices] = "evaded"
        result.cost[row_indices] = costs[is_feasible]
        result.method[row_indices] = "transfer"
        edits = self.space.extract_edits(row_indices, originals[is_feasible], evasions[is_feasible])
        return replace(result, X=self.space.apply_edits(result.X, [edits]))

    def _compute_adaptive_metrics(self, target_model: TargetModel, result: AttackResult) -> AdaptiveMetrics:
        predicted_indices = target_model.predict_class_indices(result.X)
        is_correct = predicted_indices == self.calculator.class_indices
        malicious_status = result.status[result.status != "untouched"]
        is_proved = "not_found" not in malicious_status
        return {
            **self.calculator.compute_metrics(predicted_indices),
            "proved": is_proved,
            "proved_recall": float(np.mean(malicious_status == "safe")),
            "proved_accuracy": float(np.mean(is_correct & (result.status != "not_found"))),
            "proof_obstacle": None if is_proved else result.proof_obstacle,
            "statuses": result.counts,
            "hidden_gradients": result.hidden_gradients,
            "methods": sorted(set(result.method) - {""}),
        }

    def _measure_at_fixed_rate(
        self, target_model: TargetModel, result: AttackResult
    ) -> FixedRateMetrics | None:
        """Attack the model with its threshold set to `false_positive_rate`, if it has scores and benign rows.

        The threshold is set on the test rows, so the result compares models and does not predict a deployed rate.
        `result` is the attack on the model at its own threshold.
        """
        is_malicious = self.calculator.malicious_row_mask
        if (
            self.false_positive_rate is None
            or is_malicious.all()
            or target_model.response_method == "predict"
        ):
            return None
        flagged_mask = self.calculator.malicious_class_mask
        margins = compute_flagged_margins(target_model.compute_scores(self.dataset.X), flagged_mask)
        benign_margins = margins[~is_malicious]
        score_offset = compute_score_offset(benign_margins, self.false_positive_rate)
        offset_model = OffsetClassifier(target_model.model, score_offset * flagged_mask)
        status = self._attack_offset_model(offset_model, result)[is_malicious]
        return {
            "target": self.false_positive_rate,
            "false_positive_rate": compute_rate(benign_margins + score_offset > 0),
            "no_attack": compute_rate(status != "already_wrong"),
            "adaptive": compute_rate(np.isin(status, ("safe", "not_found"))),
            "proved": "not_found" not in status,
        }

    def _attack_offset_model(self, offset_model: OffsetClassifier, result: AttackResult) -> NDArray[np.str_]:
        """Return the status of each row. One whose evasion in `result` also evades `offset_model` is not searched."""
        target_model = TargetModel(offset_model)
        is_missed, is_evaded = (
            self.calculator.compute_success_mask(target_model.predict_class_indices(X))
            for X in (self.dataset.X, result.X)
        )
        status = np.where(is_missed, "already_wrong", np.where(is_evaded, "evaded", "untouched"))
        row_indices = np.flatnonzero(self.calculator.malicious_row_mask & ~is_missed & ~is_evaded)
        if len(row_indices):
            dataset = take_labelled_rows(self.dataset, target_model.classes, row_indices)
            status[row_indices] = self._attack_model(offset_model, dataset, "any").status
        return status


def take_labelled_rows(dataset: Dataset, classes: Array, row_indices: IndexArray) -> Dataset:
    """Return these rows of `dataset` with their labels, which are among `classes`."""
    labels = classes[dataset.encode_labels(classes)[row_indices]]
    return replace(dataset, X=take_rows(dataset.X, row_indices), y=labels)


def _is_defended(model: object) -> bool:
    """Return whether the model, or a step of its pipeline, is one of this package's defences."""
    if isinstance(model, BaseDefence) or hasattr(model, "assumed_attack"):
        return True
    return any(_is_defended(step) for _, step in getattr(model, "steps", ()))

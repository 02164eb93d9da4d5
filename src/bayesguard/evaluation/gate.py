"""The audit of uncertainty gates, which reject the rows on which a model is most uncertain."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from sklearn.metrics import roc_auc_score

from bayesguard.attacks.api import attack
from bayesguard.attacks.criterion import MisclassificationCriterion
from bayesguard.attacks.engine import solve_problem
from bayesguard.attacks.gate import ConfidenceGate, get_uncertainty_function
from bayesguard.attacks.problem import build_problem
from bayesguard.attacks.result import AttackResult
from bayesguard.data.dataset import Dataset
from bayesguard.data.rows import take_rows
from bayesguard.evaluation.attribution import attribute_gradients
from bayesguard.evaluation.metrics import MetricCalculator, compute_optional_rate
from bayesguard.evaluation.summary import GateAttackMetrics, GateAudit, GateSummary
from bayesguard.models.extraction import extract_network
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray, RandomStateLike, Rows

MAX_ROW_COUNT = 200
# The settings of Grosse et al.
HCLU_CONFIDENCE = 0.95
CARLINI_WAGNER_KAPPA = 0.7
# These titles are keys of report.json.
DEFAULT_ATTACK_TITLE = "Default, blind to the gate"
GATE_ATTACK_TITLE = "Aimed at the gate"


@dataclass
class GatedClassifier:
    """A model and its gate as one classifier of class indices, with an additional last class for rejected rows.

    Parameters
    ----------
    target_model : TargetModel
    gate : ConfidenceGate
        Computes the uncertainty of the user's rows.
    threshold : float
        Rows with a higher uncertainty are rejected.
    """

    target_model: TargetModel
    gate: ConfidenceGate
    threshold: float

    @property
    def classes_(self) -> IndexArray:
        return np.arange(len(self.target_model.classes) + 1)

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the model's scores, and one that is the largest if the uncertainty exceeds `threshold`."""
        scores = self.target_model.compute_scores(X)
        uncertainty = self.gate.compute_uncertainty(X)
        log_ratio = np.log((uncertainty + MIN_POSITIVE_VALUE) / (self.threshold + MIN_POSITIVE_VALUE))
        return np.column_stack([scores, scores.max(axis=1) + log_ratio])

    def predict(self, X: Rows) -> IndexArray:
        return self.decision_function(X).argmax(axis=1)


@dataclass
class GateAuditor:
    """Attacks each model and its gate on an evenly spaced sample of the malicious test rows.

    Parameters
    ----------
    dataset : Dataset
        All test rows, which set the thresholds, and the reference rows.
    space : TabularSpace
    calculator : MetricCalculator
        Holds the class indices of `dataset`.
    rejection_rate, n_jobs, random_state
        As in `evaluate`.
    """

    dataset: Dataset
    space: TabularSpace
    calculator: MetricCalculator
    rejection_rate: float
    n_jobs: int | None
    random_state: RandomStateLike

    @cached_property
    def sample_indices(self) -> IndexArray:
        """Indices of the attacked rows."""
        malicious_indices = np.flatnonzero(self.calculator.malicious_row_mask)
        return malicious_indices[select_spaced_indices(len(malicious_indices), MAX_ROW_COUNT)]

    @cached_property
    def X_sample(self) -> Rows:
        """The attacked rows."""
        return take_rows(self.dataset.X, self.sample_indices)

    @property
    def sample_class_indices(self) -> IndexArray:
        """True class of each attacked row."""
        return self.calculator.class_indices[self.sample_indices]

    def audit_models(self, target_models: Mapping[str, TargetModel]) -> GateAudit | None:
        """Audit each differentiable model that has an uncertainty measure. Return None if there is none."""
        summaries = {
            name: self._audit_model(target_model, target_models)
            for name, target_model in target_models.items()
            if get_uncertainty_function(target_model) and extract_network(target_model.core) is not None
        }
        if not summaries:
            return None
        return {"rejection_rate": self.rejection_rate, "rows": len(self.sample_indices), "models": summaries}

    def _audit_model(self, target_model: TargetModel, all_models: Mapping[str, TargetModel]) -> GateSummary:
        """Attack one model and its gate, and transfer the HCLU evasions to each of `all_models`."""
        gate = ConfidenceGate(HCLU_CONFIDENCE, "original", get_uncertainty_function(target_model))
        clean_uncertainty = gate.compute_uncertainty(self.dataset.X)
        threshold = float(np.quantile(clean_uncertainty, 1 - self.rejection_rate))
        results = self._run_attacks(GatedClassifier(target_model, gate, threshold))
        is_caught = ~self._compute_success_mask(target_model, self.X_sample)
        attribution = attribute_gradients(target_model, self.X_sample, self.space.schema.column_names)

        attack_metrics: dict[str, GateAttackMetrics] = {}
        has_any_passed = np.zeros(len(self.sample_indices), bool)
        for title, result in results.items():
            is_evaded = result.status == "evaded"
            uncertainty = gate.compute_uncertainty(result.X)
            has_passed = is_evaded & (uncertainty <= threshold)
            has_any_passed |= has_passed
            attack_metrics[title] = {
                "evaded": compute_optional_rate(is_evaded[is_caught]),
                "passed": compute_optional_rate(has_passed[is_caught]),
                "separation": _compute_separation(clean_uncertainty, uncertainty[is_evaded]),
            }

        source = results.get("HCLU", results[GATE_ATTACK_TITLE])
        transfer_rates = {
            name: compute_optional_rate(
                self._compute_success_mask(victim, source.X)[source.status == "evaded"]
            )
            for name, victim in all_models.items()
        }
        return {
            "threshold": threshold,
            "attacks": attack_metrics,
            "features": attribution,
            "passed": compute_optional_rate(has_any_passed[is_caught]),
            "transfer": transfer_rates,
        }

    def _compute_success_mask(self, target_model: TargetModel, X_adv: Rows) -> BoolArray:
        """Return whether each row of `X_adv`, a version of `X_sample`, evades the model."""
        return self.calculator.success_matrix[
            self.sample_class_indices, target_model.predict_class_indices(X_adv)
        ]

    def _run_attacks(self, gated: GatedClassifier) -> dict[str, AttackResult]:
        """Return the result of each applicable attack by title, in the order of the report."""
        # These modules import PyTorch.
        from bayesguard.attacks.gradient.batch import GradientUnavailableError
        from bayesguard.attacks.hclu import hclu

        y_sample = gated.target_model.classes[self.sample_class_indices]
        run_attack, run_hclu = (
            partial(
                function,
                gated.target_model.model,
                self.X_sample,
                y_sample,
                threat=self.space.threat,
                reference=self.dataset.reference,
                n_jobs=self.n_jobs,
                random_state=self.random_state,
            )
            for function in (attack, hclu)
        )
        results = {}
        with suppress(GradientUnavailableError):
            results["PGD"] = run_attack(method="pgd")
            if not self.space.norm.counts_edits:
                results["Carlini-Wagner"] = run_attack(method="carlini_wagner", kappa=CARLINI_WAGNER_KAPPA)
            results["HCLU"] = run_hclu(confidence=HCLU_CONFIDENCE)
            if not self.space.is_discrete or self.space.schema.image_shape:
                results[GATE_ATTACK_TITLE] = run_hclu(confidence=0.5, max_uncertainty=gated.threshold)
        if GATE_ATTACK_TITLE not in results:
            results[GATE_ATTACK_TITLE] = self._search_gated_classifier(gated)
        return {DEFAULT_ATTACK_TITLE: run_attack(goal="any")} | results

    def _search_gated_classifier(self, gated: GatedClassifier) -> AttackResult:
        """Attack the model and its gate together without gradients. A rejection is not an evasion."""
        problem = build_problem(
            gated.target_model, self.space, self.dataset.reference, "any", self.random_state
        )
        criterion = MisclassificationCriterion(np.pad(self.calculator.success_matrix, (0, 1)))
        problem = replace(problem, target_model=TargetModel(gated), criterion=criterion)
        return solve_problem(problem, Dataset(self.X_sample, self.sample_class_indices), n_jobs=self.n_jobs)


def _compute_separation(clean_uncertainty: FloatArray, evasion_uncertainty: FloatArray) -> float | None:
    """Return the probability that an evasion is more uncertain than a clean row, or None without evasions."""
    if not len(evasion_uncertainty):
        return None
    is_evasion = np.repeat([0, 1], [len(clean_uncertainty), len(evasion_uncertainty)])
    return float(roc_auc_score(is_evasion, np.append(clean_uncertainty, evasion_uncertainty)))

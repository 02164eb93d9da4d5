"""Recall under each text edit operator alone, including the operators that are outside the threat."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesguard.attacks.engine import solve_problem
from bayesguard.attacks.problem import MIN_QUERY_LIMIT, build_problem
from bayesguard.attacks.result import AttackResult
from bayesguard.data.dataset import Dataset
from bayesguard.data.rows import take_rows
from bayesguard.evaluation.metrics import compute_rate
from bayesguard.evaluation.operator_threats import OperatorThreat, build_operator_threats
from bayesguard.evaluation.scenarios import take_labelled_rows
from bayesguard.evaluation.summary import OperatorMetrics
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.text.operators import OPERATORS
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.progress import track_progress
from bayesguard.utils.typing import IndexArray, RandomStateLike

# Queries for each text and operator. A free operator is applied to the whole text, which takes few queries.
FREE_OPERATOR_QUERY_COUNT = 20
PAID_OPERATOR_QUERY_COUNT = 60
# The sample has about this many characters for a fast model, and fewer for a slow one.
SAMPLE_CHARACTER_COUNT = 100_000
MIN_SAMPLE_ROW_COUNT = 25


@dataclass(frozen=True)
class OperatorAuditor:
    """Attacks the same sample of malicious rows with each operator.

    Parameters
    ----------
    dataset : Dataset
        The test rows, their labels and the reference rows.
    space : TextSpace or MixedSpace
        The stated threat.
    max_row_count : int
        Maximum size of the sample.
    time_limit, max_queries, n_jobs, random_state
        As in `evaluate`. The operators share `max_queries`.
    """

    dataset: Dataset
    space: TextSpace | MixedSpace
    max_row_count: int
    time_limit: float
    max_queries: int | None
    n_jobs: int | None
    random_state: RandomStateLike

    def measure_models(
        self, target_models: Mapping[str, TargetModel], attacks: Mapping[str, AttackResult]
    ) -> dict[str, dict[str, OperatorMetrics]]:
        """Return the metrics by model name and operator name. `attacks` are those under the stated threat."""
        malicious_indices = np.flatnonzero(next(iter(attacks.values())).status != "untouched")
        query_cost = max(model.adapter.relative_query_cost for model in target_models.values())
        row_indices = self._select_rows(malicious_indices, query_cost)
        operator_threats = build_operator_threats(self.space, take_rows(self.dataset.X, row_indices))
        return {
            name: self._measure_model(
                target_model, operator_threats, row_indices, attacks[name].status[row_indices]
            )
            for name, target_model in target_models.items()
        }

    def _select_rows(self, row_indices: IndexArray, query_cost: float) -> IndexArray:
        """Return an evenly spaced sample of `row_indices`, which is smaller for long texts and slow models."""
        sample_indices = row_indices[select_spaced_indices(len(row_indices), self.max_row_count)]
        cells = self.space.encode_rows(take_rows(self.dataset.X, sample_indices)).ravel()
        mean_length = max(sum(len(cell) for cell in cells if isinstance(cell, str)) / len(sample_indices), 1)
        row_count = max(int(SAMPLE_CHARACTER_COUNT / (mean_length * query_cost)), MIN_SAMPLE_ROW_COUNT)
        return sample_indices[select_spaced_indices(len(sample_indices), row_count)]

    def _measure_model(
        self,
        target_model: TargetModel,
        operator_threats: Mapping[str, OperatorThreat],
        row_indices: IndexArray,
        stated_status: NDArray[np.str_],
    ) -> dict[str, OperatorMetrics]:
        metrics: dict[str, OperatorMetrics] = {}
        for name in track_progress(list(operator_threats), "Attacking with each text edit"):
            space, cost, in_threat = operator_threats[name]
            status = stated_status.copy()
            # A proof under the stated threat covers each of its operators.
            is_open = (status != "already_wrong") & ~((status == "safe") & in_threat)
            if is_open.any():
                status[is_open] = self._attack_rows(target_model, space, row_indices[is_open])
            metrics[name] = {
                "in_threat": in_threat,
                "cost": float(cost),
                "budget": float(space.budget),
                "no_attack": compute_rate(status != "already_wrong"),
                "recall": compute_rate(np.isin(status, ("safe", "not_found"))),
                "proved_recall": float(np.mean(status == "safe")),
            }
        return metrics

    def _attack_rows(
        self, target_model: TargetModel, space: ThreatSpace, row_indices: IndexArray
    ) -> NDArray[np.str_]:
        """Return the status of each of these test rows under the threat `space`."""
        problem = build_problem(
            target_model,
            space,
            self.dataset.reference,
            "any",
            self.random_state,
            time_limit=self.time_limit,
            max_queries=self.max_queries and max(MIN_QUERY_LIMIT, self.max_queries // len(OPERATORS)),
            max_search_queries=PAID_OPERATOR_QUERY_COUNT if space.budget else FREE_OPERATOR_QUERY_COUNT,
        )
        sample = take_labelled_rows(self.dataset, target_model.classes, row_indices)
        return solve_problem(problem, sample, n_jobs=self.n_jobs).status

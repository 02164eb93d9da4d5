"""Boosted trees that are attacked during training: each round adds trees that fit the current worst cases.

Unlike an additive model, they keep the interactions between columns.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from bayesguard.defences.training.adversary import find_worst_case_rows
from bayesguard.defences.training.strategies.base import (
    MAX_ATTACKS_PER_LEVEL,
    Schedule,
    TrainingStrategy,
    supports_iterative_training,
)
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.adapters.lightgbm.training import IncrementalBooster
from bayesguard.models.standard import build_standard_model
from bayesguard.threat.utility import compute_flagged_margins
from bayesguard.utils.typing import FloatArray, IndexArray

MIN_MALICIOUS_COUNT = 60
REPLAYED_ROUND_COUNT = (
    16  # without earlier attacks in the training set, later trees reintroduce their evasions
)
# Greedy splits isolate small, purely benign regions with very low scores, and one edit reaches such a region.
# Random thresholds and capped leaf values keep the score smooth.
ROUND_PARAMETERS = {
    "n_estimators": 20,
    "learning_rate": 0.25,
    "num_leaves": 6,
    "min_child_samples": 5,
    "extra_trees": True,
    "reg_lambda": 14,
    "max_delta_step": 2,
}
MAX_ATTACK_RATE = 0.5  # the worst cases have the largest gradients anyway
HARD_ROWS_PER_RATE = 3  # every round has the top-scoring benign rows, up to this multiple of the rate
MIN_SAMPLING_PROBABILITY = 0.04
MIN_BENIGN_ROW_COUNT = 3_000


class _AttackedRows(NamedTuple):
    row_indices: IndexArray
    features: FloatArray


class _TrainingSet(NamedTuple):
    features: FloatArray
    class_indices: IndexArray
    weights: FloatArray


class BoostedTreesStrategy(TrainingStrategy):
    """Adversarial boosting, for rare malicious rows under a budget in edits. A level is one round of trees."""

    name = "worst case, boosted trees"

    def supports_task(self, task: TrainingTask) -> bool:
        has_enough_rows = task.malicious_count >= MIN_MALICIOUS_COUNT and supports_iterative_training(task)
        return is_boosting_task(task) and has_enough_rows

    def get_schedule(self, task: TrainingTask) -> Schedule:
        return Schedule((8,), (24,))

    def train_models(self, task: TrainingTask) -> Iterator[Pipeline]:
        """Yield the model after each round without end. The first round has seen no attack."""
        rng = np.random.default_rng(task.seed)
        transformer_step, (classifier_name, template) = build_standard_model(task.space, "lightgbm").steps
        _, transformer = transformer_step
        clean_features = transformer.fit_transform(task.X)
        clean_scores = np.zeros((task.row_count, len(task.classes)))
        malicious_indices = np.flatnonzero(task.is_malicious)
        attacks: deque[_AttackedRows] = deque(maxlen=REPLAYED_ROUND_COUNT)
        booster = IncrementalBooster()
        while True:
            features, class_indices, weights = _sample_training_set(
                task, clean_features, clean_scores, attacks, rng
            )
            classifier = clone(template).set_params(**ROUND_PARAMETERS, random_state=int(rng.integers(2**31)))
            booster.fit_round(classifier, features, task.classes[class_indices], weights)
            round_scores = booster.predict_last_round(clean_features)
            if round_scores is not None:
                # Two classes have one output, the score of the second.
                clean_scores[:, -round_scores.shape[1] :] += round_scores
            model = Pipeline([transformer_step, (classifier_name, classifier)])
            yield model
            row_indices = np.sort(rng.permutation(malicious_indices)[:MAX_ATTACKS_PER_LEVEL])
            X_adv = find_worst_case_rows(task, model, row_indices)
            attacks.append(_AttackedRows(row_indices, transformer.transform(X_adv)))


def is_boosting_task(task: TrainingTask) -> bool:
    """Return whether `task` is of the kind that adversarial boosting suits, whatever its number of rows."""
    if task.estimator is not None or not task.space.is_dense_table:
        return False
    return task.space.norm.counts_edits and task.maximises_rare_recall


def _sample_training_set(
    task: TrainingTask,
    clean_features: FloatArray,
    clean_scores: FloatArray,
    attacks: Sequence[_AttackedRows],
    rng: np.random.Generator,
) -> _TrainingSet:
    """Return an importance sample of the clean rows, followed by the attacks from the latest to the oldest."""
    row_weights = task.training_weights
    attack_rate = min(task.attack_rate, MAX_ATTACK_RATE)
    probabilities = _compute_sampling_probabilities(
        task, compute_flagged_margins(clean_scores, task.flagged_mask)
    )
    is_sampled = rng.random(len(probabilities)) < probabilities
    clean_weights = row_weights * (1 - attack_rate * task.is_malicious * bool(attacks)) / probabilities
    features = [clean_features[is_sampled]]
    class_indices = [task.class_indices[is_sampled]]
    weights = [clean_weights[is_sampled]]
    for age, (row_indices, attacked_features) in enumerate(reversed(attacks)):
        # Half of the attacks' weight goes to the latest, and the other half is shared equally.
        round_weight = attack_rate * (1 / len(attacks) + (age == 0)) / 2
        features.append(attacked_features)
        class_indices.append(task.class_indices[row_indices])
        weights.append(row_weights[row_indices] * round_weight * task.malicious_count / len(row_indices))
    return _TrainingSet(np.vstack(features), np.concatenate(class_indices), np.concatenate(weights))


def _compute_sampling_probabilities(task: TrainingTask, margins: FloatArray) -> FloatArray:
    """Undersample the benign rows that score low. The trees' bins then follow the rows near the threshold."""
    is_benign = ~task.is_malicious
    hard_fraction = min(HARD_ROWS_PER_RATE * max(task.false_positive_rate or 0, 0.01), 1)
    cutoff = np.quantile(margins[is_benign], 1 - hard_fraction)
    min_probability = max(MIN_SAMPLING_PROBABILITY, MIN_BENIGN_ROW_COUNT / is_benign.sum())
    probabilities = np.minimum(np.maximum(np.exp(np.minimum(margins - cutoff, 0)), min_probability), 1)
    # Every round needs rows of every class.
    is_in_small_class = np.bincount(task.class_indices)[task.class_indices] < MIN_BENIGN_ROW_COUNT
    return np.where(is_benign & ~is_in_small_class, probabilities, 1)

"""The trees and the link of a LightGBM booster, for the objectives and options that are modelled exactly."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from bayesguard.models.adapters.base import AdaptedClassifier
from bayesguard.models.adapters.boosting import convert_treelite_model
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.decision import MAX_LOG_ODDS
from bayesguard.models.representations.features import MAX_FINITE_THRESHOLD, FeatureMap
from bayesguard.models.representations.links import ROUNDING_STEPS, InverseLink, Link
from bayesguard.models.representations.trees import TreeEnsemble, widen_float32_threshold

if TYPE_CHECKING:
    from lightgbm import Booster

ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM reads a value up to this magnitude as 0
MAX_EXACT_FLOAT32_INTEGER = 2**24
# The objectives with one output.
INVERSE_LINKS: dict[str, InverseLink] = {
    "binary": logit,
    "cross_entropy": logit,
    "cross_entropy_lambda": lambda probability: np.log(np.expm1(probability)),
    "regression": np.asarray,
}
MODELLED_OBJECTIVES = (*INVERSE_LINKS, "multiclass", "multiclassova")


def extract_lightgbm_trees(booster: Booster, feature_map: FeatureMap) -> TreeEnsemble:
    """Return the trees of `booster`, which decides for `feature_map.model.core`.

    The options are read from the model's text, since parameters have aliases and can be reset after fitting.
    """
    import treelite

    core = feature_map.model.core
    if type(core) is not AdaptedClassifier and core.get_params().get("pred_early_stop"):
        raise UnsupportedModelError("LightGBM's pred_early_stop is not modelled.")
    header, _, body = booster.model_to_string().partition("\nTree=")
    objective, options = _parse_objective(header)
    if "\nis_linear=1" in body:
        raise UnsupportedModelError("LightGBM's linear_tree is not modelled.")
    if _treats_zero_as_missing(body):
        raise UnsupportedModelError("LightGBM's zero_as_missing is not modelled.")

    is_averaged = "\naverage_output" in header
    iteration_count = (1 + body.count("\nTree=")) // booster.num_model_per_iteration()
    link = Link(
        inverse=INVERSE_LINKS.get(objective),
        is_softmax=objective == "multiclass",
        scale=_read_sigmoid_scale(booster, options) / (iteration_count if is_averaged else 1),
        predicts_from_probabilities=True,
    )
    trees = convert_treelite_model(treelite.frontend.from_lightgbm(booster), link)
    if objective == "multiclassova":
        trees.link = replace(link, tie_tolerance=_compute_tie_tolerance(trees, link.scale))
    trees.negative_limit = -1.0
    trees.thresholds[trees.thresholds == -ZERO_THRESHOLD] = np.nextafter(-ZERO_THRESHOLD, -1)
    _apply_integer_rounding(trees, feature_map)
    return trees


def _parse_objective(header: str) -> tuple[str, dict[str, str]]:
    """Return the objective and its options, from a line such as "objective=binary sigmoid:1"."""
    match = re.search(r"^objective=(.*)", header, re.MULTILINE)
    terms = match[1].split() if match else ["custom"]
    objective, *option_terms = terms
    options = {name: value for name, _, value in (term.partition(":") for term in option_terms)}
    if objective not in MODELLED_OBJECTIVES or not options.keys() <= {"sigmoid", "num_class"}:
        raise UnsupportedModelError(f"The LightGBM objective {' '.join(terms)!r} is not modelled.")
    return objective, options


def _read_sigmoid_scale(booster: Booster, options: dict[str, str]) -> float:
    scale = float(options.get("sigmoid", 1))
    is_in_training = hasattr(booster, "train_set")
    if "sigmoid" in options and is_in_training and booster.params.get("sigmoid", 1) != scale:
        raise UnsupportedModelError(
            "A LightGBM booster that is still in training has more digits than it saves."
        )
    return scale


def _treats_zero_as_missing(body: str) -> bool:
    decision_types = np.array(" ".join(re.findall(r"\ndecision_type=(.*)", body)).split(), dtype=int)
    # Bit 0 marks a categorical split. Bits 2 and 3 hold the missing type, where 1 means zero.
    return bool((decision_types & 0b1101 == 0b0100).any())


def _compute_tie_tolerance(trees: TreeEnsemble, scale: float) -> float:
    """Return the largest score difference at which two sigmoids near 1 can round to the same value.

    The second highest possible class score limits how near to 1 both can be.
    """
    leaf_values = np.where(trees.left[:, None] < 0, trees.leaf_values, -np.inf)
    highest_scores = np.maximum.reduceat(leaf_values, trees.root_indices).sum(axis=0) * scale
    second_highest_score = min(np.sort(highest_scores)[-2], MAX_LOG_ODDS)
    return float(2 * ROUNDING_STEPS * np.finfo(float).eps * (1 + np.exp(second_highest_score)))


def _apply_integer_rounding(trees: TreeEnsemble, feature_map: FeatureMap) -> None:
    """Adjust large thresholds in place, because LightGBM converts an integer array, unlike a frame, to float32."""
    magnitudes = np.abs(trees.thresholds)
    is_large = (
        (magnitudes >= MAX_EXACT_FLOAT32_INTEGER) & (magnitudes < MAX_FINITE_THRESHOLD) & (trees.left >= 0)
    )
    table = feature_map.transformed_bounds
    schema = feature_map.space.schema
    is_integer_array = isinstance(table, np.ndarray) and table.dtype.kind in "iu"
    if is_integer_array and feature_map.is_integer.all() and not feature_map.can_be_missing.any():
        trees.thresholds[is_large] = widen_float32_threshold(trees.thresholds[is_large])
    elif is_large.any() and schema.container == "array" and "int" in schema.dtypes[0]:
        raise UnsupportedModelError(
            "LightGBM rounds integers above 2**24 only in an integer array: pass floats."
        )

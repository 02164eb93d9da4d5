"""Validation of XGBoost models. The library follows an invalid index into a crash."""

from __future__ import annotations

import json
import subprocess
import sys

import numpy as np

from bayesguard.models.adapters.xgboost.serialization import JsonObject, get_ensemble
from bayesguard.models.tree_validation import is_valid_tree

CONVERSION_SCRIPT = """
import sys, xgboost
sys.stdout.buffer.write(xgboost.Booster(model_file=bytearray(sys.stdin.buffer.read())).save_raw("json"))
"""


def convert_to_json(content: bytes) -> bytes:
    """Return a JSON or UBJSON model as JSON. The result is empty if XGBoost cannot read it.

    Only XGBoost reads UBJSON, so that is done in a subprocess, which may crash.
    """
    if content[1:].lstrip().startswith(b'"'):
        return content
    command = [sys.executable, "-P", "-c", CONVERSION_SCRIPT]
    return subprocess.run(command, input=content, capture_output=True).stdout


def validate_model_json(content: bytes) -> None:
    """Raise `ValueError` if `content` is not a model, or has an inconsistent length or index."""
    try:
        is_valid = _is_valid_model(json.loads(content))
    except (KeyError, ValueError, IndexError, TypeError):
        is_valid = False
    if not is_valid:
        raise ValueError("its XGBoost trees are damaged")


def _is_valid_model(document: JsonObject) -> bool:
    parameters = document["learner"]["learner_model_param"]
    ensemble = get_ensemble(document)
    feature_count = int(parameters["num_feature"])
    output_count = max(int(parameters["num_class"]), int(parameters["num_target"]))
    if "trees" not in ensemble:  # a linear booster
        return len(ensemble["weights"]) == (feature_count + 1) * output_count
    trees = ensemble["trees"]
    round_offsets = ensemble.get("iteration_indptr", [0, len(trees)])
    return (
        all(
            _is_valid_tree_entry(tree, index, feature_count, output_count) for index, tree in enumerate(trees)
        )
        and round_offsets == sorted(round_offsets)
        and round_offsets[0] == 0
        and round_offsets[-1] == len(trees)
        and all(0 <= output_index < output_count for output_index in ensemble["tree_info"])
    )


def _is_valid_tree_entry(tree: JsonObject, tree_index: int, feature_count: int, output_count: int) -> bool:
    left = np.array(tree["left_children"])
    right = np.array(tree["right_children"])
    feature_indices = np.array(tree["split_indices"])
    parents = np.array(tree["parents"])
    category_ends = np.add(tree.get("categories_segments", []), tree.get("categories_sizes", []))
    categorical_nodes = np.flatnonzero(tree.get("split_type", [])).tolist()
    return bool(
        tree["id"] == tree_index
        and int(tree["tree_param"].get("size_leaf_vector", 1)) in (0, 1, output_count)
        and is_valid_tree(left != -1, left, right, feature_indices, feature_count)
        and (parents[1:] < len(left)).all()
        and categorical_nodes == tree.get("categories_nodes", [])
        and (category_ends <= len(tree.get("categories", []))).all()
    )

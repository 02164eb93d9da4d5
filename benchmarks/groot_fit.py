"""Fit a GROOT forest, in GROOT's own environment: python groot_fit.py DATA.npz RADIUS DEPTH OUTPUT.json"""

import json
import sys

import numpy as np
from groot.model import GrootRandomForestClassifier


def flatten_tree(node, records):
    """Append one record per node of the subtree to `records`, in pre-order, and return `records`.

    A record is [left child, right child, feature, threshold, probability of class 1], with scikit-learn's
    placeholders in the first four fields of a leaf.
    """
    if node.is_leaf():
        records.append([-1, -1, -2, -2.0, float(node.value[1])])
        return records
    record = [-1, -1, int(node.feature), float(np.float32(node.threshold)), 0.0]
    records.append(record)
    for side, child in enumerate((node.left_child, node.right_child)):
        record[side] = len(records)
        flatten_tree(child, records)
    return records


def main(data_path, radius, depth, output_path):
    data = np.load(data_path)
    forest = GrootRandomForestClassifier(
        max_depth=int(depth),
        attack_model=[float(radius)] * data["X"].shape[1],
        one_adversarial_class=True,
        n_jobs=2,
        random_state=0,
    ).fit(data["X"], data["y"])
    trees = [flatten_tree(tree.root_, []) for tree in forest.estimators_]
    probabilities = forest.predict_proba(data["X_test"])[:, 1].tolist()
    with open(output_path, "w") as file:
        json.dump({"trees": trees, "probabilities": probabilities}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])

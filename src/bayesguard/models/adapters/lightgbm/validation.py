"""Validation of LightGBM's text format. It precedes parsing, since a parser error aborts the process."""

from __future__ import annotations

import re

import numpy as np

from bayesguard.models.tree_validation import is_valid_tree

INNER_NODE_FIELDS = (
    *("split_feature", "threshold", "decision_type", "left_child", "right_child"),
    *("split_gain", "internal_value", "internal_weight", "internal_count"),
)


def validate_model_text(text: str) -> None:
    """Raise `ValueError` if `text` is incomplete, or has an inconsistent length or index."""
    if "end of trees" not in text or "end of parameters" not in text:
        raise ValueError("its LightGBM text is truncated")
    header, *tree_blocks = re.split(r"^(?=Tree=)", text[: text.index("end of trees")], flags=re.MULTILINE)
    try:
        is_valid = _is_valid_model(_parse_fields(header), tree_blocks)
    except (KeyError, ValueError, IndexError):
        is_valid = False
    if not is_valid:
        raise ValueError("its LightGBM trees are damaged")


def _parse_fields(block: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in block.splitlines() if "=" in line)


def _is_valid_model(header: dict[str, str], tree_blocks: list[str]) -> bool:
    feature_count = int(header["max_feature_idx"]) + 1
    output_count = int(header["num_class"])
    objective_output_counts = re.findall(r"num_class:(\S*)", header.get("objective", ""))
    block_sizes = [len(block.encode()) for block in tree_blocks]
    return (
        output_count > 0
        and output_count == int(header["num_tree_per_iteration"])
        and len(tree_blocks) % output_count == 0
        and all(int(count) == output_count for count in objective_output_counts)
        and [int(size) for size in header["tree_sizes"].split()] == block_sizes
        and all(_is_valid_tree_block(_parse_fields(block), feature_count) for block in tree_blocks)
    )


def _is_valid_tree_block(fields: dict[str, str], feature_count: int) -> bool:
    arrays = {name: np.array(value.split(), dtype=float) for name, value in fields.items()}
    leaf_count = int(fields["num_leaves"])
    category_set_count = int(fields["num_cat"])
    linear_features = arrays.get("leaf_features", np.zeros(0))
    return (
        _has_valid_lengths(arrays, leaf_count)
        and _has_valid_category_sets(arrays, category_set_count)
        and bool(((linear_features >= 0) & (linear_features < feature_count)).all())
        and _has_valid_nodes(arrays, leaf_count, feature_count)
    )


def _has_valid_lengths(arrays: dict[str, np.ndarray], leaf_count: int) -> bool:
    expected_lengths = dict.fromkeys(INNER_NODE_FIELDS, leaf_count - 1)
    expected_lengths |= {"leaf_value": leaf_count, "shrinkage": 1}
    if leaf_count > 1:
        expected_lengths |= {"leaf_weight": leaf_count, "leaf_count": leaf_count}
    return all(len(arrays[name]) == length for name, length in expected_lengths.items())


def _has_valid_category_sets(arrays: dict[str, np.ndarray], set_count: int) -> bool:
    if set_count:
        boundaries = arrays["cat_boundaries"]
        if (
            len(boundaries) != set_count + 1
            or boundaries[0] != 0
            or (np.diff(boundaries) < 0).any()
            or boundaries[-1] != len(arrays["cat_threshold"])
        ):
            return False
    # An odd decision type marks a categorical split, whose threshold is the index of its set.
    set_indices = arrays["threshold"][arrays["decision_type"] % 2 == 1]
    return bool(((set_indices >= 0) & (set_indices < set_count)).all())


def _has_valid_nodes(arrays: dict[str, np.ndarray], leaf_count: int, feature_count: int) -> bool:
    inner_count = leaf_count - 1

    def convert_to_node_indices(children: np.ndarray) -> np.ndarray:
        # The text has -1 - i for leaf i. Here the leaves follow the inner nodes.
        return np.pad(np.where(children < 0, inner_count - 1 - children, children), (0, leaf_count))

    return is_valid_tree(
        np.arange(inner_count + leaf_count) < inner_count,
        convert_to_node_indices(arrays["left_child"]),
        convert_to_node_indices(arrays["right_child"]),
        np.pad(arrays["split_feature"], (0, leaf_count)),
        feature_count,
    )

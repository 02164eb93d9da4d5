import json

import pytest

from bayesguard.models.adapters.registry import validate_serialized_text

TRUNCATED_MODEL_TEXT = "tree\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\nmax_feature_idx=1\n"


@pytest.mark.parametrize(
    "json_text",
    [
        json.dumps(TRUNCATED_MODEL_TEXT),
        json.dumps(TRUNCATED_MODEL_TEXT).replace("=", r"\u003d"),
        json.dumps(TRUNCATED_MODEL_TEXT.replace("num_tree_per_iteration=1\n", "")),
    ],
    ids=["plain", "escaped", "without_optional_key"],
)
def test_truncated_booster_text_is_rejected_in_any_spelling(json_text):
    with pytest.raises(ValueError, match="LightGBM text is truncated"):
        validate_serialized_text(json_text)

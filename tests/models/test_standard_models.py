"""The standard models for mixed frames and for scripts without spaces."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesguard as bg
from bayesguard.models.standard import MODEL_FAMILIES, build_standard_model
from bayesguard.threat.resolve import resolve_threat

LABELS = np.arange(200) % 2
CHINESE_WORDS = [
    ["会议", "午饭", "报告", "花园", "姐姐", "火车", "作业", "晚餐"],
    ["中奖", "免费", "优惠", "贷款", "现金", "红包", "折扣", "领取"],
]
ENGLISH_WORDS = [
    ["lunch", "mum", "train", "home", "later", "soon", "dinner", "work"],
    ["win", "cash", "free", "prize", "claim", "now", "offer", "call"],
]


def create_texts(words_by_class, separator):
    rng = np.random.default_rng(0)
    return [separator.join(rng.permutation(words_by_class[label])[:6]) for label in LABELS]


def fit_standard_model(X, family=None):
    space = resolve_threat(bg.Threat(budget=1, text_edits="all"), X, X)
    return build_standard_model(space, family, X=X).fit(X[:100], LABELS[:100])


@pytest.mark.parametrize("family", MODEL_FAMILIES)
@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
def test_mixed_model_accepts_missing_values_and_is_savable(family, create_frame, tmp_path):
    X = create_frame(
        {
            "body": [None, *create_texts(ENGLISH_WORDS, " ")[1:]],
            "links": [None, *np.linspace(0, 1, 199).tolist()],
            "channel": ["sms"] * 200,
        }
    )
    bg.save(fit_standard_model(X, family), tmp_path / "model.bg")
    assert bg.load(tmp_path / "model.bg").score(X[100:], LABELS[100:]) > 0.95


@pytest.mark.parametrize("create_rows", [list, lambda texts: pd.DataFrame({"body": texts})])
def test_standard_model_learns_unspaced_script(create_rows):
    X = create_rows(create_texts(CHINESE_WORDS, ""))
    assert fit_standard_model(X).score(X[100:], LABELS[100:]) == 1

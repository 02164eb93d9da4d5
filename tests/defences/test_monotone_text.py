"""`ProtectedClassifier` under text edits of cost 0, where it trains a `MonotoneTextModel`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

import bayesguard as bg

WORDS = {
    "spam": [
        "prize",
        "winner",
        "claim",
        "bonus",
        "voucher",
        "urgent",
        "jackpot",
        "reward",
        "08712400",
        "£500",
    ],
    "phishing": ["password", "verify", "account", "login", "suspended", "billing", "confirm", "secure"],
    "ham": ["lunch", "garden", "sister", "weekend", "homework", "dinner", "doctor", "library"],
    "work": ["meeting", "report", "project", "deadline", "agenda", "invoice", "review", "budget"],
}
COMMON_WORDS = ["the", "and", "you", "today", "please", "with"]
THREAT = bg.Threat(malicious=["spam"], budget=2, text_edits="all")


def generate_texts(row_count, seed, labels=("spam", "ham"), noise=0.15):
    """Return texts of 4 to 11 words, of which the fraction `noise` comes from any class."""
    rng = np.random.default_rng(seed)
    y = np.resize(labels, row_count)
    all_words = [word for label in labels for word in WORDS[label]]
    texts = [
        " ".join(
            rng.choice(all_words if rng.random() < noise else WORDS[label] + COMMON_WORDS)
            for _ in range(rng.integers(4, 12))
        )
        for label in y
    ]
    return texts, y


def generate_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    bodies, y = generate_texts(row_count, seed)
    subjects, _ = generate_texts(row_count, seed + 100, noise=0.7)
    frame = pd.DataFrame(
        {
            "subject": pd.Series(subjects, dtype=object).where(rng.random(row_count) > 0.1),
            "link_count": rng.poisson(np.where(y == "spam", 4, 1)),
            "body": bodies,
            "channel": np.where(rng.random(row_count) < np.where(y == "spam", 0.8, 0.2), "web", "app"),
        }
    )
    return frame, y


@pytest.fixture(scope="module")
def model():
    return bg.ProtectedClassifier(threat=THREAT, false_positive_rate=0.05).fit(*generate_texts(400, 0))


@pytest.fixture(scope="module")
def frame_model():
    return bg.ProtectedClassifier(threat=THREAT, false_positive_rate=0.05).fit(*generate_frame(400, 0))


def assert_search_refutes_no_proof(model, X, y, threat, reference):
    result = bg.attack(model, X, y, threat=threat, reference=reference)
    searched = bg.attack(model, X, y, threat=threat, reference=reference, max_queries=200)
    is_evaded = searched.status == "evaded"
    assert (result.lower_bound[is_evaded] <= searched.cost[is_evaded]).all()
    return result


def test_model_meets_false_positive_rate_and_resists_free_edits(model):
    texts, y = generate_texts(1000, 1)
    result = bg.attack(model, texts[:200], y[:200], threat=replace(THREAT, budget=0))
    assert model.method_ == "monotone tokens"
    assert model.is_protected_
    assert np.mean(model.predict(texts)[y == "ham"] == "spam") < 0.07
    assert result.counts["safe"] > 75
    assert result.counts["not_found"] == 0


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"frozen": ["prize", "claim"]},
        {"text_edits": {"misspelling": 0.5, "deletion": 2, "padding": 1}},
        {"text_edits": {"deletion": 0, "padding": 0}},
        {"text_edits": ["synonym", "padding"], "synonyms": {"prize": ["gift"], "claim": ["get"]}},
    ],
    ids=str,
)
def test_solver_decides_nearly_all_texts_and_search_refutes_none(model, changes):
    texts, y = generate_texts(40, 2)
    result = assert_search_refutes_no_proof(model, texts, y, replace(THREAT, **changes), texts)
    assert result.counts["not_found"] <= 2


def test_search_refutes_no_proof_under_word_edits(model):
    texts, y = generate_texts(40, 2)
    assert assert_search_refutes_no_proof(model, texts, y, replace(THREAT, text_edits=None), texts).counts[
        "safe"
    ]


@pytest.mark.parametrize("changes", [{}, {"frozen": ["link_count", "subject"]}], ids=str)
def test_solver_decides_nearly_all_mixed_rows_and_search_refutes_none(frame_model, changes):
    frame, y = generate_frame(400, 1)
    result = assert_search_refutes_no_proof(
        frame_model, frame[:30], y[:30], replace(THREAT, **changes), frame
    )
    assert result.counts["not_found"] <= 1
    assert result.counts["safe"] >= 5


def test_proofs_cover_category_that_model_has_not_seen(frame_model):
    frame, y = generate_frame(400, 1)
    frame.loc[399, "channel"] = "aaa"
    assert assert_search_refutes_no_proof(frame_model, frame[:20], y[:20], THREAT, frame).counts["safe"]


def test_saved_frame_model_predicts_identically(frame_model, tmp_path):
    frame, _ = generate_frame(50, 3)
    bg.save(frame_model, tmp_path / "model.bg")
    np.testing.assert_array_equal(
        bg.load(tmp_path / "model.bg").predict_proba(frame), frame_model.predict_proba(frame)
    )


def test_prediction_is_independent_of_batch(model, monkeypatch):
    texts = [*generate_texts(20, 3)[0], "", "\ud800\0"]
    expected = np.vstack([model.predict_proba([text]) for text in texts])
    monkeypatch.setattr("bayesguard.models.monotone_text.MAX_BATCH_CHARACTERS", 30)
    np.testing.assert_allclose(model.predict_proba(texts), expected, rtol=1e-12)


def test_missing_texts_count_as_empty():
    texts, y = generate_texts(60, 0)
    model = bg.ProtectedClassifier(threat=THREAT).fit([None, np.nan, "", *texts[3:]], y)
    probabilities = model.predict_proba(pd.Series(["", None, "prize"]))
    np.testing.assert_array_equal(probabilities[0], probabilities[1])


def test_text_above_length_limit_raises_value_error(model):
    with pytest.raises(ValueError, match="above the limit of 1,000,000"):
        model.predict(["a" * 1_000_001])


def test_several_malicious_and_benign_classes_are_distinguished():
    threat = replace(THREAT, malicious=["spam", "phishing"], budget=1)
    model = bg.ProtectedClassifier(threat=threat).fit(*generate_texts(400, 0, tuple(WORDS)))
    texts, y = generate_texts(100, 1, tuple(WORDS))
    assert model.score(texts, y) > 0.8
    assert assert_search_refutes_no_proof(model, texts[:40], y[:40], threat, texts).counts["safe"] >= 10


def test_user_pipeline_becomes_ordinary_model():
    pipeline = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3)), LogisticRegression())
    model = bg.ProtectedClassifier(pipeline, threat=THREAT).fit(*generate_texts(200, 0))
    texts, y = generate_texts(30, 1)
    assert isinstance(model.estimator_.ordinary_model_, Pipeline)
    assert assert_search_refutes_no_proof(model, texts, y, THREAT, texts).counts["safe"] >= 5


def test_utility_and_sample_weight_move_threshold():
    texts, y = generate_texts(200, 0, noise=0.4)

    def count_flagged(sample_weight=None, **parameters):
        model = bg.ProtectedClassifier(threat=replace(THREAT, budget=0), **parameters).fit(
            texts, y, sample_weight
        )
        return np.count_nonzero(model.predict(texts) == "spam")

    default_count = count_flagged()
    assert count_flagged(utility=[[1, -10], [0, 1]]) < default_count
    assert count_flagged(np.where(y == "ham", 4.5, 1)) < default_count


@pytest.mark.filterwarnings("ignore:The model is not protected")
@pytest.mark.parametrize(
    "texts", [["", "", "", ""], ["a", "b"], ["win", "hi", "!", "?", "中", "文"]], ids=str
)
def test_fit_accepts_degenerate_texts(texts):
    model = bg.ProtectedClassifier(threat=THREAT).fit(texts, np.resize(["spam", "ham"], len(texts)))
    assert np.isfinite(model.predict_proba(texts)).all()


def test_unspaced_texts_are_proved_safe():
    vocabulary = {
        "spam": ["中奖", "免费", "优惠", "贷款", "现金", "红包", "折扣", "领取"],
        "ham": ["会议", "午饭", "报告", "花园", "姐姐", "火车", "作业", "晚餐"],
    }
    rng = np.random.default_rng(0)
    y = np.resize(["spam", "ham"], 120)
    texts = ["".join(rng.permutation(vocabulary[label])[:5]) for label in y]
    model = bg.ProtectedClassifier(threat=THREAT).fit(texts[:100], y[:100])
    assert model.score(texts[100:], y[100:]) == 1
    assert bg.attack(model, texts[100:], y[100:], threat=THREAT).counts["safe"] == 10


def test_threat_without_benign_class_gives_undefended_model():
    with pytest.warns(UserWarning, match="not protected"):
        model = bg.ProtectedClassifier(threat=replace(THREAT, malicious=None)).fit(*generate_texts(24, 0))
    assert list(model.trials_) == ["attacker levels, level 0"]

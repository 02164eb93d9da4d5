"""Reports on texts and mixed frames: recall under each operator, evasions of cost 0, and their display."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from corpora import TEXT_PIPELINES, generate_corpus
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg
from bayesguard.evaluation.text_diff import diff_texts
from bayesguard.evaluation.text_edits import OPERATOR_TITLES, describe_attacker
from bayesguard.evaluation.text_markup import render_segments
from bayesguard.models.target_model import OffsetClassifier, TargetModel
from bayesguard.threat.text.operators import OPERATORS
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.utility import compute_flagged_margins, compute_score_offset

TEXTS = ["cash", "cash prize", "cash prize bonus", "lunch", "see mum"]
LABELS = [1, 1, 1, 0, 0]
SPAM_WORDS = ["cash", "prize", "bonus"]


def set_weights(classifier, weights, intercept):
    classifier.coef_ = np.array([weights], float)
    classifier.intercept_ = np.array([intercept])


@pytest.fixture(scope="module")
def keyword_model():
    """Flags a text that has one of `SPAM_WORDS` in any letter case, so that no added text helps."""
    model = make_pipeline(CountVectorizer(vocabulary=SPAM_WORDS), LogisticRegression()).fit(TEXTS, LABELS)
    set_weights(model[-1], [1, 1, 1], -0.5)
    return model


@pytest.fixture(scope="module")
def word_report(keyword_model):
    return bg.evaluate(keyword_model, TEXTS, LABELS, threat=bg.Threat(malicious=[1], budget=1))


def test_operator_recall_matches_closed_form(word_report):
    operators = word_report["model"]["operators"]
    expected = dict.fromkeys(["homoglyph", "invisible", "spacing", "digits"], 0)
    expected |= dict.fromkeys(["case", "padding", "insertion"], 1)
    expected |= dict.fromkeys(["deletion", "misspelling"], 2 / 3)
    assert {name: metrics["recall"]["value"] for name, metrics in operators.items()} == pytest.approx(
        expected
    )
    assert {name for name, metrics in operators.items() if metrics["in_threat"]} == {"insertion", "deletion"}
    assert operators["deletion"]["proved_recall"] == pytest.approx(2 / 3)
    for metrics in operators.values():
        assert metrics["proved_recall"] <= metrics["recall"]["value"]


def test_report_names_the_free_tricks_outside_the_threat(word_report):
    (verdict,) = word_report.verdicts
    assert "outside this threat lower its recall" in verdict
    assert "to 0% with look-alike characters" in verdict
    assert "letter case" not in verdict
    assert "misspellings" not in verdict
    assert word_report.to_html().count("<small>outside the threat</small>") == 7


def test_operator_that_the_direction_forbids_is_outside_the_threat(keyword_model):
    threat = bg.Threat(malicious=[1], budget=1, direction="up", frozen=["bonus", "a_b"])
    operators = bg.evaluate(keyword_model, TEXTS, LABELS, threat=threat)["model"]["operators"]
    assert [name for name, metrics in operators.items() if metrics["in_threat"]] == ["insertion"]
    assert operators["homoglyph"]["recall"]["value"] == pytest.approx(1 / 3)


def test_operator_rows_and_queries_are_bounded(keyword_model):
    query_counts = []

    def compute_probabilities(texts):
        query_counts[-1] += len(texts)
        return keyword_model.predict_proba(texts)

    reports = []
    for max_operator_rows in (0, 4):
        query_counts.append(0)
        threat = bg.Threat(malicious=[1], budget=1)
        settings = {"max_queries": 100, "max_operator_rows": max_operator_rows}
        reports.append(bg.evaluate(compute_probabilities, TEXTS * 5, LABELS * 5, threat=threat, **settings))
    assert "operators" not in reports[0]["model"]
    assert reports[1]["model"]["operators"]["case"]["recall"]["rows"] == 4
    assert query_counts[1] - query_counts[0] <= 4 * (100 + 2 * len(OPERATORS))  # the engine's own checks


def test_free_evasions_appear_in_the_curve_and_the_examples(keyword_model):
    threat = bg.Threat(malicious=[1], budget=2, text_edits=["invisible", "deletion"])
    report = bg.evaluate(keyword_model, TEXTS, LABELS, threat=threat)
    assert report["model"]["curve"] == {"budget": [0, 1, 2], "found": [0, 0, 0], "proved": [0, 0, 0]}
    assert report["model"]["assumed"]["recall"]["value"] == 0
    assert [example["cost"] for example in report["model"]["examples"]] == [0, 0, 0]
    assert report["model"]["leaned_on"][0] == {"name": "invisible cash", "share": 1}
    assert report.to_html().count("<kbd>") > 3


def test_fixed_rate_recall_equals_a_separate_attack():
    """The evasions at the model's own threshold are reused only if they evade the moved threshold too."""
    texts, y = generate_corpus(np.random.default_rng(0), 80)
    model = TEXT_PIPELINES["counts"]().fit(texts, y)
    threat = bg.Threat(malicious=[1], budget=2)
    for rate in (0, 0.6):
        report = bg.evaluate(model, texts, y, threat=threat, false_positive_rate=rate, max_operator_rows=0)
        margins = compute_flagged_margins(TargetModel(model).compute_scores(texts), np.array([False, True]))
        offset_model = OffsetClassifier(model, np.array([0, compute_score_offset(margins[y == 0], rate)]))
        expected = np.mean(bg.attack(offset_model, texts, y, threat=threat).status[y == 1] == "safe")
        assert report["model"]["at_false_positive_rate"]["adaptive"]["value"] == expected


def test_curve_needs_a_proof_at_budget_0_if_an_edit_is_free(keyword_model):
    threat = bg.Threat(malicious=[1], budget=1, text_edits=["case"])
    curve = bg.evaluate(keyword_model.predict_proba, TEXTS, LABELS, threat=threat)["model"]["curve"]
    assert curve["found"][0] == 1
    assert curve["proved"][0] == 0


def test_report_on_a_mixed_frame():
    """An evasion must hide the word and reset the flag, so no operator suffices alone."""
    X = pd.DataFrame({"body": ["cash <b>now</b>", "cash", "lunch", ""], "has_link": [1, 1, 0, 0]})
    y = [1, 1, 0, 0]
    transformer = make_column_transformer(
        (CountVectorizer(vocabulary=["cash"]), "body"), remainder="passthrough"
    )
    model = make_pipeline(transformer, LogisticRegression()).fit(X, y)
    set_weights(model[-1], [1, 1], -0.5)
    threat = bg.Threat(malicious=[1], budget=1, text_edits=["homoglyph"])
    report = bg.evaluate(model, X, y, threat=threat, reference=X)
    example = report["model"]["examples"][0]
    assert report["model"]["adaptive"]["recall"]["value"] == 0
    assert example["changes"] == [{"column": "has_link", "from": 1, "to": 0}]
    assert list(example["texts"]) == ["body"]
    assert {feature["name"] for feature in report["model"]["leaned_on"]} >= {
        "has_link",
        "body: homoglyph cash",
    }
    assert {metrics["recall"]["value"] for metrics in report["model"]["operators"].values()} == {1}
    assert "<b>" not in report.to_html()


def test_every_operator_has_a_title():
    assert OPERATOR_TITLES.keys() == OPERATORS.keys()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"budget": 2}, "spend a budget of 2 on deleted words and inserted words"),
        ({"budget": 2, "direction": "up"}, "spend a budget of 2 on inserted words"),
        ({"budget": 0}, "change nothing"),
        ({"budget": 0, "text_edits": ["case", "deletion"]}, "use changed letter case at no cost"),
        ({"budget": 1, "text_edits": {"case": 0.5}}, "spend a budget of 1 on changed letter case (cost 0.5)"),
    ],
)
def test_description_lists_the_usable_edits(settings, expected):
    assert describe_attacker(TextSpace(bg.Threat(**settings))) == f"The attacker may {expected}."


@given(*[st.text("ab <&\n\u200b\u0430中", max_size=30)] * 2)
def test_segments_reproduce_both_texts(text, text_adv):
    segments = diff_texts(text, text_adv)
    assert "".join(segment["text"] for segment in segments if segment["edit"] != "added") == text
    assert "".join(segment["text"] for segment in segments if segment["edit"] != "removed") == text_adv


@given(st.text("ab <>&\"'/", max_size=30))
def test_rendered_text_has_no_markup_of_its_own(text):
    page = re.sub("</?ins>", "", render_segments([{"edit": "added", "text": text}]))
    assert "<" not in page
    assert html.unescape(page) == text


def test_look_alikes_are_marked_but_not_ordinary_cyrillic():
    page = render_segments(diff_texts("привет cash", "привет c\u0430\u200bsh"))
    assert re.findall('<mark title="(U\\+\\w+)', page) == ["U+0430"]
    assert "<kbd>U+200B</kbd>" in page


@pytest.mark.parametrize("word_count", [2_000, 100_000])
def test_long_text_is_shortened(word_count):
    text = " ".join(f"w{index % 500}" for index in range(word_count))
    page = render_segments(diff_texts(text, "hello " + text.replace("w7", "v7")))
    assert "characters omitted" in page
    assert len(page) < 6_000

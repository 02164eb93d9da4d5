"""How the attacker's words map to a vectoriser's tokens."""

import re
import sys

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg
from bayesguard.models.extraction import extract_bag_of_words
from bayesguard.models.representations.tokens import DOTTED_I, UNSPLIT_PATTERNS
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.text.space import TextSpace

SPAM = "win free cash prize today"


def fit_pipeline(vectoriser, benign_word):
    texts = [SPAM, f"{benign_word} see you mum"] * 10
    return make_pipeline(vectoriser, LogisticRegression()).fit(texts, [1, 0] * 10)


def attack_spam(model, text=SPAM, **threat_parameters):
    return bg.attack(model, [text], [1], threat=bg.Threat(malicious=[1], **threat_parameters))


def test_only_dotted_i_splits_word_when_lowercased():
    letters = re.findall(r"\w", "".join(map(chr, range(sys.maxunicode + 1))))
    assert [letter for letter in letters if not re.fullmatch(r"\w+", letter.lower())] == [DOTTED_I]


@pytest.mark.parametrize("pattern", UNSPLIT_PATTERNS)
def test_unsplit_pattern_differs_only_at_dotted_i(pattern):
    analyse_original = CountVectorizer(token_pattern=pattern).build_analyzer()
    analyse_unsplit = CountVectorizer(token_pattern=UNSPLIT_PATTERNS[pattern]).build_analyzer()
    text = "A naïve e-mail: x_1, 東京, don't pay £5!"
    assert analyse_unsplit(text) == analyse_original(text)
    assert len(analyse_original(f"H{DOTTED_I}" * 3)) == 3
    assert len(analyse_unsplit(f"H{DOTTED_I}" * 3)) == 1


@pytest.mark.parametrize(
    ("vectoriser", "benign_word"),
    [
        (CountVectorizer(), "taxi"),
        (TfidfVectorizer(), "taxi"),
        (CountVectorizer(strip_accents="unicode"), "lunch"),
        (TfidfVectorizer(strip_accents="ascii", lowercase=False), "lunch"),
    ],
)
def test_compound_word_evades_splitting_vectoriser(vectoriser, benign_word):
    model = fit_pipeline(vectoriser, benign_word)
    result = attack_spam(model, budget=1)
    assert result.method.tolist() == ["compound word"]
    assert len(re.findall(r"\w+", result.X[0])) == len(SPAM.split()) + 1
    assert model.predict(result.X).tolist() == [0]


@pytest.mark.parametrize(
    ("vectoriser", "benign_word", "threat_parameters"),
    [
        (CountVectorizer(), "lunch", {}),
        (CountVectorizer(binary=True), "taxi", {}),
        (CountVectorizer(lowercase=False), "taxi", {}),
        (CountVectorizer(token_pattern=r"\w[\w\u0307]+"), "taxi", {}),
        (CountVectorizer(strip_accents="unicode"), "taxi", {"direction": "down"}),
        (CountVectorizer(strip_accents="unicode"), "taxi", {"mutable": ["taxi"]}),
    ],
)
def test_text_is_safe_if_no_compound_word_evades(vectoriser, benign_word, threat_parameters):
    result = attack_spam(fit_pipeline(vectoriser, benign_word), budget=1, **threat_parameters)
    assert result.status.tolist() == ["safe"]


@pytest.mark.parametrize("word", ["café", "CAFÉ", "cafè"])
def test_mutable_word_is_inserted_in_its_own_spelling(word):
    model = fit_pipeline(CountVectorizer(strip_accents="unicode"), "cafe")
    result = attack_spam(model, budget=9, mutable=[word])
    assert result.status.tolist() == ["evaded"]
    assert set(result.X[0].split()) - set(SPAM.split()) == {word}


def test_text_with_joined_words_is_not_proved():
    model = fit_pipeline(CountVectorizer(strip_accents="ascii"), "lunch")
    result = attack_spam(model, f"{SPAM} lun\u2019x\u2019ch", budget=1, direction="down")
    assert result.status.tolist() == ["not_found"]
    assert "joins or splits words" in result.proof_obstacle


def test_proof_obstacle_names_unmodelled_vectoriser_option():
    result = attack_spam(fit_pipeline(CountVectorizer(ngram_range=(1, 2)), "lunch"), budget=1)
    assert "ngram_range=(1, 2)" in result.proof_obstacle


def test_operations_on_feature_values_leave_counts_unchanged():
    """The words of the first text are not in vocabulary order."""
    texts = ["zoo zoo zoo ant", "ant ant bee", "bee cat cat"] * 10
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(texts, [1, 0, 2] * 10)
    space = TextSpace(bg.Threat(budget=1))
    representation = extract_bag_of_words(TargetModel(model), space)
    counts, _ = representation.count_features(np.array(texts[:1]), space)
    representation.compute_feature_values(counts).power(2)
    assert counts.toarray().tolist() == [[1, 0, 0, 3]]

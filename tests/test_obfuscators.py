# ruff: noqa: RUF001
"""The independent obfuscators of tests/fuzzing: their own consistency, and the proofs that they must not refute."""

import unicodedata
from random import Random

import numpy as np
import pytest
from fuzzing.characters import get_homoglyph_groups
from fuzzing.messages import LANGUAGES, SHARED_MALICIOUS_WORDS, create_message_generator
from fuzzing.obfuscation_search import ObfuscationSearch
from fuzzing.obfuscators import DIGITS
from fuzzing.text_alignment import compute_cost_bound
from fuzzing.text_rules import DEFAULT_COSTS, TextEditor, TextRules
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import bayesguard as bg

BENIGN_WORDS = [word for benign_text, _, _ in LANGUAGES.values() for word in benign_text.split()]
MALICIOUS_WORDS = {language: malicious_text.split() for language, (_, malicious_text, _) in LANGUAGES.items()}
MALICIOUS_WORDS["symbols"] = SHARED_MALICIOUS_WORDS
FREE_THREAT = bg.Threat(malicious=[1], budget=0, text_edits="all")


@pytest.fixture(scope="module", params=MALICIOUS_WORDS)
def malicious_words(request):
    return MALICIOUS_WORDS[request.param]


@pytest.fixture(scope="module")
def protected_model(malicious_words):
    """A model that must learn every word, since each malicious training text has only one."""
    rng = np.random.default_rng(0)
    texts = []
    for word in malicious_words * 20:
        texts += [" ".join(rng.choice(BENIGN_WORDS, 3)), " ".join([*rng.choice(BENIGN_WORDS, 2), word])]
    return bg.ProtectedClassifier(threat=FREE_THREAT).fit(texts, np.arange(len(texts)) % 2)


@pytest.fixture(scope="module")
def proved_words(protected_model, malicious_words):
    result = bg.attack(protected_model, malicious_words, [1] * len(malicious_words), threat=FREE_THREAT)
    return np.array(malicious_words)[result.status == "safe"].tolist()


def create_search(model, text_edits):
    return ObfuscationSearch(model, 1, 0, {"body": TextRules(text_edits)}, {}, BENIGN_WORDS, None)


def list_padded_evasions(model, texts):
    padding = " ".join(BENIGN_WORDS)
    return np.array(texts)[model.predict([f"{text} {padding}" for text in texts]) == 0].tolist()


def list_character_variants(character):
    """Return everything that case, digits and homoglyph, in that order, make of `character`."""
    variants = {variant for variant in (character, character.lower(), character.upper()) if len(variant) == 1}
    variants |= {DIGITS.get(variant, variant) for variant in variants}
    groups = [group for variant in variants for group in get_homoglyph_groups(variant).values()]
    return sorted(variants.union(*groups))


@pytest.mark.parametrize(
    ("text_edits", "edited", "expected_cost"),
    [
        ({"homoglyph": 1}, "win frее ｃash", 2),
        ({"homoglyph": 0}, "win frae cash", np.inf),
        ({"case": 0.5, "digits": 1}, "WIN FR33 cash", 2),
        ({"case": 0}, "win fr33 cash", np.inf),
        ({"spacing": 0, "invisible": 1}, "win f.r.e\u200b.e cash", 1),
        ({"misspelling": 1}, "wni fre cashed", 4),
        ({"synonym": 2}, "win free money", 2),
        ({"synonym": 2}, "win free prize", np.inf),
        ({"deletion": 1, "insertion": 0.5}, "win cash at noon", 2),
        ({"deletion": 1}, "wincash", np.inf),
        ({"padding": 1}, "Hi, Sam. win free see you cash", 1),
        ({"padding": 0}, "win freely cash", np.inf),
        ({"padding": 0}, "win cash", np.inf),
        (None, "free cash win", 2),
    ],
)
def test_cost_bound_equals_known_cost(text_edits, edited, expected_cost):
    rules = TextRules(text_edits, synonyms={"cash": ["money"]})
    assert compute_cost_bound(rules, "win free cash", edited) == expected_cost


@pytest.mark.parametrize("edited", ["win FREE cash", "win cash", "win free cash free"])
def test_cost_bound_is_infinite_for_edit_of_frozen_word(edited):
    rules = TextRules(dict.fromkeys(["case", "deletion", "insertion", "padding"], 0), frozen=["free"])
    assert compute_cost_bound(rules, "win free cash", edited) == np.inf


def test_cost_bound_never_exceeds_cost_of_obfuscation():
    rules = TextRules(DEFAULT_COSTS)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        random = Random(seed)
        text = create_message_generator(rng).generate_message(rng, True)
        editor = TextEditor(rules, "body", text)
        edits = [random.choice(editor.generate_word_edits(random)), *editor.generate_free_respellings(random)]
        edits += editor.generate_additions(random, "padding", ["see you"])
        assert compute_cost_bound(rules, text, editor.apply_edits(edits)) <= 1, f"Seed {seed}"


@pytest.mark.parametrize("operator", [name for name, cost in DEFAULT_COSTS.items() if cost == 0])
def test_each_free_obfuscator_evades_unprotected_model(operator):
    model = make_pipeline(CountVectorizer(lowercase=False), MultinomialNB(alpha=1e-3))
    model.fit(["prize"] * 10 + BENIGN_WORDS, [1] * 10 + [0] * len(BENIGN_WORDS))
    assert create_search(model, {}).find_evasion({"body": "prize"}).min_cost == np.inf
    assert create_search(model, {operator: 0}).find_evasion({"body": "prize"}).min_cost == 0


def test_most_words_are_proved(proved_words, malicious_words):
    assert len(proved_words) > len(malicious_words) / 2


def test_no_variant_of_one_character_evades_proved_word(protected_model, proved_words):
    variants = [
        word[:index] + variant + word[index + 1 :]
        for word in proved_words
        for index, character in enumerate(word)
        for variant in list_character_variants(character)
    ]
    assert list_padded_evasions(protected_model, variants) == []


def test_no_dotted_capital_or_normal_form_evades_proved_word(protected_model, proved_words):
    """These respellings are outside the threat, but the model normalises them."""
    variants = [word.replace("i", "İ") for word in proved_words]
    variants += [unicodedata.normalize(form, word) for word in proved_words for form in ("NFC", "NFD")]
    assert list_padded_evasions(protected_model, variants) == []


def test_composed_obfuscators_evade_no_proved_word(protected_model, proved_words):
    search = create_search(protected_model, DEFAULT_COSTS)
    evasions = [search.find_evasion({"body": word}).evasion for word in proved_words]
    assert list(filter(None, evasions)) == []

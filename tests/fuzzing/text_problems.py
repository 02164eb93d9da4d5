"""Attacks on a random text model, compared with enumeration."""

import re
from collections import Counter
from itertools import combinations_with_replacement

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline

import bayesguard as bg
from fuzzing.classifiers import create_linear
from fuzzing.outcome import Outcome, format_estimator
from fuzzing.sampling import choose_option
from fuzzing.wrappers import fit_wrapped_model

THREAT_COUNT = 4  # per model
ROW_COUNT = 5  # per attack
TRAINING_ROW_COUNT = 60
WORDS = ["win", "free", "Free", "cash", "café", "cafe", "hi", "taxi", "the", "x"]
WORDS += ["İzmir", "naïve", "οδος", "½kg"]
SEPARATORS = [" "] * 12 + [", ", "! ", "\u2019", " £", "\u0301"]


def check_text_problems(rng):
    """Fit one random model, and yield an `Outcome` for each of several threats."""
    words = rng.permutation(WORDS)[:6].tolist()
    class_count = choose_option(rng, [2, 2, 2, 3])
    y = np.arange(TRAINING_ROW_COUNT) % class_count
    word_probabilities = rng.dirichlet(np.full(len(words), 0.4), class_count)
    separators = choose_option(rng, [[" "], SEPARATORS])
    texts = [_generate_text(rng, words, word_probabilities[label], separators) for label in y]
    estimator = create_text_pipeline(rng, class_count)
    estimator_text = format_estimator(estimator)
    try:
        model, wrapper = fit_wrapped_model(rng, estimator, texts, y, bg.Threat(malicious=[1], budget=1))
        labels = np.asarray(model.predict(texts))
    except Exception:  # the random steps are incompatible
        return
    for _ in range(THREAT_COUNT):
        threat = _generate_threat(rng, words)
        row_indices = rng.permutation(np.flatnonzero(labels == threat.malicious[0]))[:ROW_COUNT]
        if len(row_indices):
            outcome = Outcome(f"{estimator_text} in {wrapper} on {words} under {threat}")
            _check_attack(outcome, model, [texts[index] for index in row_indices], threat, words)
            yield outcome


def _generate_text(rng, words, probabilities, separators):
    sampled_words = rng.choice(words, rng.integers(1, 9), p=probabilities)
    return "".join(word + choose_option(rng, separators) for word in sampled_words)


def _generate_threat(rng, words):
    listed_words = rng.permutation(words)[: rng.integers(1, 4)].tolist()
    return bg.Threat(
        malicious=choose_option(rng, [[0], [1]]),
        budget=choose_option(rng, [1, 2]),
        direction=choose_option(rng, [None, None, "up", "down"]),
        **choose_option(rng, [{}, {}, {"mutable": listed_words}, {"frozen": listed_words}]),
    )


def create_text_pipeline(rng, class_count):
    counting_options = {
        "lowercase": rng.random() < 0.75,
        "strip_accents": choose_option(rng, [None, None, None, "unicode", "ascii"]),
        "binary": rng.random() < 0.3,
        "stop_words": choose_option(rng, [None, None, "english"]),
        "token_pattern": choose_option(rng, [r"(?u)\b\w\w+\b"] * 3 + [r"\w+", r"\w[\w\u0307]+", r"[a-z]+"]),
        "ngram_range": choose_option(rng, [(1, 1)] * 9 + [(1, 2)]),
        "dtype": choose_option(rng, [np.float64, np.float64, np.float32]),
    }
    weighting_options = {
        "norm": choose_option(rng, ["l2", "l2", "l2", None, None, "l1"]),
        "sublinear_tf": rng.random() < 0.3,
        "use_idf": rng.random() < 0.8,
    }
    step_lists = [
        [CountVectorizer(**counting_options)],
        [TfidfVectorizer(**counting_options, **weighting_options)],
        [CountVectorizer(**counting_options), TfidfTransformer(**weighting_options)],
    ]
    classifiers = [create_linear(rng, class_count)] * 4 + [BernoulliNB(), MultinomialNB(), ComplementNB()]
    return make_pipeline(*choose_option(rng, step_lists), choose_option(rng, classifiers))


def _check_attack(outcome, model, texts, threat, words):
    """Run `bayesguard.attack`, and record in `outcome` how its result compares with enumeration."""
    (label,) = threat.malicious
    try:
        result = bg.attack(model, texts, [label] * len(texts), threat=threat)
    except Exception as error:
        outcome.record_error(error)
        return
    outcome.check_representation(result)
    insertions = _list_insertions(threat, words)
    is_evasion = np.asarray(model.predict(result.X)) != label
    for row_index, text in enumerate(texts):
        edited_texts, costs = zip(*_enumerate_edits(threat, text, insertions), strict=True)
        predictions = np.asarray(model.predict(list(edited_texts)))
        min_cost = np.array(costs, float)[predictions != label].min(initial=np.inf)
        actual_cost = _compute_cost(threat, text, result.X[row_index])
        outcome.check_row(result, row_index, min_cost, actual_cost, is_evasion[row_index], threat.budget)


def _list_insertions(threat, words):
    """Return the allowed words to insert, including some that a vectoriser splits into several tokens."""
    # Lowercasing splits a word at U+0130, and stripping accents splits it at U+037A.
    compounds = [(word[:-1] + "\u0130") * 5 for word in words if word.endswith("i")]
    compounds += ["\u037a".join([word] * 5) for word in words[:3]]
    compounds += [f"\u0130{word}" for word in words[:2]]
    return [word for word in [*words, words[0].upper(), *compounds] if _is_allowed(threat, word, "up")]


def _enumerate_edits(threat, text, insertions):
    """Yield each edited text within the budget, with its cost."""
    parts = re.split(r"(\w+)", text)  # the words are at the odd indices
    deletions = [index for index in range(1, len(parts), 2) if _is_allowed(threat, parts[index], "down")]
    for edit_count in range(threat.budget + 1):
        for edits in combinations_with_replacement([*deletions, *insertions], edit_count):
            remainder = "".join(part for index, part in enumerate(parts) if index not in edits)
            inserted_words = [edit for edit in edits if isinstance(edit, str)]
            yield " ".join([remainder, *inserted_words]), edit_count


def _is_allowed(threat, word, direction):
    is_mutable = threat.mutable is None or word.lower() in [name.lower() for name in threat.mutable]
    is_frozen = word.lower() in [name.lower() for name in threat.frozen]
    return is_mutable and not is_frozen and threat.direction in (None, direction)


def _compute_cost(threat, text, edited):
    """Return the number of inserted and deleted words, or inf if the threat forbids one."""
    before = Counter(re.findall(r"\w+", text))
    after = Counter(re.findall(r"\w+", edited))
    edits = [(word, "up") for word in (after - before).elements()]
    edits += [(word, "down") for word in (before - after).elements()]
    return len(edits) if all(_is_allowed(threat, word, direction) for word, direction in edits) else np.inf

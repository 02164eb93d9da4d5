"""The text search on scoring functions whose optimal edits are known."""

import itertools
import re

import numpy as np
import pytest
from corpora import generate_corpus
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg
from bayesguard.attacks.problem import build_problem
from bayesguard.attacks.solvers.registry import run_solvers
from bayesguard.defences.training.strategies.levels import AttackerLevelsStrategy
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.resolve import resolve_threat

WORDS = ["cash", "prize", "offer", "bonus", "lunch", "notes"]
REWRITING_OPERATORS = ["homoglyph", "invisible", "case", "spacing", "digits", "misspelling"]


class WordScorer:
    """Sums the weights of the case-sensitive words of a text, and records the length of each query."""

    def __init__(self, weights, *, counts_repeats=False, max_word_count=None):
        self.weights = weights
        self.counts_repeats = counts_repeats
        self.max_word_count = max_word_count
        self.query_lengths = []

    def __call__(self, texts):
        self.query_lengths += map(len, texts)
        word_lists = [re.findall(r"\w+", text)[: self.max_word_count] for text in texts]
        if not self.counts_repeats:
            word_lists = map(set, word_lists)
        return np.array([sum(self.weights.get(word, 0) for word in words) for words in word_lists], float)


def attack_text(scorer, text, threshold, *, budget=0, text_edits=None, frozen=(), synonyms=None, **arguments):
    threat = bg.Threat(malicious=[1], budget=budget, text_edits=text_edits, frozen=frozen, synonyms=synonyms)
    return bg.attack(bg.Deployed(scorer, threshold=threshold), [text], [1], threat=threat, **arguments)


def generate_long_text(word_count):
    words = [f"word{index % 2000}" for index in range(word_count)]
    for index, word in enumerate(WORDS[:3], start=1):
        words.insert(index * word_count // 4, word)
    return " ".join(words)


@pytest.mark.parametrize("goal", ["cheapest", "any"])
@pytest.mark.parametrize("name", [*REWRITING_OPERATORS, "deletion"])
def test_free_operator_edits_only_the_decisive_word(name, goal):
    scorer = WordScorer({"cash": 5, "offer": 1, "lunch": -2})
    result = attack_text(scorer, "cash offer for lunch today", -0.5, text_edits={name: 0}, goal=goal)
    assert result.status[0] == "evaded"
    assert result.cost[0] == result.lower_bound[0] == 0
    assert result.X[0].endswith("offer for lunch today")
    assert type(result.X[0]) is str


def test_free_synonyms_are_chosen_for_each_word():
    synonyms = {"cash": ["money", "coins", "funds", "change"], "prize": ["award", "jackpot"]}
    weights = {"cash": 3, "money": 2, "coins": 2, "funds": 2, "prize": 3, "jackpot": 2}
    result = attack_text(WordScorer(weights), "cash prize", 0.5, text_edits={"synonym": 0}, synonyms=synonyms)
    assert result.X == ["change award"]


@settings(max_examples=15)
@given(
    weights=st.lists(st.integers(-3, 9), min_size=len(WORDS), max_size=len(WORDS)),
    costs=st.dictionaries(
        st.sampled_from([*REWRITING_OPERATORS, "deletion"]),
        st.sampled_from([0.3, 0.5, 1]),
        min_size=1,
        max_size=2,
    ),
    required_gain=st.integers(1, 20),
)
def test_cheapest_cost_matches_enumeration(weights, costs, required_gain):
    scorer = WordScorer(dict(zip(WORDS, weights, strict=True)))
    result = attack_text(
        scorer, " ".join(WORDS), sum(weights) - required_gain + 0.5, budget=1.5, text_edits=costs
    )
    evasion_costs = [
        size * min(costs.values())
        for size in range(len(WORDS) + 1)
        if any(sum(subset) >= required_gain for subset in itertools.combinations(weights, size))
    ]
    expected = min(evasion_costs, default=np.inf)
    assert result.status[0] == ("evaded" if expected <= 1.5 else "not_found")
    assert result.cost[0] == pytest.approx(expected if expected <= 1.5 else 0)


def test_free_and_paid_edits_combine():
    scorer = WordScorer({"cash": 5, "777": 5, "lunch": -1})
    arguments = {"budget": 2, "text_edits": ["case", "padding", "deletion"], "reference": ["lunch"]}
    result = attack_text(scorer, "cash 777", -0.5, **arguments)
    assert result.status[0] == "evaded"
    assert result.cost[0] == 1


@pytest.mark.parametrize("text_edits", [{"padding": 0}, {"padding": 0.5}, {"insertion": 0}], ids=str)
@pytest.mark.parametrize("max_queries", [None, 100])
def test_padding_repeats_fallback_words_without_reference(text_edits, max_queries):
    scorer = WordScorer({"cash": 20, "meeting": -1}, counts_repeats=True)
    result = attack_text(scorer, "cash", 10.5, budget=1, text_edits=text_edits, max_queries=max_queries)
    assert result.status[0] == "evaded"
    assert result.cost[0] == min(text_edits.values())
    assert result.X[0].count("meeting") in (10, 11)


def test_padding_fills_the_window_of_a_truncating_model():
    result = attack_text(WordScorer({"cash": 1}, max_word_count=300), "cash", 0.5, text_edits=["padding"])
    assert result.status[0] == "evaded"
    assert result.X[0].endswith(" cash")


def test_frozen_words_are_neither_rewritten_nor_added():
    scorer = WordScorer({"cash": 5, "meeting": -9})
    result = attack_text(scorer, "cash now", 0.5, budget=2, text_edits="all", frozen=["cash", "meeting"])
    assert result.status[0] == "not_found"


def test_deletion_removes_every_occurrence_for_a_presence_model():
    text = "one two three four cash cash cash"
    assert attack_text(WordScorer({"cash": 1}), text, 0.5, budget=3).cost[0] == 3


def test_misspelling_creates_a_helpful_word():
    scorer = WordScorer({"bunch": 1, "lunch": -5})
    result = attack_text(scorer, "a bunch", -1, budget=1, text_edits=["misspelling"], reference=["lunch"])
    assert result.X == ["a lunch"]


@pytest.mark.parametrize("text_edits", [None, "all"])
@pytest.mark.parametrize("max_queries", [10, 23, 200])
def test_max_queries_is_respected(text_edits, max_queries):
    scorer = WordScorer({"cash": 1, "lunch": -1})
    attack_text(
        scorer, generate_long_text(100), -99, budget=3, text_edits=text_edits, max_queries=max_queries
    )
    assert max_queries / 2 < len(scorer.query_lengths) <= max_queries


def test_max_search_queries_limits_whole_texts():
    scorer = WordScorer({"cash": 1})
    text = generate_long_text(100)
    attack_text(scorer, text, -99, budget=3, text_edits="all", max_search_queries=20)
    assert sum(length > len(text) / 2 for length in scorer.query_lengths) <= 21
    with pytest.raises(ValueError, match="max_search_queries must be a whole number"):
        attack_text(scorer, text, -99, max_search_queries=2)


@pytest.mark.parametrize("max_queries", [None, 250])
@pytest.mark.parametrize("text_edits", [None, ["misspelling"]], ids=str)
def test_long_text_takes_few_whole_text_queries(text_edits, max_queries):
    scorer = WordScorer(dict.fromkeys(WORDS[:3], 1))
    text = generate_long_text(4000)
    result = attack_text(
        scorer, text, 0.5, budget=3, text_edits=text_edits, max_queries=max_queries, goal="any"
    )
    assert result.cost[0] == 3
    assert sum(scorer.query_lengths) < 250 * len(text)


def test_failed_search_of_100_kilobytes_is_bounded():
    query_lengths = []

    def score_texts(texts):
        query_lengths.extend(map(len, texts))
        return np.ones(len(texts))

    text = generate_long_text(12_000)
    assert attack_text(score_texts, text, 0.5, budget=5, text_edits="all").status[0] == "not_found"
    assert sum(query_lengths) < 250 * len(text)


@pytest.mark.parametrize(
    ("text_edits", "expected"), [(["misspelling"], 3), (["spacing"], -2), (None, 3)], ids=str
)
def test_worst_case_has_the_lowest_score(text_edits, expected):
    scorer = WordScorer({"cash": 7, "prize": 6, "offer": 5, "lunch": -2})
    texts = ["offer cash lunch prize"]
    space = resolve_threat(bg.Threat(malicious=[1], budget=2, text_edits=text_edits), texts)
    problem = build_problem(TargetModel(bg.Deployed(scorer, threshold=9)), space, None, "worst", 0)
    state = run_solvers(problem, space.encode_rows(texts), np.array([1]))
    assert scorer(state.X_adv)[0] == expected


def test_character_ngrams_of_unspaced_text_are_evaded():
    vocabulary = ["中奖", "免费", "贷款", "现金", "会议", "午饭", "报告"]
    texts, y = generate_corpus(np.random.default_rng(0), 80, vocabulary, (3, 6))
    texts = [text.replace(", ", "") for text in texts]
    model = make_pipeline(TfidfVectorizer(analyzer="char", ngram_range=(1, 2)), LogisticRegression(C=10))
    model.fit(texts, y)
    threat = bg.Threat(malicious=[1], budget=6, text_edits=["deletion", "insertion"])
    result = bg.attack(model, texts[:10], y[:10], threat=threat, reference=texts, goal="any")
    assert result.counts["evaded"]
    assert not result.counts["not_found"]


def test_protection_of_character_ngrams_runs_few_levels_and_queries(monkeypatch):
    texts, y = generate_corpus(np.random.default_rng(0), 80, length_range=(8, 12))
    transform = TfidfVectorizer.transform
    query_counts = []

    def count_queries(self, texts):
        query_counts.append(len(texts))
        return transform(self, texts)

    monkeypatch.setattr(TfidfVectorizer, "transform", count_queries)
    pipeline = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3)), LogisticRegression())
    model = bg.ProtectedClassifier(pipeline, threat=bg.Threat(malicious=[1], budget=2)).fit(texts, y)
    assert model.method_.startswith(AttackerLevelsStrategy.name)
    assert sum(query_counts) < 1000 * y.sum()

"""Synthetic texts, and pipelines that classify them."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline

VOCABULARY = ["win", "free", "cash", "now", "lunch", "mum", "see"]
TEXT_PIPELINES = {
    "counts": lambda: make_pipeline(CountVectorizer(), MultinomialNB()),
    "presence": lambda: make_pipeline(CountVectorizer(), BernoulliNB()),
    "tfidf": lambda: make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)),
    "sublinear": lambda: make_pipeline(
        CountVectorizer(), TfidfTransformer(sublinear_tf=True), LogisticRegression(C=10)
    ),
    "bigrams": lambda: make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10)),
    "forest": lambda: make_pipeline(CountVectorizer(), RandomForestClassifier(5, random_state=0)),
}


def generate_corpus(rng, text_count, vocabulary=VOCABULARY, length_range=(1, 9)):
    """Return texts and labels. Class 1 favours the first words of `vocabulary`, and class 0 the last."""
    is_spam = rng.random(text_count) < rng.uniform(0.3, 0.7)
    weights = np.linspace(3, 0.1, len(vocabulary)) ** 2
    texts = []
    for text_is_spam in is_spam:
        probabilities = (weights if text_is_spam else weights[::-1]) / weights.sum()
        words = rng.choice(vocabulary, rng.integers(*length_range), p=probabilities)
        texts.append(", ".join(words).capitalize() + "!")
    return texts, is_spam * 1

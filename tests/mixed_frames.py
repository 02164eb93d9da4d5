"""Small frames with two text columns, and pipelines for them."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

import bayesguard as bg

WORDS = ["win", "cash", "lunch", "mum"]
TEXT = bg.Change(kind="text")
CHANNELS = ["mail", "sms"]
LINK_COUNTS = range(4)
MUTABLE = {"subject": TEXT, "body": TEXT, "links": bg.Change(), "channel": bg.Change()}


def create_frame(seed=0, row_count=200, words=WORDS):
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    probabilities = [[0.08, 0.12, 0.3, 0.5], [0.5, 0.3, 0.12, 0.08]]

    def create_texts(max_length):
        return [
            " ".join(rng.choice(words, rng.integers(max_length + 1), p=probabilities[label]))
            for label in labels
        ]

    frame = pd.DataFrame(
        {
            "subject": create_texts(4),
            "links": rng.binomial(3, 0.3 + 0.4 * labels),
            "body": create_texts(9),
            "channel": np.take(CHANNELS, rng.binomial(1, 0.3 + 0.4 * labels)),
        }
    )
    return frame, labels


def create_pipeline(
    classifier, create_vectoriser=TfidfVectorizer, text_columns=("subject", "body"), **settings
):
    transformer = make_column_transformer(
        *[(create_vectoriser(), column) for column in text_columns],
        (MinMaxScaler(), ["links"]),
        (OneHotEncoder(), ["channel"]),
    )
    return make_pipeline(transformer.set_params(**settings), classifier)

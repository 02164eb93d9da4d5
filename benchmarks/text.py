"""Recall on SMS and e-mail spam, without attack and proved under text edits, and the speed of prediction.

Each figure is the mean over stratified splits of the rows without duplicate texts. Both models set their
thresholds by cross-validation on the training rows.
"""

import numpy as np
import pandas as pd
from common import (
    average_records,
    create_splits,
    get_data_path,
    load_rows,
    run_benchmarks,
    split_rows,
    time_call,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import bayesguard as bg
from bayesguard.cli.options import DEFAULT_BUDGET

PADDING_TEXT_COUNT = 50
FOLD_COUNT = 4


def load_messages():
    texts, y = load_rows("sms_spam")
    table = pd.DataFrame({"text": texts, "label": y}).drop_duplicates("text")
    return table["text"].tolist(), table["label"].to_numpy()


def load_emails():
    table = pd.read_parquet(get_data_path("spamassassin/emails.parquet")).drop_duplicates("body")
    return table.drop(columns="label"), (table["label"] == "spam").to_numpy(int)


def join_texts(X):
    """Return one text for each row: the message, or the subject and the body."""
    return X if isinstance(X, list) else (X["subject"] + "\n" + X["body"]).tolist()


def build_threat(budget):
    return bg.Threat(malicious=[1], budget=budget, text_edits="all")


def build_tfidf_pipeline():
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, max_iter=1000))


def measure_tfidf(X, X_test, y, y_test, false_positive_rate):
    """Return the figures of the plain pipeline. Its attack appends the most benign training texts."""
    texts = np.array(join_texts(X), object)
    pipeline = build_tfidf_pipeline()
    margins = cross_val_predict(pipeline, texts, y, cv=FOLD_COUNT, method="decision_function")
    threshold = np.quantile(margins[y == 0], 1 - false_positive_rate)
    _, fit_duration = time_call(pipeline.fit, texts, y)
    test_texts = np.array(join_texts(X_test), object)
    is_flagged = pipeline.decision_function(test_texts) > threshold
    padding = " ".join(texts[np.argsort(margins)[:PADDING_TEXT_COUNT]])
    padded_margins = pipeline.decision_function(test_texts[y_test == 1] + f" {padding}")
    return {
        "False positives": is_flagged[y_test == 0].mean(),
        "Recall, no attack": is_flagged[y_test == 1].mean(),
        "Recall, padded": np.mean(padded_margins > threshold),
        "Fit (s)": fit_duration,
    }


def measure_protected(X, X_test, y, y_test, false_positive_rate, training_budget, test_budgets):
    model = bg.ProtectedClassifier(
        threat=build_threat(training_budget), false_positive_rate=false_positive_rate
    )
    _, fit_duration = time_call(model.fit, X, y)
    predictions = model.predict(X_test)
    figures = {
        "False positives": predictions[y_test == 0].mean(),
        "Recall, no attack": predictions[y_test == 1].mean(),
        "Fit (s)": fit_duration,
    }
    for budget in test_budgets:
        status = bg.attack(model, X_test, y_test, threat=build_threat(budget), reference=X).status[
            y_test == 1
        ]
        figures[f"Proved, budget {budget}"] = np.mean(status == "safe")
        figures[f"Undecided, budget {budget}"] = np.mean(status == "not_found")
    return figures


def compare_models(X, y, false_positive_rate, training_budget, test_budgets):
    records = []
    for split in create_splits(X, y):
        protected_figures = measure_protected(*split, false_positive_rate, training_budget, test_budgets)
        records.append({"Model": "Protected", **protected_figures})
        records.append({"Model": "TF-IDF", **measure_tfidf(*split, false_positive_rate)})
    return average_records(records, "Model")


def benchmark_messages():
    return compare_models(*load_messages(), false_positive_rate=0.01, training_budget=3, test_budgets=(0, 3))


def benchmark_emails():
    """Train under the default threat of `protect`, in which the other three columns are mutable too."""
    return compare_models(
        *load_emails(), false_positive_rate=0.02, training_budget=DEFAULT_BUDGET, test_budgets=(0, 5)
    )


def benchmark_prediction_speed():
    X, X_test, y, _ = split_rows(*load_emails())
    models = {
        "Protected": (bg.ProtectedClassifier(threat=build_threat(DEFAULT_BUDGET)).fit(X, y), X_test),
        "TF-IDF": (build_tfidf_pipeline().fit(join_texts(X), y), join_texts(X_test)),
    }
    records = []
    for name, (model, rows) in models.items():
        _, batch_duration = time_call(model.predict, rows, repeats=5)
        _, row_duration = time_call(model.predict, rows[:1], repeats=101)
        records.append(
            {
                "Model": name,
                "E-mails per second": len(rows) / batch_duration,
                "One e-mail (ms)": 1000 * row_duration,
            }
        )
    return pd.DataFrame(records)


if __name__ == "__main__":
    run_benchmarks(
        {
            "text_sms": benchmark_messages,
            "text_email": benchmark_emails,
            "text_speed": benchmark_prediction_speed,
        }
    )

"""Accuracy and recall of the defences under adaptive attack.

A trainer is a function of (X, y, threat) that returns a fitted model.
"""

from dataclasses import replace
from itertools import chain

import numpy as np
from common import (
    TWO_EDIT_THREAT,
    average_records,
    create_splits,
    load_rows,
    run_benchmarks,
    select_summary_columns,
)
from joblib import Parallel, delayed
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesguard as bg

HELD_OUT_ROW_COUNT = 600
OBSERVED_ROW_COUNT = 200


def build_lightgbm():
    return LGBMClassifier(n_jobs=1, verbose=-1)  # the splits run in parallel


def build_logistic():
    return LogisticRegression(max_iter=1000)


def build_scaled_logistic():
    return make_pipeline(StandardScaler(), build_logistic())


def build_tfidf_logistic():
    return make_pipeline(TfidfVectorizer(), build_logistic())


def build_summary_column_threat(X, y):
    """Return the threat of two edits among the columns with the largest logistic coefficients."""
    return bg.Threat(malicious=[1], budget=2, mutable=select_summary_columns(build_logistic().fit(X, y)))


def create_plain_trainer(build_estimator):
    """Return a trainer that ignores the threat."""
    return lambda X, y, threat: build_estimator().fit(X, y)


def create_defence_trainer(defence_class, build_estimator=lambda: None, **settings):
    """Return a trainer that fits `defence_class` around a new estimator, or around its default one."""
    return lambda X, y, threat: defence_class(build_estimator(), threat=threat, **settings).fit(X, y)


def create_abacra_trainers(build_estimator):
    """Return the trainers of a logistic regression without and with AB-ACRA, by title."""
    return {
        "Logistic regression": create_plain_trainer(build_estimator),
        "`ABACRAClassifier` on it": create_defence_trainer(bg.ABACRAClassifier, build_estimator),
    }


def train_with_tuned_threshold(X, y, threat):
    """Return LightGBM with the threshold that has the best accuracy under attack on validation rows."""
    X, X_validation, y, y_validation = train_test_split(X, y, stratify=y, random_state=0)
    model = build_lightgbm().fit(X, y)

    def compute_robust_accuracy(candidate):
        X_adv = bg.attack(candidate, X_validation, y_validation, threat=threat, reference=X).X
        return np.mean(candidate.predict(X_adv) == y_validation)

    candidates = [bg.Deployed(model, threshold=threshold) for threshold in np.geomspace(1e-4, 0.5, 16)]
    return max(candidates, key=compute_robust_accuracy)


def train_with_evasions(X, y, threat):
    """Return LightGBM, refitted once with the evasions of its first fit added to the training rows."""
    result = bg.attack(build_lightgbm().fit(X, y), X, y, threat=threat, reference=X)
    is_evaded = result.status == "evaded"
    return build_lightgbm().fit(np.vstack([X, result.X[is_evaded]]), np.append(y, y[is_evaded]))


def train_without_mutable_columns(X, y, threat):
    """Return LightGBM, fitted with the mutable columns set to 0."""
    is_mutable = np.isin(np.arange(X.shape[1]), threat.mutable)
    return build_lightgbm().fit(np.where(is_mutable, 0, X), y)


def evaluate_model(model, X, X_test, y_test, threat):
    """Return the model's metrics without attack and under the adaptive attack."""
    report = bg.evaluate(model, X_test, y_test, threat=threat, reference=X, false_positive_rate=None)
    clean = report["model"]["no_attack"]
    adaptive = report["model"]["adaptive"]
    return {
        "No attack": clean["accuracy"]["value"],
        "Adaptive": adaptive["accuracy"]["value"],
        "False positives": clean["false_positive_rate"]["value"],
        "Recall": adaptive["recall"]["value"],
        "Proved recall": adaptive["proved_recall"],
    }


def evaluate_trainers(title, dataset_name, build_threat, trainers):
    """Return one record for each split and trainer. `build_threat` receives the split's X and y."""

    def evaluate_split(X, X_test, y, y_test):
        threat = build_threat(X, y)
        return [
            {"Data and threat": title, "Model": model_title}
            | evaluate_model(train_model(X, y, threat), X, X_test, y_test, threat)
            for model_title, train_model in trainers.items()
        ]

    jobs = (delayed(evaluate_split)(*split) for split in create_splits(*load_rows(dataset_name)))
    return list(chain(*Parallel(-1)(jobs)))


def compare_defences():
    """Compare the defences with undefended models and with simple countermeasures, on five tasks."""
    spambase_trainers = {
        "LightGBM": create_plain_trainer(build_lightgbm),
        "`ProtectedClassifier()`": create_defence_trainer(bg.ProtectedClassifier),
        **create_abacra_trainers(build_scaled_logistic),
    }
    lightgbm_trainers = {
        "LightGBM": create_plain_trainer(build_lightgbm),
        "With its threshold moved": train_with_tuned_threshold,
        "Retrained once on attacks": train_with_evasions,
        "`ProtectedClassifier(LGBMClassifier())`": create_defence_trainer(
            bg.ProtectedClassifier, build_lightgbm
        ),
    }
    logistic_trainers = create_abacra_trainers(build_logistic)
    summary_column_trainers = {
        **lightgbm_trainers,
        "LightGBM without those columns": train_without_mutable_columns,
        **logistic_trainers,
    }
    text_trainers = {
        "TF-IDF and logistic regression": create_plain_trainer(build_tfidf_logistic),
        "The same, protected, `false_positive_rate=0.02`": create_defence_trainer(
            bg.ProtectedClassifier, build_tfidf_logistic, false_positive_rate=0.02
        ),
    }
    malware_threat = replace(TWO_EDIT_THREAT, malicious=[1, 2, 3])
    text_threat = replace(TWO_EDIT_THREAT, budget=5)
    cases = [
        ("Spambase, any 2 edits", "spambase", lambda X, y: TWO_EDIT_THREAT, spambase_trainers),
        ("Binary spam, any 2 edits", "spam_binary", lambda X, y: TWO_EDIT_THREAT, lightgbm_trainers),
        ("Binary spam, 2 of 11 columns", "spam_binary", build_summary_column_threat, summary_column_trainers),
        ("Malware, any 2 edits", "malware", lambda X, y: malware_threat, logistic_trainers),
        ("SMS spam, 5 words", "sms_spam", lambda X, y: text_threat, text_trainers),
    ]
    records = [record for case in cases for record in evaluate_trainers(*case)]
    return average_records(records, "Data and threat", "Model")


def build_abacra_with_paper_prior(threat):
    return bg.ABACRAClassifier(
        build_logistic(), threat=threat, attacker=bg.Attacker.paper(), summaries=threat.mutable, tolerance=0
    )


def build_abacra_with_low_rate_prior(threat):
    return bg.ABACRAClassifier(build_logistic(), threat=threat, attacker=bg.Attacker(rate=(1, 9), levels=1))


def evaluate_updates(title, dataset_name, malicious_label, attackers, build_defence):
    """Return the accuracy before and after `update`, for each split and each actual attacker."""
    records = []
    for X, X_test, y, y_test in create_splits(*load_rows(dataset_name)):
        X, X_held_out, y, y_held_out = train_test_split(
            X, y, test_size=HELD_OUT_ROW_COUNT, stratify=y, random_state=0
        )
        threat = replace(build_summary_column_threat(X, y), malicious=[malicious_label])
        X_unseen = np.vstack([X_held_out, X_test])
        y_unseen = np.append(y_held_out, y_test)
        for attacker_title, attacker in attackers.items():
            defence = build_defence(threat).fit(X, y)
            X_adv = bg.simulate(
                defence.estimator_, X_unseen, y_unseen, threat=threat, attacker=attacker, reference=X
            )
            X_observed = X_adv[:HELD_OUT_ROW_COUNT][y_held_out == malicious_label][:OBSERVED_ROW_COUNT]
            X_test_adv = X_adv[HELD_OUT_ROW_COUNT:]
            accuracy_before = defence.score(X_test_adv, y_test)
            defence.update(X_observed, np.full(OBSERVED_ROW_COUNT, malicious_label))
            accuracy_after = defence.score(X_test_adv, y_test)
            records.append(
                {
                    "Data and prior": title,
                    "The real attacker": attacker_title,
                    "Before": accuracy_before,
                    "After": accuracy_after,
                    "Share of splits improved": accuracy_after > accuracy_before,
                }
            )
    return records


def measure_update_gain():
    """Measure how far `update` on observed malicious rows corrects a wrong prior about the attacker."""
    attackers = {
        "targets a surrogate forest": bg.Attacker(
            rate=0.9, surrogate=RandomForestClassifier(30, max_depth=8)
        ),
        "makes the cheapest edit": bg.Attacker(rate=0.9, levels=1, strategy="cheapest"),
        "inserts good words": bg.Attacker(rate=0.9, strategy="good_words"),
    }
    records = [
        *evaluate_updates(
            "Reviews; the paper's attacker", "reviews", 0, attackers, build_abacra_with_paper_prior
        ),
        *evaluate_updates(
            "Binary spam; few attacks", "spam_binary", 1, attackers, build_abacra_with_low_rate_prior
        ),
    ]
    return average_records(records, "Data and prior", "The real attacker")


if __name__ == "__main__":
    run_benchmarks({"defences": compare_defences, "updating": measure_update_gain})

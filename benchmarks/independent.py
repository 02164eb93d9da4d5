"""The defences under attacks that share no code with `attack`, and that only query the classifier.

Each attack is a function of (model, rows of class 1, training rows) that returns whether it evaded each row.
"""

import re

import numpy as np
import pandas as pd
from baselines import find_min_flip_counts
from common import TWO_EDIT_THREAT, build_box_threat, load_rows, load_scaled_rows, run_benchmarks, split_rows
from lightgbm import LGBMClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg

MAX_ROW_COUNT = 200
FIRST_EDIT_COUNT = 12
RADIUS = 0.02
RESTART_COUNT = 10
STEP_COUNT = 300
WORD_BUDGET = 5


def enumerate_flips(model, X, reference):
    """Try every set of at most two flips."""
    return np.isfinite(find_min_flip_counts(model, X, 2, stop_early=True))


def search_edit_pairs(model, X, reference):
    """Try every edit to one of 33 quantiles, alone and after the best and some random first edits."""
    rng = np.random.default_rng(0)
    grid = np.quantile(reference, 1 - np.linspace(0, 1, 33) ** 3, axis=0, method="lower")
    columns, values = np.unique([np.indices(grid.shape)[1].ravel(), grid.ravel()], axis=1)

    def apply_single_edits(row):
        return np.where(columns[:, None] == np.arange(len(row)), values[:, None], row)

    def is_evaded(row):
        neighbours = apply_single_edits(row)
        order = np.argsort(model.predict_proba(neighbours)[:, 1], kind="stable")
        best_rank_by_column = np.unique(columns[order], return_index=True)[1]
        best_indices = order[np.sort(best_rank_by_column)[:FIRST_EDIT_COUNT]]
        random_indices = rng.choice(len(neighbours), FIRST_EDIT_COUNT)
        starts = neighbours[np.append(best_indices, random_indices)]
        candidates = np.vstack([neighbours, *map(apply_single_edits, starts)])
        return (model.predict(candidates) == 0).any()

    return np.array([is_evaded(row) for row in X])


def search_box_corners(model, X, reference):
    """Start at random corners of the L-inf box, resample some columns, and accept a score that does not rise."""
    rng = np.random.default_rng(0)
    X = X.repeat(RESTART_COUNT, 0)
    X_adv = X
    best_scores = np.full(len(X), np.inf)
    for step in range(STEP_COUNT):
        directions = rng.choice([-1, 1, -1, 1, -0.5, 0.5, 0], X.shape)
        proposals = np.clip(X + RADIUS * directions * (1 - 1e-9), 0, 1)
        candidates = np.where(rng.random(X.shape) < 1 / (1 + step / 10), proposals, X_adv)
        scores = model.predict_proba(candidates)[:, 1]
        X_adv = np.where((scores <= best_scores)[:, None], candidates, X_adv)
        best_scores = np.minimum(scores, best_scores)
    return (model.predict(X_adv) == 0).reshape(-1, RESTART_COUNT).any(axis=1)


def search_word_edits(model, texts, reference):
    """Run a beam search of width 3 that inserts one of the 150 lowest-scoring words or deletes any word."""
    vocabulary = model.estimator_[0].get_feature_names_out()
    benign_words = vocabulary[np.argsort(model.predict_proba(vocabulary.tolist())[:, 1])[:150]]

    def is_evaded(original):
        beam = [original]
        for _ in range(WORD_BUDGET):
            candidates = [f"{text} {word}" for text in beam for word in benign_words]
            candidates += [
                text[: match.start()] + text[match.end() :]
                for text in beam
                for match in re.finditer(r"\w+", text)
            ]
            beam = [candidates[i] for i in np.argsort(model.predict_proba(candidates)[:, 1])[:3]]
            if (model.predict(beam) == 0).any():
                return True
        return False

    return np.array([is_evaded(text) for text in texts])


ATTACK_TITLES = {
    enumerate_flips: "`every_flip`",
    search_edit_pairs: "`pairs_of_edits`",
    search_box_corners: "`climb_corners`",
    search_word_edits: "`beam_of_words`",
}


def compare_attacks(title, data, defence, run_independent_attack):
    """Fit `defence` on one split, and count the detected test rows that each of the two attacks evades."""
    X, X_test, y, y_test = split_rows(*data)
    defence.fit(X, y)
    detected_indices = np.flatnonzero((y_test == 1) & (defence.predict(X_test) == 1))[:MAX_ROW_COUNT]
    X_detected = np.array(X_test)[detected_indices]
    result = bg.attack(defence, X_detected, np.ones(len(X_detected), int), threat=defence.threat, reference=X)
    is_evaded = result.status == "evaded"
    is_evaded_independently = run_independent_attack(defence, X_detected, X)
    return {
        "Data and threat": title,
        "Defence": f"`{type(defence).__name__}`",
        "Attack": ATTACK_TITLES[run_independent_attack],
        "Rows": len(X_detected),
        "Evaded by ours": is_evaded.sum(),
        "By it": is_evaded_independently.sum(),
        "By it alone": (is_evaded_independently & ~is_evaded).sum(),
    }


def compare_with_independent_attacks():
    spambase = load_rows("spambase")
    binary_spam = load_rows("spam_binary")
    protected_lightgbm = bg.ProtectedClassifier(LGBMClassifier(verbose=-1), threat=TWO_EDIT_THREAT)
    protected_box = bg.ProtectedClassifier(threat=build_box_threat(RADIUS))
    protected_text = bg.ProtectedClassifier(
        make_pipeline(TfidfVectorizer(), LogisticRegression()),
        threat=bg.Threat(malicious=[1], budget=WORD_BUDGET),
    )
    cases = [
        ("Spambase, 2 edits", spambase, bg.ProtectedClassifier(threat=TWO_EDIT_THREAT), search_edit_pairs),
        ("Spambase, 2 edits", spambase, bg.ABACRAClassifier(threat=TWO_EDIT_THREAT), search_edit_pairs),
        ("Binary spam, 2 edits", binary_spam, protected_lightgbm, enumerate_flips),
        ("Binary spam, 2 edits", binary_spam, bg.ABACRAClassifier(threat=TWO_EDIT_THREAT), enumerate_flips),
        (f"Spambase, L-inf {RADIUS}", load_scaled_rows("spambase"), protected_box, search_box_corners),
        (f"SMS, {WORD_BUDGET} words", load_rows("sms_spam"), protected_text, search_word_edits),
    ]
    return pd.DataFrame([compare_attacks(*case) for case in cases])


if __name__ == "__main__":
    run_benchmarks({"independent": compare_with_independent_attacks})

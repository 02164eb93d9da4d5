"""Timed attacks on tables and texts, and the report."""

import numpy as np
from common import TWO_EDIT_THREAT, get_data_path

import bayesguard as bg
from features.base import BOX_THREAT, Comparison, load_credit_table

TRAINING_ROW_COUNT = 20_000


def fit_and_select_flagged_rows(model):
    """Fit `model` to the start of the credit table, and return all rows that it predicts as 1."""
    X, y = load_credit_table()
    model.fit(X[:TRAINING_ROW_COUNT], y[:TRAINING_ROW_COUNT])
    return X[model.predict(X) == 1]


def create_attack_runner(model, X, **options):
    """Return a function that attacks the first rows of `X`, all of class 1, and counts the evasions."""

    def run_attack(row_count):
        return bg.attack(model, X[:row_count], np.ones(row_count, int), **options).counts["evaded"]

    return run_attack


def create_art_runner(model, X, art_attack):
    """Return a function that runs an ART attack, and counts the evasions within `BOX_THREAT`."""

    def run_art_attack(row_count):
        X_adv = art_attack.generate(X[:row_count])
        is_feasible = np.abs(X_adv - X[:row_count]).max(axis=1) <= BOX_THREAT.budget + 1e-6
        return int(np.sum((model.predict(X_adv) == 0) & is_feasible))

    return run_art_attack


def prepare_xgboost_attack():
    from peers import run_veritas
    from xgboost import XGBClassifier

    model = XGBClassifier()
    X = fit_and_select_flagged_rows(model)

    def run_peer(row_count):
        return int(np.sum(run_veritas(model, X[:row_count], BOX_THREAT.budget, 0.2, 100) == "evaded"))

    run_attack = create_attack_runner(model, X, threat=BOX_THREAT, goal="any")
    return Comparison((1, 300, 3000), run_attack, "Veritas", run_peer)


def prepare_lightgbm_attack():
    from baselines import find_min_flip_counts
    from lightgbm import LGBMClassifier

    X, y = load_credit_table()
    X = np.hstack([X > np.quantile(X, quantile, axis=0) for quantile in (0.3, 0.6, 0.9)]) * 1
    model = LGBMClassifier(verbose=-1).fit(X, y)
    X_flagged = X[model.predict(X) == 1]

    def run_peer(row_count):
        return int(np.isfinite(find_min_flip_counts(model, X_flagged[:row_count], 2, stop_early=True)).sum())

    run_attack = create_attack_runner(
        model, X_flagged, threat=bg.Threat(malicious=[1], budget=2, kind="binary")
    )
    return Comparison((1, 300, 3000), run_attack, "enumeration that stops early", run_peer)


def prepare_linear_attack():
    from art.attacks.evasion import FastGradientMethod
    from art.estimators.classification import SklearnClassifier
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=500)
    X = fit_and_select_flagged_rows(model)
    fgsm = FastGradientMethod(
        SklearnClassifier(model, clip_values=(0, 1)), eps=BOX_THREAT.budget, batch_size=4096
    )
    run_attack = create_attack_runner(model, X, threat=BOX_THREAT, goal="any")
    return Comparison((1, 200, 2000), run_attack, "ART's FGSM", create_art_runner(model, X, fgsm))


def prepare_search_attack():
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import SklearnClassifier
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(early_stopping=True, random_state=0)
    X = fit_and_select_flagged_rows(model)
    np.random.seed(0)  # noqa: NPY002 - ART uses the global generator, and does not terminate on some seeds
    hop_skip_jump = HopSkipJump(
        SklearnClassifier(model, clip_values=(0, 1)), norm=np.inf, batch_size=4096, verbose=False
    )
    run_attack = create_attack_runner(model, X, threat=BOX_THREAT, goal="any")
    return Comparison(
        (1, 10, 100), run_attack, "ART's HopSkipJump", create_art_runner(model, X, hop_skip_jump)
    )


def prepare_text_attack():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    paths = sorted(get_data_path("sentiment_sentences").glob("*_labelled.txt"))
    lines = [line for path in paths for line in path.read_text().split("\n") if line]
    texts, y = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, np.array(y, int))
    flagged_texts = np.array(texts)[model.predict(texts) == 1].tolist()
    benign_words = model[0].get_feature_names_out()[np.argsort(model[1].coef_[0])[:20]]

    def is_evaded_greedily(text):
        for _ in range(2):
            words = text.split()
            candidates = [f"{text} {word}" for word in benign_words]
            candidates += [" ".join(words[:i] + words[i + 1 :]) for i in range(len(words))]
            scores = model.decision_function(candidates)
            text = candidates[np.argmin(scores)]
            if scores.min() < 0:
                return True
        return False

    def run_peer(row_count):
        return sum(map(is_evaded_greedily, flagged_texts[:row_count]))

    run_attack = create_attack_runner(model, flagged_texts, threat=TWO_EDIT_THREAT)
    return Comparison((1, 140, 1400), run_attack, "a greedy loop", run_peer)


def prepare_hclu():
    from threadpoolctl import threadpool_limits
    from uncertainty import solve_hclu_with_slsqp

    X, _ = load_credit_table()
    gp = bg.GPClassifier().fit(X[:750].astype(float), X[:750, 5] > 0.25)
    X_test = X[750:].astype(float)
    y_test = gp.predict(X_test[:1000]) * 1
    threadpool_limits(1, "blas")  # with so few columns, SLSQP is faster on one thread

    def run_hclu(row_count):
        return bg.hclu(gp, X_test[:row_count], bounds=(0, 1)).counts["evaded"]

    def run_peer(row_count):
        return sum(
            bool(np.isfinite(solve_hclu_with_slsqp(gp, X_test[i], y_test[i]))) for i in range(row_count)
        )

    return Comparison((1, 100, 1000), run_hclu, "SLSQP", run_peer)


def prepare_report():
    from lightgbm import LGBMClassifier

    X, y = load_credit_table()
    model = LGBMClassifier(verbose=-1).fit(X, y)

    def render_report(row_count):
        return bg.evaluate(model, X[:row_count], y[:row_count], threat=TWO_EDIT_THREAT, reference=X).to_html()

    def run_attack(row_count):
        return bg.attack(model, X[:row_count], y[:row_count], threat=TWO_EDIT_THREAT, reference=X)

    return Comparison((1, 1000, 10_000), render_report, "*one `attack`*", run_attack)

"""Reproduce Tables 1-5 and Figure 2 of Gallego et al., as experiments/output/tables.md and figure2.svg.

Usage: python experiments/operation.py [DATA_DIRECTORY]. docs/papers.md gives the protocol.
"""

import os
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import BernoulliNB
from sklearn.neural_network import MLPClassifier

import bayesguard as bg


class PublishedTable(NamedTuple):
    """One of Tables 2-5. `accuracies` has, for each defence, the paper's values in the order of `MODEL_BUILDERS`."""

    attacker_name: str
    has_deviation: bool  # whether the actual attacker deviates from the common-knowledge model
    accuracies: dict[str, tuple[float, ...]]


OUTPUT_DIRECTORY = Path(__file__).with_name("output")
SPLIT_COUNT = int(os.environ.get("BAYESGUARD_SPLITS", 10))
SUMMARY_COLUMN_COUNT = 11
MALICIOUS_LABELS = {"A": 0, "B": 1}
FOREST_NAME = "Random forest"
SHALLOW_FOREST_NAME = "Forest of depth 5"
MODEL_BUILDERS = {
    "Logistic regression": lambda seed: LogisticRegression(),
    "Naive Bayes": lambda seed: BernoulliNB(alpha=1e-10),
    "Neural network": lambda seed: MLPClassifier((3, 2), solver="lbfgs", alpha=1e-5, random_state=seed),
    FOREST_NAME: lambda seed: RandomForestClassifier(random_state=seed),
}
PUBLISHED_CLEAN_ACCURACIES = (0.728, 0.722, 0.691, 0.720)
PUBLISHED_TABLES = {
    2: PublishedTable(
        "A", False, {"undefended": (0.322, 0.333, 0.338, 0.327), "as published": (0.589, 0.968, 0.761, 0.837)}
    ),
    3: PublishedTable(
        "B", False, {"undefended": (0.418, 0.405, 0.417, 0.397), "as published": (0.840, 0.880, 0.700, 0.826)}
    ),
    4: PublishedTable(
        "A",
        True,
        {
            "undefended": (0.315, 0.325, 0.389, 0.313),
            "common knowledge": (0.499, 0.645, 0.592, 0.720),
            "as published": (0.513, 0.665, 0.638, 0.710),
        },
    ),
    5: PublishedTable(
        "B",
        True,
        {
            "undefended": (0.412, 0.406, 0.437, 0.402),
            "common knowledge": (0.713, 0.783, 0.727, 0.779),
            "as published": (0.760, 0.800, 0.725, 0.782),
        },
    ),
}

ACTUAL_ATTACKER = bg.Attacker.common_knowledge(origin_draws=100)
DEVIATING_ATTACKER = replace(ACTUAL_ATTACKER, deviation=0.5, origin_draws=10)
# The defender's simulation resamples p* for every training row, so a few draws for each are enough.
PAPER_PRIOR = bg.Attacker.paper(origin_draws=4)
# These priors were tuned on other splits than those reported. One expects mostly the known attacker, and the
# other an attacker who deviates as the paper's text states.
CONCENTRATED_PRIOR = bg.Attacker(
    rate=1, types=[(9, bg.Attacker(levels=1, spread=0.001)), (1, bg.Attacker(levels=1))]
)
DEVIATION_PRIOR = bg.Attacker(rate=1, levels=1, spread=0, deviation=0.25)


def memoise_probabilities(model):
    """Return `model.predict_proba` with a cache, because the defences of one split repeat the same queries."""
    cache = {}

    def predict_probabilities(X):
        key = hash(X.tobytes())
        if key not in cache:
            cache[key] = model.predict_proba(X)
        return cache[key]

    return predict_probabilities


def select_summary_columns(model, X, y, seed):
    """Return the most important columns: by coefficient for logistic regression, else by permutation."""
    if isinstance(model, LogisticRegression):
        importances = np.abs(model.coef_[0])
    else:
        importances = permutation_importance(model, X, y, n_repeats=2, random_state=seed).importances_mean
    return np.argsort(-importances)[:SUMMARY_COLUMN_COUNT]


def build_defences(model, threat, has_deviation):
    """Return the unfitted AB-ACRA defences of one table, by name."""

    def build_published_defence(spread):
        attacker = replace(PAPER_PRIOR, spread=spread)
        return bg.ABACRAClassifier.paper(model, threat=threat, attacker=attacker, summaries=threat.mutable)

    tuned_prior = DEVIATION_PRIOR if has_deviation else CONCENTRATED_PRIOR
    tuned_defence = bg.ABACRAClassifier(
        model, threat=threat, attacker=tuned_prior, summaries=threat.mutable, tolerance=0
    )
    if has_deviation:
        return {
            "common knowledge": build_published_defence(0),
            "as published": build_published_defence(0.5),
            "our best here": tuned_defence,
        }
    return {
        "as published": build_published_defence(0.1),
        "our best here": tuned_defence,
        "our default": bg.ABACRAClassifier(model, threat=threat),
    }


def fit_amortised_posterior(model, threat, X, y):
    """Return the posterior as a classifier of all columns, fitted to two simulated attacks on each row."""
    attacker = replace(ACTUAL_ATTACKER, origin_draws=PAPER_PRIOR.origin_draws)
    simulations = [
        bg.simulate(model, X, y, threat=threat, attacker=attacker, random_state=seed) for seed in range(2)
    ]
    return LGBMClassifier(min_child_samples=5, n_jobs=1, verbose=-1).fit(
        np.vstack(simulations), np.tile(y, 2)
    )


def evaluate_split(X, y, model_name, seed):
    """Return the records of the tables and of Figure 2, for one classifier on one split."""
    warnings.simplefilter("ignore")
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.1, random_state=seed)
    model = MODEL_BUILDERS[model_name](seed).fit(X, y)
    columns = select_summary_columns(model, X, y, seed)
    memoised_model = memoise_probabilities(model)

    def run_adaptive_attack(classifier, threat):
        return bg.attack(classifier, X_test, y_test, threat=threat, reference=X, goal="any").X

    def measure_accuracies(classifier, threat, X_adv):
        return {
            "ours": classifier.score(X_adv, y_test),
            "no attack": classifier.score(X_test, y_test),
            "adaptive": classifier.score(run_adaptive_attack(classifier, threat), y_test),
            "close calls": np.mean(np.abs(classifier.predict_proba(X_adv)[:, 1] - 0.5) < 0.1),
        }

    table_records = []
    figure_records = []
    for table_number, (attacker_name, has_deviation, _) in PUBLISHED_TABLES.items():
        threat = bg.Threat(malicious=[MALICIOUS_LABELS[attacker_name]], budget=2, mutable=columns)
        attacker = DEVIATING_ATTACKER if has_deviation else ACTUAL_ATTACKER
        X_adv = bg.simulate(
            model, X_test, y_test, threat=threat, attacker=attacker, reference=X, random_state=seed
        )
        classifiers = {"undefended": model}
        for defence_name, defence in build_defences(memoised_model, threat, has_deviation).items():
            classifiers[defence_name] = defence.set_params(random_state=seed).fit(X, y)
        if not has_deviation:
            classifiers["amortised"] = fit_amortised_posterior(memoised_model, threat, X, y)
        for defence_name, classifier in classifiers.items():
            keys = {"table": table_number, "classifier": model_name, "defence": defence_name}
            table_records.append(keys | measure_accuracies(classifier, threat, X_adv))

        if model_name == FOREST_NAME and not has_deviation:
            shallow_forest = RandomForestClassifier(200, max_depth=5, random_state=seed).fit(X, y)
            X_adv_shallow = run_adaptive_attack(shallow_forest, threat)
            keys = {"table": table_number, "classifier": SHALLOW_FOREST_NAME, "defence": "undefended"}
            table_records.append(keys | measure_accuracies(shallow_forest, threat, X_adv_shallow))
        if model_name == FOREST_NAME and table_number == 2:
            figure_records = measure_figure2(
                classifiers["as published"], X_adv, y_test, model.score(X_adv, y_test)
            )
    return table_records, figure_records


def measure_figure2(defence, X_adv, y, undefended_accuracy):
    """Return the accuracy for each sample count and tolerance. Both apply at prediction, so no refit is needed."""
    cases = [("samples N (tolerance 2)", count, count, 2) for count in (1, 2, 5, 10, 20, 40)]
    cases += [("tolerance (N = 40)", tolerance, 40, tolerance) for tolerance in range(5)]
    return [
        {
            "panel": panel,
            "value": value,
            "undefended": undefended_accuracy,
            "AB-ACRA": defence.set_params(n_samples=sample_count, tolerance=tolerance).score(X_adv, y),
        }
        for panel, value, sample_count, tolerance in cases
    ]


def format_markdown_section(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_table1(means):
    """Return the accuracies of the undefended classifiers beside the paper's."""
    model_indices = {name: index for index, name in enumerate(MODEL_BUILDERS)}
    model_indices[SHALLOW_FOREST_NAME] = model_indices[FOREST_NAME]
    rows = []
    for model_name, index in model_indices.items():
        measured = [means.loc[2, model_name, "undefended"]["no attack"]]
        published = [PUBLISHED_CLEAN_ACCURACIES[index]]
        for table_number in (2, 3):
            measured.append(means.loc[table_number, model_name, "undefended"]["ours"])
            published.append(PUBLISHED_TABLES[table_number].accuracies["undefended"][index])
        rows.append([model_name, *map("{:.3f} ({:.3f})".format, measured, published)])
    header = ["Classifier", "Clean", "Attacker A", "Attacker B"]
    return format_markdown_section("Table 1 (the paper's in brackets)", header, rows)


def format_defence_table(table_number, means, ranges):
    """Return one of Tables 2-5, from the mean and the range over the splits."""
    attacker_name, has_deviation, published = PUBLISHED_TABLES[table_number]
    table_means = means.xs(table_number).drop(SHALLOW_FOREST_NAME, errors="ignore")
    rows = []
    for (model_name, defence_name), record in table_means.iterrows():
        model_index = list(MODEL_BUILDERS).index(model_name)
        rows.append(
            [
                model_name,
                defence_name,
                f"{published[defence_name][model_index]:.3f}" if defence_name in published else "",
                f"{record['ours']:.3f}",
                "{:.2f}-{:.2f}".format(*ranges.loc[table_number, model_name, defence_name]),
                f"{record['close calls']:.0%}",
                f"{record['no attack']:.3f}",
                f"{record['adaptive']:.3f}",
            ]
        )
    title = f"Table {table_number}: attacker {attacker_name}{', who deviates' if has_deviation else ''}"
    header = ["Classifier", "Defence", "Paper", "Ours", "Splits", "Close calls", "No attack", "Adaptive"]
    return format_markdown_section(title, header, rows)


def format_tables(table_data):
    """Return Tables 1-5 as Markdown."""
    groups = table_data.groupby(["table", "classifier", "defence"], sort=False)
    means = groups.mean()
    ranges = groups["ours"].agg(["min", "max"])
    defence_tables = [format_defence_table(table_number, means, ranges) for table_number in PUBLISHED_TABLES]
    return "\n".join([format_table1(means), *defence_tables])


def plot_figure2(figure_data):
    figure = Figure(figsize=(7, 3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (panel_name, group) in zip(panels, figure_data.groupby("panel"), strict=True):
        for label, accuracies in group.groupby("value")[["AB-ACRA", "undefended"]].mean().items():
            axes.plot(accuracies, marker="o", label=label)
        axes.set(xlabel=panel_name, ylabel="Accuracy of the forest")
    panels[-1].legend()
    figure.savefig(OUTPUT_DIRECTORY / "figure2.svg", metadata={"Date": None})


def main(data_directory=None):
    start_time = time.perf_counter()
    X, y = bg.load_dataset("reviews", data_directory)
    split_results = Parallel(-1)(
        delayed(evaluate_split)(X.to_numpy(np.float32), y, model_name, seed)
        for seed in range(SPLIT_COUNT)
        for model_name in MODEL_BUILDERS
    )
    table_data = pd.DataFrame([record for table_records, _ in split_results for record in table_records])
    figure_data = pd.DataFrame([record for _, figure_records in split_results for record in figure_records])

    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    table_data.to_csv(OUTPUT_DIRECTORY / "cells.csv", index=False)
    text = format_tables(table_data)
    (OUTPUT_DIRECTORY / "tables.md").write_text(text, encoding="utf-8")
    plot_figure2(figure_data)
    print(text)
    print(figure_data.groupby(["panel", "value"]).mean())
    print(f"{time.perf_counter() - start_time:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])

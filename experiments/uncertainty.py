"""Reproduce Table 1 and Figures 1-3 of Grosse et al., and run HCLU against networks trained by ARA.

Usage: python experiments/uncertainty.py. It writes to experiments/output. docs/papers.md gives the protocol.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesguard as bg

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from architectures import build_mlp
from images import BINARY_TASKS, GP_ROW_COUNT, load_binary_task
from network_utils import build_linf_threat

OUTPUT_DIRECTORY = Path(__file__).with_name("output")
TEST_ROW_COUNT = 500
BOUNDED_ROW_COUNT = 200  # for the direct attacks within the threat
UNBOUNDED_ROW_COUNT = 100  # for direct HCLU at any distance
CONFIDENCE = 0.95
GATE_QUANTILE = 0.95  # a gate rejects 5% of clean rows
UNBOUNDED_THREAT = bg.Threat(budget=100, norm="l2", bounds=(0, 1))


class AttackedRows(NamedTuple):
    """The test rows that the GP classifies correctly, in a clean version and in one for each attack."""

    versions: dict[str, np.ndarray]
    y: np.ndarray
    results: dict[str, bg.AttackResult]


def fit_models(task_name, X, y):
    """Fit two GPs to disjoint rows, and a deterministic, a Bayesian and an ARA network to all rows."""
    is_spambase = task_name == "spambase"
    module = build_mlp(X.shape[1], 2)
    threat = build_linf_threat(0.005 if is_spambase else 0.1)
    second_rows = slice(GP_ROW_COUNT, 2 * GP_ROW_COUNT)
    return {
        "GP": bg.GPClassifier().fit(X[:GP_ROW_COUNT], y[:GP_ROW_COUNT]),
        "second GP": bg.GPClassifier().fit(X[second_rows], y[second_rows]),
        "network": bg.ARAClassifier(
            module, threat=threat, objective="none", n_particles=1, temperature=0
        ).fit(X, y),
        "Bayesian": bg.BayesianNetwork(module, prior_scale=3 if is_spambase else 0.3).fit(X, y),
        "ARA": bg.ARAClassifier(module, threat=threat).fit(X, y),
    }


def run_attacks(models, X, y):
    """Attack the GP with high confidence (HC) and with HCLU, and the network with Carlini-Wagner (CW)."""
    is_correct = models["GP"].predict(X) == y
    X = X[is_correct]
    y = y[is_correct]
    results = {
        "HC": bg.hclu(models["GP"], X, y, bounds=(0, 1), max_uncertainty=None),
        "HCLU": bg.hclu(models["GP"], X, y, bounds=(0, 1)),
        "CW": bg.attack(models["network"], X, y, threat=UNBOUNDED_THREAT, method="carlini_wagner", kappa=0.7),
    }
    versions = {"clean": X} | {name: result.X for name, result in results.items()}
    # A control for the size of the perturbation: CW's direction, scaled to HCLU's L2 norm.
    scale_factors = results["HCLU"].cost / np.maximum(results["CW"].cost, 1e-12)
    versions["CW, as far"] = np.clip(X + (versions["CW"] - X) * scale_factors[:, None], 0, 1)
    return AttackedRows(versions, y, results)


def summarise_perturbations(gp, attacked):
    """Return a row of Table 1: the sizes of the perturbations and their effect on the GP's uncertainty."""
    versions, _, results = attacked
    is_evaded = results["HCLU"].status == "evaded"
    perturbations = (versions["HCLU"] - versions["clean"])[is_evaded]
    uncertainty = {
        name: gp.predict_uncertainty(versions[name][is_evaded]) for name in ("clean", "HC", "HCLU")
    }
    return {
        "rows": len(is_evaded),
        "both met": is_evaded.mean(),
        "L2, HC": results["HC"].cost[is_evaded].mean(),
        "L2, HCLU": results["HCLU"].cost[is_evaded].mean(),
        "L2, CW": results["CW"].cost[results["CW"].status == "evaded"].mean(),
        "mean |change|": np.abs(perturbations).mean(),
        "HC too uncertain": np.mean(uncertainty["HC"] > uncertainty["clean"]),
        "uncertainty HC - HCLU": np.mean(uncertainty["HC"] - uncertainty["HCLU"]),
    }


def measure_transfer_rates(model, attacked):
    """Return the fraction of each version that passes the model's gate with high confidence in the wrong class."""
    threshold = np.quantile(model.predict_uncertainty(attacked.versions["clean"]), GATE_QUANTILE)
    rates = {}
    for name, X in attacked.versions.items():
        wrong_probabilities = model.predict_proba(X)[np.arange(len(X)), 1 - attacked.y]
        rates[name] = np.mean(
            (wrong_probabilities > CONFIDENCE) & (model.predict_uncertainty(X) <= threshold)
        )
    return rates


def measure_direct_attacks(model, X, y, threat):
    """Attack the network itself with HCLU at any distance, and then the network and its gate within `threat`."""
    unbounded = bg.hclu(model, X[:UNBOUNDED_ROW_COUNT], y[:UNBOUNDED_ROW_COUNT], bounds=(0, 1))
    is_evaded_unbounded = unbounded.status == "evaded"

    threshold = np.quantile(model.predict_uncertainty(X), GATE_QUANTILE)
    default = bg.attack(model, X, y, threat=threat, goal="any")
    gate_aware = bg.hclu(model, X, y, threat=threat, confidence=0.5, max_uncertainty=threshold)
    is_correct = default.status != "already_wrong"
    is_evaded = default.status == "evaded"
    has_passed = (gate_aware.status == "evaded") | (
        is_evaded & (model.predict_uncertainty(default.X) <= threshold)
    )
    return {
        "HCLU succeeds": is_evaded_unbounded.sum() / (unbounded.status != "already_wrong").sum(),
        "median L2": np.median(unbounded.cost[is_evaded_unbounded]),
        "evaded in threat": np.mean((is_evaded | has_passed)[is_correct]),
        "and past the gate": np.mean(has_passed[is_correct]),
    }


def plot_examples(panels, attacked):
    """Plot the image with the cheapest HCLU evasion: clean, after HC and after HCLU."""
    result = attacked.results["HCLU"]
    index = np.argmin(np.where(result.status == "evaded", result.cost, np.inf))
    for axes, name in zip(panels, ("clean", "HC", "HCLU"), strict=True):
        axes.imshow(attacked.versions[name][index].reshape(28, 28), cmap="gray", vmin=0, vmax=1)
        axes.set(ylabel=name, xticks=[], yticks=[])


def plot_histograms(panels, model, attacked):
    """Plot confidence and uncertainty in a 3 x 2 grid, with misclassified rows in red."""
    for row_panels, name in zip(panels, ("clean", "CW", "HCLU"), strict=True):
        X = attacked.versions[name]
        is_wrong = model.predict(X) != attacked.y
        measures = (model.predict_proba(X).max(axis=1), model.predict_uncertainty(X))
        for axes, values, value_range in zip(row_panels, measures, ((0.5, 1), (0, 0.25)), strict=True):
            groups = [values[~is_wrong], values[is_wrong]]
            axes.hist(groups, 25, range=value_range, stacked=True, color=["grey", "firebrick"])
            axes.set(yticks=[])
        row_panels[0].set_ylabel(name)
    panels[-1, 0].set_xlabel("Confidence")
    panels[-1, 1].set_xlabel("Uncertainty")


def format_tables(tables):
    return "\n\n".join(
        f"{title}\n{pd.DataFrame(table).T.round(3).to_string()}" for title, table in tables.items()
    )


def main():
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    tables = {"Table 1": {}, "Accuracy": {}, "Sure, wrong and past the gate": {}, "Direct attacks": {}}
    figures = [Figure(figsize=size, layout="constrained") for size in ((6, 4.5), (14, 3), (16, 4))]
    example_panels = figures[0].subplots(3, 4)
    accuracy_panels = figures[1].subplots(1, 5, sharey=True)
    histogram_panels = figures[2].subplots(3, 10)
    for i, task_name in enumerate(BINARY_TASKS):
        X, X_test, y, y_test = load_binary_task(task_name)
        models = fit_models(task_name, X, y)
        attacked = run_attacks(models, X_test[:TEST_ROW_COUNT], y_test[:TEST_ROW_COUNT])

        tables["Table 1"][task_name] = summarise_perturbations(models["GP"], attacked)
        accuracies = {
            model_name: {name: model.score(rows, attacked.y) for name, rows in attacked.versions.items()}
            for model_name, model in models.items()
        }
        tables["Accuracy"] |= {(task_name, model_name): record for model_name, record in accuracies.items()}
        X_direct = attacked.versions["clean"][:BOUNDED_ROW_COUNT]
        y_direct = attacked.y[:BOUNDED_ROW_COUNT]
        for model_name in ("Bayesian", "ARA"):
            key = (task_name, model_name)
            model = models[model_name]
            tables["Sure, wrong and past the gate"][key] = measure_transfer_rates(model, attacked)
            tables["Direct attacks"][key] = measure_direct_attacks(
                model, X_direct, y_direct, models["ARA"].threat
            )
        (OUTPUT_DIRECTORY / "uncertainty.txt").write_text(format_tables(tables))

        if i > 0:  # the first task has no images
            plot_examples(example_panels[:, i - 1], attacked)
        transfer_accuracies = pd.DataFrame(accuracies).T[["clean", "HCLU"]][1:]  # without the attacked GP
        transfer_accuracies.plot.bar(ax=accuracy_panels[i], title=task_name, rot=0, legend=i == 0)
        plot_histograms(histogram_panels[:, 2 * i : 2 * i + 2], models["Bayesian"], attacked)
        histogram_panels[0, 2 * i].set_title(task_name)
    for number, figure in enumerate(figures, start=1):
        figure.savefig(OUTPUT_DIRECTORY / f"uncertainty-figure{number}.png")
    print(format_tables(tables))


if __name__ == "__main__":
    main()

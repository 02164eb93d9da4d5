"""Reproduce Example 2, Figures 1 and 4 and the energy gaps of Gallego et al., and add an adaptive curve.

Usage: python experiments/training.py [example mnist fashion]. It writes to experiments/output.
docs/papers.md gives the protocol.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import nn

import bayesguard as bg

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from architectures import build_mlp, build_mnist_cnn
from common import run_benchmarks
from images import load_images
from network_utils import DEVICE, build_linf_threat, compute_robust_accuracy, train_classifier

OUTPUT_DIRECTORY = Path(__file__).with_name("output")
PIXEL_MEAN = 0.1307
PIXEL_STD = 0.3081
INTENSITY = 0.1 * PIXEL_STD  # the authors standardise pixels, so their intensity 0.1 is 0.031 in [0, 1]
ITERATIVE_IMAGE_COUNT = 2000  # test images for the iterative attacks
BASELINE_OBJECTIVES = {"None": "none", "AT": "adversarial", "ALP": "logit_pairing"}
PANEL_TITLES = ("FGSM (L-inf)", "PGD (L1)", "Adaptive (L-inf)")


class PixelStandardiser(nn.Module):
    def forward(self, pixels):
        return (pixels - PIXEL_MEAN) / PIXEL_STD


def build_standardised_mlp():
    return nn.Sequential(PixelStandardiser(), build_mlp())


def apply_fgsm(classifier, image, label, budget):
    """Return the image after FGSM, even if it is still classified correctly; `attack` returns only evasions."""
    batch = torch.tensor(image[None], device=DEVICE, requires_grad=True)
    (gradients,) = torch.autograd.grad(classifier.network_.module(batch)[0, label], batch)
    return (batch - budget * gradients.sign()).clamp(0, 1)[0].numpy(force=True)


def plot_images(classifier, images_by_title, output_name):
    """Write a figure of three images, each with its predicted class."""
    figure = Figure(figsize=(6, 2.3), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 3), images_by_title.items(), strict=True):
        axes.imshow(np.moveaxis(image, 0, 2).squeeze(), cmap="gray")
        axes.set(title=f"{title}: class {classifier.predict(image[None])[0]}", xticks=[], yticks=[])
    figure.savefig(OUTPUT_DIRECTORY / f"{output_name}.png")


def reproduce_example2():
    """Print Example 2 at several intensities, because the paper states none, and plot Figure 1."""
    threat = build_linf_threat(0.1)
    classifier = train_classifier("mnist", build_mnist_cnn, threat, objective="none", n_particles=1, epochs=3)
    _, X, _, y = load_images("mnist")
    print(f"Example 2: {classifier.score(X, y):.3f} without attack")
    X_subset = X[:ITERATIVE_IMAGE_COUNT]
    y_subset = y[:ITERATIVE_IMAGE_COUNT]
    for budget in (0.05, 0.1, 0.15, 0.2):
        fgsm_accuracy, pgd_accuracy = (
            compute_robust_accuracy(classifier, X_subset, y_subset, build_linf_threat(budget), method=method)
            for method in ("fgsm", "pgd")
        )
        print(f"  L-inf {budget}: FGSM {fgsm_accuracy:.3f}, PGD {pgd_accuracy:.3f}", flush=True)
    plot_figure1(classifier, X[y == 2][:200], 2, threat)


def plot_figure1(classifier, X, label, threat):
    """Plot the first of these images of class `label` that PGD evades and FGSM does not."""
    y = [label] * len(X)
    fgsm_result = bg.attack(classifier, X, y, threat=threat, method="fgsm")
    pgd_result = bg.attack(classifier, X, y, threat=threat, method="pgd")
    index = np.flatnonzero((fgsm_result.status == "not_found") & (pgd_result.status == "evaded"))[0]
    images = {
        "Original": X[index],
        "FGSM": apply_fgsm(classifier, X[index], label, threat.budget),
        "PGD": pgd_result.X[index],
    }
    plot_images(classifier, images, "figure1")


def measure_curves(classifier, X, y, linf_budgets, l1_budgets):
    """Return the accuracy at each budget under FGSM and L1 PGD, as in the paper, and under the default attack."""
    X_subset = X[:ITERATIVE_IMAGE_COUNT]
    y_subset = y[:ITERATIVE_IMAGE_COUNT]
    linf_threats = [build_linf_threat(budget) for budget in linf_budgets]
    l1_threats = [bg.Threat(budget=budget, norm="l1", bounds=(0, 1)) for budget in l1_budgets]
    result = bg.attack(classifier, X_subset, y_subset, threat=linf_threats[-1])
    return {
        "clean": classifier.score(X, y),
        "FGSM": [compute_robust_accuracy(classifier, X, y, threat, method="fgsm") for threat in linf_threats],
        "L1 PGD": [
            compute_robust_accuracy(classifier, X_subset, y_subset, threat, method="pgd", steps=20)
            for threat in l1_threats
        ],
        "adaptive": [
            np.mean((result.status == "not_found") | (result.cost > budget)) for budget in linf_budgets
        ],
        "energy gap": classifier.energy_gap(X, y),
    }


def plot_curves(output_name, curves_by_model, linf_budgets, l1_budgets):
    """Write a figure and a table from each model's `measure_curves`."""
    budgets_by_attack = {"FGSM": linf_budgets, "L1 PGD": l1_budgets, "adaptive": linf_budgets}
    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    records = {}
    for model_name, curves in curves_by_model.items():
        record = dict(curves)
        for axes, (attack_name, budgets) in zip(panels, budgets_by_attack.items(), strict=True):
            accuracies = curves[attack_name]
            axes.plot(
                [0, *budgets], [curves["clean"], *accuracies], marker="o", markersize=3, label=model_name
            )
            record |= {attack_name: accuracies[1], f"{attack_name}, widest": accuracies[-1]}
        records[model_name] = record
        print(output_name, model_name, record, flush=True)
    for axes, title in zip(panels, PANEL_TITLES, strict=True):
        axes.set(xlabel=title, ylim=(0, 1))
    panels[0].set_ylabel("Accuracy")
    panels[0].legend(frameon=False)
    figure.savefig(OUTPUT_DIRECTORY / f"{output_name}.png")

    heading = (
        f"{output_name}: L-inf {linf_budgets[1]:.3g}, L1 {l1_budgets[1]}, widest L-inf {linf_budgets[-1]:.3g}"
    )
    table_text = pd.DataFrame(records).T.round(3).to_string()
    (OUTPUT_DIRECTORY / f"{output_name}.txt").write_text(f"{heading}\n{table_text}\n")


def reproduce_figure4(dataset_name):
    """Train the paper's baselines and ARA, as published and with the defaults, and plot their curves."""
    _, X, _, y = load_images(dataset_name)
    threat = build_linf_threat(INTENSITY)
    train_as_published = partial(
        train_classifier, dataset_name, build_standardised_mlp, threat, bg.ARAClassifier.paper
    )
    models = {
        name: train_as_published(objective=objective, n_particles=1, temperature=0, prior_scale=100)
        for name, objective in BASELINE_OBJECTIVES.items()
    }
    models["ARA, as published"] = train_as_published(n_particles=2)
    models["ARA, default"] = train_classifier(
        dataset_name, build_mlp, threat, n_particles=2, epochs=5, mixed_precision=True
    )
    linf_budgets = np.array([0.5, 1, 1.5, 2, 3]) * INTENSITY
    l1_budgets = [2.5, 5, 10]
    curves = {name: measure_curves(model, X, y, linf_budgets, l1_budgets) for name, model in models.items()}
    plot_curves(f"figure4-{dataset_name}", curves, linf_budgets, l1_budgets)


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    run_benchmarks(
        {
            "example": reproduce_example2,
            "mnist": partial(reproduce_figure4, "mnist"),
            "fashion": partial(reproduce_figure4, "fashion"),
        }
    )

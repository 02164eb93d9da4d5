"""Attacks and training on networks, beside AutoAttack, ART, Foolbox and torchattacks.

pip install --no-deps pyautoattack torchattacks; they require torchvision, which these attacks do not use.
"""

import numpy as np
import pandas as pd
import torch
from architectures import build_mlp, build_mnist_cnn
from common import average_records, run_benchmarks, time_call
from images import load_images
from joblib import Parallel, delayed
from network_utils import (
    DEVICE,
    build_linf_threat,
    compute_accuracy,
    compute_autoattack_accuracy,
    compute_robust_accuracy,
    import_peers,
    load_test_tensors,
    train_classifier,
    wrap_for_art,
)

import bayesguard as bg

IMAGE_COUNT = 500
AUTOATTACK_IMAGE_COUNT = 10_000 if DEVICE == "cuda" else 300  # for each defence
BASELINE_OBJECTIVES = {"PGD training": "adversarial", "TRADES": "trades"}
DATASET_TITLES = {"mnist": "MNIST", "fashion": "Fashion-MNIST"}
THREAT = build_linf_threat(0.1)


def train_single_module(dataset_name, build_module, threat, **settings):
    """Train one particle in mixed precision, and return its module."""
    classifier = train_classifier(
        dataset_name, build_module, threat, n_particles=1, mixed_precision=True, **settings
    )
    return classifier.network_.module.members[0]


def compare_with_autoattack():
    """Compare the default attack with standard AutoAttack, on the last test images."""
    l2_threat = bg.Threat(budget=1.5, norm="l2", bounds=(0, 1))
    pgd_training = {"objective": "adversarial", "random_state": 0}
    logit_pairing = {"objective": "logit_pairing", "epochs": 3}
    cases = {
        "MNIST, undefended, L-inf 0.03": ("mnist", build_mlp, build_linf_threat(0.03), {"objective": "none"}),
        "MNIST, PGD training, L-inf 0.1": ("mnist", build_mlp, THREAT, pgd_training),
        "Fashion, logit pairing, L-inf 0.1": ("fashion", build_mlp, THREAT, logit_pairing),
        "MNIST, ARA, L2 1.5": ("mnist", build_mlp, l2_threat, {"epochs": 3}),
        "MNIST, CNN, ARA, L-inf 0.1": ("mnist", build_mnist_cnn, THREAT, {"epochs": 5}),
    }
    records = []
    for title, (dataset_name, build_module, threat, settings) in cases.items():
        module = train_single_module(dataset_name, build_module, threat, **settings)
        X, y = (tensor[-IMAGE_COUNT:] for tensor in load_test_tensors(dataset_name))
        result, seconds = time_call(bg.attack, module, X, y, threat=threat)
        peer_accuracy, peer_seconds = time_call(compute_autoattack_accuracy, module, X, y, threat)
        records.append(
            {
                "Model and threat": title,
                "Robust accuracy, ours": compute_accuracy(module, result.X, y),
                "AutoAttack": peer_accuracy,
                "Our seconds": seconds,
                "Times as fast": peer_seconds / seconds,
            }
        )
    return pd.DataFrame(records)


def compare_pgd_implementations():
    """Time 50 steps of 0.01 within L-inf 0.1, on robust networks, so that few rows are evaded early."""
    cases = (
        (
            "MLP",
            build_mlp,
            {"objective": "adversarial", "random_state": 0},
            (1, IMAGE_COUNT, 10 * IMAGE_COUNT),
        ),
        ("CNN", build_mnist_cnn, {"epochs": 5}, (1, IMAGE_COUNT)),
    )
    records = []
    for title, build_module, settings, image_counts in cases:
        module = train_single_module("mnist", build_module, THREAT, **settings)
        for image_count in image_counts:
            X, y = load_test_tensors("mnist", image_count)
            runners = _create_pgd_runners(module, X, y)
            timings = {library: time_call(run_pgd, repeats=3) for library, run_pgd in runners.items()}
            accuracy, *peer_accuracies = (compute_accuracy(module, X_adv, y) for X_adv, _ in timings.values())
            records.append(
                {
                    "Network": title,
                    "Images": image_count,
                    **{f"{library}, ms": 1000 * seconds for library, (_, seconds) in timings.items()},
                    "Accuracy left, ours": accuracy,
                    "The lowest peer's": min(peer_accuracies),
                }
            )
    return pd.DataFrame(records)


def _create_pgd_runners(module, X, y):
    """Return, by library, a function that runs PGD and returns the attacked images. bayesguard is first."""
    torchattacks, foolbox, _ = import_peers()
    from art.attacks.evasion import ProjectedGradientDescent

    art_pgd = ProjectedGradientDescent(
        wrap_for_art(module),
        eps=0.1,
        eps_step=0.01,
        max_iter=50,
        num_random_init=1,
        batch_size=500,
        verbose=False,
    )
    foolbox_pgd = foolbox.attacks.LinfPGD(abs_stepsize=0.01, steps=50)
    return {
        "bayesguard": lambda: bg.attack(module, X, y, threat=THREAT, method="pgd", step_size=0.1).X,
        "ART": lambda: art_pgd.generate(X.numpy(force=True), y.numpy(force=True)),
        "Foolbox": lambda: foolbox_pgd(foolbox.PyTorchModel(module, (0, 1)), X, y, epsilons=0.1)[1],
        "torchattacks": lambda: torchattacks.PGD(module, 0.1, 0.01, 50)(X, y),
    }


def compare_robust_training():
    """Compare three seeds of ARA and of each baseline, and each baseline as an ensemble of four."""
    seed_jobs = [
        delayed(evaluate_defence)(dataset_name, defence_name, seed)
        for dataset_name in DATASET_TITLES
        for defence_name in ("ARA", *BASELINE_OBJECTIVES)
        for seed in range(3)
    ]
    ensemble_jobs = [
        delayed(evaluate_defence)(dataset_name, defence_name, None)
        for dataset_name in DATASET_TITLES
        for defence_name in BASELINE_OBJECTIVES
    ]
    # The ensembles run afterwards, because they load the checkpoints of the seeds.
    records = Parallel(-1)(seed_jobs) + Parallel(-1)(ensemble_jobs)
    return average_records(records, "Data", "Defence").sort_values(
        ["Data", "Defence"], ascending=[False, True]
    )


def evaluate_defence(dataset_name, defence_name, seed):
    """Return the accuracies of one seed's network, or of a baseline's ensemble if `seed` is None."""
    X, y = load_test_tensors(dataset_name)

    def train_baseline(random_state):
        objective = BASELINE_OBJECTIVES[defence_name]
        return train_single_module(
            dataset_name, build_mlp, THREAT, objective=objective, random_state=random_state
        )

    title = defence_name
    if defence_name == "ARA":
        classifier = train_classifier(
            dataset_name, build_mlp, THREAT, random_state=seed, mixed_precision=True
        )
        module = classifier.network_.module
    elif seed is not None:
        module = train_baseline(seed)
    else:
        members = [train_baseline(member_seed) for member_seed in range(4)]
        module = bg.BayesianNetwork.of(members, X[:8]).network_.module
        title = f"{defence_name}, ensemble"

    status = bg.attack(module, X, y, threat=THREAT, goal="any").status
    is_robust = status == "not_found"
    peer_accuracy = np.nan
    if seed is not None:
        X_subset, y_subset = load_test_tensors(dataset_name, AUTOATTACK_IMAGE_COUNT)
        peer_accuracy = compute_autoattack_accuracy(module, X_subset, y_subset, THREAT)
    return {
        "Data": DATASET_TITLES[dataset_name],
        "Defence": title,
        "Clean": np.mean(status != "already_wrong"),
        "Our attack": is_robust.mean(),
        f"Our attack, first {AUTOATTACK_IMAGE_COUNT:,}": is_robust[:AUTOATTACK_IMAGE_COUNT].mean(),
        f"AutoAttack, first {AUTOATTACK_IMAGE_COUNT:,}": peer_accuracy,
    }


def evaluate_small_cnn():
    """Measure the clean and the robust accuracy of the MNIST CNN after ARA training."""
    _, X, _, y = load_images("mnist")
    classifier = train_classifier(
        "mnist", build_mnist_cnn, THREAT, n_particles=2, epochs=15, learning_rate=0.004, mixed_precision=True
    )
    robust_accuracy = compute_robust_accuracy(classifier, X, y, THREAT)
    record = {
        "Model": "The CNN: ARA, two particles, 15 epochs",
        "Clean": classifier.score(X, y),
        "Our attack": robust_accuracy,
    }
    return pd.DataFrame([record])


def compare_with_art_trainer():
    """Run ART's PGD trainer for 5 epochs, and find the fewest epochs in which one ARA particle is as robust."""
    from art.defences.trainer import AdversarialTrainerMadryPGD

    records = []
    for dataset_name, title in DATASET_TITLES.items():
        X, X_test, y, y_test = load_images(dataset_name)
        torch.manual_seed(0)
        module = build_mlp()
        art_classifier = wrap_for_art(module, optimizer=torch.optim.Adam(module.parameters(), 0.002))
        trainer = AdversarialTrainerMadryPGD(
            art_classifier, nb_epochs=5, eps=0.1, eps_step=0.25 / 7, max_iter=7
        )
        _, seconds = time_call(trainer.fit, X, np.eye(10, dtype=np.float32)[y])
        peer_accuracy = compute_robust_accuracy(module, X_test, y_test, THREAT)
        records.append((title, "ART", 5, peer_accuracy, seconds))

        for epochs in range(1, 11):
            classifier = bg.ARAClassifier(build_mlp(), threat=THREAT, n_particles=1, epochs=epochs)
            _, seconds = time_call(classifier.fit, X, y)
            accuracy = compute_robust_accuracy(classifier, X_test, y_test, THREAT)
            if accuracy >= peer_accuracy:
                break
        records.append((title, "ARA", epochs, accuracy, seconds))
    return pd.DataFrame(records, columns=["Data", "Trainer", "Epochs", "Holds", "Seconds"])


if __name__ == "__main__":
    run_benchmarks(
        {
            "autoattack": compare_with_autoattack,
            "pgd": compare_pgd_implementations,
            "robust_training": compare_robust_training,
            "small_cnn": evaluate_small_cnn,
            "trainer": compare_with_art_trainer,
        }
    )

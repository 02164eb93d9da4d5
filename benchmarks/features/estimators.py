"""Timed `fit` and `predict_proba` of the estimators."""

import numpy as np
from common import TWO_EDIT_THREAT

import bayesguard as bg
from features.base import BOX_THREAT, CIFAR_RADIUS, Comparison, load_credit_table, train_cifar_classifier


def create_fit_runner(model, X, y):
    """Return a function that fits `model` to the first rows."""
    return lambda row_count: model.fit(X[:row_count], y[:row_count])


def create_predict_runner(model, X):
    """Return a function that predicts the probabilities of the first rows."""
    return lambda row_count: model.predict_proba(X[:row_count])


def prepare_prediction(model, peer_model, peer_name):
    """Fit both models to 750 rows of the credit table, and compare their `predict_proba`."""
    X, y = load_credit_table()
    model.fit(X[:750], y[:750])
    peer_model.fit(X[:750], y[:750])
    return Comparison(
        (1, 3000, 30_000), create_predict_runner(model, X), peer_name, create_predict_runner(peer_model, X)
    )


def prepare_protected_fit():
    from peers import fit_groot_forest

    X, y = load_credit_table()
    X = X.astype(float)

    def run_peer(row_count):
        return fit_groot_forest(X[:row_count], y[:row_count], X[:9], BOX_THREAT.budget, 10)

    run_fit = create_fit_runner(bg.ProtectedClassifier(threat=BOX_THREAT, n_jobs=-1), X, y)
    return Comparison((3000, 30_000), run_fit, "GROOT, depth 10", run_peer)


def prepare_protected_predict():
    from lightgbm import LGBMClassifier

    model = bg.ProtectedClassifier(threat=TWO_EDIT_THREAT, n_jobs=-1)
    return prepare_prediction(model, LGBMClassifier(verbose=-1), "*plain LightGBM*")


def prepare_abacra_fit():
    from lightgbm import LGBMClassifier

    X, y = load_credit_table()
    run_fit = create_fit_runner(bg.ABACRAClassifier(threat=TWO_EDIT_THREAT), X, y)
    run_peer = create_fit_runner(LGBMClassifier(verbose=-1), X, y)
    return Comparison((1000, 10_000), run_fit, "*fitting plain LightGBM*", run_peer)


def prepare_abacra_predict():
    from lightgbm import LGBMClassifier

    model = bg.ABACRAClassifier(threat=TWO_EDIT_THREAT)
    return prepare_prediction(model, LGBMClassifier(verbose=-1), "*plain LightGBM*")


def prepare_gp_fit():
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    X, y = load_credit_table()

    def run_fit(row_count):
        return bg.GPClassifier().fit(X[:row_count], y[:row_count])

    run_peer = create_fit_runner(GaussianProcessClassifier(1.0 * kernels.RBF()), X, y)
    return Comparison((300, 3000), run_fit, "scikit-learn", run_peer)


def prepare_gp_predict():
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    kernel = kernels.RBF(1.0, "fixed")
    return prepare_prediction(bg.GPClassifier(kernel), GaussianProcessClassifier(kernel), "scikit-learn")


def prepare_ara_fit():
    import torch
    from architectures import build_cifar_cnn
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from images import load_images
    from network_utils import build_linf_threat, wrap_for_art

    X, _, y, _ = load_images("cifar")
    module = build_cifar_cnn()
    art_classifier = wrap_for_art(module, (3, 32, 32), optimizer=torch.optim.Adam(module.parameters()))
    trainer = AdversarialTrainerMadryPGD(
        art_classifier, nb_epochs=2, eps=CIFAR_RADIUS, eps_step=0.025 / 7, max_iter=7
    )
    classifier = bg.ARAClassifier(module, threat=build_linf_threat(CIFAR_RADIUS), n_particles=1, epochs=2)

    def run_peer(row_count):
        return trainer.fit(X[:row_count], np.eye(10)[y[:row_count]])

    return Comparison((400, 4000), create_fit_runner(classifier, X, y), "ART's PGD trainer", run_peer)


def prepare_ara_predict():
    import torch
    from images import load_images

    classifier = train_cifar_classifier()
    X = load_images("cifar").X

    @torch.no_grad()
    def run_forward_pass(row_count):
        return classifier.network_.module(torch.from_numpy(X[:row_count]))

    return Comparison(
        (1, 400, 4000), create_predict_runner(classifier, X), "*the forward pass*", run_forward_pass
    )

"""Timed attacks on a CNN for CIFAR-10."""

import numpy as np

import bayesguard as bg
from features.base import CIFAR_RADIUS, Comparison, train_cifar_classifier

LINF_THREAT = bg.Threat(budget=CIFAR_RADIUS, norm="linf", bounds=(0, 1))
L2_THREAT = bg.Threat(budget=0.5, norm="l2", bounds=(0, 1))
NORM_ORDERS = {"edits": 0, "l2": 2, "linf": np.inf}


def prepare_network_attack(row_count, threat, peer_name, run_peer_attack, **options):
    """Compare `attack(**options)` with a peer, on images that the CNN classifies correctly.

    `run_peer_attack(peers, module, X, y)` returns the attacked images; `peers` is a `PeerLibraries`.
    """
    import torch
    from images import load_images
    from network_utils import import_peers

    classifier = train_cifar_classifier()
    module = classifier.network_.module.members[0]
    images = load_images("cifar")
    is_correct = classifier.predict(images.X) == images.y
    X = torch.tensor(images.X[is_correct])
    y = torch.tensor(images.y[is_correct])

    def run_attack(count):
        return bg.attack(module, X[:count], y[:count], threat=threat, **options).counts["evaded"]

    def run_peer(count):
        X_adv = run_peer_attack(import_peers(), module, X[:count], y[:count])
        distances = (X_adv - X[:count]).flatten(1).norm(NORM_ORDERS[threat.norm], dim=1)
        is_misclassified = module(X_adv).argmax(1) != y[:count]
        return int((is_misclassified & (distances <= threat.budget * 1.0001)).sum())

    return Comparison((1, row_count, 10 * row_count), run_attack, peer_name, run_peer)


def create_foolbox_runner(class_name, **settings):
    """Return a `run_peer_attack` function for one of Foolbox's minimisation attacks."""

    def run_foolbox(peers, module, X, y):
        attack = getattr(peers.foolbox.attacks, class_name)(**settings)
        return attack(peers.foolbox.PyTorchModel(module, (0, 1)), X, y, epsilons=None)[0]

    return run_foolbox


def prepare_default_attack():
    def run_autoattack(peers, module, X, y):
        return peers.autoattack.AutoAttack(module, eps=CIFAR_RADIUS, seed=0).run_standard_evaluation(X, y)[0]

    return prepare_network_attack(40, LINF_THREAT, "AutoAttack", run_autoattack)


def prepare_fgsm():
    def run_fgsm(peers, module, X, y):
        return peers.torchattacks.FGSM(module, CIFAR_RADIUS)(X, y)

    return prepare_network_attack(150, LINF_THREAT, "torchattacks", run_fgsm, method="fgsm")


def prepare_pgd():
    def run_pgd(peers, module, X, y):
        return peers.torchattacks.PGD(module, CIFAR_RADIUS, 0.001, 50)(X, y)

    return prepare_network_attack(100, LINF_THREAT, "torchattacks", run_pgd, method="pgd")


def prepare_carlini_wagner():
    run_foolbox = create_foolbox_runner(
        "L2CarliniWagnerAttack", binary_search_steps=6, steps=100, initial_const=0.1
    )
    return prepare_network_attack(15, L2_THREAT, "Foolbox", run_foolbox, method="carlini_wagner")


def prepare_minimum_norm():
    run_foolbox = create_foolbox_runner("DDNAttack")
    return prepare_network_attack(40, L2_THREAT, "Foolbox's DDN", run_foolbox, method="minimum_norm")


def prepare_square():
    def run_square(peers, module, X, y):
        return peers.torchattacks.Square(module, eps=CIFAR_RADIUS, n_queries=500)(X, y)

    return prepare_network_attack(30, LINF_THREAT, "torchattacks", run_square, method="square", steps=500)


def prepare_one_pixel():
    def run_one_pixel(peers, module, X, y):
        return peers.torchattacks.OnePixel(module, 1, 10, 40)(X, y)

    threat = bg.Threat(budget=3, bounds=(0, 1))  # one edit per colour channel
    return prepare_network_attack(15, threat, "torchattacks", run_one_pixel, method="one_pixel", steps=10)

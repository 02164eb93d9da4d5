"""`BayesianNetwork`: a network with predictive uncertainty and no defence."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Literal, Self

import torch
from torch import nn

from bayesguard.data.rows import convert_to_rows
from bayesguard.defences.neural.base import BaseNetworkClassifier, Device, build_ensemble_network
from bayesguard.defences.neural.objective import Objective
from bayesguard.defences.neural.samplers import AdaptiveSampler, VariationalSampler
from bayesguard.models.neural.network import Network
from bayesguard.models.neural.particles import (
    ParticleEnsemble,
    require_dropout_layers,
    sample_dropout_members,
)
from bayesguard.models.neural.seeding import fork_seeded_rng
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_choice, check_integer
from bayesguard.utils.typing import Array, InputRows, Label, Labels, PathLike, RandomStateLike, Rows

DEFAULT_DRAW_COUNTS = {"variational": 20, "dropout": 20, "ensemble": 5}


class BayesianNetwork(BaseNetworkClassifier):
    """A network whose prediction is the mean over a fixed set of draws from the posterior over its weights.

    Parameters
    ----------
    module : torch.nn.Module
        The architecture. Copies of it are trained, and it is not modified.
    posterior : {"variational", "dropout", "ensemble"}, default="variational"
        An independent Gaussian for each weight, fixed masks for the module's own dropout layers, or
        independently trained members.
    n_draws : int, default=None
        Number of draws, at least 2. By default 20, or 5 for an ensemble.
    prior_scale : float, default=0.3
        Standard deviation of the Gaussian prior on the weights.
    epochs : int, default=None
        Number of passes over the rows. By default 10, or as many as give 1,000 steps if that is more.
    batch_size : int, default=128
        Number of rows in a step.
    learning_rate : float, default=0.005
        The peak of a schedule that warms up and then falls linearly to 0.
    warm_start : bool, default=False
        Start each chain from the weights of `module` instead of new random ones. Frozen weights are always kept.
    device : str, int or torch.device, default=None
        The device to train on. By default, that of `module`.
    mixed_precision : bool, default=False
        Train in bfloat16, which is faster on hardware that supports it. The inputs must be scaled.
    checkpoint : str or path-like, default=None
        A file that is written after each epoch or minute. If it exists, `fit` resumes from it.
    random_state : int, RandomState instance or None, default=0
        Seeds the initial weights, the batches and all noise.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The class labels.
    network_ : Network
        The fitted network. `network_.module` is a PyTorch module that returns a log-score for each class.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (column_count,)
        The column names, if `X` was a data frame with string names.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        posterior: Literal["variational", "dropout", "ensemble"] = "variational",
        n_draws: int | None = None,
        prior_scale: float = 0.3,
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float = 0.005,
        warm_start: bool = False,
        device: Device = None,
        mixed_precision: bool = False,
        checkpoint: PathLike | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.module = module
        self.posterior = posterior
        self.n_draws = n_draws
        self.prior_scale = prior_scale
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.warm_start = warm_start
        self.device = device
        self.mixed_precision = mixed_precision
        self.checkpoint = checkpoint
        self.random_state = random_state

    @classmethod
    def of(
        cls,
        trained: nn.Module | Sequence[nn.Module],
        X: Rows,
        *,
        classes: Sequence[Label] | Array | None = None,
        n_draws: int | None = None,
    ) -> Self:
        """Create a fitted estimator from copies of modules that are already trained.

        Parameters
        ----------
        trained : torch.nn.Module or sequence of torch.nn.Module
            One module with dropout layers, or the members of an ensemble.
        X : table, array or tensor
            A few rows, which give the input shape and the column names.
        classes : array-like of shape (class_count,), default=None
            The label of each output. By default 0, 1, and so on.
        n_draws : int, default=None
            Number of dropout masks, by default 20. An ensemble ignores it.

        Returns
        -------
        BayesianNetwork
            The fitted estimator.

        Raises
        ------
        ValueError
            If a single module has no dropout layer, or an ensemble has fewer than two members or mixes logits
            and probabilities.
        """
        trained = deepcopy(trained)
        if isinstance(trained, nn.Module) and not isinstance(trained, nn.ModuleList):
            X = convert_to_rows(X)
            prototype = Network.from_module(trained, X, classes)
            estimator = cls(prototype.module, posterior="dropout", n_draws=n_draws)
            members = sample_dropout_members(prototype.module, estimator._resolve_draw_count(), 0)
        else:
            members = list(trained)
            if len(members) < 2:
                raise ValueError(f"An ensemble needs at least two modules, but trained has {len(members)}.")
            X = convert_to_rows(X)
            prototype = _describe_ensemble_members(members, X, classes)
            estimator = cls(prototype.module, posterior="ensemble", n_draws=n_draws)
        estimator.classes_ = prototype.classes_
        X = estimator._validate_rows(X, reset=True)
        particles = ParticleEnsemble(members, prototype.outputs_probabilities).eval()
        estimator.network_ = build_ensemble_network(particles, prototype, X)
        return estimator

    @torch.inference_mode(False)
    def fit(self, X: InputRows, y: Labels | None = None) -> Self:
        """Approximate the posterior over the weights, and keep `n_draws` draws from it.

        Parameters
        ----------
        X : table, array or tensor of any shape, or data loader
            The training rows.
        y : array-like of shape (row_count,), default=None
            Their labels. Omit it if `X` is a data loader that yields them.

        Returns
        -------
        BayesianNetwork
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or the data is invalid, or `checkpoint` is from other data or parameters.
        FloatingPointError
            If a chain diverges.
        """
        draw_count = self._resolve_draw_count()
        is_variational = self.posterior == "variational"
        X, class_indices = self._validate_training_data(X, y)
        prototype = self._create_prototype(X)
        seed = draw_seed(self.random_state)
        if self.posterior == "dropout":
            require_dropout_layers(prototype.module)
        particles, sampler = self._train_particles(
            prototype,
            X,
            class_indices,
            seed=seed,
            chain_count=draw_count if self.posterior == "ensemble" else 1,
            sampler_class=VariationalSampler if is_variational else AdaptiveSampler,
            temperature=1.0 if is_variational else 0.0,
            objective=Objective(clean=1),
        )
        trained_module = particles.members[0]
        if self.posterior == "dropout":
            particles.members = nn.ModuleList(sample_dropout_members(trained_module, draw_count, seed))
        elif isinstance(sampler, VariationalSampler):
            particles.members = nn.ModuleList()
            with fork_seeded_rng(seed, prototype.template_tensor.device):
                for _ in range(draw_count):
                    sampler.sample_weights()  # into `trained_module`
                    particles.members.append(deepcopy(trained_module))
        self.network_ = build_ensemble_network(particles, prototype, X)
        return self

    def _resolve_draw_count(self) -> int:
        """Validate `posterior` and `n_draws`, and return the latter with its default applied."""
        check_choice("posterior", self.posterior, list(DEFAULT_DRAW_COUNTS))
        draw_count = DEFAULT_DRAW_COUNTS[self.posterior] if self.n_draws is None else self.n_draws
        check_integer("n_draws", draw_count, minimum=2)
        return draw_count


def _describe_ensemble_members(
    members: Sequence[nn.Module], X: Rows, classes: Sequence[Label] | Array | None
) -> Network:
    """Return the network of the first member, after checking that all members have the same kind of output."""
    prototype = Network.from_module(members[0], X, classes)
    for index, member in enumerate(members):
        network = Network.from_module(member, X, prototype.classes_)
        if network.outputs_probabilities != prototype.outputs_probabilities:
            raise ValueError(
                f"Of trained[0] and trained[{index}], one returns logits and the other probabilities; "
                "all modules of an ensemble must return the same kind."
            )
    return prototype

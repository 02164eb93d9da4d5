"""`ARAClassifier`: a Bayesian network trained against a simulated attacker (Algorithms 3 to 5)."""

from __future__ import annotations

from copy import deepcopy
from typing import Literal, Self, TypedDict, Unpack, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from torch import Tensor, nn

from bayesguard.attacks.gradient.feasible_set import ColumnConstraints
from bayesguard.data.dataset import Dataset
from bayesguard.data.labels import build_success_matrix, get_malicious_mask
from bayesguard.data.rows import take_rows
from bayesguard.defences.neural.base import BaseNetworkClassifier, Device, build_ensemble_network
from bayesguard.defences.neural.objective import PRESETS, Objective, Preset
from bayesguard.defences.neural.samplers import AdaptiveSampler, Sampler, SGLDSampler
from bayesguard.defences.neural.step import Adversary
from bayesguard.models.neural.network import Network
from bayesguard.models.neural.particles import ParticleEnsemble
from bayesguard.simulation.langevin import Langevin, create_pgd_attacker
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Threat
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.utility import build_utility_matrix
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_choice, check_integer, check_number
from bayesguard.utils.typing import BoolArray, InputRows, Labels, PathLike, RandomStateLike, Rows

SAMPLERS: dict[str, type[Sampler]] = {"adaptive": AdaptiveSampler, "sgld": SGLDSampler}
ENERGY_GAP_ATTACK_STEPS = 20


class ARAParameters(TypedDict, total=False):
    """The optional constructor parameters of `ARAClassifier`."""

    objective: str | Objective
    attacker: Langevin | None
    n_particles: int
    sampler: Literal["adaptive", "sgld"]
    temperature: float
    prior_scale: float
    utility: ArrayLike | None
    epochs: int | None
    batch_size: int
    learning_rate: float
    augmentation: nn.Module | None
    warm_start: bool
    device: Device
    mixed_precision: bool
    checkpoint: PathLike | None
    random_state: RandomStateLike


PAPER_PARAMETERS: ARAParameters = {
    "objective": "paper",
    "sampler": "sgld",
    "temperature": 1.0,
    "prior_scale": 0.1,
    "epochs": 5,
    "batch_size": 32,
    "learning_rate": 0.02,
}


class ARAClassifier(BaseNetworkClassifier):
    """A Bayesian network that is trained against a simulated attacker, by adversarial risk analysis.

    Parameters
    ----------
    module : torch.nn.Module
        The architecture. Copies of it are trained, and it is not modified.
    threat : Threat
        The changes that the attacker can make.
    objective : Objective or str, default="ara"
        The loss: an `Objective`, "ara", "paper", or one of the baselines "none", "adversarial", "logit_pairing"
        and "trades".
    attacker : Langevin, default=None
        The simulated attacker. By default, the one of the named objective, or `Langevin()`.
    n_particles : int, default=4
        Number of chains. Each ends as one draw of the weights.
    sampler : {"adaptive", "sgld"}, default="adaptive"
        Langevin dynamics with Adam's preconditioner, or stochastic gradient Langevin dynamics.
    temperature : float, default=0.001
        Temperature of the posterior over the weights; 1 is the Bayesian posterior.
    prior_scale : float, default=1.0
        Standard deviation of the Gaussian prior on the weights.
    utility : array-like of shape (class_count, class_count), default=None
        A row for each true class and a column for each predicted class. `predict` maximises its expectation.
        By default it returns the most probable class.
    epochs : int, default=None
        Number of passes over the rows. By default 10, or as many as give 1,000 steps if that is more.
    batch_size : int, default=128
        Number of rows in a step.
    learning_rate : float, default=0.01
        The peak of a schedule that warms up and then falls linearly to 0.
    augmentation : torch.nn.Module, default=None
        Maps each training batch to a random variant of the same shape, before the attack.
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
    space_ : TabularSpace
        `threat`, resolved against the training rows.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        threat: Threat,
        objective: str | Objective = "ara",
        attacker: Langevin | None = None,
        n_particles: int = 4,
        sampler: Literal["adaptive", "sgld"] = "adaptive",
        temperature: float = 0.001,
        prior_scale: float = 1.0,
        utility: ArrayLike | None = None,
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float = 0.01,
        augmentation: nn.Module | None = None,
        warm_start: bool = False,
        device: Device = None,
        mixed_precision: bool = False,
        checkpoint: PathLike | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.module = module
        self.threat = threat
        self.objective = objective
        self.attacker = attacker
        self.n_particles = n_particles
        self.sampler = sampler
        self.temperature = temperature
        self.prior_scale = prior_scale
        self.utility = utility
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.augmentation = augmentation
        self.warm_start = warm_start
        self.device = device
        self.mixed_precision = mixed_precision
        self.checkpoint = checkpoint
        self.random_state = random_state

    @classmethod
    def paper(cls, module: nn.Module, *, threat: Threat, **changes: Unpack[ARAParameters]) -> Self:
        """Create a classifier with the parameters of the paper's MNIST experiment.

        The learning rate falls to 0 here, and has the paper's 0.01 as its mean.

        Parameters
        ----------
        module : torch.nn.Module
            The architecture.
        threat : Threat
            The changes that the attacker can make.
        **changes
            Constructor parameters that override the published ones.

        Returns
        -------
        ARAClassifier
            An unfitted classifier.
        """
        return cls(module, threat=threat, **PAPER_PARAMETERS | changes)

    @torch.inference_mode(False)
    def fit(self, X: InputRows, y: Labels | None = None) -> Self:
        """Train the particles against the simulated attacker.

        Parameters
        ----------
        X : table, array or tensor of any shape, or data loader
            The training rows.
        y : array-like of shape (row_count,), default=None
            Their labels. Omit it if `X` is a data loader that yields them.

        Returns
        -------
        ARAClassifier
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or the data is invalid, or `checkpoint` is from other data or parameters.
        FloatingPointError
            If a chain diverges.
        """
        check_integer("n_particles", self.n_particles)
        check_number("temperature", self.temperature)
        check_choice("sampler", self.sampler, list(SAMPLERS))
        if not isinstance(self.augmentation, nn.Module | None):
            raise ValueError(f"augmentation must be a torch.nn.Module or None, not {self.augmentation!r}.")
        objective, attacker = self._resolve_preset()
        X, class_indices = self._validate_training_data(X, y)
        utility = build_utility_matrix(self.utility, self.classes_)
        success_matrix = build_success_matrix(self.threat.malicious, self.classes_)
        prototype = self._create_prototype(X)
        seed = draw_seed(self.random_state)
        self.space_ = cast(TabularSpace, resolve_threat(self.threat, X, X))  # a network takes no texts
        adversary = None
        if objective.needs_attack:
            adversary = self._build_adversary(attacker, prototype, X, success_matrix)
        particles, _ = self._train_particles(
            prototype,
            X,
            class_indices,
            seed=seed,
            chain_count=self.n_particles,
            sampler_class=SAMPLERS[self.sampler],
            temperature=self.temperature,
            objective=objective,
            adversary=adversary,
        )
        if self.utility is not None:
            particles.set_utility(torch.tensor(utility).to(prototype.template_tensor))
        self.network_ = build_ensemble_network(particles, prototype, X)
        return self

    @available_if(lambda self: self._resolve_preset().objective.needs_attack)
    def assumed_attack(self, X: Rows, y: Labels, random_state: RandomStateLike = 0) -> Rows:
        """Attack rows with the simulated attacker. Available only if `objective` uses an attack.

        Parameters
        ----------
        X : table or array
            Clean rows.
        y : array-like of shape (row_count,)
            Their labels. Only the rows of a malicious class are changed.
        random_state : int, RandomState instance or None, default=0
            Seeds the attacks.

        Returns
        -------
        table or array
            The attacked rows, in the container type of `X`.
        """
        return self._attack_rows(X, y, self._resolve_preset().attacker, random_state)

    def energy_gap(self, X: Rows, y: Labels) -> float:
        """Measure how much a 20-step PGD attack changes the log-density that the logits imply.

        Parameters
        ----------
        X : table or array
            Clean rows.
        y : array-like of shape (row_count,)
            Their labels.

        Returns
        -------
        float
            `|mean log p(x) - mean log p(x')|`, where `log p` is the logsumexp of a particle's logits, and the
            means are over particles and rows.
        """
        network = self.get_network()
        particles = cast(ParticleEnsemble, network.module)
        X_adv = self._attack_rows(X, y, create_pgd_attacker(ENERGY_GAP_ATTACK_STEPS), 0)

        def compute_log_density(rows: Tensor) -> Tensor:
            return particles.stack_member_logits(network.reshape_rows(rows)).logsumexp(2).mean(0)

        clean_log_density = network.map_batches(compute_log_density, X).mean()
        attacked_log_density = network.map_batches(compute_log_density, X_adv).mean()
        return float(abs(clean_log_density - attacked_log_density))

    def _resolve_preset(self) -> Preset:
        """Validate `threat`, `objective` and `attacker`, and return the last two with their defaults applied."""
        if not isinstance(self.threat, Threat):
            raise ValueError(f"threat must be a Threat, not {self.threat!r}.")
        if not isinstance(self.attacker, Langevin | None):
            raise ValueError(f"attacker must be a Langevin, not {self.attacker!r}.")
        if isinstance(self.objective, Objective):
            return Preset(self.objective, self.attacker or Langevin())
        check_choice("objective", self.objective, list(PRESETS))
        preset = PRESETS[self.objective]
        return Preset(preset.objective, self.attacker or preset.attacker)

    def _build_adversary(
        self, attacker: Langevin, prototype: Network, X: Rows, success_matrix: BoolArray
    ) -> Adversary:
        if prototype.integer_dtype:
            raise ValueError(
                f"objective={self.objective!r} needs input gradients, but the module takes "
                f"{prototype.integer_dtype} inputs. Use objective='none' or BayesianNetwork."
            )
        device = prototype.template_tensor.device
        stand_ins = [
            Network.from_module(deepcopy(module).to(device).eval(), X, self.classes_)
            for module in attacker.stand_ins
        ]
        constraints = ColumnConstraints(self.space_, prototype.template_tensor)
        return Adversary(attacker, constraints, torch.tensor(success_matrix, device=device), stand_ins)

    def _attack_rows(self, X: Rows, y: Labels, attacker: Langevin, random_state: RandomStateLike) -> Rows:
        """Attack the malicious rows of `X` in batches, with one draw from `attacker` for each batch."""
        network = self.get_network()
        space = self.space_
        X = space.align_rows(X)
        rng = np.random.default_rng(draw_seed(random_state))
        class_indices = Dataset(X, y).encode_labels(self.classes_)
        success_mask = build_success_matrix(self.threat.malicious, self.classes_)[class_indices]
        malicious_indices = np.flatnonzero(get_malicious_mask(success_mask))
        constraints = ColumnConstraints(space, network.template_tensor)
        edits = []
        with network.use_evaluation_mode(int(rng.integers(2**31))):
            for batch_indices in split_into_batches(len(malicious_indices), 1, self.batch_size):
                row_indices = malicious_indices[batch_indices]
                rows = take_rows(X, row_indices)
                encoded = space.encode_rows(rows)
                inputs = network.convert_to_tensor(rows)
                attack = attacker.sample_attack(rng)
                attacked_inputs = attack.perturb_rows(
                    network.compute_logits,
                    inputs,
                    constraints.build_feasible_set(inputs),
                    torch.tensor(success_mask[row_indices], device=inputs.device),
                    attack.upload_step_sizes(inputs),
                )
                X_adv = space.project_rows(encoded, encoded + (attacked_inputs - inputs).numpy(force=True))
                is_feasible = space.compute_feasible_mask(encoded, X_adv)
                X_adv = np.where(is_feasible[:, None], X_adv, encoded)
                edits.append(space.extract_edits(row_indices, encoded, X_adv))
        return space.apply_edits(X, edits)

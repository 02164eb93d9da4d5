"""The training objective of Gallego et al., of which each baseline is a special case."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import NamedTuple

from torch import Tensor

from bayesguard.simulation.langevin import Langevin, create_pgd_attacker
from bayesguard.utils.settings import check_number, format_repr

BASELINE_ATTACK_STEPS = 7


# Checkpoint fingerprints contain the repr, so the class name and the order of the fields cannot change.
@dataclass(frozen=True, kw_only=True, repr=False)
class Objective:
    """The weights of the terms in the training loss of `ARAClassifier`.

    Below, `x` is a clean row, `x'` its attacked version, `y` its label and `f` the logits.

    Parameters
    ----------
    clean : float, default=0.0
        Weight of `-log p(y | x)`.
    attacked : float, default=0.0
        Weight of `-log p(y | x')`.
    pairing : float, default=0.0
        Weight of `|f(x) - f(x')|`, averaged over classes.
    energy : float, default=0.0
        Weight of `|log p(x) - log p(x')|`, where `log p(x)` is `logsumexp f(x)` up to a constant.
    divergence : float, default=0.0
        Weight of `KL(p(. | x) || p(. | x'))`, as in TRADES.
    tail : float, default=0.0
        If positive, the `attacked` term becomes `(1 - p(y | x') ** tail) / tail`. That is bounded, so rows that
        cannot be defended do not move the decision boundary at the expense of those that can.

    Raises
    ------
    ValueError
        If a parameter is negative, or both `clean` and `attacked` are 0.
    """

    clean: float = 0.0
    attacked: float = 0.0
    pairing: float = 0.0
    energy: float = 0.0
    divergence: float = 0.0
    tail: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_number(name, value)
        check_number("clean + attacked", self.clean + self.attacked, positive=True)

    def __repr__(self) -> str:
        return format_repr(self)

    @property
    def needs_attack(self) -> bool:
        """Whether a term with a positive weight depends on the attacked rows."""
        return bool(self.attacked or self.pairing or self.energy or self.divergence)

    @property
    def requires_clean_rows(self) -> bool:
        """Whether a term with a positive weight depends on the clean rows."""
        return bool(self.clean or self.pairing or self.energy or self.divergence)

    def compute_loss(self, clean_logits: Tensor, attacked_logits: Tensor, one_hot_labels: Tensor) -> Tensor:
        """Compute the loss of a batch.

        Parameters
        ----------
        clean_logits : Tensor of shape (particle_count, row_count, class_count)
            Logits of the clean rows.
        attacked_logits : Tensor of shape (particle_count, row_count, class_count)
            Logits of the attacked rows.
        one_hot_labels : Tensor of shape (row_count, class_count)
            The true classes.

        Returns
        -------
        Tensor
            The sum over particles and rows, as a scalar.
        """
        clean_log_probabilities = clean_logits.log_softmax(2)
        loss = -self.clean * (clean_log_probabilities * one_hot_labels).sum()
        if self.attacked:
            log_likelihoods = (attacked_logits.log_softmax(2) * one_hot_labels).sum(2)
            if self.tail:
                log_likelihoods = (self.tail * log_likelihoods).expm1() / self.tail
            loss -= self.attacked * log_likelihoods.sum()
        if self.pairing:
            loss += self.pairing * (clean_logits - attacked_logits).abs().mean(2).sum()
        if self.energy:
            loss += self.energy * (clean_logits.logsumexp(2) - attacked_logits.logsumexp(2)).abs().sum()
        if self.divergence:
            clean_probabilities = clean_log_probabilities.exp()
            log_ratios = clean_log_probabilities - attacked_logits.log_softmax(2)
            loss += self.divergence * (clean_probabilities * log_ratios).sum()
        return loss


class Preset(NamedTuple):
    """An objective, and the attacker that it is trained against."""

    objective: Objective
    attacker: Langevin


PRESETS = {
    "ara": Preset(Objective(clean=0.1, attacked=1, pairing=0.03, energy=0.03, tail=0.7), Langevin()),
    "paper": Preset(
        Objective(clean=1, attacked=1, pairing=1, energy=1),
        Langevin(
            steps=5,
            step_size=0.5,
            decay=0.9,
            temperature=0.05,
            ramp=0,
            losses={"cross_entropy": 1},
            victims={"particle": 1},
        ),
    ),
    "none": Preset(Objective(clean=1), create_pgd_attacker(BASELINE_ATTACK_STEPS)),
    "adversarial": Preset(Objective(attacked=1), create_pgd_attacker(BASELINE_ATTACK_STEPS)),
    "logit_pairing": Preset(
        Objective(clean=0.5, attacked=0.5, pairing=0.5), create_pgd_attacker(BASELINE_ATTACK_STEPS)
    ),
    "trades": Preset(
        Objective(clean=1, divergence=6), create_pgd_attacker(BASELINE_ATTACK_STEPS, "divergence")
    ),
}

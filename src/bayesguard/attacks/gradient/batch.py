"""`GradientBatch`: rows under attack as tensors, with scores and gradients as functions of the perturbation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import EllipsisType
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from bayesguard.attacks.gradient.allocation import MIN_DIVISOR
from bayesguard.attacks.gradient.feasible_set import ColumnConstraints, FeasibleSet
from bayesguard.attacks.gradient.jacobian import estimate_jacobian, has_preprocessing
from bayesguard.attacks.state import AttackState
from bayesguard.models.neural.acceleration import is_accelerated
from bayesguard.models.neural.cuda_graphs import GraphPool, Step
from bayesguard.models.neural.network import Network
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.space import TabularSpace

MAX_TARGET_COUNT = 9
GRADIENT_SAMPLE_COUNT = 8  # forward passes of a stochastic module per step
LAUNCH_BOUND_ACTIVATIONS = 100_000_000  # in a smaller batch, a GPU waits for kernel launches
MAX_GRADIENT = 1e30

# Maps a batch and its scores to one value per row, which the attacker maximises.
Loss = Callable[["GradientBatch", Tensor], Tensor]


class GradientUnavailableError(ValueError):
    """The model's scores cannot be differentiated with respect to the mutable columns."""


class LossEvaluation(NamedTuple):
    """The model's output at one perturbation per row."""

    scores: Tensor  # (row_count, class_count)
    losses: Tensor  # (row_count,)
    gradients: Tensor  # (row_count, column_count): of the loss, with respect to the perturbation


class TargetPairs(NamedTuple):
    """Pairs of a row and a target class, sorted by row and then by decreasing score of the target."""

    batch_indices: Tensor
    target_classes: Tensor
    score_gaps: Tensor  # positive: the increase of the target's score that an evasion needs


@dataclass(frozen=True, eq=False)
class GradientBatch:
    """Rows of an `AttackState` on the network's device. A row may occur several times, with different targets.

    Indexing returns a smaller batch. A *log mask* is 0 for the selected classes and -inf for the others, so
    adding it to the scores masks them.

    Attributes
    ----------
    state : AttackState
    model : TargetModel
        The model that is differentiated: the target model or a surrogate.
    network : Network
        The final step of `model`.
    jacobian : Tensor of shape (column_count, input_count) or None
        The linear map from changes to the network's inputs. None stands for the identity.
    score_offset : Tensor of shape (class_count,)
    row_indices : Tensor of shape (row_count,)
        The index of each row in `state`.
    inputs : Tensor of shape (row_count, input_count)
        The network's inputs for the unmodified rows.
    feasible_set : FeasibleSet
    success_log_mask, failure_log_mask : Tensor of shape (row_count, class_count)
        The predicted classes that count as an evasion, and all others.
    target_log_mask : Tensor of shape (row_count, class_count)
        The successful classes whose scores the losses increase.
    graphs : GraphPool or None
    """

    state: AttackState
    model: TargetModel
    network: Network
    jacobian: Tensor | None
    score_offset: Tensor
    row_indices: Tensor
    inputs: Tensor
    feasible_set: FeasibleSet
    success_log_mask: Tensor
    failure_log_mask: Tensor
    target_log_mask: Tensor
    graphs: GraphPool | None = None

    @classmethod
    def from_state(cls, state: AttackState, network: Network, model: TargetModel) -> GradientBatch | None:
        """Return all rows of `state`; None if the inputs are integers or the preprocessing is not affine.

        Parameters
        ----------
        state : AttackState
        network : Network
            The final step of `model`, already in evaluation mode.
        model : TargetModel
            The target model or a surrogate. It supplies the preprocessing and the score offset.
        """
        if network.integer_dtype:
            return None
        space = cast(TabularSpace, state.space)
        template = network.template_tensor
        inputs = torch.tensor(state.X).to(template)
        feasible_set = ColumnConstraints(space, template).build_feasible_set(inputs)
        jacobian = None
        if has_preprocessing(model, network, space):
            inputs = network.convert_to_tensor(model.transform(space.decode_rows(state.X)))
            is_perturbable = (feasible_set.lower < feasible_set.upper).any(0).numpy(force=True)
            jacobian = estimate_jacobian(model, network, space, state.X, np.flatnonzero(is_perturbable))
            if jacobian is None:
                return None
        success_log_mask = torch.tensor(np.where(state.success_mask, 0, -np.inf)).to(template)
        return cls(
            state=state,
            model=model,
            network=network,
            jacobian=jacobian,
            score_offset=torch.tensor(model.score_offset).to(template),
            row_indices=torch.arange(len(inputs), device=template.device),
            inputs=inputs,
            feasible_set=feasible_set,
            success_log_mask=success_log_mask,
            failure_log_mask=torch.tensor(np.where(state.success_mask, -np.inf, 0)).to(template),
            target_log_mask=success_log_mask,
        )

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, rows: Tensor | slice) -> GradientBatch:
        if torch.is_tensor(rows) and rows.dtype == torch.bool:  # each use of a mask would synchronise a GPU
            rows = find_true_indices(rows).to(self.device)
        return replace(
            self,
            row_indices=self.row_indices[rows],
            inputs=self.inputs[rows],
            feasible_set=self.feasible_set[rows],
            success_log_mask=self.success_log_mask[rows],
            failure_log_mask=self.failure_log_mask[rows],
            target_log_mask=self.target_log_mask[rows],
        )

    @property
    def space(self) -> TabularSpace:
        return cast(TabularSpace, self.state.space)

    @property
    def device(self) -> torch.device:
        return self.row_indices.device

    @property
    def is_launch_bound(self) -> bool:
        """Whether kernel launches, not computation, limit the speed of a step on this batch."""
        activation_count = len(self) * self.network.activation_count
        return is_accelerated(self.device) and activation_count <= LAUNCH_BOUND_ACTIVATIONS

    def with_targets(self, target_classes: Tensor) -> GradientBatch:
        """Return the batch with one target class per row."""
        log_mask = torch.full_like(self.success_log_mask, -torch.inf).scatter_(
            1, target_classes[:, None], 0.0
        )
        return replace(self, target_log_mask=log_mask)

    def with_doubled_box(self) -> GradientBatch:
        """Return the batch with the box of twice the budget but the same radius, for a search from outside."""
        space = replace(self.space, threat=replace(self.space.threat, budget=2 * self.space.budget))
        rows = torch.tensor(self.state.X[self.row_indices.numpy(force=True)]).to(self.score_offset)
        feasible_set = ColumnConstraints(space, self.score_offset).build_feasible_set(rows)
        return replace(self, feasible_set=replace(feasible_set, radius=self.feasible_set.radius))

    def generate_slices(self) -> Iterator[slice]:
        """Yield slices of nearly equal length, each within the network's `batch_size`."""
        slice_count = -(-len(self) // self.network.batch_size)
        for i in range(slice_count):
            yield slice(i * len(self) // slice_count, (i + 1) * len(self) // slice_count)

    def bind_step(self, step: Step) -> Step:
        """Return `step` with this batch as its first argument; see `GraphPool.wrap`."""
        bound_step = partial(step, self)
        return self.graphs.wrap(bound_step) if self.graphs and self.is_launch_bound else bound_step

    def get_unresolved_mask(self) -> Tensor:
        """Return whether each row has no verified evasion yet."""
        return torch.tensor(np.isinf(self.state.cost), device=self.device)[self.row_indices]

    def create_zero_perturbation(self) -> Tensor:
        return torch.zeros_like(self.feasible_set.lower)

    def sample_noise(self, sample_count: int = 1) -> Tensor:
        """Return uniform noise in [-1, 1] of shape (sample_count, column_count).

        All rows share the same samples, so that a row's result does not depend on its batch.
        """
        return torch.cat([torch.rand_like(self.feasible_set.lower[:1]) for _ in range(sample_count)]) * 2 - 1

    def apply_changes(self, changes: Tensor, batch_indices: Tensor | EllipsisType = ...) -> Tensor:
        """Return the network's inputs after `changes` to the rows at `batch_indices` (by default, all).

        Parameters
        ----------
        changes : Tensor of shape (row_count, column_count)
            In the columns' own units.
        batch_indices : Tensor of shape (row_count,), default=...
            Indices into this batch, which may repeat.
        """
        return self.inputs[batch_indices] + (changes if self.jacobian is None else changes @ self.jacobian)

    def compute_scores(self, changes: Tensor, batch_indices: Tensor | EllipsisType = ...) -> Tensor:
        """Return the class scores after `changes` to the rows at `batch_indices` (by default, all)."""
        inputs = self.apply_changes(changes, batch_indices)
        return self.network.compute_logits(inputs, GRADIENT_SAMPLE_COUNT) + self.score_offset

    @torch.no_grad()
    def compute_clean_scores(self) -> Tensor:
        """Return the class scores of the unmodified rows."""
        chunks = (self[rows] for rows in self.generate_slices())
        return torch.cat([chunk.compute_scores(chunk.create_zero_perturbation()) for chunk in chunks])

    def list_target_pairs(self) -> TargetPairs:
        """Pair each row with its successful classes of highest clean score, at most `MAX_TARGET_COUNT`."""
        scores = self.compute_clean_scores()
        top_scores, top_classes = (scores + self.success_log_mask).topk(
            min(MAX_TARGET_COUNT, scores.shape[1])
        )
        batch_indices, ranks = top_scores.isfinite().nonzero().T
        score_gaps = (scores + self.failure_log_mask).amax(1)[batch_indices] - top_scores[
            batch_indices, ranks
        ]
        return TargetPairs(
            batch_indices, top_classes[batch_indices, ranks], score_gaps.clamp_min(MIN_DIVISOR)
        )

    def find_unresolved_pairs(self, pairs: TargetPairs, pair_mask: Tensor) -> Tensor:
        """Return the indices of the `pairs` in `pair_mask` whose row has no verified evasion yet."""
        return find_true_indices(pair_mask & self.get_unresolved_mask()[pairs.batch_indices])

    def select_pairs(self, pairs: TargetPairs, pair_indices: Tensor) -> GradientBatch:
        """Return a batch with one targeted row for each of the `pairs` at `pair_indices`."""
        return self[pairs.batch_indices[pair_indices]].with_targets(pairs.target_classes[pair_indices])

    def compute_evasion_margins(self, scores: Tensor, batch_indices: Tensor | EllipsisType = ...) -> Tensor:
        """Return `Criterion.compute_margins` less the rounding error, so that a positive value is an evasion.

        Parameters
        ----------
        scores : Tensor of shape (row_count, class_count)
        batch_indices : Tensor of shape (row_count,), default=...
            The row of this batch that each row of `scores` belongs to. By default, all rows in order.
        """
        best_success = (scores + self.success_log_mask[batch_indices]).amax(1)
        best_failure = (scores + self.failure_log_mask[batch_indices]).amax(1)
        return best_success - best_failure - estimate_rounding_error(scores)

    def compute_target_margins(self, scores: Tensor) -> Tensor:
        """Return the highest score of a target class minus that of an unsuccessful class. This is a `Loss`."""
        return (scores + self.target_log_mask).amax(1) - (scores + self.failure_log_mask).amax(1)

    def compute_log_odds(self, scores: Tensor) -> Tensor:
        """Return the log-odds of the targets: a `Loss` that ascends like cross-entropy but never saturates."""
        return (scores + self.target_log_mask).logsumexp(1) - (scores + self.failure_log_mask).logsumexp(1)

    def evaluate_loss(
        self, perturbation: Tensor, loss: Loss, *, needs_gradients: bool = True
    ) -> LossEvaluation:
        """Run the network on the perturbed rows.

        Parameters
        ----------
        perturbation : Tensor of shape (row_count, column_count)
            It is rounded by `FeasibleSet.convert_to_column_changes`, and the gradients are taken at the rounded point.
        loss : Loss
        needs_gradients : bool, default=True
            If False, the backward pass is skipped and the gradients are zero.
        """
        changes = self.feasible_set.convert_to_column_changes(perturbation).detach().requires_grad_()
        with torch.set_grad_enabled(needs_gradients):
            scores = self.compute_scores(changes)
            losses = loss(self, scores)
        gradients = self.feasible_set.rescale_gradients(compute_gradient(losses, changes))
        return LossEvaluation(scores.detach(), losses.detach(), gradients)


@contextmanager
def open_batch(state: AttackState, network: Network) -> Iterator[GradientBatch | None]:
    """Yield `GradientBatch.from_state` for the target model, in evaluation mode and with CUDA graphs."""
    with (
        network.use_evaluation_mode(state.problem.seed),
        GraphPool(network.template_tensor.device, [network.module]) as graphs,
    ):
        batch = GradientBatch.from_state(state, network, state.problem.target_model)
        yield None if batch is None else replace(batch, graphs=graphs)


def compute_gradient(values: Tensor, inputs: Tensor, *, retain_graph: bool = False) -> Tensor:
    """Return the finite gradient of `values.sum()` with respect to `inputs`; zero where there is none.

    Parameters
    ----------
    values : Tensor
        Each row must depend only on the same row of `inputs`, for the result to be a gradient per row.
    inputs : Tensor
    retain_graph : bool, default=False
        Whether another gradient will be taken through the same forward pass.
    """
    if not values.requires_grad:
        return torch.zeros_like(inputs)
    (gradients,) = torch.autograd.grad(
        values.sum(), inputs, retain_graph=retain_graph, materialize_grads=True
    )
    # The test saves a pass on a CPU, but would synchronise a GPU.
    if gradients.is_cpu and math.isfinite(gradients.sum()):
        return gradients
    return gradients.nan_to_num(0, MAX_GRADIENT, -MAX_GRADIENT)


def estimate_rounding_error(scores: Tensor, precision: float = 1e-5) -> Tensor:
    """Return the error of each row's margin if its `scores` have the relative error `precision`."""
    max_scores = scores.amax(1)
    return precision * max_scores.abs().maximum(max_scores - scores.median(1).values)


def find_true_indices(mask: Tensor) -> Tensor:
    """Return the indices at which a one-dimensional `mask` is True. On a GPU this synchronises."""
    return mask.nonzero()[:, 0]

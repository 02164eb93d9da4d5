"""Samplers of p(x | x') on encoded rows: resampling of the reference table, rejection, and MCMC."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesguard.defences.abacra.generative_model import GenerativeModel
from bayesguard.defences.abacra.reference_table import AcceptedDraws, ReferenceTable
from bayesguard.simulation.priors import Prior
from bayesguard.utils.typing import FloatArray, IndexArray

# (encoded rows, rng) -> (proposals, log q(x | proposal) - log q(proposal | x)).
ProposalKernel = Callable[[FloatArray, np.random.Generator], tuple[FloatArray, float | FloatArray]]

MAX_SIMULATION_COUNT = 2_000_000
MAX_REJECTION_BATCH_SIZE = 10_000
CHAIN_COUNT = 256
BURN_IN_STEP_COUNT = 100
MIN_RECORDED_STEP_COUNT = 20
TOLERANCE_PRIOR_PROBABILITY = 0.7  # of the geometric pseudo-prior on a chain's extra tolerance


class EncodedSamples(NamedTuple):
    """A sampler's result, before the rows and labels are decoded."""

    X: FloatArray
    class_indices: IndexArray
    acceptance_rate: float
    effective_size: float


def sample_from_table(
    reference_table: ReferenceTable,
    origin_rows: FloatArray,
    accepted: AcceptedDraws,
    sample_count: int,
    rng: np.random.Generator,
) -> EncodedSamples:
    """Resample the accepted draws of the reference table, whose origins index `origin_rows`."""
    draw_indices = accepted.sample_indices(sample_count, rng)
    origin_probabilities = np.bincount(
        reference_table.origin_indices[accepted.draw_indices], accepted.probabilities
    )
    return EncodedSamples(
        X=origin_rows[reference_table.origin_indices[draw_indices]],
        class_indices=reference_table.class_indices[draw_indices],
        acceptance_rate=accepted.acceptance_rate,
        effective_size=1 / (1 / sample_count + float(origin_probabilities @ origin_probabilities)),
    )


def sample_by_rejection(
    model: GenerativeModel,
    summary_index: int,
    accepted: AcceptedDraws,
    sample_count: int,
    rng: np.random.Generator,
) -> EncodedSamples:
    """Simulate until `sample_count` draws are near `summary_index`.

    `accepted` supplies the tolerance, and the expected acceptance rate, which sets the batch size.
    """
    if sample_count / accepted.acceptance_rate > MAX_SIMULATION_COUNT:
        raise _create_low_acceptance_error(accepted.tolerance)
    row_blocks = []
    class_blocks = []
    simulation_count = 0
    accepted_count = 0
    while accepted_count < sample_count:
        if simulation_count > 2 * MAX_SIMULATION_COUNT:
            raise _create_low_acceptance_error(accepted.tolerance)
        batch_size = 1.1 * (sample_count - accepted_count) / accepted.acceptance_rate + 10
        X, _ = model.prior.sample_rows(int(min(batch_size, MAX_REJECTION_BATCH_SIZE)), rng)
        class_indices, distances = model.simulate_distances(X, summary_index, rng)
        is_accepted = distances <= accepted.tolerance
        row_blocks.append(X[is_accepted])
        class_blocks.append(class_indices[is_accepted])
        simulation_count += len(X)
        accepted_count += int(is_accepted.sum())
    return EncodedSamples(
        X=np.concatenate(row_blocks)[:sample_count],
        class_indices=np.concatenate(class_blocks)[:sample_count],
        acceptance_rate=accepted_count / simulation_count,
        effective_size=sample_count,
    )


def sample_by_mcmc(
    model: GenerativeModel,
    summary_index: int,
    tolerance: int,
    sample_count: int,
    rng: np.random.Generator,
    *,
    kernel: ProposalKernel | None,
    samples_tolerance: bool,
) -> EncodedSamples:
    """Run Metropolis-Hastings (Algorithm 2 of Gallego et al.) in many chains at once.

    Parameters
    ----------
    model : GenerativeModel
        The model to invert.
    summary_index : int
        The observed summary.
    tolerance : int
        States are recorded only while they are within this distance.
    sample_count : int
        Number of samples to return.
    rng : Generator
        The only source of randomness.
    kernel : callable or None
        The proposal. By default, draws from the prior alternate with changes of one column.
    samples_tolerance : bool
        Whether each chain has a tolerance of its own, with a geometric pseudo-prior, which a Gibbs step redraws.
    """
    chains = _MarkovChains(model, summary_index, rng)
    states = []
    acceptance_rates = []
    state_count = 0
    for step in range(MAX_SIMULATION_COUNT // CHAIN_COUNT):
        # Until a chain is within the tolerance, it accepts any step that does not increase its distance.
        max_distances = np.maximum(chains.distances, tolerance)
        if samples_tolerance:
            max_distances += rng.geometric(TOLERANCE_PRIOR_PROBABILITY, CHAIN_COUNT) - 1
        if kernel is None and step % 2 == 0:
            accepted_count = chains.step_from_prior(max_distances)
        else:
            accepted_count = chains.step_with_kernel(
                kernel or _build_column_kernel(model.prior), max_distances
            )
        if step < BURN_IN_STEP_COUNT:
            continue
        acceptance_rates.append(accepted_count / CHAIN_COUNT)
        chain_indices = np.flatnonzero(chains.distances <= tolerance)
        states.append((chain_indices, chains.X[chain_indices], chains.class_indices[chain_indices]))
        state_count += len(chain_indices)
        if state_count >= sample_count and len(states) >= MIN_RECORDED_STEP_COUNT:
            break
    else:
        raise _create_low_acceptance_error(tolerance)

    sample_indices = rng.permutation(state_count)[:sample_count]
    chain_indices, X, class_indices = (
        np.concatenate(blocks)[sample_indices] for blocks in zip(*states, strict=True)
    )
    effective_size = _estimate_effective_size(np.nan_to_num(X), chain_indices)
    return EncodedSamples(X, class_indices, float(np.mean(acceptance_rates)), effective_size)


class _MarkovChains:
    """The current states of `CHAIN_COUNT` chains, initialised from the prior."""

    def __init__(self, model: GenerativeModel, summary_index: int, rng: np.random.Generator) -> None:
        self.model = model
        self.summary_index = summary_index
        self.rng = rng
        self.X, _ = model.prior.sample_rows(CHAIN_COUNT, rng)
        self.class_indices, self.distances = model.simulate_distances(self.X, summary_index, rng)
        self.log_densities = model.compute_log_density(self.X)

    def step_from_prior(self, max_distances: FloatArray) -> int:
        """Propose independent draws, whose Hastings ratio is 1, and return the number accepted."""
        proposals, _ = self.model.prior.sample_rows(CHAIN_COUNT, self.rng)
        log_densities = self.model.compute_log_density(proposals)
        self.rng.random(CHAIN_COUNT)  # every step draws its uniform numbers; seeded results depend on that
        return self._accept_close_proposals(np.arange(CHAIN_COUNT), proposals, log_densities, max_distances)

    def step_with_kernel(self, kernel: ProposalKernel, max_distances: FloatArray) -> int:
        """Propose from `kernel`, and return the number accepted."""
        proposals, log_proposal_ratios = kernel(self.X.copy(), self.rng)
        log_densities = self.model.compute_log_density(proposals)
        log_ratios = log_densities - self.log_densities + log_proposal_ratios
        chain_indices = np.flatnonzero(np.log(self.rng.random(CHAIN_COUNT)) < log_ratios)
        return self._accept_close_proposals(chain_indices, proposals, log_densities, max_distances)

    def _accept_close_proposals(
        self,
        chain_indices: IndexArray,
        proposals: FloatArray,
        log_densities: FloatArray,
        max_distances: FloatArray,
    ) -> int:
        """Simulate the proposals of these chains, move those that are close enough, and return their number."""
        if not len(chain_indices):
            return 0
        class_indices, distances = self.model.simulate_distances(
            proposals[chain_indices], self.summary_index, self.rng
        )
        is_close = distances <= max_distances[chain_indices]
        moved_indices = chain_indices[is_close]
        self.X[moved_indices] = proposals[moved_indices]
        self.log_densities[moved_indices] = log_densities[moved_indices]
        self.class_indices[moved_indices] = class_indices[is_close]
        self.distances[moved_indices] = distances[is_close]
        return len(moved_indices)


def _build_column_kernel(prior: Prior) -> ProposalKernel:
    """Return a symmetric kernel that redraws one column uniformly from its support."""

    def propose_rows(X: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, float]:
        column_index = int(rng.integers(X.shape[1]))
        X[:, column_index] = rng.choice(prior.get_support(column_index), len(X))
        return X, 0.0

    return propose_rows


def _estimate_effective_size(X: FloatArray, chain_indices: IndexArray) -> float:
    """Estimate it from the variance between the independent chains, in the column where that is largest."""
    residuals = X - X.mean(axis=0)
    chain_sums = np.array([np.bincount(chain_indices, column) for column in residuals.T])
    variance_inflation = (chain_sums**2).sum(axis=1) / np.maximum((residuals**2).sum(axis=0), 1e-12)
    return float(len(X) / max(variance_inflation.max(), 1))


def _create_low_acceptance_error(tolerance: int) -> ValueError:
    return ValueError(
        f"Too few simulations are within tolerance={tolerance}; increase it, or use method='table'."
    )

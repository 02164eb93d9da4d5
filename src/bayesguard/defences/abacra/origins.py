"""Samples of p(x | x'): the clean rows from which an observed row may have been made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

import numpy as np

from bayesguard.defences.abacra.generative_model import GenerativeModel
from bayesguard.defences.abacra.samplers import (
    ProposalKernel,
    sample_by_mcmc,
    sample_by_rejection,
    sample_from_table,
)
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_choice, check_integer, check_number
from bayesguard.utils.typing import Array, RandomStateLike, Rows

SamplerName = Literal["table", "rejection", "mcmc", "tolerance_chain"]


class SamplerSettings(TypedDict, total=False):
    """The keyword arguments of `ABACRAClassifier.sample_origins`."""

    method: SamplerName
    tolerance: int | None
    kernel: ProposalKernel | None
    random_state: RandomStateLike


@dataclass(frozen=True, eq=False)
class OriginSamples:
    """Samples of p(x, y | x'), the result of `ABACRAClassifier.sample_origins`.

    Attributes
    ----------
    X : array, sparse matrix or data frame of shape (n, column_count)
        The sampled clean rows, in the container of the training rows.
    y : ndarray of shape (n,)
        Their sampled labels.
    tolerance : int
        The accepted distance between summaries. It exceeds the requested one if no simulated attack was that near.
    acceptance_rate : float
        The fraction of simulations, or of the chains' proposals, that were accepted.
    effective_size : float
        An estimate of the number of independent samples with the same variance.
    """

    X: Rows
    y: Array
    tolerance: int
    acceptance_rate: float
    effective_size: float


def sample_origins(
    model: GenerativeModel,
    summary_index: int,
    sample_count: int,
    default_tolerance: int,
    *,
    method: SamplerName = "table",
    tolerance: int | None = None,
    kernel: ProposalKernel | None = None,
    random_state: RandomStateLike = 0,
) -> OriginSamples:
    """Validate the settings of `ABACRAClassifier.sample_origins`, run the sampler and decode its result."""
    check_choice("method", method, get_args(SamplerName))
    check_integer("n", sample_count)
    tolerance = default_tolerance if tolerance is None else tolerance
    check_number("tolerance", tolerance)
    rng = np.random.default_rng(draw_seed(random_state))
    table = model.reference_table
    accepted = table.find_accepted_draws(
        model.summary, summary_index, model.component_weights, int(tolerance)
    )
    if method == "table":
        samples = sample_from_table(table, model.origin_rows, accepted, sample_count, rng)
    elif method == "rejection":
        samples = sample_by_rejection(model, summary_index, accepted, sample_count, rng)
    else:
        samples_tolerance = method == "tolerance_chain"
        samples = sample_by_mcmc(
            model,
            summary_index,
            accepted.tolerance,
            sample_count,
            rng,
            kernel=kernel,
            samples_tolerance=samples_tolerance,
        )
    return OriginSamples(
        X=model.simulator.space.decode_rows(samples.X),
        y=model.classes[samples.class_indices],
        tolerance=accepted.tolerance,
        acceptance_rate=float(samples.acceptance_rate),
        effective_size=float(samples.effective_size),
    )

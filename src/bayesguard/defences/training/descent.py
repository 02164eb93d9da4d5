"""Gradient descent on the exact worst case, for any model that is linear in its weights.

The gradient of a maximum over x' is the gradient at the worst x', which an oracle supplies.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesguard.defences.training.losses import CrossEntropyLoss, FeatureMatrix, RateLoss, WorstCaseOracle
from bayesguard.defences.training.task import TrainingTask
from bayesguard.utils.typing import FloatArray

BIAS_STEP_SIZE = 0.1
FIRST_MOMENT_RATE = 0.1  # 1 - beta_1 of Adam
SECOND_MOMENT_RATE = 0.01  # 1 - beta_2


def minimise_worst_case_loss(
    task: TrainingTask,
    features: FeatureMatrix,
    find_worst_features: WorstCaseOracle,
    compute_penalty_gradient: Callable[[FloatArray], FloatArray],
    *,
    max_step_count: int,
    step_size: float | FloatArray,
    project_weights: Callable[[FloatArray], FloatArray] = np.asarray,
) -> tuple[FloatArray, FloatArray]:
    """Train the scores `features @ weights + bias` by Adam, from zero, with a decaying step size.

    Parameters
    ----------
    task : TrainingTask
        Supplies the labels and row weights; `task.uses_rate_loss` selects the loss.
    features : ndarray or sparse matrix of shape (row_count, feature_count)
        The features of the clean rows.
    find_worst_features : callable
        Maps `(weights, bias, row_indices)` to the features of those malicious rows' worst cases.
    compute_penalty_gradient : callable
        Maps the weights to the gradient of their negative log prior.
    max_step_count : int
        Small tasks take fewer steps.
    step_size : float or ndarray of shape (feature_count,)
        The initial step size of the weights.
    project_weights : callable, optional
        Maps the weights onto their constraints after each step.

    Returns
    -------
    weights : ndarray of shape (feature_count, class_count)
    bias : ndarray of shape (class_count,)
    """
    feature_count = features.shape[1]
    step_count = min(max_step_count, 30 + task.row_count // 4)
    loss_type = RateLoss if task.uses_rate_loss else CrossEntropyLoss
    loss = loss_type(task, features, find_worst_features, step_count)

    def compute_gradient(parameters: FloatArray, step: int) -> FloatArray:
        gradient = loss.compute_gradient(parameters[:-1], parameters[-1], step)
        gradient[:-1] += compute_penalty_gradient(parameters[:-1]) / loss.row_count
        return gradient

    parameters = np.zeros((feature_count + 1, len(task.classes)))
    step_sizes = np.append(np.broadcast_to(step_size, feature_count), BIAS_STEP_SIZE)
    run_adam(parameters, compute_gradient, step_count, step_sizes, project_weights)
    return parameters[:-1], loss.calibrate_bias(parameters[:-1], parameters[-1])


def run_adam(
    parameters: FloatArray,
    compute_gradient: Callable[[FloatArray, int], FloatArray],
    step_count: int,
    step_sizes: FloatArray,
    project_weights: Callable[[FloatArray], FloatArray],
) -> None:
    """Update `parameters` in place by Adam, with step sizes that decay to 0.

    Parameters
    ----------
    parameters : ndarray of shape (feature_count + 1, output_count)
        The weights, followed by the bias.
    compute_gradient : callable
        Maps `parameters` and the step, which counts from 1, to the gradient.
    step_count : int
    step_sizes : ndarray of shape (feature_count + 1,)
        The initial step sizes.
    project_weights : callable
        Maps the weights onto their constraints after each step.
    """
    first_moment = np.zeros_like(parameters)
    second_moment = np.zeros_like(parameters)
    for step in range(1, step_count + 1):
        gradient = compute_gradient(parameters, step)
        first_moment += FIRST_MOMENT_RATE * (gradient - first_moment)
        second_moment += SECOND_MOMENT_RATE * (gradient**2 - second_moment)
        first_correction = 1 - (1 - FIRST_MOMENT_RATE) ** step
        second_correction = 1 - (1 - SECOND_MOMENT_RATE) ** step
        gradient_scale = np.sqrt(second_moment.mean(axis=1, keepdims=True) / second_correction) + 1e-9
        decay = (1 - step / (step_count + 1)) ** 2
        parameters -= step_sizes[:, None] * decay * first_moment / first_correction / gradient_scale
        parameters[:-1] = project_weights(parameters[:-1])

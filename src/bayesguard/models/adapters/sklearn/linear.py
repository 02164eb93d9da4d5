"""Readers for scikit-learn's linear models and for naive Bayes, whose scores are polynomials of degree 1 or 2."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.svm import SVC, LinearSVC

from bayesguard.models.allowlist import has_exact_type
from bayesguard.models.representations.links import Link
from bayesguard.models.representations.smooth import MIN_PRECISION, Polynomial, compute_precision

LOGISTIC_TYPES = (linear_model.LogisticRegression, linear_model.LogisticRegressionCV)
LINEAR_TYPES = (
    *LOGISTIC_TYPES,
    linear_model.SGDClassifier,
    linear_model.Perceptron,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    LinearSVC,
    LinearDiscriminantAnalysis,
)
MULTINOMIAL_BAYES_TYPES = (MultinomialNB, ComplementNB)
SVC_PRECISION = 1e-10


def is_polynomial_model(core: BaseEstimator) -> bool:
    """Return whether `core` has exactly one of the types that `extract_polynomial` reads."""
    if has_exact_type(core, [SVC]):
        return bool(core.kernel == "linear" and len(core.classes_) == 2)
    return has_exact_type(core, (GaussianNB, *MULTINOMIAL_BAYES_TYPES, *LINEAR_TYPES))


def extract_polynomial(core: BaseEstimator) -> Polynomial:
    """Return the class scores of a model for which `is_polynomial_model` is true."""
    if type(core) is GaussianNB:
        return _extract_gaussian_bayes(core)
    if type(core) in MULTINOMIAL_BAYES_TYPES:
        coefficients = core.feature_log_prob_.T
        bias = core.class_log_prior_ if type(core) is MultinomialNB else np.zeros(len(core.classes_))
        return Polynomial(bias, coefficients, np.zeros(coefficients.shape))
    polynomial = _extract_linear_model(core)
    if type(core) is SVC:
        polynomial.absolute_error = _compute_libsvm_error(core)
        polynomial.precision = SVC_PRECISION
    return polynomial


def extract_bernoulli_bayes(core: BernoulliNB) -> Polynomial:
    """Return the class scores for features that are already 0 or 1."""
    log_present = core.feature_log_prob_.T
    with np.errstate(divide="ignore"):
        log_absent = np.log(1 - np.exp(log_present))  # rounded as in scikit-learn
    bias = core.class_log_prior_ + log_absent.sum(axis=0)
    return Polynomial(bias, log_present - log_absent, np.zeros_like(log_absent))


@np.errstate(all="ignore")
def _extract_gaussian_bayes(core: GaussianNB) -> Polynomial:
    mean = core.theta_.T.astype(float)
    variance = core.var_.T.astype(float)
    constant = (np.log(2 * np.pi * variance) + mean**2 / variance).sum(axis=0) / 2
    return Polynomial(
        bias=np.log(core.class_prior_) - constant,
        linear_coefficients=mean / variance,
        quadratic_coefficients=-0.5 / variance,
        precision=compute_precision(core.theta_.dtype),
    )


def _extract_linear_model(core: BaseEstimator) -> Polynomial:
    weights = core.coef_.toarray() if sparse.issparse(core.coef_) else np.atleast_2d(core.coef_)
    coefficients = weights.T.astype(float)
    bias = np.broadcast_to(core.intercept_, len(weights)).astype(float)
    if len(weights) == 1:  # the first of two classes scores 0
        coefficients = np.pad(coefficients, ((0, 0), (1, 0)))
        bias = np.pad(bias, (1, 0))
    return Polynomial(
        bias,
        coefficients,
        np.zeros(coefficients.shape),
        _extract_link(core),
        compute_precision(weights.dtype),
    )


def _compute_libsvm_error(core: SVC) -> float:
    """Bound the rounding of the sum over support vectors, whose terms can be far larger than the score."""
    support_vectors = abs(sparse.csr_matrix(core.support_vectors_))
    magnitudes = abs(sparse.csr_matrix(core.dual_coef_)) @ support_vectors
    return MIN_PRECISION * float(magnitudes.multiply(support_vectors.max(axis=0)).sum())


def _extract_link(core: BaseEstimator) -> Link:
    dtype = np.float32 if core.coef_.dtype == np.float32 else np.float64
    if type(core) in LOGISTIC_TYPES:
        # Before scikit-learn 1.8, multi_class and the solver chose between softmax and one-versus-rest.
        mode = getattr(core, "multi_class", "auto")
        is_softmax = mode == "multinomial" or (mode != "ovr" and core.solver != "liblinear")
        is_doubled = mode == "multinomial" and len(core.classes_) == 2
        return Link(is_softmax=is_softmax, scale=2.0 if is_doubled else 1.0, dtype=dtype)
    if type(core) is LinearDiscriminantAnalysis:
        return Link(dtype=dtype)
    loss = core.loss if type(core) is linear_model.SGDClassifier else None
    if loss == "log_loss":
        return Link(is_softmax=False, dtype=dtype)
    if loss == "modified_huber":
        return Link(lambda probability: 2 * probability - 1, is_softmax=False, dtype=dtype)
    return Link(None, is_softmax=False)

"""Models that add one smooth term for each column: linear models, and Gaussian and multinomial naive Bayes."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.links import Decision, Link
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

MIN_PRECISION = 1e-12  # covers float64 sums over many columns


@dataclass
class Polynomial:
    """Class scores that are quadratic in each feature of the core model, without interactions.

    Parameters
    ----------
    bias : ndarray of shape (class_count,)
        The constant term.
    linear_coefficients, quadratic_coefficients : ndarray of shape (feature_count, class_count)
        The factors of each feature and of its square.
    link : Link
        Maps the scores to probabilities.
    precision : float
        The relative error of the library's own arithmetic.
    absolute_error : float
        The further error from terms that have cancelled in `linear_coefficients`.
    """

    bias: FloatArray
    linear_coefficients: FloatArray
    quadratic_coefficients: FloatArray
    link: Link = field(default_factory=Link)
    precision: float = MIN_PRECISION
    absolute_error: float = 0.0

    def compute_terms(self, values: FloatArray, selection: BoolArray | slice = slice(None)) -> FloatArray:
        """Return the terms of the features in `selection` at `values`, with a new last axis for the classes."""
        values = values[..., None]
        return (
            values * self.linear_coefficients[selection] + values**2 * self.quadratic_coefficients[selection]
        )


@dataclass
class SmoothModel:
    """A `Polynomial` restated on the encoded columns.

    Parameters
    ----------
    bias : ndarray of shape (class_count,)
        The constant term.
    linear_coefficients, quadratic_coefficients : ndarray of shape (column_count, class_count)
        The factors of each column and of its square. For a nonlinear column, they apply to its feature instead.
    missing_terms : ndarray of shape (column_count, class_count)
        The term of a missing value.
    link : Link
        Maps the scores to probabilities.
    precision : float
        The relative error of the real model's arithmetic.
    constant_magnitude : float
        A bound on the terms that do not grow with a column. They may have cancelled in `bias`.
    enumerated_terms : dict
        By column index: the sorted values of an enumerated column, and their terms for each class.
    nonlinear_feature_map : FeatureMap, optional
        Computes the features of the nonlinear columns, if there are any.
    nonlinear_feature_indices : ndarray of shape (column_count,), optional
        The one monotone feature of each nonlinear column, and -1 for the other columns.
    decision_tolerance : float
        The difference of two scores below which rounding in the link decides.
    """

    bias: FloatArray
    linear_coefficients: FloatArray
    quadratic_coefficients: FloatArray
    missing_terms: FloatArray
    link: Link
    precision: float
    constant_magnitude: float
    enumerated_terms: dict[int, tuple[FloatArray, FloatArray]] = field(default_factory=dict)
    nonlinear_feature_map: FeatureMap | None = None
    nonlinear_feature_indices: IndexArray | None = None
    decision_tolerance: float = 0.0

    @classmethod
    def from_polynomial(cls, polynomial: Polynomial, feature_map: FeatureMap) -> SmoothModel:
        """Substitute the preprocessing into `polynomial`, and sum the terms of each column's features."""
        linear = polynomial.linear_coefficients
        quadratic = polynomial.quadratic_coefficients
        precision = max(polynomial.precision, compute_precision(feature_map.dtype))
        magnitude = float(np.abs(polynomial.bias).max()) + polynomial.absolute_error / precision
        if feature_map.is_identity:
            return cls(
                polynomial.bias,
                linear,
                quadratic,
                np.zeros(linear.shape),
                polynomial.link,
                precision,
                magnitude,
            )

        source_columns = feature_map.source_columns
        column_count = feature_map.space.column_count

        def sum_by_column(terms: FloatArray) -> FloatArray:
            totals = np.zeros((column_count, len(polynomial.bias)))
            np.add.at(totals, source_columns, terms)
            return totals

        is_nonlinear = _select_nonlinear_features(polynomial, feature_map)
        is_affine = ~is_nonlinear & ~feature_map.find_enumerated_features()
        # The scale is 1 for a nonlinear feature, and 0 for an enumerated one.
        scales = np.where(is_affine, feature_map.traces["scale"], is_nonlinear)[:, None]
        offsets = np.where(is_affine, feature_map.traces["offset"], 0)
        offset_terms = polynomial.compute_terms(offsets)
        constant_terms = sum_by_column(offset_terms)
        missing_terms = sum_by_column(polynomial.compute_terms(feature_map.compute_missing_features()))
        missing_terms *= feature_map.can_be_missing[:, None]
        enumerated_terms = _compute_enumerated_terms(polynomial, feature_map)
        magnitude += sum(np.abs(terms).sum(axis=0).max() for terms in (offset_terms, missing_terms))
        magnitude += sum(np.abs(terms).max() for _, terms in enumerated_terms.values())
        nonlinear_feature_indices = np.full(column_count, -1)
        nonlinear_feature_indices[source_columns[is_nonlinear]] = np.flatnonzero(is_nonlinear)
        return cls(
            bias=polynomial.bias + constant_terms.sum(axis=0),
            linear_coefficients=sum_by_column(scales * (linear + 2 * quadratic * offsets[:, None])),
            quadratic_coefficients=sum_by_column(scales**2 * quadratic),
            missing_terms=missing_terms - constant_terms,
            link=polynomial.link,
            precision=precision,
            constant_magnitude=magnitude,
            enumerated_terms=enumerated_terms,
            nonlinear_feature_map=feature_map if is_nonlinear.any() else None,
            nonlinear_feature_indices=nonlinear_feature_indices,
        )

    @property
    def is_finite(self) -> bool:
        """Whether all constants and coefficients are finite."""
        totals = [self.constant_magnitude, self.linear_coefficients.sum(), self.quadratic_coefficients.sum()]
        return bool(np.isfinite(totals).all())

    def apply_decision(self, decision: Decision) -> None:
        """Add the model's thresholds to the bias, so that the highest score is the predicted class."""
        self.bias = self.bias + decision.offsets
        self.decision_tolerance = decision.tolerance

    def compute_tolerance(self, X: FloatArray) -> FloatArray:
        """Return for each row how far rounding in the real model can move the difference of two scores."""
        values = np.nan_to_num(np.abs(self._apply_nonlinear_features(X)))
        magnitudes = values @ np.abs(self.linear_coefficients).max(axis=1) + self.constant_magnitude
        if self.quadratic_coefficients.any():
            magnitudes += values**2 @ np.abs(self.quadratic_coefficients).max(axis=1)
        return 10 * self.precision * (1 + magnitudes) + self.decision_tolerance

    def compute_terms(self, X: FloatArray, class_weights: FloatArray) -> FloatArray:
        """Return what each entry of `X` adds to a weighted sum of the class scores.

        Parameters
        ----------
        X : ndarray of shape (row_count, column_count)
            Encoded rows. The result has the same shape.
        class_weights : ndarray of shape (class_count,)
            For a margin, 1 for one class and -1 for another.
        """
        values = self._apply_nonlinear_features(X)
        terms = values * (self.linear_coefficients @ class_weights)
        if self.quadratic_coefficients.any():
            terms += values**2 * (self.quadratic_coefficients @ class_weights)
        for column_index in self.enumerated_terms:
            terms[:, column_index] = self.look_up_terms(column_index, X[:, column_index], class_weights)
        return np.where(np.isnan(X), self.missing_terms @ class_weights, terms)

    def look_up_terms(self, column_index: int, values: FloatArray, class_weights: FloatArray) -> FloatArray:
        """Return the result of `compute_terms` for `values` of one enumerated column.

        Parameters
        ----------
        column_index : int
            A key of `enumerated_terms`.
        values : ndarray
            Each is NaN or one of the column's enumerated values.
        class_weights : ndarray of shape (class_count,)
            As for `compute_terms`.
        """
        enumerated_values, class_terms = self.enumerated_terms[column_index]
        terms = (class_terms @ class_weights)[np.searchsorted(enumerated_values[:-1], values)]
        return np.where(np.isnan(values), self.missing_terms[column_index] @ class_weights, terms)

    def compute_scores(self, X: FloatArray) -> FloatArray:
        """Return the class scores of encoded rows."""
        sums = [self.compute_terms(X, class_weights).sum(axis=1) for class_weights in np.eye(len(self.bias))]
        return self.bias + np.column_stack(sums)

    def _apply_nonlinear_features(self, X: FloatArray) -> FloatArray:
        """Return `X` with each nonlinear column replaced by its feature."""
        feature_indices = self.nonlinear_feature_indices
        if self.nonlinear_feature_map is None or feature_indices is None:
            return X
        return np.where(
            feature_indices >= 0, self.nonlinear_feature_map.compute_features(X)[:, feature_indices], X
        )


def compute_precision(dtype: DTypeLike) -> float:
    """Return the relative error allowed for a score that is computed in `dtype`."""
    return max(MIN_PRECISION, 8 * float(np.finfo(np.result_type(dtype, np.float16)).eps))


def _select_nonlinear_features(polynomial: Polynomial, feature_map: FeatureMap) -> BoolArray:
    """Return the non-affine features whose worst case lies at a reachable bound, and enumerate the other ones."""
    space = feature_map.space
    traces = feature_map.traces
    source_columns = feature_map.source_columns
    is_nonlinear = np.isnan(traces["scale"])
    has_distance_cost = space.norm.is_additive and space.unit_cost.any()
    varying_counts = np.bincount(source_columns[traces["scale"] != 0], minlength=space.column_count)
    shares_column = varying_counts[source_columns] > 1
    is_fixed = ~np.take(feature_map.can_change, source_columns)
    needs_enumeration = shares_column | is_fixed | has_distance_cost | polynomial.quadratic_coefficients.any()
    for trace in traces[is_nonlinear & needs_enumeration]:
        feature_map.enumerate_column(int(trace["source_column"]), f"Under this threat, {trace['step_name']}")
    return is_nonlinear & ~feature_map.find_enumerated_features()


def _compute_enumerated_terms(
    polynomial: Polynomial, feature_map: FeatureMap
) -> dict[int, tuple[FloatArray, FloatArray]]:
    features = feature_map.evaluate_columns(feature_map.enumerated_values)
    enumerated_terms = {}
    for column_index, values in feature_map.enumerated_values.items():
        is_own_feature = feature_map.source_columns == column_index
        terms = polynomial.compute_terms(features[: len(values), is_own_feature], is_own_feature)
        enumerated_terms[column_index] = (values, terms.sum(axis=1))
    return enumerated_terms

"""A linear model of a mixed frame, whose scores are a sum of one term for the table and one for each text."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.agreement import DisagreementError
from bayesguard.models.representations.bag_of_words import BagOfWordsModel
from bayesguard.models.representations.smooth import SmoothModel, compute_precision
from bayesguard.models.steps import flatten_steps
from bayesguard.models.text_columns import MissingTextFiller, list_column_branches
from bayesguard.threat.mixed.space import MixedRows, MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import BoolArray, FloatArray

TextModels = dict[
    int, tuple[BagOfWordsModel, slice]
]  # by column index: the model, and its features in the core


@dataclass
class TextTerm:
    """What one editable text column adds to the class scores of a batch.

    Parameters
    ----------
    model : BagOfWordsModel
        Has the column's coefficients, and no bias.
    counts, is_separable
        The result of `model.count_features` for the batch.
    """

    model: BagOfWordsModel
    counts: sparse.csr_matrix
    is_separable: BoolArray


@dataclass
class MixedLinearModel:
    """The class scores of one batch, as the terms that the attacker can change independently.

    Parameters
    ----------
    table_model : SmoothModel
        The scores of rows with empty texts.
    table : TabularSpace
        The space of `table_model`.
    matrix : ndarray of shape (row_count, column_count)
        The batch with empty texts, encoded by `table`.
    text_terms : dict of int to TextTerm
        The term of each text column that is editable and that the model reads, by column index.
    scores : ndarray of shape (row_count, class_count)
        The scores of the unedited rows, with all thresholds applied.
    tolerance : ndarray of shape (row_count,)
        How far rounding in the real model can move the difference of two scores, for any feasible edit.
    """

    table_model: SmoothModel
    table: TabularSpace
    matrix: FloatArray
    text_terms: dict[int, TextTerm]
    scores: FloatArray
    tolerance: FloatArray

    @classmethod
    def from_terms(
        cls,
        table_model: SmoothModel,
        text_models: TextModels,
        coefficients: FloatArray,
        model: DecomposedModel,
        space: MixedSpace,
        X: MixedRows,
    ) -> MixedLinearModel:
        """Add the texts of the encoded rows `X` to `table_model`. `coefficients` are those of the core."""
        table, matrix = space.freeze_texts(space.clear_texts(X))
        features = sparse.csr_matrix(model.transform(space.decode_rows(X)), dtype=float)
        text_features = features - sparse.csr_matrix(model.transform(table.decode_rows(matrix)), dtype=float)
        magnitudes = abs(text_features) @ np.abs(coefficients).max(axis=1)
        tolerance = table_model.compute_tolerance(matrix) + 10 * table_model.precision * magnitudes

        text_terms = {}
        for index, (text_model, feature_slice) in text_models.items():
            text_space = space.text_spaces[index]
            counts, is_separable = text_model.count_features(space.get_texts(X, index), text_space)
            text_model.precision = 10 * max(
                table_model.precision, compute_precision(text_model.vectoriser.dtype)
            )
            text_tolerance = text_model.compute_tolerance(counts, text_space.max_edit_count)
            real_scores = text_features[:, feature_slice] @ coefficients[feature_slice]
            errors = np.abs(text_model.compute_scores(counts) - real_scores).max(axis=1)
            if (errors > text_tolerance)[is_separable].any():
                name = space.schema.column_names[index]
                raise DisagreementError(
                    f"The features of column {name!r} differ from those of its representation."
                )
            text_terms[index] = TextTerm(text_model, counts, is_separable)
            tolerance += text_tolerance
        scores = table_model.compute_scores(matrix) + text_features @ coefficients
        return cls(table_model, table, matrix, text_terms, scores, tolerance)


def extract_text_models(model: DecomposedModel, coefficients: FloatArray, space: MixedSpace) -> TextModels:
    """Return the model and the features of each editable text column that `model` reads."""
    steps = flatten_steps(model.steps)
    branches = list_column_branches(model, space.schema)
    if branches is None or len(steps) != 1:
        raise UnsupportedModelError("On a frame with texts, only one ColumnTransformer is modelled exactly.")
    text_models = {}
    for index in space.editable_text_indices:
        if not branches[index]:
            continue
        branch, *other_branches = branches[index]
        if other_branches or len(branch.column_indices) > 1:
            name = space.schema.column_names[index]
            raise UnsupportedModelError(
                f"Text column {name!r} is modelled only with one vectoriser of its own."
            )
        has_filler = bool(branch.steps) and type(branch.steps[0]) is MissingTextFiller
        text_model = BagOfWordsModel.from_steps(branch.steps[has_filler:])
        feature_slice = steps[0].output_indices_[branch.name]
        text_model.coefficients = branch.weight * coefficients[feature_slice]
        text_model.bias = np.zeros(coefficients.shape[1])
        text_models[index] = (text_model, feature_slice)
    return text_models

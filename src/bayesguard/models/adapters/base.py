"""The interface between bayesguard and a model library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from bayesguard.data.rows import count_rows
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.piecewise import PiecewiseModel
from bayesguard.models.representations.smooth import SmoothModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import BoolArray, FloatArray, Rows

if TYPE_CHECKING:
    from bayesguard.models.neural.network import Network

Representation: TypeAlias = PiecewiseModel | SmoothModel
CategoriesByColumn: TypeAlias = dict[Hashable, list[Hashable]]


class TextGradient(Protocol):
    """A linear approximation of a model's margin around one text. Spans are character offsets into `text`."""

    @property
    def text(self) -> str:
        """The text at which the gradient was taken."""

    def compute_sensitivity(self, start: int, end: int) -> float:
        """Return the norm of the gradient for the span; 0 if the model does not read it."""

    def estimate_gains(self, start: int, end: int, replacements: Sequence[str]) -> FloatArray:
        """Return the estimated rise in the margin if the span is replaced by each of `replacements`."""


class ModelAdapter(ABC):
    """All that is specific to one model library. An adapter has no state, and imports its library lazily.

    Only `name` and `matches_model` are required: each other method defaults to "not supported" or "nothing to do".

    A *native* model is a library's own model object without scikit-learn's methods, such as a booster. A parameter
    named `core` is the `core` of a `DecomposedModel`, where a native model is inside an `AdaptedClassifier`.

    Attributes
    ----------
    name : str
        The library's top-level package.
    trusted_types : tuple of str
        The qualified names of the classes that a saved file may hold. Loading them must run no code from the file.
    ignores_stored_zeros : bool
        Whether the library's estimators treat explicit and implicit zeros of a sparse matrix alike.
    relative_query_cost : float
        The approximate time to score a text, as a multiple of that of a TF-IDF pipeline. It scales the search.
    """

    name: str
    trusted_types: tuple[str, ...] = ()
    ignores_stored_zeros = False
    relative_query_cost = 1.0

    @abstractmethod
    def matches_model(self, model: object) -> bool:
        """Return whether this adapter handles `model`. It may accept subclasses, so a match proves nothing."""

    # Scoring

    def is_native_model(self, model: object) -> bool:
        """Return whether `model` is a native model: it outputs probabilities, and stores no class labels."""
        return False

    def prepare_model(self, model: object, X: Rows | None, classes: Sequence[Hashable] | None) -> object:
        """Return `model`, or a classifier that replaces it if its outputs can only be determined by running it.

        Parameters
        ----------
        model : object
            The user's model.
        X : rows or None
            Example input.
        classes : sequence or None
            The label of each output, if the user gave them.
        """
        return model

    def compute_scores(self, model: BaseEstimator, X: Rows) -> FloatArray:
        """Return the output of a native model or a function. Estimators are called directly instead.

        Parameters
        ----------
        model : object
            A native model or a callable.
        X : rows
            The user's rows.

        Returns
        -------
        array-like of shape (row_count, class_count)
            For two classes, the output for the second class alone is also accepted.
        """
        return model(X)

    def get_class_count(self, model: BaseEstimator) -> int:
        """Return the number of classes that `compute_scores` scores, which is at least 2."""
        return 2

    def get_classes(self, model: BaseEstimator) -> np.ndarray:
        """Return the label of each output of a model that is not an estimator, for a user who gives none."""
        return np.arange(self.get_class_count(model))

    # Input columns

    def get_feature_names(self, model: BaseEstimator) -> Sequence[str] | None:
        """Return the input column names that `model` stores, or None."""
        return getattr(model, "feature_names_in_", getattr(model, "feature_names", None))

    def is_generated_naming(self, feature_names: Sequence[str]) -> bool:
        """Return whether these are the names that the library generates for training data without names.

        Parameters
        ----------
        feature_names : sequence of str
            A non-empty result of `get_feature_names`, from any adapter.
        """
        return False

    def get_feature_count(self, model: BaseEstimator) -> int | None:
        """Return the number of input columns, or None if `model` does not store it."""
        return getattr(model, "n_features_in_", None)

    def validate_columns(self, model: DecomposedModel, X: pd.DataFrame) -> None:
        """Raise `ValueError` if the core would silently misread the columns of the user's frame `X`.

        Parameters
        ----------
        model : DecomposedModel
            A model whose core this adapter matches.
        X : DataFrame
            The input of `model`, before preprocessing. It can be empty, and need not be from pandas.
        """
        return

    def get_native_categories(self, core: BaseEstimator) -> CategoriesByColumn:
        """Return the training categories of each column that `core` encodes without a preprocessing step."""
        return {}

    def cast_categories(self, core: BaseEstimator, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with the categorical dtypes that `core` requires.

        Parameters
        ----------
        core : estimator
            A core without preprocessing steps.
        X : DataFrame
            Rows read from a file, with the columns in training order. It is not modified.
        """
        return X

    # Representations

    def has_representation(self, core: BaseEstimator) -> bool:
        """Return whether `core` is on the allow-list for proofs.

        A subclass or a patched instance may predict differently, so an implementation must use `has_exact_type`
        or `has_library_type`, never `isinstance`.
        """
        return False

    def extract_representation(
        self, model: DecomposedModel, space: TabularSpace, X: FloatArray
    ) -> Representation:
        """Return the raw scores of the preprocessing and the core as a function of the encoded columns.

        The caller compares the result with the real model, and applies the thresholds.

        Parameters
        ----------
        model : DecomposedModel
            A model for whose core `has_representation` is true.
        space : TabularSpace
            The feasible edits.
        X : ndarray of shape (row_count, column_count)
            Encoded rows. The result must be exact for them and for all their feasible edits.

        Raises
        ------
        UnsupportedModelError
            If the meaning of a preprocessing step or of an option is not modelled.
        """
        raise NotImplementedError(f"The {self.name} adapter has no exact representations.")

    def extract_network(self, core: BaseEstimator) -> Network | None:
        """Return `core` as a differentiable `Network`, or None."""
        return core.get_network() if hasattr(core, "get_network") else None

    def compute_text_gradients(
        self, core: BaseEstimator, texts: list[str], success_mask: BoolArray
    ) -> Sequence[TextGradient] | None:
        """Return the gradient of the margin at each text, from one forward and one backward pass, or None.

        Parameters
        ----------
        core : estimator
            A core without preprocessing steps.
        texts : list of str
        success_mask : ndarray of shape (text_count, class_count)
            A text's margin is the highest score of these classes minus the highest other score.
        """
        return None

    # Training

    def needs_validation_set(self, estimator: BaseEstimator) -> bool:
        """Return whether `estimator.fit` fails without the result of `build_validation_parameters`."""
        return False

    def build_validation_parameters(
        self, X: Rows, y: np.ndarray, sample_weight: FloatArray
    ) -> dict[str, object]:
        """Return the keyword arguments that pass a validation set to `fit`.

        Parameters
        ----------
        X, y : rows and labels
            The validation set, already preprocessed.
        sample_weight : ndarray of shape (row_count,)
            Its weights.
        """
        return {}

    def build_subsampling_parameters(
        self, parameters: Mapping[str, object], fraction: float
    ) -> dict[str, object]:
        """Return the hyperparameters that limit each tree to a random part of the columns, or an empty dict.

        Parameters
        ----------
        parameters : mapping
            The `get_params` of any estimator, since a wrapper can use this library's parameter names. The result
            is empty if it lacks them, or already subsamples the columns.
        fraction : float
            The fraction of the columns for each tree.
        """
        return {}

    def set_prediction_threads(self, estimator: BaseEstimator, thread_count: int) -> None:
        """Set the number of threads that a fitted estimator predicts with, if that cannot change its output.

        Parameters
        ----------
        estimator : estimator
            Modified in place. It is one that bayesguard created, never the user's.
        thread_count : int
            As for `n_jobs`: -1 means all cores.
        """
        return

    # Files

    def load_file(self, path: Path, header: bytes) -> object | None:
        """Return the native model in a file, or None if the file is not in this library's format.

        Parameters
        ----------
        path : Path
            An untrusted file. It must be validated before compiled code reads it.
        header : bytes
            Its first bytes.
        """
        return None

    def validate_structure(self, model: BaseEstimator) -> None:
        """Raise `ValueError` if an object that was loaded from a saved file holds an invalid index.

        Parameters
        ----------
        model : object
            One component of a saved model, which this adapter matches. It has not been used for prediction yet.
        """
        return

    def validate_serialized_text(self, json_text: str) -> None:
        """Raise `ValueError` if a string in a saved file is a damaged model that loading would parse.

        Parameters
        ----------
        json_text : str
            Any JSON-encoded value of the file. Most are not models.
        """
        return


class AdaptedClassifier:
    """A native model or a function with the scoring methods of a scikit-learn classifier.

    Parameters
    ----------
    model : object
        A native model or a callable.
    adapter : ModelAdapter
        The adapter that matches `model`.
    classes : sequence or None
        The label of each output. If None, the labels are 0, 1, ...
    outputs_probabilities : bool
        If false, there is no `predict_proba`.
    """

    def __init__(
        self,
        model: object,
        adapter: ModelAdapter,
        classes: Sequence[Hashable] | None,
        *,
        outputs_probabilities: bool,
    ) -> None:
        if not (adapter.is_native_model(model) or callable(model)):
            raise ValueError(
                f"A {type(model).__name__} is not a classifier, a booster or a scoring function."
            )
        self.model = model
        self.adapter = adapter
        self.outputs_probabilities = outputs_probabilities
        self.classes_ = adapter.get_classes(model) if classes is None else np.asarray(classes)

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the model's output, of shape (row_count, class_count), or (row_count,) for two classes."""
        output = np.asarray(self.adapter.compute_scores(self.model, X), dtype=float)
        if output.shape[1:] == (1,):
            output = output[:, 0]
        row_count = count_rows(X)
        class_count = len(self.classes_)
        is_binary_output = class_count == 2 and output.shape == (row_count,)
        if output.shape != (row_count, class_count) and not is_binary_output:
            raise ValueError(
                f"The model gave shape {output.shape} for {row_count} rows of {class_count} classes; "
                "name its classes with Deployed(model, classes=[...])."
            )
        return output

    @available_if(lambda self: self.outputs_probabilities)
    def predict_proba(self, X: Rows) -> FloatArray:
        """Return the model's output with one column for each class, after checking that it is in [0, 1]."""
        output = self.decision_function(X)
        if ((output < 0) | (output > 1)).any():
            raise ValueError(
                "The model's scores are not probabilities: give it as a function, with the score "
                "from which it flags a row: Deployed(function, threshold=0)."
            )
        return np.column_stack([1 - output, output]) if output.ndim == 1 else output

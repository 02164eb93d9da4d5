"""The adapter for the pipelines and models of the `transformers` library."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.data.containers.tensor import is_torch_instance
from bayesguard.data.rows import count_rows, is_text
from bayesguard.models.adapters.base import ModelAdapter, TextGradient
from bayesguard.models.adapters.torch import TorchAdapter
from bayesguard.models.adapters.transformers.classifier import PipelineClassifier, get_labels
from bayesguard.utils.typing import BoolArray, Rows


class TransformersAdapter(ModelAdapter):
    """Wraps a text-classification pipeline, or a sequence classifier that is given texts, in a `PipelineClassifier`."""

    name = "transformers"
    relative_query_cost = 300.0

    def matches_model(self, model: object) -> bool:
        return isinstance(model, PipelineClassifier) or _is_pipeline(model) or _is_pretrained_model(model)

    def prepare_model(self, model: object, X: Rows | None, classes: Sequence[Hashable] | None) -> object:
        if _is_pipeline(model):
            return PipelineClassifier(model, classes)
        if not _is_pretrained_model(model):
            return model
        if X is None or not count_rows(X) or is_text(X):
            return PipelineClassifier.from_model(model, classes)
        return TorchAdapter().prepare_model(model, X, classes)  # such as a classifier of images

    def get_classes(self, model: BaseEstimator) -> np.ndarray:
        return np.array(get_labels(model.model if _is_pipeline(model) else model))

    def compute_text_gradients(
        self, core: BaseEstimator, texts: list[str], success_mask: BoolArray
    ) -> Sequence[TextGradient] | None:
        if not isinstance(core, PipelineClassifier):
            return None
        from bayesguard.models.adapters.transformers.gradient import compute_embedding_gradients

        return compute_embedding_gradients(core, texts, success_mask)


def _is_pipeline(model: object) -> bool:
    return is_torch_instance(model, "transformers.pipelines.base", "Pipeline")


def _is_pretrained_model(model: object) -> bool:
    return is_torch_instance(model, "transformers.modeling_utils", "PreTrainedModel")

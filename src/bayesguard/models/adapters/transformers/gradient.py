"""First-order estimates of how replacing a word changes a transformer's margin (HotFlip; Ebrahimi et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bayesguard.models.adapters.transformers.classifier import (
    PipelineClassifier,
    get_max_length,
    use_evaluation_mode,
)
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray


@dataclass(frozen=True)
class EmbeddingGradient:
    """The gradient of a margin with respect to the token embeddings of one text. It is a `TextGradient`.

    Parameters
    ----------
    classifier : PipelineClassifier
    text : str
    offsets : ndarray of shape (token_count, 2)
        The start and end of each token in `text`.
    embeddings, gradients : Tensor of shape (token_count, embedding_size)
    """

    classifier: PipelineClassifier
    text: str
    offsets: IndexArray
    embeddings: Tensor
    gradients: Tensor

    def compute_sensitivity(self, start: int, end: int) -> float:
        return float(self.gradients[self._find_tokens(start, end)].sum(dim=0).norm())

    def estimate_gains(self, start: int, end: int, replacements: Sequence[str]) -> FloatArray:
        """Estimate the gains as if each token of the span became the mean of the replacement's tokens."""
        token_indices = self._find_tokens(start, end)
        gradients = self.gradients[token_indices]
        prefix = " " if self.text[start - 1 : start] == " " else ""  # byte-level tokens include it
        distinct_ids, inverse, token_counts = self.classifier.tokenize_words(tuple(replacements), prefix)
        model = self.classifier.pipeline.model
        with torch.no_grad():
            embeddings = model.get_input_embeddings()(torch.as_tensor(distinct_ids, device=model.device))
            token_scores = (embeddings.float() @ gradients.sum(dim=0)).cpu().numpy()
        word_indices = np.repeat(np.arange(len(replacements)), token_counts)
        totals = np.bincount(word_indices, token_scores[inverse], minlength=len(replacements))
        return totals / np.maximum(token_counts, 1) - float(
            (gradients * self.embeddings[token_indices]).sum()
        )

    def _find_tokens(self, start: int, end: int) -> list[int]:
        return np.flatnonzero((self.offsets[:, 0] < end) & (self.offsets[:, 1] > start)).tolist()


def compute_embedding_gradients(
    classifier: PipelineClassifier, texts: list[str], success_mask: BoolArray
) -> list[EmbeddingGradient] | None:
    """Return the gradient at each text, or None if the tokenizer or the model does not support that."""
    tokenizer = classifier.pipeline.tokenizer
    if not tokenizer.is_fast:  # it has no offsets
        return None
    gradients: dict[int, EmbeddingGradient] = {}
    with torch.inference_mode(False), torch.enable_grad(), use_evaluation_mode(classifier.pipeline.model):
        # Without token ids, a decoder takes the last position for the last token, so it must not be padded.
        for batch in classifier.split_by_length(texts, allows_padding=tokenizer.cls_token is not None):
            try:
                batch_gradients = _compute_batch(classifier, [texts[i] for i in batch], success_mask[batch])
            except (RuntimeError, TypeError, ValueError, IndexError):  # it needs token ids, or is quantised
                return None
            gradients.update(zip(batch, batch_gradients, strict=True))
    return [gradients[index] for index in range(len(texts))]


def _compute_batch(
    classifier: PipelineClassifier, texts: list[str], success_mask: BoolArray
) -> list[EmbeddingGradient]:
    pipeline = classifier.pipeline
    model = pipeline.model
    arguments: dict[str, object] = {"truncation": True, "max_length": get_max_length(pipeline)}
    arguments |= classifier.tokenizer_arguments | {"padding": len(texts) > 1}
    inputs = pipeline.tokenizer(texts, return_offsets_mapping=True, return_tensors="pt", **arguments)
    offsets = inputs.pop("offset_mapping").numpy()
    inputs = inputs.to(model.device)
    embeddings = model.get_input_embeddings()(inputs.pop("input_ids")).detach().requires_grad_()
    logits = model(inputs_embeds=embeddings, **inputs)["logits"]
    is_success = torch.tensor(success_mask, device=logits.device)
    margins = logits.masked_fill(~is_success, -torch.inf).amax(1) - logits.masked_fill(
        is_success, -torch.inf
    ).amax(1)
    (gradients,) = torch.autograd.grad(margins.sum(), embeddings)
    return [
        EmbeddingGradient(classifier, *fields)
        for fields in zip(texts, offsets, embeddings.detach().float(), gradients.float(), strict=True)
    ]

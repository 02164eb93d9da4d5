"""A text-classification pipeline with the methods of a scikit-learn classifier."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.data.containers.text import convert_to_text_array
from bayesguard.data.labels import encode_labels
from bayesguard.data.rows import count_rows, is_text
from bayesguard.models.allowlist import has_exact_type
from bayesguard.utils.typing import FloatArray, IndexArray, Rows

MAX_CACHED_TEXTS = 100_000
MAX_CACHED_WORD_LISTS = 2_000
MAX_BATCH_TOKENS = 2048  # including pad tokens
MAX_LENGTH_RATIO = 1.2  # of the longest text of a batch to the shortest


class LabelScore(TypedDict):
    """One entry of a pipeline's output."""

    label: str
    score: float


class TokenizedWords(NamedTuple):
    """The concatenated token ids of several words are `distinct_ids[inverse]`."""

    distinct_ids: IndexArray
    inverse: IndexArray
    token_counts: IndexArray


class PipelineClassifier:
    """Calls a pipeline on batches of texts of similar length.

    The pipeline's own tokenizer arguments apply. Only a text on which the pipeline fails, because it exceeds the
    model's maximum length, is truncated to that length. Logits are cached, so the model must not change
    during the lifetime of an instance, which is one attack or evaluation.

    Parameters
    ----------
    pipeline : transformers.TextClassificationPipeline
        It is not modified.
    classes : sequence or None
        The label of each output. If None, the labels are those of the model's configuration.
    """

    def __init__(self, pipeline: BaseEstimator, classes: Sequence[Hashable] | None) -> None:
        from transformers import TextClassificationPipeline

        if not isinstance(pipeline, TextClassificationPipeline):
            raise ValueError(f"A {type(pipeline).__name__} is not a text-classification pipeline.")
        self.pipeline: BaseEstimator = pipeline
        self.labels = np.array(get_labels(pipeline.model))
        self.classes_ = self.labels if classes is None else np.asarray(classes)
        self._is_standard = has_exact_type(pipeline, [TextClassificationPipeline])
        self._cached_logits: dict[int, list[LabelScore]] = {}
        self._cached_words: dict[tuple[tuple[str, ...], str], TokenizedWords] = {}
        if len(self.classes_) != len(self.labels):
            raise ValueError(
                f"classes has {len(self.classes_)} labels, but the model's outputs are {self.labels.tolist()}."
            )

    @classmethod
    def from_model(cls, model: BaseEstimator, classes: Sequence[Hashable] | None) -> Self:
        """Return the classifier for a model, with the tokenizer that is stored under the model's name or path."""
        from transformers import TextClassificationPipeline

        type_name = type(model).__name__
        if not any(base.__name__.endswith("ForSequenceClassification") for base in type(model).__mro__):
            raise ValueError(
                f"A {type_name} does not classify texts; load it with AutoModelForSequenceClassification."
            )
        tokenizer = _load_tokenizer(model)
        return cls(TextClassificationPipeline(model=model, tokenizer=tokenizer, device=model.device), classes)

    @property
    def tokenizer_arguments(self) -> dict[str, object]:
        """The arguments that the pipeline passes to its tokenizer, such as `truncation`."""
        return self.pipeline._preprocess_params

    def predict(self, X: Rows) -> np.ndarray:
        """Return the pipeline's top label for each text."""
        # A subclass may decide by a rule of its own, which the order of the logits does not show.
        outputs = self._compute_logits(X) if self._is_standard else self._run_pipeline(_convert_texts(X))
        top_labels = [output[0]["label"] for output in outputs]
        return self.classes_[encode_labels(top_labels, self.labels, "The pipeline's prediction")]

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the logits, of shape (row_count, class_count)."""
        return self._arrange_scores(self._compute_logits(X))

    def predict_proba(self, X: Rows) -> FloatArray:
        """Return the pipeline's own scores, of shape (row_count, class_count)."""
        scores = self._arrange_scores(self._run_pipeline(_convert_texts(X), top_k=None))
        if ((scores < 0) | (scores > 1)).any():
            raise ValueError(
                "The pipeline's scores are not probabilities; create it without function_to_apply."
            )
        return scores

    def tokenize_words(self, words: tuple[str, ...], prefix: str) -> TokenizedWords:
        """Return the tokens of each word when it follows `prefix`, without special tokens."""
        if len(self._cached_words) > MAX_CACHED_WORD_LISTS:
            self._cached_words = {}
        cache = self._cached_words
        if (words, prefix) not in cache:
            encodings = self.pipeline.tokenizer([prefix + word for word in words], add_special_tokens=False)
            token_ids = encodings["input_ids"]
            distinct_ids, inverse = np.unique(
                np.fromiter(chain.from_iterable(token_ids), int), return_inverse=True
            )
            cache[words, prefix] = TokenizedWords(distinct_ids, inverse, np.array(list(map(len, token_ids))))
        return cache[words, prefix]

    def split_by_length(self, texts: list[str], *, allows_padding: bool = True) -> list[list[int]]:
        """Return batches of indices into `texts`, in ascending order of token count."""
        token_counts = [len(token_ids) for token_ids in self._tokenize_texts(texts)]
        tokenizer = self.pipeline.tokenizer
        # Pad tokens on the left shift absolute positions, and a decoder locates its last token by the pad token.
        can_pad = (
            tokenizer.pad_token_id is not None
            and tokenizer.pad_token_id == getattr(self.pipeline.model.config, "pad_token_id", None)
            and "attention_mask" in tokenizer.model_input_names
        )
        max_ratio = MAX_LENGTH_RATIO if allows_padding and tokenizer.padding_side == "right" else 1
        batches: list[list[int]] = []
        for index in np.argsort(token_counts, kind="stable").tolist():
            if (
                batches
                and can_pad
                and token_counts[index] <= max_ratio * token_counts[batches[-1][0]]
                and token_counts[index] * (len(batches[-1]) + 1) <= MAX_BATCH_TOKENS
            ):
                batches[-1].append(index)
            else:
                batches.append([index])
        return batches

    def _arrange_scores(self, outputs: list[list[LabelScore]]) -> FloatArray:
        scores = [{entry["label"]: entry["score"] for entry in output} for output in outputs]
        return np.array([[row[label] for label in self.labels] for row in scores]).reshape(
            -1, len(self.labels)
        )

    def _compute_logits(self, X: Rows) -> list[list[LabelScore]]:
        """Return the pipeline's logits for each text, the highest first. It runs once on each token sequence."""
        texts = _convert_texts(X)
        inputs = map(tuple, self._tokenize_texts(texts)) if self._is_standard else texts
        keys = list(map(hash, inputs))
        if len(self._cached_logits) > MAX_CACHED_TEXTS:
            self._cached_logits = {}
        cache = self._cached_logits
        new_texts = {key: text for key, text in zip(keys, texts, strict=True) if key not in cache}
        outputs = self._run_pipeline(list(new_texts.values()), top_k=None, function_to_apply="none")
        cache.update(zip(new_texts, outputs, strict=True))
        return [cache[key] for key in keys]

    def _tokenize_texts(self, texts: list[str]) -> list[list[int]]:
        arguments = {"verbose": False, **self.tokenizer_arguments}
        if arguments.get("padding") in (True, "longest"):  # the pipeline tokenises each text alone
            arguments["padding"] = False
        return self.pipeline.tokenizer(texts, **arguments)["input_ids"] if texts else []

    def _run_pipeline(self, texts: list[str], **arguments: object) -> list[list[LabelScore]]:
        """Return the pipeline's output for each text, with the top label first."""
        outputs: dict[int, Any] = {}
        with use_evaluation_mode(self.pipeline.model):
            for batch in self.split_by_length(texts):
                batch_outputs = self._run_batch([texts[i] for i in batch], arguments)
                outputs.update(zip(batch, batch_outputs, strict=True))
        return [outputs[i] if isinstance(outputs[i], list) else [outputs[i]] for i in range(len(texts))]

    def _run_batch(self, texts: list[str], arguments: dict[str, object]) -> list[Any]:
        try:
            return self.pipeline(texts, batch_size=len(texts), **arguments)
        except (RuntimeError, IndexError, ValueError):
            max_length = get_max_length(self.pipeline)
            if max(map(len, self._tokenize_texts(texts))) <= max_length:
                raise
        return self.pipeline(
            texts, batch_size=len(texts), truncation=True, max_length=max_length, **arguments
        )


def get_labels(model: BaseEstimator) -> list[str]:
    """Return the label of each output of a pretrained model; raise `ValueError` unless they name two classes."""
    config = model.config
    labels = [config.id2label[index] for index in range(config.num_labels)]
    if len(labels) < 2 or config.problem_type == "regression":
        raise ValueError(
            f"This {type(model).__name__} outputs a score, not one of several labels; pass a function that "
            "returns the score, with its threshold: Deployed(function, threshold=0.5)."
        )
    if len(set(labels)) < len(labels):
        raise ValueError(f"The labels in the model's id2label must be distinct, not {labels}.")
    return labels


def get_max_length(pipeline: BaseEstimator) -> int:
    """Return the number of tokens that the pipeline's model accepts, according to its tokenizer and positions."""
    max_length = pipeline.tokenizer.model_max_length
    position_count = getattr(pipeline.model.config, "max_position_embeddings", max_length)
    # The positions of RoBERTa and its relatives start after the index of the pad token.
    embeddings = getattr(getattr(pipeline.model.base_model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(embeddings, "padding_idx", None)
    return min(max_length, position_count if padding_index is None else position_count - padding_index - 1)


@contextmanager
def use_evaluation_mode(model: BaseEstimator) -> Iterator[None]:
    """Disable dropout within the context, which a pipeline does not do."""
    if not model.training:
        yield
        return
    from bayesguard.models.neural.module_state import preserve_state

    with preserve_state(model):
        model.eval()
        yield


def _load_tokenizer(model: BaseEstimator) -> object:
    from transformers import AutoTokenizer

    message = (
        f"No tokenizer was found under the model's name_or_path={model.name_or_path!r}; "
        'pass transformers.pipeline("text-classification", model=model, tokenizer=tokenizer).'
    )
    if not model.name_or_path:
        raise ValueError(message)
    try:
        tokenizer = AutoTokenizer.from_pretrained(model.name_or_path, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(message) from error
    if len(tokenizer) <= len(
        tokenizer.all_special_ids
    ):  # created from the configuration, without a vocabulary
        raise ValueError(message)
    return tokenizer


def _convert_texts(X: Rows) -> list[str]:
    if count_rows(X) and not is_text(X):
        raise ValueError(
            f"A text-classification pipeline takes one string per row, not this {type(X).__name__}."
        )
    return [str(text) for text in convert_to_text_array(X)]

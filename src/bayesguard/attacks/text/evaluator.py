"""The queries of the search on one text: their limits, their cache, and the best result so far."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from bayesguard.attacks.problem import Goal
from bayesguard.data.containers.text import TextArray
from bayesguard.models.adapters.base import TextGradient
from bayesguard.threat.text.operators.base import TextEdit
from bayesguard.threat.text.script import EditedText
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.text.words import MAX_TEXT_LENGTH
from bayesguard.utils.typing import FloatArray

MAX_QUERIED_CHARACTERS = 20_000_000  # for one text, at effort 1
MAX_BATCH_CHARACTERS = 250_000  # of the candidates that one search holds in memory
MAX_BATCH_SIZE = 64
QUERIES_PER_GRADIENT = 2  # a forward and a backward pass

ResultT = TypeVar("ResultT")
Script: TypeAlias = tuple[TextEdit, ...]
# A stage of the search yields candidates, is sent their margins, and returns its result.
Stage: TypeAlias = Generator[TextArray, FloatArray, ResultT]


@dataclass(frozen=True)
class SearchLimits:
    """The limits on the search of one text.

    Parameters
    ----------
    query_count : float, default=inf
        Maximum number of whole texts to evaluate.
    effort : float, default=1.0
        In (0, 1]. Scales the number of characters to evaluate, which bounds the queries of a long text.
    is_white_box : bool, default=True
        Whether single words may be evaluated as well, in addition to `query_count`.
    min_query_count : int, default=60
        Number of whole texts that the limit on characters allows for any text and effort.
    """

    query_count: float = math.inf
    effort: float = 1.0
    is_white_box: bool = True
    min_query_count: int = 60


class ScriptEvaluator:
    """Evaluates edit scripts of one text, each distinct result once.

    Parameters
    ----------
    space : TextSpace
    goal : {"cheapest", "any", "worst"}
    text : str
        The unedited text.
    limits : SearchLimits
    request_gradient : callable, default=None
        A stage that returns the `TextGradient` at a text, or None if the model has none.

    Attributes
    ----------
    source : ParsedText
    cost_limit : float
        Scripts that cost more are not evaluated. The search changes it between stages.
    remaining_characters : float
        The total length of the texts that may still be evaluated.
    best_text : EditedText or None
        The cheapest evasion, and of those the smallest change. For the goal `"worst"`, the largest margin.
    """

    def __init__(
        self,
        space: TextSpace,
        goal: Goal,
        text: str,
        limits: SearchLimits,
        request_gradient: Callable[[str], Stage[TextGradient | None]] | None = None,
    ) -> None:
        self.space = space
        self.goal = goal
        self.source = space.parse_text(text)
        self.limits = limits
        self.cost_limit = space.cost_limit
        self.best_text: EditedText | None = None
        self._request_gradient = request_gradient
        self._best_rank = (math.inf, math.inf)
        self._remaining_queries = limits.query_count
        self.remaining_characters = max(
            MAX_QUERIED_CHARACTERS * limits.effort, limits.min_query_count * len(text)
        )
        self._margins_by_hash: dict[int, float] = {}
        self._word_margins: dict[str, float] = {}

    @property
    def is_finished(self) -> bool:
        """Whether there is an evasion within `cost_limit` and the goal is to evade, or no query is left."""
        has_evasion = self.best_text is not None and self.best_text.cost <= self.cost_limit
        return (has_evasion and self.goal != "worst") or not self.count_remaining_queries()

    def count_remaining_queries(self, script: Script = ()) -> int:
        """Return how many more texts the limits allow, if each is about as long as the result of `script`."""
        length = len(self.source.text) + _measure_script(script) + 1
        return max(int(min(self._remaining_queries, self.remaining_characters / length)), 0)

    def evaluate_scripts(self, scripts: Iterable[Script], *, ignores_cost: bool = False) -> Stage[FloatArray]:
        """Return the margin of each script; -inf if it is infeasible, or is not evaluated.

        Parameters
        ----------
        scripts : iterable of tuple of TextEdit
            The most promising first. Unless the goal is `"worst"`, they are evaluated in batches of growing
            size, up to the first batch with an evasion.
        ignores_cost : bool, default=False
            Whether to evaluate scripts above `cost_limit` too. They never become `best_text`.
        """
        scripts = list(scripts)
        margins = np.full(len(scripts), -np.inf)
        stops_at_evasion = self.goal != "worst" and not ignores_cost
        batch: dict[int, EditedText] = {}
        batch_length = 0
        for index, script in enumerate(scripts):
            if not self.count_remaining_queries():
                break
            text = self.space.edit_text(self.source, script)
            if (ignores_cost or text.cost <= self.cost_limit) and len(text) <= MAX_TEXT_LENGTH:
                batch[index] = text
                batch_length += len(text)
            batch_size = min(1 + index // 3, MAX_BATCH_SIZE) if stops_at_evasion else MAX_BATCH_SIZE
            if len(batch) >= batch_size or batch_length >= MAX_BATCH_CHARACTERS or index == len(scripts) - 1:
                margins[list(batch)] = yield from self._evaluate_texts(list(batch.values()))
                if stops_at_evasion and (margins[list(batch)] > 0).any():
                    break
                batch = {}
                batch_length = 0
        return margins

    def evaluate_script(self, script: Script) -> Stage[float]:
        """Return the margin of one script."""
        margins = yield from self.evaluate_scripts([script])
        return float(margins[0])

    def select_best_script(self, scripts: Sequence[Script], default: Script) -> Stage[Script]:
        """Return the first script with the largest margin, or `default` if none has a larger margin than it."""
        if not scripts:
            return default
        margins = yield from self.evaluate_scripts([default, *scripts])
        return [default, *scripts][int(margins.argmax())]

    def evaluate_words(self, words: Sequence[str]) -> Stage[FloatArray]:
        """Return the margin of each word as a text of its own. This requires `limits.is_white_box`."""
        if new_words := [word for word in dict.fromkeys(words) if word not in self._word_margins]:
            margins = yield np.array(new_words, dtype=object)
            self._word_margins.update(zip(new_words, margins.tolist(), strict=True))
        return np.array([self._word_margins[word] for word in words])

    def compute_gradient(self, script: Script) -> Stage[TextGradient | None]:
        """Return the gradient at the result of `script`; None without one, or without a query left to use it."""
        if self._request_gradient is None or self.count_remaining_queries(script) <= QUERIES_PER_GRADIENT:
            return None
        text = str(self.space.edit_text(self.source, script))
        gradient = yield from self._request_gradient(text)
        if gradient is not None:
            self._remaining_queries -= QUERIES_PER_GRADIENT
            self.remaining_characters -= QUERIES_PER_GRADIENT * len(text)
        return gradient

    def _evaluate_texts(self, texts: list[EditedText]) -> Stage[list[float]]:
        new_texts = [text for text in dict.fromkeys(texts) if hash(text) not in self._margins_by_hash]
        new_texts = new_texts[: int(min(self._remaining_queries, len(new_texts)))]
        if new_texts:
            self._remaining_queries -= len(new_texts)
            self.remaining_characters -= sum(map(len, new_texts))
            new_margins = yield np.array(new_texts, dtype=object)
            self._margins_by_hash.update(zip(map(hash, new_texts), new_margins.tolist(), strict=True))
        margins = [self._margins_by_hash.get(hash(text), -math.inf) for text in texts]
        for text, margin in zip(texts, margins, strict=True):
            self._record_result(text, margin)
        return margins

    def _record_result(self, text: EditedText, margin: float) -> None:
        if text.cost > self.cost_limit or margin <= (-math.inf if self.goal == "worst" else 0):
            return
        rank = (-margin, text.cost) if self.goal == "worst" else (text.cost, _measure_script(text.edits))
        if rank < self._best_rank:
            self._best_rank = rank
            self.best_text = text


def list_prefix_sizes(max_size: int) -> list[int]:
    """Return 1, 2, 3, 4, 6, 9, ..., `max_size`."""
    sizes = [1]
    while sizes[-1] < max_size:
        sizes.append(min(max(sizes[-1] + 1, sizes[-1] * 3 // 2), max_size))
    return sizes[:max_size]


def _measure_script(script: Script) -> int:
    """Return the number of characters that `script` rewrites or adds, counting each word's occurrences once."""
    return sum(len(edit.word) for edit in script)

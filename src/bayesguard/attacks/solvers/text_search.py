"""A search over text edits through the real pipeline, for any operator and any text model. It proves nothing."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.search_scheduler import RowSearch, run_searches
from bayesguard.attacks.state import RESERVED_QUERIES, AttackState
from bayesguard.attacks.text.additions import Additions
from bayesguard.attacks.text.evaluator import Script, ScriptEvaluator, SearchLimits, Stage
from bayesguard.attacks.text.gradient_edits import GradientQueue
from bayesguard.attacks.text.reduction import reduce_evasion
from bayesguard.attacks.text.whole_text import search_free_edits, search_padding
from bayesguard.attacks.text.word_edits import WordEditSearch
from bayesguard.data.containers.text import TextArray
from bayesguard.models.adapters.sklearn.text import has_character_ngrams
from bayesguard.models.representations.bag_of_words import get_vocabulary
from bayesguard.threat.text.operators import PADDING
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import FloatArray

MAX_CONCURRENT_SEARCHES = 200
MAX_CONCURRENT_CHARACTERS = 4_000_000  # of the texts that are parsed at one time
FULL_EFFORT_TIME_LIMIT = 1.0  # seconds; training sets a lower `time_limit`, which scales the search
CHARACTER_NGRAM_QUERY_COST = 10  # relative to a vectoriser of words; it scales the search in training only
MIN_TRAINING_QUERY_COUNT = 16
CHEAPER_COST_FACTOR = 1 - 1e-6  # a cost limit that excludes the cost that it multiplies


class TextSearchSolver:
    """Searches the unresolved texts. It reaches the model only through the methods of the state."""

    name = "search"

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TextSpace)

    def solve_rows(self, state: AttackState) -> None:
        space = state.space
        assert isinstance(space, TextSpace)
        # Without `text_edits`, an earlier solver's evasion is already the cheapest that uses ordinary words.
        has_operators = space.threat.text_edits is not None
        row_indices = state.get_improvable_indices() if has_operators else state.get_unresolved_indices()
        if not len(row_indices):
            return
        limits = get_search_limits(state.problem)
        additions = _create_additions(state, space, limits)
        gradient_queue = GradientQueue(state.problem.target_model)

        def create_search(row_index: int) -> RowSearch:
            # One query is reserved for `submit_candidates`.
            query_count = min(limits.query_count, state.remaining_queries[row_index] - 1)
            row_limits = replace(limits, query_count=query_count)
            request_gradient = partial(
                gradient_queue.request_gradient, row_index, state.success_mask[row_index]
            )
            return search_text(
                ScriptEvaluator(
                    space,
                    state.goal,
                    state.X[row_index],
                    row_limits,
                    request_gradient if limits.is_white_box else None,
                ),
                additions[state.class_indices[row_index]],
                cost_limit=state.cost[row_index] * CHEAPER_COST_FACTOR,
                lower_bound=state.lower_bound[row_index],
            )

        mean_length = np.mean([len(text) + 1 for text in state.X[row_indices]])
        max_concurrent = min(math.ceil(MAX_CONCURRENT_CHARACTERS / mean_length), MAX_CONCURRENT_SEARCHES)
        run_searches(
            state, ((index, create_search(index)) for index in row_indices), self.name, max_concurrent
        )


def get_search_limits(problem: Problem) -> SearchLimits:
    """Return the limits that `problem` and the speed of its model set on the search of one text."""
    query_count = math.inf if problem.max_queries is None else problem.max_queries - RESERVED_QUERIES - 1
    effort = 1 / problem.target_model.adapter.relative_query_cost if problem.is_white_box else 1.0
    limits = SearchLimits(
        min(query_count, problem.max_search_queries or math.inf), effort, problem.is_white_box
    )
    if problem.goal != "worst" or problem.time_limit >= FULL_EFFORT_TIME_LIMIT:
        return limits
    effort *= problem.time_limit / FULL_EFFORT_TIME_LIMIT
    if has_character_ngrams(problem.target_model.steps):
        effort /= CHARACTER_NGRAM_QUERY_COST
    return replace(limits, effort=effort, min_query_count=MIN_TRAINING_QUERY_COUNT)


def search_text(
    evaluator: ScriptEvaluator,
    additions: Additions,
    *,
    cost_limit: float = math.inf,
    lower_bound: float = 0.0,
) -> RowSearch:
    """Search one text, first with the free edits and then with the paid ones, and return `evaluator.best_text`.

    Parameters
    ----------
    evaluator : ScriptEvaluator
    additions : Additions
    cost_limit : float, default=inf
        The largest cost to consider, if it is below the budget.
    lower_bound : float, default=0.0
        No evasion costs less, so the goal `"cheapest"` stops there.
    """
    space = evaluator.space
    cost_limit = min(cost_limit, space.cost_limit)
    base: Script = ()
    if space.has_free_edits:
        evaluator.cost_limit = 0.0
        base = yield from search_free_edits(evaluator, additions)
    while True:
        evaluator.cost_limit = cost_limit
        yield from _search_paid_edits(evaluator, additions, base)
        best_text = evaluator.best_text
        if best_text is None or evaluator.goal == "worst" or best_text.cost > cost_limit:
            return best_text
        yield from reduce_evasion(evaluator)
        best_text = evaluator.best_text or best_text
        if evaluator.goal == "any" or best_text.cost <= lower_bound:
            return best_text
        cost_limit = best_text.cost * CHEAPER_COST_FACTOR


def _search_paid_edits(evaluator: ScriptEvaluator, additions: Additions, base: Script) -> Stage[None]:
    if evaluator.space.costs.get(PADDING.name):
        padded = yield from search_padding(evaluator, additions, base)
        if padded != base and not evaluator.is_finished:
            yield from WordEditSearch(evaluator, additions, padded).run_stages()
    if not evaluator.is_finished:
        yield from WordEditSearch(evaluator, additions, base).run_stages()


def _create_additions(state: AttackState, space: TextSpace, limits: SearchLimits) -> list[Additions]:
    """Return the additions for each row of the success matrix."""
    problem = state.problem
    reference_texts = [] if problem.reference is None else space.encode_rows(problem.reference).tolist()
    vocabulary = get_vocabulary(problem.target_model)

    def compute_margins(class_index: int, texts: TextArray) -> FloatArray:
        return state.compute_margins(np.full(len(texts), class_index), texts)

    return [
        Additions(space, reference_texts, vocabulary, partial(compute_margins, class_index), limits)
        for class_index in range(len(problem.success_matrix))
    ]

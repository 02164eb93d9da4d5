"""A search that divides one budget among the parts of a mixed row, for any model. It proves nothing.

Each part is searched alone under several cost limits, and the results are combined like the items of a
knapsack. Parts can interact, so each is then searched again in the context of the best combinations.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from bayesguard.attacks.problem import Goal, Problem
from bayesguard.attacks.solvers.mixed_parts import PADDING_CHOICE_COUNT, RowPart, TextPart, create_parts
from bayesguard.attacks.solvers.search_scheduler import RowSearch, run_searches
from bayesguard.attacks.state import AttackState
from bayesguard.threat.mixed.space import MixedRows, MixedSpace
from bayesguard.threat.tabular.space import BUDGET_TOLERANCE
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import FloatArray

MAX_CONCURRENT_SEARCHES = 50
MAX_COST_LIMIT_COUNT = 5  # besides 0
MAX_CONTEXT_COUNT = 3  # in which each part is searched again
MIN_PART_QUERIES = 100  # fewer cost limits are used if a search of one part would get fewer queries
MAX_PART_CHARACTERS = 2_000_000  # that the model reads during one search of one part
PADDING_RATIOS = (0, 1, 4)  # of the first paddings' length to the text's; 0 is one copy

Result = TypeVar("Result")
SearchStep = Generator[MixedRows, FloatArray, Result]


class MixedSearchSolver:
    """Searches the unresolved rows, using only the model's scores."""

    name = "search"

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, MixedSpace)

    def solve_rows(self, state: AttackState) -> None:
        space = state.space
        assert isinstance(space, MixedSpace)
        row_indices = state.get_unresolved_indices()
        parts_by_class = {
            class_index: create_parts(state.problem, space, class_index)
            for class_index in np.unique(state.class_indices[row_indices]).tolist()
        }

        def create_search(row_index: int) -> RowSearch:
            parts = parts_by_class[state.class_indices[row_index]]
            query_limit = state.remaining_queries[row_index] - 1  # one is for `submit_candidates`
            query_limit = min(query_limit, (state.problem.max_search_queries or np.inf) * len(parts))
            return _AllocationSearch(space, state.goal, state.X[[row_index]], parts, query_limit).run()

        searches = ((row_index, create_search(row_index)) for row_index in row_indices)
        run_searches(state, searches, self.name, MAX_CONCURRENT_SEARCHES)


class _Candidate(NamedTuple):
    """A feasible edited row of shape (1, column_count)."""

    row: MixedRows
    cost: float
    margin: float


class _AllocationSearch:
    """The search for one `row` of shape (1, column_count), with at most `query_limit` queries."""

    def __init__(
        self, space: MixedSpace, goal: Goal, row: MixedRows, parts: list[RowPart], query_limit: float
    ) -> None:
        self.space = space
        self.goal = goal
        self.row = row
        self.parts = parts
        self.best = _Candidate(row, 0.0, -np.inf)
        self.candidates: list[_Candidate] = []

        query_share = query_limit / max(len(parts), 1)
        self.cost_limits = _choose_cost_limits(
            space, int(np.clip(query_share / MIN_PART_QUERIES, 1, MAX_COST_LIMIT_COUNT))
        )
        self.remaining_queries = query_limit
        self.remaining_searches = len(parts) + sum(
            _is_affordable(part, limit) for part in parts for limit in self.cost_limits
        )
        character_count = sum(len(space.get_texts(row, index)[0]) for index in space.text_indices)
        self.max_part_queries = max(MAX_PART_CHARACTERS / (character_count + 1), MIN_PART_QUERIES)

    def run(self) -> RowSearch:
        yield from self._pad_texts()
        options: list[list[_Candidate]] = [[] for _ in self.parts]
        for cost_limit in self.cost_limits:
            for part, part_options in zip(self.parts, options, strict=True):
                if self._can_improve(cost_limit):
                    part_options += yield from self._search_part(part, self.row, cost_limit)
            if self._can_improve(cost_limit):
                yield from self._combine_options(options)
        for part in self.parts:
            for context, context_cost in self._select_contexts(part):
                if not self._has_evasion:
                    yield from self._search_part(part, context, max(self.space.budget - context_cost, 0))
        return self.best.row[0] if self._has_evasion or self.goal == "worst" else None

    @property
    def _has_evasion(self) -> bool:
        return self.goal != "worst" and self.best.margin > 0

    def _pad_texts(self) -> SearchStep[None]:
        """Pad all texts at once if that is free, which evades most models in a few queries."""
        parts = [part for part in self.parts if isinstance(part, TextPart) and part.has_free_padding]
        for length_ratio in PADDING_RATIOS if parts else ():
            if self._has_evasion:
                return
            rows = self.row.repeat(PADDING_CHOICE_COUNT, 0)
            for part in parts:
                rows = part.write_candidates(rows, part.create_padded_texts(self.row, length_ratio))
            margins = yield from self._query_margins(rows)
            self._record_candidates(rows[[margins.argmax()]], margins[[margins.argmax()]])

    def _select_contexts(self, part: RowPart) -> list[tuple[MixedRows, float]]:
        """Return the best rows so far with `part` reverted, and their costs, if they leave a budget for `part`."""
        contexts: dict[tuple[object, ...], tuple[MixedRows, float]] = {}
        for candidate in sorted(self.candidates, key=lambda candidate: -candidate.margin):
            if len(contexts) == MAX_CONTEXT_COUNT or self._has_evasion:
                break
            context = _copy_part(part, self.row, candidate.row)
            edits = tuple(self.space.extract_edits(np.arange(1), self.row, context).tolist())
            if edits and edits not in contexts:
                cost = self.space.compute_feasible_cost(self.row, context)[0]
                if _is_affordable(part, self.space.budget - cost):
                    contexts[edits] = (context, cost)
        return list(contexts.values())

    def _can_improve(self, cost: float) -> bool:
        """Return whether a candidate of this cost could replace the best one."""
        return not self._has_evasion or (self.goal == "cheapest" and cost < self.best.cost)

    def _search_part(
        self, part: RowPart, context: MixedRows, cost_limit: float
    ) -> SearchStep[list[_Candidate]]:
        """Edit one part of `context`, in which it is unedited, and return the best result, if there is one."""
        if not _is_affordable(part, cost_limit) or self.remaining_queries <= 0:
            return []
        query_share = np.ceil(self.remaining_queries / max(self.remaining_searches, 1))
        reserved_queries = self.remaining_queries - query_share if np.isfinite(query_share) else 0
        self.remaining_searches -= 1
        search = part.create_search(self.row, cost_limit, min(query_share, self.max_part_queries))
        max_cost = cost_limit * (1 + BUDGET_TOLERANCE)
        # A search that finds no evasion returns nothing, so its best row is kept here.
        best_rows = context[:0]
        best_margins: FloatArray = np.zeros(0)
        try:
            candidates = next(search)
            while True:
                margins = np.full(len(candidates), -np.inf)
                if len(candidates) and self.remaining_queries > reserved_queries:
                    rows = part.write_candidates(context.repeat(len(candidates), 0), candidates)
                    costs = part.compute_costs(self.row, candidates)
                    self.remaining_queries -= np.isfinite(costs).sum()  # a single word is not a whole text
                    margins = yield rows
                    feasible_margins = np.where(costs <= max_cost, margins, -np.inf)
                    if feasible_margins.max() > best_margins.max(initial=-np.inf):
                        best_rows = rows[[feasible_margins.argmax()]]
                        best_margins = margins[[feasible_margins.argmax()]]
                candidates = search.send(margins)
        except StopIteration as stop:
            if stop.value is not None and self.goal != "worst":
                best_rows = part.write_candidates(context, np.array([stop.value], object))
                best_margins = np.array([best_margins.max(initial=MIN_POSITIVE_VALUE)])
        return self._record_candidates(best_rows, best_margins)

    def _combine_options(self, options: list[list[_Candidate]]) -> SearchStep[None]:
        """Evaluate combinations of one option per part, extending only those that no cheaper one outperforms."""
        front: list[_Candidate] = []
        for part, part_options in zip(self.parts, options, strict=True):
            combinations = [
                _copy_part(part, option.row, candidate.row)
                for candidate in front
                for option in part_options
                if candidate.cost + option.cost <= self.space.cost_limit
            ]
            if combinations:
                rows = np.concatenate(combinations)
                margins = yield from self._query_margins(rows)
                front += self._record_candidates(rows, margins)
            front = _select_pareto_front(front + part_options)

    def _query_margins(self, rows: MixedRows) -> SearchStep[FloatArray]:
        self.remaining_queries = max(self.remaining_queries - len(rows), 0)
        return (yield rows)

    def _record_candidates(self, rows: MixedRows, margins: FloatArray) -> list[_Candidate]:
        """Update the best candidate, and return those of `rows` that are feasible."""
        if not len(rows):
            return []
        costs = self.space.compute_feasible_cost(self.row.repeat(len(rows), 0), rows)
        candidates = [_Candidate(rows[[i]], costs[i], margins[i]) for i in np.flatnonzero(np.isfinite(costs))]
        self.candidates += candidates
        self.best = max([self.best, *candidates], key=self._compute_rank)
        return candidates

    def _compute_rank(self, candidate: _Candidate) -> tuple[bool, float]:
        is_evasion = self.goal != "worst" and candidate.margin > 0
        return is_evasion, -candidate.cost if is_evasion else candidate.margin


def _choose_cost_limits(space: MixedSpace, limit_count: int) -> list[float]:
    """Return 0 and at most `limit_count` ascending limits, from the cheapest paid edit to the budget."""
    table = space.table
    costs = [cost for text_space in space.text_spaces.values() for cost in text_space.costs.values()]
    costs += table.switch_cost[table.is_mutable].tolist()
    if table.unit_cost.any():
        costs.append(space.budget / limit_count)
    step = min((cost for cost in costs if 0 < cost <= space.cost_limit), default=np.inf)
    if step == np.inf:
        return [0.0]
    multiples = np.linspace(1, space.cost_limit // step, limit_count).round()[:-1]
    return np.unique([0.0, *np.minimum(step * multiples, space.budget), space.budget]).tolist()


def _is_affordable(part: RowPart, cost_limit: float) -> bool:
    return part.min_cost <= cost_limit * (1 + BUDGET_TOLERANCE)


def _copy_part(part: RowPart, source: MixedRows, destination: MixedRows) -> MixedRows:
    """Return a copy of `destination` with the cells of `part` from `source`."""
    row = destination.copy()
    row[:, part.column_indices] = source[:, part.column_indices]
    return row


def _select_pareto_front(candidates: list[_Candidate]) -> list[_Candidate]:
    front: list[_Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: (candidate.cost, -candidate.margin)):
        if not front or candidate.margin > front[-1].margin:
            front.append(candidate)
    return front

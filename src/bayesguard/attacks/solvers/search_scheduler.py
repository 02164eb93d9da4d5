"""Runs one black-box search per row concurrently, so that the searches share calls to the model."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesguard.attacks.state import AttackState
from bayesguard.threat.base import EncodedRows
from bayesguard.utils.typing import FloatArray

# A search yields candidates, is sent their margins, and returns its best encoded row or None.
RowSearch = Generator[EncodedRows, FloatArray, FloatArray | str | None]


class _Query(NamedTuple):
    """A suspended search, and the candidates whose margins it is waiting for."""

    search: RowSearch
    candidates: EncodedRows


def run_searches(
    state: AttackState, searches: Iterable[tuple[int, RowSearch]], solver_name: str, max_concurrent: int
) -> None:
    """Run the searches to completion, and submit the rows that they return.

    Parameters
    ----------
    state : AttackState
    searches : iterable of (row index, search)
        Consumed lazily.
    solver_name : str
    max_concurrent : int
        Number of searches whose candidates are held in memory and evaluated together.
    """
    unstarted = iter(searches)
    queries: dict[int, _Query] = {}
    best_rows: dict[int, FloatArray | str] = {}

    def advance_search(row_index: int, search: RowSearch, margins: FloatArray | None) -> None:
        try:
            queries[row_index] = _Query(search, next(search) if margins is None else search.send(margins))
        except StopIteration as stop:
            if stop.value is not None:
                best_rows[row_index] = stop.value

    while (new_searches := list(islice(unstarted, max_concurrent - len(queries)))) or queries:
        for row_index, search in new_searches:
            advance_search(row_index, search, None)
        current_queries = queries.copy()
        queries.clear()
        for (row_index, query), margins in zip(
            current_queries.items(), _evaluate_queries(state, current_queries), strict=True
        ):
            advance_search(row_index, query.search, margins)
    if best_rows:
        X_adv = np.array(list(best_rows.values()), dtype=state.X.dtype)
        state.submit_candidates(np.array(list(best_rows)), X_adv, solver_name)


def _evaluate_queries(state: AttackState, queries: dict[int, _Query]) -> list[FloatArray]:
    """Return the margins for each query, from one call to the model; -inf beyond a row's query limit."""
    # One query per row is reserved for `submit_candidates`.
    allowed_candidates = [
        query.candidates[: int(np.clip(state.remaining_queries[row_index] - 1, 0, len(query.candidates)))]
        for row_index, query in queries.items()
    ]
    sizes = [len(candidates) for candidates in allowed_candidates]
    all_margins: FloatArray = np.zeros(0)
    if sum(sizes):
        all_margins = state.query_margins(np.repeat(list(queries), sizes), np.concatenate(allowed_candidates))
    margins_by_query = np.split(all_margins, np.cumsum(sizes))[: len(queries)]
    return [
        np.append(margins, np.full(len(query.candidates) - len(margins), -np.inf))
        for query, margins in zip(queries.values(), margins_by_query, strict=True)
    ]

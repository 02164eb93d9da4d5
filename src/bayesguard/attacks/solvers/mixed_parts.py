"""The parts of a mixed row that are searched separately: each text column, and all other columns together."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.search_scheduler import RowSearch
from bayesguard.attacks.solvers.tabular_search import MIN_PROBES, BeamSearch
from bayesguard.attacks.solvers.text_search import get_search_limits, search_text
from bayesguard.attacks.text.additions import Additions
from bayesguard.attacks.text.evaluator import ScriptEvaluator
from bayesguard.data.containers.text import TextArray
from bayesguard.models.text_columns import get_column_vocabulary
from bayesguard.threat.base import EncodedRows
from bayesguard.threat.mixed.space import MixedRows, MixedSpace
from bayesguard.threat.tabular.space import BUDGET_TOLERANCE
from bayesguard.threat.text.operators import PADDING
from bayesguard.threat.text.script import EditedText
from bayesguard.threat.text.words import MAX_TEXT_LENGTH
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import FloatArray, IndexArray

PADDING_CHOICE_COUNT = 2  # the best reference text, and the best words
MAX_PROBES = 64  # per round; fewer than for a table, because the model reads the texts again for each


class RowPart(Protocol):
    """Some columns of a mixed row, and the search that edits them."""

    @property
    def column_indices(self) -> IndexArray:
        """The columns that the search may change."""

    @property
    def min_cost(self) -> float:
        """No change of these columns costs less."""

    def create_search(self, row: MixedRows, cost_limit: float, query_limit: float) -> RowSearch:
        """Return a search with the problem's goal, from one unedited row of shape (1, column_count)."""

    def compute_costs(self, row: MixedRows, candidates: EncodedRows) -> FloatArray:
        """Return the cost of each of the search's candidates; inf for a probe that is not feasible."""

    def write_candidates(self, rows: MixedRows, candidates: EncodedRows) -> MixedRows:
        """Return a copy of `rows` in which each has this part of the search's corresponding candidate."""


@dataclass
class TextPart:
    """One mutable text column, with the words and paddings that the search tries."""

    space: MixedSpace
    problem: Problem
    column_index: int
    additions: Additions

    @property
    def column_indices(self) -> IndexArray:
        return np.array([self.column_index])

    @property
    def min_cost(self) -> float:
        return min(self.space.text_spaces[self.column_index].costs.values(), default=np.inf)

    @property
    def has_free_padding(self) -> bool:
        """Whether padding costs 0."""
        return PADDING in self.space.text_spaces[self.column_index].free_operators

    def create_padded_texts(self, row: MixedRows, length_ratio: int) -> TextArray:
        """Return the text of `row` with each of the best paddings, repeated to `length_ratio` times its length."""
        text_space = self.space.text_spaces[self.column_index]
        (text,) = self.space.get_texts(row, self.column_index)
        source = text_space.parse_text(text)
        texts = np.array([text] * PADDING_CHOICE_COUNT, dtype=object)
        for index, padding in enumerate(self.additions.paddings[:PADDING_CHOICE_COUNT]):
            repeated = " ".join([padding] * max(length_ratio * len(text) // len(padding), 1))
            if len(text) + len(repeated) < MAX_TEXT_LENGTH:
                texts[index] = text_space.edit_text(source, [PADDING.create_edit(repeated)])
        return texts

    def create_search(self, row: MixedRows, cost_limit: float, query_limit: float) -> RowSearch:
        text_space = self.space.text_spaces[self.column_index]
        (text,) = self.space.get_texts(row, self.column_index)
        limits = get_search_limits(self.problem)
        limits = replace(limits, query_count=min(limits.query_count, query_limit))
        evaluator = ScriptEvaluator(text_space, self.problem.goal, text, limits)
        return search_text(evaluator, self.additions, cost_limit=cost_limit * (1 + BUDGET_TOLERANCE))

    def compute_costs(self, row: MixedRows, candidates: TextArray) -> FloatArray:
        return np.array([text.cost if isinstance(text, EditedText) else np.inf for text in candidates])

    def write_candidates(self, rows: MixedRows, candidates: TextArray) -> MixedRows:
        return self.space.combine_rows(rows, texts={self.column_index: candidates})


@dataclass
class TablePart:
    """The columns that do not hold text, with the rows from which the search copies values."""

    space: MixedSpace
    problem: Problem
    examples: FloatArray

    @property
    def column_indices(self) -> IndexArray:
        return self.space.other_indices

    @property
    def min_cost(self) -> float:
        table = self.space.table
        return max(table.fixed_cost[table.is_mutable].min(), MIN_POSITIVE_VALUE)

    def create_search(self, row: MixedRows, cost_limit: float, query_limit: float) -> RowSearch:
        table = self.space.table.replace_budget(cost_limit)
        probe_count = int(np.clip(query_limit / 4, MIN_PROBES, MAX_PROBES))
        return BeamSearch(self.problem, table, self.space.get_matrix(row), self.examples, probe_count).run()

    def compute_costs(self, row: MixedRows, candidates: FloatArray) -> FloatArray:
        originals = self.space.get_matrix(row).repeat(len(candidates), 0)
        return self.space.table.compute_feasible_cost(originals, candidates)

    def write_candidates(self, rows: MixedRows, candidates: FloatArray) -> MixedRows:
        return self.space.combine_rows(rows, candidates)


def create_parts(problem: Problem, space: MixedSpace, class_index: int) -> list[RowPart]:
    """Return the mutable parts for the rows of one class. They depend on no attacked row."""

    def compute_margins(rows: MixedRows) -> FloatArray:
        scores = problem.target_model.compute_scores(space.decode_rows(rows))
        return problem.criterion.compute_margins(scores, np.full(len(rows), class_index))

    reference = np.zeros((0, space.column_count), object)
    if problem.reference is not None:
        reference = space.encode_rows(problem.reference)
    examples = reference
    context = None
    if problem.is_white_box and len(reference):
        margins = compute_margins(reference)
        examples = reference[margins > 0]
        context = space.clear_texts(reference[[np.abs(margins).argmin()]])
    elif problem.is_white_box:
        with suppress(ValueError, IndexError):  # the model may reject an artificial row
            artificial_row = _create_artificial_row(space)
            compute_margins(artificial_row)
            context = artificial_row

    def create_text_part(index: int) -> TextPart:
        def compute_text_margins(texts: TextArray) -> FloatArray:
            assert context is not None
            return compute_margins(space.combine_rows(context.repeat(len(texts), 0), texts={index: texts}))

        additions = Additions(
            space.text_spaces[index],
            space.get_texts(reference, index).tolist(),
            get_column_vocabulary(problem.target_model, space.schema, index),
            compute_text_margins,
            replace(get_search_limits(problem), is_white_box=context is not None),
        )
        return TextPart(space, problem, index, additions)

    parts: list[RowPart] = [create_text_part(index) for index in space.text_spaces]
    if space.table.is_mutable.any():
        parts.append(TablePart(space, problem, space.get_matrix(examples)))
    return parts


def _create_artificial_row(space: MixedSpace) -> MixedRows:
    """Return a row of empty texts, first categories, and the numbers nearest to 1 within their bounds."""
    table = space.table
    values = np.where(table.is_categorical, 0, np.clip(1, table.min_value, table.max_value))
    return space.clear_texts(values[None].astype(object))

"""`TextSpace`: a threat resolved against texts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import islice

import numpy as np

from bayesguard.data.containers.base import EditArray
from bayesguard.data.containers.text import TextArray, convert_to_text_array, restore_text_container
from bayesguard.data.rows import is_text
from bayesguard.threat.base import ColumnDescription, ThreatSpace
from bayesguard.threat.spec import Change, Direction
from bayesguard.threat.text.diff import infer_changes, infer_script
from bayesguard.threat.text.draft import ParsedText
from bayesguard.threat.text.operators import DELETION, INSERTION, OPERATORS, PADDING
from bayesguard.threat.text.operators.base import ALL_WORDS, TextEdit, TextEditOperator
from bayesguard.threat.text.operators.rewrite import RewriteOperator
from bayesguard.threat.text.script import EditedText, replay_script
from bayesguard.threat.text.words import (
    EDIT_WORD_PATTERN,
    MAX_TEXT_LENGTH,
    WORD_PATTERN,
    WordPattern,
    check_text_lengths,
    count_word_changes,
)
from bayesguard.utils.settings import get_non_default_fields
from bayesguard.utils.typing import FloatArray, IndexArray, Rows

MAX_EDIT_COUNT = 100
COST_TOLERANCE = 1e-9  # relative; absorbs rounding in a sum of fractional costs
# The fields of `Threat` that apply.
TEXT_SETTINGS = ("budget", "malicious", "mutable", "frozen", "direction", "text_edits", "synonyms")


@dataclass
class TextSpace(ThreatSpace):
    """The edits that the attacker may apply to a text. Encoded rows are an object array of strings.

    The cost of an `EditedText` comes from replaying its script. Any other string must be the result of
    deletions and insertions alone. Without `text_edits`, costs depend only on word counts, so word order and
    punctuation are free, and changing the case of a word costs one deletion and one insertion.

    Parameters
    ----------
    threat : Threat
        Its `mutable` and `frozen` list words, in any letter case.
    """

    def __post_init__(self) -> None:
        for setting in get_non_default_fields(self.threat):
            if setting not in TEXT_SETTINGS:
                raise ValueError(
                    f"X holds texts, in which the attacker edits words, so {setting} cannot apply."
                )
        for word, change in self.threat.changes.items():
            if replace(change, direction=None) != Change():
                raise ValueError(
                    f"The word {word!r} takes a direction only, not {change!r}: each word is one edit."
                )
        for word in (*self.threat.changes, *self.threat.frozen):
            if not isinstance(word, str) or not self.word_pattern.fullmatch(word):
                raise ValueError(
                    f"X holds texts, so mutable and frozen must list single words, not {word!r}. "
                    "With text_edits, a word of a script without spaces is one character."
                )
        if self.max_edit_count > MAX_EDIT_COUNT:
            raise ValueError(
                f"A budget of {self.budget:g} allows {self.max_edit_count} edits, above the limit of {MAX_EDIT_COUNT}."
            )

    @property
    def cost_limit(self) -> float:
        return self.budget * (1 + COST_TOLERANCE)

    @property
    def cost_quantum(self) -> float:
        """The greatest common divisor of the costs; 0 if an edit is free, as an evasion may then cost 0."""
        if self.has_free_edits:
            return 0.0
        costs = [Fraction(str(cost)) for cost in self.costs.values()] or [Fraction(1)]
        denominator = math.lcm(*(cost.denominator for cost in costs))
        return math.gcd(*(int(cost * denominator) for cost in costs)) / denominator

    @property
    def column_count(self) -> int:
        return 1

    @property
    def is_dense_table(self) -> bool:
        return False

    @cached_property
    def costs(self) -> dict[str, float]:
        """The cost of each operator that the attacker may use, by name."""
        return self.threat.text_edit_costs

    @property
    def max_edit_count(self) -> int:
        """The largest number of edits of positive cost that fit in the budget."""
        return max((int(self.cost_limit / cost) for cost in self.costs.values() if cost), default=0)

    @cached_property
    def operators(self) -> tuple[TextEditOperator, ...]:
        """The operators that the attacker may use, in the order of the registry."""
        return tuple(self._bound_operators[name] for name in self.costs)

    @property
    def free_operators(self) -> tuple[TextEditOperator, ...]:
        """The operators of cost 0, which apply any number of times."""
        return tuple(operator for operator in self.operators if self.costs[operator.name] == 0)

    @property
    def affordable_operators(self) -> tuple[TextEditOperator, ...]:
        """The operators of which one edit fits in the budget."""
        return tuple(operator for operator in self.operators if self.costs[operator.name] <= self.cost_limit)

    @property
    def has_free_edits(self) -> bool:
        """Whether an operator has cost 0."""
        return bool(self.free_operators)

    @property
    def word_pattern(self) -> WordPattern:
        """The definition of a word under this threat."""
        return WORD_PATTERN if self.threat.text_edits is None else EDIT_WORD_PATTERN

    @cached_property
    def _bound_operators(self) -> dict[str, TextEditOperator]:
        """Every operator, allowed or not, with this threat's settings."""
        return {name: operator.bind_settings(self.threat) for name, operator in OPERATORS.items()}

    @cached_property
    def word_directions(self) -> dict[str, Direction | None]:
        """The direction of each word that the threat lists, in lower case; None if the word is frozen."""
        directions: dict[str, Direction | None] = {
            str(word).lower(): change.direction or self.threat.direction or "both"
            for word, change in self.threat.changes.items()
        }
        return directions | {str(word).lower(): None for word in self.threat.frozen}

    @cached_property
    def _default_direction(self) -> Direction | None:
        """The direction of every word that the threat does not list."""
        return (self.threat.direction or "both") if self.threat.mutable is None else None

    def is_allowed(self, operator: TextEditOperator, word: str) -> bool:
        """Return whether the threat has `operator`, and lets it edit `word`, which must be in lower case."""
        return operator.name in self.costs and self._is_permitted(word, operator.direction)

    def can_insert(self, word: str) -> bool:
        """Return whether the threat allows inserting `word`, which must be in lower case."""
        return self.is_allowed(INSERTION, word)

    def can_delete(self, word: str) -> bool:
        """Return whether the threat allows deleting `word`, which must be in lower case."""
        return self.is_allowed(DELETION, word)

    def can_pad(self, word: str) -> bool:
        """Return whether a padding may contain `word`, which must be in lower case."""
        return self.is_allowed(PADDING, word)

    def can_rewrite(self, word: str) -> bool:
        """Return whether some operator may give `word`, which must be in lower case, a new spelling."""
        return any(
            isinstance(operator, RewriteOperator) and self.is_allowed(operator, word)
            for operator in self.operators
        )

    def split_words(self, text: str) -> list[str]:
        """Return the words of `text` under this threat, in lower case."""
        return [word.lower() for word in self.word_pattern.findall(text)]

    def parse_text(self, text: str | ParsedText) -> ParsedText:
        """Return `text` split into words. The methods that edit a text are faster on the result."""
        return text if isinstance(text, ParsedText) else ParsedText(text, self.word_pattern)

    def generate_edits(
        self, text: str | ParsedText, vocabulary: Sequence[str], max_per_operator: int
    ) -> dict[TextEdit, float]:
        """Propose the single edits of `text` that the threat allows; of a rewrite, only the strongest variant.

        Parameters
        ----------
        text : str or ParsedText
            The unedited text.
        vocabulary : sequence of str
            Words that may help the attacker, the most useful first.
        max_per_operator : int
            Number of each operator's most promising edits to keep.

        Returns
        -------
        dict of TextEdit to float
            How many times each edit can be applied to `text`; inf if there is no limit.
        """
        source = self.parse_text(text)
        repeat_limits: dict[TextEdit, float] = {}
        for operator in self.affordable_operators:
            proposals = operator.generate_edits(source, vocabulary)
            allowed = (
                (edit, limit) for edit, limit in proposals if self.is_allowed(operator, edit.word.lower())
            )
            repeat_limits.update(islice(allowed, max_per_operator))
        return repeat_limits

    def generate_word_edits(self, text: str | ParsedText, word: str, max_per_operator: int) -> list[TextEdit]:
        """Return each operator's `max_per_operator` strongest allowed edits of the lower-case `word` of `text`."""
        source = self.parse_text(text)
        return [
            edit
            for operator in self.affordable_operators
            if self.is_allowed(operator, word)
            for edit in operator.generate_word_edits(source, word, max_per_operator)
        ]

    def generate_free_scripts(self) -> list[tuple[TextEdit, ...]]:
        """Return scripts that rewrite every word of any text at no cost: single operators, then compositions."""
        operators = [operator for operator in self.free_operators if isinstance(operator, RewriteOperator)]
        scripts: list[tuple[TextEdit, ...]] = [
            (operator.create_edit(ALL_WORDS, variant=variant),)
            for variant in range(max((operator.style_count for operator in operators), default=0))
            for operator in operators
            if variant < operator.style_count
        ]
        strongest_edits = tuple(operator.create_edit(ALL_WORDS) for operator in operators)
        return scripts + [strongest_edits[:count] for count in range(2, len(operators) + 1)]

    def edit_text(self, text: str | ParsedText, edits: Iterable[TextEdit]) -> EditedText:
        """Return `text` with `edits` applied, whether or not the threat allows them. The result carries them."""
        edits = tuple(edits)
        replayed_text, cost, is_allowed = self._replay_script(text, edits)
        edited = EditedText(replayed_text)
        edited.edits = edits
        edited.cost = cost if is_allowed else math.inf
        return edited

    def align_rows(self, X: Rows) -> Rows:
        if len(X) and not is_text(X):
            raise ValueError(f"X must hold texts, one string per row, but this {type(X).__name__} does not.")
        return X

    def encode_rows(self, X: Rows) -> TextArray:
        texts = convert_to_text_array(self.align_rows(X))
        check_text_lengths(texts)
        return texts

    def decode_rows(self, encoded: TextArray) -> list[str]:
        return list(map(str, encoded))

    def extract_edits(self, row_indices: IndexArray, X: TextArray, X_adv: TextArray) -> EditArray:
        texts = np.array(self.decode_rows(X_adv), dtype=object)
        return np.rec.fromarrays([row_indices, texts], [("row", int), ("text", object)])

    def apply_edits(self, X: Rows, edits: list[EditArray]) -> Rows:
        texts = self.encode_rows(X)
        for batch in edits:
            texts[batch["row"]] = batch["text"]
        return restore_text_container(X, texts)

    def validate_clean_rows(self, X: Rows) -> None:
        """Do nothing: a threat on texts has no relations."""

    def find_lossy_rows(
        self, X: Rows, encoded: TextArray, *, keeps_stored_zeros: bool
    ) -> dict[str, IndexArray]:
        return {}

    def compute_cost(self, X: TextArray, X_adv: TextArray) -> FloatArray:
        return np.array([self._price_change(*pair)[0] for pair in zip(X, X_adv, strict=True)], float)

    def compute_feasible_cost(self, X: TextArray, X_adv: TextArray) -> FloatArray:
        prices = (self._price_change(*pair) for pair in zip(X, X_adv, strict=True))
        costs = np.array([cost if is_allowed else np.inf for cost, is_allowed in prices], float)
        return np.where(costs <= self.cost_limit, costs, np.inf)

    def has_feasible_edit(self, X: TextArray) -> bool:
        directions = {self._default_direction, *self.word_directions.values()}
        return any(directions & {"both", operator.direction} for operator in self.affordable_operators)

    def list_changes(self, row: str, row_adv: str) -> list[str]:
        if self.threat.text_edits is None:
            count_changes = count_word_changes(self.split_words(row), self.split_words(row_adv))
            edits = [
                (INSERTION if change > 0 else DELETION).create_edit(word)
                for word, change in count_changes.items()
            ]
        else:
            edits = infer_changes(row, row_adv, self.operators)
        other_edits = [edit for edit in edits if edit.operator_name != INSERTION.name]
        added_count = len(edits) - len(other_edits)
        insertion_cost = added_count * self.costs.get(INSERTION.name, math.inf)
        is_padded = (
            added_count > 0 and PADDING.name in self.costs and self.costs[PADDING.name] <= insertion_cost
        )
        changes = [
            f"{OPERATORS[edit.operator_name].verb} {edit.word}"
            for edit in (other_edits if is_padded else edits)
        ]
        return [*changes, PADDING.verb] if is_padded else changes

    def describe_columns(self) -> list[ColumnDescription]:
        """Describe each mutable word, and with `text_edits` each operator, as a column of kind "text edit"."""
        directions = self.word_directions | {"any other word": self._default_direction}
        word_cost = min((cost for cost in self.costs.values() if cost), default=0.0)
        descriptions = [
            ColumnDescription(column=word, kind="word", cost=word_cost, direction=direction)
            for word, direction in directions.items()
            if direction is not None
        ]
        if self.threat.text_edits is not None:
            descriptions += [
                ColumnDescription(
                    column=name, kind="text edit", cost=cost, direction=OPERATORS[name].direction
                )
                for name, cost in self.costs.items()
            ]
        return descriptions

    def _is_permitted(self, word: str, direction: Direction) -> bool:
        return self.word_directions.get(word, self._default_direction) in ("both", direction)

    def _price_change(self, text: str, edited: str) -> tuple[float, bool]:
        """Return the cost of turning `text` into `edited`, and whether the threat allows it at some budget."""
        if edited == text:
            return 0.0, True
        if self.threat.text_edits is None:
            return self._price_word_counts(text, edited)
        source = self.parse_text(text)
        if isinstance(edited, EditedText):
            replayed_text, cost, is_allowed = self._replay_script(source, edited.edits)
            if replayed_text == edited:
                return cost, is_allowed
        replayed_text, cost, is_allowed = self._replay_script(source, infer_script(source, edited))
        return cost, is_allowed and _normalise_spaces(replayed_text) == _normalise_spaces(edited)

    def _replay_script(self, text: str | ParsedText, edits: Sequence[TextEdit]) -> tuple[str, float, bool]:
        """Return the edited text, the cost, and whether the threat allows every edit."""
        replay = replay_script(self.parse_text(text), edits, self._bound_operators, self._is_permitted)
        listed_words = (word for word in replay.replacements if word in self.word_directions)
        is_valid = replay.is_valid and all(self._is_permitted(word, "up") for word in listed_words)
        cost, has_operators = self._sum_costs(replay.charge_counts)
        return replay.text, cost, is_valid and has_operators and len(replay.text) <= MAX_TEXT_LENGTH

    def _price_word_counts(self, text: str, edited: str) -> tuple[float, bool]:
        """Price `edited` as deletions and insertions, distinguishing letter case."""
        count_changes = count_word_changes(WORD_PATTERN.findall(text), WORD_PATTERN.findall(edited))
        charge_counts = {
            INSERTION.name: sum(change for change in count_changes.values() if change > 0),
            DELETION.name: sum(-change for change in count_changes.values() if change < 0),
        }
        cost, is_allowed = self._sum_costs(charge_counts)
        for word, change in count_changes.items():
            is_allowed &= self._is_permitted(word.lower(), "up" if change > 0 else "down")
        return cost, is_allowed

    def _sum_costs(self, charge_counts: dict[str, int]) -> tuple[float, bool]:
        """Return the total cost, and whether the threat has each charged operator. Others cost their default."""
        cost = math.fsum(
            count * self.costs.get(name, OPERATORS[name].default_cost)
            for name, count in charge_counts.items()
        )
        return cost, all(name in self.costs for name, count in charge_counts.items() if count)


def _normalise_spaces(text: str) -> list[str]:
    """Return the parts of `text` between spaces, whose number deletions and insertions leave open."""
    return [part for part in text.split(" ") if part]

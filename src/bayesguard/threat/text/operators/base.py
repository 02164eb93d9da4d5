"""The interface of a text edit operator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from bayesguard.threat.text.draft import NO_OFFSET, Draft, ParsedText

ALL_WORDS = ""  # as `TextEdit.word` of a rewriting operator: every word that the threat allows

EditDirection = Literal["up", "down"]
# Whether the threat's `mutable`, `frozen` and `direction` let a lower-case word change in a direction.
Permission = Callable[[str, EditDirection], bool]


class OperatorSettings(Protocol):
    """The fields of `Threat` that operators read."""

    @property
    def synonyms(self) -> Mapping[str, Sequence[str]] | None: ...


class TextEdit(NamedTuple):
    """One application of an operator. It refers to the unedited text, so any edits can be combined.

    Parameters
    ----------
    word : str
        The word that is edited or inserted, the text of a padding, or `ALL_WORDS`.
    operator_name : str
        The key of the operator in `OPERATORS`.
    replacement : str, default=""
        The new spelling, for a rewriting operator. If empty, `variant` selects it.
    variant : int, default=0
        Index into the operator's variants of each occurrence; the last variant if there are fewer.
    offset : int, default=-1
        Where in the unedited text the one edited occurrence starts, or text is added. With -1, a rewrite
        applies to all occurrences, a deletion to the first, and added text is appended.
    """

    word: str
    operator_name: str
    replacement: str = ""
    variant: int = 0
    offset: int = NO_OFFSET


class Outcome(NamedTuple):
    """How many times an operator's cost is charged for its edits, and whether all are valid and permitted."""

    charge_count: int
    is_valid: bool


class TextEditOperator(ABC):
    """One kind of change to a text. Instances are immutable.

    The search and the feasibility check work with any operator. An exact solver must prove nothing about a
    space that has an operator which it does not model.

    Attributes
    ----------
    name : str
        Unique key in `OPERATORS`, and the name in `Threat.text_edits`.
    verb : str
        What reports call the edit, as in "add free".
    direction : {"up", "down"}
        Whether an edit raises or lowers the count of its word. The threat must allow that direction.
    default_cost : float
        The cost if `Threat.text_edits` states none.
    """

    name: str
    verb: str
    direction: EditDirection
    default_cost: float

    def bind_settings(self, settings: OperatorSettings) -> TextEditOperator:
        """Return this operator with those of a threat's `settings` that it reads."""
        return self

    def create_edit(
        self, word: str, replacement: str = "", *, variant: int = 0, offset: int = NO_OFFSET
    ) -> TextEdit:
        """Return this operator's edit of `word`. The parameters are the fields of `TextEdit`."""
        return TextEdit(word, self.name, replacement, variant, offset)

    @abstractmethod
    def generate_edits(
        self, source: ParsedText, vocabulary: Sequence[str]
    ) -> Iterator[tuple[TextEdit, float]]:
        """Propose single edits, the most promising first, regardless of what the threat allows.

        Parameters
        ----------
        source : ParsedText
            The unedited text.
        vocabulary : sequence of str
            Words that may help the attacker, the most useful first.

        Yields
        ------
        edit : TextEdit
        repeat_limit : float
            How many times it is useful to apply the edit; inf if there is no limit.
        """

    def generate_word_edits(self, source: ParsedText, word: str, max_count: int) -> list[TextEdit]:
        """Return up to `max_count` edits of the lower-case `word` of `source`, the strongest first."""
        return []

    @abstractmethod
    def apply_edits(self, draft: Draft, edits: Sequence[TextEdit], is_permitted: Permission) -> Outcome:
        """Apply all of a script's edits of this operator. An edit that changes nothing is free.

        Parameters
        ----------
        draft : Draft
            Holds the edits of the operators that come earlier in the registry.
        edits : sequence of TextEdit
        is_permitted : callable
            An edit that it forbids is still applied, and makes the outcome invalid.
        """

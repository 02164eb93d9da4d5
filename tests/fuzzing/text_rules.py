"""The rules of docs/text.md, reimplemented: the edits that a threat allows in one text, and their result."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from fuzzing.characters import classify_character, find_word_spans
from fuzzing.obfuscators import OBFUSCATORS, misspell_word

DEFAULT_COSTS = dict.fromkeys([*OBFUSCATORS, "padding"], 0)
DEFAULT_COSTS |= dict.fromkeys(["misspelling", "synonym", "insertion", "deletion"], 1)
OPERATOR_ORDER = ["synonym", "misspelling", *OBFUSCATORS, "deletion", "insertion", "padding"]
ALL_WORDS = ""
SEED_COUNT = 2**30
MISSPELLING_COUNT = 2  # per word
MAX_DELETION_COUNT = 3  # occurrences of one word


class Edit(NamedTuple):
    """One edit of one cell. Any set of edits of a text composes."""

    column: str
    operator: str  # "value" sets a cell that holds no text
    cost: float
    word: str = ALL_WORDS  # lower case
    argument: object = None  # a seed, a synonym, the added text or the new value
    part_index: int = 0  # the deleted word, or the gap that receives the added text


@dataclass
class TextRules:
    """The part of a threat that applies to one text column."""

    text_edits: dict[str, float] | None  # the cost of each operator
    direction: str | None = None
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    mutable: list[str] | None = None  # lower-case words
    frozen: list[str] = field(default_factory=list)

    @property
    def costs(self):
        """The cost of each operator that `direction` allows."""
        costs = {"insertion": 1, "deletion": 1} if self.text_edits is None else self.text_edits
        return {
            operator: cost
            for operator, cost in costs.items()
            if self.direction in (None, "up" if operator in ("insertion", "padding") else "down")
        }

    def is_mutable(self, word):
        return word.lower() not in self.frozen and (self.mutable is None or word.lower() in self.mutable)

    def find_word_spans(self, text):
        if self.text_edits is None:
            return [match.span() for match in re.finditer(r"\w+", text)]
        return find_word_spans(text)

    def split_text(self, text):
        """Return the gaps (even indices, possibly empty) and the words (odd indices) of `text`."""
        boundaries = [index for span in self.find_word_spans(text) for index in span]
        return [
            text[start:end] for start, end in zip([0, *boundaries], [*boundaries, len(text)], strict=True)
        ]


class TextEditor:
    """Generates and applies the edits of one text."""

    def __init__(self, rules, column, text):
        self.rules = rules
        self.column = column
        self.parts = rules.split_text(text)
        self.occurrences = defaultdict(list)  # part indices of each mutable lower-case word
        for part_index in range(1, len(self.parts), 2):
            if rules.is_mutable(self.parts[part_index]):
                self.occurrences[self.parts[part_index].lower()].append(part_index)
        self.gap_indices = [len(self.parts) - 1]  # the gaps that can receive text
        if rules.text_edits is not None:
            self.gap_indices += [0, *(index for index, part in enumerate(self.parts) if " " in part)]

    def generate_word_edits(self, random):
        """Return edits of each word, except for the respellings of cost 0."""
        costs = self.rules.costs
        edits = []
        for word, part_indices in self.occurrences.items():
            options = [(name, random.randrange(SEED_COUNT), 0) for name in OBFUSCATORS if costs.get(name)]
            options += [("synonym", synonym, 0) for synonym in self.rules.synonyms.get(word, [])]
            options += [("deletion", None, index) for index in part_indices[:MAX_DELETION_COUNT]]
            if classify_character(word[0]) != "P":
                options += [
                    ("misspelling", random.randrange(SEED_COUNT), 0) for _ in range(MISSPELLING_COUNT)
                ]
            edits += [
                Edit(self.column, name, costs[name], word, argument, part_index)
                for name, argument, part_index in options
                if name in costs
            ]
        return edits

    def generate_additions(self, random, operator, texts):
        """Return an edit that adds each of `texts` at a random gap. An insertion adds one of its words."""
        if operator not in self.rules.costs:
            return []
        edits = []
        for text in texts:
            words = self.rules.split_text(text)[1::2]
            mutable_words = list(filter(self.rules.is_mutable, words))
            if operator == "insertion":
                mutable_words = list(filter(_is_insertable, mutable_words))
            if not mutable_words:
                continue
            if operator == "insertion":
                text = random.choice(mutable_words)
            elif mutable_words != words:
                text = " ".join(mutable_words)
            cost = self.rules.costs[operator]
            edits.append(Edit(self.column, operator, cost, "", text, random.choice(self.gap_indices)))
        return edits

    def generate_free_respellings(self, random):
        """Return a random composition of the respellings of cost 0, each applied to every mutable word."""
        probability = random.choice([0.3, 0.6, 1])
        return [
            Edit(self.column, name, 0, ALL_WORDS, random.randrange(SEED_COUNT))
            for name in OBFUSCATORS
            if self.rules.costs.get(name) == 0 and random.random() < probability
        ]

    def apply_edits(self, edits):
        parts = self.parts.copy()
        for edit in sorted(edits, key=lambda edit: OPERATOR_ORDER.index(edit.operator)):
            if edit.operator in ("insertion", "padding"):
                parts[edit.part_index] = self._add_text(parts[edit.part_index], edit)
            elif edit.operator == "deletion":
                parts[edit.part_index] = ""
            else:
                self._rewrite_words(parts, edit)
        for edit in edits:
            if edit.operator in ("deletion", "misspelling", "synonym"):
                for part_index in self.occurrences[edit.word]:
                    self._separate_neighbours(parts, part_index)
        return "".join(parts)

    def _add_text(self, gap, edit):
        if edit.part_index == len(self.parts) - 1:
            return f"{gap} {edit.argument}"
        if edit.part_index == 0:
            return f"{edit.argument} {gap}"
        return gap.replace(" ", f" {edit.argument} ", 1)

    def _rewrite_words(self, parts, edit):
        random = Random(edit.argument)
        for word in [edit.word] if edit.word else self.occurrences:
            for part_index in self.occurrences[word]:
                if edit.operator == "synonym":
                    parts[part_index] = _copy_case(parts[part_index], edit.argument)
                elif edit.operator == "misspelling":  # the same in every occurrence
                    parts[part_index] = misspell_word(Random(edit.argument), parts[part_index])
                else:
                    parts[part_index] = OBFUSCATORS[edit.operator](random, parts[part_index])

    def _separate_neighbours(self, parts, part_index):
        """Insert a space wherever the edit of one word has joined two words."""
        if parts[part_index] == self.parts[part_index]:
            return
        for boundary in (part_index, part_index + 1):
            left = next((parts[index] for index in range(boundary - 1, -1, -1) if parts[index]), " ")
            right = next((parts[index] for index in range(boundary, len(parts)) if parts[index]), " ")
            if classify_character(left[-1]) in "LMI" and classify_character(right[0]) in "LMI":
                parts[boundary - boundary % 2] += " "


def _is_insertable(word):
    """Return whether `word` has no invisible character, and no mark unless its script lacks letter case."""
    classes = set(map(classify_character, word))
    return "I" not in classes and ("M" not in classes or "U" in classes)


def _copy_case(word, synonym):
    if word.istitle():
        return synonym.capitalize()
    return synonym.upper() if word.isupper() else synonym

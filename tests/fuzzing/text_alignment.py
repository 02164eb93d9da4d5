"""A lower bound on the cost of an edited text, from the two strings alone.

It aligns the original with the edited text by dynamic programming. In every vector `costs`, entry `i` is the
lowest cost of producing `edited[:i]` from the part of the original that has been read. The rules are relaxed
where they are expensive to check: any non-ASCII character counts as a look-alike, a spaced word may lack
separators, and the occurrences of a word share the cost of its rewriting.
"""

from collections import Counter
from itertools import combinations

import numpy as np

from fuzzing.characters import classify_character, is_invisible
from fuzzing.obfuscators import DIGITS, OBFUSCATORS, SEPARATORS


def compute_cost_bound(rules, text, edited):
    """Return a lower bound on the cost of turning `text` into `edited`; inf if `rules` forbid it."""
    if edited == text:
        return 0.0
    padding_cost = rules.costs.get("padding", np.inf)  # paid once, for all padding
    options = [(False, 0)] * (padding_cost > 0) + [(True, padding_cost)] * (padding_cost < np.inf)
    return min(TextAlignment(rules, edited, is_padded).align_text(text) + cost for is_padded, cost in options)


class TextAlignment:
    """Alignments with one edited text."""

    def __init__(self, rules, edited, is_padded):
        self.rules = rules
        self.is_padded = is_padded
        self.operator_costs = rules.costs
        self.code_points = np.array(list(map(ord, edited)), int)
        self.is_space = np.array(list(map(str.isspace, edited)), bool)
        self.is_invisible = np.array(list(map(is_invisible, edited)), bool)
        self.is_letter = np.array([classify_character(character) == "L" for character in edited], bool)
        self.is_visible = ~self.is_space & ~self.is_invisible
        self.is_separator = self._match_characters(SEPARATORS)
        self.word_spans = [
            (start, end, rules.is_mutable(edited[start:end])) for start, end in rules.find_word_spans(edited)
        ]

    def align_text(self, text):
        parts = self.rules.split_text(text)
        counts = Counter(word.lower() for word in parts[1::2])
        costs = np.full(len(self.code_points) + 1, np.inf)
        costs[0] = 0
        costs = self._read_additions(costs)
        for part_index, part in enumerate(parts):
            if part_index % 2:
                costs = self._read_word(costs, part, counts[part.lower()])
                continue
            for character in part:
                costs = self._read_gap_character(costs, character)
        return self._read_additions(costs)[-1]

    def _read_gap_character(self, costs, character):
        """Read a character between words. A deletion may remove a space, unless that joins two words."""
        ends = _read_one(costs, self._match_characters(character))
        if character == " " and "deletion" in self.operator_costs:
            is_inside_word = np.r_[False, self.is_letter] & np.r_[self.is_letter, False]
            ends = np.minimum(ends, np.where(is_inside_word, np.inf, costs))
        return self._read_additions(ends) if character.isspace() else ends

    def _read_additions(self, costs):
        """Read inserted words and padding, which whitespace or an end of the text sets off."""
        is_boundary = np.r_[True, self.is_space] | np.r_[self.is_space, True]
        if self.is_padded:
            padded = np.where(is_boundary, costs, np.inf)
            frozen_starts = [start + 1 for start, _, is_mutable in self.word_spans if not is_mutable]
            padded = np.concatenate([np.minimum.accumulate(run) for run in np.split(padded, frozen_starts)])
            costs = np.minimum(costs, np.where(is_boundary, padded, np.inf))
        if "insertion" in self.operator_costs:
            costs = _read_many(costs, self.is_space)
            for start, end, is_mutable in self.word_spans:
                if is_mutable and is_boundary[start] and is_boundary[end]:
                    cost = costs[start] + self.operator_costs["insertion"]
                    while end < len(costs) and cost < costs[end]:
                        costs[end] = cost
                        end += bool(self.is_space[end : end + 1].any())
        return costs

    def _read_word(self, costs, word, occurrence_count):
        if not self.rules.is_mutable(word):
            return self._read_spelling(costs, word, (), np.inf)
        shares = {name: cost / occurrence_count for name, cost in self.operator_costs.items()}
        may_add_space = shares.keys() & {"deletion", "misspelling", "synonym"}
        is_filler = self.is_space & bool(may_add_space)
        costs = _read_many(costs, is_filler)
        spellings = {word: 0}
        if "synonym" in shares:
            for synonym in self.rules.synonyms.get(word.lower(), []):
                spellings = dict.fromkeys([synonym, synonym.upper()], shares["synonym"]) | spellings
        free_names = [name for name in OBFUSCATORS if shares.get(name) == 0]
        paid_names = [name for name in OBFUSCATORS if shares.get(name)]
        options = [costs + self.operator_costs.get("deletion", np.inf)]
        for name_count in range(len(paid_names) + 1):
            for names in combinations(paid_names, name_count):
                for spelling, synonym_cost in spellings.items():
                    operators = [*free_names, *names, *(["case"] if spelling != word else [])]
                    ends = self._read_spelling(costs, spelling, operators, shares.get("misspelling", np.inf))
                    options.append(ends + synonym_cost + sum(shares[name] for name in names))
        return _read_many(np.min(options, axis=0), is_filler)

    def _read_spelling(self, costs, spelling, operators, misspelling_cost):
        """Read `spelling` after the respellings `operators`, with any number of misspellings."""
        is_filler = self.is_invisible & ("invisible" in operators)
        is_inner_filler = is_filler | (self.is_separator & ("spacing" in operators))
        step_costs = np.where(is_inner_filler, 0, np.where(self.is_space, np.inf, misspelling_cost))
        outer_step_costs = step_costs if misspelling_cost < np.inf else np.where(is_filler, 0, np.inf)
        matches = [self._match_respellings(character, operators) for character in spelling]
        rows = [_read_weighted(costs, outer_step_costs)]
        for index, is_match in enumerate(matches):
            row = _read_one(rows[-1], is_match)
            if misspelling_cost < np.inf:
                misspelt = np.minimum(rows[-1], _read_one(rows[-1], ~self.is_space))
                if index:
                    swapped = _read_many(_read_one(rows[-2], is_match), is_inner_filler)
                    misspelt = np.minimum(misspelt, _read_one(swapped, matches[index - 1]))
                row = np.minimum(row, misspelt + misspelling_cost)
            rows.append(_read_weighted(row, outer_step_costs if index == len(matches) - 1 else step_costs))
        return rows[-1]

    def _match_respellings(self, character, operators):
        """Return which characters of the edited text `operators` can produce from `character`."""
        variants = {character}
        if "case" in operators:
            variants |= {character.lower()[0], character.upper()[0]}
        if "digits" in operators:
            variants |= {DIGITS.get(variant, variant) for variant in variants}
        is_match = self._match_characters(variants)
        if "homoglyph" in operators and classify_character(character) in "LUP":
            is_match |= self.is_visible & ((self.code_points > 127) | (not character.isascii()))
        return is_match

    def _match_characters(self, characters):
        return (self.code_points[:, None] == list(map(ord, characters))).any(axis=1)


def _read_one(costs, is_match):
    """Read exactly one character at which `is_match` is true."""
    return np.concatenate([[np.inf], np.where(is_match, costs[:-1], np.inf)])


def _read_many(costs, is_match):
    """Read any number of characters at which `is_match` is true."""
    return _read_weighted(costs, np.where(is_match, 0, np.inf))


def _read_weighted(costs, step_costs):
    """Read any number of characters, each at its entry of `step_costs`."""
    costs = costs.copy()
    stride = 1
    while (
        step_costs < np.inf
    ).any():  # step_costs[i] is the cost of reading `stride` characters from index i
        costs[stride:] = np.minimum(costs[stride:], costs[:-stride] + step_costs)
        step_costs = step_costs[:-stride] + step_costs[stride:]
        stride *= 2
    return costs

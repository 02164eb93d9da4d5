"""A text split into words, and the mutable copy of it on which an edit script is replayed."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict

from bayesguard.threat.text.words import RUN_START_PATTERN, UNSPACED_PATTERN, WordPattern

NO_OFFSET = -1


class ParsedText:
    """A text split into words. Parse a text once to edit it many times.

    Parameters
    ----------
    text : str
    word_pattern : compiled pattern
        The definition of a word.

    Attributes
    ----------
    pieces : list of str
        The words at the odd indices, and the possibly empty gaps around them at the even ones.
    starts : list of int
        The offset of each piece in `text`.
    occurrences : dict of str to list of int
        The indices into `pieces` of each word in lower case, in order of first occurrence.
    """

    def __init__(self, text: str, word_pattern: WordPattern) -> None:
        self.text = text
        self.word_pattern = word_pattern
        self.starts = [0, *(offset for match in word_pattern.finditer(text) for offset in match.span())]
        ends = [*self.starts[1:], len(text)]
        self.pieces = [text[start:end] for start, end in zip(self.starts, ends, strict=True)]
        self.occurrences: dict[str, list[int]] = {}
        for index in range(1, len(self.pieces), 2):
            self.occurrences.setdefault(self.pieces[index].lower(), []).append(index)

    def find_occurrences(self, word: str, offset: int = NO_OFFSET) -> list[int]:
        """Return the piece indices of `word` in any letter case, or only the one that starts at `offset`."""
        indices = self.occurrences.get(word.lower(), [])
        if offset == NO_OFFSET:
            return indices
        position = bisect_left(indices, offset, key=self.starts.__getitem__)
        return [index for index in indices[position : position + 1] if self.starts[index] == offset]

    def get_neighbours(self, index: int) -> tuple[str, str]:
        """Return the characters before and after the word `pieces[index]`; an end of the text is a space."""
        start = self.starts[index]
        end = self.starts[index + 1]
        return self.text[start - 1 : start] or " ", self.text[end : end + 1] or " "


class Draft:
    """The pending changes to a text. No change to a word joins it to a neighbour, or two neighbours.

    Parameters
    ----------
    source : ParsedText

    Attributes
    ----------
    spellings : dict of int to str
        The new spelling of each rewritten word, by piece index.
    replaced_indices, deleted_indices : set of int
        The piece indices of the words that have become other words, and of the deleted ones.
    """

    def __init__(self, source: ParsedText) -> None:
        self.source = source
        self.spellings: dict[int, str] = {}
        self.replaced_indices: set[int] = set()
        self.deleted_indices: set[int] = set()
        self._additions: dict[int, list[str]] = defaultdict(list)

    def get_spelling(self, index: int) -> str:
        """Return the current spelling of the word `source.pieces[index]`."""
        return self.spellings.get(index) or self.source.pieces[index]

    def add_text(self, addition: str, offset: int) -> bool:
        """Add text between whitespace. Return False, and add nothing, unless `offset` is at an end or whitespace."""
        text = self.source.text
        if offset in (NO_OFFSET, len(text)):
            offset = NO_OFFSET
        elif offset != 0 and not (0 < offset < len(text) and text[offset].isspace()):
            return False
        self._additions[offset].append(addition)
        return True

    def render_text(self) -> str:
        """Return the text with all changes applied."""
        pieces = self.source.pieces.copy()
        for index, spelling in self.spellings.items():
            pieces[index] = spelling
        for index in self.replaced_indices:
            pieces[index] = self._separate_replacement(index)
        self._insert_inner_additions(pieces)
        self._delete_words(pieces)
        return " ".join([*self._additions.get(0, ()), "".join(pieces), *self._additions.get(NO_OFFSET, ())])

    def _separate_replacement(self, index: int) -> str:
        """Return the word's new spelling, with a space on each side on which it could join a neighbour."""
        spelling = self.get_spelling(index)
        if RUN_START_PATTERN.match(self.source.pieces[index]) or UNSPACED_PATTERN.fullmatch(spelling):
            return spelling
        prefix, suffix = (
            "" if neighbour.isspace() else " " for neighbour in self.source.get_neighbours(index)
        )
        return prefix + spelling + suffix

    def _insert_inner_additions(self, pieces: list[str]) -> None:
        source = self.source
        offsets_by_gap = defaultdict(list)
        for offset in sorted(offset for offset in self._additions if offset > 0):
            offsets_by_gap[bisect_left(source.starts, offset + 1) - 1].append(offset)
        for index, offsets in offsets_by_gap.items():
            start = source.starts[index]
            gap_end = start + len(pieces[index])
            parts = []
            for offset in offsets:
                parts.append(" ".join([source.text[start:offset], *self._additions[offset]]))
                start = offset
            pieces[index] = "".join(parts) + source.text[start:gap_end]

    def _delete_words(self, pieces: list[str]) -> None:
        last_index = -1  # of the last non-empty piece before the deleted word
        scanned_count = 0
        for index in sorted(self.deleted_indices):
            last_index = next((i for i in range(index - 1, scanned_count - 1, -1) if pieces[i]), last_index)
            scanned_count = index
            pieces[index] = " " if self._separates_neighbours(index) else ""
            if last_index < 0 or pieces[last_index].endswith(" "):  # avoids a leading or doubled space
                pieces[index + 1] = pieces[index + 1].removeprefix(" ")

    def _separates_neighbours(self, index: int) -> bool:
        """Return whether the neighbours of the word `source.pieces[index]` could join without it."""
        before, after = self.source.get_neighbours(index)
        is_run = RUN_START_PATTERN.match(self.source.pieces[index])
        return not (
            is_run or before.isspace() or after.isspace() or UNSPACED_PATTERN.fullmatch(before + after)
        )

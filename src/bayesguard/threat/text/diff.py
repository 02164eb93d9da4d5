"""Explanations of the difference between two plain strings, in time linear in their length."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise

import regex

from bayesguard.threat.text.characters import (
    DIGIT_SUBSTITUTIONS,
    INVISIBLE_CLASS,
    INVISIBLE_PATTERN,
    SEPARATORS,
    get_homoglyph_table,
)
from bayesguard.threat.text.draft import NO_OFFSET, ParsedText
from bayesguard.threat.text.operators import DELETION, INSERTION, OPERATORS
from bayesguard.threat.text.operators.base import TextEdit, TextEditOperator
from bayesguard.threat.text.operators.rewrite import RewriteOperator, SubstitutionOperator
from bayesguard.threat.text.words import EDIT_WORD_PATTERN, count_word_changes

MAX_COMPARED_LENGTH = 40  # a longer word is not recognised when it is spaced out or misspelled
MAX_SPACED_TOKEN_COUNT = 4 * MAX_COMPARED_LENGTH  # with separators and invisible characters
KEY_CACHE_SIZE = 2**14
WHITESPACE_PATTERN = regex.compile(r"\s")
# A word with the invisible characters at its ends, or invisible characters alone.
TOKEN_PATTERN = regex.compile(
    rf"(?V1){INVISIBLE_CLASS}*+(?:{EDIT_WORD_PATTERN.pattern}){INVISIBLE_CLASS}*+|{INVISIBLE_CLASS}++"
)
SEPARATOR_PATTERN = regex.compile(f"[{regex.escape(SEPARATORS)}]")
DIGIT_TABLE = str.maketrans(DIGIT_SUBSTITUTIONS)


def infer_script(source: ParsedText, edited: str) -> list[TextEdit]:
    """Return deletions and insertions that account for the word counts of `edited`, placed by a greedy alignment.

    Only a replay shows whether they produce `edited`.
    """
    edited_words = source.word_pattern.findall(edited)
    surplus = Counter(count_word_changes(source.pieces[1::2], edited_words))
    edits = []
    position = 0
    for index in range(1, len(source.pieces), 2):
        word = source.pieces[index]
        offset = _find_insertion_offset(source, index)
        while position < len(edited_words) and offset is not None:
            edited_word = edited_words[position]
            if edited_word == word or surplus[edited_word] <= 0:
                break
            edits.append(INSERTION.create_edit(edited_word, offset=offset))
            surplus[edited_word] -= 1
            position += 1
        if edited_words[position : position + 1] == [word]:
            position += 1
        else:
            edits.append(DELETION.create_edit(word, offset=source.starts[index]))
            surplus[word] += 1
    return edits + [INSERTION.create_edit(word, offset=NO_OFFSET) for word in edited_words[position:]]


def infer_changes(text: str, edited: str, operators: Sequence[TextEditOperator]) -> list[TextEdit]:
    """Return the likeliest operator for each changed word, for reports. The edits cannot be replayed.

    Parameters
    ----------
    text, edited : str
    operators : sequence of TextEditOperator
        Those that may have replaced a word with another. Respellings are recognised in any case.

    Returns
    -------
    list of TextEdit
        Without repeats, and with words in lower case. Unexplained words are deletions and insertions.
    """
    edited_tokens = _split_tokens(edited)
    original_words = [token for token, _ in _split_tokens(text)]
    count_changes = count_word_changes(original_words, (token for token, _ in edited_tokens))
    words_by_key: dict[str, list[str]] = {}
    for word, change in count_changes.items():
        if change < 0:
            for key in _compute_keys(word):
                words_by_key.setdefault(key, []).append(word)

    spellings = Counter(_join_spaced_words(edited, edited_tokens, words_by_key, original_words))
    spellings.subtract(original_words)
    removed = -spellings
    edits: list[TextEdit] = []
    added = []
    for spelling, count in (+spellings).items():
        letters = SEPARATOR_PATTERN.sub("", spelling) if len(_remove_invisible(spelling)) > 1 else spelling
        candidates = [word for key in _compute_keys(letters) for word in words_by_key.get(key, ())]
        for word in dict.fromkeys(candidates):
            if matched_count := min(count, removed[word]):
                edits += [TextEdit(word.lower(), name) for name in _name_respellings(word, spelling, letters)]
                removed[word] -= matched_count
                count -= matched_count
        if count:
            added.append(spelling)
    edits += _explain_remaining_words(list(+removed), added, operators)
    return list(dict.fromkeys(edits))


def _find_insertion_offset(source: ParsedText, index: int) -> int | None:
    """Return where a word can be inserted directly before the word `source.pieces[index]`, if anywhere."""
    if index == 1:
        return 0
    match = WHITESPACE_PATTERN.search(source.pieces[index - 1])
    return source.starts[index - 1] + match.start() if match else None


@cache
def _get_look_alike_table() -> dict[int, str]:
    return str.maketrans(get_homoglyph_table())


@cache
def _get_tokenising_table() -> dict[int, str]:
    return {key: value for key, value in _get_look_alike_table().items() if not chr(key).isascii()}


def _split_tokens(text: str) -> list[tuple[str, int]]:
    """Return each word and its offset. A symbol that imitates a letter does not split a word."""
    matches = TOKEN_PATTERN.finditer(text.translate(_get_tokenising_table()))
    return [(text[match.start() : match.end()], match.start()) for match in matches]


def _remove_invisible(spelling: str) -> str:
    return spelling if spelling.isascii() else INVISIBLE_PATTERN.sub("", spelling)


@lru_cache(KEY_CACHE_SIZE)
def _compute_keys(spelling: str) -> tuple[str, ...]:
    """Return strings of which the respellings of one word share at least one."""
    table = _get_look_alike_table()
    visible = _remove_invisible(spelling)
    forms = dict.fromkeys((visible, visible.lower()))
    return tuple(form.translate(table).lower().translate(table).translate(DIGIT_TABLE) for form in forms)


def _join_spaced_words(
    text: str, tokens: list[tuple[str, int]], keys: Collection[str], original_words: list[str]
) -> Iterator[str]:
    """Yield the tokens, with each spaced-out form of a word that has one of `keys` as one token.

    Adjacent spaced-out words can be split in several ways. The longest word that follows the previous one in
    `original_words` is preferred, and otherwise the longest word.
    """
    prefixes = {
        key[:end] for key in keys if len(key) <= MAX_COMPARED_LENGTH for end in range(1, len(key) + 1)
    }
    original_pairs = set(pairwise(["", *(_compute_keys(word)[-1] for word in original_words)]))
    visible_tokens = [_remove_invisible(token) for token, _ in tokens]
    previous_key = ""
    position = 0
    while position < len(tokens):
        letters = visible_tokens[position]
        matches = [(position, _compute_keys(letters)[-1])]
        can_start_word = len(letters) == 1 and letters not in SEPARATORS
        end = min(position + MAX_SPACED_TOKEN_COUNT, len(tokens)) if can_start_word else position
        for next_position in range(position + 1, end):
            visible = visible_tokens[next_position]
            if visible in SEPARATORS:
                continue
            letters += visible
            if len(visible) != 1 or prefixes.isdisjoint(_compute_keys(letters)):
                break
            matches += [(next_position, key) for key in _compute_keys(letters) if key in keys]
        ordered_matches = [match for match in matches if (previous_key, match[1]) in original_pairs]
        last_position, previous_key = (ordered_matches or matches)[-1]
        token, offset = tokens[last_position]
        yield text[tokens[position][1] : offset + len(token)]
        position = last_position + 1


def _name_respellings(word: str, spelling: str, letters: str) -> list[str]:
    """Return the operators that turn `word` into `spelling`, which is `letters` with any separators."""
    old = _remove_invisible(word)
    new = _remove_invisible(letters)
    substitutions = [
        operator for operator in OPERATORS.values() if isinstance(operator, SubstitutionOperator)
    ]
    names = set()
    for pair in set(zip(old, new, strict=False)):
        if pair[0] != pair[1]:
            matches = (operator.name for operator in substitutions if operator.is_variant(*pair))
            names.add(next(matches, "homoglyph"))
    if letters != spelling:
        names.add("spacing")
    if len(letters) - len(new) > len(word) - len(old):
        names.add("invisible")
    return [name for name in OPERATORS if name in names]


def _explain_remaining_words(
    removed: list[str], added: list[str], operators: Sequence[TextEditOperator]
) -> Iterator[TextEdit]:
    """Yield a replacement for each of `removed` that an operator turns into one of `added`, and then the rest."""
    replacers = [op for op in operators if isinstance(op, RewriteOperator) and op.replaces_word]
    unexplained = dict.fromkeys(word.lower() for word in added)
    # Two words within one misspelling of each other are equal after at most one deletion from each.
    neighbours = {key: word for word in unexplained for key in _delete_each_character(word)}
    for word in dict.fromkeys(word.lower() for word in removed):
        similar_words = [neighbours[key] for key in _delete_each_character(word) if key in neighbours]
        matches = (
            operator.create_edit(word, candidate)
            for operator in replacers
            for candidate in [*similar_words, *map(str.lower, operator.generate_variants(word))]
            if candidate in unexplained and operator.is_variant(word, candidate)
        )
        edit = next(matches, DELETION.create_edit(word))
        unexplained.pop(edit.replacement, None)
        yield edit
    yield from map(INSERTION.create_edit, unexplained)


def _delete_each_character(word: str) -> list[str]:
    if len(word) > MAX_COMPARED_LENGTH:
        return []
    return [word, *(word[:index] + word[index + 1 :] for index in range(len(word)))]

"""The difference between a text and its evasion."""

from __future__ import annotations

from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

import regex

from bayesguard.evaluation.summary import TextSegment
from bayesguard.threat.text.words import EDIT_WORD_PATTERN

TOKEN_PATTERN = regex.compile(rf"{EDIT_WORD_PATTERN.pattern}|\s|.")
# `SequenceMatcher` is at least quadratic. Above the first count it ignores frequent tokens, and above the
# second it does not run.
MAX_EXACT_TOKEN_COUNT = 500
MAX_MATCHED_TOKEN_COUNT = 10_000


def diff_texts(text: str, text_adv: str) -> list[TextSegment]:
    """Return the kept, removed and added segments, comparing whole words.

    Changes that only whitespace separates are merged, so that a rewritten passage is one change.
    """
    blocks: list[tuple[str, str]] = []
    for old_text, new_text in _align_tokens(TOKEN_PATTERN.findall(text), TOKEN_PATTERN.findall(text_adv)):
        is_merged = (
            old_text != new_text
            and len(blocks) > 1
            and blocks[-1][0] == blocks[-1][1]
            and blocks[-1][0].isspace()
        )
        if is_merged:
            whitespace, _ = blocks.pop()
            old_head, new_head = blocks.pop()
            blocks.append((old_head + whitespace + old_text, new_head + whitespace + new_text))
        elif old_text or new_text:
            blocks.append((old_text, new_text))
    segments: list[TextSegment] = []
    for old_text, new_text in blocks:
        if old_text == new_text:
            segments.append({"edit": "kept", "text": old_text})
            continue
        if old_text:
            segments.append({"edit": "removed", "text": old_text})
        if new_text:
            segments.append({"edit": "added", "text": new_text})
    return segments


def _align_tokens(old_tokens: list[str], new_tokens: list[str]) -> list[tuple[str, str]]:
    """Split both texts into corresponding parts, each pair of which is either equal or one change."""
    prefix_length = _count_common_tokens(old_tokens, new_tokens)
    suffix_length = _count_common_tokens(old_tokens[prefix_length:][::-1], new_tokens[prefix_length:][::-1])
    prefix = "".join(old_tokens[:prefix_length])
    suffix = "".join(old_tokens[len(old_tokens) - suffix_length :])
    old_tokens = old_tokens[prefix_length : len(old_tokens) - suffix_length]
    new_tokens = new_tokens[prefix_length : len(new_tokens) - suffix_length]
    token_count = max(len(old_tokens), len(new_tokens))
    parts = [("".join(old_tokens), "".join(new_tokens))]
    if token_count <= MAX_MATCHED_TOKEN_COUNT:
        matcher = SequenceMatcher(None, old_tokens, new_tokens, autojunk=token_count > MAX_EXACT_TOKEN_COUNT)
        parts = [
            ("".join(old_tokens[old_start:old_end]), "".join(new_tokens[new_start:new_end]))
            for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        ]
    return [(prefix, prefix), *parts, (suffix, suffix)]


def _count_common_tokens(old_tokens: list[str], new_tokens: list[str]) -> int:
    """Return the length of the common prefix."""
    return sum(1 for _ in takewhile(bool, map(eq, old_tokens, new_tokens)))

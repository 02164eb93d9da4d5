"""HTML for the user's texts: escaped, shortened, and with invisible and look-alike characters marked."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence

import regex
from markupsafe import Markup, escape

from bayesguard.evaluation.summary import TextSegment
from bayesguard.threat.text.characters import DIGIT_SUBSTITUTIONS, INVISIBLE_CLASS, get_homoglyphs

# Default-ignorable characters, surrogates, and control characters other than tabs and line breaks.
HIDDEN_PATTERN = regex.compile(rf"(?V1)[[{INVISIBLE_CLASS}\p{{Cc}}\p{{Cs}}]--[\t\r\n]]")
DIGIT_TRANSLATION = str.maketrans(DIGIT_SUBSTITUTIONS)
TAGS = {"kept": "span", "removed": "del", "added": "ins"}
CONTEXT_LENGTH = 60  # characters that are shown at each end of a long segment
MAX_SEGMENT_COUNT = 24


def render_text(text: str, homoglyphs: Collection[str] = ()) -> Markup:
    """Return `text` as HTML, without the middle of a long one, and with `homoglyphs` and hidden characters marked."""
    if len(text) <= 3 * CONTEXT_LENGTH:
        return Markup().join(_render_character(character, homoglyphs) for character in text)
    head = render_text(text[:CONTEXT_LENGTH], homoglyphs)
    tail = render_text(text[-CONTEXT_LENGTH:], homoglyphs)
    return head + _render_omission(len(text) - 2 * CONTEXT_LENGTH) + tail


def render_segments(segments: Sequence[TextSegment]) -> Markup:
    """Return the difference between a text and its evasion as HTML, up to `MAX_SEGMENT_COUNT` segments."""
    parts = []
    removed_text = ""
    for segment in segments[:MAX_SEGMENT_COUNT]:
        text = segment["text"]
        content = render_text(
            text, _find_homoglyphs(removed_text, text) if segment["edit"] == "added" else ()
        )
        parts.append(Markup("<{0}>{1}</{0}>").format(TAGS[segment["edit"]], content))
        removed_text = text if segment["edit"] == "removed" else ""
    if omitted_count := sum(len(segment["text"]) for segment in segments[MAX_SEGMENT_COUNT:]):
        parts.append(_render_omission(omitted_count))
    return Markup().join(parts)


def _find_homoglyphs(removed_text: str, added_text: str) -> set[str]:
    """Return the new characters of `added_text` that are look-alikes. Those of a pure addition are not."""
    if not removed_text or (removed_text + added_text).isascii():
        return set()
    removed_characters = set(removed_text)
    spellings = set(removed_text + removed_text.swapcase() + removed_text.translate(DIGIT_TRANSLATION))
    homoglyphs = {homoglyph for character in spellings for homoglyph in get_homoglyphs(character)}
    return homoglyphs.intersection(added_text) - removed_characters


def _render_character(character: str, homoglyphs: Collection[str]) -> Markup:
    code_point = f"U+{ord(character):04X}"
    if HIDDEN_PATTERN.match(character):
        return Markup("<kbd>{}</kbd>").format(code_point)
    if character in homoglyphs:
        return Markup('<mark title="{} {}">{}</mark>').format(
            code_point, unicodedata.name(character, ""), character
        )
    return escape(character)


def _render_omission(character_count: int) -> Markup:
    return Markup('<span class="note"> [{:,} characters omitted] </span>').format(character_count)

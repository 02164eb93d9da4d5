"""The proofs for a `MonotoneTextModel`, against enumeration and random edit scripts."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesguard as bg
from bayesguard.attacks.solvers.target_search import select_targets
from bayesguard.attacks.solvers.token_cover import TokenCover, build_token_covers
from bayesguard.models.representations.character_table import CharacterTable
from bayesguard.models.representations.token_features import RowParts, TokenFeatures
from bayesguard.threat.text.operators import DELETION, PADDING
from bayesguard.threat.text.operators.rewrite import RewriteOperator, SubstitutionOperator
from bayesguard.threat.text.space import TextSpace

WORDS = ["free", "uk", "a", "150p", "ß", "приз", "νέος", "免", "费", "\u0e50", "का"]
PIECES = [*WORDS, *".-!|£\u200b\U0001d213  \n"]
TOKENS = [*WORDS, "免费", "!", "free!", "uk!", "£150p", "freeuk", "a免", "l"]
DIGIT_TOKENS = ["0", "000", "£0", "0p"]


@pytest.fixture(scope="module")
def features():
    return TokenFeatures(CharacterTable.from_texts(["".join(PIECES)]), [[TOKENS, DIGIT_TOKENS]], None)


def generate_cover(rng):
    target_count = 6
    first_indices = rng.integers(12, size=14)
    spans = np.column_stack([first_indices, np.minimum(first_indices + rng.integers(3, size=14), 11)])
    costs = rng.choice([1, 1, 1, 0.5, 2, 0, np.inf], target_count)
    return TokenCover(
        np.sort(rng.integers(7, size=14)), spans, rng.integers(target_count, size=12), costs, []
    )


def compute_remaining_weight(cover, weights, targets):
    destroyed = {*targets, *np.flatnonzero(cover.costs == 0)}
    remaining = {
        feature
        for feature, (first, last) in zip(cover.features, cover.spans, strict=True)
        if destroyed.isdisjoint(cover.character_targets[first : last + 1])
    }
    return weights[sorted(remaining)].sum()


@pytest.mark.parametrize("budget", [0, 1, 2.5, 4])
def test_target_search_equals_enumeration(budget):
    rng = np.random.default_rng(0)
    for _ in range(60):
        cover = generate_cover(rng)
        weights = rng.random(7)
        outcomes = [
            (cover.costs[list(targets)].sum(), compute_remaining_weight(cover, weights, targets))
            for size in range(7)
            for targets in combinations(range(6), size)
            if cover.costs[list(targets)].sum() <= budget
        ]
        strongest = select_targets(cover, weights, budget, 10_000)
        expected_weight = min(weight for _, weight in outcomes)
        assert compute_remaining_weight(cover, weights, strongest.targets) == pytest.approx(expected_weight)
        limit = rng.uniform(0, 2)
        cheapest = select_targets(cover, weights, budget, 10_000, limit)
        assert cheapest.is_optimal
        assert cheapest.cost == min((cost for cost, weight in outcomes if weight <= limit), default=np.inf)


def draw_free_edits(rng, space, source):
    """Return a random respelling of each occurrence by each free operator, and padding at random whitespace."""
    edits = [
        PADDING.create_edit("xx", offset=offset)
        for offset, character in enumerate(source.text)
        if character.isspace() and rng.random() < 0.5
    ]
    for word, indices in source.occurrences.items():
        for index in indices:
            spelling = source.pieces[index]
            for operator in space.free_operators:
                if not isinstance(operator, RewriteOperator) or rng.random() < 0.4:
                    continue
                variants = operator.generate_variants(spelling)
                if isinstance(operator, SubstitutionOperator):
                    choices = [[character, *operator.get_substitutes(character)] for character in spelling]
                    variants = ["".join(options[rng.integers(len(options))] for options in choices)]
                if variants and (replacement := variants[rng.integers(len(variants))]) != spelling:
                    edits.append(operator.create_edit(word, replacement, offset=source.starts[index]))
                    spelling = replacement
    return edits


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=10).map("".join), st.integers(0, 2**16))
def test_covered_features_survive_random_edit_scripts(features, text, seed):
    rng = np.random.default_rng(seed)
    space = TextSpace(bg.Threat(malicious=[1], budget=2, text_edits="all"))
    source = space.parse_text(text)
    (cover,) = build_token_covers(features, space, RowParts([np.array([text], object)], None))
    costs = cover.costs.copy()
    edits = draw_free_edits(rng, space, source)
    if source.occurrences and rng.random() < 0.6:
        target = rng.integers(1, len(costs))
        word = cover.word_targets[0].words[target]
        offset = int(cover.word_targets[0].offsets[target])
        options = [
            edit for edit in space.generate_word_edits(source, word, 8) if edit.operator_name == "misspelling"
        ]
        options.append(DELETION.create_edit(word, offset=offset))
        edit = options[rng.integers(len(options))]
        edits = [other for other in edits if other.word != word or edit.operator_name == DELETION.name] + [
            edit
        ]
        costs[target] = 0
    edited = space.edit_text(source, edits)
    assert edited.cost <= 1
    remaining_features = features.matchers[0].find_features([edited]).indices
    assert set(cover.compute_loads(costs, 0.0).present_features) <= set(remaining_features)

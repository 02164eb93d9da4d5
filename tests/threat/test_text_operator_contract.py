"""The contract of `TextEditOperator`, over its registry."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesguard as bg
from bayesguard.threat.text.operators import OPERATORS
from bayesguard.threat.text.operators.rewrite import RewriteOperator
from bayesguard.threat.text.space import TextSpace

TEXT = "win a free prize, Free today"
VOCABULARY = ["hello", "meeting"]
SYNONYMS = {"free": ["gratis", "no cost"]}
COST = 0.75
REWRITE_NAMES = [name for name, operator in OPERATORS.items() if isinstance(operator, RewriteOperator)]


def create_space(text_edits, budget=10, **settings):
    return TextSpace(bg.Threat(budget=budget, text_edits=text_edits, synonyms=SYNONYMS, **settings))


def compute_feasible_cost(space, edited):
    return space.compute_feasible_cost(space.encode_rows([TEXT]), np.array([edited], dtype=object))[0]


@pytest.fixture(params=OPERATORS)
def operator(request):
    return OPERATORS[request.param]


@pytest.fixture
def space(operator):
    return create_space({operator.name: COST})


@pytest.fixture
def edit(space):
    return next(iter(space.generate_edits(TEXT, VOCABULARY, 1)))


def test_generated_edits_change_the_text_at_the_stated_cost(operator, space):
    edits = [*space.generate_edits(TEXT, VOCABULARY, 10), *space.generate_word_edits(TEXT, "free", 10)]
    for edit in edits:
        edited = space.edit_text(TEXT, [edit])
        assert edit.operator_name == operator.name
        assert edited != TEXT
        assert edited.cost == COST
        assert compute_feasible_cost(space, edited) == COST


def test_edit_changes_the_text_up_to_its_repeat_limit(space):
    for edit, repeat_limit in space.generate_edits(TEXT, VOCABULARY, 10).items():
        texts = [space.edit_text(TEXT, [edit] * count) for count in range(int(min(repeat_limit, 3)) + 1)]
        assert len(set(texts)) == len(texts)


def test_default_cost_applies_to_listed_operator(operator, edit):
    space = create_space([operator.name])
    assert compute_feasible_cost(space, space.edit_text(TEXT, [edit])) == operator.default_cost


def test_space_rejects_edit_above_budget(operator, space, edit):
    small_space = create_space({operator.name: COST}, budget=COST / 2)
    assert compute_feasible_cost(small_space, space.edit_text(TEXT, [edit])) == np.inf
    assert not small_space.has_feasible_edit(space.encode_rows([TEXT]))
    assert space.has_feasible_edit(space.encode_rows([TEXT]))


def test_space_rejects_operator_outside_threat(operator, space, edit):
    other_space = create_space([name for name in OPERATORS if name != operator.name])
    assert compute_feasible_cost(other_space, space.edit_text(TEXT, [edit])) == np.inf


def test_space_rejects_and_never_proposes_edit_of_frozen_word(operator, space, edit):
    frozen_space = create_space([operator.name], frozen=[edit.word])
    assert compute_feasible_cost(frozen_space, space.edit_text(TEXT, [edit])) == np.inf
    assert edit not in frozen_space.generate_edits(TEXT, VOCABULARY, 10)
    assert not frozen_space.generate_word_edits(TEXT, edit.word, 10)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_space_allows_edit_only_in_its_direction(operator, space, edit, direction):
    cost = compute_feasible_cost(
        create_space([operator.name], direction=direction), space.edit_text(TEXT, [edit])
    )
    assert np.isfinite(cost) == (direction == operator.direction)


def test_report_names_edit_from_plain_strings(operator, space):
    for edit in space.generate_word_edits(TEXT, "prize", 20) or space.generate_edits(TEXT, VOCABULARY, 1):
        changes = space.list_changes(TEXT, str(space.edit_text(TEXT, [edit])))
        assert changes in ([f"{operator.verb} {edit.word}"], [operator.verb])


def test_description_lists_operator_and_cost(operator, space):
    costs = {
        entry["column"]: entry["cost"] for entry in space.describe_columns() if entry["kind"] == "text edit"
    }
    assert costs == {operator.name: COST}


@pytest.mark.parametrize("name", REWRITE_NAMES)
@settings(max_examples=40)
@given(text=st.text(max_size=12))
def test_proposed_variants_are_valid(name, text):
    space = create_space([name])
    (operator,) = space.operators
    for spelling in space.word_pattern.findall(f"{text} FREE"):
        for variant in operator.generate_variants(spelling):
            assert operator.is_variant(spelling, variant)


@pytest.mark.parametrize("name", REWRITE_NAMES)
def test_space_rejects_unrelated_replacement(name):
    space = create_space([name])
    assert space.edit_text(TEXT, [OPERATORS[name].create_edit("free", "lunch")]).cost == np.inf

"""`Threat.text_edits` and `Threat.synonyms`: validation, defaults and files."""

import numpy as np
import pytest

import bayesguard as bg
from bayesguard.io.threat_file import read_threat, write_threat
from bayesguard.persistence.records import Record, decode_record

FREE_COSTS = dict.fromkeys(["case", "digits", "homoglyph", "spacing", "invisible", "padding"], 0)
WORD_COSTS = {"deletion": 1, "insertion": 1}
SETTINGS = [
    {"text_edits": "all"},
    {"text_edits": []},
    {"text_edits": ["case", "padding"]},
    {"text_edits": {"synonym": 0.5, "case": 0}, "synonyms": {"cash": ["money"], "钱": ["币"]}},
    {"text_edits": "all", "mutable": {"body": bg.Change(kind="text")}},
]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, WORD_COSTS),
        ({"text_edits": "case"}, {"case": 0}),
        ({"text_edits": {"case": np.float64(2)}}, {"case": 2}),
        ({"text_edits": "all"}, FREE_COSTS | WORD_COSTS | {"misspelling": 1}),
        (
            {"text_edits": "all", "synonyms": {"a": "b"}},
            FREE_COSTS | WORD_COSTS | {"misspelling": 1, "synonym": 1},
        ),
    ],
)
def test_text_edit_costs(settings, expected):
    assert bg.Threat(budget=1, **settings).text_edit_costs == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text_edits": ["homoglyphs"]}, "'homoglyph'.*not 'homoglyphs'"),
        ({"text_edits": 3}, "text_edits"),
        ({"text_edits": True}, "text_edits cannot be the boolean"),
        ({"text_edits": {"case": -1}}, "text_edits.case must be a number of at least 0"),
        ({"text_edits": {"case": True}}, "text_edits.case must be a cost"),
        ({"text_edits": ["synonym"]}, "needs synonyms"),
        ({"synonyms": {"a": ["b"]}}, "no effect without text_edits"),
        ({"text_edits": "all", "synonyms": ["a"]}, "must map each word"),
        ({"text_edits": "all", "synonyms": {"a b": ["c"]}}, "single word"),
        ({"text_edits": "all", "synonyms": {"a": [1]}}, "synonyms.a must be a list of words"),
        ({"kind": "text"}, "applies to one column"),
    ],
)
def test_invalid_setting_raises_value_error(settings, message):
    with pytest.raises(ValueError, match=message):
        bg.Threat(budget=1, **settings)


@pytest.mark.parametrize("settings", SETTINGS)
def test_threat_survives_threat_file_and_repr(settings, tmp_path):
    threat = bg.Threat(budget=1, **settings)
    write_threat(threat, tmp_path / "threat.toml")
    assert read_threat(tmp_path / "threat.toml") == threat
    assert eval(repr(threat), {"Threat": bg.Threat, "Change": bg.Change}) == threat


def test_threat_record_of_version_1_has_no_text_settings():
    threat = bg.Threat(budget=2)
    fields = {name: value for name, value in vars(threat).items() if name not in ("text_edits", "synonyms")}
    loaded = decode_record(Record(__record__="threat", version=1, fields=fields))
    assert vars(loaded) == vars(threat)
    assert repr(loaded) == "Threat(budget=2)"

"""Detection, reading and splitting of text columns."""

import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesguard.io.preparation.labelled_table import LabelledTable
from bayesguard.io.preparation.screening import ExclusionReason
from bayesguard.io.preparation.splitting import find_leaked_rows, split_randomly
from bayesguard.io.tables import read_chunks, read_table
from bayesguard.threat.text.words import MAX_TEXT_LENGTH

ROW_COUNT = 200
WORDS = [
    "meeting",
    "lunch",
    "report",
    "garden",
    "sister",
    "train",
    "prize",
    "winner",
    "cash",
    "claim",
    "bonus",
    "offer",
    "urgent",
    "reward",
]
HAN_WORDS = ["中奖", "免费", "优惠", "贷款", "现金", "会议", "午饭", "报告", "花园", "姐姐"]
KANA_WORDS = ["こんにちは", "今日は", "無料", "プレゼント", "です", "ください", "会議", "明日"]
THAI_WORDS = ["สวัสดี", "ฟรี", "รางวัล", "เงินสด", "ประชุม", "พรุ่งนี้", "อาหาร", "รายงาน"]
ALTERED_TEXTS = [
    " \u212aing ",
    "cafe\u0301",
    "\u3000free\u00a0",
    "?",
    "fr\u200bee\u200b",
    "007",
    "NA",
    'a,\n"b"',
]


def join_words(rng, word_count, words=WORDS, separator=" "):
    return separator.join(rng.choice(words, word_count))


def prepare_table(name, generate_value):
    """Return the `LabelledTable` of a numeric column and a generated one."""
    rng = np.random.default_rng(0)
    values = [generate_value(rng) for _ in range(ROW_COUNT)]
    table = pd.DataFrame({"amount": rng.normal(size=ROW_COUNT), name: pd.Series(values, dtype=object)})
    return LabelledTable.from_table(table.assign(label=np.arange(ROW_COUNT) % 2), "label")


TEXT_GENERATORS = {
    "long": lambda rng: join_words(rng, 30),
    "short": lambda rng: join_words(rng, 2),
    "sparse": lambda rng: join_words(rng, 8) if rng.random() < 0.3 else np.nan,
    "with links": lambda rng: f"{join_words(rng, 4)} http://example.com/{rng.integers(10**6)}",
    "chinese": lambda rng: join_words(rng, 6, HAN_WORDS, ""),
    "japanese": lambda rng: join_words(rng, 5, KANA_WORDS, ""),
    "thai": lambda rng: join_words(rng, 5, THAI_WORDS, ""),
    "Subject": lambda rng: join_words(rng, 2, WORDS[:7]).title(),
}
IDENTIFIER_GENERATORS = {
    "random key": lambda rng: str(uuid.UUID(bytes=rng.bytes(16))) + "x",
    "web page": lambda rng: f"https://example.com/{join_words(rng, 4, separator='/')}",
    "han page": lambda rng: f"https://example.com/{join_words(rng, 6, HAN_WORDS, '')}",
    "mailbox": lambda rng: f"{join_words(rng, 2)} <{join_words(rng, 2, separator='.')}@example.com>",
    "bank account": lambda rng: "DE89 " + " ".join(map(str, rng.integers(1000, 9999, 4))),
    "person": lambda rng: join_words(rng, 2).title(),
    "han person": lambda rng: join_words(rng, 3, list("".join(HAN_WORDS)), ""),
    "billing_address": lambda rng: join_words(rng, 5),
}


@pytest.mark.parametrize("name", TEXT_GENERATORS)
def test_text_is_kept_beside_numbers(name):
    data = prepare_table(name, TEXT_GENERATORS[name])
    assert data.text_columns == [name]
    assert data.rows.columns.tolist() == ["amount", name]
    assert data.rows[name].notna().all()


@pytest.mark.parametrize("name", IDENTIFIER_GENERATORS)
def test_identifier_is_not_text(name):
    data = prepare_table(name, IDENTIFIER_GENERATORS[name])
    assert data.excluded_columns == {name: ExclusionReason.IDENTIFIERS}


def test_category_of_several_words_is_not_text():
    data = prepare_table("reason", lambda rng: f"card was not {rng.choice(WORDS)}")
    assert data.text_columns == []
    assert data.excluded_columns == {}


def test_text_that_only_one_class_has_is_a_label_copy():
    rng = np.random.default_rng(0)
    y = np.arange(ROW_COUNT) % 4 == 0
    comments = [join_words(rng, 8) if is_fraud else np.nan for is_fraud in y]
    table = pd.DataFrame({"amount": rng.normal(size=ROW_COUNT), "comment": comments, "label": y * 1})
    assert LabelledTable.from_table(table, "label").excluded_columns == {
        "comment": ExclusionReason.LABEL_COPY
    }


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_texts_are_read_verbatim(suffix, tmp_path):
    table = pd.DataFrame({"count": range(len(ALTERED_TEXTS) + 1), "body": [*ALTERED_TEXTS, None]})
    path = tmp_path / f"table.{suffix}"
    writers = {
        "csv": lambda: table.to_csv(path, index=False),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True),
        "parquet": lambda: table.to_parquet(path),
    }
    writers[suffix]()
    assert read_table(path, text_columns=["BODY"])["body"].fillna("").tolist() == [*ALTERED_TEXTS, ""]


def test_error_names_the_row_of_an_overlong_text(tmp_path):
    path = tmp_path / "table.parquet"
    pd.DataFrame({"body": ["a"] * 6 + ["a" * (MAX_TEXT_LENGTH + 1)]}).to_parquet(path)
    with pytest.raises(ValueError, match="column 'body', data row 7 has 1,000,001 characters"):
        list(read_chunks(path, 2, text_columns=["body"]))


@settings(max_examples=10)
@given(seed=st.integers(0, 1000))
def test_split_keeps_duplicate_texts_on_one_side(seed):
    """Copies differ in letter case, whitespace, subject and amount. Empty texts are not copies."""
    rng = np.random.default_rng(seed)
    bodies = [join_words(rng, 20) for _ in range(40)]
    body_indices = rng.integers(40, size=ROW_COUNT)
    X = pd.DataFrame(
        {
            "amount": rng.normal(size=ROW_COUNT),
            "subject": [join_words(rng, 1) for _ in body_indices],
            "body": [rng.choice([bodies[i], bodies[i].upper() + " ", ""]) for i in body_indices],
        }
    )
    train, test = split_randomly(LabelledTable(X, body_indices % 2, None, ["subject", "body"]), seed)
    train_bodies, test_bodies = (set(side.X["body"].str.lower().str.strip()) for side in (train, test))
    assert train_bodies & test_bodies == {""}
    assert len(test.y) == pytest.approx(ROW_COUNT / 4, abs=15)


def test_test_row_with_a_training_text_is_leaked():
    def create_table(bodies, amount):
        return LabelledTable(
            pd.DataFrame({"body": bodies, "amount": amount}), np.zeros(len(bodies)), None, ["body"]
        )

    train = create_table(["win cash", "", "see you"], 1)
    test = create_table(["Win  cash", "", "at lunch", "at lunch"], 2)
    assert find_leaked_rows(test, train).tolist() == [True, False, False, False]

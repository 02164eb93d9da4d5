"""The commands on texts and on frames that mix texts with other columns."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import make_shifted_table, read_report
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg
from bayesguard.cli.app import main
from bayesguard.cli.options import CommonOptions, TrainingOptions
from bayesguard.cli.training_data import load_training_data

WORDS = {
    "bad": ["prize", "winner", "cash", "claim", "bonus", "offer", "voucher", "urgent", "jackpot", "reward"],
    "good": [
        "meeting",
        "lunch",
        "report",
        "garden",
        "sister",
        "train",
        "homework",
        "dinner",
        "weekend",
        "doctor",
    ],
}
LABEL_OPTIONS = "--label label --malicious bad"


def make_mail_table(row_count=160):
    """Return a number, a category, a key and two texts. Every tenth subject is missing."""
    rng = np.random.default_rng(0)
    table = make_shifted_table(row_count, row_count // 2, 0.5, column_count=1)
    table = table.assign(
        channel=rng.choice(["web", "app"], row_count),
        page=[f"https://example.com/{index}" for index in rng.permutation(row_count)],
        subject=[" ".join(rng.permutation(WORDS[label])[:2]) for label in table["label"]],
        body=[" ".join(rng.permutation(WORDS[label])[:6]) for label in table["label"]],
    )
    table.loc[::10, "subject"] = None
    return table


def load_data(table, directory, threat_content=None, estimator=None, **options):
    """Return the `TrainingData` that `protect` would use for `table`."""
    table.to_csv(directory / "data.csv", index=False)
    if threat_content is not None:
        options["threat"] = directory / "threat.toml"
        options["threat"].write_text(f"budget = 1\n{threat_content}")
    common_options = CommonOptions(label="label", malicious=["bad"], **options)
    return load_training_data(directory / "data.csv", common_options, TrainingOptions(), estimator)


@pytest.fixture(scope="module")
def protected_directory(tmp_path_factory):
    """The output directory of `protect` on the mail table, which it also holds."""
    directory = tmp_path_factory.mktemp("mail")
    make_mail_table().to_csv(directory / "mail.csv", index=False)
    assert main(f"protect {directory}/mail.csv {LABEL_OPTIONS} --budget 1 --out {directory}".split()) == 0
    return directory


def test_protect_withstands_the_default_threat_on_a_mixed_frame(protected_directory):
    report = read_report(protected_directory)
    assert report["threat"]["stated"]["text_edits"] == "all"
    assert report["protection"]["false_positive_rate"] == 0.02
    assert "changes to 2 other columns; the text edits apply to 'subject' and 'body'" in " ".join(
        report["notes"]
    )
    assert report["models"]["original"]["adaptive"]["recall"]["value"] < 0.2
    assert report["models"]["protected"]["adaptive"]["proved_recall"] > 0.8
    assert report["models"]["protected"]["operators"]["homoglyph"]["proved_recall"] > 0.8


def test_predict_reads_texts_as_python_does(protected_directory, run_command):
    rows = make_mail_table()[:4].assign(body=["c\u0430sh pri\u200bze ", None, "?", "\u212a cafe\u0301"])
    rows[rows.columns[::-1]].rename(columns=str.upper).to_csv("new.csv", index=False)
    predictions = pd.read_csv(io.StringIO(run_command(f"predict {protected_directory}/model.bg new.csv")))
    expected = bg.load(protected_directory / "model.bg").predict_proba(rows)[:, 0]
    assert predictions["probability_bad"].tolist() == pytest.approx(expected, abs=1e-6)


def test_predict_preserves_characters_for_a_text_pipeline(run_command):
    texts = ["cafe\u0301", "caf\u00e9", " \u212a", "K", "?", ""]
    vectoriser = CountVectorizer(analyzer="char", lowercase=False)
    model = make_pipeline(vectoriser, LogisticRegression()).fit(texts, [1, 0] * 3)
    bg.save(model, "model.bg")
    pd.DataFrame({"id": range(6), "body": texts}).to_csv("new.csv", index=False)
    predictions = pd.read_csv(io.StringIO(run_command("predict --text body model.bg new.csv")))
    assert predictions["probability_1"].tolist() == pytest.approx(model.predict_proba(texts)[:, 1], abs=1e-6)
    assert "one text for each row" in run_command(
        "predict model.bg new.csv --text body --text id", exit_code=2
    )


def test_audit_uses_the_saved_threat_of_a_mixed_model(protected_directory, run_command):
    output = run_command(
        f"audit {protected_directory}/mail.csv --label label --model {protected_directory}/model.bg --min-recall 0.7"
    )
    assert "look-alike characters" in output
    assert "come from the training data" in output


@pytest.mark.parametrize("is_mixed", [False, True])
def test_audit_has_free_tricks_by_default_but_not_with_a_threat_file(is_mixed, run_command):
    table = make_mail_table(24)
    table.to_csv("mail.csv", index=False)
    if is_mixed:
        transformer = make_column_transformer((CountVectorizer(), "body"))
        model = make_pipeline(transformer, LogisticRegression()).fit(table[["x0", "body"]], table["label"])
    else:
        model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(table["body"], table["label"])
    bg.save(model, "model.bg")
    Path("threat.toml").write_text("budget = 1")
    audit = f"audit mail.csv {LABEL_OPTIONS} --model model.bg --text body --out out --overwrite"

    assert "at no cost" in run_command(audit)
    assert read_report()["models"]["model.bg"]["adaptive"]["recall"]["value"] == 0
    assert "outside this threat" in run_command(f"{audit} --threat threat.toml")
    assert read_report()["models"]["model.bg"]["adaptive"]["recall"]["value"] == 1


@pytest.mark.parametrize(
    ("text_options", "expected_columns"),
    [
        ("", ["x0", "channel", "subject", "body"]),
        ("--text body", []),
        ("--text body --text subject", ["body", "subject"]),
    ],
)
def test_init_drafts_the_default_text_edits(text_options, expected_columns, run_command):
    make_mail_table().to_csv("mail.csv", index=False)
    run_command(f"init mail.csv {LABEL_OPTIONS} {text_options} --out threat.toml")
    threat = bg.read_threat("threat.toml")
    assert threat.text_edit_costs == bg.Threat(budget=2, text_edits="all").text_edit_costs
    assert list(threat.changes) == expected_columns
    assert threat.changes.get("body") == (bg.Change(kind="text") if expected_columns else None)
    assert "homoglyph = 0  # look-alike characters" in Path("threat.toml").read_text()


def test_repeated_text_option_declares_a_column_that_looks_categorical(tmp_path):
    data = load_data(make_mail_table(), tmp_path, text=["body", "CHANNEL"])
    assert data.train.rows.columns.tolist() == ["body", "channel"]
    assert data.threat.changes["channel"].kind == "text"


def test_detected_texts_are_not_normalised(tmp_path):
    table = make_mail_table()
    data = load_data(table.assign(body=table["body"] + " \u212a "), tmp_path)
    assert data.train.rows["body"].str.endswith(" \u212a ").all()


@pytest.mark.parametrize(
    ("threat_content", "estimator", "expected"),
    [
        ("", None, ["subject", "body"]),
        ('mutable = ["x0"]', None, []),
        ('norm = "l2"', None, []),
        (None, LogisticRegression(), []),
    ],
)
def test_text_is_excluded_if_the_threat_or_the_model_omits_it(threat_content, estimator, expected, tmp_path):
    data = load_data(make_mail_table(), tmp_path, threat_content, estimator)
    assert data.train.text_columns == expected
    assert data.threat.text_edits is None
    assert any("Pass --text" in note for note in data.notes) == (not expected)


def test_split_by_time_drops_test_rows_that_repeat_a_training_text(tmp_path):
    table = make_mail_table().assign(date=pd.date_range("2024-01-01", periods=160))
    table.loc[150:, "body"] = table["body"][:10].to_numpy()
    data = load_data(table, tmp_path)
    assert len(data.test.y) == 30
    assert set(data.test.X["body"]).isdisjoint(data.train.X["body"])


def test_column_named_free_text_triggers_no_text_hint(tmp_path):
    table = make_shifted_table(100, 50, 3).assign(**{"free text": [f"k{index}" for index in range(100)]})
    notes = " ".join(load_data(table, tmp_path).notes)
    assert "Column 'free text' was excluded: it contains identifiers." in notes
    assert "--text" not in notes

"""Protection, saving and evaluation of a frame with text columns."""

import pytest
from mixed_frames import MUTABLE, create_frame, create_pipeline
from sklearn.linear_model import LogisticRegression

import bayesguard as bg


def test_saved_protected_model_keeps_predictions_and_verdicts(tmp_path):
    frame, labels = create_frame()
    frame.loc[::9, "subject"] = None
    threat = bg.Threat(budget=1, malicious=[1], mutable=MUTABLE, text_edits="all")
    model = bg.ProtectedClassifier(threat=threat).fit(frame, labels)
    bg.save(model, tmp_path / "model.bg")
    loaded = bg.load(tmp_path / "model.bg")

    assert loaded.predict(frame[frame.columns[::-1]]).tolist() == model.predict(frame).tolist()
    results = [
        bg.attack(saved_model, frame[:10], labels[:10], threat=threat) for saved_model in (model, loaded)
    ]
    assert results[0].status.tolist() == results[1].status.tolist()


def test_evaluate_finds_text_columns_from_model():
    frame, labels = create_frame()
    model = create_pipeline(LogisticRegression()).fit(frame, labels)
    threat = bg.Threat(budget=1, malicious=[1])
    report = bg.evaluate(model, frame[:6], labels[:6], threat=threat, reference=frame[:30])
    assert "invisible characters" in str(report)


def test_simulate_rejects_text_columns():
    frame, labels = create_frame()
    model = create_pipeline(LogisticRegression()).fit(frame, labels)
    with pytest.raises(ValueError, match=r"\['subject', 'body'\] hold text"):
        bg.simulate(model, frame, labels, threat=bg.Threat(budget=1), attacker=bg.Attacker())

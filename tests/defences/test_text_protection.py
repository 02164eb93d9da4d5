"""`ProtectedClassifier` on texts."""

import numpy as np
import pandas as pd
import pytest
from corpora import TEXT_PIPELINES, generate_corpus

import bayesguard as bg


@pytest.mark.parametrize("pipeline_name", [None, "tfidf", "counts"])
def test_protection_raises_adaptive_accuracy_on_texts(pipeline_name):
    texts, y = generate_corpus(np.random.default_rng(1), 600, [f"word{i}" for i in range(40)], (6, 12))
    threat = bg.Threat(malicious=[1], budget=3)
    estimator = TEXT_PIPELINES[pipeline_name]() if pipeline_name else None
    models = {
        "plain": TEXT_PIPELINES["tfidf"]().fit(texts[:400], y[:400]),
        "protected": bg.ProtectedClassifier(estimator, threat=threat).fit(texts[:400], y[:400]),
    }
    report = bg.evaluate(models, texts[400:], y[400:], threat=threat, reference=texts[:400])
    accuracies = {name: report[name]["adaptive"]["accuracy"]["value"] for name in models}
    assert accuracies["protected"] > accuracies["plain"] + 0.03
    assert "<ins>" in report.to_html()
    assert report["plain"]["leaned_on"][0]["name"].startswith(("add", "remove"))


def test_free_text_column_under_distance_norm_raises_value_error():
    texts, y = generate_corpus(np.random.default_rng(0), 200, length_range=(5, 9))
    with pytest.raises(ValueError, match="'body' holds free text"):
        bg.ProtectedClassifier(threat=bg.Threat(budget=1, norm="l1")).fit(pd.DataFrame({"body": texts}), y)

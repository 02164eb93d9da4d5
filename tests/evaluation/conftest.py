"""Reports on each kind of data, which the tests of the summary's types and of the page share."""

import pandas as pd
import pytest
from networks import build_mlp, sample_blobs, train_module
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg

LINF_THREAT = bg.Threat(budget=0.5, norm="linf", bounds=(0, 1))


@pytest.fixture(scope="session")
def markup_name():
    """A name that contains HTML, and is too long for a narrow page."""
    return "<script>document.title='ran'</script><b>" + "long" * 30


@pytest.fixture(scope="session")
def table_report(markup_name):
    """A report with a gate audit, in which the model and one column are named `markup_name`."""
    X, y = sample_blobs(60, 4, 2)
    frame = pd.DataFrame(X, columns=[markup_name, "b", "c", "d"])
    return bg.evaluate({markup_name: bg.GPClassifier().fit(frame, y)}, frame[:10], y[:10], threat=LINF_THREAT)


@pytest.fixture(scope="session")
def image_report():
    """A report on images of 8 x 8 pixels."""
    X, y = sample_blobs(60, 64)
    images = X.reshape(-1, 1, 8, 8)
    return bg.evaluate(train_module(build_mlp(64), images, y, 20), images[:10], y[:10], threat=LINF_THREAT)


@pytest.fixture(scope="session")
def text_report():
    texts = ["win a free prize", "free cash now", "see you at lunch", "lunch is at noon"]
    y = [1, 1, 0, 0]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, y)
    return bg.evaluate(model, texts, y, threat=bg.Threat(malicious=[1], budget=3))

"""Users' PyTorch modules: integer inputs, structured outputs, and state that an attack must restore."""

import copy
import itertools
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from networks import WrappedModule, build_mlp, build_with_seed, predict_classes, sample_blobs, train_module
from torch import nn

import bayesguard as bg

TOKEN_COUNT = 4
TOKENS = np.array(list(itertools.product(range(TOKEN_COUNT), repeat=3)))
TOKEN_THREAT = bg.Threat(budget=1, bounds=(0, TOKEN_COUNT - 1))
X, Y = sample_blobs(40)
THREAT = bg.Threat(budget=0.12, norm="linf", bounds=(0, 1))
NamedOutput = namedtuple("NamedOutput", ["features", "logits"])


def build_token_model(output_count=2):
    return build_with_seed(
        lambda: nn.Sequential(nn.Embedding(TOKEN_COUNT, 5), nn.Flatten(), nn.Linear(15, output_count))
    )


def find_evadable_rows(labels):
    """Return whether one token edit changes the label of each row of `TOKENS`."""
    is_neighbour = (TOKENS[:, None] != TOKENS).sum(axis=2) == 1
    return (is_neighbour & (labels[:, None] != labels)).any(axis=1)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
@pytest.mark.parametrize("container", [np.asarray, torch.tensor, pd.DataFrame, pl.DataFrame])
def test_embedding_attack_matches_enumeration(container, dtype):
    module = build_token_model()
    labels = predict_classes(module, TOKENS)
    result = bg.attack(module, container(TOKENS.astype(dtype)), labels, threat=TOKEN_THREAT)
    X_adv = np.array(result.X.numpy() if torch.is_tensor(result.X) else result.X)
    assert X_adv.dtype == dtype
    assert np.array_equal(result.status == "evaded", find_evadable_rows(labels))
    assert np.array_equal(predict_classes(module, X_adv.astype(int)) != labels, result.status == "evaded")


@pytest.mark.parametrize("activation", [torch.sigmoid, lambda logits: logits])
@pytest.mark.parametrize("cast", [lambda rows: rows, lambda rows: rows.long()])
def test_single_output_embedding_attack_matches_enumeration(activation, cast):
    module = build_token_model(1)
    labels = (module(torch.tensor(TOKENS))[:, 0] > 0).long().numpy()
    result = bg.attack(WrappedModule(module, cast, activation), TOKENS, labels, threat=TOKEN_THREAT)
    assert np.array_equal(result.status == "evaded", find_evadable_rows(labels))


def test_large_indices_are_not_rounded():
    module = WrappedModule(nn.Identity(), after=lambda rows: nn.functional.one_hot(rows[:, 0] & 1, 2) * 3.0)
    rows = np.array([[2**24 + 1], [2**24 + 2]])
    assert bg.Deployed(module).predict(rows).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TOKENS, {"threat": bg.Threat(budget=1, bounds=(0, 9))}, "num_embeddings=4"),
        (TOKENS, {"threat": TOKEN_THREAT, "method": "pgd"}, "integer inputs"),
        (TOKENS * 1.0, {"threat": bg.Threat(budget=0.5, norm="l2", bounds=(0, 3))}, "kind='integer'"),
    ],
)
def test_invalid_embedding_attack_raises_value_error(rows, options, message):
    module = build_token_model()
    with pytest.raises(ValueError, match=message):
        bg.attack(module, rows, predict_classes(module, TOKENS), **options)
    assert not module[0]._forward_pre_hooks


def test_embedding_network_fits_and_reloads(tmp_path):
    labels = TOKENS[:, 0] % 2
    model = bg.BayesianNetwork(build_token_model(), posterior="ensemble", n_draws=2, epochs=150)
    bg.save(model.fit(TOKENS, labels), tmp_path / "model.bg")
    assert bg.load(tmp_path / "model.bg").score(TOKENS, labels) == 1


def test_adversarial_training_of_embedding_raises_value_error():
    with pytest.raises(ValueError, match="needs input gradients"):
        bg.ARAClassifier(build_token_model(), threat=TOKEN_THREAT).fit(TOKENS, TOKENS[:, 0] % 2)


def test_dropout_posterior_without_dropout_layer_raises_value_error():
    with pytest.raises(ValueError, match=r"no torch\.nn\.Dropout"):
        bg.BayesianNetwork(build_mlp(), posterior="dropout").fit(X, Y)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda scores: (scores, None),
        lambda scores: [scores.softmax(1), scores.sigmoid()],
        lambda scores: NamedOutput(-scores, scores),
        lambda scores: {"features": -scores, "logits": scores},
        lambda scores: {"output": scores},
        lambda scores: SimpleNamespace(logits=scores),
    ],
    ids=["tuple", "list", "named_tuple", "dict", "single_key", "attribute"],
)
def test_structured_output_gives_same_status_as_tensor(wrap):
    module = train_module(build_mlp(), X, Y, steps=40)
    expected = bg.attack(module, X, Y, threat=THREAT, method="pgd")
    result = bg.attack(WrappedModule(module, after=wrap), X, Y, threat=THREAT, method="pgd")
    assert expected.counts["evaded"] > 0
    assert np.array_equal(result.status, expected.status)


class StatefulLinear(nn.Linear):
    """Merges an adapter into its weights in evaluation mode, and records its calls."""

    def __init__(self):
        super().__init__(6, 3)
        self.is_merged = False
        self.history = []
        self.register_buffer("call_count", torch.zeros(()))

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += -0.1 if mode else 0.1
        self.is_merged = not mode
        self.last_mode = mode
        self.history.append(mode)
        self.bias.requires_grad_(mode)
        return super().train(mode)

    def forward(self, rows):
        self.call_count += 1
        return super().forward(rows)


@pytest.mark.parametrize("column_count", [6, 5], ids=["success", "error"])
def test_attack_restores_module_state(column_count):
    module = build_with_seed(lambda: nn.Sequential(StatefulLinear(), nn.BatchNorm1d(3).eval()))
    expected = copy.deepcopy(module.state_dict())
    if column_count == 6:
        bg.attack(module, X, Y, threat=THREAT, method="pgd")
    else:
        with pytest.raises(ValueError, match="cannot take rows"):
            bg.attack(module, X[:, :column_count], Y, threat=THREAT)
    torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
    assert [layer.training for layer in module.modules()] == [True, True, False]
    assert not module[0].is_merged
    assert not hasattr(module[0], "last_mode")
    assert module[0].history == []
    assert module[0].bias.requires_grad

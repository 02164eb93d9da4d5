"""Attacks on networks, compared with closed forms and with the exact attack on linear models."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import WrappedModule, build_mlp, build_with_seed, predict_classes, sample_blobs, train_module
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bayesguard as bg
from bayesguard.attacks.gradient import cascade
from bayesguard.attacks.gradient.batch import estimate_rounding_error, open_batch
from bayesguard.attacks.problem import build_problem
from bayesguard.attacks.state import AttackState
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.resolve import resolve_threat

X_TRAIN, Y_TRAIN = sample_blobs()
X_TEST, Y_TEST = sample_blobs(60, seed=1)
Y_TEST_BINARY = (Y_TEST > 0) * 1
THREAT = bg.Threat(budget=0.12, norm="linf", bounds=(0, 1))
NORM_ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}
DUAL_NORM_ORDERS = {"l1": np.inf, "l2": 2, "linf": 1}


@pytest.fixture(scope="module")
def module():
    return train_module(build_mlp(), X_TRAIN, Y_TRAIN)


@pytest.fixture(scope="module")
def baseline(module):
    """The default attack on `module`."""
    return bg.attack(module, X_TEST, Y_TEST, threat=THREAT)


@pytest.fixture(scope="module")
def binary_module():
    return train_module(build_mlp(6, 2), X_TRAIN, (Y_TRAIN > 0) * 1)


@pytest.fixture(scope="module")
def binary_baseline(binary_module):
    """The default attack on `binary_module`."""
    result = bg.attack(binary_module, X_TEST, Y_TEST_BINARY, threat=THREAT)
    assert 0 < result.counts["evaded"] < len(X_TEST)
    return result


@pytest.fixture(scope="module")
def image_task():
    """A module for images of shape (3, 4, 4), 20 such images, and their labels."""
    X, y = sample_blobs(200, 3 * 4 * 4)
    images = X.reshape(-1, 3, 4, 4)
    return train_module(build_mlp(48), images, y, steps=15), images[:20], y[:20]


def convert_to_module(linear_model):
    """Return a float64 module with the same scores as a fitted scikit-learn `linear_model`."""
    class_count, column_count = linear_model.coef_.shape
    layer = nn.Linear(column_count, class_count).double()
    layer.load_state_dict(
        {"weight": torch.tensor(linear_model.coef_), "bias": torch.tensor(linear_model.intercept_)}
    )
    return layer


def compute_evaded_mask(model, threat=THREAT):
    return bg.attack(model, X_TEST, Y_TEST, threat=threat).status == "evaded"


@pytest.mark.parametrize(
    ("method", "norm"),
    [
        *((method, norm) for method in ("auto", "minimum_norm") for norm in NORM_ORDERS),
        ("carlini_wagner", "l2"),
    ],
)
def test_cost_on_linear_module_matches_closed_form(method, norm):
    layer = build_with_seed(lambda: nn.Linear(30, 5))
    X = np.random.default_rng(0).normal(size=(40, 30)).astype(np.float32)
    y = predict_classes(layer, X)
    weights = layer.weight.detach().numpy()
    scores = layer(torch.tensor(X)).detach().numpy()
    dual_norms = np.linalg.norm(weights[y][:, None] - weights, DUAL_NORM_ORDERS[norm], axis=2)
    score_gaps = scores.max(axis=1, keepdims=True) - scores
    expected = np.where(dual_norms > 0, score_gaps / np.maximum(dual_norms, 1e-30), np.inf).min(axis=1)

    result = bg.attack(layer, X, y, threat=bg.Threat(budget=100, norm=norm), method=method)

    assert (result.status == "evaded").all()
    ratios = (result.cost + 1e-3) / (expected + 1e-3)  # a row on the boundary must exceed float32 rounding
    assert ratios.min() > 0.999
    # Carlini-Wagner follows the class with the highest score, which need not be the nearest.
    assert (np.median(ratios) if method == "carlini_wagner" else ratios.max()) < 1.01


@pytest.mark.parametrize(("norm", "budget"), [("linf", 0.12), ("l2", 0.25), ("l1", 0.4), ("edits", 1)])
@pytest.mark.parametrize("target", [None, 2])
def test_cascade_matches_exact_attack_on_linear_model(norm, budget, target):
    mutable = {
        0: bg.Change(direction="up"),
        1: bg.Change(step=0.05),
        3: bg.Change(),
        4: bg.Change(cost=0.5),
        5: bg.Change(),
    }
    threat = bg.Threat(budget=budget, norm=norm, bounds=(0, 1), mutable=mutable)
    linear_model = LogisticRegression(C=10).fit(X_TRAIN.astype(float), Y_TRAIN)
    layer = convert_to_module(linear_model)
    expected = bg.attack(linear_model, X_TEST.astype(float), Y_TEST, threat=threat, target=target)
    assert expected.counts["evaded"] > 0
    assert expected.counts["not_found"] == 0

    result = bg.attack(layer, X_TEST.astype(float), Y_TEST, threat=threat, target=target)

    is_evaded = result.status == "evaded"
    is_evadable = expected.status == "evaded"
    assert not (is_evaded & ~is_evadable).any()
    # With edits and a target, the only evading values can be a narrow interval inside a column's range.
    max_missed_count = 2 if norm == "edits" and target == 2 else 0
    assert (is_evadable & ~is_evaded).sum() <= max_missed_count
    assert np.allclose(result.cost[is_evaded], expected.cost[is_evaded], rtol=0.01)
    if target is not None:
        assert (predict_classes(layer, result.X[is_evaded]) == target).all()
        assert (result.status[Y_TEST == target] == "untouched").all()


def test_fgsm_equals_one_signed_gradient_step(module):
    rows = torch.tensor(X_TEST, requires_grad=True)
    loss = nn.functional.cross_entropy(copy.deepcopy(module).double()(rows.double()), torch.tensor(Y_TEST))
    (gradients,) = torch.autograd.grad(loss, rows)
    expected = (rows + THREAT.budget * gradients.sign()).clamp(0, 1).detach().numpy()

    result = bg.attack(module, X_TEST, Y_TEST, threat=THREAT, method="fgsm")

    is_evaded = result.status == "evaded"
    assert np.array_equal(result.status != "not_found", predict_classes(module, expected) != Y_TEST)
    assert np.allclose(result.X[is_evaded], expected[is_evaded], atol=1e-6)


def test_tensor_margins_equal_criterion_margins(module):
    space = resolve_threat(THREAT, X_TEST)
    problem = build_problem(TargetModel(module, X_TEST), space, None, "any", 0)
    state = AttackState(problem, space.encode_rows(X_TEST), Y_TEST)
    with open_batch(state, state.network) as batch:
        scores = batch.compute_clean_scores().double()
    expected = problem.criterion.compute_margins(scores.numpy(), Y_TEST)
    np.testing.assert_array_equal(batch.compute_target_margins(scores), expected)
    np.testing.assert_array_equal(
        batch.compute_evasion_margins(scores), expected - estimate_rounding_error(scores).numpy()
    )


@settings(max_examples=30)
@given(
    st.sampled_from([*NORM_ORDERS, "edits"]), st.sampled_from(["auto", "fgsm", "pgd"]), st.integers(0, 10**6)
)
def test_attacked_rows_satisfy_random_threat(norm, method, seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(12, 6)) * [1, 1, 5, 5, 100, 0.01]).astype(np.float32)
    X[:, 2:4] = X[:, 2:4].round()
    mutable = {
        0: bg.Change(direction="up"),
        2: bg.Change(kind="integer"),
        3: bg.Change(kind="integer", direction="down"),
        4: bg.Change(scale=100),
        5: bg.Change(bounds=(-0.1, 0.1)),
    }
    threat = bg.Threat(budget=rng.choice([1, 2.5, 4]), norm=norm, mutable=mutable)
    module = build_mlp(seed=seed)
    y = predict_classes(module, X)

    result = bg.attack(module, X, y, threat=threat, method=method)

    changes = result.X.astype(float) - X
    if norm == "edits":
        costs = np.count_nonzero(changes, axis=1)
    else:
        costs = np.linalg.norm(changes / [1, 1, 1, 1, 100, 1], NORM_ORDERS[norm], axis=1)
    assert (costs <= threat.budget * (1 + 1e-8)).all()
    assert np.allclose(costs, result.cost)
    assert (changes[:, 0] >= 0).all()
    assert not changes[:, 1].any()
    assert (changes[:, 3] <= 0).all()
    assert not (changes[:, 2:4] % 1).any()
    assert (np.abs(result.X[:, 5]) <= 0.1).all()
    assert np.array_equal(predict_classes(module, result.X) != y, result.status == "evaded")


def test_attack_preserves_module_and_rng_state():
    module = train_module(build_mlp(6, 3, nn.BatchNorm1d(16), nn.Dropout()), X_TRAIN, Y_TRAIN).train()
    module[3].eval()
    expected_weights = copy.deepcopy(module.state_dict())
    expected_rng_state = torch.get_rng_state()
    rows = torch.tensor(X_TEST)

    with torch.no_grad():
        result = bg.attack(module, rows, torch.tensor(Y_TEST), threat=THREAT)

    assert result.counts["evaded"] > 0
    assert result.X.dtype == torch.float32
    assert np.array_equal(rows, X_TEST)
    assert [layer.training for layer in module] == [True, True, True, False, True, True]
    torch.testing.assert_close(module.state_dict(), expected_weights, rtol=0, atol=0)
    assert all(weight.grad is None for weight in module.parameters())
    assert torch.equal(torch.get_rng_state(), expected_rng_state)


OUTPUT_TRANSFORMS = {
    "single_logit": lambda logits: logits[:, 1] - logits[:, 0],
    "sigmoid": lambda logits: (logits[:, 1:] - logits[:, :1]).sigmoid(),
    "softmax": lambda logits: logits.softmax(1),
    "saturated_softmax": lambda logits: (100 * logits).softmax(1),
    "saturated_sigmoid": lambda logits: torch.sigmoid(100 * (logits[:, 1] - logits[:, 0])),
    "sigmoid_complement": lambda logits: 1 - (logits[:, 0] - logits[:, 1]).sigmoid(),
    "large_logits": lambda logits: logits * 1000,
    "small_logits": lambda logits: logits / 1000,
}


@pytest.mark.parametrize("transform", OUTPUT_TRANSFORMS.values(), ids=OUTPUT_TRANSFORMS)
def test_status_is_invariant_to_output_form(transform, binary_module, binary_baseline):
    result = bg.attack(WrappedModule(binary_module, after=transform), X_TEST, Y_TEST_BINARY, threat=THREAT)
    assert np.array_equal(result.status, binary_baseline.status)


def test_status_is_invariant_to_input_range(binary_module, binary_baseline):
    model = WrappedModule(binary_module, before=lambda rows: (rows + 100) / 255)
    threat = bg.Threat(budget=0.12 * 255, norm="linf", bounds=(-100, 155))
    result = bg.attack(model, X_TEST * 255 - 100, Y_TEST_BINARY, threat=threat)
    assert np.array_equal(result.status, binary_baseline.status)


def test_attack_respects_deployed_threshold(binary_module, binary_baseline):
    model = bg.Deployed(binary_module, threshold=0.001, classes=["ham", "spam"])
    is_spam = Y_TEST_BINARY == 1
    result = bg.attack(model, X_TEST, np.where(is_spam, "spam", "ham"), threat=THREAT)
    is_evaded_spam = (result.status == "evaded") & is_spam
    assert (model.predict(result.X)[is_evaded_spam] == "ham").all()
    assert is_evaded_spam.sum() < (binary_baseline.status == "evaded")[is_spam].sum()


@pytest.mark.parametrize(
    "hide_gradient",
    [lambda rows: (rows * 500).round() / 500, torch.Tensor.detach, lambda rows: 2 * rows.detach() - rows],
    ids=["quantised", "detached", "reversed"],
)
def test_hidden_gradients_are_reported_and_rows_still_evaded(hide_gradient, module, baseline):
    result = bg.attack(WrappedModule(module, before=hide_gradient), X_TEST, Y_TEST, threat=THREAT)
    assert result.hidden_gradients
    assert not baseline.hidden_gradients
    assert baseline.counts["evaded"] > 6
    assert result.counts["evaded"] >= baseline.counts["evaded"] - 1


def test_gpu_square_rounds_find_every_corner_evasion_behind_hidden_gradient(monkeypatch):
    """The worst case of a linear model is a corner of the box, in closed form."""
    layer = build_with_seed(lambda: nn.Linear(100, 1, bias=False))
    weights = layer.weight.detach().numpy()[0]
    max_score_change = 0.1 * np.abs(weights).sum()
    fractions = np.array([0.5, 0.9, 0.99, 1.01, 1.2])
    X = np.outer(fractions * max_score_change, weights / (weights @ weights)).astype(np.float32)
    monkeypatch.setattr(cascade, "get_square_rounds", lambda batch: cascade.GPU_SQUARE_ROUNDS)
    threat = bg.Threat(budget=0.1, norm="linf")

    result = bg.attack(
        WrappedModule(layer, before=torch.Tensor.detach), X, [1] * 5, threat=threat, goal="any"
    )

    assert np.array_equal(result.status == "evaded", fractions < 1)
    assert result.hidden_gradients


def test_stochastic_module_is_evaded_on_its_mean_probability(module, baseline):
    noisy_module = WrappedModule(module, before=lambda rows: rows + 0.05 * torch.randn_like(rows))
    result = bg.attack(noisy_module, X_TEST, Y_TEST, threat=THREAT)
    is_evaded = result.status == "evaded"
    X_adv = torch.tensor(result.X[is_evaded])
    probabilities = build_with_seed(lambda: sum(noisy_module(X_adv).softmax(1) for _ in range(2000)) / 2000)
    assert is_evaded.sum() >= 0.8 * baseline.counts["evaded"]
    assert probabilities[np.arange(len(X_adv)), Y_TEST[is_evaded]].max() < 0.62
    assert not compute_evaded_mask(noisy_module, bg.Threat(budget=1e-4, norm="linf")).any()


def test_status_and_cost_are_independent_of_batch(module, baseline):
    for i in range(8):
        result = bg.attack(module, X_TEST[[i]], Y_TEST[[i]], threat=THREAT)
        assert result.status[0] == baseline.status[i]
        assert np.isclose(result.cost[0], baseline.cost[i], rtol=1e-3)


def test_one_pixel_on_data_loader_matches_enumeration(image_task):
    module, images, y = image_task
    corner_colours = np.array(np.meshgrid(*[[-3, 4]] * 3)).reshape(3, -1).T
    is_evadable = np.zeros(len(images), bool)
    for i, j, colour_index in np.ndindex(4, 4, 8):
        edited_images = images.copy()
        edited_images[:, :, i, j] = corner_colours[colour_index]
        is_evadable |= predict_classes(module, edited_images) != y
    loader = DataLoader(TensorDataset(torch.tensor(images), torch.tensor(y)), 7)

    result = bg.attack(
        module, loader, threat=bg.Threat(budget=3, bounds=(-3, 4)), method="one_pixel", steps=10
    )

    assert result.X.shape == images.shape
    changed_pixel_counts = (result.X.numpy() != images).any(axis=1).sum(axis=(1, 2))
    assert (changed_pixel_counts <= 1).all()
    assert is_evadable.any()
    assert np.array_equal(result.status != "not_found", is_evadable)


def test_uint8_images_keep_dtype_and_stay_within_budget(image_task):
    module, images, y = image_task
    byte_images = (images * 255).astype(np.uint8)
    model = WrappedModule(module, before=lambda rows: rows / 255)
    result = bg.attack(model, byte_images, y, threat=bg.Threat(budget=40, norm="linf"))
    assert result.X.dtype == np.uint8
    assert result.counts["evaded"] > 0
    assert np.abs(result.X.astype(int) - byte_images).max() <= 40


def test_gradient_attack_through_pipeline_matches_black_box_search():
    frame = pd.DataFrame(X_TRAIN.astype(float) * 1000, columns=list("abcdef"))
    frame["kind"] = np.where(X_TRAIN[:, 0] > 0.5, "x", "y")
    preprocessing = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    network = bg.BayesianNetwork(build_mlp(8), posterior="ensemble", n_draws=2, epochs=30)
    model = make_pipeline(preprocessing, network).fit(frame, Y_TRAIN)
    threat = bg.Threat(budget=200, norm="l2", frozen=["kind", "a"])
    black_box = bg.attack(model, frame[:30], Y_TRAIN[:30], threat=threat, reference=frame, max_queries=2000)

    result = bg.attack(model, frame[:30], Y_TRAIN[:30], threat=threat, reference=frame)

    assert set(result.method[result.status == "evaded"]) == {"minimum norm"}
    is_evadable = black_box.status == "evaded"
    assert is_evadable.any()
    assert (result.status[is_evadable] == "evaded").all()
    assert (result.cost[is_evadable] <= black_box.cost[is_evadable] * 1.03).all()
    assert result.X[["kind", "a"]].equals(frame[["kind", "a"]][:30])


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (X_TEST[:, :5], {}, r"cannot take rows of shape \(5,\)"),
        (X_TEST * np.nan, {}, "NaN"),
        (X_TEST, {"method": "magic"}, "method must be one of"),
        (X_TEST, {"method": "pgd", "kappa": 1}, "no setting 'kappa'"),
        (X_TEST, {"steps": 5}, "belong to a named method"),
        (X_TEST, {"method": "one_pixel"}, "'edits'"),
        (X_TEST, {"target": 7}, "target 7"),
    ],
)
def test_invalid_argument_raises_value_error(X, options, message, module):
    with pytest.raises(ValueError, match=message):
        bg.attack(module, X, Y_TEST, threat=THREAT, **options)


def test_ambiguous_module_output_raises_value_error(module):
    model = WrappedModule(module, after=lambda logits: {"first": logits, "second": logits})
    with pytest.raises(ValueError, match="one tensor"):
        bg.attack(model, X_TEST, Y_TEST, threat=THREAT)


def test_named_method_on_scikit_learn_model_raises_value_error():
    with pytest.raises(ValueError, match="needs a network"):
        bg.attack(LogisticRegression().fit(X_TRAIN, Y_TRAIN), X_TEST, Y_TEST, threat=THREAT, method="pgd")


def test_tabular_workflow_does_not_import_torch(tmp_path):
    script = """
import sys, numpy as np, bayesguard as bg
from sklearn.linear_model import LogisticRegression
X = np.eye(4)
y = [0, 1, 0, 1]
bg.evaluate(LogisticRegression().fit(X, y), X, y, threat=bg.Threat(budget=1)).to_html()
bg.save(bg.load(sys.argv[1]), sys.argv[2])
assert "torch" not in sys.modules
"""
    model_path = min(Path(__file__).parents[1].glob("fixtures/**/*abacra*.bg"))
    subprocess.run([sys.executable, "-c", script, model_path, tmp_path / "copy.bg"], check=True)


@pytest.mark.parametrize(("norm", "budget"), [("edits", 2), ("l1", 2), ("l2", 1.5)])
def test_wide_binary_row_is_evaded_by_its_two_best_flips(norm, budget):
    layer = build_with_seed(lambda: nn.Linear(300, 1))
    nn.init.constant_(layer.bias, -0.99 * layer.weight.detach().topk(2).values.sum().item())
    X = np.zeros((1, 300), np.uint8)
    result = bg.attack(layer, X, [0], threat=bg.Threat(budget=budget, norm=norm, kind="binary"))
    assert result.counts["evaded"] == 1
    assert result.X.sum() == 2


def test_one_hot_group_in_wide_table_is_attacked():
    X = np.eye(300, dtype=np.float32)[:1]
    model = WrappedModule(nn.Identity(), after=lambda rows: 4 * rows[:, 2] - 2)
    threat = bg.Threat(budget=1, one_hot={"kind": [0, 1, 2]}, bounds=(0, 1))
    assert bg.attack(model, X, [0], threat=threat).X[0, 2] == 1


@pytest.mark.parametrize(
    "wrappers",
    [{"after": torch.squeeze}, {"before": lambda rows: rows.mul_(2).div_(2)}],
    ids=["squeezed_output", "in_place_input"],
)
def test_squeezing_or_in_place_module_gives_same_status(wrappers, module, baseline):
    model = WrappedModule(module, **wrappers)
    assert np.array_equal(compute_evaded_mask(model), baseline.status == "evaded")
    assert bg.attack(model, X_TEST[:1], Y_TEST[:1], threat=THREAT).status[0] != "already_wrong"


@pytest.mark.parametrize("method", ["carlini_wagner", "minimum_norm"])
def test_rows_near_boundary_are_evaded_despite_float32_rounding(method):
    X = (0.5 + np.geomspace(1e-5, 1e-2, 30)[:, None] * [1, 0]).astype(np.float32)
    model = WrappedModule(nn.Identity(), after=lambda rows: 7 * rows.sum(1) - 7)
    result = bg.attack(model, X, [1] * 30, threat=bg.Threat(budget=1, norm="l2"), method=method)
    assert result.counts["evaded"] == 30


def test_batch_dependent_rounding_loses_no_evasion(module, baseline):
    def add_rounding_error(scores):
        return scores + 1e-3 * torch.sin(1.7 * torch.arange(3) + len(scores))

    is_evaded = compute_evaded_mask(WrappedModule(module, after=add_rounding_error))
    assert np.array_equal(is_evaded, baseline.status == "evaded")

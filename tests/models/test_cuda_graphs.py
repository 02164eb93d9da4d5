"""The parts of graph replay that need no GPU. test_gpu.py has the others."""

import numpy as np
import pytest
import torch
from networks import WrappedModule, build_mlp, sample_blobs, train_module
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import bayesguard as bg
from bayesguard.attacks.gradient.batch import GradientBatch
from bayesguard.models.neural.acceleration import ENVIRONMENT_VARIABLE
from bayesguard.models.neural.cuda_graphs import GraphPool, supports_cuda_graphs
from bayesguard.models.neural.network import Network, round_up_row_count

X, Y = sample_blobs(100)
HOST_OPERATIONS = {"_local_scalar_dense", "equal", "lift_fresh", "nonzero"}  # they read or upload a value


class LinearSubclass(nn.Linear):
    pass


def add_hook(module):
    module[1].register_forward_hook(lambda *arguments: None)
    return module


def declare_support(module, is_supported=True):
    module.supports_cuda_graphs = is_supported
    return module


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (build_mlp(6, 3, nn.BatchNorm1d(16), nn.Dropout()), True),
        (declare_support(build_mlp(), False), False),
        (add_hook(build_mlp()), False),
        (build_mlp(6, 3, LinearSubclass(16, 16)), False),
        (build_mlp(6, 3, nn.LSTM(16, 16)), False),
        (WrappedModule(build_mlp()), False),
        (declare_support(WrappedModule(build_mlp())), True),
        (declare_support(WrappedModule(WrappedModule(build_mlp()))), False),
        (declare_support(WrappedModule(add_hook(build_mlp()))), False),
    ],
)
def test_only_listed_or_declared_layers_support_graphs(module, expected):
    assert supports_cuda_graphs(module) is expected


def test_row_counts_are_padded_to_few_sizes():
    counts = np.arange(64, 8193)
    padded = np.array([round_up_row_count(int(count)) for count in counts])
    assert (padded >= counts).all()
    assert (padded <= 1.25 * counts).all()
    assert len(set(padded)) == 7 * 4 + 1
    assert all(round_up_row_count(int(count)) == count for count in set(padded))


def test_padding_preserves_logits_and_gradients(monkeypatch):
    module = build_mlp()
    network = Network.from_module(module, X)
    rows = torch.tensor(X[:21], requires_grad=True)
    expected = module(rows)
    row_counts = []
    module.register_forward_pre_hook(lambda layer, inputs: row_counts.append(len(inputs[0])))
    monkeypatch.setattr("bayesguard.models.neural.network.is_accelerated", lambda device: True)
    logits = network.compute_logits(rows)
    assert row_counts == [32]
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(*(torch.autograd.grad(values.sum(), rows) for values in (logits, expected)))


@pytest.mark.parametrize(
    ("device", "value", "expected"), [("cuda", "1", True), ("cuda", "0", False), ("cpu", "1", False)]
)
def test_graph_pool_requires_cuda_and_environment_variable(device, value, expected, monkeypatch):
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, value)
    assert GraphPool(torch.device(device), [build_mlp()]).is_enabled is expected


class OperationLog(TorchDispatchMode):
    """Records each operation with its constants, which a graph would fix."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        constants = [value for value in (*arguments, *(keywords or {}).values()) if isinstance(value, float)]
        assert function.overloadpacket.__name__ not in HOST_OPERATIONS
        if function is not torch.ops.aten.detach.default:
            self.operations.append((function, constants))
        return function(*arguments, **keywords or {})


@pytest.fixture
def emulate_graphs(monkeypatch):
    """A function that enables the GPU code paths on the CPU, and returns the operation logs of each graph."""

    def start_emulation():
        logs = []
        initialise = GraphPool.__init__

        def initialise_enabled(pool, *arguments, **keywords):
            initialise(pool, *arguments, **keywords)
            pool.is_enabled = True

        def record_graph(pool, function):
            replays = []
            logs.append(replays)

            def replay():
                with OperationLog() as log:
                    function()
                replays.append(log.operations)

            return replay

        monkeypatch.setattr(GraphPool, "__init__", initialise_enabled)
        monkeypatch.setattr(GraphPool, "_warm_up", lambda pool, step, arguments: step(*arguments))
        monkeypatch.setattr(GraphPool, "_record", record_graph)
        monkeypatch.setattr(GradientBatch, "is_launch_bound", True)
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        return logs

    return start_emulation


@pytest.mark.parametrize("malicious", [None, [2]])
def test_replayed_training_repeats_its_operations_and_equals_eager_training(malicious, emulate_graphs):
    threat = bg.Threat(malicious=malicious, budget=0.1, norm="linf", bounds=(0, 1))
    attacker = bg.Langevin(losses={"fgsm": 1}) if malicious else bg.Langevin(steps=1.5)
    model = bg.ARAClassifier(
        build_mlp(), threat=threat, attacker=attacker, n_particles=2, epochs=8, batch_size=33
    )
    expected = model.fit(X, Y).predict_proba(X)
    logs = emulate_graphs()
    np.testing.assert_allclose(model.fit(X, Y).predict_proba(X), expected, atol=1e-5)
    assert max(map(len, logs)) > 2
    assert all(operations == replays[0] for replays in logs for operations in replays)


@pytest.mark.parametrize(("norm", "budget"), [("linf", 0.12), ("l2", 0.25), ("l1", 0.4), ("edits", 1)])
def test_replayed_attack_repeats_its_operations_and_equals_eager_attack(norm, budget, emulate_graphs):
    module = train_module(build_mlp(), X, Y, steps=50)
    threat = bg.Threat(budget=budget, norm=norm, bounds=(0, 1))
    expected = bg.attack(module, X[:12], Y[:12], threat=threat)
    logs = emulate_graphs()
    result = bg.attack(module, X[:12], Y[:12], threat=threat)
    assert np.array_equal(result.status, expected.status)
    np.testing.assert_allclose(result.cost, expected.cost, rtol=1e-3)
    assert logs
    assert all(operations == replays[0] for replays in logs for operations in replays)

# mypy: warn-unused-ignores
"""A user's script for mypy, which is never run. An unused `type: ignore` means that a mistake went undetected."""

from typing import assert_type

import numpy as np
import pandas as pd
from torch.utils.data import DataLoader, TensorDataset

import bayesguard as bg

X = np.zeros((4, 2))
y = [0, 1, 0, 1]
threat = bg.Threat(malicious=[1], budget=2, mutable={0: bg.Change(cost=2, direction="down")})

model = assert_type(bg.ProtectedClassifier(threat=threat).fit(X, y), bg.ProtectedClassifier)
result = bg.attack(model, X, y, threat=threat, reference=pd.DataFrame(X), random_state=1)
report = assert_type(bg.evaluate({"model": model}, ["a text"], ["spam"], threat=threat), bg.Report)
bg.attack(model, DataLoader(TensorDataset()), threat=threat)
print(result.X.shape, result.cost.mean())
assert_type(result.counts, dict[str, int])
assert_type(result.hidden_gradients, bool)
assert_type(report.to_html(), str)
assert_type(report["model"]["adaptive"]["accuracy"]["value"], float)
assert_type(bg.read_threat("threat.toml"), bg.Threat)
assert_type(bg.ABACRAClassifier.paper(model, threat=threat), bg.ABACRAClassifier)
assert_type(bg.Attacker.common_knowledge(), bg.Attacker)
assert_type(bg.GPClassifier().fit(X, y), bg.GPClassifier)

_ = bg.atack  # type: ignore[attr-defined]
_ = result.costs  # type: ignore[attr-defined]
bg.Threat(budget="two")  # type: ignore[arg-type]
bg.Threat(budget=1, norm="l3")  # type: ignore[arg-type]
bg.attack(model, X, y, threat=threat, goal="best")  # type: ignore[arg-type]

bg.ABACRAClassifier(model, threat=threat, unknown=1)  # type: ignore[call-arg]
bg.ACRAClassifier(model, threat=threat, unknown=1)  # type: ignore[call-arg]
bg.ARAClassifier(threat=threat, unknown=1)  # type: ignore[call-arg]
bg.AttackResult(unknown=1)  # type: ignore[call-arg]
bg.Attacker(unknown=1)  # type: ignore[call-arg]
bg.BayesianNetwork(unknown=1)  # type: ignore[call-arg]
bg.Change(unknown=1)  # type: ignore[call-arg]
bg.Deployed(model, unknown=1)  # type: ignore[call-arg]
bg.GPClassifier(unknown=1)  # type: ignore[call-arg]
bg.Langevin(unknown=1)  # type: ignore[call-arg]
bg.Objective(unknown=1)  # type: ignore[call-arg]
bg.ProtectedClassifier(threat=threat, unknown=1)  # type: ignore[call-arg]
bg.Report(unknown=1)  # type: ignore[call-arg]
bg.Threat(budget=1, unknown=1)  # type: ignore[call-arg]
bg.attack(model, X, y, threat=threat, unknown=1)  # type: ignore[call-arg]
bg.evaluate(model, X, y, threat=threat, unknown=1)  # type: ignore[call-arg]
bg.hclu(model, X, unknown=1)  # type: ignore[call-arg]
bg.load("model.bg", unknown=1)  # type: ignore[call-arg]
bg.load_dataset("reviews", unknown=1)  # type: ignore[call-arg]
bg.read_threat("threat.toml", unknown=1)  # type: ignore[call-arg]
bg.save(model, "model.bg", unknown=1)  # type: ignore[call-arg]
bg.sensitivity(model, X, y, X, y, unknown=1)  # type: ignore[call-arg]
bg.show_progress(unknown=1)  # type: ignore[call-arg]
bg.simulate(model, X, y, threat=threat, unknown=1)  # type: ignore[call-arg]
bg.write_threat(threat, "threat.toml", unknown=1)  # type: ignore[call-arg]

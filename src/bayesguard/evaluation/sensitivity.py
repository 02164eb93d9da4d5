"""The sensitivity of an AB-ACRA defence to its priors about the attacker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesguard.attacks.api import attack
from bayesguard.defences.abacra.classifier import ABACRAClassifier
from bayesguard.evaluation.summary import SCENARIO_TITLES
from bayesguard.simulation.attacker import Attacker
from bayesguard.utils.progress import track_progress
from bayesguard.utils.settings import check_choice
from bayesguard.utils.typing import Labels, Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_PRIORS = {
    "rate": (0.1, 0.3, 0.5, 0.7, 0.9, 1.0),
    "spread": (0.0, 0.1, 0.5, 1.0),
    "levels": (1, 2, 4, 12),
}


@dataclass
class SensitivityResult:
    """The accuracy of an AB-ACRA defence for each value of each prior. `sensitivity` creates it.

    Parameters
    ----------
    table : pandas.DataFrame
        One row for each refit. `prior` and `value` name the changed setting of `Attacker`; `no_attack`,
        `assumed` and `adaptive` hold the test accuracy in each scenario.
    """

    table: pd.DataFrame

    def plot(self) -> Figure:
        """Plot the accuracy in each scenario against the value of each prior.

        Returns
        -------
        matplotlib.figure.Figure
            A figure with one panel for each prior.
        """
        from matplotlib.figure import Figure

        groups = self.table.groupby("prior", sort=False)
        figure = Figure(figsize=(3.2 * len(groups), 3), layout="constrained")
        panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for axes, (prior_name, group) in zip(panels, groups, strict=True):
            for scenario, title in SCENARIO_TITLES.items():
                axes.plot(group["value"].map(str), group[scenario], marker="o", label=title)
            axes.set_xlabel(prior_name)
        panels[0].set_ylabel("Accuracy")
        panels[0].legend(frameon=False)
        return figure


def sensitivity(
    defence: ABACRAClassifier,
    X: Rows,
    y: Labels,
    X_test: Rows,
    y_test: Labels,
    priors: Mapping[str, Sequence[object]] = DEFAULT_PRIORS,
) -> SensitivityResult:
    """Refit an AB-ACRA defence with one setting of its `Attacker` changed at a time, and measure its accuracy.

    The assumed attacker remains that of `defence`, so the `assumed` column shows the loss from a wrong prior.

    Parameters
    ----------
    defence : ABACRAClassifier
        The defence to vary, fitted or not. It is cloned.
    X : array, sparse matrix, data frame or sequence of str
        The training rows.
    y : array-like of shape (row_count,)
        The training labels.
    X_test : same types as `X`
        The test rows.
    y_test : array-like of shape (test_row_count,)
        The test labels.
    priors : mapping of str to sequence, optional
        The values to try for each parameter of `Attacker`. By default `rate` takes 0.1, 0.3, 0.5, 0.7, 0.9
        and 1; `spread` 0, 0.1, 0.5 and 1; and `levels` 1, 2, 4 and 12.

    Returns
    -------
    SensitivityResult
        The accuracies as a `table`, with a method to `plot` them.

    Raises
    ------
    ValueError
        If a key of `priors` is not a parameter of `Attacker`, or a value is invalid for it.
    """
    for name in priors:
        check_choice("A key of priors", name, [field.name for field in fields(Attacker)])

    def fit_defence(estimator: object, attacker: Attacker) -> ABACRAClassifier:
        return clone(defence).set_params(estimator=estimator, attacker=attacker).fit(X, y)

    attacker = defence.attacker or Attacker()
    original = fit_defence(defence.estimator, attacker)
    X_assumed = original.assumed_attack(X_test, y_test)
    settings = [(name, value) for name, values in priors.items() for value in values]
    records = []
    for name, value in track_progress(settings, "Sweeping priors"):
        changes: dict[str, Any] = {name: value}
        model = fit_defence(original.estimator_, replace(attacker, **changes))
        X_adaptive = attack(model, X_test, y_test, threat=model.space_.threat, reference=X, goal="any").X
        record = {"prior": name, "value": value}
        for scenario, rows in {"no_attack": X_test, "assumed": X_assumed, "adaptive": X_adaptive}.items():
            record[scenario] = np.mean(model.predict(rows) == np.asarray(y_test))
        records.append(record)
    # The values keep their types, so that an integer setting does not become a float.
    return SensitivityResult(
        pd.DataFrame(records, dtype=object).astype(dict.fromkeys(SCENARIO_TITLES, float))
    )

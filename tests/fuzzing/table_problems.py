"""Attacks on a random table model, compared with enumeration."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import bayesguard as bg
from fuzzing.outcome import Outcome, format_estimator
from fuzzing.sampling import choose_option
from fuzzing.scenarios import generate_scenario
from fuzzing.tables import DERIVED_NAME, Table
from fuzzing.threats import ThreatOracle, generate_threat
from fuzzing.wrappers import fit_wrapped_model

THREAT_COUNT = 4  # per model


@dataclass
class TableProblem:
    """A fitted model, a threat, and the rows of `table.frame` to attack, labelled with the model's predictions."""

    model: object
    table: Table
    oracle: ThreatOracle
    frame: pd.DataFrame
    labels: np.ndarray

    def compute_min_costs(self, rng):
        """Return the cost of the cheapest enumerated evasion of each row, or inf."""
        dtypes = self.frame.dtypes
        enumerations = [self.oracle.enumerate_edits(rng, row, dtypes) for row in _list_records(self.frame)]
        values, costs = zip(*enumerations, strict=True)
        row_indices = np.repeat(np.arange(len(self.frame)), [len(row_costs) for row_costs in costs])
        edited = self.frame.iloc[row_indices].reset_index(drop=True)
        for name, column_values in zip(self.oracle.rules, np.concatenate(values).T, strict=True):
            edited[name] = _cast_column(column_values, self.table.frame[name])
        if DERIVED_NAME in edited:
            edited[DERIVED_NAME] = edited["x0"] + edited["x1"]
        is_evasion = self._check_evasions(self.table.convert_frame(edited), self.labels[row_indices])
        min_costs = np.full(len(self.frame), np.inf)
        np.minimum.at(min_costs, row_indices[is_evasion], np.concatenate(costs)[is_evasion])
        return min_costs

    def check_attack(self, rng, outcome, min_costs):
        """Run `bayesguard.attack`, and record in `outcome` how its result compares with `min_costs`."""
        table = self.table
        threat = self.oracle.threat
        reference = table.convert_frame(table.frame) if self.oracle.has_reference else None
        goal = choose_option(rng, ["cheapest", "any"])
        if reference is None and "text" in table.kinds.values():
            outcome.description += " without reference"
        try:
            X = table.convert_frame(self.frame)
            result = bg.attack(
                self.model, X, self.labels, threat=threat, reference=reference, goal=goal, time_limit=0.05
            )
        except Exception as error:
            if "rejects a row that the threat allows" in str(error):
                outcome.counts["rejected"] += 1
            else:
                outcome.record_error(error)
            return
        outcome.check_representation(result)
        is_evasion = self._check_evasions(result.X, self.labels)
        original_rows = _list_records(self.frame)
        edited_rows = _list_records(table.restore_frame(result.X))
        for row_index, min_cost in enumerate(min_costs):
            actual_cost = self.oracle.compute_row_cost(original_rows[row_index], edited_rows[row_index])
            outcome.check_row(result, row_index, min_cost, actual_cost, is_evasion[row_index], threat.budget)

    def _check_evasions(self, X, labels):
        """Return whether the model's own `predict` is evaded on each row of `X`."""
        predictions = np.asarray(self.model.predict(X))
        malicious = self.oracle.threat.malicious
        return predictions != labels if malicious is None else ~np.isin(predictions, malicious)


def check_table_problems(rng):
    """Fit one random model, and yield an `Outcome` for each of several threats."""
    scenario = generate_scenario(rng)
    table = scenario.table
    X = table.convert_frame(table.frame)
    estimator_text = format_estimator(scenario.estimator)
    training_threat = bg.Threat(malicious=[1], budget=1, mutable=[table.get_column_key("x0")])
    try:
        model, wrapper = fit_wrapped_model(rng, scenario.estimator, X, table.y, training_threat)
        labels = np.asarray(model.predict(X))
    except Exception:  # the random steps do not suit the table; each library has its own error types
        return
    if labels.ndim != 1:
        return
    for _ in range(THREAT_COUNT):
        oracle = generate_threat(rng, table, **scenario.threat_options)
        malicious_indices = np.flatnonzero(np.isin(labels, oracle.threat.malicious or labels))
        row_indices = rng.permutation(malicious_indices)[: choose_option(rng, scenario.row_counts)]
        problem = TableProblem(model, table, oracle, table.frame.iloc[row_indices], labels[row_indices])
        try:
            min_costs = problem.compute_min_costs(rng)
        except Exception:  # the model rejects an allowed row, so there is nothing to compare
            continue
        dtypes = ", ".join(map(str, problem.frame.dtypes))
        outcome = Outcome(
            f"{scenario.name}: {estimator_text} in {wrapper} on {table.container} ({dtypes}) under {oracle.threat}"
        )
        problem.check_attack(rng, outcome, min_costs)
        yield outcome


def _list_records(frame):
    """Return each row as a dict, without converting its values to a common dtype."""
    return frame.astype(object).to_dict("records")


def _cast_column(values, original):
    """Return `values` in the dtype of the series `original` if possible, with its marker of a missing value."""
    if original.dtype == object:
        missing_marker = next(iter(original[original.isna()]), np.nan)
        return pd.Series(np.where(pd.isna(values), missing_marker, values), dtype=object)
    if original.dtype.kind not in "biuf":
        return pd.Series(values, dtype=original.dtype)
    numbers = pd.Series(values.astype(float))
    fits_dtype = original.dtype.kind == "f" or (numbers % 1 == 0).all()
    return numbers.astype(original.dtype) if fits_dtype else numbers

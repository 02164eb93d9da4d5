"""Random threats on a table, with the rules of docs/threats.md reimplemented for enumeration."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

import bayesguard as bg
from fuzzing.sampling import choose_option
from fuzzing.tables import DERIVED_NAME, GROUP_COLUMNS, GROUP_NAME

NORMS = ("edits", "edits", "edits", "l1", "l2", "linf")
MAX_CANDIDATE_COUNT = 1_500  # edits of one row
MAX_ENUMERATED_INTEGERS = 200  # values of one column
DISTANCE_FACTOR = 1 - 1e-7  # keeps a real-valued change inside the budget after rounding
GRID_FRACTIONS = np.array([-1, -0.7, -0.5, -0.25, 0.25, 0.5, 0.7, 1])  # of the largest affordable change


@dataclass
class ColumnRule:
    """The values that the attacker may write in one column, and their costs."""

    change: bg.Change
    norm: str
    is_nullable: bool
    categories: list | None = None  # None for a numeric column
    is_integer: bool = False
    low: float = -np.inf
    high: float = np.inf
    samples: tuple = ()  # values to enumerate in addition to the grid

    def compute_cost(self, old, new):
        """Return the cost of changing the value `old` to `new`, or inf if that is forbidden."""
        change = self.change
        if is_same_value(old, new):
            return 0.0
        if pd.isna(new):
            return change.cost if self.is_nullable else np.inf
        if self.categories is not None:
            return change.cost if new in self.categories else np.inf
        if not self.low <= float(new) <= self.high or (self.is_integer and float(new) % 1):
            return np.inf
        if pd.isna(old):
            return change.cost
        difference = float(new) - float(old)
        exceeds_step = abs(difference) > (change.step or np.inf) * (1 + 1e-8)
        if exceeds_step or change.direction == ("down" if difference > 0 else "up"):
            return np.inf
        distance = abs(difference) / (change.scale or 1)
        return change.cost + change.unit_cost * distance if self.norm == "edits" else change.cost * distance

    def list_candidates(self, old, budget, dtype):
        """Return every value of a small domain, or else a grid around `old` and the samples. NaN is last."""
        if self.categories is not None:
            return [*self.categories, np.nan]
        if self.is_integer and self.high - self.low < MAX_ENUMERATED_INTEGERS:
            values = np.arange(np.ceil(self.low), self.high + 1)
            if dtype == np.float32:
                values = values[values.astype(np.float32) == values]
            return [*values, np.nan]
        start = 0.0 if pd.isna(old) else float(old)
        grid = start + self._compute_max_distance(budget) * GRID_FRACTIONS
        values = np.clip([*grid, *self.samples], self.low, self.high)
        if self.is_integer:
            values = np.round(values)
        values = values.astype(np.float32 if dtype == np.float32 else float)
        return [*np.unique(values).astype(float), np.nan]

    def _compute_max_distance(self, budget):
        change = self.change
        unit_cost = (change.unit_cost if self.norm == "edits" else change.cost) / (change.scale or 1)
        remaining_budget = budget - change.cost if self.norm == "edits" else budget
        affordable_distance = remaining_budget / unit_cost if unit_cost else 1e12
        return min(affordable_distance, change.step or np.inf) * DISTANCE_FACTOR


@dataclass
class ThreatOracle:
    """A threat, with an independent implementation of its costs. A row is a dict of column name to value."""

    threat: bg.Threat
    rules: dict[str, ColumnRule]  # of the mutable columns
    has_reference: bool  # whether the attack receives reference data

    def compute_row_cost(self, old_row, new_row):
        """Return the cost of changing `old_row` to `new_row`, or inf if a change is forbidden."""
        costs = []
        for name, old in old_row.items():
            new = new_row[name]
            if name in self.rules:
                costs.append(self.rules[name].compute_cost(old, new))
            elif name == DERIVED_NAME:
                costs.append(0 if np.isclose(new, new_row["x0"] + new_row["x1"], rtol=1e-6) else np.inf)
            else:
                costs.append(0 if is_same_value(old, new) else np.inf)
        return self._aggregate_costs(np.array(costs, float))

    def enumerate_edits(self, rng, row, dtypes):
        """Return the values of the mutable columns in each affordable edit of `row`, and each edit's cost.

        Beyond `MAX_CANDIDATE_COUNT`, the edits of several columns are sampled.
        """
        budget = self.threat.budget
        edits = np.zeros((1, 0), dtype=object)
        column_costs = np.zeros((1, 0))
        for name, rule in self.rules.items():
            old = row[name]
            values = np.array([old, *rule.list_candidates(old, budget, dtypes[name])], object)
            value_costs = np.array([rule.compute_cost(old, value) for value in values])
            is_kept = (value_costs > 0) & (value_costs <= budget)
            is_kept[0] = True  # the unchanged value
            edit_indices, value_indices = np.indices((len(edits), is_kept.sum())).reshape(2, -1)
            edits = np.column_stack([edits[edit_indices], values[is_kept][value_indices]])
            column_costs = np.column_stack([column_costs[edit_indices], value_costs[is_kept][value_indices]])
            kept_indices = np.flatnonzero(self._aggregate_costs(column_costs) <= budget)
            if len(kept_indices) > MAX_CANDIDATE_COUNT:
                has_several_changes = (column_costs[kept_indices] > 0).sum(axis=1) > 1
                order = np.argsort(rng.random(len(kept_indices)) + has_several_changes)
                kept_indices = np.sort(kept_indices[order[:MAX_CANDIDATE_COUNT]])
            edits = edits[kept_indices]
            column_costs = column_costs[kept_indices]
        return edits, self._aggregate_costs(column_costs)

    def _aggregate_costs(self, column_costs):
        order = {"l2": 2, "linf": np.inf}.get(self.threat.norm, 1)
        return np.linalg.norm(column_costs, order, axis=-1)


def generate_threat(rng, table, norms=NORMS, reference_probability=0.7, mutable_counts=(1, 1, 2, 2, 3, 4)):
    """Return the `ThreatOracle` of a random threat on `table`."""
    norm = choose_option(rng, norms)
    has_reference = rng.random() < reference_probability
    names = [name for name, kind in table.kinds.items() if kind != "derived"]
    mutable_names = rng.permutation(names)[: choose_option(rng, mutable_counts)].tolist()
    rules = {name: generate_rule(rng, table, name, norm, has_reference) for name in mutable_names}
    mutable = {
        name if name == GROUP_NAME else table.get_column_key(name): rule.change
        for name, rule in rules.items()
    }
    one_hot = None
    if GROUP_NAME in table.kinds:
        one_hot = {GROUP_NAME: [table.get_column_key(name) for name in GROUP_COLUMNS]}
    relations = []
    if DERIVED_NAME in table.kinds:
        template = "{} = {} + {}" if table.has_column_names else "`{}` = `{}` + `{}`"
        relations = [template.format(*map(table.get_column_key, [DERIVED_NAME, "x0", "x1"]))]
    malicious_options = [None, [0], [1], [1]]
    if table.class_count > 2:
        malicious_options.append([1, 2])
    threat = bg.Threat(
        malicious=choose_option(rng, malicious_options),
        budget=choose_option(rng, [1, 1, 2, 2.5, 1.5 if norm == "edits" else 0.5]),
        norm=norm,
        mutable=mutable,
        one_hot=one_hot,
        relations=relations,
    )
    return ThreatOracle(threat, rules, has_reference)


def generate_rule(rng, table, name, norm, has_reference):
    """Return a random `Change` of one column, with the domain that bayesguard should derive from it."""
    has_missing = bool(table.frame[name].isna().any())
    settings = {
        "cost": choose_option(rng, [1, 1, 1, 0.5, 1.5, 1.000004]),
        "missing": choose_option(rng, [None, False, has_missing]),
    }
    if table.kinds[name] in ("text", "group"):
        domain = _generate_categorical_domain(rng, table, name, has_reference, settings)
    else:
        domain = _generate_numeric_domain(rng, table, name, norm, has_reference, settings)
    change = bg.Change(**settings)
    is_nullable = change.missing
    if is_nullable is None:
        is_unrestricted = change.values is None and change.direction is None and change.step is None
        is_nullable = has_reference and has_missing and is_unrestricted
    return ColumnRule(change, norm, is_nullable, **domain)


def _generate_categorical_domain(rng, table, name, has_reference, settings):
    """Add random entries to the `Change` arguments `settings`, and return the matching `ColumnRule` fields."""
    column = table.frame[name]
    categories = column.dropna().drop_duplicates().tolist()
    if table.kinds[name] == "text" and (not has_reference or rng.random() < 0.15):
        accepts_new_string = isinstance(categories[0], str) and column.dtype != "category"
        categories = categories[rng.integers(2) :]
        if accepts_new_string and rng.random() < 0.5:
            categories.append("unseen")
        settings["values"] = categories
    return {"categories": categories}


def _generate_numeric_domain(rng, table, name, norm, has_reference, settings):
    """Add random entries to the `Change` arguments `settings`, and return the matching `ColumnRule` fields."""
    column = table.frame[name]
    kind = table.kinds[name]
    present = column.dropna().to_numpy(float)
    low = float(present.min())
    high = float(present.max())
    is_integer = bool((present % 1 == 0).all())
    spread = (float(present.std()) or 1.0) * choose_option(rng, [0.3, 1])
    settings["direction"] = choose_option(rng, [None, None, None, "up", "down"])
    if rng.random() < 0.15:
        settings["step"] = max(1, round(spread)) if is_integer else spread
    if norm == "edits" and rng.random() < 0.2:
        settings["unit_cost"] = 0.25
    if not is_integer or rng.random() < 0.3:
        settings["scale"] = spread
    if not has_reference or low == high:
        settings["kind"] = "integer" if is_integer else "real"
    if kind == "code" and rng.random() < 0.1:
        settings["kind"] = "real"
        is_integer = False

    if is_integer and low >= 0 and high <= 1 and (has_reference or column.dtype == bool):
        low = 0
        high = 1
    elif not has_reference and kind != "binary" and rng.random() < 0.5:
        low = choose_option(rng, [-np.inf, low])
        high = np.inf
        if table.has_column_names and column.dtype.itemsize < 8 and column.dtype.kind == "i":
            low = max(low, np.iinfo(column.dtype).min)
            high = np.iinfo(column.dtype).max
        settings["bounds"] = (None if low == -np.inf else low, None)
    elif not has_reference or rng.random() < 0.15:
        high += choose_option(rng, [0, 0, 3]) * (kind != "binary")
        settings["bounds"] = (low, high)
    scaler_mean = StandardScaler().fit(column.to_numpy(float)[:, None]).mean_[0]  # scales to exactly 0
    samples = (0.0, scaler_mean, present.min(), present.max(), *rng.choice(present, 8))
    return {"is_integer": is_integer, "low": low, "high": high, "samples": samples}


def is_same_value(old, new):
    """Return whether two cells are equal or both missing."""
    if pd.isna(old) or pd.isna(new):
        return pd.isna(old) and pd.isna(new)
    return old == new

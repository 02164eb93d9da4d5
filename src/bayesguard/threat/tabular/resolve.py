"""Construction of a `TabularSpace` from a `Threat` and a table.

A column's kind and range come from the threat, else from the reference data, else from the categories that
the model knows, else from its dtype. They never come from the rows under attack, so that a row's result
does not depend on the other rows.
"""

from __future__ import annotations

from itertools import groupby

import numpy as np

from bayesguard.data.schema import Schema
from bayesguard.threat.spec import Change, Threat
from bayesguard.threat.tabular.categories import DEFAULT_CHANGE, CategoryResolver, KnownCategories
from bayesguard.threat.tabular.relations import Interval
from bayesguard.threat.tabular.space import UNBOUNDED_VALUE, TabularSpace
from bayesguard.threat.tabular.statistics import ColumnStatistics
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray, Rows


def resolve_table(
    threat: Threat,
    schema: Schema,
    X: Rows,
    reference: Rows | None,
    known_categories: KnownCategories,
    text_indices: tuple[int, ...],
) -> tuple[TabularSpace, ColumnStatistics]:
    """Return the space of a table, and the statistics behind it.

    `schema` is the result of `create_schema`, and is modified. `reference` is aligned with it. The columns at
    `text_indices` are frozen and encoded as NaN. The other parameters are those of `resolve_threat`.
    """
    changes = resolve_changes(threat, schema)
    for index in text_indices:
        schema.mark_text_column(index)
        changes.pop(index, None)
    choice_counts = CategoryResolver(schema, threat, changes, X, reference).assign_codes(known_categories)
    choice_counts |= dict.fromkeys(text_indices, 0)
    if reference is None:
        statistics = ColumnStatistics.from_dtypes(schema)
    else:
        statistics = ColumnStatistics.from_reference(schema, reference)

    space = _create_frozen_space(threat, schema, statistics)
    _validate_relations(space, changes, choice_counts)
    space.is_categorical[list(choice_counts)] = True
    for index in sorted(choice_counts.keys() & changes.keys()):
        _configure_categorical_column(space, index, changes[index], choice_counts[index], statistics)
    mutable_indices = np.fromiter(changes, int)
    numeric_indices = mutable_indices[~(space.is_categorical | space.is_derived)[mutable_indices]]
    # Consecutive columns with the same Change, such as all pixels of an image, are configured at once.
    for change, indices in groupby(numeric_indices.tolist(), changes.__getitem__):
        _configure_numeric_columns(space, np.fromiter(indices, int), change, statistics)
    space.is_integer[space.is_derived] = False
    if reference is not None:
        space.validate_clean_rows(reference)
    return space, statistics


def create_schema(threat: Threat, X: Rows) -> Schema:
    """Return the schema of `X` with the threat's validated one-hot groups, but without categories."""
    schema = Schema.from_rows(X)
    groups = {
        name: [schema.get_column_index(column) for column in columns]
        for name, columns in (threat.one_hot or {}).items()
    }
    all_members = [index for members in groups.values() for index in members]
    for name, members in groups.items():
        if name in schema.column_names or len(members) < 2:
            raise ValueError(f"The one-hot group {name!r} needs a name of its own and at least two columns.")
        for index in members:
            if all_members.count(index) > 1:
                raise ValueError(
                    f"Column {schema.column_names[index]!r} is listed twice among the one-hot groups."
                )
    schema.one_hot_groups.update(groups.items())
    return schema


def resolve_changes(threat: Threat, schema: Schema) -> dict[int, Change]:
    """Return the `Change` of each mutable column, by encoded column index."""
    encoded_indices = schema.encoded_indices
    frozen_indices = {int(encoded_indices[schema.get_column_index(column)]) for column in threat.frozen}
    if threat.mutable is None:
        return dict.fromkeys(np.setdiff1d(encoded_indices, list(frozen_indices)).tolist(), DEFAULT_CHANGE)
    changes = {
        int(encoded_indices[schema.get_column_index(column)]): change
        for column, change in threat.changes.items()
    }
    conflicts = frozen_indices & changes.keys()
    if conflicts:
        raise ValueError(f"Column {schema.display_names[min(conflicts)]!r} is both mutable and frozen.")
    return changes


def _create_frozen_space(threat: Threat, schema: Schema, statistics: ColumnStatistics) -> TabularSpace:
    """Return a space in which no column is mutable yet."""
    column_count = schema.column_count
    return TabularSpace(
        threat=threat,
        schema=schema,
        is_mutable=np.zeros(column_count, bool),
        is_categorical=np.zeros(column_count, bool),
        is_integer=statistics.is_integer.copy(),
        is_float32=schema.map_dtypes(lambda dtype: dtype.lower() == "float32"),
        is_nullable=np.zeros(column_count, bool),
        min_value=statistics.low.copy(),
        max_value=statistics.high.copy(),
        max_decrease=np.zeros(column_count),
        max_increase=np.zeros(column_count),
        fixed_cost=np.zeros(column_count),
        unit_cost=np.zeros(column_count),
        switch_cost=np.zeros(column_count),
        quantiles=statistics.quantiles,
    )


def _validate_relations(
    space: TabularSpace, changes: dict[int, Change], choice_counts: dict[int, int]
) -> None:
    """Check that relations use only numeric columns, and define each derived column once, before its use."""
    schema = space.schema
    frozen_indices = {schema.get_column_index(column) for column in space.threat.frozen}
    defined_indices: set[int] = set()
    for relation in space.relations:
        for name, index in zip(relation.column_names, relation.column_indices, strict=True):
            if schema.encoded_indices[index] in choice_counts:
                raise ValueError(
                    f"The relation {relation.text!r} uses column {name!r}, which is not numeric."
                )
        if relation.derived_name is None:
            continue
        derived_index, *input_indices = relation.column_indices
        has_own_change = changes.get(derived_index, DEFAULT_CHANGE) != DEFAULT_CHANGE
        if derived_index in frozen_indices or derived_index in defined_indices or has_own_change:
            raise ValueError(
                f"Column {relation.derived_name!r} is defined by {relation.text!r}, so it cannot also be frozen, "
                "defined again or given a Change."
            )
        for index in input_indices:
            if space.is_derived[index] and index not in defined_indices:
                raise ValueError(
                    f"Define column {schema.display_names[index]!r} before the relation {relation.text!r}."
                )
        defined_indices.add(derived_index)


def _configure_categorical_column(
    space: TabularSpace, index: int, change: Change, choice_count: int, statistics: ColumnStatistics
) -> None:
    """Make a column of `space` mutable among its first `choice_count` codes."""
    for setting in ("direction", "bounds", "step", "scale", "unit_cost", "kind"):
        value = getattr(change, setting)
        if value not in (None, 0, "both", "categorical"):
            name = space.schema.display_names[index]
            raise ValueError(f"Column {name!r} is categorical, so {setting}={value!r} cannot apply.")
    space.is_mutable[index] = True
    space.is_integer[index] = True
    space.min_value[index] = 0
    space.max_value[index] = choice_count - 1
    space.max_decrease[index] = np.inf
    space.max_increase[index] = np.inf
    space.fixed_cost[index] = change.cost
    space.switch_cost[index] = change.cost
    is_nullable_by_default = statistics.has_missing[index] and not change.values
    space.is_nullable[index] = is_nullable_by_default if change.missing is None else change.missing


def _configure_numeric_columns(
    space: TabularSpace, indices: IndexArray, change: Change, statistics: ColumnStatistics
) -> None:
    """Make the columns of `space` at `indices` mutable, all with the same `change`."""
    is_integer = _resolve_integer_mask(space, indices, change, statistics)
    low, high = _resolve_bounds(
        space.threat, change, is_integer, statistics.low[indices], statistics.high[indices]
    )
    _reject_columns(space, indices[low > high], "has no value that fits both its kind and its bounds")
    if change.step is not None and change.step < 1:
        _reject_columns(
            space, indices[is_integer], f"holds integers, so its step must be at least 1, not {change.step!r}"
        )
    scale = _resolve_scale(space, indices, change, (low, high), statistics)
    if space.norm.counts_edits:
        space.fixed_cost[indices] = change.cost
        space.unit_cost[indices] = change.unit_cost / scale
    elif change.unit_cost > 0:
        _reject_columns(
            space,
            indices,
            f"has a unit_cost, but under norm={space.norm.name!r} its cost is already per unit",
        )
    else:
        space.unit_cost[indices] = change.cost / scale

    direction = change.direction or space.threat.direction or "both"
    max_step = change.step or np.inf
    space.is_mutable[indices] = True
    space.is_integer[indices] = is_integer
    space.min_value[indices] = low
    space.max_value[indices] = high
    space.switch_cost[indices] = change.cost or change.unit_cost
    space.max_decrease[indices] = 0 if direction == "up" else max_step
    space.max_increase[indices] = 0 if direction == "down" else max_step
    is_nullable_by_default = statistics.has_missing[indices] & (direction == "both" and change.step is None)
    space.is_nullable[indices] = is_nullable_by_default if change.missing is None else change.missing


def _resolve_integer_mask(
    space: TabularSpace, indices: IndexArray, change: Change, statistics: ColumnStatistics
) -> BoolArray:
    """Return whether the attacker may write only integers in each of the columns at `indices`."""
    kind = change.kind or space.threat.kind
    if kind is not None:
        return np.full(len(indices), kind != "real")
    is_integer = statistics.is_integer[indices]
    if space.norm.counts_edits:
        return is_integer
    # A constant float column shows no kind. Under a distance norm, "integer" would silently freeze it.
    is_constant = statistics.low[indices] == statistics.high[indices]
    return is_integer & (~is_constant | statistics.has_integer_dtype[indices])


def _resolve_bounds(
    threat: Threat, change: Change, is_integer: BoolArray, low: FloatArray, high: FloatArray
) -> Interval:
    """Return the range that the attacker may write in each column, given its observed `low` and `high`."""
    is_stated_binary = (change.kind or threat.kind) == "binary"
    is_binary = is_stated_binary | (is_integer & (low >= 0) & (high <= 1))
    low = np.where(is_binary, 0, low)
    high = np.where(is_binary, 1, high)
    stated_low, stated_high = change.bounds or threat.bounds or (None, None)
    if stated_low is not None:
        low = np.full(len(low), np.nan_to_num(float(stated_low), neginf=-UNBOUNDED_VALUE))
    if stated_high is not None:
        high = np.full(len(high), np.nan_to_num(float(stated_high), posinf=UNBOUNDED_VALUE))
    if is_stated_binary:
        low = np.maximum(low, 0)
        high = np.minimum(high, 1)
    return np.where(is_integer, np.ceil(low), low), np.where(is_integer, np.floor(high), high)


def _resolve_scale(
    space: TabularSpace, indices: IndexArray, change: Change, bounds: Interval, statistics: ColumnStatistics
) -> FloatArray:
    """Return the unit of distance of each of the columns at `indices`, given their resolved `bounds`."""
    method = space.threat.scale
    if change.scale is not None or method is None:
        return np.full(len(indices), change.scale or 1.0)
    if method == "std":
        scale = statistics.std[indices]
    else:
        low, high = bounds
        is_unbounded = (low == -UNBOUNDED_VALUE) | (high == UNBOUNDED_VALUE)
        scale = np.where(is_unbounded, np.nan, high - low)
    _reject_columns(
        space, indices[np.isnan(scale)], f"has no known {method} to scale by: pass reference data"
    )
    return np.where(scale > 0, scale, 1)


def _reject_columns(space: TabularSpace, invalid_indices: IndexArray, reason: str) -> None:
    """Raise a `ValueError` that names the first of `invalid_indices`, unless there is none."""
    if len(invalid_indices):
        raise ValueError(f"Column {space.schema.display_names[invalid_indices[0]]!r} {reason}.")

"""The threat as the user states it: immutable, serialisable data.

Checkpoints hash the reprs of these classes, so their field names, order and defaults must not change.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from types import UnionType
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from bayesguard.threat.norms import NORMS, NormName
from bayesguard.threat.tabular.relations import Relation
from bayesguard.threat.text.settings import (
    Synonyms,
    TextEdits,
    normalise_synonyms,
    normalise_text_edits,
    resolve_edit_costs,
)
from bayesguard.utils.settings import (
    check_choice,
    check_number,
    convert_to_builtin,
    convert_to_tuple,
    format_repr,
    get_non_default_fields,
)

Direction = Literal["both", "up", "down"]
Kind = Literal["binary", "integer", "real", "categorical", "text"]
Column = str | int
Spec = TypeVar("Spec", "Change", "Threat")


class _ItemType(NamedTuple):
    """What the items of a list parameter may be."""

    description: str
    types: type | UnionType
    allows_bool: bool = True


_VALUES = _ItemType("single values", Hashable)
_STRINGS = _ItemType("strings", str)
# A pandas column name may be a tuple.
_COLUMNS = _ItemType("column names or positions", str | Real | tuple, allows_bool=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class Change:
    """How one column may change. A setting that is None comes from the `Threat`, then from the data.

    Parameters
    ----------
    cost : float, default=1.0
        Cost of changing the column if the threat's norm is "edits"; under another norm, the weight of the
        column's distance.
    unit_cost : float, default=0.0
        Additional cost per unit of distance. Only for the norm "edits".
    direction : {"both", "up", "down"}, default=None
        Whether the value may increase, decrease or both.
    bounds : tuple of (float or None, float or None), default=None
        Lowest and highest value that the attacker may write. An end that is None comes from the data.
    step : float, default=None
        Largest change, in the column's own units.
    scale : float, default=None
        Distance is measured in multiples of this.
    kind : {"binary", "integer", "real", "categorical", "text"}, default=None
        Type of the values that the attacker may write. A "text" column is edited by `Threat.text_edits`.
    values : sequence, default=None
        The categories that the attacker may choose. Makes the column categorical.
    missing : bool, default=None
        Whether the attacker may replace the value with a missing value. By default that is allowed if the
        reference data has missing values in the column, and no `direction`, `step` or `values` restricts it.

    Raises
    ------
    ValueError
        If a setting has the wrong type or range, or if both `cost` and `unit_cost` are 0.
    """

    cost: float = 1.0
    unit_cost: float = 0.0
    direction: Direction | None = None
    bounds: tuple[float | None, float | None] | None = None
    step: float | None = None
    scale: float | None = None
    kind: Kind | None = None
    values: Sequence[Hashable] | None = None
    missing: bool | None = None

    def __post_init__(self) -> None:
        _check_field_types(self)
        check_number("cost", self.cost)
        check_number("unit_cost", self.unit_cost)
        if self.cost == 0 and self.unit_cost == 0:
            raise ValueError("cost and unit_cost are both 0, but a Change needs one of them to be positive.")
        if self.step is not None:
            check_number("step", self.step, positive=True)
        if self.scale is not None:
            check_number("scale", self.scale, positive=True)
        _normalise_column_settings(self)
        _normalise_list_field(self, "values", _VALUES)

    def __repr__(self) -> str:
        return format_repr(self)


@dataclass(frozen=True, kw_only=True, repr=False)
class Threat:
    """What the attacker can do to a row.

    For texts, the columns are words; only `budget`, `malicious`, `mutable`, `frozen`, `direction`,
    `text_edits` and `synonyms` apply.

    Parameters
    ----------
    budget : float
        Maximum cost of the changes to one row.
    malicious : sequence of labels, default=None
        Labels whose rows the attacker edits so that they are predicted as any label that is not listed.
        With None, every class attacks and every misclassification is an evasion.
    norm : {"edits", "l1", "l2", "linf"}, default="edits"
        How the columns' costs combine. "edits" sums the costs of the changed columns; the others measure
        the weighted distance.
    mutable : sequence of columns, or mapping of column to Change, default=None
        Columns that the attacker may change, by name or index. With None, all that are not frozen.
    frozen : sequence of columns, default=()
        Columns that the attacker may not change.
    bounds : tuple of (float or None, float or None), default=None
        Default of `Change.bounds` for every numeric column.
    direction : {"both", "up", "down"}, default=None
        Default of `Change.direction` for every numeric column.
    kind : {"binary", "integer", "real", "categorical"}, default=None
        Default of `Change.kind` for every numeric column.
    scale : {"range", "std"}, default=None
        Measure distance in multiples of each column's range, or its standard deviation in the reference data.
    one_hot : mapping of str to sequence of columns, default=None
        Groups of 0/1 columns that each encode one category. A group's name can be used like a column's.
    relations : sequence of str, default=()
        Constraints such as "a <= b" or "c = a / b". A column that is defined by "=" is recomputed at no cost.
    text_edits : "all", sequence of str, or mapping of str to float, default=None
        The operators that edit a text, at their default costs or at the stated ones. "homoglyph",
        "invisible", "case", "spacing", "digits" and "padding" cost 0 by default; "misspelling", "synonym",
        "insertion" and "deletion" cost 1. With None, an edit inserts or deletes one word and costs 1.
    synonyms : mapping of str to sequence of str, default=None
        The replacements of each word, for the operator "synonym". Without them, "all" omits that operator.

    Raises
    ------
    ValueError
        If a setting has the wrong type or range, a column is both mutable and frozen, or a relation cannot
        be parsed.
    """

    budget: float
    malicious: Sequence[Hashable] | None = None
    norm: NormName = "edits"
    mutable: Sequence[Column] | Mapping[Any, Change] | None = None
    frozen: Sequence[Column] = ()
    bounds: tuple[float | None, float | None] | None = None
    direction: Direction | None = None
    kind: Kind | None = None
    scale: Literal["range", "std"] | None = None
    one_hot: Mapping[str, Sequence[Column]] | None = None
    relations: Sequence[str] = ()
    text_edits: TextEdits | None = None
    synonyms: Synonyms | None = None

    def __post_init__(self) -> None:
        _check_field_types(self)
        check_number("budget", self.budget)
        check_choice("norm", self.norm, tuple(NORMS))
        check_choice("scale", self.scale, (None, "range", "std"))
        if self.kind == "text":
            raise ValueError('kind="text" applies to one column: use mutable={column: Change(kind="text")}.')
        _normalise_column_settings(self)
        object.__setattr__(self, "text_edits", normalise_text_edits(self.text_edits))
        object.__setattr__(self, "synonyms", normalise_synonyms(self.synonyms, self.text_edits))
        _normalise_list_field(self, "malicious", _VALUES)
        _normalise_list_field(self, "frozen", _COLUMNS)
        _normalise_list_field(self, "relations", _STRINGS)
        if self.malicious == ():
            raise ValueError("malicious is empty: list a label, or omit it so that every class attacks.")
        if isinstance(self.mutable, Mapping):
            changes = {convert_to_builtin(column): change for column, change in self.mutable.items()}
            object.__setattr__(self, "mutable", changes)
        else:
            _normalise_list_field(self, "mutable", _COLUMNS)
        if self.one_hot is not None:
            groups = {
                name: _convert_list(f"one_hot.{name}", columns, _COLUMNS)
                for name, columns in self.one_hot.items()
            }
            object.__setattr__(self, "one_hot", groups)
        for column, change in self.changes.items():
            if not isinstance(change, Change):
                raise ValueError(f"Column {column!r} needs a Change, not {change!r}.")
            if column in self.frozen:
                raise ValueError(f"Column {column!r} is both mutable and frozen.")
        for text in self.relations:
            Relation(text)  # raises for invalid syntax

    @property
    def changes(self) -> dict[Column, Change]:
        """The `Change` of each column that `mutable` lists; empty if `mutable` is None."""
        if isinstance(self.mutable, Mapping):
            return dict(self.mutable)
        return dict.fromkeys(self.mutable or (), Change())

    @property
    def text_edit_costs(self) -> dict[str, float]:
        """The cost of each operator that may edit a text, by name."""
        return resolve_edit_costs(self.text_edits, self.synonyms)

    def to_dict(self) -> dict[str, object]:
        """Convert the threat to plain data, as in a threat file.

        Returns
        -------
        dict
            The settings that differ from their defaults. Each `Change` is such a dict too.
        """
        data = get_non_default_fields(self)
        if isinstance(self.mutable, Mapping):
            data["mutable"] = {name: get_non_default_fields(change) for name, change in self.mutable.items()}
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, object]) -> Threat:
        """Create a threat from plain data.

        Parameters
        ----------
        data : mapping
            Settings in the form that `to_dict` returns.

        Returns
        -------
        Threat
            The validated threat.

        Raises
        ------
        ValueError
            If "budget" is missing, or a setting is unknown or invalid.
        """
        settings = dict(data)
        if "budget" not in settings:
            raise ValueError("The threat has no budget.")
        mutable = settings.get("mutable")
        if isinstance(mutable, Mapping):
            settings["mutable"] = {column: _parse_change(column, value) for column, value in mutable.items()}
        return _create_from_settings(cls, settings)

    def __hash__(self) -> int:
        return hash((self.budget, self.norm, self.malicious))

    def __repr__(self) -> str:
        return format_repr(self)


def _parse_change(column: Column, settings: object) -> Change:
    """Create a `Change` from plain data. An error names `column`."""
    try:
        return _create_from_settings(Change, settings)
    except ValueError as error:
        raise ValueError(f"Column {column!r}: {error}") from None


def _create_from_settings(spec_type: type[Spec], settings: object) -> Spec:
    """Call `spec_type(**settings)`, raising `ValueError` instead of `TypeError` for an unknown key."""
    field_names = [field.name for field in fields(spec_type)]
    if not isinstance(settings, Mapping):
        raise ValueError(f"Expected settings such as {{{field_names[0]} = 1}}, not {settings!r}.")
    for name in settings:
        check_choice("A setting", name, field_names)
    return spec_type(**settings)


def _check_field_types(spec: Change | Threat) -> None:
    """Reject values that the later checks would accept: True is a number, and "false" is truthy."""
    for field in fields(spec):
        value = convert_to_builtin(getattr(spec, field.name))
        if field.name == "missing":
            if not isinstance(value, bool | None):
                raise ValueError(f"missing must be true or false, not {value!r}.")
        elif isinstance(value, bool) and field.name not in ("malicious", "values"):
            raise ValueError(f"{field.name} cannot be the boolean {value!r}.")
        elif field.name == "one_hot" and not isinstance(value, Mapping | None):
            raise ValueError(f"one_hot must map each group's name to its columns, not {value!r}.")


def _convert_list(name: str, values: object, item_type: _ItemType) -> tuple[object, ...]:
    """Return one value or an iterable of values as a tuple, after checking the type of each."""
    items = convert_to_tuple(values)
    has_valid_types = all(isinstance(item, item_type.types) for item in items)
    has_invalid_bool = not item_type.allows_bool and any(isinstance(item, bool) for item in items)
    if isinstance(values, Mapping) or not has_valid_types or has_invalid_bool:
        raise ValueError(f"{name} must be a list of {item_type.description}, not {values!r}.")
    return items


def _normalise_list_field(spec: Change | Threat, name: str, item_type: _ItemType) -> None:
    """Replace the field `name` with a validated tuple, unless it is None."""
    values = getattr(spec, name)
    if values is not None:
        object.__setattr__(spec, name, _convert_list(name, values, item_type))


def _normalise_column_settings(spec: Change | Threat) -> None:
    """Validate `direction`, `kind` and `bounds`, and replace `bounds` with a tuple."""
    check_choice("direction", spec.direction, (None, *get_args(Direction)))
    check_choice("kind", spec.kind, (None, *get_args(Kind)))
    if spec.bounds is None:
        return
    bounds = convert_to_tuple(spec.bounds)
    stated_bounds = [bound for bound in bounds if bound is not None]
    is_numeric = all(
        isinstance(bound, Real) and not isinstance(bound, bool) and not math.isnan(bound)
        for bound in stated_bounds
    )
    if len(bounds) != 2 or not is_numeric:
        raise ValueError(f"bounds must be a pair (lowest, highest), not {spec.bounds!r}.")
    if stated_bounds != sorted(stated_bounds):
        raise ValueError(f"bounds {bounds!r} has its lowest value above its highest.")
    object.__setattr__(spec, "bounds", bounds)

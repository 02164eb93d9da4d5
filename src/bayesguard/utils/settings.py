"""Validation, formatting and serialisation of users' parameters.

The validators raise `ValueError` for a wrong type too, and reject NaN; `sklearn.utils.check_scalar`
does neither.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def check_number(name: str, value: object, *, positive: bool = False, maximum: float = math.inf) -> None:
    """Raise `ValueError` unless `value` is a finite, non-negative number.

    Parameters
    ----------
    name : str
        Name of the parameter, for the error message.
    value : object
        Value to validate.
    positive : bool, default=False
        Whether 0 is rejected too.
    maximum : float, default=inf
        Largest valid value.
    """
    if not isinstance(value, Real) or not math.isfinite(value) or value < 0 or (positive and value == 0):
        expected = "a positive number" if positive else "a number of at least 0"
        raise ValueError(f"{name} must be {expected}, not {value!r}.")
    if float(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:g}, not {value!r}.")


def check_integer(name: str, value: object, *, minimum: int = 1, maximum: float = math.inf) -> None:
    """Raise `ValueError` unless `value` is a non-negative integer from `minimum` to `maximum` inclusive."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    check_number(name, value, maximum=maximum)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise `ValueError` unless `value` is in `choices`. The message does not list None."""
    if value not in choices:
        expected = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise ValueError(f"{name} must be one of {expected}, not {value!r}.")


def convert_to_builtin(value: object) -> object:
    """Return a NumPy scalar as the equivalent Python scalar, and any other value unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def convert_to_tuple(values: object) -> tuple[Any, ...]:
    """Return one value, or an iterable of values, as a tuple without NumPy scalars. A string is one value."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(convert_to_builtin(value) for value in values)
    return (convert_to_builtin(values),)


def get_field_values(instance: DataclassInstance) -> dict[str, Any]:
    """Return the fields of a dataclass. As `__getstate__`, it keeps cached properties out of saved files."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def get_non_default_fields(instance: DataclassInstance) -> dict[str, object]:
    """Return the fields of a dataclass that differ from their defaults, without NumPy scalars."""
    values = {}
    for field in fields(instance):
        value = getattr(instance, field.name)
        if field.default is MISSING or value != field.default:
            values[field.name] = convert_to_builtin(value)
    return values


def format_repr(instance: DataclassInstance) -> str:
    """Return the repr of a dataclass without its defaults. Checkpoints hash this text, so it must not change."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in get_non_default_fields(instance).items())
    return f"{type(instance).__name__}({arguments})"

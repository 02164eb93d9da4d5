"""Parsing and evaluation of relations between columns, such as "a <= b" and "c = a / b".

Formulas come from files, so they are parsed with `ast` and never executed. They are evaluated with interval
arithmetic: a row is an interval of width zero, and a proof uses the intervals that the attacker can reach.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import reduce

import numpy as np

from bayesguard.utils.typing import FloatArray

Interval = tuple[FloatArray, FloatArray]  # lowest and highest values

_COMPARISONS = (ast.Eq, ast.LtE, ast.Lt, ast.GtE, ast.Gt)
_ARITHMETIC: dict[type[ast.operator], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
}
_QUOTED_NAME = re.compile(r"`([^`]*)`")
_SINGLE_EQUALS_SIGN = re.compile(r"(?<![<>=!])=(?!=)")


class Relation:
    """An inequality `left <= right` or `left < right`, or the definition of a column by the formula `right`.

    Parameters
    ----------
    text : str
        The relation as the user wrote it. A column name that is not an identifier is in backticks.

    Attributes
    ----------
    left, right : ast.expr
        The two sides. They are swapped for `>=` and `>`.
    is_strict : bool
        Whether equality violates the relation.
    derived_name : str or None
        The column that the relation defines, or None for an inequality.
    column_names : list of str
        Every occurrence of a column, those of `left` first.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.column_names: list[str] = []
        try:
            self._parse(str(text))
        except SyntaxError:
            raise ValueError(
                f"Cannot read the relation {text!r}: write it like 'a <= b' or 'c = a / b', with + - * /, "
                "min, max, abs and round, and put unusual column names in `backticks`."
            ) from None
        if self.derived_name in self.column_names[1:]:
            raise ValueError(f"The relation {text!r} defines column {self.derived_name!r} by itself.")

    def get_column_name(self, side: ast.expr) -> str | None:
        """Return the column's name if `side` is a single column, else None."""
        return self._quoted_names.get(side.id, side.id) if isinstance(side, ast.Name) else None

    @np.errstate(all="ignore")
    def evaluate_interval(self, node: ast.expr, get_interval: Callable[[str], Interval]) -> Interval:
        """Return the lowest and highest value of a formula. Both are NaN where it may be undefined.

        Parameters
        ----------
        node : ast.expr
            `left`, `right` or a part of them.
        get_interval : callable
            Returns the lowest and highest values of a column, given its name.

        Raises
        ------
        SyntaxError
            If the formula uses an unsupported operation.
        """
        match node:
            case ast.Name(name):
                return get_interval(self._quoted_names.get(name, name))
            case ast.Constant(int() | float() as number):
                return np.array(float(number)), np.array(float(number))
            case ast.UnaryOp(ast.USub(), operand):
                low, high = self.evaluate_interval(operand, get_interval)
                return -high, -low
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                left_interval = self.evaluate_interval(left, get_interval)
                right_interval = self.evaluate_interval(right, get_interval)
                return _combine_intervals(operator, left_interval, right_interval)
            case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as arguments, []):
                intervals = [self.evaluate_interval(argument, get_interval) for argument in arguments]
                lows, highs = zip(*intervals, strict=True)
                select = np.minimum if name == "min" else np.maximum
                return reduce(select, lows), reduce(select, highs)
            case ast.Call(ast.Name("abs"), [operand], []):
                low, high = self.evaluate_interval(operand, get_interval)
                return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)
            case ast.Call(ast.Name("round"), [operand, ast.Constant(int() as digits)], []):
                low, high = self.evaluate_interval(operand, get_interval)
                return low.round(digits), high.round(digits)
        raise SyntaxError

    def _parse(self, text: str) -> None:
        """Set the attributes from `text`, or raise `SyntaxError`."""
        quoted_names = _QUOTED_NAME.findall(text)
        identifiers = {name: f"_quoted_{quoted_names.index(name)}" for name in quoted_names}
        self._quoted_names = {identifier: name for name, identifier in identifiers.items()}
        source = _QUOTED_NAME.sub(lambda match: identifiers[match[1]], text)
        source = _SINGLE_EQUALS_SIGN.sub("==", source).strip()
        match ast.parse(source, mode="eval").body:
            case ast.Compare(left, [comparison], [right]) if isinstance(comparison, _COMPARISONS):
                is_reversed = isinstance(comparison, ast.GtE | ast.Gt)
                self.left = right if is_reversed else left
                self.right = left if is_reversed else right
            case _:
                raise SyntaxError
        self.is_strict = isinstance(comparison, ast.Lt | ast.Gt)
        is_definition = isinstance(comparison, ast.Eq)
        self.derived_name = self.get_column_name(self.left) if is_definition else None
        if is_definition and self.derived_name is None:
            raise SyntaxError
        # One evaluation validates the operations and collects the columns.
        self.evaluate_interval(self.left, self._record_column)
        self.evaluate_interval(self.right, self._record_column)
        if not self.column_names:
            raise SyntaxError

    def _record_column(self, name: str) -> Interval:
        self.column_names.append(name)
        return np.ones(()), np.ones(())


def _combine_intervals(operator: ast.operator, left: Interval, right: Interval) -> Interval:
    """Apply an arithmetic operator. Division by an interval that contains 0 gives NaN."""
    function = _ARITHMETIC[type(operator)]
    corners = np.array([function(left_end, right_end) for left_end in left for right_end in right])
    if isinstance(operator, ast.Div):
        corners = np.where((right[0] <= 0) & (right[1] >= 0), np.nan, corners)
    return corners.min(axis=0), corners.max(axis=0)

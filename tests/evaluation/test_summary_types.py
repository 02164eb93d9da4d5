"""The dictionaries of a report have the keys and the value types that their TypedDicts declare."""

from types import UnionType
from typing import Literal, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from bayesguard.evaluation.summary import ReportSummary


def list_type_errors(value, annotation, path):
    """Return a message for each part of `value` that does not match `annotation`."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is NotRequired:
        return list_type_errors(value, arguments[0], path)
    if origin in (Union, UnionType):
        return min((list_type_errors(value, option, path) for option in arguments), key=len)
    if origin is Literal:
        return [] if value in arguments else [f"{path} is {value!r}"]
    expected_type = dict if is_typeddict(annotation) else origin or annotation
    if not isinstance(value, int | float if expected_type is float else expected_type):
        return [f"{path} has type {type(value).__name__}, not {annotation}"]

    if is_typeddict(annotation):
        hints = get_type_hints(annotation, include_extras=True)
        required_keys = {key for key, hint in hints.items() if get_origin(hint) is not NotRequired}
        if not required_keys <= value.keys() <= hints.keys():
            return [f"{path} has keys {list(value)}, not {list(hints)}"]
        children = [(key, child, hints[key]) for key, child in value.items()]
    elif origin in (dict, list):
        items = value.items() if origin is dict else enumerate(value)
        children = [(key, child, arguments[-1]) for key, child in items]
    else:
        children = []
    return [
        error for key, child, hint in children for error in list_type_errors(child, hint, f"{path}[{key!r}]")
    ]


@pytest.mark.parametrize(
    ("fixture_name", "example_key"),
    [("table_report", "changes"), ("image_report", "images"), ("text_report", "text")],
)
def test_summary_matches_declared_types(request, fixture_name, example_key):
    summary = request.getfixturevalue(fixture_name).summary
    (model_summary,) = summary["models"].values()
    assert list(model_summary["examples"][0]) == ["row", "cost", example_key]
    assert list_type_errors(summary, ReportSummary, "summary") == []


def test_type_check_reports_undeclared_key(text_report):
    assert list_type_errors(text_report.summary | {"undeclared": 1}, ReportSummary, "summary")

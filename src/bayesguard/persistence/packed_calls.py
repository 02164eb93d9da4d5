"""Components that are saved as constructor arguments, so that no compiled state is read from a file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from scipy.interpolate import BSpline
from sklearn.neighbors import BallTree, KDTree

from bayesguard.persistence.packed_types import PackedCall
from bayesguard.persistence.traversal import get_attributes, iterate_components

# Functions that skops cannot save, or that it would let a file call during loading if they were trusted.
FUNCTIONS = {
    **{f"str.{name}": getattr(str, name) for name in ("casefold", "lower", "split", "strip", "upper")},
    **{f"numpy.{name}": getattr(np, name) for name in ("asarray", "clip", "mean", "nan_to_num", "round")},
}
FUNCTION_NAMES_BY_ID = {id(function): name for name, function in FUNCTIONS.items()}


def _build_distribution(name: str, *arguments: object, **keywords: object) -> object:
    family = getattr(stats, name)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise ValueError(f"scipy.stats.{name} is not a distribution")
    return family(*arguments, **keywords)


def _build_partial(name: str, /, *arguments: object, **keywords: object) -> partial[object]:
    return partial(FUNCTIONS[name], *arguments, **keywords)


# The keys of this table and of FUNCTIONS are stored in files.
CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "BallTree": BallTree,
    "BSpline": BSpline,
    "distribution": _build_distribution,
    "function": FUNCTIONS.__getitem__,
    "Index": pd.Index,
    "KDTree": KDTree,
    "partial": _build_partial,
    "range": range,
}


def pack_calls(model: object) -> dict[int, PackedCall]:
    """Return a call for each component of `model` that is rebuilt on loading, keyed by the component's `id`."""
    calls = {}
    for component, _ in iterate_components(model):
        attributes = get_attributes(component)
        tree = attributes.get("_tree")
        if isinstance(tree, KDTree | BallTree):
            # The metric's name and parameters are attributes of the estimator, not of its tree.
            arguments = (attributes["_fit_X"], attributes["leaf_size"], attributes["effective_metric_"])
            calls[id(tree)] = PackedCall(
                type(tree).__name__, arguments, attributes["effective_metric_params_"]
            )
        elif (call := _pack_call(component)) is not None:
            calls[id(component)] = call
    return calls


def unpack_call(call: PackedCall) -> object:
    """Rebuild the object that `call` replaced."""
    return CONSTRUCTORS[call.constructor](*call.arguments, **call.keywords)


def _pack_call(component: object) -> PackedCall | None:
    if isinstance(component, pd.Index):
        return PackedCall("Index", (component.tolist(),), {"name": component.name})
    if isinstance(component, range):
        return PackedCall("range", (component.start, component.stop, component.step), {})
    if isinstance(component, BSpline):
        return PackedCall("BSpline", (component.t, component.c, int(component.k), component.extrapolate), {})
    if isinstance(component, stats.distributions.rv_frozen) and _is_standard_distribution(component.dist):
        return PackedCall("distribution", (component.dist.name, *component.args), component.kwds)
    if id(component) in FUNCTION_NAMES_BY_ID:
        return PackedCall("function", (FUNCTION_NAMES_BY_ID[id(component)],), {})
    if isinstance(component, partial) and id(component.func) in FUNCTION_NAMES_BY_ID:
        function_name = FUNCTION_NAMES_BY_ID[id(component.func)]
        return PackedCall("partial", (function_name, *component.args), component.keywords)
    return None


def _is_standard_distribution(family: stats.rv_continuous | stats.rv_discrete) -> bool:
    return type(getattr(stats, family.name, None)) is type(family)

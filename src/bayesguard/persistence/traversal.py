"""Traversal of a model's object graph.

A component is any object that the model holds, directly or not, other than a string, a number or a class.
A PyTorch module is a single component: its layers are not visited.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from bayesguard.models.adapters.torch import is_torch_module

ATOMIC_TYPES = (str, int, float, type)


def iterate_components(model: object) -> Iterator[tuple[object, int]]:
    """Yield `model` and each of its components once, with the number of input features.

    Parameters
    ----------
    model : object
        The root of the graph, which may contain cycles.

    Yields
    ------
    component : object
        A parent precedes its children.
    feature_count : int
        `n_features_in_` of the component or of its nearest ancestor that has one, otherwise 0.
    """
    stack = [(model, 0)]
    visited_ids = set()
    while stack:
        component, feature_count = stack.pop()
        if id(component) in visited_ids:
            continue
        visited_ids.add(id(component))
        feature_count = get_attributes(component).get("n_features_in_", feature_count)
        yield component, feature_count
        stack += [(child, feature_count) for _, child in _list_children(component)]


def replace_components(model: object, convert: Callable[[object], object]) -> object:
    """Return `model` with each component replaced by `convert(component)`.

    `model` is not modified. Only the ancestors of a replaced component are copied, and a component
    with several parents remains one object.

    Parameters
    ----------
    model : object
        The root of the graph. It is converted too.
    convert : callable
        Returns a replacement, or its argument. The children of the result are converted next.
    """
    # Each entry keeps its component alive, so that the id is not reused.
    results: dict[int, tuple[object, object]] = {}

    def visit_component(component: object) -> object:
        if id(component) not in results:
            converted = convert(component)
            results[id(component)] = (component, converted)  # terminates a cycle
            replaced_children = {}
            for key, child in _list_children(converted):
                replacement = visit_component(child)
                if replacement is not child:
                    replaced_children[key] = replacement
            if replaced_children:
                results[id(component)] = (component, _copy_with_children(converted, replaced_children))
        return results[id(component)][1]

    return visit_component(model)


def get_attributes(component: object) -> dict[str, Any]:
    """Return the instance attributes of `component`, without calling a property."""
    return getattr(component, "__dict__", {})


def _list_children(component: object) -> list[tuple[Hashable, object]]:
    """Return the direct components of `component`, each with its key, index or attribute name."""
    children: Iterable[tuple[Hashable, object]]
    if isinstance(component, dict):
        children = component.items()
    elif isinstance(component, list | tuple):
        children = enumerate(component)
    elif isinstance(component, partial):
        children = [("func", component.func), ("args", component.args), ("keywords", component.keywords)]
    elif isinstance(component, np.ndarray) and component.dtype == object:
        children = enumerate(component.flat)
    elif is_torch_module(component):
        children = ()
    else:
        children = get_attributes(component).items()
    return [(key, child) for key, child in children if not isinstance(child, ATOMIC_TYPES)]


def _copy_with_children(component: object, children: dict[Any, Any]) -> object:
    """Return a shallow copy of `component` in which `children` replace those with the same keys."""
    if isinstance(component, tuple):
        items = [children.get(index, item) for index, item in enumerate(component)]
        return getattr(component, "_make", tuple)(items)
    if isinstance(component, partial):
        function = children.get("func", component.func)
        arguments = children.get("args", component.args)
        return partial(function, *arguments, **children.get("keywords", component.keywords))
    duplicate = copy(component)
    if isinstance(duplicate, dict | list):
        for key, child in children.items():
            duplicate[key] = child
    elif isinstance(duplicate, np.ndarray):
        for index, child in children.items():
            duplicate[np.unravel_index(index, duplicate.shape)] = child
    elif duplicate is not component:  # `copy` returns a function itself
        vars(duplicate).update(children)
    return duplicate

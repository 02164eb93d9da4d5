"""The adapter for plain scoring functions."""

from __future__ import annotations

from bayesguard.models.adapters.base import ModelAdapter


class CallableAdapter(ModelAdapter):
    """A function from rows to scores. It is a black box, so all defaults of `ModelAdapter` apply."""

    name = "callable"

    def matches_model(self, model: object) -> bool:
        return callable(model)

"""Type checks for proofs, which model only classes whose behaviour is known exactly."""

from __future__ import annotations

from collections.abc import Collection, Hashable


class UnsupportedModelError(Exception):
    """The model has no exact representation.

    Parameters
    ----------
    message : str
        A sentence for the user that names the unsupported step.
    column : hashable, optional
        The input column on which the step is unsupported, if the cause is limited to one.
    rejection_reason : str, optional
        Set if the step is undefined for some feasible values of `column`: a phrase that names the step and the
        column. It explains a later exception from the real model.
    """

    def __init__(
        self, message: str, *, column: Hashable | None = None, rejection_reason: str | None = None
    ) -> None:
        super().__init__(message)
        self.column = column
        self.rejection_reason = rejection_reason


def has_exact_type(model: object, types: Collection[type]) -> bool:
    """Return whether `type(model)` is in `types`. A subclass or a patched instance may predict differently."""
    return type(model) in types and not _has_patched_method(model)


def has_library_type(model: object, library: str, *class_names: str) -> bool:
    """Return the result of `has_exact_type` without importing `library`.

    Parameters
    ----------
    model : object
        The instance to check.
    library : str
        The name of a top-level package.
    *class_names : str
        The accepted classes. If there are none, every class of `library` matches.
    """
    return is_library_class(type(model), library, *class_names) and not _has_patched_method(model)


def is_library_class(cls: type, library: str, *class_names: str) -> bool:
    """Return whether `library` defines `cls`. This ignores patched instances, so it cannot support a proof."""
    has_accepted_name = not class_names or cls.__name__ in class_names
    return has_accepted_name and cls.__module__.startswith(f"{library}.")


def _has_patched_method(model: object) -> bool:
    attributes = getattr(model, "__dict__", {})
    return any(callable(value) and hasattr(type(model), name) for name, value in attributes.items())

"""Conversion between objects of this package and records: versioned plain dictionaries that name no module."""

from __future__ import annotations

from typing import TypedDict, TypeGuard, cast

from bayesguard.models.adapters.torch import is_torch_module
from bayesguard.persistence.registry import Fields, find_record_type, get_class_path, get_record_type


class Record(TypedDict):
    """The saved form of one object.

    The tag has an unusual key so that a vocabulary or a mapping of column names is not taken for a record.
    """

    __record__: str
    version: int
    fields: Fields


def is_record(component: object) -> TypeGuard[Record]:
    return type(component) is dict and component.keys() == Record.__required_keys__


def encode_record(component: object) -> object:
    """Return the record of `component` if its class is registered, otherwise `component`.

    Parameters
    ----------
    component : object
        Its fields are the result of its `__getstate__`. Objects among them are not encoded.
    """
    if is_record(component):
        raise ValueError(f"Cannot save this model: a dictionary has the reserved keys {list(component)}.")
    record_type = find_record_type(get_class_path(type(component)))
    if record_type is None:
        return component
    fields = dict(cast(Fields, component.__getstate__()))
    return Record(__record__=record_type.tag, version=record_type.version, fields=fields)


def decode_record(component: object) -> object:
    """Return the object that `component` describes if it is a record, otherwise `component`.

    Parameters
    ----------
    component : object
        No constructor is called on its fields. Records among them are not decoded.
    """
    if not is_record(component):
        return component
    record_type = get_record_type(component["__record__"])
    instance: object = object.__new__(record_type.python_class)
    if is_torch_module(instance):  # validation does not visit the attributes of a module
        raise ValueError(f"its {record_type.tag!r} record is not inside a packed module")
    vars(instance).update(record_type.upgrade_fields(component["fields"], component["version"]))
    return instance

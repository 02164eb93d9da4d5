"""Threat files: a `Threat` as TOML, with the same names as in Python."""

from __future__ import annotations

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from bayesguard.threat.spec import Threat
from bayesguard.utils.files import write_atomically


def read_threat(path: str | PathLike[str]) -> Threat:
    """Read a threat file.

    Parameters
    ----------
    path : str or path-like
        A TOML file in UTF-8, whose keys are the parameters of `Threat` and `Change`.

    Returns
    -------
    Threat
        The threat that the file specifies.

    Raises
    ------
    ValueError
        If the file is not TOML in UTF-8, or has an unknown key or an invalid value.
    OSError
        If the file cannot be read.
    """
    path = Path(path)
    try:
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
        return Threat.from_dict(_decode_table(document))
    except UnicodeError as error:
        raise ValueError(f"{path.name} must be saved as UTF-8: {error}") from None
    except (ValueError, TypeError, TOMLKitError) as error:
        raise ValueError(f"{path.name}: {error}") from None


def write_threat(threat: Threat, path: str | PathLike[str]) -> None:
    """Write a threat file that `read_threat` and the `--threat` option accept.

    Parameters
    ----------
    threat : Threat
        The threat. Parameters at their default values are omitted.
    path : str or path-like
        The file to write. An existing file is replaced atomically.

    Raises
    ------
    OSError
        If the file cannot be written.
    """
    path = Path(path)
    content = tomlkit.dumps(_encode_table(threat.to_dict()))
    write_atomically(path.parent, {path.name: content.encode()})


def _encode_table(table: Mapping[str, object]) -> dict[str, object]:
    return {str(key): encode_toml_value(value) for key, value in table.items()}


def encode_toml_value(value: object) -> object:
    """Replace None in lists, such as an unspecified bound, by NaN. TOML has no null."""
    if isinstance(value, dict):
        return _encode_table(value)
    if isinstance(value, list | tuple):
        return [math.nan if item is None else item for item in value]
    return value


def _decode_table(table: Mapping[str, object]) -> dict[str, object]:
    return {key: _decode_value(value) for key, value in table.items()}


def _decode_value(value: object) -> object:
    """Replace NaN in lists by None."""
    if isinstance(value, dict):
        return _decode_table(value)
    if isinstance(value, list):
        return [None if isinstance(item, float) and math.isnan(item) else item for item in value]
    return value

"""The record registry, and the conversion of objects to and from records."""

import ast
import dataclasses
import inspect
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sklearn
from fixtures.generate import FORMAT_1_MODELS, compute_outputs
from sklearn.utils import Bunch

import bayesguard as bg
from bayesguard.persistence.format1 import CLASS_MAPPINGS, LAYER_MAPPINGS
from bayesguard.persistence.records import Record, decode_record
from bayesguard.persistence.registry import RecordType, iterate_record_types
from bayesguard.persistence.store import serialise_model
from bayesguard.persistence.traversal import replace_components

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
RECORD_TYPES = list(iterate_record_types())


def list_saved_fields(python_class):
    """Return the fields of a dataclass, or else the attributes that the class declares or assigns to `self`."""
    if dataclasses.is_dataclass(python_class):
        return sorted(field.name for field in dataclasses.fields(python_class))
    names = set()
    for base in python_class.__mro__:
        if not base.__module__.startswith("bayesguard."):
            continue
        names.update(inspect.get_annotations(base))
        for node in ast.walk(ast.parse(inspect.getsource(base))):
            match node:
                case ast.Attribute(value=ast.Name("self"), attr=name, ctx=ast.Store()):
                    names.add(name)
                case ast.Call(func=ast.Attribute(attr="register_buffer"), args=[ast.Constant(name), *_]):
                    names.add(name)
    return sorted(names)


@pytest.fixture(scope="module")
def recorded_fields():
    """The field names of each version, by tag."""
    return json.loads((FIXTURE_DIRECTORY / "record_fields.json").read_text())


@pytest.mark.parametrize("record_type", RECORD_TYPES, ids=lambda record_type: record_type.tag)
def test_saved_fields_match_record_version(record_type, recorded_fields):
    assert (
        list_saved_fields(record_type.python_class)
        == recorded_fields[record_type.tag][str(record_type.version)]
    ), (
        "The saved fields changed: append an upgrade in persistence/registry.py, "
        "and add the new version to record_fields.json without editing the earlier ones."
    )


def test_registry_has_each_recorded_tag_once(recorded_fields):
    assert sorted(record_type.tag for record_type in RECORD_TYPES) == sorted(recorded_fields)


def test_format_1_names_map_to_fields_of_version_1(recorded_fields):
    for tag, field_names in (CLASS_MAPPINGS | LAYER_MAPPINGS).values():
        assert set(field_names.values()) <= set(recorded_fields[tag]["1"]), tag


def read_schema(content):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as archive,
        zipfile.ZipFile(archive.open("model.skops")) as payload,
    ):
        return payload.read("schema.json").decode()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", FORMAT_1_MODELS)
def test_saved_file_names_no_bayesguard_module(name, tmp_path):
    if name == "histogram_boosting" and sklearn.__version__.startswith(("1.7.", "1.8.")):
        pytest.skip("the stored file needs scikit-learn 1.9")
    model = bg.load(FIXTURE_DIRECTORY / "commit-6794ba9" / f"{name}.bg")
    bg.save(model, tmp_path / "model.bg")
    assert "bayesguard" not in read_schema((tmp_path / "model.bg").read_bytes())
    assert compute_outputs(bg.load(tmp_path / "model.bg"), name) == compute_outputs(model, name)


def test_stored_files_cover_every_record_type():
    schemas = "".join(read_schema(path.read_bytes()) for path in FIXTURE_DIRECTORY.glob("format-2*/*.bg"))
    assert [
        record_type.tag for record_type in RECORD_TYPES if f'\\"{record_type.tag}\\"' not in schemas
    ] == []


@pytest.mark.parametrize(
    ("tag", "version", "message"),
    [
        ("unregistered", 1, "unknown type 'unregistered'"),
        ("bayesguard.threat.spec.Threat", 1, "unknown type"),
        ("threat", 99, "version 99.*newer bayesguard"),
        ("threat", 0, "version 0"),
        ("threat", "1", "version '1'"),
        ("particle_ensemble", 1, "not inside a packed module"),
    ],
)
def test_decode_record_rejects_invalid_header(tag, version, message):
    with pytest.raises(ValueError, match=message):
        decode_record(Record(__record__=tag, version=version, fields={}))


@pytest.mark.parametrize(("version", "expected"), [(1, [2, 3]), (2, [3]), (3, [])])
def test_upgrade_fields_applies_later_upgrades_in_order(version, expected):
    upgrades = (lambda fields: {"log": [*fields["log"], 2]}, lambda fields: {"log": [*fields["log"], 3]})
    assert RecordType("example", object, upgrades).upgrade_fields({"log": []}, version) == {"log": expected}


def test_save_rejects_subclass_of_registered_class():
    class CustomDeployed(bg.Deployed):
        pass

    with pytest.raises(ValueError, match=r"CustomDeployed.*could run code"):
        serialise_model(CustomDeployed(None))


def test_save_rejects_dictionary_with_record_keys():
    with pytest.raises(ValueError, match="reserved keys"):
        serialise_model({"__record__": "threat", "version": 1, "fields": {}})


def test_replace_components_copies_only_ancestors_of_replacements():
    original = object()
    replacement = object()
    shared = [original]
    model = Bunch(pair=(shared, shared), array=np.array([[None, original]]), unchanged=[np.zeros(1)])
    result = replace_components(model, lambda component: replacement if component is original else component)
    assert result.pair == ([replacement], [replacement])
    assert result.pair[0] is result.pair[1]
    assert result.array.tolist() == [[None, replacement]]
    assert result.unchanged is model.unchanged
    assert model.pair == ([original], [original])
    assert model.array[0, 1] is original

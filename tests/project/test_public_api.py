"""The names, types and docstrings that users see."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import bayesguard as bg

ROOT_DIRECTORY = Path(__file__).parents[2]
RELEASED_NAMES = """ABACRAClassifier ACRAClassifier ARAClassifier AttackResult Attacker BayesianNetwork Change Deployed
    GPClassifier Langevin Objective ProtectedClassifier Report Threat attack evaluate hclu load load_dataset read_threat
    save sensitivity show_progress simulate write_threat"""


def collect_public_callables():
    """Map each public name, and each public method that bayesguard defines, to its object."""
    callables = {name: getattr(bg, name) for name in bg.__all__}
    for name in filter(lambda name: inspect.isclass(callables[name]), bg.__all__):
        for method_name, method in inspect.getmembers(callables[name], inspect.isroutine):
            if not method_name.startswith("_") and method.__module__.startswith("bayesguard"):
                callables[f"{name}.{method_name}"] = method
    return {name: value for name, value in callables.items() if not name.endswith("_request")}


PUBLIC_CALLABLES = collect_public_callables()


def test_all_lists_the_released_names():
    assert bg.__all__ == RELEASED_NAMES.split()


@pytest.mark.parametrize("name", bg.__all__)
def test_public_name_resolves_to_its_definition(name):
    assert getattr(bg, name).__name__ == name
    assert getattr(bg, name).__module__.startswith("bayesguard.")


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="atack"):
        _ = bg.atack


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_documents_every_parameter(name):
    docstring = inspect.getdoc(PUBLIC_CALLABLES[name])
    assert docstring
    documented_names = [
        parameter_name.strip("* ")
        for entry in NumpyDocString(docstring)["Parameters"]
        for parameter_name in entry.name.split(",")
    ]
    assert set(documented_names) == inspect.signature(PUBLIC_CALLABLES[name]).parameters.keys() - {"self"}


def test_api_reference_lists_every_public_name():
    pages = "".join(path.read_text(encoding="utf-8") for path in ROOT_DIRECTORY.glob("docs/reference/*.rst"))
    assert sorted(re.findall(r":: bayesguard\.(\w+)$", pages, re.MULTILINE)) == bg.__all__


def test_mypy_infers_types_and_rejects_wrong_keywords():
    script_path = Path(__file__).with_name("user_script.py")
    process = subprocess.run(
        [sys.executable, "-m", "mypy", script_path], capture_output=True, text=True, cwd=ROOT_DIRECTORY
    )
    assert process.returncode == 0, process.stdout
    assert set(re.findall(r"bg\.(\w+)\(.*unknown=", script_path.read_text())) == set(bg.__all__)

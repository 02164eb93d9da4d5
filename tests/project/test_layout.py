"""The import graph: layers, cycles and optional dependencies."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import bayesguard

LAYERS = [
    "utils",
    "data",
    "threat",
    "models",
    "attacks",
    "simulation",
    "defences",
    "evaluation",
    "persistence",
    "io",
    "cli",
]
PACKAGE_DIRECTORY = Path(bayesguard.__file__).parent


def build_import_graph(package_directory):
    """Map each module to the modules that it imports, also inside functions and under TYPE_CHECKING."""
    paths = {
        ".".join(path.relative_to(package_directory.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in package_directory.glob("*/**/*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                submodules = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[module].update(name if name in paths else node.module for name in submodules)
    return {module: imported & paths.keys() for module, imported in graph.items()}


def find_upward_imports(graph):
    layer_indices = {module: LAYERS.index(module.split(".")[1]) for module in graph}
    return [
        (module, imported)
        for module in graph
        for imported in graph[module]
        if layer_indices[imported] > layer_indices[module]
    ]


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def import_graph():
    return build_import_graph(PACKAGE_DIRECTORY)


def test_every_package_is_a_layer(import_graph):
    assert {module.split(".")[1] for module in import_graph} == set(LAYERS)


def test_no_package_imports_a_higher_layer(import_graph):
    assert find_upward_imports(import_graph) == []


def test_import_graph_has_no_cycle(import_graph):
    assert find_cycle(import_graph) is None


def test_checks_detect_an_upward_import_inside_a_function(tmp_path):
    sources = {
        "data/low.py": "def f():\n    from package.cli import high",
        "cli/high.py": "import package.data.low",
    }
    for name, source in sources.items():
        path = tmp_path / "package" / name
        path.parent.mkdir(parents=True)
        path.write_text(source)
    graph = build_import_graph(tmp_path / "package")
    assert find_upward_imports(graph) == [("package.data.low", "package.cli.high")]
    assert set(find_cycle(graph)) == set(graph)


def test_without_pytorch_star_import_works_and_error_names_the_extra():
    script = """
import importlib.util, sys
find_spec = importlib.util.find_spec
importlib.util.find_spec = lambda name: name != "torch" and find_spec(name)
from bayesguard import *
import bayesguard
sys.modules["torch"] = None
bayesguard.GPClassifier
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "GPClassifier needs PyTorch: pip install 'bayesguard[torch]'" in process.stderr

"""Runs the examples in today's manual, and those of release 0.3.0 unchanged.

A `text` block holds the output of the `python` block before it; a last line of `...` stands for further output.
"""

import re
import shlex
from functools import partial
from pathlib import Path

import pytest

import bayesguard as bg
from bayesguard.cli.app import main

ROOT_DIRECTORY = Path(__file__).parents[2]
EXAMPLE_PATTERN = re.compile(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)
COMMAND_PATTERN = re.compile(r"^```sh\nbayesguard (.*)\n```", re.MULTILINE)
TOKEN_PATTERN = re.compile(r"(\d+\.?\d*)|([^\W\d]+)")
MANUAL_PAGES = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/**/*.md"))]
RELEASED_PAGES = sorted(Path(__file__).parent.glob("examples-0.3.0/*.md"))
EXAMPLE_PAGES = [
    page for page in MANUAL_PAGES + RELEASED_PAGES if "```python" in page.read_text(encoding="utf-8")
]


def tokenise_output(output):
    return [float(number) if number else word for number, word in TOKEN_PATTERN.findall(output)]


def assert_output_matches(output, expected_output):
    """Compare words exactly. Numbers have a tolerance, since they vary with library versions."""
    tokens = tokenise_output(output)
    expected_tokens = tokenise_output(expected_output)
    if expected_output.endswith("...\n"):
        tokens = tokens[: len(expected_tokens)]
    assert len(tokens) == len(expected_tokens), output
    for token, expected in zip(tokens, expected_tokens, strict=True):
        if isinstance(expected, str):
            assert token == expected, output
        else:
            assert token == pytest.approx(expected, rel=0.15, abs=3 if expected > 1 else 0.08), output


@pytest.mark.filterwarnings("ignore:The model is not protected")
@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_examples_print_the_documented_output(page, tmp_path, monkeypatch, capsys, request):
    markdown = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    if "load_dataset(" in markdown:
        monkeypatch.setattr(
            bg, "load_dataset", partial(bg.load_dataset, folder=request.getfixturevalue("data"))
        )
    namespace = {}
    for source, expected_output in EXAMPLE_PATTERN.findall(markdown):
        exec(source, namespace)
        assert_output_matches(capsys.readouterr().out, expected_output)
    for command_line in COMMAND_PATTERN.findall(markdown):
        assert main(shlex.split(command_line)) == 0


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_cited_source_files_exist(page):
    cited_paths = re.findall(r"`([\w/]+\.py)\b", page.read_text(encoding="utf-8"))
    source_paths = [
        path.as_posix()
        for directory in ("src", "tests", "benchmarks", "experiments", "tools")
        for path in (ROOT_DIRECTORY / directory).rglob("*.py")
    ]
    assert [
        path for path in cited_paths if not any(source.endswith(f"/{path}") for source in source_paths)
    ] == []

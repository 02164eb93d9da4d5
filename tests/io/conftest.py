import pytest


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    """Return a function that writes text or bytes to a file. Its module scope allows use with Hypothesis."""
    directory = tmp_path_factory.mktemp("files")

    def write_content(content, name="table.csv", encoding="utf-8"):
        path = directory / name
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return path

    return write_content

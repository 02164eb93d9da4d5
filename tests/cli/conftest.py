import pytest

from bayesguard.cli.app import main


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command line in process, in `tmp_path`, and asserts its exit code.

    The function returns standard error for an error code, and standard output otherwise.
    """
    monkeypatch.chdir(tmp_path)

    def run_command_line(command_line, exit_code=0):
        capsys.readouterr()
        actual_exit_code = main(command_line.split())
        captured = capsys.readouterr()
        assert actual_exit_code == exit_code, captured.err + captured.out
        return captured.err if exit_code >= 2 else captured.out

    return run_command_line

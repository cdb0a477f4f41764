import json

import pytest

from ge.tools.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `ge` in an empty folder, checks its exit status and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def inspect(command):
    return lambda *arguments: json.loads(command("inspect", *arguments, "--json"))

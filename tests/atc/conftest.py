import shutil

import pytest

from ge.compat.atc.cli import main
from ge.tools import demo


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GE_EMULATE_FP16", raising=False)
    shutil.copy(demo.DATA / "digits.onnx", tmp_path)
    return tmp_path


@pytest.fixture
def atc(capsys):
    """Runs atc, which must succeed, and gives all that it printed."""

    def run(*arguments, status=0):
        assert main(arguments) == status, capsys.readouterr().err
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def convert(atc):
    """Converts an ONNX file to out.om."""
    return lambda model, *flags: atc(f"--model={model}", "--framework=5", "--output=out", *flags)


@pytest.fixture
def refusal(atc, folder):
    """The message for a conversion that must fail, and leave no model."""

    def run(model, *flags):
        text = atc(f"--model={model}", "--framework=5", "--output=out", *flags, status=2)
        assert "ATC run failed" in text
        assert not list(folder.glob("*.om"))
        return text

    return run

import sys
from types import SimpleNamespace

import pytest

from jaxsim.cli.main import main


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `jaxsim ...` in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxsim", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=printed.out, err=printed.err)

    return command

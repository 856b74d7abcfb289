import json
from dataclasses import dataclass

import pytest

from truepost.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, rare_false_alarms):
    """Run the command line in an empty folder that holds three.csv."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "three.csv").write_text("x,y,w\n-1,0,1\n0,1,1\n1,5,2\n")

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return run

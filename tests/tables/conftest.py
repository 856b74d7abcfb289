import io
from pathlib import Path

import pandas as pd
import pytest

import truepost
from tests.cli.conftest import command  # noqa: F401

FLAT = ("--prior-precision", 0, "--noise-sd", 1, "--no-mcmc", "--no-report")


class Shell:
    """The commands, on a fit in the folder m. In a table given as text, " / " ends a line."""

    def __init__(self, run):
        self.run = run

    def fit(self, table, formula="y ~ x", *options):
        return self.run("fit", self._path(table), formula, "--out", "m", *FLAT, *options)

    def update(self, table, *options):
        return self.run("update", "m", self._path(table), "--out", "m", *options)

    def predict(self, table, *options):
        return self.run("predict", "m", self._path(table), *options)

    def weights(self, *arguments):
        outcome = self.fit(*arguments)
        assert outcome.status == 0, outcome.err
        return self.saved.posterior.mean.tolist()

    def means(self, *arguments):
        outcome = self.predict(*arguments)
        assert outcome.status == 0, outcome.err
        return pd.read_csv(io.StringIO(outcome.out))["mean"].tolist()

    @property
    def saved(self):
        return truepost.load("m")

    def _path(self, table):
        if isinstance(table, str):
            Path("table.csv").write_text(table.replace(" / ", "\n") + "\n", encoding="utf-8")
            return "table.csv"
        return table


@pytest.fixture
def shell(command):  # noqa: F811
    return Shell(command)

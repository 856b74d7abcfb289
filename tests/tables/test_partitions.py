"""A Dask DataFrame gives the fit of the same rows in memory, here and on a real cluster."""

import json
import os
import signal
import sys
from contextlib import suppress

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import truepost
from truepost.cli import main
from truepost.features import Formula, calls
from truepost.regression import summarised
from truepost.tables import passes

ROWS = 3000


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(passes, "MOST_ROWS", 200)
    monkeypatch.setattr(calls, "_BINS", 200)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    x, z = np.sort(rng.lognormal(size=ROWS)), 1e6 + rng.normal(size=ROWS)
    g = np.append(rng.choice(["b", "c"], ROWS - 2), ["a", "a"])
    return pd.DataFrame(
        {
            "x": x,
            "z": np.where(np.arange(ROWS) // 750 == 1, np.nan, z),  # empties a partition
            "tied": np.maximum(rng.normal(size=ROWS) - 0.5, 0),
            "g": g,
            "k": np.arange(ROWS) // 1000,
            "day": pd.date_range("2020-01-01", periods=ROWS, freq="h"),
            "w": rng.uniform(0.5, 2, ROWS),
            "y": 3 + np.log(x) + (z - 1e6) + (g == "c") + rng.normal(size=ROWS),
        }
    )


def assert_same(found, expected, frame):
    assert found.features.names == expected.features.names
    assert found.state.ranges == expected.state.ranges
    assert found.warnings == expected.warnings
    design = expected.features.design(frame.dropna())
    assert found.features.design(frame.dropna()) == pytest.approx(design, rel=1e-10, abs=1e-12)
    sds = np.sqrt(np.diag(expected.posterior.covariance))
    assert np.sqrt(np.diag(found.posterior.covariance)) == pytest.approx(sds, rel=1e-10)
    scale = np.maximum(np.abs(expected.posterior.mean), sds)
    assert np.abs((found.posterior.mean - expected.posterior.mean) / scale).max() < 1e-10
    assert found.log_evidence == pytest.approx(expected.log_evidence, rel=1e-10)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ log(x) + z + day",
        "y ~ g + C(k) + I(g == 'a'):x",
        "scale(y) ~ center(x) + poly(z, 12) + rbf(log(x), 5)",
        "y ~ poly(scale(log(x)), 3) + rbf(center(tied), 3)",
        "y ~ bs(k, df=3, degree=1) + bs(x, knots=[1, 2])",
        "y ~ bs(x, df=8) + bs(w, df=5, lower_bound=0.6, upper_bound=1.5)",
        "y ~ bs(tied, df=7)",
    ],
)
def test_features_and_fit_are_those_of_the_whole_table(frame, formula):
    data = dd.from_pandas(frame, npartitions=4)
    assert_same(*(truepost.fit(formula, each, weights="w") for each in (data, frame)), frame)


@pytest.mark.parametrize(
    ("formula", "count"),
    [("y ~ log(x) + z", 1), ("y ~ g + poly(x, 2) + bs(k, df=3)", 2), ("y ~ rbf(scale(x), 3)", 3)],
)
def test_the_table_is_read_no_more_often_than_the_formula_needs(frame, formula, count):
    reads = []
    data = dd.from_pandas(frame, 1).map_partitions(lambda p: reads.append(1) or p, meta=frame[:0])
    found = summarised.summarise(Formula.parse(formula, frame.columns), data, None)
    assert len(reads) == count
    assert found.sum_over_rows(len) == found.summary.rows == ROWS - found.dropped_rows


def test_an_update_takes_partitions_and_a_series_of_weights(frame):
    first = truepost.fit("y ~ x + g", frame[1::2], weights="w")
    data = dd.from_pandas(frame[::2], npartitions=6)
    data = data[data.k != 1]  # leaves partitions with no rows
    later = first.update(data, weights=data.w * 1)
    assert_same(later, first.update(data.compute()), frame)


def test_the_sample_is_uniform_repeatable_and_keeps_its_index(frame):
    data = dd.from_pandas(frame, npartitions=2).repartition(divisions=[0, 90, 2999])
    fit, again = (truepost.fit("y ~ x", data) for _ in range(2))
    assert not fit.has_every_row
    assert fit.table.index.equals(again.table.index)
    pd.testing.assert_frame_equal(fit.table, frame.loc[fit.table.index, ["y", "x"]])
    # Kolmogorov's distance, at its 0.1% level.
    assert np.abs(fit.table.index / ROWS - np.arange(200) / 200).max() < 1.95 / np.sqrt(200)


def test_a_gp_term_is_placed_from_the_sample_and_fitted_on_every_row(frame):
    fit = truepost.fit("y ~ gp(log(x), centres=8) + g", dd.from_pandas(frame, npartitions=3))
    whole = summarised.summarise(fit.features.formula, frame, None, fit.features)
    assert fit.state.summary.means == pytest.approx(whole.summary.means, rel=1e-10)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ log(tied)", {}, "Partition .: log.tied. is -inf at row"),
        ("y ~ C(x)", {}, "more levels than the limit"),
        ("y ~ poly(k, 3)", {}, "the data have 3"),
        ("y ~ bs(tied, df=7)", {}, "give knots"),
        ("y ~ x", {"weights": np.ones(ROWS)}, "a column's name or a Dask Series"),
    ],
)
def test_a_refusal_names_its_cause(frame, monkeypatch, formula, options, message):
    monkeypatch.setattr(calls, "MAX_TIED_VALUES", 100)
    with pytest.raises(ValueError, match=message):
        truepost.fit(formula, dd.from_pandas(frame, npartitions=4), **options)


def test_rows_that_differ_from_pass_to_pass_are_refused(frame):
    lengths = iter(range(ROWS, 0, -1))
    data = dd.from_pandas(frame, 1).map_partitions(lambda p: p[: next(lengths)], meta=frame[:0])
    with pytest.raises(ValueError, match="other rows when it was read again"):
        truepost.fit("y ~ center(x)", data)


def run(capsys, *arguments):
    with pytest.raises(SystemExit):
        main([*map(str, arguments), "--json"])
    return capsys.readouterr()


def test_a_scheduler_without_dask_names_the_extra(capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = run(capsys, "fit", tmp_path / "a.csv", "y ~ x", "--scheduler", "unused")
    assert "truepost[dask]" in outcome.err


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_the_command_line_shares_files_among_workers(client, frame, capsys, tmp_path):
    for number in range(6):
        frame[500 * number :][:500].to_csv(tmp_path / f"{number}.csv", index=False)
    fit = ("fit", tmp_path / "*.csv", "y ~ scale(x) + z + g", "--no-mcmc", "--no-report")
    where = ("--scheduler", client.scheduler.address, "--out", tmp_path / "out")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("truepost.tables.files.SHORT", 0)
        assert json.loads(run(capsys, *fit, *where).out)["dropped_rows"] == 750
    assert_same(truepost.load(tmp_path / "out"), truepost.fit(fit[2], frame), frame)
    with (tmp_path / "4.csv").open("a") as file:
        file.write("1,2\n")
    assert "4.csv: Line 502 has 2 fields" in run(capsys, *fit, *where).err


def test_a_cluster_gives_the_same_fit_though_a_worker_is_ended(client, frame, tmp_path):
    formula, reads, ended = "y ~ poly(x, 2) + z + g", tmp_path / "reads", tmp_path / "ended"
    assert len(set(client.run(os.getpid).values()) - {os.getpid()}) == 2

    def read(number):
        """One worker ends itself in the second pass, which sums up the rows."""
        with reads.open("a") as log:
            log.write(f"{os.getpid()}\n")
        if len(reads.read_text().split()) >= 10:
            with suppress(FileExistsError):
                ended.mkdir()
                os.kill(os.getpid(), signal.SIGKILL)
        return frame[500 * number :][:500]

    with dask.config.set(scheduler=client):
        found = truepost.fit(formula, dd.from_map(read, range(6), meta=frame[:0]))
    assert ended.exists()
    assert len(reads.read_text().split()) > 2 * 6
    assert_same(found, truepost.fit(formula, frame), frame)

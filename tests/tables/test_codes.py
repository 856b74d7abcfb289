"""A number that may mean missing is never fitted until the user has said what it is."""

from functools import reduce
from operator import add
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import truepost
from truepost.tables.codes import Tails

FLAT = {"prior_precision": 0, "noise_sd": 1}
NEAR_50 = np.round(50 + np.random.default_rng(0).normal(size=40), 2)


def with_codes(*codes, values=NEAR_50):
    return np.concatenate([values[:7], codes, values[7:]])


def table(y):
    return " / ".join(["y", *map(str, y)])


def codes(values, blocks=1):
    parts = map(pd.Series, np.array_split(np.asarray(values, dtype=float), blocks))
    return set(reduce(add, (Tails.of(x, x.min(), x.max()) for x in parts)).codes())


@pytest.mark.parametrize("code", [-999, -9999, -99, -9.99, -200, 99, 9999])
def test_a_likely_code_is_refused_until_it_is_called_missing_or_real(shell, code):
    y = with_codes(code, code, code)
    refused = shell.fit(table(y), "y ~ 1")
    assert refused.status == 2
    assert all(f"{option} {code}" in refused.err for option in ("--missing", "--real"))
    assert shell.weights(table(y), "y ~ 1", "--missing", code) == pytest.approx([NEAR_50.mean()])
    assert shell.weights(table(y), "y ~ 1", "--real", code) == pytest.approx([y.mean()])


def test_to_settle_one_code_says_nothing_of_another(shell):
    y = table(with_codes(-999, 9999))
    for option in ("--missing", "--real"):
        assert "exactly 9999 in 1 row" in shell.fit(y, "y ~ 1", option, -999).err


def test_a_real_value_reaches_the_commands_that_hold_every_row(shell):
    pd.DataFrame({"y": with_codes(-999), "x": range(41)}).to_csv("a.csv")
    arguments = ("compare", "a.csv", "y ~ 1", "y ~ x")
    assert "--real -999" in shell.run(*arguments).err
    assert shell.run(*arguments, "--real", -999).status == 0


def test_a_code_among_a_few_later_rows_is_told_by_the_fits_own(shell):
    shell.fit(" / ".join(["x,y", *(f"{i},{y}" for i, y in enumerate(NEAR_50))]))
    for outcome in (
        shell.update("x,y / 1,-999"),
        shell.update("x,y / 9999,50"),
        shell.predict("x / -999"),
        shell.run("plan", "m", "table.csv", "--rows", 1),
    ):
        assert outcome.status == 2
        assert "--real" in outcome.err
    assert shell.predict("x / -999", "--real", -999).status == 0
    assert shell.run("plan", "m", "table.csv", "--rows", 1, "--real", -999).status == 0
    assert shell.predict("x / -100 / 99 / 1000").status == 0
    assert shell.update("x,y / 9999,50", "--real", 9999).status == 0
    assert shell.predict("x / 9999").status == 0


@pytest.mark.parametrize("container", [lambda frame: frame, lambda frame: dd.from_pandas(frame, 4)])
def test_a_frame_lists_its_real_values(container):
    frame = pd.DataFrame({"y": with_codes(-999, -999)})
    with pytest.raises(ValueError, match="'y' is exactly -999 in 2 rows"):
        truepost.fit("y ~ 1", container(frame), **FLAT)

    def marked(part):
        part.attrs["real"] = [-999]
        return part

    data = container(frame)
    data = marked(data) if data is frame else data.map_partitions(marked)
    assert truepost.fit("y ~ 1", data, **FLAT).posterior.mean == pytest.approx([frame.y.mean()])


def test_a_code_is_found_in_single_precision(shell):
    pd.DataFrame({"y": with_codes(-9.99).astype("float32")}).to_parquet("a.parquet")
    assert "--missing -9.99," in shell.fit(Path("a.parquet"), "y ~ 1").err
    assert shell.fit(Path("a.parquet"), "y ~ 1", "--real", -9.99).status == 0


def test_a_category_may_have_any_level():
    frame = {"k": [1, 2, 3, 4, 5, 999, 999], "y": range(7)}
    assert len(truepost.fit("y ~ C(k)", frame, **FLAT).features.names) == 6


@pytest.mark.parametrize("blocks", [1, 2, 7])
@pytest.mark.parametrize(
    ("found", "values"),
    [
        ((-9999, 9999), NEAR_50),
        ((-99, -98), NEAR_50),
        ((-999,), np.arange(0, 40_000, 1000)),
        ((99,), np.arange(40) % 2),
        ((), np.append(NEAR_50, [1e5, 1e8])),
    ],
)
def test_codes_hide_neither_behind_each_other_nor_in_other_blocks(found, values, blocks):
    assert codes(with_codes(*found, values=values), blocks) == set(found)


def test_honest_columns_are_seldom_taken_for_codes():
    rng, columns = np.random.default_rng(0), []
    for rows in [8, 30, 300] * 40:
        columns += [
            rng.normal(0, 30, rows).round(),
            rng.lognormal(3, 1, rows).round(),
            rng.standard_t(2, rows).round(),
            rng.poisson(5, rows) - 1,
            rng.choice([0, 1, 3, 10, 30, 100, 1000], rows),
            rng.choice([-10, 0, 10, 20, 30, 40], rows),
            rng.choice([0.99, 1.99, 2.99, 4.99, 7.99, 9.99], rows),
        ]
    assert sum(bool(codes(x)) for x in columns) <= 0.01 * len(columns)

"""model.json holds sums over the rows, and no row. The manual lists the single values in it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truepost
from tests.released.write_fits import GROUPED
from truepost.cli import main

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.uniform(1, 9, (40, 5)), columns=["x", "z", "w", "y", "y2"])
TABLE = TABLE.assign(g=np.arange(40) % 5, h=np.arange(40) // 10)


def numbers_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [number for each in value for number in numbers_in(each)]
    return [value] if isinstance(value, float) else []


def values_found(path, table=TABLE):
    """The cells that the file holds, but for the least and greatest of each predictor."""
    numbers = np.array(numbers_in(json.loads(Path(path).read_text())))
    return [
        (row, name)
        for name in ("x", "z", "w", "y", "y2")
        for row, value in table[name].items()
        if np.isclose(numbers, value, rtol=1e-12, atol=0).any()
        and not (name in ("x", "z") and value in (table[name].min(), table[name].max()))
    ]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y + y2 ~ center(x) + scale(z)", {"weights": "w"}),
        ("y ~ poly(x, 3) + rbf(z, 4)", {}),
        ("y ~ x + z", {"noise": "~ z"}),
        ("y ~ x + z + (1 | g)", {}),
        ("y ~ x + (z | g)", {"weights": "w"}),
        ("y ~ x + (1 | g) + (0 + z | h)", {"se": "w"}),
    ],
)
def test_a_saved_fit_holds_no_row(formula, options, tmp_path):
    truepost.fit(formula, TABLE, **options).save(tmp_path)
    assert values_found(tmp_path / "model.json") == []


def test_a_fit_that_grew_row_by_row_does_not_hold_its_first(tmp_path):
    fit = truepost.fit("y ~ x + z", TABLE[:1], prior_sd=1, noise_sd=1)
    for i in range(1, 10):
        fit = fit.update(TABLE[i : i + 1])
    fit.save(tmp_path)
    assert values_found(tmp_path / "model.json", TABLE[:10]) == []


def test_an_update_of_groups_with_one_heavy_row_does_not_hold_it(tmp_path):
    table = TABLE.assign(w=[*TABLE["w"][:39], 500.5])
    truepost.fit("y ~ x + (z || g)", table[:39], weights="w").update(table[39:]).save(tmp_path)
    assert values_found(tmp_path / "model.json", table) == []


def test_a_fit_of_several_files_holds_no_row(tmp_path):
    for name, part in {"a": TABLE[:1], "b": TABLE[1:]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    files = [str(tmp_path / f"{name}.csv") for name in "ab"]
    options = ["--no-mcmc", "--no-report", "--out", str(tmp_path)]
    with pytest.raises(SystemExit) as stopped:
        raise SystemExit(main(["fit", *files, "y ~ x + z + (1 | g)", *options]))
    assert not stopped.value.code
    assert values_found(tmp_path / "model.json") == []


def test_the_row_in_a_file_of_format_3_is_found_and_is_gone_once_it_is_saved_again(tmp_path):
    released = Path(__file__).parent / "released" / "fits" / "9961eef" / "groups_slopes.json"
    assert values_found(released, GROUPED) == [(0, "x"), (0, "y")]
    truepost.load(released).save(tmp_path)
    assert values_found(tmp_path / "model.json", GROUPED) == []

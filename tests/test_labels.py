"""Labelled input is paired by its labels at every door, or refused with the labels named."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import truepost
from truepost.sklearn import BayesianRegressor

FLAT = {"prior_precision": 0, "noise_sd": 1}
D = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 2, 4, 9], "w": [1, 1, 1, 9]}, index=[*"pqrs"])
R = D[::-1]
AB = {"a": [1, 0, 1], "b": [0, 1, 1], "y": [1, 5, 6]}
ROWS = 12
DAYS = pd.date_range("2024-03-25", periods=ROWS)
INDEXES = {
    "text": pd.Index([f"r{i}" for i in range(ROWS)]),
    "default": pd.RangeIndex(ROWS),
    "numbers": pd.Index(np.arange(ROWS) * 1.5),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("D"),
    "intervals": pd.interval_range(0, ROWS),
    "levels": pd.MultiIndex.from_product([[*"abc"], range(4)]),
}

pytestmark = pytest.mark.filterwarnings("ignore::truepost.FitWarning")


def table(index):
    rng = np.random.default_rng(0)
    x, y, z = rng.normal(size=(3, ROWS))
    return pd.DataFrame({"x": x, "y": 3 + x + y, "z": z, "w": rng.uniform(1, 9, ROWS)}, index=index)


def shuffled(values, seed=0):
    """Along every axis, and never in the same order."""
    rng = np.random.default_rng(seed)
    for axis, size in enumerate(values.shape):
        cycle = rng.permutation(size)
        values = values.take(np.roll(cycle, 1)[np.argsort(cycle)], axis=axis)
    return values


def mean(*arguments, **options):
    return truepost.fit(*arguments, **(FLAT | options)).posterior.mean


def test_cases_that_can_be_worked_on_paper():
    assert mean("y ~ x", {"x": D.x, "y": R.y})[1] == pytest.approx(2.6)
    assert_allclose(mean("y ~ x", R, weights=D.w), [-1 / 6, 3])
    prediction = truepost.fit("y ~ x", D, **FLAT).predict(R)
    assert prediction.log_density(D.y).sum() == pytest.approx(-5.901, abs=5e-4)


def test_a_prior_is_paired_with_the_weights_by_name():
    def given(centre, covariance):
        prior = {"prior_mean": centre, "prior_covariance": covariance, "prior_precision": None}
        return mean("y ~ 0 + a + b", AB, **prior)

    assert_allclose(given(pd.Series({"b": 10, "a": 0}), np.eye(2)), [0, 7], atol=1e-12)
    for rows in (["b", "a"], None):
        covariance = pd.DataFrame(np.diag([100, 0.01]), rows, ["b", "a"])
        assert_allclose(given([0, 0], covariance), [0.0150, 5.4652], atol=5e-5)
    with pytest.raises(ValueError, match=r"prior_mean.*unexpected c; missing a"):
        given(pd.Series({"b": 10, "c": 0}), np.eye(2))


DOORS = {
    "fit": lambda d, w: mean("y ~ x", d, weights=w),
    "dict": lambda d, w: mean("y ~ x", {"x": d.x, "y": shuffled(d.y, 1)}, weights=w),
    "column": lambda d, w: mean("y ~ x + w", {"x": d.x, "y": d.y, "w": w.to_frame()}),
    "predict": lambda d, w: truepost.fit("y ~ x", d, **FLAT).predict(d, weights=w).variance,
    "density": lambda d, w: truepost.fit("y ~ x", d, **FLAT).predict(d).log_density(w),
    "cdf": lambda d, w: truepost.fit("y ~ x", d, **FLAT).predict(d).cdf(w),
    "update": lambda d, w: truepost.fit("y ~ x", d, **FLAT).update(d, weights=w).posterior.mean,
    "compare": lambda d, w: truepost.compare(["y ~ x", "y ~ z"], d, weights=w, **FLAT).loo_se,
    "evidence": lambda d, w: truepost.maximise_evidence("y ~ x", d, weights=w).posterior.mean,
}


@pytest.mark.parametrize("door", DOORS)
def test_shuffling_changes_nothing_where_a_row_is_dropped_and_a_wrong_label_is_named(door):
    data = table(INDEXES["text"])
    data.loc["r3", "x"] = np.nan
    assert_allclose(DOORS[door](data, shuffled(data.w)), DOORS[door](data, data.w))
    with pytest.raises(ValueError, match="unexpected other; missing r5"):
        DOORS[door](data, data.w.rename({"r5": "other"}))


@pytest.mark.parametrize("kind", INDEXES)
def test_any_kind_of_index_aligns(kind):
    data = table(INDEXES[kind])
    right = mean("y ~ x", data, weights=data.w.to_numpy())
    assert_allclose(mean("y ~ x", data, weights=shuffled(data.w)), right)
    assert_allclose(mean("y ~ x", shuffled(data), weights=data.w), right)


def test_the_plain_model_and_varying_noise_take_labelled_weights():
    data = table(INDEXES["text"])
    fit = truepost.fit("y ~ x", data, weights="w", **FLAT)
    model = fit.to_pymc(shuffled(data), weights=data.w)
    assert_allclose(truepost.derive(model).mean, fit.posterior.mean)
    first, second = (
        truepost.fit("y ~ x", data, noise="1", prior_sd=1, weights=w).posterior.mean
        for w in ("w", shuffled(data.w))
    )
    assert_allclose(first, second)


def test_what_has_no_labels_goes_by_position():
    mixed = shuffled(table(INDEXES["default"]))
    right = mean("y ~ x", mixed, weights="w")
    for bare in (pl.from_pandas(mixed), {name: mixed[name].to_numpy() for name in mixed}):
        assert_allclose(mean("y ~ x", bare, weights=mixed.w), right)
    assert_allclose(mean("y ~ x", R, weights=R.w.reset_index(drop=True)), [-1 / 6, 3])
    assert_allclose(mean("y ~ x", R.reset_index(), weights=R.w), [-1 / 6, 3])


def test_a_default_index_does_not_hide_the_labels_of_later_columns():
    data = {"w": D.w.reset_index(drop=True), "x": D.x, "y": R.y}
    assert mean("y ~ x", data)[1] == pytest.approx(2.6)


def test_labels_may_repeat_only_in_the_same_order():
    data = D.set_axis([*"ppqq"])
    assert_allclose(mean("y ~ x", data, weights=data.w), [-1 / 6, 3])
    with pytest.raises(ValueError, match=r"repeated labels \(q, p\)"):
        mean("y ~ x", data, weights=data.w[::-1])


def test_levels_of_an_index_are_paired_by_name():
    data = table(pd.MultiIndex.from_product([range(4), range(4)], names=[*"ij"])[:ROWS])
    assert_allclose(*(mean("y ~ x", data, weights=w) for w in ("w", data.w.swaplevel())))


def test_xarray_columns_and_weights_align():
    x, y, w = map(xr.DataArray, (D.x, R.y, R.w))
    assert_allclose(mean("y ~ x", {"x": x, "y": y}, weights=w), [-1 / 6, 3])
    assert_allclose(mean("y ~ x", D.to_xarray(), weights=w), [-1 / 6, 3])


def test_dask_weights_align_or_are_refused():
    data, weights = dd.from_pandas(R, 2, sort=False), dd.from_pandas(D.w, 3)
    assert_allclose(mean("y ~ x", data, weights=weights), [-1 / 6, 3])
    assert_allclose(mean("y ~ x", R, weights=weights), [-1 / 6, 3])
    with pytest.raises(ValueError, match="missing 'q'"):
        mean("y ~ x", data, weights=dd.from_pandas(D.w.rename({"q": "z"}), 2))
    repeating = dd.from_map(lambda part: part.reset_index(drop=True), [D[:2], D[2:]])
    assert_allclose(mean("y ~ x", repeating, weights=repeating.w * 1), [-1 / 6, 3])
    gappy = dd.from_pandas(D.w.where(D.w < 9), 2)
    assert_allclose(mean("y ~ x", data, weights=gappy), [5 / 6, 3 / 2])


@pytest.mark.parametrize("method", ["log_density", "cdf"])
def test_several_outputs_are_paired_by_row_and_by_column(method):
    data = table(INDEXES["text"])
    at, y = getattr(truepost.fit("y + z ~ x", data, **FLAT).predict(data), method), data[[*"yz"]]
    for given in (shuffled(y), xr.DataArray(shuffled(y)), pl.from_pandas(y[[*"zy"]])):
        assert_allclose(at(given), at(y.to_numpy()))
    with pytest.raises(ValueError, match="unexpected w; missing z"):
        at(data[[*"yw"]])


@pytest.mark.parametrize("moved", range(6))
def test_condition_pairs_every_argument(moved):
    rng, x, y = np.random.default_rng(0), [*"abc"], [*"pqrs"]
    s, v = (np.cov(rng.normal(size=(size, 9))) for size in (3, 4))
    arguments = [
        pd.Series(rng.normal(size=3), x),
        pd.DataFrame(s, x, x),
        pd.DataFrame(rng.normal(size=(4, 3)), y, x),
        pd.DataFrame(v, y, y),
        *(pd.Series(rng.normal(size=4), y) for _ in range(2)),
    ]
    right = pd.Series(truepost.condition(*map(np.asarray, arguments)).mean, x)
    arguments[moved] = shuffled(arguments[moved])
    assert_allclose(truepost.condition(*arguments).mean, right[arguments[2].columns])


def test_the_estimator_pairs_labelled_rows_and_outputs():
    data = table(INDEXES["text"])
    x, y = data[["x"]], data[["y", "z"]]
    right = BayesianRegressor(**FLAT).fit(x, y.to_numpy(), data.w.to_numpy())
    found = BayesianRegressor(**FLAT).partial_fit(x[:6], y[:6][::-1], shuffled(data.w[:6]))
    found.partial_fit(x[6:], shuffled(y[6:]), data.w[6:])
    assert_allclose(found.coef_, right.coef_)
    assert found.score(x, shuffled(y)) == pytest.approx(right.score(x, y.to_numpy()))
    density = right.predict_distribution(x).log_density(y)
    assert_allclose(found.predict_distribution(x).log_density(shuffled(y)), density)


def test_the_estimator_goes_by_position_after_a_transformer_and_says_so():
    data = shuffled(table(INDEXES["default"]))
    with pytest.warns(truepost.FitWarning, match="paired by position"):
        found = BayesianRegressor(**FLAT).fit(data[["x"]].reset_index(drop=True), data.y)
    assert found.coef_[0] == pytest.approx(mean("y ~ x", data)[1])
    with pytest.warns(truepost.FitWarning, match="paired by position"):
        found.fit(data[["x"]].reset_index(drop=True)[4:], data.y.iloc[4:])
    assert found.coef_[0] == pytest.approx(mean("y ~ x", data[4:])[1])
    with pytest.raises(ValueError, match="unexpected z; missing q"):
        found.fit(D[["x"]], D.y.rename({"q": "z"}))


@pytest.mark.parametrize("container", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 2)])
def test_a_row_of_weight_0_is_dropped_and_counted(container):
    data = D.assign(w=[1, 1, 1, 0])
    fit = truepost.fit("y ~ x", container(data), weights="w", **FLAT)
    assert_allclose(fit.posterior.mean, [5 / 6, 3 / 2])
    assert "Dropped 1 of 4 rows because of missing values or weights of 0." in fit.warnings
    assert_allclose(fit.predict(data).aleatoric_variance, [1, 1, 1, np.nan])
    with pytest.raises(ValueError, match="In every row, the weights"):
        mean("y ~ x", container(D.assign(w=0)), weights="w")


def test_a_dot_leaves_out_the_weights(tmp_path):
    truepost.fit("y ~ .", D, weights="W", **FLAT).save(tmp_path)
    assert truepost.load(tmp_path).features.names == ("Intercept", "x")
    data = table(INDEXES["text"])
    ranked = truepost.compare(["y ~ .", "y ~ x + z + w"], data, weights="w", **FLAT)
    assert ranked["columns"].to_dict() == {"y ~ .": 3, "y ~ x + z + w": 4}

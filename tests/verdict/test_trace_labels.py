"""Draws are paired with a posterior by their dims and coords, or refused with the labels named."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import truepost
from tests.test_labels import INDEXES, shuffled, table
from truepost.io.traces import read_trace
from truepost.testing import assert_agrees
from truepost.verdict.draws import Draws

SEEN = np.array([-4.0, 0, 6])
DRAWS = SEEN / 2 + np.random.default_rng(0).normal(size=(4, 500, 3)) * 0.5**0.5
DAYS = pd.date_range("2024-03-30", periods=3)
ZONED = DAYS.tz_localize("Europe/Paris")


def exact(seen=SEEN, **coords):
    with pm.Model(coords=coords) as model:
        b = pm.Normal("b", dims=tuple(coords) or None, shape=seen.shape)
        pm.Normal("y", b, 1, observed=seen)
    return truepost.derive(model)


def labelled(labels):
    draws = xr.DataArray(DRAWS, dims=("chain", "draw", "k"))
    if isinstance(labels, pd.MultiIndex):
        return draws.assign_coords(xr.Coordinates.from_pandas_multiindex(labels, "k"))
    return draws.assign_coords(k=labels)


def status(trace, posterior):
    return truepost.check(trace, posterior, false_alarm_rate=1e-5).status


@pytest.mark.parametrize(
    ("in_model", "in_trace"),
    [
        *((index[1:4], index[1:4]) for index in INDEXES.values()),
        ([3, 1, 2], [3.0, 1.0, 2.0]),
        ([3, 1, 2], ["3", "1", "2"]),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3])),
        ([*"abc"], [b"a", b"b", b"c"]),
        (DAYS, DAYS.as_unit("s")),
        (DAYS.date, DAYS),
        (DAYS.to_numpy(), DAYS.strftime("%Y-%m-%d")),
        (ZONED, ZONED.tz_convert("Asia/Tokyo")),
        (ZONED, ZONED.tz_convert(None)),
        (pd.cut([1, 2, 3], 3), pd.cut([1, 2, 3], 3).categories),
    ],
)
def test_coords_of_any_type_set_the_order(in_model, in_trace):
    (variable,) = exact(k=in_model).variables
    for order in ([0, 1, 2], [1, 2, 0]):
        assert_array_equal(Draws.of({"b": labelled(in_trace)[..., order]}).values(variable), DRAWS)


def test_sorted_draws_agree_and_mislabelled_ones_do_not():
    posterior = exact(k=[3, 1, 2])
    assert status({"b": labelled([3.0, 1.0, 2.0]).sortby("k")}, posterior) == "agrees"
    assert status({"b": labelled([1.0, 2.0, 3.0])}, posterior) == "disagrees"
    with pytest.raises(ValueError, match="unexpected z; missing b"):
        status({"b": labelled([*"cza"])}, exact(k=[*"abc"]))


def test_labels_that_could_be_positions_are_refused():
    default = az.from_dict({"posterior": {"b": DRAWS}})
    assert status(default, exact(k=[*"cab"])) == "agrees"
    with pytest.raises(ValueError, match="Labels and positions may be confused"):
        status(default, exact(k=[2, 0, 1]))

    def columns(*names):
        return dict(zip(names, np.moveaxis(DRAWS, -1, 0), strict=True))

    for labels in ([3, 1, 2], [3.0, 1.0, 2.0]):
        posterior = exact(k=labels)
        with pytest.raises(ValueError, match="Labels and positions may be confused"):
            status(columns("b[1]", "b[2]", "b[3]"), posterior)
        assert status(columns("b[3]", "b[1]", "b[2]"), posterior) == "agrees"
        assert status(columns("b.1", "b.2", "b.3"), posterior) == "agrees"


@pytest.mark.parametrize("columns", [[*"abc"], [*"xyz"]])
def test_named_dims_may_be_transposed(columns):
    seen = np.arange(9.0).reshape(3, 3) ** 2
    posterior = exact(seen, i=[*"abc"], j=columns)
    draws = xr.DataArray(posterior.draws((4, 500), seed=0)["b"], dims=("chain", "draw", "i", "j"))
    assert status({"b": draws.T}, posterior) == "agrees"
    assert truepost.compare_posteriors(posterior, exact(seen.T, j=columns, i=[*"abc"])).same
    assert not truepost.compare_posteriors(posterior, exact(seen, j=columns, i=[*"abc"])).same


def test_posteriors_are_compared_by_labels_of_any_type():
    found = truepost.compare_posteriors(exact(k=[3, 1, 2]), exact(SEEN[::-1], k=[2.0, 1.0, 3.0]))
    assert (found.same, found.unshared) == (True, ())
    with pytest.raises(ValueError, match="Labels and positions may be confused"):
        truepost.compare_posteriors(exact(k=[2, 0, 1]), exact())


def test_several_outputs_may_come_in_any_order():
    posterior = truepost.fit("y + z ~ x", table(None), prior_sd=1, noise_sd=1).posterior
    coords = {"chain": range(4), "draw": range(500), "feature": ["Intercept", "x"]}
    w = xr.DataArray(posterior.draws((4, 500), seed=0)["w"], coords | {"output": ["y", "z"]})
    assert status({"w": w[..., ::-1, ::-1].T}, posterior) == "agrees"
    with pytest.raises(ValueError, match="unexpected q; missing z"):
        status({"w": w.assign_coords(output=["y", "q"])}, posterior)


def test_weights_labelled_by_another_thing_go_by_position_and_the_verdict_says_so():
    posterior = truepost.fit("y ~ x", table(None), prior_sd=1, noise_sd=1).posterior
    w = xr.DataArray(posterior.draws((4, 500), seed=0)["w"], dims=("chain", "draw", "centre"))
    w = w.assign_coords(centre=[0.25, 0.75])
    assert "w (by position" in str(assert_agrees({"w": w}, posterior, false_alarm_rate=1e-5))
    for wrong in (w.rename(centre="feature"), w.assign_coords(centre=["x", "const"])):
        with pytest.raises(ValueError, match="missing Intercept"):
            status({"w": wrong}, posterior)


def test_separate_arrays_are_paired_by_chain_and_draw():
    b = labelled([*"abc"]).assign_coords(chain=range(4), draw=range(500))
    found = Draws.of({"b": b, "c": b[::-1, ::-1]}).variables
    assert_array_equal(found["b"], found["c"])


def test_given_draws_of_the_noise_are_paired_by_label():
    data, names = table(INDEXES["text"]), ["Intercept", "x"]
    gamma = xr.DataArray(DRAWS[:, :10, :2] / 9, dims=("chain", "draw", "noise_feature"))

    def mean(draws, weights):
        w = gamma.rename(noise_feature="feature")
        trace = xr.DataTree.from_dict({"posterior": xr.Dataset({"w": w, "noise_weights": draws})})
        fit = truepost.fit("y ~ x", data, noise="x", prior_sd=1, weights=weights, trace=trace)
        return fit.posterior.mean

    moved = gamma.assign_coords(noise_feature=names)[..., ::-1]
    assert_array_equal(mean(moved, shuffled(data.w)), mean(gamma, "w"))
    with pytest.raises(ValueError, match="unexpected z"):
        mean(gamma.assign_coords(noise_feature=["x", "z"]), "w")


def test_files_whose_coords_differ_in_order_are_refused(tmp_path):
    b, paths = labelled([*"abc"]), [tmp_path / "1.nc", tmp_path / "2.nc"]
    for path, part in zip(paths, (b[:2], b[2:, :, ::-1]), strict=True):
        xr.Dataset({"b": part}).to_netcdf(path, engine="h5netcdf")
    assert_array_equal(read_trace(paths[:1])["posterior"]["b"], DRAWS[:2])
    with pytest.raises(ValueError, match="different coordinates"):
        read_trace(paths)


def test_a_missing_file_is_not_found(tmp_path):
    with pytest.raises(FileNotFoundError):
        assert_agrees(tmp_path / "absent.nc", {})

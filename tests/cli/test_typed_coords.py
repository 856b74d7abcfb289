from pathlib import Path

from truepost.io.traces import read_trace

SCRIPT = """
import pandas as pd
import pymc as pm

days = pd.date_range("2024-03-30", periods=3)
coords = {
    "moment": days,
    "day": days.date,
    "period": days.to_period("D"),
    "interval": pd.cut([1, 2, 3], 3).categories,
    "levels": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    "zoned": days.tz_localize("Europe/Paris"),
}
with pm.Model(coords=coords) as model:
    total = sum(pm.Normal(f"b_{dim}", dims=dim) for dim in coords)
    pm.Normal("y", total, 3, observed=[-4, 0, 6], dims="levels")
"""


def test_a_model_with_coords_of_any_type_is_sampled_saved_and_checked_again(command):
    Path("model.py").write_text(SCRIPT)
    options = ("--false-alarm-rate", "1e-5")
    assert command("check", "model.py", "--out", "out", *options).status == 0
    assert read_trace(["out/trace.nc"])["posterior"]["period"][0] == "2024-03-30"
    assert command("check", "model.py", "out/trace.nc", *options).status == 0

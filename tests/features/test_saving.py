import copy
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from truepost.features import Features

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": _rng.normal(size=12),
        "x": 1e9 + _rng.normal(size=12),
        "g": ["a", "b", "<c>"] * 4,
        "on": [True, False] * 6,
        "k": [1, 2.5] * 6,
        "id": range(12),
    }
)
EVERY_STATE = (
    "scale(y) ~ . - id + poly(center(x), 2) + poly(k, 2, raw=True) + bs(x, df=4) + rbf(x, 2):g"
    " + C(k, reference=2.5) + I(g == 'b') + gp(x, k, centres=3)"
)


@pytest.fixture
def features(freeze):
    return freeze(EVERY_STATE, TABLE)


def test_a_round_trip_through_json_is_exact(features):
    loaded = Features.from_json(json.loads(json.dumps(features.to_json(), allow_nan=False)))
    assert loaded == features
    assert loaded.to_json() == features.to_json()
    assert loaded.levels == features.levels
    assert_array_equal(loaded.design(TABLE.drop(columns="id")), features.design(TABLE))
    assert_array_equal(loaded.response(TABLE), features.response(TABLE))


def test_a_saved_formula_is_held_to_the_same_list_of_functions(features, tmp_path):
    target = tmp_path / "written"
    with pytest.raises(ValueError, match=r"damaged.*not allowed"):
        Features.from_json(features.to_json() | {"formula": f"y ~ open('{target}', 'w')"})
    assert not target.exists()


def paths(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths(value[key], (*path, key))


def damaged(saved, path, value):
    saved = parent = copy.deepcopy(saved)
    for key in path[:-1]:
        parent = parent[key]
    if value == "deleted":
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return saved


@pytest.mark.parametrize("value", ["deleted", None, float("nan"), [[]], {}])
def test_damage_to_any_one_value_is_noticed(features, value):
    saved = features.to_json()
    for path in paths(saved):
        if value == "deleted" and path[:3] == ("states", "g == 'b'", "values"):
            continue  # a comparison has one column, whatever the other levels are
        with pytest.raises(ValueError, match="saved features are damaged"):
            Features.from_json(damaged(saved, path, value))


@pytest.mark.parametrize(
    ("label", "name", "value"),
    [
        ("rbf(x, 2)", "width", 0.0),
        ("rbf(x, 2)", "origin", 10**400),
        ("scale(y)", "unit", -1.0),
        ("bs(x, df=4)", "knots", [0.0, 2.0, 1.0]),
        ("bs(x, df=4)", "degree", 10**9),
        ("poly(k, 2, raw=True)", "degree", 10**9),
        ("center(x)", "origin", float("inf")),
        ("center(x)", "unit", True),
        ("center(x)", "unknown", 1.0),
        ("g", "reference", 3),
        ("g", "values", ["a", "a", "b"]),
    ],
)
def test_an_impossible_state_is_refused(features, label, name, value):
    with pytest.raises(ValueError, match="saved features are damaged"):
        Features.from_json(damaged(features.to_json(), ("states", label, name), value))


def test_a_value_of_the_wrong_type_is_named_with_its_term(features):
    with pytest.raises(ValueError, match=r"damaged.*In rbf\(x, 2\).*centres\[1\].*fit again"):
        Features.from_json(damaged(features.to_json(), ("states", "rbf(x, 2)", "centres", 1), "1"))


def test_a_whole_number_may_stand_for_a_float(features):
    saved = damaged(features.to_json(), ("states", "center(x)", "unit"), 1)
    assert Features.from_json(saved) == features


@pytest.mark.parametrize("saved", [None, [], "y ~ x", {}])
def test_something_else_altogether_is_refused(saved):
    with pytest.raises(ValueError, match="saved features are damaged"):
        Features.from_json(saved)

import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost
from tests import textbook
from truepost.posterior import cubature
from truepost.posterior.cubature import Rule, integrate_rows

NODES = np.linspace(-6, 6, 400)
RULE = Rule(np.arange(400), np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum())


def test_most_rows_use_few_nodes_and_a_row_unlike_the_others_is_still_right():
    frequencies = np.append(np.linspace(0, 1, 9999), 9.0)
    evaluations = []

    def waves(rule, rows):
        evaluations.append(len(rule.nodes) * len(rows))
        return np.cos(np.outer(NODES[rule.nodes], frequencies[rows]))

    found = integrate_rows(RULE, 10_000, lambda r, rows: r.weights[None] @ waves(r, rows), waves)
    assert sum(evaluations) < 400 * 10_000 / 5
    assert_allclose(found[0], RULE.weights @ waves(RULE, np.arange(10_000)), atol=1e-10)


@pytest.mark.parametrize("fitted_rows", [8, 300])
def test_intervals_of_many_rows_are_those_of_every_node(monkeypatch, fitted_rows):
    fit = truepost.fit("y ~ x0 + x1", textbook.random_table(0, fitted_rows, 2)[0])
    new = textbook.random_table(1, 2000, 2)[0]
    new.loc[5, "x0"], new.loc[6, "x0"] = np.nan, 1e4
    quick = fit.predict(new).interval(0.99)
    monkeypatch.setattr(cubature, "_MANY_ROWS", np.inf)
    assert_allclose(quick, fit.predict(new).interval(0.99), rtol=1e-9, atol=1e-8)


def test_leave_one_out_of_many_rows_is_that_of_every_node(monkeypatch):
    frame = textbook.random_table(0, 2000, 2)[0]
    frame.loc[7, "y"] += 40 * frame["y"].std()
    quick = truepost.fit("y ~ x0 + x1", frame).leave_one_out["y"]
    monkeypatch.setattr(cubature, "_MANY_ROWS", np.inf)
    slow = truepost.fit("y ~ x0 + x1", frame).leave_one_out["y"]
    assert_allclose(quick.log_densities, slow.log_densities, atol=1e-9)
    assert_allclose(quick.pit, slow.pit, atol=1e-9)

"""The scripts in models/ keep their flags, and a copy of a released one keeps what it calls."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from scipy import special, stats

import truepost
from tests.released.help_text import flags_in
from truepost.report import write_check_report
from truepost.report.style import SAMPLED, SAMPLED_FILL, draw_data, shade_beyond
from truepost.studies import (
    LINE,
    SINUSOID,
    NoiseSd,
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    Small,
    announce,
    run,
    save_figure,
    shared_legend,
    show_table,
)
from truepost.studies.classifiers import draw_entropy
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.mixing import Mixing, judge_mixing
from truepost.studies.classify.simulated import SPAN, blobs, span

# Beside the source that is under test, which may be a release's.
MODELS = Path(truepost.__file__).parents[2] / "models"

ON_A_LINE = {"--rows": 25, "--prior-precision": 2, "--noise-sd": 0.2}
ON_A_SINUSOID = {"--rows": 50, "--prior-precision": 0.05, "--noise-sd": 0.2}
# With their defaults. Every script has --seed and --out too.
FLAGS = {
    "line": ON_A_LINE,
    "polynomial": ON_A_SINUSOID | {"--degree": 10},
    "rbf": ON_A_SINUSOID | {"--bumps": 9},
    "multi_output": ON_A_LINE,
    "unknown_noise": {"--rows": 25, "--noise-sd": 0.2, "--ridge": 0.08},
    "heteroscedastic": {"--rows": 200, "--prior-precision": 2},
    "coin_toss": {"--heads": 3, "--tails": 0, "--a": 2, "--b": 2},
    "eight_schools": {},
    "logistic": {"--rows": 100, "--prior-precision": 0.05, "--noise-sd": 2},
    "tanh_network": {"--rows": 40, "--prior-precision": 1, "--small": None},
}


def as_trace(**variables):
    """Of (chain, draw) arrays, with no divergences."""
    dims, shape = ("chain", "draw"), next(iter(variables.values())).shape
    posterior = xr.Dataset({name: (dims, values) for name, values in variables.items()})
    sample_stats = xr.Dataset({"diverging": (dims, np.zeros(shape, bool))})
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": sample_stats})


@pytest.mark.parametrize("name", FLAGS)
def test_a_script_keeps_its_flags_and_builds_its_model(name, monkeypatch, capsys):
    script = str(MODELS / f"{name}.py")
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(script, run_name="__main__")
    assert not stopped.value.code
    found = flags_in(capsys.readouterr().out)
    assert (found["--out"], found["--seed"]) == (f"out/{name}", "0")
    assert {flag: found[flag] and float(found[flag]) for flag in FLAGS[name]} == FLAGS[name]
    assert isinstance(runpy.run_path(script)["build"](), pm.Model)


@pytest.mark.parametrize(("shift", "draws", "status"), [(0, 1000, 0), (1, 1000, 1), (0, 40, 3)])
def test_run_passes_the_flags_and_exits_with_the_verdict(
    shift, draws, status, tmp_path, monkeypatch, capsys
):
    given = []

    def main(
        out: Out = Path("out/copy"),
        seed: Seed = 0,
        rows: RowCount = LINE.rows,
        prior_precision: PriorPrecision = LINE.prior_precision,
        noise_sd: NoiseSd = LINE.noise_sd,
        small: Small = False,
    ) -> truepost.Verdict:
        given.extend([out.is_dir(), seed, rows, prior_precision, noise_sd, small])
        trace = as_trace(height=np.random.default_rng(seed).normal(shift, 1, (4, draws)))
        verdict = truepost.check(trace, {"height": stats.norm()}, false_alarm_rate=1e-5)
        return announce(verdict, out / "report.html")

    def status_of(flags):
        monkeypatch.setattr(sys, "argv", ["copy.py", *flags.split()])
        with pytest.raises(SystemExit) as stopped:
            run(main)
        return stopped.value.code or 0

    monkeypatch.chdir(tmp_path)
    assert status_of("--seed 1 --rows 7 --prior-precision 3 --noise-sd 0.5 --small") == status
    assert given == [True, 1, 7, 3, 0.5, True]
    assert "height" in capsys.readouterr().out
    assert status_of("--rows 0") == 2


def test_the_lectures_data_are_drawn_as_before():
    truths = [(LINE, lambda x: x / 2 - 0.3, 2), (SINUSOID, lambda x: x + np.sin(2 * np.pi * x), 1)]
    for problem, truth, end in truths:
        rng = np.random.default_rng(3)
        x, data = rng.uniform(0, end, 7), problem.draw(3, 7, noise_sd=0.5)
        assert_allclose(data[["x", "y"]].T, [x, rng.normal(truth(x), 0.5)])
        assert_allclose(problem.truth(x), truth(x))
        assert len(problem.draw()) == problem.rows


def test_the_simulated_classes_keep_their_shapes():
    x, y = span(40, np.random.default_rng(0))
    assert (x.shape, y.shape, set(y), SPAN) == ((40, 1), (40,), {0, 1}, (-3, 2))
    x, y = blobs(10, 1e-9, np.random.default_rng(0))
    assert_allclose(x, np.column_stack([4 * y - 2] * 2))


def test_a_check_report_is_written_as_the_coin_toss_wrote_it(tmp_path):
    exact = {"p": stats.beta(5, 2)}
    trace = as_trace(p=exact["p"].rvs((4, 200), random_state=0))
    verdict = truepost.check(trace, exact)
    write_check_report(tmp_path / "report.html", trace, exact, verdict, "A coin toss")
    assert "A coin toss" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_network_is_summarised_and_drawn_as_its_script_did(tmp_path, capsys):
    grid, rng = np.linspace(-10, 10, 21), np.random.default_rng(0)
    logits = rng.normal(grid / 3, 1, (4, 200, 21))
    belief, chances = Belief.of(logits), special.expit(logits[..., ::10])
    some, mean = belief[::10], chances.mean(axis=(0, 1))
    aleatoric = stats.bernoulli.entropy(chances).mean(axis=(0, 1)) / np.log(2)
    assert_allclose(some.probability, mean)
    assert_allclose(some.aleatoric, aleatoric)
    assert_allclose(some.epistemic, stats.bernoulli.entropy(mean) / np.log(2) - aleatoric)

    trace = as_trace(c=logits[..., 0])
    mixed, apart = Mixing.of(logits, trace), Mixing.of(logits + np.arange(4)[:, None, None], trace)
    assert str(mixed) != str(apart)
    assert judge_mixing([mixed]) != judge_mixing([apart])
    show_table({"x": grid[::10], "P(y = 1)": some.probability})
    assert "P(y = 1)" in capsys.readouterr().out

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    left.fill_between(grid, 0, belief.probability, color=SAMPLED_FILL, label="band")
    left.plot(grid, belief.probability, color=SAMPLED, label="mean")
    draw_data(left, *span(40, rng))
    draw_entropy(right, grid, belief)
    shade_beyond(right, *SPAN)
    shared_legend(figure)
    save_figure(figure, tmp_path / "network.png")
    assert len(figure.legends) == 1
    assert (tmp_path / "network.png").read_bytes().startswith(b"\x89PNG")

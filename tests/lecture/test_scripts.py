"""The model scripts' densities, without compiling or sampling, and what all the scripts share."""

import ast
import sys
from pathlib import Path
from types import SimpleNamespace

import jupytext
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost
from models import coin_toss, groups, line, multi_output, polynomial, rbf, unknown_noise
from shared.nuts import check_each
from truepost.studies import GAP, LINE, SINUSOID, FalseAlarmRate, NoiseSd, Out, RowCount, run

ROOT = Path(__file__).parents[2]


def log_density(model):
    return model.compile_fn(model.logp(jacobian=False), mode="FAST_COMPILE")


@pytest.mark.parametrize(
    ("script", "problem", "formula"),
    [
        (line, LINE, "y ~ x"),
        (polynomial, SINUSOID, "y ~ poly(x, 10, raw=True)"),
        (rbf, SINUSOID, "y ~ 0 + rbf(x, 9, lower_bound=0, upper_bound=1)"),
        (multi_output, LINE, "y1 + y2 + y3 ~ x"),
    ],
    ids=["line", "polynomial", "rbf", "multi_output"],
)
def test_a_scripts_density_is_the_closed_form_times_the_evidence(script, problem, formula):
    fit, density = problem.fit(formula, script.DATA), log_density(script.build())
    for w in fit.posterior.draws(5, seed=0)["w"]:
        columns = zip(w.reshape(len(w), -1).T, fit.posteriors.values(), strict=True)
        exact = sum(stats.multivariate_normal.logpdf(c, p.mean, p.covariance) for c, p in columns)
        assert density({"w": w}) == pytest.approx(exact + fit.log_evidence, abs=1e-6)


def test_the_coins_density_is_its_beta_posterior_up_to_a_constant():
    settings, p = (4, 1, 2.0, 3.0), np.linspace(0.1, 0.9, 5)
    density = log_density(coin_toss.build(*settings))
    found = [density({"p_logodds__": np.log(value / (1 - value))}) for value in p]
    assert np.ptp(found - coin_toss.closed_form(*settings)["p"].logpdf(p)) < 1e-9


def test_the_student_t_and_inverse_gamma_are_the_marginals_of_the_unknown_noise_model():
    data, ridge = LINE.draw(rows=6), unknown_noise.RIDGE
    exact = unknown_noise.closed_form(data, ridge)
    # Given σ², the model is the lecture's. Sum over a grid that is even in log σ².
    variances = np.geomspace(1e-3, 1e3, 120)
    fits = [
        truepost.fit("y ~ x", data, prior_precision=ridge / v, noise_sd=v**0.5) for v in variances
    ]
    prior = stats.invgamma(unknown_noise.A, scale=unknown_noise.B)
    joint = prior.pdf(variances) * np.exp([fit.log_evidence for fit in fits])
    density = joint / np.trapezoid(joint * variances, np.log(variances))
    assert_allclose(exact["noise_variance"].pdf(variances), density, rtol=1e-6)

    w = np.array([0.1, 0.2])
    given = [stats.norm.pdf(w, fit.posterior.mean, fit.posterior.sd) for fit in fits]
    assert_allclose(exact["w"].pdf(w), np.average(given, 0, density * variances), rtol=1e-6)


def test_the_walkthrough_opens_as_a_notebook_and_defines_no_function():
    path = ROOT / "models" / "walkthrough.py"
    cells = jupytext.reads(jupytext.writes(jupytext.read(path), "ipynb"), "ipynb").cells
    assert len(cells) == path.read_text(encoding="utf-8").count("# %%")
    assert cells[0].cell_type == "markdown"

    code = ast.parse("\n".join(cell.source for cell in cells if cell.cell_type == "code"))
    assert ast.dump(code) == ast.dump(ast.parse(path.read_bytes()))
    assert not any(isinstance(node, ast.FunctionDef | ast.Lambda) for node in ast.walk(code))


def test_a_studys_verdicts_share_one_false_alarm_rate():
    fit, rng = LINE.fit("y ~ x", LINE.draw()), np.random.default_rng(0)
    w = rng.multivariate_normal(fit.posterior.mean, fit.posterior.covariance, (4, 1000))
    right, wrong = check_each([{"w": w}, {"w": w + fit.posterior.sd}], [fit, fit], 2e-5)
    assert (right.status, wrong.status) == ("agrees", "disagrees")
    assert right.false_alarm_rate == wrong.false_alarm_rate == 1e-5


def test_the_gap_has_half_its_rows_on_each_side():
    x = GAP.draw()["x"]
    assert (x.between(-3, -1).sum(), x.between(1, 3).sum()) == (10, 10)


@pytest.fixture
def status_of(monkeypatch, tmp_path):
    def status(body, *flags):
        def main(
            out: Out = tmp_path / "out",
            rows: RowCount = 5,
            noise_sd: NoiseSd = 0.2,
            false_alarm_rate: FalseAlarmRate = 0.01,
        ):
            return body(out, rows)

        monkeypatch.setattr(sys, "argv", ["script.py", *flags])
        with pytest.raises(SystemExit) as stopped:
            run(main)
        return stopped.value.code

    return status


def test_flags_reach_main_and_its_folder_exists(status_of, tmp_path):
    def write(out, rows):
        (out / "rows").write_text(str(rows))

    assert status_of(write, "--rows", "7", "--out", str(tmp_path / "a" / "b")) == 0
    assert (tmp_path / "a" / "b" / "rows").read_text() == "7"


@pytest.mark.parametrize(("each", "worst"), [([0, 0], 0), ([0, 3], 3), ([3, 1, 0], 1)])
def test_a_script_exits_with_its_worst_verdicts_status(status_of, each, worst):
    assert status_of(lambda *_: [SimpleNamespace(exit_status=s) for s in each]) == worst


def test_a_crash_does_not_read_as_a_verdict(status_of):
    assert status_of(lambda *_: 1 / 0) == 70


@pytest.mark.parametrize(
    "flag",
    [
        "--rows=0",
        "--rows=many",
        "--noise-sd=-1",
        "--noise-sd=nan",
        "--false-alarm-rate=0",
        "--colour=red",
        f"--out={__file__}",
    ],
    ids=lambda flag: flag[:14],
)
def test_a_bad_flag_gets_one_line_that_names_it_and_status_2(status_of, capsys, flag):
    assert status_of(lambda *_: None, flag) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert flag.split("=")[0] in message


@pytest.mark.parametrize("script", sorted(ROOT.glob("analysis/*.py")), ids=lambda path: path.stem)
def test_the_gallery_shows_every_study(script):
    gallery = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    assert f"(../analysis/{script.name})" in gallery
    assert f"(images/{script.stem}.png)" in gallery
    assert (ROOT / "docs" / "images" / f"{script.stem}.png").exists()


def test_the_script_of_groups_has_the_density_of_the_formulas_plain_model():
    plain = truepost.fit("y ~ x + (1 | g)", groups.DATA, prior_precision=groups.ALPHA).to_pymc()
    rng = np.random.default_rng(0)
    point = {"w": rng.normal(size=2), "noise_sd_log__": 0.3, "sd(1|g)_log__": -0.4}
    z = rng.normal(size=12)
    expected = log_density(plain)(point | {"standard_b(g)": z[:, None]})
    assert log_density(groups.build())(point | {"z": z}) == pytest.approx(expected)

"""Save a fit of every kind with a release, and record the answers that the release gives.

From the repository's root:

    mkdir RELEASE && git archive COMMIT | tar -x -C RELEASE
    PYTHONPATH=RELEASE/src ./run python -m tests.released.write_fits COMMIT [NAME ...]

This writes NAME.json and NAME.answers.json into tests/released/fits/COMMIT/, for every fit of that
release or for those named. A new release adds a folder. Files that are there already are never
written again.
"""

import json
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import truepost
from tests.released.answers import answers, answers_after_update, effects_of_groups


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    x, z, g = rng.uniform(0, 5, rows), rng.normal(size=rows), np.resize(["a", "b", "é"], rows)
    sizes, start = ["small", "mid", "large"], pd.Timestamp("2024-01-01")
    hours = pd.to_timedelta(rng.integers(0, 150, rows), "h")
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "dose (mg)": rng.uniform(1, 10, rows),
            "year": rng.uniform(2000, 2020, rows),
            "g": g,
            "size": pd.Categorical(rng.choice(sizes, rows), sizes),
            "flag": rng.random(rows) < 0.5,
            "k": rng.integers(1, 4, rows),
            "half": rng.choice([0.5, 1.5], rows),
            "day": start + pd.to_timedelta(rng.integers(0, 90, rows), "D"),
            "moment": (start + hours).tz_localize("Europe/Paris"),
            "batch": pd.to_datetime(rng.choice(["2024-01-01", "2024-06-01"], rows)),
            "w": rng.uniform(0.5, 2, rows),
            "y": 3 + x / 2 + np.sin(x) + z / 3 - (g == "b") / 2 + rng.normal(0, 0.2 + x / 10),
            "y2": z + rng.normal(0, 0.5, rows),
        }
    )


def with_groups(rows, seed):
    """Plots within sites, raters across them, and a study for each row."""
    table, rng, row = simulate(rows, seed), np.random.default_rng([seed, 1]), np.arange(rows)
    site, plot, rater = row % 8, row // 8 % 3, rng.integers(0, 5, rows)
    effects = (
        rng.normal(0, 0.8, 8)[site]
        + rng.normal(0, 0.3, 8)[site] * table["x"]
        + rng.normal(0, 0.5, (8, 3))[site, plot]
        + rng.normal(0, 0.5, 5)[rater]
    )
    return table.assign(
        site=[f"s{k}" for k in site],
        plot=plot,
        rater=[f"r{k}" for k in rater],
        study=[f"t{k}" for k in row],
        error=rng.uniform(0.3, 1.2, rows),
        y=table["y"] + effects,
    )


TABLE = simulate(40, seed=0)
GROUPED = with_groups(72, seed=3)
GAPPY = TABLE.assign(x=TABLE["x"].mask(TABLE.index < 2))
GAUSSIAN = {"prior_mean": [3, 0.5], "prior_covariance": [[1, -0.2], [-0.2, 0.25]]}
GIVEN = {"prior_sd": 3, "noise_sd": 0.6}


def fitted(formula, table=TABLE, **options):
    return partial(truepost.fit, formula, table, **options)


def varying(formula, noise, table=TABLE, **options):
    def make():
        from truepost.varying import fit_varying

        # Few draws keep the file small. Its answers are those of these draws, however rough.
        return fit_varying(formula, table, noise, seed=1, draws=20, chains=2, **options)

    return make


def given_draws(formula, noise):
    def make():
        from truepost.varying import fit_varying

        trace = truepost.fit(formula, TABLE, noise=noise).sample(seed=1, draws=20, chains=2)
        return fit_varying(formula, TABLE, noise, trace=trace)

    return make


def updated():
    return truepost.fit("y ~ bs(x, df=4) + g", GAPPY, weights="w").update(simulate(15, seed=1))


def streamed():
    """A file too long to hold."""
    table = simulate(600_000, seed=2)[["x", "z", "g", "day", "y"]]
    return from_a_file("y ~ bs(x, df=4) + scale(z) + g + day", table)


def from_a_file(formula, table, **style):
    """Through the command line. `style` holds options of `to_csv`."""
    from truepost.cli import main

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/table.csv"
        table.to_csv(path, index=False, **style)
        try:
            main(["fit", path, formula, "--no-mcmc", "--no-report", "--out", f"{folder}/out"])
        except SystemExit as stopped:
            if stopped.code:
                raise
        return truepost.load(f"{folder}/out")


FORMATS_1_AND_2 = {
    "default_prior": fitted("y ~ x + z"),
    "default_prior_given_noise": fitted("y ~ x + z", noise_sd=0.6),
    "isotropic_prior": fitted("y ~ x + z", prior_precision=0.1),
    "isotropic_prior_given_noise": fitted("y ~ x + z", prior_sd=3, noise_precision=4),
    "flat_prior": fitted("y ~ x + z", prior_precision=0),
    "flat_prior_given_noise": fitted("y ~ x + z", prior_precision=0, noise_sd=0.6),
    "gaussian_prior": fitted("y ~ x", **GAUSSIAN),
    "gaussian_prior_given_noise": fitted("y ~ x", **GAUSSIAN, noise_sd=0.6),
    "dominant_prior": fitted("y ~ x", prior_sd=0.05, noise_sd=0.6),
    "maximised_evidence": lambda: truepost.maximise_evidence("y ~ poly(x, 3, raw=True)", TABLE),
    "no_rows": fitted("y ~ x", TABLE[:0], **GIVEN),
    "dropped_rows": fitted("y ~ x", GAPPY, **GIVEN),
    "more_columns_than_rows": fitted("y ~ x + z + year + half + k + `dose (mg)`", TABLE[:5]),
    "infinite_variance": fitted("y ~ x + I(2 * x)"),
    "weights_column": fitted("y ~ x + z", weights="w"),
    "weights_array": fitted("y ~ x + z", weights=TABLE["w"].to_numpy()),
    "several_outputs": fitted("log(y) + y2 ~ x + z", weights="w"),
    "intercept_alone": fitted("y ~ 1"),
    "no_intercept": fitted("y ~ 0 + g + x"),
    "dot": fitted("y ~ . - year", TABLE[["x", "z", "year", "y"]], **GIVEN),
    "functions": fitted(
        "y ~ np.log(`dose (mg)`) + sqrt(x) + sin(pi * z) + I(x^2 // 3) + {z > 0} + I(g == 'b')"
        " + I(flag == True)"
    ),
    "center_and_scale": fitted("y ~ center(year) + scale(x) + poly(scale(z), 2, raw=True)"),
    "poly": fitted("y ~ poly(x, 3)"),
    "rbf": fitted("y ~ rbf(x, 4) + rbf(z, centres=[-1, 1], width=0.8)"),
    "bs": fitted("y ~ bs(x, df=5) + z"),
    "bs_given_knots": fitted(
        "y ~ 0 + bs(x, knots=[2, 3], degree=2, include_intercept=True, lower_bound=0,"
        " upper_bound=5)",
        **GIVEN,
    ),
    "interactions": fitted("y ~ x*g + x:z + flag:size"),
    "nested": fitted("y ~ flag/poly(x, 2)"),
    "categories": fitted("y ~ x + g + size + flag + C(k) + C(half) + C(batch)"),
    "chosen_levels": fitted(
        "y ~ C(g, levels=['é', 'b', 'a', 'later']) + C(size, reference='mid')"
        " + C(k, contr.treatment(2))",
        **GIVEN,
    ),
    "dates": fitted("y ~ x + day + center(moment)"),
    "gp": fitted("y ~ gp(x) + g"),
    "gp_two_inputs": fitted("y ~ gp(x, z, kernel='matern52', centres=8)", weights="w"),
    "gp_given": fitted(
        "y ~ gp(x, kernel='matern32', length_scale=2, centres=[0, 2, 4])"
        " + gp(day, kernel='matern12', length_scale=50, centres=3)",
        **GIVEN,
    ),
    "gp_several_outputs": fitted("y + y2 ~ gp(x, kernel='gaussian', centres=5) + z"),
    "refined": fitted("y ~ poly(year, 3, raw=True)", prior_precision=0),
    "updated": updated,
    "streamed": streamed,
    "varying_learned_prior": varying("y ~ x + z", "~ x"),
    "varying_given_prior": varying("y ~ poly(x, 2)", "~ rbf(x, 3)", prior_sd=3),
    "varying_flat_prior": varying("y ~ x", "~ 1", prior_precision=0),
    "varying_gaussian_prior": varying("y ~ x", "~ z + day", **GAUSSIAN),
    "varying_categories": varying("log(y) ~ x + g", "~ size + flag", GAPPY),
    "varying_weights": varying("y ~ x", "~ x", weights="w"),
    "varying_gp": varying("y ~ gp(x, centres=4)", "~ x"),
}

NAMED = {"x": (0.4, 0.1), "z": "flat"}
HELD = {"sd(1|site)": 0.8, "sd(x|site)": 0.3, "corr(1,x|site)": 0.2}
grouped = partial(fitted, table=GROUPED)
FORMAT_3 = {
    "contrasts": fitted("y ~ x*g + x:z + flag:size"),
    "contrasts_without_intercept": fitted("y ~ 0 + g + size + x"),
    "contrasts_given_noise": fitted("y ~ g + x", noise_sd=0.6),
    "empty_cell": fitted("y ~ g * flag", TABLE[(TABLE["g"] != "b") | TABLE["flag"]]),
    "named_normal": fitted("y ~ x + z + g", priors={"x": (0.4, 0.1), "Intercept": (3, 2)}),
    "named_flat": fitted("y ~ x + z + g", priors=NAMED),
    "named_all": fitted("y ~ x + g", priors={"x": (0.4, 0.1), "g": (0, 1)}),
    "named_with_given_prior": fitted("y ~ x + z + g", priors=NAMED, prior_sd=3),
    "gp": fitted("y ~ gp(x, centres=6) + g"),
    "two_gps": fitted("y ~ gp(x, centres=5) + gp(z, centres=4) + g"),
    "rbf": fitted("y ~ rbf(x, 4) + g"),
    "several_outputs": fitted("log(y) + y2 ~ x * g + z"),
    "weights_column": fitted("y ~ x + g", weights="w"),
    "weights_array": fitted("y ~ x + g", weights=TABLE["w"].to_numpy()),
    "updated": lambda: truepost.fit("y ~ x * g", GAPPY).update(simulate(15, seed=1)),
    "from_a_file": lambda: from_a_file("y ~ x + g + day", GAPPY, sep=";", decimal=","),
    "noise_sampled": fitted("y ~ x + g", noise="~ x"),
    "noise_sampled_categories": fitted("y ~ x", noise="~ g", weights="w", prior_sd=3),
    "noise_sampled_named": fitted("y ~ x + z", noise="~ x", priors=NAMED),
    "noise_given_draws": given_draws("y ~ x + g", "~ size"),
    "se": grouped("y ~ x + g", se="error"),
    "se_intercept_alone": grouped("y ~ 1", se="error"),
    "groups_intercept_alone": grouped("y ~ 1 + (1 | site)"),
    "groups_intercepts": grouped("y ~ x + g + (1 | site)"),
    "groups_slopes": grouped("y ~ x + (x | site)"),
    "groups_uncorrelated": grouped("y ~ x + (x || site)"),
    "groups_nested": grouped("y ~ x + (1 | site/plot)"),
    "groups_crossed": grouped("y ~ x + (1 | site) + (1 | rater)"),
    "groups_held": grouped("y ~ x + g + (x | site)", group_sds=HELD),
    "groups_held_at_0": grouped("y ~ x + (x | site)", group_sds={"sd(x|site)": 0}, noise_sd=0.8),
    "groups_weights": grouped("y ~ x + (1 | site)", weights="w", prior_sd=3),
    "groups_se": fitted("y ~ 1 + (1 | study)", GROUPED[:10], se="error"),
    "groups_se_slope": fitted("y ~ x + (1 | study)", GROUPED[:10], se="error"),
    "groups_named": grouped("y ~ x + z + g + (1 | site)", priors=NAMED),
    "groups_named_all": grouped("y ~ x + z + (1 | site)", priors=NAMED),
    "groups_gaussian_prior": grouped("y ~ x + (1 | site)", **GAUSSIAN),
    "groups_flat_prior": grouped("y ~ x + g + (1 | site)", prior_precision=0),
    "groups_slopes_flat_prior": grouped("y ~ x + (x | site)", prior_precision=0),
    "groups_gp": grouped("y ~ gp(x, length_scale=1.5, centres=5) + (1 | site)"),
    "groups_from_a_file": lambda: from_a_file("y ~ 1 + (1 | site)", GROUPED),
    "groups_updated": lambda: truepost.fit("y ~ x + (1 | site)", GROUPED, prior_sd=3).update(
        with_groups(16, seed=4)
    ),
}
FITS = {"91b2522": FORMATS_1_AND_2, "bf6c6f1": FORMATS_1_AND_2, "9961eef": FORMAT_3}


def record(make, path):
    make().save(path)
    fit, saved = truepost.load(path), json.loads(path.read_text())
    responses = list(fit.features.responses)
    weights_array = saved["weighted"] and saved["weights_column"] is None
    found = {"loaded": answers(fit, responses)}
    groupings = [each.grouping.name for each in getattr(fit.features, "groups", ())]
    found["loaded"] |= effects_of_groups(fit, groupings)
    if "noise" not in saved:
        found["updated"] = answers_after_update(fit, weights_array)
    about = {"responses": responses}
    if groupings:
        error = {"method": fit.posterior.method, "standard_error": fit.posterior.standard_error}
        about |= {"groupings": groupings, **error}
    lines = [f'"{key}": {json.dumps(value)}' for key, value in about.items()]
    for part, values in found.items():
        each = (f'  "{key}": {json.dumps(np.asarray(v).tolist())}' for key, v in values.items())
        lines.append(f'"{part}": {{\n' + ",\n".join(each) + "\n}")
    path.with_suffix(".answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(commit, *names):
    warnings.simplefilter("ignore", truepost.FitWarning)
    folder = Path(__file__).with_name("fits") / commit
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or FITS[commit]:
        if not (path := folder / f"{name}.json").exists():
            record(FITS[commit][name], path)
            print(f"Wrote {path} with {Path(truepost.__file__).parent}")


if __name__ == "__main__":
    main(*sys.argv[1:])

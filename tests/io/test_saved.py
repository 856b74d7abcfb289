import hashlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from tests import textbook

UNIT = {"prior_precision": 1, "noise_sd": 1}


@pytest.fixture
def file(three_rows, tmp_path):
    truepost.fit("y ~ x", three_rows, **UNIT).save(tmp_path / "fit")
    return tmp_path / "fit" / "model.json"


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_saved_fit_predicts_in_a_new_process_without_its_data(file):
    program = (
        "import sys, truepost; p = truepost.load(sys.argv[1]).predict({'x': [2]})\n"
        "print([p.mean.item(), p.epistemic_variance.item()])"
    )
    assert_allclose(json.loads(python(program, file.parent).stdout), [29 / 6, 19 / 12])


def test_a_loaded_fit_takes_another_row(three_rows, tmp_path):
    truepost.fit("y ~ x", three_rows[:2], **UNIT).save(tmp_path / "two.json")
    posterior = truepost.load(tmp_path / "two.json").update(three_rows[2:]).posterior
    assert_allclose(posterior.mean, [3 / 2, 5 / 3], rtol=1e-12)
    assert_allclose(posterior.covariance, np.diag([1 / 4, 1 / 3]), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y + x1 ~ poly(x0, 3) + g", {"weights": "w"}),
        ("exp(y / 9) ~ bs(x0, df=5) + rbf(x1, 3)", {"noise_precision": 3}),
        ("y ~ x0 * g", {"prior_precision": 0}),
        ("y ~ x0", {"prior_mean": [1, 2], "prior_covariance": [[2, 1], [1, 3]]}),
    ],
)
def test_a_round_trip_changes_no_prediction(formula, options, tmp_path):
    frame = textbook.random_table(0, 30, 2)[0].assign(g=list("abc") * 10, w=np.arange(1, 31))
    fit, new = truepost.fit(formula, frame, **options), frame[:3].assign(x0=[-9, 0, 9])
    fit.save(tmp_path)
    loaded = truepost.load(tmp_path)
    assert_allclose(loaded.predict(new).interval(), fit.predict(new).interval(), rtol=1e-12)
    assert_array_equal(loaded.state.summary.factor, fit.state.summary.factor)
    assert loaded.state.ranges == fit.state.ranges


def test_a_version_1_file_opens_whole():
    """The file and these values, recorded when it was written, must never change."""
    fit = truepost.load(Path(__file__).with_name("version_1.json"))
    row = {"x": [3], "t": [6], "dose (mg)": [2], "g": ["c"], "k": [2]}
    prediction = fit.predict(row | {"day": np.array(["2024-03-01"], "datetime64[s]")})
    assert_allclose(prediction.mean, [[0.675951236648956, 0.41693229745538396]])
    assert_allclose(prediction.epistemic_variance, [[0.13534440327629174, 12.068937276399462]])
    assert_allclose(prediction.aleatoric_variance, [[0.023827014246806524, 2.911370759154621]])
    assert_allclose(fit.log_evidence, -87.96081223296692)
    assert prediction.extrapolating.tolist() == [True]
    assert fit.state.weights_column == "w"


def test_the_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for rows in (50, 50_000):
        frame, formula = textbook.random_table(0, rows, 3)
        truepost.fit(formula, frame).save(tmp_path)
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_reformatting_the_file_does_no_harm(file):
    file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), "utf-8-sig")
    assert_allclose(truepost.load(file).posterior.mean, [3 / 2, 5 / 3])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-30], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: '{"layers": 3}', "not a fit that truepost saved"),
        (lambda text: text.replace('"rows": 3', '"rows": 8'), "changed since it was saved"),
        (
            lambda text: text.replace('"version": 4', '"version": 99'),
            "version 99.*upgrade truepost",
        ),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_message(file, damage, cause):
    file.write_text(damage(file.read_text()))
    with pytest.raises(ValueError, match=cause):
        truepost.load(file)


def rewrite(file, **changes):
    """Change a file as a program that knows the format would, checksum and all."""
    document = json.loads(file.read_text()) | changes
    del document["sha256"]
    values = json.dumps(json.loads(json.dumps(document), parse_int=float), sort_keys=True)
    file.write_text(json.dumps(document | {"sha256": hashlib.sha256(values.encode()).hexdigest()}))


@pytest.mark.parametrize("key", ["features", "priors", "noise", "ranges", "summary"])
@pytest.mark.parametrize("value", ["text", [[1]], {"rows": 1}])
def test_a_wrong_part_under_a_right_checksum_is_still_refused(file, key, value):
    rewrite(file, **{key: value})
    with pytest.raises(ValueError, match="damaged"):
        truepost.load(file)


def test_a_formula_in_the_file_runs_no_code(file, tmp_path):
    features = json.loads(file.read_text())["features"]
    rewrite(file, features=features | {"formula": f"y ~ I(open('{tmp_path}/ran', 'w'))"})
    with pytest.raises(ValueError, match="open"):
        truepost.load(file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_during_an_update_in_place_leaves_the_earlier_fit(file, killed):
    """A limit on file size stops the write part-way, with an error or with a fatal signal."""
    before, rows = file.read_bytes(), file.with_name("rows.csv")
    rows.write_text("x,y\n5,7\n")
    program = (
        "import resource, signal, sys; from truepost.cli import main\n"
        "sys.dont_write_bytecode = True\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); main(sys.argv[1:])"
    )
    outcome = python(program, "update", file, rows, "--out", file.parent)
    assert file.read_bytes() == before
    if killed:
        assert outcome.returncode == -signal.SIGXFSZ
    else:
        assert (outcome.returncode, outcome.stderr) == (2, f"Error: {file}: File too large.\n")
        assert sorted(Path(file.parent).iterdir()) == [file, rows]


def test_a_refined_mean_is_saved_and_read_back(tmp_path):
    x = np.linspace(1, 2, 30)
    fit = truepost.fit("y ~ poly(x, 8, raw=True)", {"x": x, "y": np.sin(9 * x)}, prior_precision=0)
    fit.save(tmp_path)
    loaded = truepost.load(tmp_path)
    assert loaded.state.refined[0].squares == fit.state.refined[0].squares
    assert loaded.posterior.mean.tolist() == fit.posterior.mean.tolist()


@pytest.mark.parametrize("change", [{"mean": [1.0]}, {"theta": [1]}, {"squares": "many"}])
def test_an_impossible_refined_mean_is_refused(file, change):
    right = {"theta": [], "mean": [3 / 2, 5 / 3], "squares": 1.5}
    rewrite(file, refined=[right])
    assert_allclose(truepost.load(file).posterior.mean, right["mean"])
    rewrite(file, refined=[right | change])
    with pytest.raises(ValueError, match="damaged"):
        truepost.load(file)

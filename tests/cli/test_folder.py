"""Whatever stops a run, the folder never holds a part of one fit beside a part of another."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import xarray as xr

import truepost
from truepost.cli.outputs import staged

FIT = ("fit", "three.csv", "y ~ x", "--prior-sd", "1", "--noise-sd", "1")
EARLIER = dict.fromkeys(("model.json", "trace.nc", "report.html"), "earlier")
posix = pytest.mark.skipif(os.name != "posix", reason="sends signals as a Unix terminal does")


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in Path(folder).iterdir()}


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    for name, text in EARLIER.items():
        (tmp_path / "out" / name).write_text(text)
    return tmp_path / "out"


@pytest.fixture
def exact_draws(monkeypatch):
    """In place of NUTS."""

    def sample(fit, **_):
        w = fit.posterior.draws((2, 400), 0)["w"]
        return xr.DataTree.from_dict({"posterior": xr.Dataset({"w": (("chain", "draw", "j"), w)})})

    monkeypatch.setattr(truepost.Fit, "sample", sample)
    return sample


def write_all(out):
    with staged(out) as folder:
        for name in EARLIER:
            (folder / name).write_text("later")


@posix
@pytest.mark.usefixtures("command")
def test_ctrl_c_leaves_the_folder_as_it_was(out):
    arguments = [sys.executable, "-m", "truepost", *FIT, "--out", "out"]
    with subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts a background job, such as this test may be, with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while not list(out.glob(".*/model.json")):
            assert run.poll() is None
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == 130
    assert contents(out) == EARLIER


@pytest.fixture
def ctrl_c():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, earlier)


def test_draws_that_a_sampler_returns_after_ctrl_c_are_not_used(
    command, monkeypatch, exact_draws, ctrl_c
):
    def as_nutpie_does(fit, **_):
        with suppress(KeyboardInterrupt):
            ctrl_c()
        return exact_draws(fit)

    monkeypatch.setattr(truepost.Fit, "sample", as_nutpie_does)
    outcome = command(*FIT, "--no-report", "--out", "new/below")
    assert (outcome.status, outcome.out) == (130, "")
    assert not Path("new").exists()


@pytest.mark.usefixtures("exact_draws")
def test_a_terminated_update_in_place_has_added_no_rows(command, monkeypatch):
    command(*FIT, "--no-mcmc", "--no-report", "--out", "out")
    before = contents("out")
    monkeypatch.setattr(
        "truepost.report.write_report", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    assert command("update", "out", "three.csv", "--out", "out", "--report").status == 143
    assert contents("out") == before


def test_ctrl_c_waits_while_the_files_are_moved_in(out, monkeypatch, ctrl_c):
    move = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (move(*paths), ctrl_c()))
    with pytest.raises(KeyboardInterrupt):
        write_all(out)
    assert contents(out) == dict.fromkeys(EARLIER, "later")


def test_a_file_that_cannot_be_replaced_leaves_the_others_as_they_were(out):
    (out / "report.html").unlink()
    (out / "report.html").mkdir()
    with pytest.raises(OSError, match=r"report\.html"):
        write_all(out)
    assert contents(out) == EARLIER | {"report.html": False}


@pytest.mark.usefixtures("exact_draws")
def test_a_fault_in_sampling_keeps_the_closed_form(command, monkeypatch):
    monkeypatch.setattr(truepost.Fit, "sample", lambda *_, **__: 1 / 0)
    assert command(*FIT, "--out", "new").status == 70
    assert list(contents("new")) == ["model.json"]
    assert truepost.load("new").posterior.mean == pytest.approx([3 / 2, 5 / 3])


@pytest.mark.usefixtures("exact_draws")
def test_a_fault_in_drawing_keeps_the_fit_and_its_draws_apart_from_earlier_results(
    command, monkeypatch, out
):
    monkeypatch.setattr("truepost.report.write_report", lambda *_: 1 / 0)
    outcome = command(*FIT, "--out", "out")
    assert outcome.status == 70
    assert contents(out) == EARLIER | {"unfinished": False}
    assert {path.name for path in (out / "unfinished").iterdir()} == {"model.json", "trace.nc"}
    assert f"Kept {Path('out/unfinished/model.json')}" in outcome.err

"""A saved fit loses no rows to a second writer, survives a kill, and stays as private as it was."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import truepost
from truepost.cli.outputs import MODEL, REPORT, TRACE, locked, staged, write_trace
from truepost.io.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses Unix modes and links")
NAMES = (MODEL, TRACE, REPORT)


def write(out, text, names=NAMES):
    with staged(out) as folder:
        for name in names:
            (folder / name).write_text(text)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def fit_of(rows):
    return truepost.fit("y ~ x", {"x": range(rows), "y": range(rows)}, prior_sd=1, noise_sd=1)


def test_two_updates_at_once_keep_all_the_rows(tmp_path):
    fit_of(5).save(out := tmp_path / "m")
    runs = []
    with locked(out):
        for rows in (2, 3):
            (data := tmp_path / f"{rows}.csv").write_text("x,y\n" + "1,2\n" * rows)
            arguments = [sys.executable, "-m", "truepost", "update", out, data, "--out", out]
            runs.append(subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True))
        assert all("Waiting" in run.stderr.readline() for run in runs)
    for run in runs:
        run.communicate()
        assert run.returncode == 0
    assert truepost.load(out).state.summary.rows == 10
    assert os.listdir(out) == [MODEL]


@pytest.mark.parametrize("names", [NAMES, (MODEL,)])
def test_a_kill_at_any_rename_would_leave_one_fit_and_nothing_of_another(
    tmp_path, monkeypatch, names
):
    write(tmp_path, "earlier")
    seen, move = [], Path.replace

    def look():
        assert (tmp_path / MODEL).exists()
        seen.append({path.read_text() for path in tmp_path.glob("[!.]*")})

    monkeypatch.setattr(Path, "replace", lambda *paths: (look(), move(*paths), look())[1])
    write(tmp_path, "later", names)
    assert (seen[0], seen[-1]) == ({"earlier"}, {"later"})
    assert all(len(texts) == 1 for texts in seen)


def test_a_model_that_cannot_be_replaced_gets_its_trace_and_report_back(tmp_path, monkeypatch):
    write(tmp_path, "earlier")
    move = Path.replace

    def refusing(source, target):
        if target.name == MODEL:
            raise PermissionError(13, "In use")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(PermissionError):
        write(tmp_path, "later")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 3


@pytest.mark.parametrize("wanted", [0o600, 0o664, 0o400])
def test_a_folder_keeps_each_files_mode(tmp_path, wanted):
    write(tmp_path, "earlier")
    for name in NAMES:
        (tmp_path / name).chmod(wanted)
    with staged(tmp_path) as folder:
        assert mode(folder) == 0o700
        fit_of(3).save(folder / MODEL)
        write_trace(xr.DataTree(), folder / TRACE)
        (folder / REPORT).write_text("later")
    assert [mode(tmp_path / name) for name in NAMES] == [wanted] * 3


def test_a_private_file_is_private_while_it_is_rewritten_and_a_new_one_is_as_usual(tmp_path):
    (usual := tmp_path / "usual").touch()
    fit_of(3).save(file := tmp_path / "fit.json")
    assert mode(file) == mode(usual)
    file.chmod(0o600)
    with replacing(file) as temporary:
        xr.DataTree().to_netcdf(temporary, engine="h5netcdf")
        assert mode(temporary) == 0o600
    assert mode(file) == 0o600


def test_predictions_keep_the_mode_of_their_file(command):
    fit_of(3).save("m")
    Path("p.csv").touch(0o600)
    assert command("predict", "m", "three.csv", "--out", "p.csv").status == 0
    assert (mode("p.csv"), len(Path("p.csv").read_text().splitlines())) == (0o600, 4)


def test_links_stay_and_their_files_are_rewritten(tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in NAMES:
        (tmp_path / f"real-{name}").touch(0o600)
        (out / name).symlink_to(f"../real-{name}")
    write(out, "later")
    for name in NAMES:
        assert (out / name).is_symlink()
        assert ((out / name).read_text(), mode(out / name)) == ("later", 0o600)
    fit_of(3).save(out)
    assert truepost.load(tmp_path / f"real-{MODEL}").state.summary.rows == 3


def test_a_link_does_not_put_a_new_fit_beside_the_report_of_another(tmp_path):
    write(tmp_path / "first", "earlier")
    (tmp_path / MODEL).symlink_to(f"first/{MODEL}")
    with pytest.raises(ValueError, match="is a link into"):
        write(tmp_path, "later")
    assert (tmp_path / MODEL).read_text() == "earlier"

"""The helper process, with jobs from the standard library so that it starts at once."""

import os
import subprocess
import sys
import time

import pytest

from truepost.report import jobs as module
from truepost.report.jobs import helped, results


@pytest.fixture
def jobs(monkeypatch):
    monkeypatch.setattr(module, "_cores", lambda: 2)
    with helped("math") as started:
        yield started


def by_helper(job):
    """Wait, so that the job is not taken back."""
    job.future.exception(timeout=60)
    return job.result()


def test_the_helper_does_a_job_and_what_it_prints_does_no_harm(jobs):
    assert by_helper(jobs.start(os.write, 1, b"noise")) == 5
    assert by_helper(jobs.start(os.getpid)) != os.getpid()


def test_jobs_that_the_helper_has_not_reached_are_taken_back_and_stay_in_order(jobs):
    jobs.start(time.sleep, 600)
    assert results([jobs.start(os.getpid), jobs.start(abs, -2)]) == [os.getpid(), 2]


def test_an_error_is_raised_in_the_caller_and_later_jobs_are_still_done(jobs):
    with pytest.raises(ValueError, match="invalid literal"):
        by_helper(jobs.start(int, "x"))
    assert by_helper(jobs.start(os.getpid)) == os.getpid()


def test_a_job_that_cannot_be_sent_is_done_by_the_caller(jobs):
    assert jobs.start(lambda: os.getpid()).result() == os.getpid()


def test_one_core_gets_no_helper(monkeypatch):
    monkeypatch.setattr(module, "_cores", lambda: 1)
    with helped("math") as jobs:
        assert jobs is module.ALONE


def test_a_file_in_the_working_folder_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if os.path.isabs(entry)])
    monkeypatch.setattr(module, "_cores", lambda: 2)
    with helped("math") as jobs:
        assert by_helper(jobs.start(os.getpid)) != os.getpid()


def test_a_busy_helper_is_ended_with_its_block(monkeypatch):
    monkeypatch.setattr(module, "_cores", lambda: 2)
    with helped("math") as jobs:
        jobs.start(time.sleep, 600)
    assert jobs.process.returncode is not None


def test_the_helper_does_not_outlive_a_parent_that_dies_without_warning():
    # The helper inherits the pipe that is read here, which therefore ends only when it does.
    program = (
        "import os, subprocess; from truepost.report import jobs; subprocess.DEVNULL = None; "
        "helper = jobs._Helper(); print(helper.start(abs, -1).future.result(), flush=True); "
        "os._exit(0)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert run.stdout.strip() == b"1"

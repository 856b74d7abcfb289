"""The tutorial runs, and prints and concludes what it says."""

import io
import re
import shlex
from contextlib import chdir, redirect_stdout
from pathlib import Path

import pytest

from truepost.cli import main

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)
DECIMAL = re.compile(r"-?\d+\.(\d+)")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tutorial")


@pytest.fixture(scope="module")
def followed(folder, rare_false_alarms):
    """The names that the blocks leave, and what each printed."""
    names, printed = {}, []
    with chdir(folder):
        for code, _ in BLOCKS:
            with redirect_stdout(io.StringIO()) as out:
                exec(code, names)
            printed.append(out.getvalue())
    return names, printed


def assert_stated(text, values):
    """To one in the last digit, since the scales are importance-sampled to about 0.01 sd."""
    for stated, value in zip(DECIMAL.finditer(text), values, strict=True):
        assert value == pytest.approx(float(stated[0]), abs=1.001 * 10 ** -len(stated[1]))


def test_each_block_prints_what_follows_it(followed):
    assert len(BLOCKS) == PAGE.count("```python")
    for (_, stated), printed in zip(BLOCKS, followed[1], strict=True):
        assert DECIMAL.sub("#", printed).split() == DECIMAL.sub("#", stated).split()
        assert_stated(stated, [float(each[0]) for each in DECIMAL.finditer(printed)])


def test_the_prose_has_the_fits_numbers(followed):
    names = followed[0]
    scales = names["fit"].posterior.summary().loc[["sd(1|Subject)", "noise_sd"], "mean"]
    t2, t3, t4 = (names["contrasts"].loc[f"T1 - {other}"] for other in ("T2", "T3", "T4"))
    assert_stated(
        re.sub(r"```.*?```", "", PAGE, flags=re.DOTALL),
        [
            *scales,
            *-t2[["mean", "upper", "lower"]],
            *-t3[["mean", "upper", "lower"]],
            *(-t4["mean"], -t4["lower"], t4["upper"], t4["p_positive"]),
            *names["new"].loc[0, ["lower", "upper"]],
        ],
    )


def test_the_commands_give_the_same_answer(followed, folder, capsys):
    for line in re.findall(r"^\./run truepost (.*)", PAGE, re.MULTILINE):
        with chdir(folder), pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        assert not stopped.value.code
    (mean,) = re.findall(r"T1 - T2 +(\S+)", capsys.readouterr().out)
    assert_stated(mean, [followed[0]["contrasts"].loc["T1 - T2", "mean"]])
    assert (folder / "stools" / "report.html").exists()

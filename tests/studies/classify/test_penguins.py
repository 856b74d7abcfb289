"""The experiment's bookkeeping, with a stand-in for the fits."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score

from truepost.studies.classify import penguins
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.methods import METHODS, SMALL

BIRDS = penguins.read_birds().dropna()


@pytest.fixture
def run(monkeypatch):
    """Every method's logit is the standardised body mass."""

    def trial_and_calls(birds, target):
        calls = []

        def fit_all(joint, x, *_):
            calls.append((joint, x))
            beliefs = dict.fromkeys(METHODS, Belief.of(x[None, :, 3]))
            return SimpleNamespace(beliefs=beliefs, mixing=None)

        monkeypatch.setattr(penguins, "fit_all", fit_all)
        return penguins.leave_each_species_out(birds, target, SMALL, seed=0), calls

    return trial_and_calls


@pytest.mark.parametrize("target", ["sex", "species"])
def test_no_network_trains_on_a_bird_that_it_predicts(run, target):
    _, calls = run(BIRDS, target)
    for joint, x in calls:
        assert not set(map(tuple, joint.x)) & set(map(tuple, x))
        assert set(joint.y) == {0, 1}
        assert_allclose(joint.x.mean(axis=0), 0, atol=1e-12)
    assert sum(len(x) for _, x in calls) == 3 * len(BIRDS)


def test_the_species_left_out_has_no_effect_on_training(run):
    heavier = BIRDS.assign(body_mass_g=BIRDS["body_mass_g"] + 500 * (BIRDS["species"] == "Adelie"))
    (_, before), (_, after) = run(BIRDS, "sex"), run(heavier, "sex")
    same = [np.array_equal(a.x, b.x) for (a, _), (b, _) in zip(before, after, strict=True)]
    assert same == [True, True, False, False, False, False]


def test_scores_use_the_right_birds_and_point_the_right_way(run):
    trial, _ = run(BIRDS, "sex")
    belief, male = trial.beliefs["MAP"], (BIRDS["sex"] == "male").to_numpy()
    seen = [(BIRDS["species"] != name).to_numpy() for name in penguins.SPECIES]
    p = np.concatenate([row[kept] for row, kept in zip(belief.probability, seen, strict=True)])
    y = np.concatenate([male[kept] for kept in seen])
    wrong = (p > 0.5) != y
    expected = {
        "error rate": wrong.mean(),
        "log loss": log_loss(y, p),
        "failure AUROC": roc_auc_score(wrong, np.minimum(p, 1 - p)),
    }
    assert wrong.mean() < 0.45  # Males are heavier.
    for name, value in expected.items():
        assert trial.score("MAP", penguins.SCORES[name]).value == pytest.approx(value)
    detected = roc_auc_score(~seen[2], belief.entropy[2])
    assert trial.detection("MAP", "entropy", "Gentoo").value == pytest.approx(detected)

"""The experiment's bookkeeping, with a stand-in for the predictions."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score

from classify import penguins
from classify.methods import METHODS
from truepost.studies.classify.belief import Belief

BIRDS = penguins.read_birds()


def split(birds, target, one_fold=False):
    rng = np.random.default_rng(0)
    return penguins.leave_each_species_out(birds, target, rng, one_fold=one_fold)


@pytest.mark.parametrize("target", ["sex", "species"])
def test_no_network_trains_on_a_bird_that_it_predicts(target):
    splits = split(BIRDS, target)
    for each in splits:
        assert not set(map(tuple, each.x)) & set(map(tuple, each.new_x))
        assert set(each.y) == {0, 1}
        assert_allclose(each.x.mean(axis=0), 0, atol=1e-12)
    assert sum(len(each.new_x) for each in splits) == 3 * len(BIRDS) == 999


def test_the_species_left_out_has_no_effect_on_training():
    heavier = BIRDS.assign(body_mass_g=BIRDS["body_mass_g"] + 500 * (BIRDS["species"] == "Adelie"))
    pairs = zip(split(BIRDS, "sex"), split(heavier, "sex"), strict=True)
    assert [np.array_equal(a.x, b.x) for a, b in pairs] == [True, True, False, False, False, False]


def trial_by(birds, logit):
    splits = split(birds, "sex")
    beliefs = [dict.fromkeys(METHODS, Belief.of(logit(each.new_x)[None])) for each in splits]
    return penguins.Trial.of(splits, [SimpleNamespace(beliefs=each) for each in beliefs], seed=0)


def test_each_prediction_meets_its_own_birds_label_and_species():
    telling = BIRDS.assign(body_mass_g=BIRDS["sex"] == "male")
    trial = trial_by(telling, lambda x: x[:, 3])
    assert ((trial.beliefs["MAP"].log_odds > 0) == trial.y).all()
    assert (~trial.seen).sum(axis=0).tolist() == [1] * len(BIRDS)
    assert (~trial.seen).sum(axis=1).tolist() == [146, 68, 119]


def test_scores_use_the_right_birds_and_point_the_right_way():
    trial = trial_by(BIRDS, lambda x: x[:, 3])  # the standardised body mass
    belief, seen = trial.beliefs["MAP"], trial.seen
    p, y = belief.probability[seen], trial.y[seen]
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

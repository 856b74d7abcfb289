import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from truepost.studies.classify.belief import Belief

LOGITS = np.random.default_rng(0).normal(1, 3, (7, 5))


def test_agreed_doubt_is_aleatoric_and_sure_disagreement_is_epistemic():
    belief = Belief.of(np.array([[0.0, 50, 50], [0, -50, 50]]))
    assert_allclose(belief.aleatoric, [1, 0, 0], atol=1e-12)
    assert_allclose(belief.epistemic, [0, 1, 0], atol=1e-12)


def test_the_split_is_that_of_the_joint_table_of_draw_and_label():
    belief = Belief.of(LOGITS)
    for i, p in enumerate(special.expit(LOGITS).T):
        table = np.column_stack([1 - p, p]) / len(p)
        draw, label = table.sum(axis=1), table.sum(axis=0)
        information = stats.entropy(table.ravel(), np.outer(draw, label).ravel(), base=2)
        conditional = stats.entropy(table.ravel(), base=2) - stats.entropy(draw, base=2)
        assert belief.probability[i] == pytest.approx(label[1])
        assert belief.entropy[i] == pytest.approx(stats.entropy(label, base=2))
        assert belief.epistemic[i] == pytest.approx(information)
        assert belief.aleatoric[i] == pytest.approx(conditional)


def test_a_point_estimate_has_no_epistemic_part():
    assert not Belief.of(LOGITS[:1]).epistemic.any()


def test_predictions_that_round_to_certainty_keep_their_order_and_a_finite_loss():
    belief = Belief.of(np.array([[50.0, 60, 900], [50, 60, 900]]))
    assert (belief.probability == 1).all()
    assert belief.entropy[0] > belief.entropy[1] > belief.entropy[2]
    assert_allclose(belief.log_loss(np.zeros(3)), [50, 60, 900])


def test_scores_of_each_row():
    belief, y = Belief.of(special.logit([[0.8, 0.3, 0.4]])), np.array([1.0, 1, 0])
    assert_allclose(belief.confidence, [0.8, 0.7, 0.6])
    assert_allclose(belief.log_loss(y), -np.log([0.8, 0.3, 0.6]))
    assert belief.is_right(y).tolist() == [True, False, True]

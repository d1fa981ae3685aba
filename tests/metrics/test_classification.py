import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from monai_vstain.metrics import ClassScores, fit_temperature
from monai_vstain.metrics.classification import choose_inputs


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_scores_agree_with_scikit_learn_ties_included(classes):
    random = np.random.default_rng(0)
    truth, weights = random.integers(classes, size=200), random.integers(4, size=200)
    chances = softmax(np.round(random.normal(size=(200, classes)) + np.eye(classes)[truth]), axis=1)
    called, hot, shared = chances.argmax(axis=1), np.eye(classes)[truth], {"sample_weight": weights}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, called, average="macro", **shared)
    expected = {"accuracy": metrics.accuracy_score(truth, called, **shared), "f1": f1, "precision": precision}
    expected |= {"recall": recall, "auroc": metrics.roc_auc_score(hot, chances, **shared)}
    expected["brier"] = metrics.mean_squared_error(hot, chances, **shared) * classes / 2
    scores = ClassScores(truth, chances)
    assert {name: scores(weights)[name] for name in expected} == pytest.approx(expected)
    np.testing.assert_array_equal(scores.confusion(), metrics.confusion_matrix(truth, called))


def test_calibration_error_by_hand_and_one_class_has_no_auroc():
    scores = ClassScores(np.zeros(4, int), np.array([(0.95, 0.05), (0.05, 0.95), (0.65, 0.35), (0.65, 0.35)]))()
    assert (scores["ece"], scores["recall"]) == pytest.approx(((0.45 + 0.35) / 2, 0.75))
    assert np.isnan(scores["auroc"])


def test_a_temperature_is_recovered_and_few_patients_hold_it_back():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 3))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits * 3, truth, np.ones(5000), 5000) == pytest.approx(3, rel=0.06)
    assert 0.2 < fit_temperature(np.eye(2), np.arange(2), np.ones(2), 2) < 1


def test_inputs_join_only_where_they_help_every_patient():
    cues = np.array([[n >> bit & 1 for bit in range(3)] for n in range(32)])
    majority, groups = (cues.sum(axis=1) > 1).astype(int), np.arange(32) // 8
    logits = np.eye(2)[cues] + np.random.default_rng(0).normal(0, 0.05, (32, 3, 2))
    assert choose_inputs(logits, majority, groups, 1) == pytest.approx([3**-0.5] * 3, rel=0.05)
    timid = choose_inputs(logits * [[1], [1], [0.1]], majority, groups, 1)
    assert timid[2] / timid[0] == pytest.approx(10, rel=0.05)
    assert choose_inputs(logits, cues[:, 1], groups, 1).tolist() == [0, 1, 0]
    assert choose_inputs(logits, cues[:, 0], groups, 1).tolist() == [1, 0, 0]
    lucky = np.where(groups == 0, cues[:, 0], cues[:, 1])  # The first input suits one patient alone.
    assert choose_inputs(logits, lucky, groups, 1).tolist() == [0, 1, 0]

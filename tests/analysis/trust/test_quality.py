import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from monai_vstain.analysis import NucleiAgreement, Quality
from monai_vstain.analysis.trust.quality import Evidence, Expectation
from monai_vstain.analysis.trust.real_nuclei import RealNuclei, nucleus_features
from monai_vstain.analysis.trust.regression import Regression
from monai_vstain.analysis.trust.verdict import Promise
from tests.helpers import discs, painted

ABOUT = {"rows": "test", "patients": 4, "patients_in_training": False}


def simulated_field(seed, faint=0.0):
    """The fainter a cell's stain, the more of its nuclei are missing; the smaller a nucleus, the less real."""
    rng = np.random.default_rng(seed)
    stain, appearance, nuclei = rng.normal(size=(64, 10)), rng.normal(size=(64, 5)), rng.normal(size=(150, 9))
    stain[:, 0] += faint
    missing = 0.3 * np.exp(0.6 * stain[:, 0] + 0.6 * appearance[:, 0])
    counts = rng.poisson(np.column_stack([np.full(64, 3), np.full(64, 0.3), missing]))
    return Evidence(counts, stain, appearance, nuclei, rng.random(150) < expit(2 + 2 * nuclei[:, 0]))


def scores_of(evidence):
    matched, invented, missing = evidence.counts.sum(axis=0)
    counts = {"nuclei_real": matched + missing, "nuclei_virtual": matched + invented, "correlation": 0.7}
    return counts | {"nuclei_recall": matched / (matched + missing), "nuclei_precision": matched / (matched + invented)}


@pytest.fixture(scope="module")
def quality():
    fields = [simulated_field(seed) for seed in range(12)]
    measured = Quality.measure(list(map(scores_of, fields)), [f"P{n % 4}" for n in range(12)], fields, None, 0.5, ABOUT)
    return Quality.from_data(json.loads(json.dumps(measured.as_data())), 1)


@pytest.mark.parametrize("counts", [False, True])
def test_the_regression_is_scikit_learns(counts):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 3))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = rng.poisson(np.exp(x[:, 0] / 2)) if counts else rng.random(2000) < expit(1 + x[:, 0] - x[:, 1])
    theirs = (PoissonRegressor(alpha=50 / 2000) if counts else LogisticRegression(C=1 / 50)).fit(x, y)
    ours = Regression.fit(x, y, counts, 50)
    assert [*ours.weights, ours.offset] == pytest.approx(np.r_[theirs.coef_.ravel(), theirs.intercept_], abs=2e-3)
    assert 0.9 < expit(Regression.fit(x[:20], np.ones(20), False, 4)(x)).min() < 1


def test_evidence_counts_each_nucleus_in_its_cell():
    virtual, real = discs((64, 128), [(20, 20), (40, 40), (30, 100)]), discs((64, 128), [(21, 20), (10, 80), (50, 80)])
    cells = np.zeros((1, 2, 1))
    found = Evidence.of(NucleiAgreement.of(virtual, real), np.zeros((3, 9)), cells, cells, np.ones((1, 2), bool))
    assert (found.counts.tolist(), found.real.tolist()) == ([[1, 1, 0], [0, 1, 2]], [True, False, False])


def test_a_nucleus_has_the_same_features_on_a_finer_grid():
    labels = discs((96, 96), [(20, 20), (60, 50)])
    stain, fine = painted(labels), labels.repeat(2, 0).repeat(2, 1)
    plain = nucleus_features(labels, stain, 0.5, 0.9 * (labels > 0))
    assert np.exp(plain[:, 0]) == pytest.approx(np.bincount(labels.ravel())[1:] / 4)
    for pixels in (stain, stain.repeat(2, 1).repeat(2, 2)):
        assert nucleus_features(fine, pixels, 0.25, 0.9 * (labels > 0)) == pytest.approx(plain, abs=1e-4)
    assert nucleus_features(0 * labels, stain, None).shape == (0, 9)


def test_the_measurement_has_intervals_and_a_calibration_curve(quality):
    found = quality.measured
    assert (found["recall"], found["precision"]) == pytest.approx((3 / 3.43, 3 / 3.3), abs=0.02)
    assert all(low < found[name] < high for name, (low, high) in found["intervals"].items() if name != "agreement")
    assert found["p_real"]["auroc"] > 0.83
    assert np.abs(np.subtract(*np.transpose(found["p_real"]["curve"]))).max() < 0.08


@pytest.mark.parametrize("faint", [-1, 0, 1.5])
def test_the_expectation_follows_what_a_slide_shows(quality, faint):
    slide = Evidence(*map(np.concatenate, zip(*(simulated_field(100 + n, faint) for n in range(8)), strict=True)))
    true, stored = scores_of(slide)["nuclei_recall"], quality.measured["recall"]
    assert abs(quality.expect(slide.stain).recall - true) < max(0.75 * abs(stored - true), 0.015)
    assert quality.expect(slide.stain, kept=0.5).recall == pytest.approx(
        quality.expect(slide.stain).recall / 2, abs=1e-3
    )


def test_missing_nuclei_are_marked_where_they_are(quality):
    appearance = np.zeros((4, 8, 5))
    appearance[:, :4, 0], appearance[:, 4:, 0] = 2, -1
    assert quality.lacks_nuclei(appearance)[:, [0, 2, 5, 7]].tolist() == [[True, True, False, False]] * 4


def test_the_corrected_count_holds_the_real_one(quality):
    slide = simulated_field(100)
    real = RealNuclei.of(quality.metadata(Expectation(0.5, 0.8)))
    p_real = real(slide.nuclei, None)
    count = real.corrected_count(p_real)
    assert count["corrected_count"] == pytest.approx(2 * p_real.sum(), abs=0.1)
    assert count["corrected_count_low"] < 2 * slide.real.sum() < count["corrected_count_high"] < 2.6 * p_real.sum()
    assert RealNuclei.of({}) is RealNuclei.of({"p_real": "[1]"}) is None


@pytest.mark.parametrize(
    ("measured", "expected", "level", "words"),
    [
        ((0.9, 0.9, 0.5), (0.8, 0.85, 0.5), 0.8, ""),
        ((0.9, 0.9, 0.9), (0.797, 0.9, 0.9), 0.8, "recall 0.797 and precision 0.90. That is under 0.8"),
        ((0.9, 0.78, 0.9), (0.9, 0.82, 0.9), 0.8, "not good enough: its measured precision is 0.78"),
        ((0.6, 0.7, 0.5), (0.6, 0.7, 0.5), 0.6, ""),
        ((None, None, 0.85), (None, None, 0.85), 0.8, ""),
        ((None, None, 0.7), (None, None, 0.7), 0.8, "measured agreement is 0.70"),
    ],
)
def test_a_promise_needs_both_the_model_and_the_slide_to_reach_the_level(measured, expected, level, words):
    quality = Quality(dict(zip(("recall", "precision", "agreement"), measured, strict=True)) | ABOUT)
    promise = Promise(quality, Expectation(*expected), level)
    assert promise.holds == (not words)
    assert words in promise.explain(True)


def test_an_unmeasured_model_promises_nothing():
    assert not Promise(level=0).holds
    assert "--paired true --store" in Promise(unpaired=True).explain(True)
    assert Promise().metadata()["expected_recall"] == "null"


def test_a_stain_without_nuclei_has_only_its_agreement():
    quality = Quality.measure([{"correlation": 0.9}, {"correlation": 0.8}], ["a", "b"], [], None, None, ABOUT)
    assert Quality.from_data(quality.as_data(), 3).expect(np.zeros((4, 10)))[:3] == (None, None, 0.85)


def test_a_stain_that_shows_no_nuclei_scores_zero():
    scores = [{"nuclei_real": 40, "nuclei_virtual": 0, "nuclei_recall": 0.0, "nuclei_precision": np.nan}]
    blank = simulated_field(0)._replace(nuclei=np.zeros((0, 9)), real=np.zeros(0, bool))
    quality = Quality.measure(scores, ["a"], [blank._replace(counts=blank.counts * [0, 0, 1])], None, None, ABOUT)
    assert max(Quality.from_data(quality.as_data(), 1).expect(blank.stain)[:2]) < 0.01


@pytest.mark.parametrize("beaten", [False, True])
def test_agreement_promises_nothing_where_a_colour_map_does_better(beaten):
    quality = Quality.measure([{"correlation": 0.9}], ["a"], [], None, None, ABOUT | {"worse_than_baseline": beaten})
    promise = Promise(quality, quality.expect(np.zeros((4, 10))))
    assert promise.holds != beaten
    assert ("colour map" in promise.explain(True)) == beaten


def test_agreement_does_not_stand_in_for_nuclei_that_were_counted_and_too_few():
    scores = {"correlation": 0.95}
    other, few = (Quality.measure([s], ["a"], [], None, None, ABOUT) for s in (scores, scores | {"nuclei_real": 1}))
    assert [Promise(quality, quality.expect(np.empty(0))).holds for quality in (other, few)] == [True, False]
    assert "too few nuclei" in Promise(few, few.expect(np.empty(0))).explain(True)

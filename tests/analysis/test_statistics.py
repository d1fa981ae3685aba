import math

import numpy as np
import pytest
from scipy import stats

from monai_vstain.analysis import cohen_kappa, group_interval, group_resamples, paired_test, percentile_interval

RANDOM = np.random.default_rng(0)
GROUPS = np.repeat(np.arange(20), 10).astype(str)
FIRST = np.repeat(RANDOM.normal(0.3, 1, 20), 10) + RANDOM.normal(0, 0.1, 200)
SECOND = RANDOM.normal(0, 0.1, 200)


def test_t_tests_agree_with_scipy():
    result = paired_test(FIRST, SECOND, GROUPS)
    assert result["p"] == pytest.approx(stats.ttest_rel(FIRST, SECOND).pvalue)
    assert result["p_groups"] == pytest.approx(
        stats.ttest_rel(*(x.reshape(20, 10).mean(1) for x in (FIRST, SECOND))).pvalue
    )


def test_intervals_resample_patients():
    expected = stats.bootstrap([FIRST.reshape(20, 10).mean(1)], np.mean, method="percentile", rng=0).confidence_interval
    assert group_interval(FIRST, GROUPS) == pytest.approx(tuple(expected), abs=0.04)
    assert np.ptp(group_interval(FIRST, GROUPS)) > 2.5 * np.ptp(group_interval(FIRST, range(200)))


def test_too_little_data_gives_missing_values():
    assert all(map(math.isnan, group_interval([1, 2, math.nan], ["a", "a", "b"])))
    result = paired_test([1, math.nan], [0, 0], ["a", "b"])
    assert (result["pairs"], result["difference"], math.isnan(result["p"])) == (1, 1, True)
    assert paired_test([1, 2], [1, 2], ["a", "b"])["p"] == 1


def test_any_score_can_be_resampled_by_patient():
    means = group_resamples(lambda weights: np.average(FIRST, weights=weights), GROUPS)
    assert percentile_interval(means) == pytest.approx(group_interval(FIRST, GROUPS), abs=0.05)


def test_kappa_by_hand():
    first, second = list("y" * 25 + "n" * 25), list("y" * 20 + "n" * 5 + "y" * 10 + "n" * 15)
    result = cohen_kappa(first, second, range(50), resamples=50)
    assert (result["agreement"], result["kappa"]) == pytest.approx((0.7, 0.4))
    assert 0 < result["low"] < 0.4 < result["high"] < 0.8
    assert math.isnan(cohen_kappa([1, 1], [1, 1], ["a", "b"])["kappa"])

"""All scores here are simulated."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score, cohen_kappa_score

from monai_vstain.analysis.reader_study import Margin, fleiss_kappa, kappa_on_scale, question_statistics

KINDS, READERS, OPTIONS = ("real", "generated"), "ABC", ["w", "x", "y", "z"]
TRUTH = np.arange(20) % 4
CODES = (TRUTH + np.random.default_rng(0).choice([-1, 0, 0, 1, 2], (3, 2, 20))).clip(0, 3)


def statistics_of(codes, ordered, keep=lambda reader, kind, case: True, margin=None):
    rows = [
        {"reader": READERS[reader], "kind": KINDS[kind], "id": f"c{case}", "group": f"P{case // 4}"}
        | {"answer": OPTIONS[code], "right_answer": OPTIONS[TRUTH[case]]}
        for (reader, kind, case), code in np.ndenumerate(codes)
        if keep(reader, kind, case)
    ]
    entries = question_statistics(
        pd.DataFrame(rows).sample(frac=1, random_state=0).sort_values("reader"), OPTIONS, ordered, margin=margin
    )
    return {tuple(e[k] for k in ("statistic", "reader", "other_reader", "kind") if e.get(k)): e for e in entries}


def test_scores_agree_with_scipy_and_scikit_learn():
    found, (real, generated) = statistics_of(CODES, True), CODES.transpose(1, 0, 2) + 1
    assert (found["mean", "B", "real"]["value"], found["mean", "B", "real"]["sd"]) == pytest.approx(
        (real[1].mean(), real[1].std(ddof=1))
    )
    assert (found["mean", "generated"]["n"], found["mean", "generated"]["value"]) == pytest.approx(
        (60, generated.mean())
    )
    assert found["paired_t", "C"]["p"] == pytest.approx(stats.ttest_rel(generated[2], real[2]).pvalue)
    overall = found["paired_t",]
    assert overall["value"] == pytest.approx(generated.mean() - real.mean())
    assert overall["p"] == pytest.approx(stats.ttest_rel(generated.mean(0), real.mean(0)).pvalue)
    by_patient = (scores.reshape(3, 5, 4).mean(axis=(0, 2)) for scores in (generated, real))
    assert overall["p_groups"] == pytest.approx(stats.ttest_rel(*by_patient).pvalue)
    assert (found["anova", "real"]["value"], found["anova", "real"]["p"]) == pytest.approx(tuple(stats.f_oneway(*real)))
    for name, weights in {"kappa": None, "weighted_kappa": "quadratic"}.items():
        between_readers = cohen_kappa_score(generated[0], generated[2], weights=weights)
        assert found[f"readers_{name}", "A", "C", "generated"]["value"] == pytest.approx(between_readers)
        between_versions = cohen_kappa_score(real[1], generated[1], weights=weights)
        assert found[f"versions_{name}", "B"]["value"] == pytest.approx(between_versions)
    assert found["fleiss_kappa", "real"]["value"] == pytest.approx(fleiss_kappa(real.T))


def test_diagnoses_agree_with_scipy_and_scikit_learn():
    found, (real, generated) = statistics_of(CODES, False), CODES[0]
    assert found["accuracy", "A", "generated"]["value"] == pytest.approx(accuracy_score(TRUTH, generated))
    assert found["reference_kappa", "A", "real"]["value"] == pytest.approx(cohen_kappa_score(TRUTH, real))
    only = [((one == TRUTH) & (other != TRUTH)).sum() for one, other in ((real, generated), (generated, real))]
    assert found["mcnemar", "A"]["p"] == pytest.approx(min(1, 2 * stats.binom.cdf(min(only), sum(only), 0.5)))


def test_fleiss_kappa_by_a_worked_example():
    # Pairs agree on 3, 1, 1 and 3 of 3, so 2/3; half the answers are 0, so chance is 1/2.
    assert fleiss_kappa([[0, 0, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1]]) == pytest.approx(1 / 3)
    # With three classes used 3, 2 and 1 times: 2/3 agree, against (9 + 4 + 1) / 36.
    assert fleiss_kappa([[0, 0], [1, 1], [0, 2]]) == pytest.approx((2 / 3 - 14 / 36) / (1 - 14 / 36))


def test_an_unused_step_still_counts_in_the_weights():
    first, second = np.array([0, 1, 3, 3]), np.array([0, 3, 1, 3])
    expected = 1 - np.square(first - second).mean() / np.square(first[:, None] - second).mean()
    assert kappa_on_scale(first, second, 4, "quadratic") == pytest.approx(expected)


def test_unfinished_readers_count_where_they_answered_and_unpaired_images_get_welchs_test():
    found = statistics_of(CODES, True, lambda reader, kind, case: reader < 2 or case + kind < 8)
    assert (found["partly_paired_t", "C"]["n"], found["fleiss_kappa", "real"]["n"]) == (8, 8)
    assert found["readers_kappa", "A", "B", "real"]["n"] == 20
    found = statistics_of(CODES, True, lambda reader, kind, case: kind == (case < 9))
    assert found["welch_t", "A"]["p"] == pytest.approx(
        stats.ttest_ind(CODES[0, 1, :9], CODES[0, 0, 9:], equal_var=False).pvalue
    )


def test_one_pair_among_lone_images_leaves_every_case_in():
    found = statistics_of(CODES[:1], True, lambda reader, kind, case: case == 8 or (case < 8 and kind == case % 2))
    real, generated = CODES[0, 0, 0:9:2], CODES[0, 1, [1, 3, 5, 7, 8]]
    assert (found["partly_paired_t", "A"]["n"], found["partly_paired_t", "A"]["value"]) == pytest.approx(
        (9, generated.mean() - real.mean())
    )


def test_non_inferiority_is_a_one_tailed_test_of_the_patients_differences():
    codes = np.stack([CODES[0, 0], np.where(np.arange(20) < 8, 0, CODES[0, 0])])[None]
    found = statistics_of(codes, True, margin=Margin(0.5))["non_inferiority", "A"]
    differences = (codes[0, 1] - codes[0, 0]).reshape(5, 4).mean(axis=1)
    assert found["p"] == pytest.approx(stats.ttest_1samp(differences, -0.5, alternative="greater").pvalue)
    assert (found["low"], found["high"]) == pytest.approx(
        tuple(stats.ttest_1samp(differences, 0).confidence_interval())
    )


@pytest.mark.filterwarnings("error")
def test_uniform_answers_leave_agreement_undefined():
    found = statistics_of(np.full((2, 2, 3), 2), True)
    assert all(math.isnan(found[key]["value"]) for key in (("fleiss_kappa", "real"), ("versions_kappa", "A")))
    assert math.isnan(found["anova", "real"]["p"])
    assert found["paired_t", "A"]["p"] == 1

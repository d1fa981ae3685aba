import math

import numpy as np
import pytest
import torch
from monai.metrics import DiceMetric, compute_panoptic_quality
from scipy import ndimage

from monai_vstain.metrics import Overlaps, score_instances
from tests.helpers import texture


def test_a_worked_example():
    true = np.array([[1, 1, 1, 1, 2, 2, 0, 0, 3, 3, 0, 0]])
    found = np.array([[5, 5, 5, 6, 6, 6, 6, 0, 0, 0, 0, 7]])
    # 1 meets 5 by 3/4, and 2 meets 6 by 2/4; 3 is missed and 7 is spurious.
    expected = {"dice": 12 / 16, "aji": (3 + 2) / (4 + 4 + 2 + 1), "pq": 0.75 / 3, "f1": 1 / 3}
    assert score_instances(found, true) == pytest.approx(expected)


def naive_aji(found, true):
    shared, union, used = 0, 0, set()
    for number in np.unique(true[true > 0]):
        a = true == number
        options = [((a & b).sum() / (a | b).sum(), n, b) for n in np.unique(found[a]) if n for b in [found == n]]
        _, n, b = max(options, key=lambda option: option[0], default=(0, 0, np.zeros_like(a)))
        shared, union = shared + (a & b).sum(), union + (a | b).sum()
        used.add(n)
    return shared / (union + (~np.isin(found, [0, *used])).sum())


@pytest.mark.parametrize("seed", range(4))
def test_scores_agree_with_other_implementations(seed):
    field = texture((128, 128), 3, seed)
    true, found = (ndimage.label(f > 0.8)[0] for f in (field, field + 0.4 * texture((128, 128), 3, seed + 9)))
    scores = score_instances(found, true)
    sq, rq, _ = (
        compute_panoptic_quality(*map(torch.from_numpy, (found, true)), name).item() for name in ("sq", "rq", "pq")
    )
    assert (scores["pq"], scores["f1"]) == pytest.approx((sq * rq, rq), abs=1e-4)
    assert scores["dice"] == pytest.approx(
        DiceMetric()(*(torch.from_numpy(x > 0)[None, None] for x in (found, true))).item()
    )
    assert scores["aji"] == pytest.approx(naive_aji(found, true))


def test_numbering_does_not_matter():
    true = np.array([[3, 3, 0, 70, 70, 70000]])
    assert score_instances(np.array([[9, 9, 0, 2, 2, 1]]), true) == {"dice": 1, "aji": 1, "pq": 1, "f1": 1}


def test_empty_pairs_have_no_score_and_half_empty_ones_score_zero():
    empty, one = np.zeros((2, 2), int), np.eye(2, dtype=int)
    assert all(map(math.isnan, score_instances(empty, empty).values()))
    assert set(score_instances(empty, one).values()) == set(score_instances(one, empty).values()) == {0}


def test_matching_finds_the_most_pairs_where_greed_would_not():
    true, found = np.array([[1, 1, 1, 1, 1, 1, 2, 2, 0]]), np.array([[1, 1, 2, 2, 2, 2, 2, 2, 0]])
    assert np.array(Overlaps.of(found, true).one_to_one(0.1)).tolist() == [[0, 1], [0, 1]]

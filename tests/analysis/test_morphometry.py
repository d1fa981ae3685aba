import math

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import regionprops_table

from monai_vstain.analysis import ClassicalNuclei, MeasureNuclei, Morphometry, Morphometryd, NucleiAgreement
from monai_vstain.metrics import score_instances
from tests.helpers import discs, painted, scattered, texture


def test_shapes_agree_with_scikit_image():
    labels = ndimage.label(texture((96, 96), 3) > 0.8)[0]
    theirs = regionprops_table(
        labels, properties=("centroid", "area", "axis_major_length", "axis_minor_length"), spacing=0.5
    )
    expected = np.column_stack(list(theirs.values())) + np.array(
        [0.25, 0.25, 0, 0, 0]
    )  # Theirs is from a pixel's centre.
    np.testing.assert_allclose(MeasureNuclei(0.5)(labels * 7).iloc[:, :5], expected, atol=1e-6)


def test_a_worked_tile():
    labels = np.zeros((1, 100, 100), int)
    labels[0, 10:12, 10:12], labels[0, 13:15, 14:16], labels[0, 12:16, 33:37] = 1, 2, 3
    expected = {"count": 3, "density_per_mm2": 1200, "mean_area_um2": 2, "mean_neighbour_um": (2.5 + 2.5 + 10) / 3}
    assert Morphometryd("nuclei", 0.5)({"nuclei": labels})["nuclei_morphometry"] == pytest.approx(expected)


def test_what_cannot_be_measured_is_missing_not_zero():
    empty, alone = Morphometry()(np.zeros((8, 8), int)), Morphometry()(discs((20, 20), [(9, 9)]))
    assert (empty["count"], empty["density_per_mpx"]) == (0, 0)
    assert all(map(math.isnan, (empty["mean_area_px2"], empty["mean_neighbour_px"], alone["mean_neighbour_px"])))


def test_the_classical_counter_finds_plain_nuclei_and_none_on_glass_or_eosin():
    labels = scattered((128, 128))
    assert score_instances(ClassicalNuclei(0.5)(painted(labels)), labels)["f1"] == 1
    for blank in (painted(labels * 0), np.ones((3, 32, 32), "f4"), np.zeros((3, 32, 32), "f4")):
        assert not ClassicalNuclei(0.5)(blank).any()


def test_equal_counts_do_not_hide_invented_and_missing_nuclei():
    real, virtual = discs((40, 99), [(20, 10), (20, 40), (20, 60)]), discs((40, 99), [(22, 13), (20, 41), (20, 85)])
    agreement = NucleiAgreement.of(virtual, real)
    assert (agreement.missing[20, 60], agreement.invented[20, 85]) == (3, 3)
    scores = agreement.scores(0.5)
    assert [scores[f"nuclei_{name}"] for name in ("real", "virtual", "missing", "invented")] == [3, 3, 1, 1]
    assert (scores["nuclei_f1"], scores["nuclei_area_real"]) == pytest.approx((2 / 3, 113 / 4))
    assert NucleiAgreement.of(real, real * 0).scores()["nuclei_invented"] == 3

import numpy as np
import pytest

from monai_vstain.registration import Box, Scan, align_field, fields
from monai_vstain.registration.affine import rotation, translation
from monai_vstain.registration.mutual_information import maximise_mutual_information
from monai_vstain.slides import ArraySlide
from tests.helpers import texture
from tests.registration.sections import as_bytes, disturbed, error_px, label_free, section

FIELD = Box(64, 64, 128, 128)


@pytest.fixture(scope="module")
def pair():
    moved, truth = disturbed(section())
    return Scan(ArraySlide(label_free(section()))), Scan(ArraySlide(as_bytes(moved))), truth


@pytest.mark.parametrize("slip", [rotation(1) @ translation(2, -3), translation(30, -22)])
def test_a_field_that_slipped_is_found_again(pair, slip):
    fixed, moving, truth = pair
    found = align_field(fixed, moving, [slip @ truth], FIELD, 40, mutual_information=False)
    assert error_px(found.matrix, truth, FIELD) < 0.2
    assert found.agreement > 0.9


def test_a_torn_field_fails_although_its_margin_fits(pair):
    torn = section().copy()
    torn[:, 64:192, 64:192] = section(1)[:, 64:192, 64:192]
    found = align_field(pair[0], Scan(ArraySlide(as_bytes(torn))), [np.eye(3)], FIELD, 60, mutual_information=False)
    assert found.agreement < 0.4


def test_mutual_information_aligns_values_that_do_not_correlate():
    plane = texture((160, 160), 3)
    matrix, _ = maximise_mutual_information(plane[10:138, 10:138], np.abs(plane[8:, 11:]), steps=60)
    assert error_px(matrix, translation(1, -2), (0, 0, 128, 128)) < 0.15
    assert maximise_mutual_information(plane, np.zeros_like(plane)) is None


@pytest.mark.parametrize(("offer", "method"), [(-1.5, "mutual information"), (1.5, "blocks")])
def test_mutual_information_is_kept_only_where_it_scores_better(pair, monkeypatch, offer, method):
    fixed, moving, truth = pair
    off = translation(1.5, 0) @ truth
    monkeypatch.setattr(fields, "sharpen", lambda *given: fields.Match(off, 1, np.empty((0, 2)), np.empty(0), 50))
    monkeypatch.setattr(fields, "maximise_mutual_information", lambda *planes: (translation(offer, 0), 1.0))
    found = align_field(fixed, moving, [truth], FIELD, 40)
    assert found.method == method
    assert error_px(found.matrix, truth if offer < 0 else off, FIELD) < 1e-6


def test_mutual_information_is_not_tried_where_blocks_agree_at_full_resolution(pair, monkeypatch):
    fixed, moving, truth = pair
    monkeypatch.setattr(fields, "maximise_mutual_information", lambda *planes: pytest.fail("ITK was loaded"))
    assert align_field(fixed, moving, [truth], FIELD, 40).method == "blocks"

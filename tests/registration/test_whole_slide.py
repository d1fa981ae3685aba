import numpy as np
import pytest

from monai_vstain.registration import AlignmentError, Box, Scan, align_field, register_slides
from monai_vstain.registration.affine import rotation, scaling, translation
from monai_vstain.slides import ArraySlide, open_slide
from tests.registration.sections import WHITE, as_bytes, disturbed, error_px, label_free, section


def slides(before, after, mpp=None):
    return ArraySlide(label_free(before), mpp), ArraySlide(as_bytes(after), mpp)


def test_a_mirrored_turned_inverted_slide_at_another_pixel_size():
    moved, truth = disturbed(section(), 37, 2.0, mirror=True)
    found = register_slides(ArraySlide(label_free(section()), (0.5, 0.5)), ArraySlide(as_bytes(moved), (0.25, 0.25)))
    assert error_px(found.matrix, truth) < 0.3
    assert found.summary() == "mirrored, turned 37.0°, scaled 0.500"


def test_an_unknown_pixel_size_is_found_from_the_tissue():
    moved, truth = disturbed(section(), 200, 1.7, mirror=False)
    found = register_slides(*slides(section(), moved))
    assert error_px(found.matrix, truth) < 0.3
    assert not found.mirrored


def test_a_scan_of_a_quarter_of_the_section():
    whole = section(1, 400)
    moved, truth = disturbed(whole, 290)
    found = register_slides(*slides(whole[:, 150:350, 60:260], moved, (0.5, 0.5)))
    assert error_px(found.matrix, translation(-60, -150) @ truth, (0, 0, 200, 200)) < 0.3


def test_unrelated_sections_are_refused_although_their_outlines_match():
    with pytest.raises(AlignmentError, match=r"no pose matches.*landmarks"):
        register_slides(*slides(section(0), disturbed(section(1))[0], (0.5, 0.5)))


def test_a_section_that_fits_in_two_ways_is_refused():
    twofold = section().copy()
    twofold[:, 128:] = twofold[:, 127::-1, ::-1]
    with pytest.raises(AlignmentError, match="several poses"):
        register_slides(*slides(twofold, disturbed(twofold)[0]))


@pytest.mark.parametrize(
    "blank",
    [
        np.full((3, 200, 200), 255, np.uint8),
        np.zeros((1, 200, 200), np.float32),
        np.random.default_rng(0).normal(400, 25, (2, 200, 200)).astype(np.uint16),
    ],
)
def test_a_blank_slide_is_named(blank):
    with pytest.raises(AlignmentError, match=r"^empty: shows no tissue"):
        register_slides(ArraySlide(label_free(section())), ArraySlide(blank, name="empty"))


def test_a_tiny_image_is_refused():
    with pytest.raises(AlignmentError, match="too small to align"):
        register_slides(*slides(section()[:, 50:67, 50:83], section()))


def test_two_pieces_that_moved_separately_are_both_found():
    left, right = section(2, 192), section(3, 192)
    before, after = np.concatenate([left, right], axis=2), np.concatenate([left, np.rot90(right, axes=(1, 2))], axis=2)
    fixed, moving = map(Scan, slides(before, after))
    found = register_slides(fixed, moving)
    assert "2 pieces" in found.cautions(fixed.slide, moving.slide)[0]
    turned = translation(288, 96) @ rotation(90) @ translation(-288, -96)
    for box, truth in ((Box(32, 32, 128, 128), np.eye(3)), (Box(224, 32, 128, 128), turned)):
        field = align_field(fixed, moving, [found.matrix, *found.other_pieces], box, 16, mutual_information=False)
        assert error_px(field.matrix, truth, box) < 0.3


def test_real_autofluorescence_gives_one_answer_however_the_stain_lies(data_dir):
    fixed, stained = (open_slide(data_dir / f"utom_af_he/core8_{kind}.png") for kind in ("af", "he"))
    moved, truth = disturbed(stained.read() / 255, 250, 0.93)
    upright, turned = register_slides(fixed, stained), register_slides(fixed, ArraySlide(as_bytes(moved)))
    assert error_px(upright.matrix, np.eye(3), (0, 0, 1000, 1000)) < 25  # The files lie roughly on each other.
    assert error_px(turned.matrix, upright.matrix @ truth, (0, 0, 1000, 1000)) < 1


def test_black_corners_and_oblong_pixels_do_not_mislead():
    moved, truth = disturbed(section(), 20)
    moved[:, np.abs(moved - WHITE).max(axis=0) < 1e-9] = 0
    squeezed = ArraySlide(label_free(section())[:, ::2].copy(), (1.0, 0.5))
    found = register_slides(squeezed, ArraySlide(as_bytes(moved), (0.5, 0.5)))
    assert error_px(found.matrix, translation(0, 0.25) @ scaling(1, 0.5) @ truth, (0, 0, 256, 128)) < 0.5

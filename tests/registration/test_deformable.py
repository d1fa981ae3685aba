import numpy as np
import pytest
from scipy import ndimage

from monai_vstain.registration import Deformation, Scan, WarpedSlide, fit_deformation
from monai_vstain.registration.affine import Box, move, rotation, scaling, translation
from monai_vstain.registration.lumens import follow_lumens
from monai_vstain.slides import ArraySlide
from monai_vstain.transforms import random_flow
from tests.helpers import stain, texture
from tests.registration.sections import as_bytes, disturbed, label_free, section

POINTS = Box(32, 32, 192, 192).points(12)


def scans(before, after):
    return Scan(ArraySlide(label_free(before))), Scan(ArraySlide(as_bytes(after)))


def wild_field(seed):
    shifts = np.random.default_rng(seed).normal(0, 25, (2, 9, 12)).astype(np.float32)
    return Deformation(shifts, translation(-7, 3) @ scaling(20))


def test_a_known_smooth_warp_is_found_on_a_turned_slide():
    flow = random_flow((256, 256), 4, np.random.default_rng(0))
    sources = np.indices((256, 256)) + flow
    warped = np.stack([ndimage.map_coordinates(plane, sources, mode="nearest") for plane in section()])
    moved, matrix = disturbed(section())
    field = fit_deformation(*scans(warped, moved), matrix)
    x, y = POINTS.astype(int).T
    assert np.linalg.norm(field.displace(POINTS) - POINTS - flow[::-1, y, x].T, axis=1).mean() < 0.5


def test_the_lumens_of_serial_sections_are_aligned_though_no_cell_is_shared():
    flow, lumens = random_flow((256, 256), 4, np.random.default_rng(0)), texture((256, 256), 7) > 0.5
    moved = ndimage.map_coordinates(lumens, np.indices((256, 256)) + flow, order=0, mode="nearest")
    pair = (np.where(holes, 0.95, stain((256, 256), seed)) for seed, holes in enumerate((moved, lumens), 1))
    none = Deformation(np.zeros((2, 32, 32), np.float32), scaling(8))
    field = follow_lumens(*(Scan(ArraySlide(as_bytes(image))) for image in pair), np.eye(3), none)
    truth = flow[::-1, *POINTS.astype(int).T[::-1]].T
    errors = np.linalg.norm(field.displace(POINTS) - POINTS - truth, axis=1)
    assert errors.mean() < 0.4 * np.linalg.norm(truth, axis=1).mean()


def test_two_stains_of_one_section_are_left_as_they_lie():
    both = (Scan(ArraySlide(as_bytes(image))) for image in (section(), section()[::-1] ** 0.6))
    assert fit_deformation(*both, np.eye(3)) is None


@pytest.mark.parametrize("other", [0, 0.55], ids=["the same section", "mostly other tissue"])
def test_no_field_is_kept_where_the_affine_is_right(other):
    assert fit_deformation(*scans(section(), other * section(1) + (1 - other) * section()), np.eye(3)) is None


@pytest.mark.parametrize("seed", range(3))
def test_an_unfolded_field_keeps_every_triangle_upright_and_can_be_inverted(seed):
    def least_area(field):
        points = Box(-50, -50, 350, 300).points(300)
        a, b, c = (field.displace(points + offset) for offset in ((0, 0), (0.01, 0), (0, 0.01)))
        return np.linalg.det(np.stack([b - a, c - a], axis=1)).min()

    field = wild_field(seed).unfolded()
    assert least_area(wild_field(seed)) < 0 < least_area(field)
    points = Box(-300, -200, 900, 700).points(40)
    np.testing.assert_allclose(field.restore(field.displace(points)), points, atol=0.1)


@pytest.mark.parametrize("tear_px", [0, 9000])
def test_the_moved_slide_shows_what_the_field_points_at(tear_px):
    pixels = (100 * texture((600, 700), 6)).astype(np.float32)
    field, matrix = wild_field(0).unfolded(), translation(-150, -250) @ rotation(10)
    field.shifts[0, :, -1] += tear_px
    moved = WarpedSlide(ArraySlide(pixels), matrix, (500, 500), deformation=field).read()[0]
    points = Box(0.5, 0.5, 190, 190).points(20)
    x, y = move(np.linalg.inv(matrix), field.displace(points)).T - 0.5
    expected = ndimage.map_coordinates(pixels, [y, x])
    np.testing.assert_allclose(moved[tuple(points[:, ::-1].astype(int).T)], expected, atol=3)

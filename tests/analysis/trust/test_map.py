import json

import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis

from monai_vstain.analysis import REASONS, TrustCalibration, TrustFiles, TrustMap
from monai_vstain.analysis.trust.signals import CellSignals, flip_disagreement, measure_cells, probe_layout
from monai_vstain.data.geojson import read_shapes
from monai_vstain.slides import open_slide

ABOUT = {"model": "m", "software": "s", "synthetic": "true"}


def one_cell(*channels, weights=None):
    image = torch.tensor(np.stack(channels), dtype=torch.float32)
    return CellSignals(*(s[0, 0] for s in measure_cells(image, np.ones((4, 4)) if weights is None else weights)))


def stripes(width):
    return np.tile(np.arange(64) // width % 2 * 2.0 - 1, (64, 1))


def random_cells(count, seed):
    rng = np.random.default_rng(seed)
    mixing = np.random.default_rng(0).normal(size=(5, 5))
    return CellSignals(rng.normal(size=(count, 5)) @ mixing, np.zeros(count), *rng.normal(size=(2, count)))


def map_of(reasons, shape=None, input_shape=None):
    trust = TrustMap(shape or tuple(64 * side for side in reasons.shape), input_shape)
    trust.add((0, 0), 2.0 * (reasons == np.arange(5)[:, None, None]), np.full(reasons.shape, 64**2))
    return trust


def test_contrast_is_split_by_scale():
    cell = one_cell(3 + 2 * stripes(1) + 0.5 * stripes(4))
    assert cell.appearance == pytest.approx([3, np.log(2), np.log(0.01), np.log(0.5), np.log(0.01)], abs=1e-3)
    assert cell.blur == pytest.approx(np.log(0.5 / 2), abs=1e-3)


def test_neighbouring_channels_are_correlated():
    cell = one_cell(stripes(1), 3 * stripes(1) + 4 * stripes(2), stripes(4))
    assert np.tanh(cell.appearance[-2:]) / 0.995 == pytest.approx([3 / 5, 0], abs=1e-4)


def test_a_bright_plateau_is_clipping_and_a_dark_one_is_not():
    ramp = np.tile(np.arange(256.0).reshape(16, 16), (4, 4))
    assert one_cell(ramp, ramp.clip(max=192)).clipping == pytest.approx(64 / 256)
    assert one_cell(np.full((64, 64), -2.0)).clipping == 0


def test_spots_without_weight_do_not_count():
    image, weights = stripes(2), np.ones((4, 4))
    expected = one_cell(image).appearance
    image[:, 48:], weights[:, 3] = 50, 0
    assert one_cell(image, weights=weights).appearance == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(128, 256), (17, 33), (1, 300)])
def test_only_a_network_with_an_upright_disagrees_with_itself(shape):
    image = torch.tensor(np.indices(shape)[1] % 2 * 0.25, dtype=torch.float32)[None]
    assert flip_disagreement(image, lambda x: x).shape == tuple(-(-side // 16) for side in shape)
    assert not flip_disagreement(image, lambda x: x).any()
    assert flip_disagreement(image, lambda x: x * (torch.arange(32) % 2)) == pytest.approx(0.125)


def test_probes_suit_the_stride_and_cover_little():
    assert [probe_layout(stride, 6) for stride in (1, 8, 96)] == [(32, 192), (32, 192), (96, 576)]


def test_the_distance_is_mahalanobis_and_survives_storage():
    train, point = random_cells(200, 1), np.arange(5.0)
    stored = json.loads(json.dumps(TrustCalibration.fit(train, train).as_data()))
    precision = np.linalg.inv(np.cov(train.appearance.T, ddof=0) + 1e-3 * np.eye(5))
    expected = mahalanobis(point, train.appearance.mean(axis=0), precision)
    assert TrustCalibration.from_data(stored, 1).distance(point) == pytest.approx(expected, rel=1e-4)


def test_what_lies_between_two_kinds_of_tissue_is_unfamiliar():
    cells = random_cells(1000, 1)
    train = cells._replace(appearance=cells.appearance + np.resize([-40, 40], (1000, 1)))
    calibration = TrustCalibration.fit(train, train)
    assert (calibration.scores(train)[2] > 1).mean() < 0.01 < 0.99 < (calibration.scores(cells)[2] > 1).mean()


def test_a_single_cell_can_calibrate():
    cell = random_cells(1, 1)
    assert TrustCalibration.fit(cell, cell).scores(cell) == pytest.approx(0, abs=1e-6)


def test_validation_data_sets_the_limits():
    train, fresh = random_cells(4000, 1), random_cells(4000, 3)
    wider = [cells._replace(blur=3 * cells.blur) for cells in (random_cells(4000, 2), fresh)]
    narrow, wide = TrustCalibration.fit(train, random_cells(4000, 2)), TrustCalibration.fit(train, wider[0])
    assert narrow.limit[1] == pytest.approx(1.25 * 2.326, rel=0.08)
    assert (narrow.scores(fresh).max(axis=0) > 1).mean() < 0.02
    assert (narrow.scores(wider[1])[1] > 1).mean() > 0.1 > 0.01 > (wide.scores(wider[1])[1] > 1).mean()
    assert narrow.scores(fresh._replace(uncertainty=np.full(4000, np.nan)))[3].min() > 1


def test_harmless_drift_widens_the_limits():
    train, val, drifted = (random_cells(2000, seed) for seed in (1, 2, 3))
    drifted = drifted._replace(blur=drifted.blur + 5)
    flagged = [(TrustCalibration.fit(train, val, x).scores(drifted)[1] > 1).mean() for x in ([], [drifted])]
    assert flagged[0] > 0.9 > 0.01 > flagged[1]


def test_missing_nuclei_are_drawn_but_flag_nothing(tmp_path):
    trust, files = TrustMap((64, 128)), TrustFiles.beside(tmp_path / "a.png")
    trust.add((0, 0), np.zeros((5, 1, 2)), np.full((1, 2), 64**2), np.array([[False, True]]))
    files.write(trust, ABOUT)
    (feature,) = json.loads(files.outlines.read_text())["features"]
    assert feature["properties"]["classification"]["name"] == "missing nuclei"
    assert np.min(feature["geometry"]["coordinates"][0], axis=0).tolist() == [64, 0]
    assert (trust.input_fits, trust.flagged_fraction) == (True, 0)


@pytest.mark.parametrize(
    "change", [{"format_version": 3}, {"centre": [0.0]}, {"limit": [0, 0, 0, 0]}, {"typical": None}, {"whitening": "x"}]
)
def test_a_damaged_calibration_is_refused(change):
    stored = TrustCalibration.fit(random_cells(50, 1), random_cells(50, 2)).as_data()
    with pytest.raises(ValueError, match=r"version 3|must|convert"):
        TrustCalibration.from_data(stored | change, 1)


def test_the_fit_goes_by_the_area_of_tissue_and_the_most_specific_reason():
    trust, scores = TrustMap((64, 256)), np.zeros((4, 1, 4))
    assert (trust.input_fits, trust.flagged_fraction) == (False, 0)
    scores[1, 0, 0], scores[2, 0, 0], scores[0, 0, 3] = 1.1, 9, 9
    trust.add((0, 0), scores, np.array([[100, 500, 400, 0]]))
    assert trust.explain().startswith("The input fits the model. 10% of the tissue is flagged (10% out of focus).")
    np.testing.assert_array_equal(trust.score, [[9, 0, 0, np.nan]])
    assert not map_of(np.array([[3] + [5] * 8])).input_fits


def test_the_largest_slide_has_a_small_map_that_loses_no_flag(tmp_path):
    trust, scores = TrustMap((1_000_000, 1_000_000)), np.zeros((4, 16, 16))
    scores[0, 9, 1] = 2
    trust.add((2048, 1024), scores, np.full((16, 16), 64**2))
    assert trust.score.nbytes + trust.reason.nbytes + trust.preview.nbytes < 27e6
    assert (trust.cell_px, trust.flagged_fraction) == (512, 1 / 256)
    assert np.argwhere(trust.reason == 0).tolist() == [[5, 2]]
    files = TrustFiles.beside(tmp_path / "a.png")
    files.write(trust, ABOUT)
    red, _, blue = open_slide(files.picture).read()[:, -trust.preview.shape[0] - 12 :].astype(int)
    assert (red > blue + 50).sum() == 1


def test_outlines_cover_the_flagged_cells_in_the_inputs_pixels(tmp_path):
    reasons = np.random.default_rng(0).choice([0, 2, 2, 2, 5], (9, 270))
    files = TrustFiles.beside(tmp_path / "a.b.stained.ome.tif")
    files.write(map_of(reasons, (9 * 64 - 10, 270 * 64), (2 * (9 * 64 - 10), 3 * 270 * 64)), ABOUT)
    assert files.outlines == tmp_path / "a.b.trust.geojson"
    features, drawn = json.loads(files.outlines.read_text())["features"], np.full(reasons.shape, 5)
    for feature, shape in zip(features, read_shapes(files.outlines), strict=True):
        box, inside = shape.cells((0, 0), reasons.shape, (128, 192))
        drawn[box][inside] = REASONS.index(feature["properties"]["classification"]["name"])
        points = np.concatenate([ring[:-1] for ring in shape.rings])
        assert len(np.unique(points, axis=0)) == len(points)  # No ring touches itself or another.
        assert (points >= 0).all()
        assert (points <= (1132, 51840)).all()
    np.testing.assert_array_equal(drawn, reasons)
    assert any(len(feature["geometry"]["coordinates"]) > 1 for feature in features)

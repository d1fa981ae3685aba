import json

import numpy as np
import pytest
from scipy import ndimage

from monai_vstain.pairing import FieldOptions, Limits, PairingRun
from monai_vstain.pairing.cutting import trim_to_scan
from monai_vstain.registration.affine import Box, move, rotation, translation
from tests.helpers import save_scan
from tests.registration.sections import WHITE, label_free, read_table, save_pair, section, write_table

PLANTED = {
    (1, 0): "out of focus",
    (2, 0): "saturated",
    (0, 1): "fold",
    (2, 1): "lost tissue",
    (1, 2): "not aligned",
    (3, 2): "poorly stained",
    (0, 3): "out of focus",
    (3, 3): "too little tissue",
}


def at(column, row):
    return np.s_[:, 128 * row : 128 * (row + 1), 128 * column : 128 * (column + 1)]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """One simulated pair of 4 x 4 fields, with the faults of ``PLANTED``."""
    folder, before = tmp_path_factory.mktemp("faults"), section(0, 512, 8).copy()
    before[at(3, 3)][:, 16:] = WHITE
    after, scanned = before.copy(), label_free(before)
    after[at(1, 0)] = ndimage.gaussian_filter(after[at(1, 0)], (0, 3, 3))
    scanned[at(2, 0)][0, 30:90, 30:90] = 65535
    after[at(0, 1)][:, 40:90] *= section(1, 512, 8)[:, 200:250, 200:328] / WHITE
    after[at(2, 1)][:, 30:90, 30:90] = WHITE
    after[at(1, 2)] = section(1, 512, 8)[at(1, 2)]
    after[at(3, 2)] = WHITE * (after[at(3, 2)] / WHITE) ** 0.3
    scanned[at(0, 3)] = ndimage.gaussian_filter(scanned[at(0, 3)], (0, 3, 3))
    truth = save_pair(folder, "a", after)
    save_scan(folder / "a.ome.tif", scanned)
    (folder / "a.json").write_text(json.dumps({"moving_to_fixed": truth[:2].tolist()}))
    return write_table(folder / "m.csv", [{"input": "a.ome.tif", "target": "a.png", "transform": "a.json"}])


def reasons(manifest, **limits):
    options = FieldOptions(128, mutual_information=False)
    PairingRun(manifest, manifest.parent / "out", options, Limits(**limits), overwrite=True).run()
    table = read_table(manifest.parent / "out/fields.csv")
    return {(int(line["x"]) // 128, int(line["y"]) // 128): line["reason"] for line in table if line["reason"]}


def test_each_fault_is_dropped_for_its_own_reason_and_nothing_else_is(manifest):
    assert reasons(manifest) == PLANTED
    assert len(read_table(manifest.parent / "out/manifest.csv")) == 8
    page = (manifest.parent / "out/report.html").read_text()
    assert "a_x0_y128_w128: fold" in page


def test_limits_can_be_relaxed_and_other_stains_skip_the_he_test(manifest):
    relaxed = {"min_tissue": 0.5, "min_focus": 0, "max_saturated": 1, "max_folded": 1, "max_lost": 1}
    assert set(reasons(manifest, stain="other", **relaxed).values()) == {"not aligned", "too little tissue"}


def test_a_field_under_ink_is_dropped(tmp_path):
    inked = section().copy()
    inked[at(1, 0)][:, 10:100, 10:100] *= np.reshape([0.2, 0.7, 0.5], (3, 1, 1))
    truth = save_pair(tmp_path, "a", inked, section())
    (tmp_path / "a.json").write_text(json.dumps({"moving_to_fixed": truth[:2].tolist()}))
    found = reasons(write_table(tmp_path / "m.csv", [{"input": "a.ome.tif", "target": "a.png", "transform": "a.json"}]))
    assert {place: reason.split(";")[0] for place, reason in found.items()} == {(1, 0): "ink"}


def test_a_field_is_trimmed_to_the_stained_scan():
    box, frame = Box(0, 0, 100, 100), Box(0, 0, 500, 500)
    assert trim_to_scan(box, translation(7, 3), frame) == (7, 3, 93, 97)
    assert trim_to_scan(box, translation(60, 0), frame) is None
    random = np.random.default_rng(0)
    for degrees in random.uniform(0, 360, 20):
        matrix = translation(50, 50) @ rotation(degrees) @ translation(-45, -250)
        corners = move(np.linalg.inv(matrix), trim_to_scan(box, matrix, frame).points())
        assert -0.5 <= corners.min() < 1.5

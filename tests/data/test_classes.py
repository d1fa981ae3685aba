import json
from pathlib import Path

import numpy as np
import pytest

from monai_vstain.data import Classes, Row, lay_tiles
from monai_vstain.data.splits import assign_folds, inner_split
from monai_vstain.data.tiles import tiles_in_regions
from monai_vstain.slides import TissueMask

FULL = TissueMask(np.ones((40, 40), bool), (10, 10))


def test_labels_that_differ_in_case_or_spaces_are_one_class():
    classes = Classes.among(["Low  grade", "Low grade", "lowgrade", "HIGH", "high", "1.0", "1"], "m.csv")
    assert classes == ("1", "high", "Low grade")
    assert [classes.number(label) for label in ("1,0", " High", "LOW\u00a0GRADE")] == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_folds_keep_patients_whole_and_spread_a_rare_class(seed):
    rows = [Row({"group": f"P{n // 2}"}, f"line {n}", Path()) for n in range(40)]
    counts = np.array([(0, 3) if n < 10 else (1 + n % 7, 0) for n in range(40)])
    folds = np.array(assign_folds(rows, 5, seed=seed, counts=counts))
    assert (folds[::2] == folds[1::2]).all()
    assert sorted(folds[:10:2]) == [0, 1, 2, 3, 4]
    assert np.ptp(np.bincount(folds, counts[:, 0])) <= 6


def test_the_inner_split_validates_on_every_class_but_never_takes_one_away():
    keys, counts = list("aabcdef"), np.array([(5, 0), (5, 0), (4, 0), (3, 0), (0, 9), (0, 2), (2, 0)])
    val = inner_split(keys, counts)
    assert val[0] == val[1]
    assert counts[val].sum(axis=0).all()
    assert counts[~val].sum(axis=0).all()
    assert not inner_split(["a", "b"], np.array([(5, 0), (0, 5)])).any()


def test_a_tile_needs_more_than_a_fifth_of_tissue():
    cells = np.zeros((10, 20), bool)
    cells[:2], cells[2, 19] = True, True
    assert [(t.cell, t.tissue) for t in lay_tiles(TissueMask(cells, (10, 10)), (100, 200), 100)] == [
        ((0, 100, 100, 200), 0.21)
    ]


def test_edge_tiles_see_a_whole_field_and_stand_for_their_own_part():
    tiles = lay_tiles(FULL, (120, 160), 100)
    assert [(t.seen, t.cell) for t in tiles] == [((0, 0, 100, 100),) * 2, ((0, 60, 100, 160), (0, 100, 100, 160))]
    assert [t.seen for t in lay_tiles(FULL, (17, 33), 100)] == [(0, 0, 17, 33)]


def test_regions_label_their_tiles_in_the_files_own_pixels(tmp_path):
    def area(name, left, top, right, bottom):
        ring = [[left, top], [right, top], [right, bottom], [left, bottom]]
        return {
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"classification": {"name": name}},
        }

    shapes = [area("Tumour", 200, 0, 400, 200), area("Region*", 0, 0, 800, 200), area("Ignore*", 700, 0, 800, 200)]
    (tmp_path / "r.json").write_text(json.dumps([*shapes, area("Speck", 0, 400, 60, 460)]))
    row = Row({"regions": "r.json", "label": "normal"}, "line 2", tmp_path)
    found = {tile.cell[:2]: tile.label for tile in tiles_in_regions(row, FULL, (400, 400), 100, (2, 2))}
    assert found == {(0, 0): "normal", (0, 100): "Tumour", (0, 200): "normal"}

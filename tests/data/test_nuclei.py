import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from monai_vstain.data import NucleiPatches, NucleiTrainingSet, read_labelled, read_manifest
from monai_vstain.metrics import score_instances
from monai_vstain.utils import InputError
from tests.helpers import painted, save_stain, scattered, write_labelled

LABELS = np.zeros((64, 80), np.int32)
LABELS[10:20, 30:45], LABELS[40:48, 5:12] = 3, 70000


def box(left, top, right, bottom):
    return {
        "type": "Polygon",
        "coordinates": [[[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]],
    }


def read(tmp_path, name):
    save_stain(tmp_path / "he.png", painted(LABELS))
    (tmp_path / "m.csv").write_text(f"image,instances\nhe.png,{name}\n")
    return read_labelled(read_manifest(tmp_path / "m.csv", ["image", "instances"])[0])[0]


@pytest.mark.parametrize("form", ["int32", "float", "binary", "colours", "annotations", "cells"])
def test_every_form_of_labels_gives_the_same_nuclei(tmp_path, form):
    outlines = [box(30, 10, 45, 20), box(5, 40, 12, 48)]
    path = tmp_path / {"int32": "a.tif", "float": "a.tif", "binary": "a.png", "colours": "a.png"}.get(form, "a.geojson")
    if path.suffix == ".tif":
        tifffile.imwrite(path, LABELS.astype(np.float32 if form == "float" else np.int32))
    elif path.suffix == ".png":
        colours = np.stack([LABELS % 251, LABELS % 7, LABELS * 0], axis=-1).astype(np.uint8)
        Image.fromarray(LABELS > 0 if form == "binary" else colours).save(path)
    elif form == "annotations":
        path.write_text(json.dumps([{"type": "Feature", "geometry": outline} for outline in outlines]))
    else:
        cells = [
            {"geometry": box(0, 0, 9, 9), "nucleusGeometry": n, "properties": {"objectType": "cell"}} for n in outlines
        ]
        area = {"geometry": box(0, 0, 50, 64), "properties": {"objectType": "annotation"}}
        path.write_text(json.dumps({"type": "FeatureCollection", "features": [area, *cells]}))
    field = read(tmp_path, path.name)
    assert score_instances(field.labels, LABELS)["aji"] == 1
    assert field.usable.sum() == 64 * (50 if form == "cells" else 80)


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("a.jpg", LABELS > 0, "JPEG blurs"),
        ("a.png", LABELS[:32] > 0, "80 x 32"),
        ("a.png", LABELS == 0, "no background"),
        ("a.png", scattered(LABELS.shape) == 0, "invert a mask"),
        ("a.png", np.dstack([LABELS * 0] * 3 + [255 * (scattered(LABELS.shape) > 0)]).astype(np.uint8), "transparent"),
        ("a.png", ndimage.gaussian_filter(np.uint8(255) * (scattered(LABELS.shape) > 0), 0.7), "smoothed edges"),
    ],
)
def test_unusable_labels_name_their_cause(tmp_path, name, pixels, cause):
    Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name)


def write_shapes(path, annotations, detections=()):
    kinds = {"annotation": annotations, "detection": detections}
    path.write_text(json.dumps([{"geometry": g, "properties": {"objectType": k}} for k in kinds for g in kinds[k]]))
    return path.name


@pytest.mark.parametrize("detected", [0, 1])
@pytest.mark.parametrize("area", [[], [box(0, 0, 50, 64)]])
def test_nuclei_drawn_by_hand_count_beside_detections_and_inside_an_area(tmp_path, detected, area):
    outlines = [box(30, 10, 45, 20), box(5, 40, 12, 48)]
    field = read(tmp_path, write_shapes(tmp_path / "a.geojson", area + outlines[detected:], outlines[:detected]))
    assert score_instances(field.labels, LABELS)["aji"] == 1
    assert field.usable.sum() == 64 * (50 if area else 80)


def test_a_giant_nucleus_is_no_area(tmp_path):
    field = read(tmp_path, write_shapes(tmp_path / "a.geojson", [box(0, 0, 5, 5), box(20, 20, 45, 45)]))
    assert (field.labels.max(), field.usable.all()) == (2, True)


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [({"type": "MultiPoint", "coordinates": [[35, 15]]}, "no outlines"), (box(0, 0, 900, 900), "too large for nuclei")],
)
def test_points_and_bare_areas_are_not_taken_for_nuclei(tmp_path, annotation, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, write_shapes(tmp_path / "a.geojson", [annotation]))


def test_a_slides_last_sliver_may_lie_within_a_nucleus(tmp_path):
    labels = np.zeros((8, 2050), np.uint8)
    labels[:, -9:] = 1
    save_stain(tmp_path / "he.png", painted(labels))
    Image.fromarray(labels).save(tmp_path / "a.png")
    (tmp_path / "m.csv").write_text("image,instances\nhe.png,a.png\n")
    fields = read_labelled(read_manifest(tmp_path / "m.csv", ["image", "instances"])[0])
    assert [field.labels.sum() for field in fields] == [8 * 7, 8 * 2]


def test_folds_keep_patients_apart_and_leave_test_rows_out(tmp_path):
    manifest = write_labelled(tmp_path, ["train"] * 5 + ["val", "test"])
    manifest.write_text(manifest.read_text().replace("P1", "P0"))
    data = NucleiTrainingSet(manifest, folds=5)
    for train, val in zip(data.train, data.val, strict=True):
        assert not {field.row.group for field in train} & {field.row.group for field in val}
    assert sorted(field.row.id for val in data.val for field in val) == [f"f{n}" for n in range(6)]
    with pytest.raises(InputError, match="5 groups for 6 folds"):
        NucleiTrainingSet(manifest, folds=6)


def test_patches_move_with_their_labels_and_come_at_the_models_scale(tmp_path):
    data = NucleiTrainingSet(write_labelled(tmp_path, shape=(192, 192)), finest_mpp=1.0)
    assert (data.mpp, data.oversample) == (1.0, 2)
    patches = [NucleiPatches(data.train, data.mpp, 48, zoom=1.0)[n] for n in range(10)]
    for patch in patches:
        assert np.corrcoef(patch["image"][0, 0].ravel(), patch["label"][0, 0].ravel())[0, 1] < -0.95
    counts = [ndimage.label(patch["label"][0, 1] > 0.5)[1] for patch in patches]
    assert 14 < np.mean(counts) < 24  # Discs lie 12 model pixels apart: 16 in a patch, and some on its edges.

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from monai_vstain.registration import read_transform
from monai_vstain.registration.affine import move
from monai_vstain.registration.mutual_information import load_itk
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from tests.helpers import fails, save_scan, save_stain, vstain
from tests.registration.sections import WHITE, as_bytes, disturbed, error_px, label_free, save_pair, section

POINTS = np.array([[40, 50], [210, 60], [120, 200], [60, 170], [190, 190]], float)
HEADER = "fixed_x,fixed_y,moving_x,moving_y"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("register")
    truth = save_pair(folder, "a", section(), scale=1.08)
    files = folder / "a.ome.tif", folder / "a.png"
    vstain("register", *files, "--output_dir", folder / "out", "--write_moved", "--compression", "deflate")
    return files, truth, folder / "out"


def landmarks(path, truth, points=POINTS[:3], slip=0.0):
    table = np.hstack([points + slip, move(np.linalg.inv(truth), points)])
    np.savetxt(path, table, "%.1f", ",", header=HEADER, comments="")
    return path


def test_it_writes_the_transform_an_overlay_and_the_moved_slide(pair):
    _, truth, out = pair
    written = json.loads((out / "transform.json").read_text())
    assert np.shape(written["moving_to_fixed"]) == (2, 3)
    assert error_px(written["moving_to_fixed"], truth) < 0.3
    assert (written["mirrored"], written["confirmed"], written["format_version"]) == (True, True, 2)
    moved = open_slide(out / "moved.ome.tif")
    assert moved.mpp == (0.5, 0.5)
    assert np.abs(moved.read() - as_bytes(section()).astype(int)).mean() < 1.5
    both = open_slide(out / "overlay.png").read()[:, :, -256:]
    assert np.corrcoef(both[0].ravel(), -np.log(section()).mean(axis=0).ravel())[0, 1] > 0.95


def test_itk_applying_the_tfm_file_gives_our_moved_slide(pair):
    (_, stained), _, out = pair
    itk = load_itk()
    plane = itk.image_from_array(open_slide(stained).read()[1].astype(np.float32))
    transform = itk.transformread(str(out / "transform.tfm"))[0]
    cubic = itk.BSplineInterpolateImageFunction.New(plane)
    resampled = np.asarray(itk.resample_image_filter(plane, transform=transform, interpolator=cubic, size=[256, 256]))
    assert np.abs(resampled - open_slide(out / "moved.ome.tif").read()[1])[24:-24, 24:-24].mean() < 1


def test_rough_landmarks_are_refined_and_results_are_only_replaced_on_request(pair, tmp_path):
    files, truth, earlier = pair
    out = shutil.copytree(earlier, tmp_path / "out")
    marks = landmarks(tmp_path / "marks.csv", truth, slip=np.array([[3, -2], [-2, 3], [3, 3]]))
    command = "register", *files, "--output_dir", out, "--landmarks", marks
    assert "transform.json: exists; pass --overwrite" in fails(*command)
    vstain(*command, "--overwrite")
    written = json.loads((out / "transform.json").read_text())
    assert written["method"] == "landmarks"
    assert error_px(written["moving_to_fixed"], truth) < 0.3
    assert not (out / "moved.ome.tif").exists()


def test_an_input_is_never_replaced(pair):
    (fixed, _), _, out = pair
    assert "both an input and a result" in fails(
        "register", fixed, out / "moved.ome.tif", "--output_dir", out, "--overwrite"
    )


def test_landmarks_that_the_tissue_does_not_confirm_are_used_with_a_warning(pair, tmp_path, capsys):
    (fixed, _), truth, _ = pair
    other = save_stain(tmp_path / "other.png", disturbed(section(1), scale=1.08)[0])
    vstain("register", fixed, other, "--output_dir", tmp_path, "--landmarks", landmarks(tmp_path / "marks.csv", truth))
    written = json.loads((tmp_path / "transform.json").read_text())
    assert not written["confirmed"]
    assert error_px(written["moving_to_fixed"], truth) < 0.2
    assert "rests on them alone" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1,1,1,1", "90,9,90,9"], "has 2 landmarks"),
        (["1,1,1,1", "50,50,50,50", "99,99,99,99"], "on one line"),
        (["1,1,1,1", "90,9,90,9", "9,900,9,90"], "line 4: fixed_y is '900'"),
        (["1,1,1,1", "90,9,90,", "9,90,9,90"], "line 3: moving_y is ''"),
        (["1,1,1,1", "90,9,90,9", "9,90,9,90", "50,50,99,9", "90,90,90,90"], "line 5: the landmarks do not fit"),
    ],
)
def test_bad_landmarks_are_named_and_nothing_is_written(pair, tmp_path, lines, message):
    (tmp_path / "marks.csv").write_text("\n".join([HEADER, *lines]))
    assert message in fails(
        "register", *pair[0], "--output_dir", tmp_path / "out", "--landmarks", tmp_path / "marks.csv"
    )
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def torn(tmp_path_factory):
    """A section whose lower 44% has slipped by (18, 14) px in the stain, with a line and a point drawn on that."""
    folder, whole = tmp_path_factory.mktemp("torn"), section(1, 400)
    stained = np.broadcast_to(WHITE, (3, 420, 420)).copy()
    stained[:, :224, :400], stained[:, 238:414, 18:418] = whole[:, :224], whole[:, 224:]
    save_scan(folder / "a.ome.tif", label_free(whole))
    save_stain(folder / "a.png", stained)
    geometries = ("LineString", [[100, 100], [118, 314]]), ("Point", [318, 364])
    features = [{"geometry": {"type": t, "coordinates": c}, "properties": {"name": "µ"}} for t, c in geometries]
    (folder / "drawn.geojson").write_text(json.dumps(features))
    files, more = (folder / "a.ome.tif", folder / "a.png"), ("--annotations", folder / "drawn.geojson", "--write_moved")
    vstain("register", *files, *more, "--output_dir", folder / "out")
    return files, folder / "out"


def test_a_torn_slide_is_not_confirmed_and_both_of_its_pieces_are_moved_into_place(torn):
    out = torn[1]
    written = json.loads((out / "transform.json").read_text())
    assert (written["confirmed"], len(written["other_pieces"])) == (False, 1)
    error = np.abs(open_slide(out / "moved.ome.tif").read() - as_bytes(section(1, 400)).astype(int))
    assert max(error[:, :190].mean(), error[:, 260:].mean()) < 4
    line, point = json.loads((out / "moved.geojson").read_text())
    np.testing.assert_allclose(np.array(line["geometry"]["coordinates"])[[0, -1]], [[100, 100], [100, 300]], atol=0.5)
    np.testing.assert_allclose(point["geometry"]["coordinates"], [300, 350], atol=0.5)
    assert point["properties"] == {"name": "µ"}


def test_the_deformation_is_read_with_its_transform_and_can_be_turned_off(torn, tmp_path):
    files, out = torn[0], shutil.copytree(torn[1], tmp_path / "out")
    slides, there = [open_slide(file) for file in files], np.array([[100.0, 100], [318, 364]])
    found = read_transform(out / "transform.json", *slides)
    np.testing.assert_allclose(found.to_moving(np.array([[100.0, 100], [300, 350]])), there, atol=0.5)
    with pytest.raises(InputError, match=r"needs its own deformation\.json beside it \(it is missing"):
        read_transform(Path(shutil.copy(out / "transform.json", tmp_path)), *slides)
    vstain("register", *files, "--output_dir", out, "--deformable", "false", "--overwrite")
    assert sorted(path.name for path in out.iterdir()) == ["overlay.png", "transform.json", "transform.tfm"]
    assert read_transform(out / "transform.json", *slides).deformation is None


@pytest.mark.parametrize("text", ["[]", "x,y", '{"type": "Point", "coordinates": [1]}'])
def test_annotations_that_are_not_geojson_are_refused(pair, tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    options = "--annotations", tmp_path / "a.geojson", "--output_dir", tmp_path / "out"
    assert "a.geojson: is not GeoJSON with objects" in fails("register", *pair[0], *options)

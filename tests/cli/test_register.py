import json
import shutil

import numpy as np
import pytest

from monai_vstain.registration.affine import move
from monai_vstain.registration.mutual_information import load_itk
from monai_vstain.slides import open_slide
from tests.helpers import fails, save_stain, vstain
from tests.registration.sections import as_bytes, disturbed, error_px, save_pair, section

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

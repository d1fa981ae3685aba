"""``--regions`` and a manifest's ``regions`` limit ``infer`` and ``qc``."""

import csv
import json

import numpy as np
import pytest

from monai_vstain.data.regions import within_regions
from monai_vstain.slides import ArraySlide, TissueMask, open_slide
from monai_vstain.slides.window import Window
from tests.helpers import fails, painted, save_scan, save_stain, scan, scattered, stain, vstain


def save_regions(path, *boxes):
    """Each box is (class, left, top, right, bottom)."""
    features = [
        {
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]],
            },
            "properties": {"classification": {"name": name}},
        }
        for name, x, y, right, bottom in boxes
    ]
    path.write_text(json.dumps(features))
    return path


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_only_the_nuclei_and_the_tissue_of_the_regions_count(tmp_path):
    save_stain(tmp_path / "a.png", painted(scattered((192, 240))))
    regions = save_regions(tmp_path / "r.geojson", ("Tumor", 24, 48, 168, 144), ("Exclude", 72, 72, 120, 120))
    (tmp_path / "m.csv").write_text("image,regions\na.png,r.geojson\n")
    found = {}
    for name, source, *more in (("all", "a.png"), ("option", "a.png", "--regions", regions), ("column", "m.csv")):
        vstain("infer", "nuclei", "--input", tmp_path / source, "--mpp", 0.5, "--output_dir", tmp_path / name, *more)
        found[name] = {(float(row["x"]), float(row["y"])) for row in table(tmp_path / name / "a.nuclei.csv")}
    inside = {(x, y) for x, y in found["all"] if 24 < x < 168 and 48 < y < 144 and not (72 < x < 120 and 72 < y < 120)}
    assert found["option"] == found["column"] == inside
    assert len(inside) == 6 * 4 - 4
    measures = json.loads((tmp_path / "column/a.nuclei.json").read_text())["morphometry"]
    assert measures["density_per_mm2"] == pytest.approx(20 / ((144 * 96 - 48 * 48) * 0.0005**2), rel=0.02)
    command = "infer", "nuclei", "--input", tmp_path / "a.png", "--mpp", 0.5, "--regions", regions, "--output_dir"
    assert "--overwrite" in fails(*command, tmp_path / "all")
    save_regions(regions, ("", 500, 500, 600, 600))
    assert "leaves nothing" in fails(*command, tmp_path / "none")


@pytest.mark.parametrize("bundle", ["registain", "msr"])
def test_a_generated_slide_is_the_same_within_the_regions_and_blank_outside(run_folder, tmp_path, bundle):
    if bundle == "msr":
        command, name, scale = ("msr", "--input", save_stain(tmp_path / "a.png", stain((64, 64))), "--mpp", 2), "x8", 8
    else:
        command, name, scale = (run_folder, "--input", save_scan(tmp_path / "a.ome.tif", scan((64, 64)))), "stained", 1
    regions = save_regions(tmp_path / "r.json", ("", 10, 20, 50, 40))
    vstain("infer", *command, "--compression", "deflate", "--output_dir", tmp_path / "all")
    vstain("infer", *command, "--compression", "deflate", "--output_dir", tmp_path / "part", "--regions", regions)
    whole, part = (open_slide(tmp_path / folder / f"a.{name}.ome.tif").read() for folder in ("all", "part"))
    inside = np.s_[:, 20 * scale + 1 : 40 * scale - 1, 10 * scale + 1 : 50 * scale - 1]
    np.testing.assert_array_equal(part[inside], whole[inside])
    assert (
        np.ptp(part[:, : 20 * scale - 1], axis=(1, 2)).max()
        == 0
        < np.ptp(whole[:, : 20 * scale - 1], axis=(1, 2)).max()
    )


def test_qc_grades_only_the_regions(tmp_path):
    save_stain(tmp_path / "a.png", stain((256, 256)))
    regions = save_regions(tmp_path / "r.json", ("", 140, 10, 160, 30))
    (tmp_path / "m.csv").write_text("target,regions\na.png,r.json\n")
    for name, source, *more in (("option", "a.png", "--regions", regions), ("column", "m.csv")):
        vstain("qc", tmp_path / source, "--mpp", 0.5, "--field_size", 128, "--output_dir", tmp_path / name, *more)
        (field,) = table(tmp_path / name / "qc.csv")
        assert (field["x"], field["y"]) == ("128", "0")
        assert float(field["tissue"]) == pytest.approx(20**2 / 128**2, rel=0.12)


def test_a_slanted_edge_falls_on_the_same_pixels_in_any_window(tmp_path):
    ring = [[13.3, 7.1], [1290.6, 411.2], [380.9, 1180.4], [13.3, 7.1]]
    (tmp_path / "r.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    slide = ArraySlide(np.zeros((1200, 1300), np.uint8))
    mask = within_regions(TissueMask(np.ones((75, 82), bool), (16, 16)), tmp_path / "r.json", slide, slide.shape)
    whole = mask.covers((0, 0), slide.shape)
    for window in Window(0, 0, *slide.shape).split(300):
        np.testing.assert_array_equal(mask.covers(window.location, window.size), whole[window.slices])
    assert not mask.only(np.array(False)).covers((0, 0), slide.shape).any()


def test_a_region_over_all_of_a_slide_leaves_its_trust_as_it_is(run_folder, tmp_path):
    command = "infer", run_folder, "--input", save_scan(tmp_path / "a.ome.tif", scan((256, 384), 7, glass_from=256))
    vstain(*command, "--output_dir", tmp_path / "all")
    vstain(
        *command,
        "--output_dir",
        tmp_path / "part",
        "--regions",
        save_regions(tmp_path / "r.json", ("", -9, -9, 999, 999)),
    )
    whole, part = (json.loads((tmp_path / name / "a.trust.json").read_text()) for name in ("all", "part"))
    assert whole | {"fingerprint": None} == part | {"fingerprint": None}

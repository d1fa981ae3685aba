import json
import os

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch

from monai_vstain import load_model
from monai_vstain.data.geojson import read_shapes
from monai_vstain.inferers import NucleiSink, SlideInferer
from monai_vstain.metrics import score_instances
from monai_vstain.models import NucleiFacts, NucleiModel
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from tests.helpers import discs, disk_full_at, fails, painted, save_scan, save_stain, scattered, vstain


class DarkIsNucleus(torch.nn.Conv2d):
    """A network whose right answer is known."""

    def __init__(self):
        super().__init__(3, 1, 1)
        self.load_state_dict({"weight": torch.tensor([-20.0, 0, 0]).view(1, 3, 1, 1), "bias": torch.tensor([5.4])})

    def forward(self, image):
        return super().forward(image).sigmoid()


def exact_model(tile_size=512, mpp=None, oversample=1):
    facts = NucleiFacts(bundle="nuclei", preset="", network={}, split={}, mpp=mpp, oversample=oversample)
    return NucleiModel(facts, DarkIsNucleus(), SlideInferer(tile_size, halo_px=0))


def results(geojson):
    summary = json.loads(geojson.with_suffix(".json").read_text())["morphometry"]
    return pd.read_csv(geojson.with_suffix(".csv")), pd.read_csv(geojson.with_suffix(".tiles.csv")), summary


@pytest.mark.parametrize(("model_mpp", "oversample"), [(None, 1), (0.5, 2)])
def test_outlines_lie_over_the_input_and_a_corner_nucleus_counts_once(tmp_path, model_mpp, oversample):
    centres = [(1024, 1024), (30, 1090), (512, 100), (1023, 700)]
    labels = discs((1100, 1200), centres, radius=12)
    source = save_stain(tmp_path / "a.png", painted(labels))
    output = exact_model(mpp=model_mpp, oversample=oversample).predict_slide(
        source, tmp_path / "a.nuclei.geojson", mpp=0.25
    )
    table, tiles, summary = results(output)
    np.testing.assert_allclose(sorted(zip(table["y"], table["x"], strict=True)), np.add(sorted(centres), 0.5), atol=0.2)
    np.testing.assert_allclose(table["area_um2"], np.pi * 3**2, rtol=0.06)
    assert table["neighbour_um"].min() == pytest.approx(324 * 0.25, abs=0.1)
    drawn = np.zeros_like(labels)
    for number, shape in enumerate(read_shapes(output), 1):
        assert shape.detection
        assert (shape.rings[0][0] == shape.rings[0][-1]).all()
        box, inside = shape.cells((0, 0), labels.shape)
        drawn[box][inside] = number
    assert score_instances(drawn, labels)["aji"] > 0.93
    assert summary["count"] == tiles["count"].sum() == 4
    assert summary["density_per_mm2"] == pytest.approx(4 / (1100 * 1200 * 0.25**2) * 1e6)
    empty = tiles[tiles["count"] == 0]
    assert len(empty)
    assert empty[["mean_area_um2", "mean_neighbour_um"]].isna().all(axis=None)


def test_without_a_pixel_size_results_say_pixels_and_no_nuclei_is_a_result(tmp_path):
    output = exact_model().predict_slide(
        save_stain(tmp_path / "a.png", painted(np.zeros((64, 64)))), tmp_path / "a.geojson"
    )
    table, _, summary = results(output)
    assert (len(table), json.loads(output.read_text())["features"]) == (0, [])
    assert summary == {"count": 0, "density_per_mpx": 0, "mean_area_px2": None, "mean_neighbour_px": None}


def test_a_region_has_the_nuclei_of_the_whole(tmp_path):
    source, model = save_stain(tmp_path / "a.png", painted(scattered((300, 700)))), exact_model(100, 0.5, 2)
    whole = model.predict(open_slide(source).read(), 0.3)
    assert score_instances(model.predict_region(source, (51, 333), (99, 200), 0.3), whole[51:150, 333:533])["aji"] == 1


def test_an_interrupted_slide_resumes_and_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    source, model = save_stain(tmp_path / "a.png", painted(scattered((64, 2000)))), exact_model()
    straight, output = model.predict_slide(source, tmp_path / "one/a.geojson"), tmp_path / "two/a.geojson"
    real, blocks = NucleiSink.put, []

    def put(self, block, maps):
        blocks.append(block.left)
        if len(blocks) == 3:
            raise KeyboardInterrupt
        real(self, block, maps)

    monkeypatch.setattr(NucleiSink, "put", put)
    with pytest.raises(KeyboardInterrupt):
        model.predict_slide(source, output)
    assert not output.exists()
    model.predict_slide(source, output)
    assert blocks == [0, 512, 1024, 1024, 1536]
    with pytest.raises(OSError, match="too large"), disk_full_at(20_000):
        model.predict_slide(source, output, overwrite=True)
    assert {p.name: p.read_bytes() for p in output.parent.iterdir()} == {
        p.name: p.read_bytes() for p in straight.parent.iterdir()
    }


def test_the_shipped_model_on_a_cohort_of_three_kinds(tmp_path, run_folder, pairs):
    labels = scattered((128, 128))
    save_stain(tmp_path / "real.png", painted(labels))
    tifffile.imwrite(tmp_path / "glow.tif", ((1 - painted(labels)[0]) * 4000).astype(np.uint16))
    save_scan(tmp_path / "two.tif", np.zeros((2, 32, 32), np.uint16))
    vstain("infer", run_folder, "--input", pairs.parent / "af0.ome.tif", "--output_dir", tmp_path)
    rows = ["real.png,$a$,0.5", "glow.tif,<b>,0.5", "af0.stained.ome.tif,=1,", "two.tif,x,"]
    (tmp_path / "m.csv").write_text("\n".join(["image,label,mpp", *rows]))
    arguments = "infer", "nuclei", "--input", tmp_path / "m.csv", "--output_dir", tmp_path / "out"
    assert "two.tif: has 2 channels that are not RGB" in fails(*arguments)
    cohort = pd.read_csv(tmp_path / "out/m.morphometry.csv")
    assert (list(cohort["kind"][:3]), cohort["label"][2]) == (["real", "label-free", "virtual"], "'=1")
    assert list(cohort["count"][:2]) == pytest.approx([labels.max()] * 2, abs=2)
    assert "has 2 channels" in cohort["failed"][3]
    assert "&lt;b&gt;" in (tmp_path / "out/m.morphometry.html").read_text()
    written = os.stat(tmp_path / "out/real.nuclei.csv").st_mtime_ns
    fails(*arguments)
    assert "--overwrite" in fails(*arguments, "--field_size", 256)
    assert os.stat(tmp_path / "out/real.nuclei.csv").st_mtime_ns == written


def test_real_nuclei_do_not_depend_on_the_tile_size(data_dir):
    pixels = open_slide(data_dir / "monuseg/images/TCGA-HE-7130-01Z-00-DX1.jpg").read((0, 0), (640, 640))
    small, large = (load_model("nuclei", inferer=SlideInferer(size)).predict(pixels, 0.5) for size in (256, 1024))
    assert small.max() == large.max() > 300
    assert score_instances(small, large)["aji"] > 0.999


def test_one_channel_is_the_same_however_it_was_saved_and_so_is_a_stain():
    colour = painted(scattered((64, 64)))
    glow = np.rint((0.95 - colour[0]).clip(0) * 255).astype(np.uint8)
    model = exact_model()
    for saved in (np.stack([glow] * 3), np.stack([glow * 0, glow * 0, glow]), glow.astype(np.uint16) * 16):
        np.testing.assert_array_equal(model.predict(saved), model.predict(glow))
    with pytest.raises(InputError, match="several colours on black"):
        model.predict(np.stack([glow * 0, np.roll(glow, 12, axis=0), glow]))
    np.testing.assert_array_equal(model.predict(np.rint(colour * 4095).astype(np.uint16)), model.predict(colour))


def test_the_probability_lies_under_the_labels_across_blocks():
    image = painted(scattered((90, 1300)))
    labels, probability = exact_model(mpp=0.5, oversample=2).segment(image, 0.5)
    np.testing.assert_allclose(probability, 1 / (1 + np.exp(20 * (image[0] * 2 - 1) - 5.4)), atol=1e-4)
    assert probability[labels > 0].mean() > 0.9 > 0.1 > probability[labels == 0].mean()

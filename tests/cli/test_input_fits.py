import json

import numpy as np
import pytest
from PIL import Image

from monai_vstain.data import lay_tiles
from monai_vstain.models.input_check import colour_input
from monai_vstain.slides import ArraySlide, survey_slide
from monai_vstain.slides.window import Window
from tests.helpers import fails, painted, save_stain, scattered, stain, vstain

SUMMARIES = {"nuclei": ("a.nuclei.json", 0.5), "msr": ("a.trust.json", 2)}


def summary_of(model, picture, folder, mpp=None):
    name, usual = SUMMARIES[model]
    folder.mkdir(exist_ok=True)
    picture.save(folder / "a.png")
    scale = ("--scale", 2) if model == "msr" else ()
    vstain("infer", model, "--input", folder / "a.png", "--mpp", mpp or usual, "--output_dir", folder / "out", *scale)
    return json.loads((folder / "out" / name).read_text())


@pytest.mark.parametrize("model", SUMMARIES)
def test_another_kind_of_picture_is_marked_and_still_processed(model, tmp_path, capsys):
    rng = np.random.default_rng(0)
    noise = (np.array([215, 160, 200]) + rng.normal(0, 25, (128, 128, 3))).clip(0, 255).astype(np.uint8)
    assert summary_of(model, Image.fromarray(noise), tmp_path)["input_fits"] is False
    assert "a: The input does not fit the model." in capsys.readouterr().out
    assert len(list((tmp_path / "out").iterdir())) > 1


def test_one_channel_that_shows_nuclei_fits(tmp_path):
    grey = 255 * (1 - painted(scattered((192, 192)))[1])
    assert summary_of("nuclei", Image.fromarray(grey.astype(np.uint8)), tmp_path)["input_fits"] is True


def test_an_enlargement_does_not_replace_a_stains_verdict(tmp_path):
    source = save_stain(tmp_path / "a.png", painted(scattered((64, 64))))
    (tmp_path / "a.trust.json").write_text('{"verdict": "review"}')
    assert "--overwrite" in fails("infer", "msr", "--input", source, "--mpp", 2, "--output_dir", tmp_path)
    assert (tmp_path / "a.trust.json").read_text() == '{"verdict": "review"}'


@pytest.mark.parametrize(("model", "reduction", "wrong"), [("nuclei", 2, 0.5), ("msr", 8, 1)])
def test_a_real_stain_fits_only_at_its_own_magnification(model, reduction, wrong, data_dir, tmp_path):
    field = Image.open(data_dir / "monuseg/images/TCGA-2Z-A9J9-01A-01-TS1.jpg")  # A test field, at 0.25 µm/px.
    right, enlarged = (field.resize((round(1000 / by),) * 2, Image.Resampling.LANCZOS) for by in (reduction, wrong))
    assert summary_of(model, right, tmp_path / "right")["input_fits"] is True
    assert "magnification" in summary_of(model, enlarged.crop((0, 0, 500, 500)), tmp_path / "wrong")["input_reason"]


@pytest.mark.parametrize("level", [0, 255])
def test_a_margin_changes_neither_the_fields_that_are_checked_nor_the_tiles(level):
    picture = np.rint(stain((150, 170), glass_from=None) * 255).astype(np.uint8)
    found = []
    for pixels in (picture, np.pad(picture, [(0, 0), (31, 40), (45, 31)], constant_values=level)):
        slide = ArraySlide(pixels)
        mask = survey_slide(slide).tissue
        windows = [*colour_input(slide, mask).windows(64), *(Window(*t.seen) for t in lay_tiles(mask, slide.shape, 64))]
        found.append([slide.read(window.location, window.size) for window in windows])
    np.testing.assert_array_equal(*found)

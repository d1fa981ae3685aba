import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_vstain import load_model
from monai_vstain.data.geojson import read_shapes
from monai_vstain.inferers import SlideInferer
from monai_vstain.models import make_model, trust_pass
from monai_vstain.networks import AttentionUNet, TransUNet
from monai_vstain.slides import ArraySlide, open_slide
from monai_vstain.transforms import tissue_moments
from monai_vstain.utils import InputError
from tests.helpers import fails, livened, save_scan, save_stain, scan, stain, texture, vstain

ENDINGS = ("json", "geojson", "png")


@pytest.fixture
def infer(run_folder, tmp_path):
    return lambda source, *more, model=run_folder: (
        *("infer", model, "--input", source, "--output_dir", tmp_path / "out"),
        *more,
    )


@pytest.fixture(scope="module")
def model(run_folder):
    return load_model(run_folder)


def stored(folder):
    return [(folder / f"a.trust.{ending}").read_bytes() for ending in ENDINGS]


def blurred(pixels):
    return ndimage.gaussian_filter(pixels, (0, 2.5, 2.5))


def dark_field(seed, shape=(192, 192)):
    """A simulated 8-bit RGB scan, dim and blue."""
    common = texture(shape, 1, seed)
    channels = [level + 12 * common + 5 * texture(shape, 0.7, seed + level) for level in (45, 70, 100)]
    return np.stack(channels).clip(0, 255).astype(np.uint8)


def calibrated(like, channels=3, scaling="fixed", build=None):
    """An untrained model, calibrated on the first channels of :func:`dark_field` alone."""
    train, val = (ArraySlide(dark_field(seed, (512, 512))[:channels]) for seed in (1, 2))
    known = {"mean": [45.0, 70.0, 100.0][:channels], "std": [13.0] * channels, "channel_names": [""] * channels}
    blank = {"mpp": None, "input_background": None, "tissue_range": None, "colour_map": [[0.0] * (channels + 1)] * 3}
    facts = replace(like.facts, dtype="uint8", scaling=scaling, **known, **blank)
    torch.manual_seed(0)
    model = make_model(facts, build() if build else livened(AttentionUNet(channels, channels=(4, 8), depth=1)))
    return make_model(model.calibrate(*([(*model.locate_tissue(s), None)] for s in (train, val))), model.network)


@pytest.fixture(scope="module")
def rgb_model(model):
    return calibrated(model)


def edited(run_folder, folder, trust):
    shutil.copytree(run_folder, folder, ignore=shutil.ignore_patterns("checkpoints", "report"))
    path = folder / "configs/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"trust": trust}))
    return folder


def test_each_slide_gets_its_verdict_and_a_mistake_its_reason(infer, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    pixels = scan((256, 384), 7, glass_from=256)
    save_scan(tmp_path / "in/a.ome.tif", pixels)
    save_scan(tmp_path / "in/b.ome.tif", pixels[::-1])
    vstain(*infer(tmp_path / "in"))
    good, bad = (json.loads((tmp_path / f"out/{name}.trust.json").read_text()) for name in "ab")
    assert (good["verdict"], bad["verdict"], bad["format_version"]) == ("ok", "review", 1)
    assert good["flagged_fraction"] <= 0.1 < 0.9 < bad["flagged_fraction"]
    assert good["tissue_px"] == pytest.approx(256 * 256, rel=0.1)
    printed = capsys.readouterr().out
    assert "they fit in the order 1,0" in bad["reason"]
    assert f"Trust in b: review. {bad['reason']}" in printed
    assert "To review, 1 of 2 slides: b\n" in printed
    assert open_slide(tmp_path / "out/a.trust.png").provenance["synthetic"] == "true"


def test_local_damage_is_outlined_in_the_inputs_pixels_with_its_reason(model, tmp_path):
    pixels = scan((384, 512), 7)
    pixels[:, 64:192, 320:448] = blurred(pixels)[:, 64:192, 320:448]
    pixels[:, 256:320, 64:128] = np.minimum(4.0 * pixels[:, 256:320, 64:128], pixels.max())
    fine = save_scan(tmp_path / "a.ome.tif", pixels.repeat(2, axis=1).repeat(2, axis=2), mpp=0.25)
    model.predict_slide(fine, tmp_path / "a.stained.png")
    path = tmp_path / "a.trust.geojson"
    boxes = [
        (feature["properties"]["classification"]["name"], *shape.rings[0].min(axis=0), *shape.rings[0].max(axis=0))
        for feature, shape in zip(json.loads(path.read_text())["features"], read_shapes(path), strict=True)
    ]
    assert ("saturated", 512, 128, 640, 256) in boxes
    assert ("out of focus", 128, 640, 384, 896) in boxes


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda pixels: pixels // 2, "exposure seems about 0.5 times"),
        (lambda pixels: (1.42 * pixels).astype(np.uint8), "exposure seems about 1.4 times"),
        (lambda pixels: pixels[[1, 2, 0]], "order 2,0,1"),
        (lambda pixels: pixels[[1, 1, 1]], "grey image saved as RGB"),
        (lambda pixels: (255 * stain((192, 192))).astype(np.uint8), "stained already"),
        (np.zeros_like, "Too little tissue"),
    ],
)
def test_whole_slide_mistakes_are_named(rgb_model, mistake, words):
    assert rgb_model.assess(dark_field(3)).verdict == "ok"
    trust = rgb_model.assess(mistake(dark_field(3)))
    assert trust.verdict == "review"
    assert words in trust.explain()


def test_burnt_out_tissue_does_not_pass_for_glass(rgb_model):
    pixels = dark_field(3, (256, 256))
    pixels[:, 64:192, 64:192] = 255
    assert not rgb_model.locate_tissue(ArraySlide(pixels))[1].cells.all()
    assert rgb_model.assess(pixels).fractions["saturated"] == 0.25


def test_a_slide_with_its_own_scaling_may_have_any_exposure(model):
    own = calibrated(model, scaling="slide")
    assert own.assess(dark_field(3) * np.float32(40)).verdict == "ok"
    assert "grey image" in own.assess(dark_field(3)[[1, 1, 1]]).explain()
    pooled = tissue_moments(*own.locate_tissue(ArraySlide(dark_field(3) * 2.0))).scaling()
    assert own.assess(dark_field(3), scale=pooled).verdict == "review"


@pytest.mark.parametrize("build", [None, lambda: TransUNet(1, channels=(4, 8), layers=1, heads=1)])
def test_one_grey_channel_is_enough_for_any_generator(model, build):
    grey, pixels = calibrated(model, 1, build=build), dark_field(3)[:1]
    assert grey.assess(pixels).verdict == "ok"
    assert grey.assess(blurred(pixels)).fractions["out of focus"] == 1
    for rows, columns in [(17, 33), (1, 190)]:
        assert "Too little tissue" in grey.assess(pixels[:, :rows, :columns]).explain()


def test_the_map_does_not_depend_on_the_tile_size_or_on_distant_tissue(model, tmp_path):
    pixels = scan((130, 1300), 7)
    pixels[:, :, 900:1100] = blurred(pixels)[:, :, 900:1100]
    source = save_scan(tmp_path / "a.ome.tif", pixels)
    for side in (100, 2048):
        tiled = make_model(model.facts, model.network, SlideInferer(side))
        tiled.predict_slide(source, tmp_path / f"{side}/a.stained.ome.tif")
    assert stored(tmp_path / "100") == stored(tmp_path / "2048")
    whole, part = model.assess(source), model.assess(pixels[:, :, 768:], mpp=0.5)
    np.testing.assert_allclose(part.score, whole.score[:, 12:], atol=1e-3)


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_map_resumes_to_the_same_files(model, tmp_path, monkeypatch, damaged):
    source, output = save_scan(tmp_path / "a.ome.tif", scan((64, 3500))), tmp_path / "out/a.stained.ome.tif"
    model.predict_slide(source, tmp_path / "straight/a.stained.ome.tif")
    real, blocks = trust_pass._Gauge.measure, []

    def measure(self, window, *more):
        blocks.append(window.left)
        if len(blocks) == 3:
            raise KeyboardInterrupt
        return real(self, window, *more)

    monkeypatch.setattr(trust_pass._Gauge, "measure", measure)
    monkeypatch.setattr(trust_pass, "_CHECKPOINT_S", 0)
    with pytest.raises(KeyboardInterrupt):
        model.predict_slide(source, output)
    assert all(name.endswith((".part", ".resume")) for name in os.listdir(output.parent))
    if damaged:
        os.truncate(output.with_name("a.trust.resume"), 500)
    monkeypatch.setattr(SlideInferer, "_run", lambda self, loading, network: iter(list(loading)))  # Nothing is left.
    model.predict_slide(source, output)
    assert blocks[3:] == ([0, 1024, 2048, 3072] if damaged else [2048, 3072])
    assert stored(output.parent) == stored(tmp_path / "straight")
    assert len(os.listdir(output.parent)) == 4


def test_a_map_is_added_to_a_finished_stain_and_never_outlives_it(infer, tmp_path):
    source, result = save_scan(tmp_path / "a.ome.tif", scan()), tmp_path / "out/a.stained.ome.tif"
    vstain(*infer(source, "--trust", "false"))
    assert os.listdir(result.parent) == [result.name]
    first = result.stat().st_mtime_ns
    vstain(*infer(source))
    assert (result.stat().st_mtime_ns, len(os.listdir(result.parent))) == (first, 4)
    save_scan(source, scan(seed=1))
    vstain(*infer(source, "--trust", "false", "--overwrite"))
    assert os.listdir(result.parent) == [result.name]


def test_other_files_and_inputs_are_not_overwritten(model, rgb_model, tmp_path):
    source, theirs = save_scan(tmp_path / "a.ome.tif", scan()), tmp_path / "a.trust.geojson"
    theirs.write_text("drawn by hand")
    with pytest.raises(InputError, match=r"a\.trust\.geojson: exists.*--overwrite"):
        model.predict_slide(source, tmp_path / "a.stained.png")
    model.predict_slide(source, tmp_path / "a.stained.png", trust=False)
    assert theirs.read_text() == "drawn by hand"
    picture = save_stain(tmp_path / "b.trust.png", dark_field(3) / 255)
    with pytest.raises(InputError, match="is both an input and a result"):
        rgb_model.predict_slide(picture, tmp_path / "b.stained.png", overwrite=True)


def test_a_model_without_a_calibration_still_stains_and_says_so(infer, run_folder, tmp_path, capsys):
    old = edited(run_folder, tmp_path / "old", None)
    vstain(*infer(save_scan(tmp_path / "a.ome.tif", scan()), model=old))
    assert os.listdir(tmp_path / "out") == ["a.stained.ome.tif"]
    assert "no trust calibration" in capsys.readouterr().out
    with pytest.raises(InputError, match="no trust calibration"):
        load_model(old).assess(scan(), mpp=0.5)


def test_a_damaged_calibration_gets_one_line_with_a_way_out(infer, model, run_folder, tmp_path):
    broken = edited(run_folder, tmp_path / "broken", model.facts.trust | {"centre": [1]})
    arguments = infer(save_scan(tmp_path / "a.ome.tif", scan()), model=broken)
    (line,) = fails(*arguments).splitlines()
    assert "model.json" in line
    assert "--trust false" in line
    vstain(*arguments, "--trust", "false")
    assert os.listdir(tmp_path / "out") == ["a.stained.ome.tif"]
